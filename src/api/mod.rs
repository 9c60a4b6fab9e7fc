//! What every transport translates to and from: requests, events, errors and status.

mod control;
mod error;
mod reply;
mod request;
mod status;

pub use control::Control;
pub use error::{Error, ErrorKind};
pub use reply::{Completion, Event, FinishReason, Reply};
pub use request::{Id, Message, Options, Prompt, Request, Role};
pub use status::{ModelState, ModelStatus, Status};
