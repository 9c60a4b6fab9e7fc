//! An OpenAI-style server as the primary of a failover. It is trusted no more than an NPU is.
//!
//! The engine's relay decides what to ask, and checks what comes back. This crate spells each query as a `request`,
//! carries it in an `exchange` over the `client`, and reads the `stream`. A `supervisor` has the server pass a `probe`
//! before it gets any request, and again after each fault.

mod address;
mod client;
mod exchange;
mod fault;
mod primary;
mod probe;
mod request;
mod silence;
mod sse;
mod stream;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

pub use self::address::Address;
pub use self::primary::RemoteModel;
pub use self::stream::StreamReader;
pub use self::supervisor::Listener;

/// What status and replies call a server.
pub const DEVICE: &str = "remote";

pub struct Settings {
    pub address: Address,
    /// Its name on the server.
    pub model: String,
    /// If not, a server that runs one model under any name may call it what it likes.
    pub is_model_chosen: bool,
    /// The longest wait for a reply's next piece.
    pub silence: Duration,
    /// Called before each probe, so that a new key needs no reload.
    pub credentials: Box<dyn Fn() -> Result<Credentials, String> + Send + Sync>,
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub key: Option<String>,
    /// For an `https` address.
    pub tls: Option<Arc<rustls::ClientConfig>>,
}
