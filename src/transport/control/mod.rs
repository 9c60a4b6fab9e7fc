//! The control socket, through which `promptd ask`, `status`, `top` and `reload` reach the daemon.
//!
//! The protocol is private to the binary. A client sends one line and reads lines of JSON:
//!
//! - `ask REQUEST` yields the request's events. Hanging up cancels it.
//! - `status` yields a [`Report`], and another at each change of a model or a connection.
//! - `reload` yields `null` or an error, when the reload is over.

mod client;
mod server;
mod socket;

pub use self::client::{Client, ClientError};
pub(super) use self::server::run;
pub use self::socket::{Socket, SocketError};
use super::Report;

const SOCKET_NAME: &str = "control.sock";
const ASK: &str = "ask ";
const STATUS: &str = "status";
const RELOAD: &str = "reload";
