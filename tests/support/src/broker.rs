//! A private Mosquitto on loopback, and a client for it.

use std::collections::VecDeque;
use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rumqttc_v5::{Client, Event, MqttOptions, NetworkOptions, Packet, Publish, PublishOptions, PublishProperties, QoS};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::process::{PATIENCE, Process, unix_ms, wait_for};

pub const NODE: &str = "test";
pub const REQUEST: &str = "promptd/test/request";
pub const CANCEL: &str = "promptd/test/cancel";
pub const REPLY: &str = "promptd/test/reply";
pub const TEXT: &str = "promptd/test/text";
pub const AVAILABILITY: &str = "promptd/test/availability";
pub const STATUS: &str = "promptd/test/status";

pub struct Broker {
    process: Option<Process>,
    folder: TempDir,
    /// Bound but not listening, which keeps the port ours while the broker is down.
    reservation: TcpSocket,
}

impl Broker {
    /// A broker that has a port but does not run yet.
    pub fn stopped() -> Self {
        let reservation = TcpSocket::new_v4().expect("cannot open a socket");
        reservation.set_reuseaddr(true).expect("cannot share a port");
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("cannot reserve a port");
        Self { process: None, folder: TempDir::new().expect("cannot create a folder"), reservation }
    }

    pub fn running() -> Self {
        let mut broker = Self::stopped();
        broker.start("");
        broker
    }

    /// `settings` are more lines for mosquitto.conf.
    pub fn start(&mut self, settings: &str) {
        // Started by root, it would otherwise become a user who cannot read the folder.
        let common = "user root\nallow_anonymous true\nset_tcp_nodelay true";
        let config =
            self.write("mosquitto.conf", &format!("listener {} 127.0.0.1\n{common}\n{settings}\n", self.port()));
        let mut command = Command::new("mosquitto");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default())).arg("-c").arg(config);
        self.process = Some(Process::spawn(&mut command, &self.folder.path().join("mosquitto.log")));
        wait_for("the broker to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, self.port())).ok());
    }

    /// Ends it as a power cut would.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the broker is not running")
    }

    pub fn port(&self) -> u16 {
        self.reservation.local_addr().expect("the socket has no address").port()
    }

    /// Puts a file where the broker can read it.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).expect("cannot write the broker's file");
        path
    }

    /// A client that listens to all that the daemon publishes by default, once the daemon is online.
    pub fn caller(&self) -> Caller {
        let mut caller = self.client(&[REPLY, TEXT, STATUS, AVAILABILITY]);
        while caller.text(AVAILABILITY) != "online" {}
        caller
    }

    pub fn client(&self, subscriptions: &[&str]) -> Caller {
        let mut options = MqttOptions::new(format!("caller-{}", fastrand::u64(..)), ("127.0.0.1", self.port()));
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        options.set_network_options(network).set_connect_timeout(PATIENCE).set_max_packet_size(Some(1 << 24));
        let (client, mut connection) = Client::builder(options).capacity(64).build();
        let (sender, packets) = mpsc::channel();
        thread::spawn(move || {
            for event in connection.iter().map_while(Result::ok) {
                if let Event::Incoming(packet) = event {
                    let _ = sender.send((packet, unix_ms()));
                }
            }
        });
        let mut caller = Caller { client, packets, unread: VecDeque::new() };
        subscriptions.iter().for_each(|filter| caller.subscribe(filter));
        caller
    }
}

/// An MQTT 5 client, which does not reconnect.
pub struct Caller {
    client: Client,
    /// Each with the time of its arrival.
    packets: Receiver<(Packet, u64)>,
    unread: VecDeque<(Publish, u64)>,
}

impl Caller {
    pub fn subscribe(&mut self, filter: &str) {
        self.client.subscribe(filter, QoS::AtLeastOnce).expect("cannot subscribe");
        while !matches!(self.receive(filter), Packet::SubAck(_)) {}
    }

    pub fn publish(&self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.publish_with(topic, payload, PublishProperties::default());
    }

    pub fn publish_with(&self, topic: &str, payload: impl Into<Vec<u8>>, properties: PublishProperties) {
        let sent =
            self.client.publish(topic, payload.into(), PublishOptions::new(QoS::AtLeastOnce).properties(properties));
        sent.expect("cannot publish");
    }

    /// Returns when the broker has it in store. Nothing else may be in flight.
    pub fn retain(&mut self, topic: &str, payload: impl Into<Vec<u8>>) {
        self.client
            .publish(topic, payload.into(), PublishOptions::new(QoS::AtLeastOnce).retained())
            .expect("cannot publish");
        while !matches!(self.receive(topic), Packet::PubAck(_)) {}
    }

    pub fn request(&self, request: Value) {
        self.publish(REQUEST, request.to_string());
    }

    /// Sends a request, and returns the next final message on the default topic.
    #[track_caller]
    pub fn ask(&mut self, request: Value) -> Value {
        self.request(request);
        self.final_message(REPLY)
    }

    /// The oldest unread message on `topic`. Those on other topics are kept.
    #[track_caller]
    pub fn next(&mut self, topic: &str) -> Publish {
        loop {
            let position = self.unread.iter().position(|(message, _)| message.topic == topic);
            if let Some((message, _)) = position.and_then(|position| self.unread.remove(position)) {
                return message;
            }
            self.receive(topic);
        }
    }

    #[track_caller]
    pub fn text(&mut self, topic: &str) -> String {
        String::from_utf8(self.next(topic).payload.to_vec()).expect("the message is not UTF-8")
    }

    #[track_caller]
    pub fn json(&mut self, topic: &str) -> Value {
        serde_json::from_str(&self.text(topic)).expect("the message is not JSON")
    }

    /// Skips chunks.
    #[track_caller]
    pub fn final_message(&mut self, topic: &str) -> Value {
        loop {
            let message = self.json(topic);
            if message["done"] == true {
                return message;
            }
        }
    }

    /// The oldest unread message on any topic and the [`unix_ms`] of its arrival, unless nothing comes for `wait`.
    pub fn poll(&mut self, wait: Duration) -> Option<(Publish, u64)> {
        self.unread.pop_front().or_else(|| {
            let mut packets = std::iter::from_fn(|| self.packets.recv_timeout(wait).ok());
            packets
                .find_map(|(packet, at)| if let Packet::Publish(message) = packet { Some((message, at)) } else { None })
        })
    }

    /// Whether a message on `topic` came before the last one that was read, and is still unread.
    pub fn has_unread(&self, topic: &str) -> bool {
        self.unread.iter().any(|(message, _)| message.topic == topic)
    }

    #[track_caller]
    fn receive(&mut self, awaited: &str) -> Packet {
        let (packet, arrived) = match self.packets.recv_timeout(PATIENCE) {
            Ok(received) => received,
            Err(error) => panic!("waiting on {awaited}: {error}"),
        };
        if let Packet::Publish(message) = &packet {
            self.unread.push_back((message.clone(), arrived));
        }
        packet
    }
}
