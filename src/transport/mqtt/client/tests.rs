use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::transport::mqtt::topics::Channel;

#[tokio::test]
async fn a_connection_ends_only_when_the_broker_has_read_its_goodbye_and_hung_up() {
    const DISCONNECT: [u8; 2] = [0xe0, 0];
    for (protocol, connack) in [(Protocol::V5, &[0x20, 3, 0, 0, 0][..]), (Protocol::V311, &[0x20, 2, 0, 0])] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = Settings {
            host: "localhost".into(),
            port: listener.local_addr().unwrap().port(),
            tls: None,
            protocol,
            client_id: "test".into(),
            login: None,
            keepalive: Duration::from_secs(60),
            will: None,
            subscriptions: Vec::new(),
            optional_subscription: Topics::new("test".into(), Vec::new()).own(Channel::Status),
        };
        let mut connection = Connection::new(&settings).unwrap();
        let greet = async {
            let (mut broker, _) = listener.accept().await.unwrap();
            broker.write_all(connack).await.unwrap();
            // No byte of CONNECT is SUBSCRIBE's first.
            while broker.read_u8().await.unwrap() != 0x82 {}
            broker
        };
        let mut broker = tokio::select! { broker = greet => broker, _ = connection.next() => panic!("too soon") };

        connection.disconnect().unwrap();
        let mut rest = Vec::new();
        tokio::select! {
            biased;
            _ = connection.next() => panic!("it did not wait for the broker"),
            read = broker.read_to_end(&mut rest) => read.unwrap(),
        };
        assert!(rest.ends_with(&DISCONNECT));
        assert!(connection.next().now_or_never().is_none());
        drop(broker);
        assert!(matches!(connection.next().await, Err(ClientError::Closed)));
    }
}
