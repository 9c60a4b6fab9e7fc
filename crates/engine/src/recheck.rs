//! Asks again without showing the limits, when a model may have bent a tool's argument to fit them.
//!
//! A model sees its tools' schemas, so it needs no mask to turn 150 into 100 or a garage into a garden. The second
//! prompt has only the user's last message and the one tool, which makes it short. Its reply is thrown away: all that
//! counts is whether the model now writes a value that the user gave and the schema forbids.

use serde_json::Value;

use crate::grammar::relax;
use crate::spec::{GenerationSpec, Purpose};
use crate::{Options, Prompt, Role, Schema, Tool, ToolChoice};

/// Enough to reach any argument of an ordinary call.
const MAX_TOKENS: usize = 256;

/// An argument that the user did not give, and that is either a guess or a number in place of theirs.
#[derive(Clone)]
pub struct Suspect {
    pub tool: String,
    pub field: String,
}

impl Suspect {
    /// The second generation, whose tool constrains the reply as before.
    pub fn recheck(self, first: &Prompt) -> Option<GenerationSpec> {
        let question = first.messages.iter().rfind(|message| message.role == Role::User)?;
        let tool = first.tools.iter().find(|offered| offered.name == self.tool)?;
        let parameters = Schema::new(&relax(&Value::Object(tool.parameters.keywords()))).ok()?;
        let prompt = Prompt {
            messages: vec![question.clone()],
            options: Options { max_tokens: Some(MAX_TOKENS), ..Options::default() },
            tools: vec![tool.clone()],
            tool_choice: ToolChoice::Named(tool.name.clone()),
            schema: None,
            caller: first.caller.clone(),
            begun: String::new(),
        };
        let mut spec = GenerationSpec::new(prompt, Purpose::Recheck(self.field));
        spec.shown = Some([Tool { parameters, ..tool.clone() }].into());
        Some(spec)
    }
}
