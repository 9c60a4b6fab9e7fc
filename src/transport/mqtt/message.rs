//! MQTT messages, the same for both versions of the protocol.

use std::time::Duration;

use bytes::Bytes;

use super::topics::Topic;

/// More than a PUBLISH packet's header, lengths and property tags come to.
const FRAMING_BYTES: usize = 24;

#[derive(Debug, Default)]
pub struct Received {
    pub topic: String,
    pub payload: Bytes,
    /// The broker had it in store from before the subscription.
    pub retained: bool,
    pub response_topic: Option<String>,
    pub correlation: Option<Bytes>,
    /// What is left of its Message Expiry Interval.
    pub expiry: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: Topic,
    pub payload: Bytes,
    pub correlation: Option<Bytes>,
    pub delivery: Delivery,
    /// Its Message Expiry Interval, in seconds.
    pub expiry_s: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// QoS 0.
    BestEffort,
    /// QoS 1.
    Acknowledged,
    /// QoS 1, and kept by the broker.
    Retained,
}

impl Delivery {
    pub fn is_retained(self) -> bool {
        self == Self::Retained
    }
}

impl Message {
    pub fn new(topic: Topic, payload: impl Into<Bytes>, delivery: Delivery) -> Self {
        Self { topic, payload: payload.into(), correlation: None, delivery, expiry_s: None }
    }

    /// At least the size of its packet.
    pub fn packet_bytes(&self) -> usize {
        FRAMING_BYTES + self.topic.as_str().len() + self.payload.len() + self.correlation.as_ref().map_or(0, Bytes::len)
    }
}

/// What the broker made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// Accepted, but nobody is subscribed. Only MQTT 5 tells.
    Unheard,
    /// Only MQTT 5 tells, mostly for lack of a right to the topic.
    Refused,
    TooLarge,
}
