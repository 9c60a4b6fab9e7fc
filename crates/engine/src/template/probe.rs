//! Finds out what a template does about tools, by trying it.

use std::collections::HashMap;

use serde_json::{Map, json};

use super::history::ToolSupport;
use super::{PROBE, Template};
use crate::tools::formats::{FORMATS, JSON, Trial};
use crate::{JsonObject, Message, Role, Schema, Tool, ToolCall};

const NAME: &str = Trial::TOOL;
const ARGUMENT: &str = "probed_argument";
const RESULT: &str = "probed_result";
const SYSTEM: &str = "probed_system";

impl ToolSupport {
    /// Leaves everything to the template.
    pub fn trusting(marked: HashMap<&'static str, String>) -> Self {
        Self {
            call_format: &JSON,
            shows_tools: true,
            needs_descriptions: false,
            call_writer: None,
            shows_results: true,
            shows_system: true,
            marked,
        }
    }
}

impl Template {
    /// The template's tool support must still be [`ToolSupport::trusting`].
    pub(super) fn probe_tool_support(&self) -> ToolSupport {
        let parameters =
            json!({ "type": "object", "properties": { "place": { "type": "string", "description": "" } } });
        let parameters = Schema::new(&parameters).expect("the schema is small");
        let tools = [Tool { name: NAME.into(), description: Some(PROBE.into()), parameters }];
        let arguments = JsonObject::new(&Map::from_iter([("place".to_owned(), ARGUMENT.into())]));
        let tool_calls = vec![ToolCall { id: String::new(), name: NAME.into(), arguments }];
        let call = Message { tool_calls, ..Message::new(Role::Assistant, "") };
        let question = Message::new(Role::User, PROBE);
        let result = Message::new(Role::Tool, RESULT);

        let text =
            |messages: &[&Message], tools| self.marks.strip(&self.render(messages, tools, false).unwrap_or_default());
        let with_tools = text(&[&question], &tools[..]);
        let history = text(&[&question, &call, &result], &tools[..]);
        let trial = Trial { with_tools: &with_tools, history: history.contains(ARGUMENT).then_some(&history) };
        let own = FORMATS.into_iter().find(|call_format| with_tools.contains(NAME) && (call_format.is_used)(&trial));
        let call_format = own.unwrap_or(&JSON);
        let undescribed = [Tool { description: None, ..tools[0].clone() }];
        ToolSupport {
            call_format,
            shows_tools: own.is_some(),
            needs_descriptions: own.is_some() && !text(&[&question], &undescribed[..]).contains(NAME),
            call_writer: call_format.write.filter(|_| own.is_none() || trial.history.is_none()),
            shows_results: own.is_some() && history.contains(RESULT),
            shows_system: text(&[&Message::new(Role::System, SYSTEM), &question], &[]).contains(SYSTEM),
            marked: self.tool_support.marked.clone(),
        }
    }
}
