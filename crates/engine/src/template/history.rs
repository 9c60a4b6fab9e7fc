//! Lays out a conversation with tools so that all of it reaches the model, whatever the template leaves out.

use std::io;

use serde::Serialize;
use serde_json::{Value, json};

use crate::tools::ToolCallFormat;
use crate::{Message, Role, Tool, ToolCall};

/// What a template does about tools. The rest is written into the messages' text, in [`ToolCallFormat::Json`].
pub struct ToolSupport {
    pub call_format: ToolCallFormat,
    pub shows_tools: bool,
    pub shows_calls: bool,
    pub shows_results: bool,
    pub shows_system: bool,
    /// [`TAGS`], with marks.
    pub tags: [String; 4],
}

pub const TAGS: [&str; 4] = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"];

/// A message as the template gets it.
#[derive(Clone)]
pub struct Entry<'a> {
    pub role: Role,
    pub content: String,
    /// An assistant's calls, or the one that a result answers. The number stands for an id, which a caller need not
    /// give.
    pub calls: Vec<(usize, &'a ToolCall)>,
}

impl Entry<'_> {
    pub fn new(role: Role, content: String) -> Self {
        Self { role, content, calls: Vec::new() }
    }
}

impl ToolSupport {
    pub fn arrange<'a>(&self, messages: &[&'a Message], tools: &[Tool]) -> Vec<Entry<'a>> {
        let mut entries = Vec::new();
        let mut numbers = 0..;
        let mut after_results = false;
        let has_user = messages.iter().any(|message| message.role == Role::User);
        for group in messages.chunk_by(|_, next| next.role == Role::Tool) {
            let (head, results) = group.split_at(usize::from(group[0].role != Role::Tool));
            let calls: Vec<_> = head
                .iter()
                .flat_map(|head| &head.tool_calls)
                .zip(&mut numbers)
                .map(|(call, number)| (number, call))
                .collect();
            let (answers, orphans) = pair(&calls, results);
            match head.first() {
                Some(head) if !calls.is_empty() => self.add_calls(&mut entries, &head.content, &calls, &answers),
                Some(head) if head.role == Role::User && after_results => add_user_text(&mut entries, &head.content),
                Some(head) => entries.push(Entry::new(head.role, head.content.clone())),
                None => {}
            }
            // Templates drop or garble a result whose call is gone.
            for orphan in orphans {
                // Qwen's refuses a conversation in which the user has given nothing but results.
                let text = if has_user { self.result_text(orphan) } else { orphan.content.clone() };
                add_user_text(&mut entries, &text);
            }
            after_results = !results.is_empty();
        }
        if !self.shows_tools && !tools.is_empty() {
            self.add_instructions(&mut entries, tools);
        }
        entries
    }

    fn add_calls<'a>(
        &self,
        entries: &mut Vec<Entry<'a>>,
        mut text: &str,
        calls: &[(usize, &'a ToolCall)],
        answers: &[Option<&Message>],
    ) {
        // Llama's template refuses two calls in one message.
        let size = if self.call_format == ToolCallFormat::Llama { 1 } else { calls.len() };
        // Gemma's puts the text after the results and ends the turn there, without opening the next.
        if self.call_format == ToolCallFormat::Gemma && !text.is_empty() {
            entries.push(Entry::new(Role::Assistant, std::mem::take(&mut text).into()));
        }
        for (calls, answers) in calls.chunks(size).zip(answers.chunks(size)) {
            let text = std::mem::take(&mut text);
            entries.push(if self.shows_calls {
                Entry { role: Role::Assistant, content: text.into(), calls: calls.into() }
            } else {
                let lines = [text.into()].into_iter().chain(calls.iter().map(|(_, call)| self.call_text(call)));
                Entry::new(Role::Assistant, lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
            });
            for (&call, result) in calls.iter().zip(answers).filter_map(|(call, answer)| Some((call, (*answer)?))) {
                if self.shows_results {
                    entries.push(Entry { role: Role::Tool, content: result.content.clone(), calls: vec![call] });
                } else {
                    add_user_text(entries, &self.result_text(result));
                }
            }
        }
    }

    fn add_instructions(&self, entries: &mut Vec<Entry<'_>>, tools: &[Tool]) {
        let [open, close, ..] = &self.tags;
        let list: String = tools.iter().map(|tool| spaced(&describe(tool)["function"]) + "\n").collect();
        let text = format!(
            "You can use these tools:\n{list}\nTo use a tool, reply in exactly this form:\n\
             {open}\n{{\"name\": \"the tool's name\", \"arguments\": {{\"an argument's name\": \"its value\"}}}}\n{close}\n\
             You will then get its result. When you have the result, or need no tool, reply in plain words."
        );
        match entries.first_mut() {
            Some(first) if first.role == Role::System => first.content = format!("{}\n\n{text}", first.content),
            Some(first) if !self.shows_system => first.content = format!("{text}\n\n{}", first.content),
            _ => entries.insert(0, Entry::new(Role::System, text)),
        }
    }

    fn call_text(&self, call: &ToolCall) -> String {
        let [open, close, ..] = &self.tags;
        format!("{open}\n{{\"name\": {}, \"arguments\": {}}}\n{close}", spaced(&call.name), spaced(&call.arguments))
    }

    fn result_text(&self, result: &Message) -> String {
        let [.., open, close] = &self.tags;
        format!("{open}\n{}\n{close}", result.content)
    }
}

/// With results in the order of their calls, as [`ToolSupport::arrange`] has them.
pub fn in_shown_order(messages: &[Message]) -> Vec<&Message> {
    let mut ordered = Vec::new();
    for group in messages.chunk_by(|_, next| next.role == Role::Tool) {
        let calls = Vec::from_iter(group[0].tool_calls.iter().enumerate());
        let (answers, orphans) = pair(&calls, &Vec::from_iter(&group[1..]));
        ordered.extend([&group[0]].into_iter().chain(answers.into_iter().flatten()).chain(orphans));
    }
    ordered
}

/// A tool in OpenAI's form, which templates expect.
pub fn describe(tool: &Tool) -> Value {
    let mut function = json!({ "name": tool.name });
    if let Some(description) = &tool.description {
        function["description"] = description.as_str().into();
    }
    function["parameters"] = tool.parameters.keywords().into();
    json!({ "type": "function", "function": function })
}

/// Joins a user's message that comes just before, since some templates insist that the roles take turns.
fn add_user_text(entries: &mut Vec<Entry<'_>>, text: &str) {
    match entries.last_mut().filter(|last| last.role == Role::User) {
        Some(last) => last.content.extend(["\n", text]),
        None => entries.push(Entry::new(Role::User, text.into())),
    }
}

/// Each call's result, and the results that are left over. Most templates show neither ids nor names, so to the
/// model only the order tells.
pub fn pair<'m>(calls: &[(usize, &ToolCall)], results: &[&'m Message]) -> (Vec<Option<&'m Message>>, Vec<&'m Message>) {
    let matches: [fn(&ToolCall, &Message) -> bool; 3] = [
        |call, result| result.tool_call_id.as_ref() == Some(&call.id),
        |call, result| result.name.as_ref() == Some(&call.name),
        |_, _| true,
    ];
    let mut answers = vec![None; calls.len()];
    let mut left = results.to_vec();
    for matches in matches {
        left.retain(|&result| {
            let free =
                calls.iter().zip(&mut answers).find(|((_, call), answer)| answer.is_none() && matches(call, result));
            free.map(|(_, answer)| *answer = Some(result)).is_none()
        });
    }
    (answers, left)
}

/// JSON with the spaces that a call's grammar has, so that a call comes back as the tokens that are cached.
fn spaced(value: &impl Serialize) -> String {
    struct Spaces;

    impl serde_json::ser::Formatter for Spaces {
        fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }

        fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(b": ")
        }
    }

    let mut out = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaces)).expect("a value is valid JSON");
    String::from_utf8_lossy(&out).into_owned()
}
