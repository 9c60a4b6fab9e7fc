//! Messages to token ids, through the model's own chat template.

mod history;
mod images;
mod jinja;
mod marks;
mod preamble;
mod probe;
mod python;
pub mod sandbox;
#[cfg(test)]
mod tests;
mod turns;

use promptd_tokenizer::Tokenizer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::history::{Entry, ToolSupport};
pub use self::history::{in_shown_order, pair};
use self::images::Vision;
use self::jinja::{Source, Variables};
use self::marks::Marks;
pub use self::preamble::Appendix;
use self::sandbox::Renderer;
use super::cache::shared;
use super::images::PromptImage;
use super::tools::ToolCallFormat;
use crate::{Error, ErrorKind, Message, Role, Tool, harmony};

pub const MAX_TEMPLATE_BYTES: usize = 256 << 10;
/// How much of a template's own complaint goes into a message that may be spoken.
const MAX_COMPLAINT_CHARS: usize = 200;

/// For a file that has no template, if it has these tokens.
const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                      {% endfor %}{{ '<|im_start|>assistant\n' }}";
/// For any other, which is most likely a model that only continues text.
const TRANSCRIPT: &str =
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n{% endfor %}Assistant:";

/// What the messages that try a template out say.
const PROBE: &str = "Is the porch light on";

pub struct Template {
    renderer: Renderer,
    marks: Marks,
    tool_support: ToolSupport,
    /// Whether the template reads a message's content only as a list of parts, as some for images do.
    wants_parts: bool,
    transcript: bool,
    shows_date: bool,
    /// A text that no user can know.
    placeholder: String,
    vision: Option<Vision>,
}

/// All that a prompt is made of, beside its messages.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub tools: &'a [Tool],
    pub think: bool,
    pub appendix: &'a Appendix,
    /// The start of the answer.
    pub prefill: &'a str,
    /// Whether the model goes on with an answer, be it the prefill or another model's text.
    pub has_begun: bool,
}

impl Default for Setting<'_> {
    fn default() -> Self {
        Self { tools: &[], think: false, appendix: const { &Appendix::NONE }, prefill: "", has_begun: false }
    }
}

/// Why a template cannot be used at all.
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("its chat template is larger than {MAX_TEMPLATE_BYTES} bytes")]
    TooLarge,
    #[error("its chat template does not work: {0}")]
    Broken(String),
    #[error("its chat template builds the token {0:?} in a way that cannot be told from a user's text")]
    Unmarkable(String),
    #[error("its tokenizer lacks the token {0}, which its projector needs")]
    NoVision(&'static str),
}

/// Why a template gave no prompt for one conversation.
#[derive(Debug, Serialize, Deserialize)]
pub enum RenderError {
    /// It called `raise_exception` with this message.
    Raised(String),
    /// It ran out of fuel, or wrote too much.
    TooLarge,
    /// It wrote nothing.
    Empty,
    /// It leaves a message out, in whatever shape it is given the conversation.
    Lossy,
    /// It took its process down.
    Crashed,
    /// The details can quote the conversation.
    Failed { summary: String, details: String },
}

impl From<RenderError> for Error {
    fn from(error: RenderError) -> Self {
        let (kind, what) = match error {
            RenderError::Raised(why) => (ErrorKind::BadRequest, format!("refuses this conversation: {why}")),
            RenderError::TooLarge => (ErrorKind::TooLarge, "cannot handle a conversation this large".into()),
            RenderError::Empty => (ErrorKind::BadRequest, "makes an empty prompt of this conversation".into()),
            RenderError::Lossy => (ErrorKind::BadRequest, "would leave out a message of this conversation".into()),
            RenderError::Crashed => (ErrorKind::Internal, "ran out of stack or memory on this conversation".into()),
            RenderError::Failed { summary, .. } => (ErrorKind::Internal, format!("failed at {summary}")),
        };
        Self::new(kind, format!("The model's chat template {}.", what.trim_end_matches(['.', '!'])))
    }
}

impl Template {
    pub fn new(source: Option<&str>, tokenizer: &Tokenizer) -> Result<Self, TemplateError> {
        let source = source.filter(|source| !source.trim().is_empty()).unwrap_or_else(|| built_in(tokenizer));
        if source.len() > MAX_TEMPLATE_BYTES {
            return Err(TemplateError::TooLarge);
        }
        let mut template = Self::compile(source, tokenizer, Marks::new(Vec::new()))?;
        let mut composed: Vec<_> =
            template.samples().flat_map(|text| template.marks.unmarked(tokenizer, &text)).collect();
        composed.sort_unstable();
        composed.dedup();
        if !composed.is_empty() {
            template = Self::compile(source, tokenizer, Marks::new(composed.clone()))?;
            let ids: Vec<_> = template.samples().flat_map(|text| template.marks.encode(tokenizer, &text)).collect();
            if let Some(&id) = composed.iter().find(|id| !ids.contains(id)) {
                return Err(TemplateError::Unmarkable(String::from_utf8_lossy(tokenizer.bytes(id)).into()));
            }
        }
        template.tool_support = template.probe_tool_support();
        Ok(template)
    }

    /// The prompt for the assistant's next turn. Only the template's own markup becomes markup tokens. The messages
    /// have the last of the images.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[&Message],
        images: &[PromptImage],
        setting: Setting<'_>,
    ) -> Result<Vec<u32>, RenderError> {
        let images = &images[images.len() - messages.iter().map(|message| message.images.len()).sum::<usize>()..];
        let messages = Vec::from_iter(messages.iter().map(|message| self.with_placeholders(message)));
        let messages = &Vec::from_iter(messages.iter().map(AsRef::as_ref))[..];
        let text = self.render(messages, setting.tools, setting.think)?;
        let text = match self.reorder(tokenizer, &text, messages, setting) {
            Some(reordered) => reordered,
            None if setting.appendix.is_empty() => text,
            None => {
                let appendix = Message::new(Role::System, setting.appendix.text(None));
                let (system, rest) = messages.split_at(messages.partition_point(|one| one.role == Role::System));
                self.render(&[system, &[&appendix], rest].concat(), setting.tools, setting.think)?
            }
        };
        let header = if setting.has_begun && text.ends_with(harmony::START) { harmony::ANSWER } else { "" };
        let mut ids = self.ids(tokenizer, &(text + &self.marks.mark(tokenizer, header) + setting.prefill), images)?;
        // Some templates write the BOS, and some leave it to the tokenizer.
        let first = ids.iter().find(|&&id| !tokenizer.bytes(id).trim_ascii().is_empty());
        if let Some(bos) = tokenizer.bos().filter(|bos| first != Some(bos)) {
            ids.insert(0, bos);
        }
        if ids.is_empty() { Err(RenderError::Empty) } else { Ok(ids) }
    }

    /// How many of a prompt's first `ids` are system text and tools. Those are the ones that stay when the rest of
    /// the `messages` give way to a question that nobody asks.
    pub fn preamble_len(
        &self,
        tokenizer: &Tokenizer,
        ids: &[u32],
        messages: &[Message],
        setting: Setting<'_>,
    ) -> usize {
        let question = Message::new(Role::User, char::MAX);
        let opening = Vec::from_iter(messages.iter().take_while(|one| one.role == Role::System).chain([&question]));
        let appendix = &Appendix { passing: None, ..setting.appendix.clone() };
        self.encode(tokenizer, &opening, &[], Setting { appendix, ..setting }).map_or(0, |other| shared(ids, &other))
    }

    /// How the model writes a tool call.
    pub fn call_format(&self) -> &'static ToolCallFormat {
        self.tool_support.call_format
    }

    /// The text that ends a turn, for a template that has no token to do so.
    pub fn stop(&self) -> Option<&'static str> {
        self.transcript.then_some("\nUser:")
    }

    fn compile(source: &str, tokenizer: &Tokenizer, marks: Marks) -> Result<Self, TemplateError> {
        let broken = |marks: &Marks, why: String| TemplateError::Broken(marks.strip(&why));
        let names = ["bos_token", "eos_token"].into_iter().zip(tokenizer.bos_and_eos_text());
        let globals = names.filter_map(|(name, text)| Some((name.to_owned(), marks.mark(tokenizer, &text?))));
        let marked = Source { text: marks.mark(tokenizer, source), globals: globals.collect() };
        let renderer = Renderer::new(marked).map_err(|why| broken(&marks, why))?;
        let tool_support =
            ToolSupport::trusting(history::tags().map(|tag| (tag, marks.mark(tokenizer, tag))).collect());
        let transcript = source == TRANSCRIPT;
        let mut this = Self {
            renderer,
            marks,
            tool_support,
            wants_parts: false,
            transcript,
            shows_date: source.contains("strftime_now"),
            placeholder: marks::secret(),
            vision: None,
        };

        let question = Message::new(Role::User, PROBE);
        let shows_question = |text: &Result<String, _>| text.as_ref().is_ok_and(|text| text.contains(PROBE));
        let plain = this.render(&[&question], &[], false);
        if !shows_question(&plain) {
            this.wants_parts = true;
            this.wants_parts = shows_question(&this.render(&[&question], &[], false));
        }
        match plain {
            Err(RenderError::Failed { details, .. }) if !this.wants_parts => Err(broken(&this.marks, details)),
            Err(RenderError::TooLarge | RenderError::Crashed) => {
                Err(TemplateError::Broken("it does not finish on one short message".into()))
            }
            _ => Ok(this),
        }
    }

    /// What the template makes of some conversations that hold every role and no markup.
    fn samples(&self) -> impl Iterator<Item = String> {
        let conversation =
            [Role::System, Role::User, Role::Assistant, Role::User].map(|role| Message::new(role, PROBE));
        let tries = [(0, false), (0, true), (1, false), (1, true)];
        tries
            .into_iter()
            .filter_map(move |(skip, think)| self.render(&conversation.each_ref()[skip..], &[], think).ok())
    }

    /// The prompt's text, with marks.
    fn render(&self, messages: &[&Message], tools: &[Tool], think: bool) -> Result<String, RenderError> {
        self.render_on(None, messages, tools, think)
    }

    /// A `date` stands in for today's, in whatever format.
    fn render_on(
        &self,
        date: Option<&str>,
        messages: &[&Message],
        tools: &[Tool],
        think: bool,
    ) -> Result<String, RenderError> {
        self.render_entries(date, self.shaped(self.tool_support.arrange(messages, tools), tools)?, tools, think)
    }

    fn render_entries(
        &self,
        date: Option<&str>,
        entries: Vec<Entry<'_>>,
        tools: &[Tool],
        think: bool,
    ) -> Result<String, RenderError> {
        let shown = Some(tools).filter(|tools| self.tool_support.shows_tools && !tools.is_empty());
        let variables = Variables {
            messages: entries.into_iter().map(|entry| self.message(entry)).collect(),
            tools: shown.map(|tools| tools.iter().map(|tool| self.tool_support.describe(tool)).collect()),
            think,
            date: date.map(str::to_owned),
        };
        self.renderer.render(variables).map_err(|error| match error {
            RenderError::Raised(why) => {
                let words = self.marks.strip(&why).split_whitespace().collect::<Vec<_>>().join(" ");
                RenderError::Raised(words.chars().take(MAX_COMPLAINT_CHARS).collect())
            }
            other => other,
        })
    }

    fn message(&self, message: Entry<'_>) -> Value {
        let role = message.role;
        // Most templates take a tool's result only as text.
        let content = self.parts(&message.content).filter(|_| role != Role::Tool).unwrap_or_else(|| {
            if self.wants_parts { json!([{ "type": "text", "text": message.content }]) } else { message.content.into() }
        });
        let id = |number: usize| format!("call_{number}");
        match (role, &message.calls[..]) {
            (_, []) => json!({ "role": role, "content": content }),
            (Role::Tool, &[(number, call)]) => {
                json!({ "role": role, "content": content, "tool_call_id": id(number), "name": call.name })
            }
            (_, calls) => {
                // Parsed arguments can be large, and `json!` would copy them at each level.
                let calls = calls.iter().map(|&(number, call)| {
                    let mut entry = json!({ "id": id(number), "type": "function", "function": { "name": call.name } });
                    entry["function"]["arguments"] = call.arguments.to_map().into();
                    entry
                });
                let mut entry = json!({ "role": role, "content": content });
                entry["tool_calls"] = calls.collect();
                entry
            }
        }
    }
}

fn built_in(tokenizer: &Tokenizer) -> &'static str {
    let chatml = tokenizer.find_markup("<|im_start|><|im_end|>").count() == 2;
    tracing::warn!(
        "the model has no chat template, so it gets {}",
        if chatml { "ChatML" } else { "a plain transcript" }
    );
    if chatml { CHATML } else { TRANSCRIPT }
}
