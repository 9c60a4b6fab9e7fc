//! What every transport translates to and from: requests, events, errors and status.

mod activity;
mod deadline;
mod id;
mod memory;
mod parse;
mod reply;
mod request;
mod status;
mod wire;

pub use promptd_engine::{
    Caller, Chunk, Completion, Embedding, Embeddings, Error, ErrorKind, FinishReason, JsonObject, Logprob, Message,
    ModelKind, Options, Output, Prompt, Reranking, Role, Schema, SchemaError, Segment, Sound, Speech, Style, Task,
    Tool, ToolCall, ToolChoice, Transcript, Transcription, Utterance,
};

pub use self::activity::{EndedRequest, Label, MemoryUse, ModelMemory, OpenRequest};
pub use self::deadline::Deadline;
pub use self::id::Id;
pub use self::memory::{RequestMemory, Reservation, Upload};
pub use self::parse::{
    Attachments, MAX_REQUEST_BYTES, MAX_TEXT_BYTES, Refusal, STRING_COPIES, as_flag, as_number, check_json_size,
    check_size, check_text_size, is_json, is_parts, parse_json, unpadded,
};
pub use self::reply::{Event, Reply, summarise};
pub use self::request::{Request, Spoken, VoiceChoice};
pub use self::status::{ModelState, ModelStatus, Status, Thermal, default_among};
pub use self::wire::with_embeddings;
