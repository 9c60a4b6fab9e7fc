//! The adapter that hides rumqttc, whose two protocol versions are crates of their own.
//!
//! A [`Connection`] lasts for one attempt and one clean session. rumqttc can reconnect by itself, but then it neither
//! subscribes again nor keeps what was not acknowledged, so both are done above it.

mod socket;
mod v311;
mod v5;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rumqttc_v5::{TlsConfiguration, TlsError};
use tokio::time::{Instant, timeout_at};

use self::socket::Socket;
use super::message::{Message, Received, Verdict};
use super::topics::{Topic, Topics};
use crate::config::{Protocol, Tls};
use crate::transport::link::CONNECT_LIMIT;

/// Messages that may await their acknowledgement. Mosquitto allows 20 by default.
const WINDOW: u16 = 16;
/// At its own limit rumqttc sends nothing at all, so that lies above the window.
const LIBRARY_WINDOW: u16 = WINDOW + 2;
/// Room for a message, a handover's markers, a SUBSCRIBE and a DISCONNECT, so that passing on a packet never waits.
const CHANNEL_CAPACITY: usize = 8;

#[derive(PartialEq)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub tls: Option<Tls>,
    pub protocol: Protocol,
    pub client_id: String,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    pub keepalive: Duration,
    /// Sent retained.
    pub will: Option<Message>,
    pub subscriptions: Vec<Topic>,
    /// The broker may refuse this one.
    pub optional_subscription: Topic,
}

impl Settings {
    fn filters(&self) -> impl Iterator<Item = &str> {
        self.subscriptions.iter().chain([&self.optional_subscription]).map(Topic::as_str)
    }

    /// The library checks the certificate against this, so an IPv6 address must go without its brackets.
    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    fn tls(&self) -> Option<TlsConfiguration> {
        self.tls.as_ref().map(|tls| TlsConfiguration::Rustls(tls.client.clone()))
    }

    fn keepalive_s(&self) -> u16 {
        self.keepalive.as_secs().try_into().unwrap_or(u16::MAX)
    }
}

pub enum Notice {
    /// The broker has accepted the login and every subscription.
    Ready,
    Received(Received),
    /// There is room to send more. For a message that was not best effort, a verdict follows.
    Sent,
    Verdict {
        serial: u64,
        verdict: Verdict,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the broker refused the login; check username and password_file")]
    Login,
    #[error("the broker refused the protocol version; check protocol")]
    Version,
    #[error("the broker refused the subscription to the request topics; check its access rules")]
    Subscription,
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker does not answer")]
    Silent,
    #[error("TLS failed: {0}; check ca_file, the names in the broker's certificate, and this board's clock")]
    Tls(TlsError),
    #[error(transparent)]
    Io(std::io::Error),
    #[error("{0}")]
    Other(String),
}

/// What either version's event loop reports.
enum Step {
    /// With the broker's limits, if it gives them.
    Connected {
        max_packet_bytes: Option<u32>,
        receive_maximum: Option<u16>,
    },
    /// Subscriptions have been made or ended, but for any from this place in their list on.
    Subscribed {
        first_refused: Option<usize>,
    },
    Received(Received),
    /// With its packet id, which is 0 at QoS 0.
    Published(u16),
    Acknowledged(u16, Verdict),
    /// A ping, or another sign of life.
    Other,
}

/// The event loop, which ends after DISCONNECT. As a stream it keeps its unfinished poll, which is not safe to cancel.
type Steps = BoxStream<'static, Result<Step, ClientError>>;

trait Sender: Send {
    fn publish(&self, message: Message) -> Result<(), ClientError>;
    fn subscribe(&self, filter: &str) -> Result<(), ClientError>;
    fn unsubscribe(&self, filter: &str) -> Result<(), ClientError>;
    fn disconnect(&self) -> Result<(), ClientError>;
}

pub struct Connection {
    sender: Box<dyn Sender>,
    steps: Steps,
    keepalive: Duration,
    /// rumqttc cannot notice a missed ping while a write is blocked.
    silent_at: Instant,
    required_subscriptions: usize,
    is_ready: bool,
    /// Whether it has the fleet's subscription, or has asked for it.
    is_sharing: bool,
    /// The broker has yet to confirm the last change to that.
    is_changing: bool,
    max_packet_bytes: usize,
    window: u16,
    /// The serials of messages that have no packet id yet, in order.
    unsent: VecDeque<u64>,
    in_flight: HashMap<u16, u64>,
}

impl Connection {
    /// Nothing happens on the network until [`Self::next`] is polled.
    pub fn new(settings: &Settings) -> Result<Self, ClientError> {
        let socket = Socket::default();
        let (sender, steps) = match settings.protocol {
            Protocol::V5 => v5::open(settings, &socket)?,
            Protocol::V311 => v311::open(settings, &socket)?,
        };
        let hang_up = async { Err(socket.linger().await.map_or_else(ClientError::Io, |()| ClientError::Closed)) };
        Ok(Self {
            sender,
            steps: steps.chain(stream::once(hang_up)).boxed(),
            keepalive: settings.keepalive,
            silent_at: Instant::now() + CONNECT_LIMIT,
            required_subscriptions: settings.subscriptions.len(),
            is_ready: false,
            is_sharing: false,
            is_changing: false,
            max_packet_bytes: usize::MAX,
            window: WINDOW,
            unsent: VecDeque::new(),
            in_flight: HashMap::new(),
        })
    }

    /// Drives the connection. Safe to cancel. After an error the connection is of no more use.
    pub async fn next(&mut self) -> Result<Notice, ClientError> {
        loop {
            let step = timeout_at(self.silent_at, self.steps.next()).await.map_err(|_| ClientError::Silent)?;
            let step = step.ok_or(ClientError::Closed)??;
            if matches!(step, Step::Subscribed { first_refused: Some(index) } if index < self.required_subscriptions) {
                return Err(ClientError::Subscription);
            }
            let notice = self.apply(step);
            if self.is_ready {
                self.silent_at = Instant::now() + self.keepalive * 2;
            }
            if let Some(notice) = notice {
                return Ok(notice);
            }
        }
    }

    fn apply(&mut self, step: Step) -> Option<Notice> {
        match step {
            Step::Connected { max_packet_bytes, receive_maximum } => {
                self.max_packet_bytes = max_packet_bytes.map_or(usize::MAX, |bytes| bytes as usize);
                self.window = receive_maximum.map_or(WINDOW, |maximum| maximum.saturating_sub(1).clamp(1, WINDOW));
                None
            }
            Step::Subscribed { .. } if self.is_ready => {
                self.is_changing = false;
                Some(Notice::Sent)
            }
            Step::Subscribed { .. } => {
                self.is_ready = true;
                Some(Notice::Ready)
            }
            Step::Received(message) => Some(Notice::Received(message)),
            Step::Published(packet_id) => {
                let serial = self.unsent.pop_front()?;
                if packet_id != 0 {
                    self.in_flight.insert(packet_id, serial);
                }
                Some(Notice::Sent)
            }
            Step::Acknowledged(packet_id, verdict) => {
                self.in_flight.remove(&packet_id).map(|serial| Notice::Verdict { serial, verdict })
            }
            Step::Other => None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn is_sharing(&self) -> bool {
        self.is_sharing
    }

    /// Joins or leaves the fleet's subscription, if it can now. Ask again after each notice.
    pub fn share(&mut self, is_wanted: bool) -> Result<(), ClientError> {
        if !self.is_ready || self.is_changing || self.is_sharing == is_wanted {
            return Ok(());
        }
        (self.is_sharing, self.is_changing) = (is_wanted, true);
        let filter = Topics::fleet_requests();
        if is_wanted { self.sender.subscribe(filter.as_str()) } else { self.sender.unsubscribe(filter.as_str()) }
    }

    pub fn is_share_confirmed(&self) -> bool {
        !self.is_changing
    }

    /// Whether the broker has dealt with all that was sent.
    pub fn is_settled(&self) -> bool {
        self.unsent.is_empty() && self.in_flight.is_empty() && self.is_share_confirmed()
    }

    /// Messages go one at a time, so that they wait in the outbox, which watches their deadlines, and not in here.
    pub fn has_room(&self) -> bool {
        self.is_ready && self.unsent.is_empty()
    }

    /// Whether the next message may be one that needs an acknowledgement.
    pub fn is_window_open(&self) -> bool {
        self.in_flight.len() < usize::from(self.window)
    }

    /// Whether the broker takes a packet of this size. Sending a larger one would end the connection.
    pub fn fits(&self, message: &Message) -> bool {
        message.packet_bytes() <= self.max_packet_bytes
    }

    /// The message's verdict will carry `serial`.
    pub fn publish(&mut self, serial: u64, message: Message) -> Result<(), ClientError> {
        self.sender.publish(message)?;
        self.unsent.push_back(serial);
        Ok(())
    }

    /// [`Self::next`] then fails when the broker has hung up, and so has discarded the will.
    pub fn disconnect(&self) -> Result<(), ClientError> {
        self.sender.disconnect()
    }
}

fn other(error: impl ToString) -> ClientError {
    ClientError::Other(error.to_string())
}

#[cfg(test)]
mod tests;
