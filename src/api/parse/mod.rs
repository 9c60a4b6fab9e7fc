//! The one place where a caller's bytes or fields become a checked [`Request`].

mod base64;
mod fields;
mod images;
mod json;
mod messages;
mod options;
mod salvage;
mod size;
mod spoken;
#[cfg(test)]
mod tests;
mod texts;
mod tools;

use std::time::Duration;

use promptd_audio::is_audio;
use promptd_image::Image;
use serde_json::{Map, Value};

use self::fields::Fields;
pub use self::fields::{as_flag, as_number};
use self::images::Images;
pub use self::json::parse_json;
pub use self::messages::is_parts;
pub use self::size::{MAX_REQUEST_BYTES, MAX_TEXT_BYTES, STRING_COPIES, check_json_size, check_size, check_text_size};
use super::{Caller, Error, ErrorKind, Id, Message, Prompt, Request, Role, Spoken, Task};

/// For the id, and the names of the model and the session, which are repeated or kept.
const MAX_NAME_BYTES: usize = 256;
/// For counts of tokens and of milliseconds, so that no sum of them overflows.
const MAX_COUNT: u32 = u32::MAX;

/// The fields of a request of any kind.
const ENVELOPE: &[&str] = &["id", "model", "stream", "priority", "timeout_ms", "deadline_unix_ms", "reply_to"];

const CHAT_FIELDS: &[&str] = &[
    "prompt",
    "messages",
    "system",
    "raw",
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "repeat_penalty",
    "presence_penalty",
    "frequency_penalty",
    "repeat_last_n",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "seed",
    "stop",
    "think",
    "schema",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "images",
    "audio",
    "language",
    "speak",
    "voice",
    "speaker",
    "session",
];

/// Files that a transport carried as bytes.
#[derive(Default)]
pub struct Attachments<'a> {
    /// They follow the images of the field `images`.
    pub images: Vec<&'a [u8]>,
    pub audio: Option<&'a [u8]>,
}

/// A request that will not run, with as much of its address as could be read.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub id: Id,
    pub reply_to: Option<String>,
    pub error: Error,
}

impl Refusal {
    fn new(address: &Map<String, Value>, error: Error) -> Self {
        let id = address.get("id").and_then(|id| read_id(id).ok());
        let reply_to = address.get("reply_to").and_then(Value::as_str);
        Self { id: id.unwrap_or_else(Id::random), reply_to: reply_to.map(str::to_owned), error }
    }
}

/// Whether a payload is read as JSON and not as a plain-text prompt.
pub fn is_json(payload: &[u8]) -> bool {
    unpadded(payload).starts_with(b"{")
}

/// A payload without what editors, shells and C strings put around it.
pub fn unpadded(payload: &[u8]) -> &[u8] {
    let payload = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
    payload.strip_suffix(b"\0").unwrap_or(payload).trim_ascii()
}

impl Request {
    /// Reads a JSON object, a plain-text prompt, or a bare image or audio file, as it is or in base64. First
    /// `make_room` is told how many bytes of memory that will take, and can refuse.
    pub fn parse_within(payload: &[u8], make_room: impl FnOnce(usize) -> Result<(), Error>) -> Result<Self, Refusal> {
        if Image::is_announced_by(payload) {
            let room = make_room(2 * payload.len().min(MAX_REQUEST_BYTES));
            return Self::showing(room.and_then(|()| Ok(Image::new("The picture", payload)?)));
        }
        if let Some(text) = images::bare_base64(unpadded(payload)) {
            let room = check_size(payload.len()).and_then(|()| make_room(STRING_COPIES * payload.len()));
            return Self::showing(room.and_then(|()| images::from_base64("The picture", text)));
        }
        if is_audio(payload) {
            let room = check_size(payload.len()).and_then(|()| make_room(2 * payload.len()));
            return Self::hearing(room.map(|()| payload));
        }
        if let Some(text) = spoken::bare_base64(unpadded(payload)) {
            let room = check_size(payload.len()).and_then(|()| make_room(STRING_COPIES * payload.len()));
            return Self::hearing(room.and_then(|()| spoken::from_base64(text)));
        }
        match check_payload_size(payload).and_then(make_room).and_then(|()| decode(payload)) {
            Ok(fields) => {
                Self::from_fields(&fields, Attachments::default()).map_err(|error| Refusal::new(&fields, error))
            }
            Err(error) => Err(Refusal::new(&salvage::address(unpadded(payload)), error)),
        }
    }

    fn showing(image: Result<Image, Error>) -> Result<Self, Refusal> {
        let request = image.and_then(|image| read_request(&Map::new(), Images::default(), vec![image], None));
        request.map_err(|error| Refusal::new(&Map::new(), error))
    }

    fn hearing(file: Result<impl AsRef<[u8]>, Error>) -> Result<Self, Refusal> {
        let request =
            file.and_then(|file| read_request(&Map::new(), Images::default(), Vec::new(), Some(file.as_ref())));
        request.map_err(|error| Refusal::new(&Map::new(), error))
    }

    #[cfg(test)]
    pub fn parse(payload: &[u8]) -> Result<Self, Refusal> {
        Self::parse_within(payload, |_| Ok(()))
    }

    /// Reads fields that a transport has decoded itself, and whose size it has checked.
    pub fn from_fields(fields: &Map<String, Value>, files: Attachments<'_>) -> Result<Self, Error> {
        let mut images = Images::default();
        let attached = files.images.iter().map(|file| images.read_file(file)).collect::<Result<_, _>>()?;
        read_request(fields, images, attached, files.audio)
    }
}

/// Returns about the most memory that reading the payload takes.
fn check_payload_size(payload: &[u8]) -> Result<usize, Error> {
    if is_json(payload) {
        return check_json_size(payload);
    }
    check_text_size(payload.len())?;
    Ok(STRING_COPIES * payload.len())
}

fn decode(payload: &[u8]) -> Result<Map<String, Value>, Error> {
    let text = str::from_utf8(unpadded(payload))
        .map_err(|_| bad("The request is not UTF-8 text, nor a picture or audio in a known format."))?;
    if is_json(payload) {
        parse_json(text.as_bytes()).map_err(|error| bad(format!("The request is not valid JSON: {error}.")))
    } else if is_wrapped_request(text) {
        Err(bad("The request's JSON is in a code fence or follows a comment, but must stand alone."))
    } else {
        Ok(Map::from_iter([("prompt".to_owned(), text.replace("\r\n", "\n").into())]))
    }
}

/// Whether text is a request that was pasted along with a Markdown fence or a comment, and has no words of its own.
fn is_wrapped_request(text: &str) -> bool {
    let is_wrapping = |line: &str| line.is_empty() || ["```", "//", "#"].iter().any(|mark| line.starts_with(mark));
    let mut rest = text.lines().map(str::trim).filter(|line| !is_wrapping(line));
    let Some(first) = rest.next() else { return false };
    first.starts_with('{')
        && rest.next_back().unwrap_or(first).ends_with('}')
        && ["\"prompt\"", "\"messages\""].iter().any(|field| text.contains(field))
}

fn read_request(
    map: &Map<String, Value>,
    mut images: Images,
    attached: Vec<Image>,
    audio: Option<&[u8]>,
) -> Result<Request, Error> {
    if let Some((task, fields)) = texts::read(map)? {
        if !attached.is_empty() || audio.is_some() {
            return Err(bad("The request has both a list of texts and a file, but may have only one."));
        }
        check_text_size(map.values().map(size::string_bytes).sum())?;
        return read_envelope(&fields, task);
    }
    let fields = Fields::new("The request", map, &[CHAT_FIELDS, ENVELOPE, &texts::SIGNS].concat())?;
    let spoken = spoken::read(&fields, audio)?;
    let messages = read_conversation(&fields, &mut images, attached, spoken.audio.is_some())?;
    // Text that only begins as an image does has come this far.
    let file_bytes = images.bytes + fields.text("audio")?.map_or(0, str::len);
    check_text_size(map.values().map(size::string_bytes).sum::<usize>() - file_bytes)?;
    let session = read_name(&fields, "session")?;
    if session.as_deref().is_some_and(|name| name.trim().is_empty()) {
        return Err(bad("The field \"session\" is empty."));
    } else if session.is_some() && fields.get("messages").is_some() {
        return Err(bad("The request has both a session and messages, but a session keeps its own."));
    }
    let request = read_envelope(&fields, Task::Chat(read_prompt(&fields, messages)?))?;
    Ok(Request { session, stream: spoken::is_streamed(&fields, &spoken)?, spoken, ..request })
}

fn read_envelope(fields: &Fields, task: Task) -> Result<Request, Error> {
    Ok(Request {
        id: fields.get("id").map(read_id).transpose()?.unwrap_or_else(Id::random),
        has_own_id: fields.get("id").is_some(),
        model: read_name(fields, "model")?,
        task,
        session: None,
        stream: false,
        spoken: Spoken::default(),
        streams_details: false,
        priority: fields.integer("priority", i64::MIN..=i64::MAX)?.unwrap_or(0),
        timeout: fields.integer("timeout_ms", 1..=u64::from(MAX_COUNT))?.map(Duration::from_millis),
        deadline_unix_ms: fields.integer("deadline_unix_ms", 0..=u64::MAX)?,
        reply_to: fields.text("reply_to")?.map(str::to_owned),
    })
}

fn read_name(fields: &Fields, field: &str) -> Result<Option<String>, Error> {
    match fields.text(field)? {
        Some(name) if name.len() > MAX_NAME_BYTES => {
            Err(too_large(format!("The field \"{field}\" is longer than {MAX_NAME_BYTES} bytes.")))
        }
        name => Ok(name.map(str::to_owned)),
    }
}

fn read_id(value: &Value) -> Result<Id, Error> {
    let (id, length) = match value {
        Value::String(text) => (Id::Text(text.clone()), text.len()),
        Value::Number(number) => (Id::Number(number.clone()), number.as_str().len()),
        _ => return Err(bad("The field \"id\" must be a string or a number.")),
    };
    if length > MAX_NAME_BYTES {
        return Err(too_large(format!("The field \"id\" is longer than {MAX_NAME_BYTES} bytes.")));
    }
    Ok(id)
}

fn read_prompt(fields: &Fields, messages: Vec<Message>) -> Result<Prompt, Error> {
    let tools = fields.get("tools").map(tools::read_tools).transpose()?.unwrap_or_default();
    let options = options::read(fields)?;
    let schema = fields.get("schema").filter(|_| !options.no_schema);
    Ok(Prompt {
        messages,
        options,
        tool_choice: fields
            .get("tool_choice")
            .map(|choice| tools::read_choice(choice, &tools))
            .transpose()?
            .unwrap_or_default(),
        tools,
        schema: schema.map(|schema| tools::read_schema("The schema", schema)).transpose()?,
        caller: Caller::default(),
        begun: String::new(),
    })
}

/// The field `images` goes with the user's last message. Images need no text, since a model has one for them. With
/// audio, that message is left empty for its words.
fn read_conversation(
    fields: &Fields,
    images: &mut Images,
    attached: Vec<Image>,
    has_audio: bool,
) -> Result<Vec<Message>, Error> {
    let shown = Vec::from_iter(images.read_list(fields.get("images"))?.into_iter().chain(attached));
    if fields.flag("raw")? == Some(true) {
        return read_raw(fields, &shown, has_audio);
    }
    let mut messages = match (fields.text("prompt")?, fields.get("messages")) {
        (Some(prompt), _) if has_audio && !prompt.trim().is_empty() => {
            return Err(bad(
                "The request has both a prompt and audio, but may have only one; instructions go in \"system\".",
            ));
        }
        (_, earlier) if has_audio => {
            let earlier = earlier.map(|list| messages::read(list, images)).transpose()?;
            earlier.into_iter().flatten().chain([Message::new(Role::User, "")]).collect()
        }
        (prompt, None) if !shown.is_empty() => vec![Message::new(Role::User, prompt.unwrap_or_default())],
        (Some(prompt), None) if prompt.trim().is_empty() => return Err(bad("The prompt is empty.")),
        (Some(prompt), None) => vec![Message::new(Role::User, prompt)],
        (None, Some(list)) => messages::read(list, images)?,
        (Some(_), Some(_)) => return Err(bad("The request has both a prompt and messages, but may have only one.")),
        (None, None) => return Err(bad("The request has neither a prompt nor messages.")),
    };
    if let Some(last) = messages.iter_mut().rfind(|message| message.role == Role::User) {
        last.prepend_images(shown);
    } else if !shown.is_empty() {
        return Err(bad("The request has pictures, but no message from the user for them to go with."));
    }
    let says_something = |message: &Message| !message.content.trim().is_empty() || !message.images.is_empty();
    if !has_audio && !messages.iter().any(says_something) {
        return Err(bad("The messages hold no text."));
    }
    if let Some(system) = fields.text("system")? {
        if messages.first().is_some_and(|first| first.role == Role::System) {
            return Err(bad("The request has both the field \"system\" and a system message, but may have only one."));
        }
        messages.insert(0, Message::new(Role::System, system));
    }
    Ok(messages)
}

/// A raw prompt is all that the model sees, and only a template could place anything else.
fn read_raw(fields: &Fields, shown: &[Image], has_audio: bool) -> Result<Vec<Message>, Error> {
    let other = ["messages", "system", "tools", "session"].into_iter().find(|name| fields.get(name).is_some());
    if let Some(name) = other.or((!shown.is_empty()).then_some("images")).or(has_audio.then_some("audio")) {
        return Err(bad(format!("A raw prompt cannot have the field \"{name}\".")));
    }
    let prompt = fields.text("prompt")?.filter(|text| !text.is_empty()).ok_or_else(|| bad("The prompt is empty."))?;
    Ok(vec![Message::new(Role::User, prompt)])
}

fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadRequest, message)
}

fn too_large(message: String) -> Error {
    Error::new(ErrorKind::TooLarge, message)
}
