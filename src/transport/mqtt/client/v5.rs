//! MQTT 5.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use rumqttc_v5::mqttbytes::Error as CodecError;
use rumqttc_v5::{
    AsyncClient, ConnectReturnCode as Code, ConnectionError, Event, LastWill, MqttOptions, Outgoing, Packet,
    PubAckReason, Publish, PublishOptions, PublishProperties, QoS, StateError, SubscribeFilter, SubscribeReasonCode,
    Transport,
};

use super::{CHANNEL_CAPACITY, ClientError, LIBRARY_WINDOW, Sender, Settings, Socket, Step, Steps, other};
use crate::transport::mqtt::message::{Delivery, Message, Received, Verdict};

/// The broker drops a larger packet without telling anyone, so this is far above the size that gets `too_large`.
const MAX_PACKET_BYTES: u32 = 64 << 20;

const NO_RETAIN: &str = "the broker has no retained messages, which the status and the last will need; \
                         turn them on there (in Mosquitto, retain_available)";
const NO_QOS_1: &str =
    "the broker has no QoS 1, which requests and answers need; allow it there (in Mosquitto, max_qos)";

pub fn open(settings: &Settings, socket: &Socket) -> Result<(Box<dyn Sender>, Steps), ClientError> {
    let mut options = MqttOptions::new(&settings.client_id, (settings.bare_host(), settings.port));
    options
        .set_transport(settings.tls().map_or(Transport::Tcp, Transport::Tls))
        .set_socket_connector(socket.connector())
        .set_connect_timeout(super::CONNECT_LIMIT)
        .set_keep_alive(settings.keepalive_s())
        .set_max_packet_size(Some(MAX_PACKET_BYTES))
        .set_outgoing_inflight_upper_limit(LIBRARY_WINDOW);
    if let Some(will) = &settings.will {
        options.set_last_will(LastWill::new(will.topic.as_str(), will.payload.to_vec(), QoS::AtLeastOnce, true, None));
    }
    if let Some((username, password)) = &settings.login {
        options.set_credentials(username, password.clone());
    }
    let (client, event_loop) = AsyncClient::builder(options).capacity(CHANNEL_CAPACITY).try_build().map_err(other)?;
    let filters = settings.filters().map(|topic| SubscribeFilter::new(topic, QoS::AtLeastOnce));
    client.try_subscribe_many(filters).map_err(other)?;
    let steps = stream::unfold(event_loop, async |mut event_loop| match event_loop.poll().await {
        Err(ConnectionError::RequestsDone) => None,
        event => Some((event.map_err(explain).and_then(step), event_loop)),
    });
    Ok((Box::new(client), steps.boxed()))
}

impl Sender for AsyncClient {
    fn publish(&self, Message { topic, payload, correlation, delivery, expiry_s }: Message) -> Result<(), ClientError> {
        let qos = if delivery == Delivery::BestEffort { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let properties = PublishProperties {
            correlation_data: correlation,
            message_expiry_interval: expiry_s,
            ..PublishProperties::default()
        };
        let options = PublishOptions::new(qos).retain(delivery.is_retained()).properties(properties);
        self.try_publish(topic.as_str(), payload, options).map_err(other)
    }

    fn subscribe(&self, filter: &str) -> Result<(), ClientError> {
        self.try_subscribe(filter, QoS::AtLeastOnce).map_err(other)
    }

    fn unsubscribe(&self, filter: &str) -> Result<(), ClientError> {
        self.try_unsubscribe(filter).map_err(other)
    }

    fn disconnect(&self) -> Result<(), ClientError> {
        self.try_disconnect_now().map_err(other)
    }
}

fn step(event: Event) -> Result<Step, ClientError> {
    Ok(match event {
        // A broker should refuse a will that it cannot keep, but may accept it and only announce what it lacks.
        Event::Incoming(Packet::ConnAck(ack)) => match ack.properties {
            Some(all) if all.retain_available == Some(0) => return Err(other(NO_RETAIN)),
            Some(all) if all.max_qos == Some(0) => return Err(other(NO_QOS_1)),
            all => Step::Connected {
                max_packet_bytes: all.as_ref().and_then(|all| all.max_packet_size),
                receive_maximum: all.and_then(|all| all.receive_max),
            },
        },
        Event::Incoming(Packet::SubAck(ack)) => {
            let is_refusal = |code: &_| !matches!(code, SubscribeReasonCode::Success(_));
            Step::Subscribed { first_refused: ack.return_codes.iter().position(is_refusal) }
        }
        Event::Incoming(Packet::UnsubAck(_)) => Step::Subscribed { first_refused: None },
        Event::Incoming(Packet::Publish(publish)) => Step::Received(received(publish)),
        Event::Incoming(Packet::PubAck(ack)) => {
            let verdict = match ack.reason {
                PubAckReason::Success => Verdict::Accepted,
                PubAckReason::NoMatchingSubscribers => Verdict::Unheard,
                _ => Verdict::Refused,
            };
            Step::Acknowledged(ack.pkid, verdict)
        }
        Event::Outgoing(Outgoing::Publish(packet_id)) => Step::Published(packet_id),
        _ => Step::Other,
    })
}

fn received(publish: Publish) -> Received {
    let properties = publish.properties.unwrap_or_default();
    Received {
        topic: String::from_utf8_lossy(&publish.topic).into_owned(),
        payload: publish.payload,
        retained: publish.retain,
        response_topic: properties.response_topic,
        // A copy, since a slice would keep the whole packet in memory for as long as its replies wait.
        correlation: properties.correlation_data.map(|data| data.to_vec().into()),
        expiry: properties.message_expiry_interval.map(|seconds| Duration::from_secs(seconds.into())),
    }
}

fn explain(error: ConnectionError) -> ClientError {
    use ConnectionError::{ConnectionRefused, Io, MqttState, NotConnAck, Timeout};
    match error {
        ConnectionRefused(Code::BadUserNamePassword | Code::NotAuthorized) => ClientError::Login,
        ConnectionRefused(Code::RefusedProtocolVersion | Code::UnsupportedProtocolVersion) => ClientError::Version,
        ConnectionRefused(Code::RetainNotSupported) => other(NO_RETAIN),
        ConnectionRefused(Code::QoSNotSupported) => other(NO_QOS_1),
        MqttState(StateError::ConnectionAborted) => ClientError::Closed,
        MqttState(StateError::AwaitPingResp) | Timeout(_) => ClientError::Silent,
        Io(error) | MqttState(StateError::Deserialization(CodecError::Io(error))) => ClientError::Io(error),
        ConnectionError::Tls(error) => ClientError::Tls(error),
        // The library's wording would put the packet, which can be a prompt, in the log.
        NotConnAck(_) => other("the broker did not acknowledge the connection"),
        error => other(error),
    }
}
