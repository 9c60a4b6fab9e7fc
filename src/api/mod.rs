//! What every transport translates to and from: requests, events, errors and status.

mod caller;
mod control;
mod deadline;
mod error;
mod id;
mod image;
mod json;
mod parse;
mod reply;
mod request;
mod status;
mod tool;
mod wire;

pub use self::image::{Image, MAX_IMAGE_BYTES};
pub use caller::Caller;
pub use control::Control;
pub use deadline::Deadline;
pub use error::{Error, ErrorKind};
pub use id::Id;
pub use json::JsonObject;
pub use parse::{
    MAX_REQUEST_BYTES, MAX_TEXT_BYTES, Refusal, STRING_COPIES, check_json_size, check_size, check_text_size, is_json,
    unpadded,
};
pub use reply::{Completion, Event, FinishReason, Reply, Timing};
pub use request::{Message, Options, Prompt, Request, Role};
pub use status::{ModelState, ModelStatus, Status, Thermal};
pub use tool::{Schema, SchemaError, Tool, ToolCall, ToolChoice};
