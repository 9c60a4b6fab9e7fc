//! Who sent a request, as far as its transport can tell.

use std::net::IpAddr;

/// The prefix cache shows a conversation only to the caller who sent it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Caller {
    /// A command that runs the model in its own process, or a self-test.
    #[default]
    InProcess,
    /// A Unix user, on the control socket or the bus.
    User(u32),
    /// A connection to a bus that does not know its user.
    Connection(String),
    /// Whoever knows a session's name shares its history already.
    Session(String),
    /// Whoever may read an MQTT reply topic sees its answers already.
    ReplyTopic(String),
    /// An HTTP client.
    Peer(IpAddr),
}
