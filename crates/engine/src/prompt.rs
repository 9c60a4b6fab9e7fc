//! All that decides what a chat model answers.

use std::hash::{Hash, Hasher};

use promptd_image::Image;
use serde::{Deserialize, Serialize};

use crate::{Caller, Schema, Tool, ToolCall, ToolChoice};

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
}

impl Prompt {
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
            + self.options.stop.iter().map(String::len).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// A user's images in order, each with the place in `content` where it stands.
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

/// What is left unset takes the model's configured default, and then the built-in one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub max_tokens: Option<usize>,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub seed: Option<u64>,
    pub stop: Vec<String>,
    pub think: Option<bool>,
    /// Whether the reply ends with its first call.
    pub single_call: bool,
    /// Whether calls are held to the home that Home Assistant's prompt lists.
    pub home_assistant: Option<bool>,
}

impl Hash for Options {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { max_tokens, temperature, top_p, top_k, min_p, seed, stop, think, single_call, home_assistant } =
            self;
        // Adding zero turns -0.0 into 0.0, to which it is equal.
        let floats = [temperature, top_p, min_p].map(|float| float.map(|float| (float + 0.0).to_bits()));
        (max_tokens, floats, top_k, seed, stop, think, single_call, home_assistant).hash(state);
    }
}

fn length(text: &Option<String>) -> usize {
    text.as_ref().map_or(0, String::len)
}
