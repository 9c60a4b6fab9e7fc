//! Finds out what a template does about tools, by trying it.

use serde_json::{Map, json};

use super::history::ToolSupport;
use super::{PROBE, Template};
use crate::tools::ToolCallFormat;
use crate::{JsonObject, Message, Role, Schema, Tool, ToolCall};

const NAME: &str = "probed_tool";
const ARGUMENT: &str = "probed_argument";
const RESULT: &str = "probed_result";
const SYSTEM: &str = "probed_system";

impl ToolSupport {
    /// Leaves everything to the template.
    pub fn trusting(tags: [String; 4]) -> Self {
        Self {
            call_format: ToolCallFormat::Json,
            shows_tools: true,
            shows_calls: true,
            shows_results: true,
            shows_system: true,
            tags,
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
        let shows_calls = history.contains(ARGUMENT);
        // A template that drops calls can still say how to write them.
        let tagged_json = if shows_calls {
            history.contains(&format!("<tool_call>\n{{\"name\": \"{NAME}\", \"arguments\""))
        } else {
            with_tools.contains("<tool_call>") && with_tools.contains("\"arguments\"")
        };
        let signs = [
            (ToolCallFormat::Json, tagged_json),
            (ToolCallFormat::Xml, history.contains(&format!("<tool_call>\n<function={NAME}>"))),
            (
                ToolCallFormat::Llama,
                history.contains(&format!("\n\n{{\"name\": \"{NAME}\", \"parameters\": {{\"place\": \"{ARGUMENT}")),
            ),
            (ToolCallFormat::Gemma, history.contains(&format!("<|tool_call>call:{NAME}{{"))),
        ];
        let own = signs
            .into_iter()
            .find(|&(_, found)| found && with_tools.contains(NAME))
            .map(|(call_format, _)| call_format);
        ToolSupport {
            call_format: own.unwrap_or(ToolCallFormat::Json),
            shows_tools: own.is_some(),
            shows_calls: own.is_some() && shows_calls,
            shows_results: own.is_some() && history.contains(RESULT),
            shows_system: text(&[&Message::new(Role::System, SYSTEM), &question], &[]).contains(SYSTEM),
            tags: self.tool_support.tags.clone(),
        }
    }
}
