//! All that decides what a chat model answers.

use promptd_image::Image;
use serde::{Deserialize, Serialize};

use crate::{Caller, Options, Schema, Tool, ToolCall, ToolChoice};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Prompt {
    /// Oldest first. The request's `system` field arrives as a leading system message.
    pub messages: Vec<Message>,
    pub options: Options,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    /// What the answer's text must fit.
    pub schema: Option<Schema>,
    /// Decides which cached prompts may be reused.
    pub caller: Caller,
    /// The start of the answer, as another model wrote it. It is part of the output and counts towards its tokens, but
    /// comes in no chunk.
    pub begun: String,
}

impl Prompt {
    /// The conversation, and the start of the answer if an assistant's words end it (assistant prefill).
    pub(crate) fn split_prefill(&self) -> (&[Message], &str) {
        let must_call = matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
        match &self.messages[..] {
            [rest @ .., last]
                if last.role == Role::Assistant && last.tool_calls.is_empty() && !rest.is_empty() && !must_call =>
            {
                (rest, &last.content)
            }
            all => (all, ""),
        }
    }

    /// Whether the model is shown any tool, call or result, and so may write their markup.
    pub(crate) fn involves_tools(&self) -> bool {
        !self.tools.is_empty() || self.messages.iter().any(|message| message.role == Role::Tool)
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let tool_bytes =
            |tool: &Tool| size_of::<Tool>() + tool.name.len() + length(&tool.description) + tool.parameters.bytes();
        self.messages.iter().map(Message::bytes).sum::<usize>()
            + self.tools.iter().map(tool_bytes).sum::<usize>()
            + self.schema.as_ref().map_or(0, Schema::bytes)
            + self.options.bytes()
            + self.begun.len()
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// A user's or a tool's images in order, each with the place in `content` where it stands.
    pub images: Vec<(usize, Image)>,
    /// The calls that an assistant made.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's result answers. Results without one match the calls by name, and then by order.
    pub tool_call_id: Option<String>,
    /// The tool that gave a result.
    pub name: Option<String>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            images: Vec::new(),
            tool_calls: Vec::new(),
            tool_call_id: None,
            name: None,
        }
    }

    /// Puts `images` before all that it has.
    pub fn prepend_images(&mut self, images: Vec<Image>) {
        self.images.splice(..0, images.into_iter().map(|image| (0, image)));
    }

    pub fn image_bytes(&self) -> usize {
        self.images.iter().map(|(_, image)| image.bytes().len()).sum()
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.content.len()
            + length(&self.tool_call_id)
            + length(&self.name)
            + self.image_bytes()
            + self.tool_calls.iter().map(ToolCall::bytes).sum::<usize>()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
    /// The result of a call.
    Tool,
}

fn length(text: &Option<String>) -> usize {
    text.as_ref().map_or(0, String::len)
}
