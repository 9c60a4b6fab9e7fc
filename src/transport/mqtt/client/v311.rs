//! MQTT 3.1.1, which has no properties and no way to refuse a message.

use futures_util::{StreamExt, stream};
use rumqttc_v4::mqttbytes::Error as CodecError;
use rumqttc_v4::{
    AsyncClient, ConnectReturnCode as Code, ConnectionError, Event, LastWill, MqttOptions, NetworkOptions, Outgoing,
    Packet, Publish, PublishOptions, QoS, StateError, SubscribeFilter, SubscribeReasonCode, Transport,
};

use super::{CHANNEL_CAPACITY, ClientError, LIBRARY_WINDOW, Sender, Settings, Socket, Step, Steps, other};
use crate::transport::mqtt::message::{Delivery, Message, Received, Verdict};

/// The protocol's own maximum. A lower one cannot be announced, and a packet above it would end the connection.
const MAX_PACKET_BYTES: usize = 256 << 20;

pub fn open(settings: &Settings, socket: &Socket) -> Result<(Box<dyn Sender>, Steps), ClientError> {
    let mut options = MqttOptions::new(&settings.client_id, (settings.bare_host(), settings.port));
    options
        .set_transport(settings.tls().map_or(Transport::Tcp, Transport::Tls))
        .set_socket_connector(socket.connector())
        .set_keep_alive(settings.keepalive_s())
        .set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES)
        .set_inflight(LIBRARY_WINDOW);
    if let Some(will) = &settings.will {
        options.set_last_will(LastWill::new(will.topic.as_str(), will.payload.to_vec(), QoS::AtLeastOnce, true));
    }
    if let Some((username, password)) = &settings.login {
        options.set_credentials(username, password.clone());
    }
    let (client, mut event_loop) =
        AsyncClient::builder(options).capacity(CHANNEL_CAPACITY).try_build().map_err(other)?;
    let mut network = NetworkOptions::new();
    network.set_connection_timeout(super::CONNECT_LIMIT.as_secs());
    event_loop.set_network_options(network);
    let filter = |topic: &str| SubscribeFilter::new(topic.to_owned(), QoS::AtLeastOnce);
    client.try_subscribe_many(settings.filters().map(filter)).map_err(other)?;
    let steps = stream::unfold(event_loop, async |mut event_loop| match event_loop.poll().await {
        Err(ConnectionError::RequestsDone) => None,
        event => Some((event.map_err(explain).map(step), event_loop)),
    });
    Ok((Box::new(client), steps.boxed()))
}

impl Sender for AsyncClient {
    fn publish(&self, Message { topic, payload, delivery, .. }: Message) -> Result<(), ClientError> {
        let qos = if delivery == Delivery::BestEffort { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        self.try_publish(topic.as_str(), payload, PublishOptions::new(qos).retain(delivery.is_retained()))
            .map_err(other)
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

fn step(event: Event) -> Step {
    match event {
        Event::Incoming(Packet::SubAck(ack)) => {
            let first_refused = ack.return_codes.iter().position(|code| *code == SubscribeReasonCode::Failure);
            Step::Subscribed { first_refused }
        }
        Event::Incoming(Packet::UnsubAck(_)) => Step::Subscribed { first_refused: None },
        Event::Incoming(Packet::Publish(Publish { topic, payload, retain, .. })) => {
            let topic = String::from_utf8_lossy(&topic).into_owned();
            Step::Received(Received { topic, payload, retained: retain, ..Received::default() })
        }
        Event::Incoming(Packet::PubAck(ack)) => Step::Acknowledged(ack.pkid, Verdict::Accepted),
        Event::Outgoing(Outgoing::Publish(packet_id)) => Step::Published(packet_id),
        _ => Step::Other,
    }
}

fn explain(error: ConnectionError) -> ClientError {
    use ConnectionError::{ConnectionRefused, FlushTimeout, Io, MqttState, NetworkTimeout, NotConnAck};
    match error {
        ConnectionRefused(Code::BadUserNamePassword | Code::NotAuthorized) => ClientError::Login,
        ConnectionRefused(Code::RefusedProtocolVersion) => ClientError::Version,
        MqttState(StateError::ConnectionAborted) => ClientError::Closed,
        MqttState(StateError::AwaitPingResp) | NetworkTimeout | FlushTimeout => ClientError::Silent,
        Io(error) | MqttState(StateError::Deserialization(CodecError::Io(error))) => ClientError::Io(error),
        ConnectionError::Tls(error) => ClientError::Tls(error),
        // The library's wording would put the packet, which can be a prompt, in the log.
        NotConnAck(_) => other("the broker did not acknowledge the connection"),
        error => other(error),
    }
}
