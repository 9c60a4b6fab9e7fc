//! Lays out a conversation with tools so that all of it reaches the model, whatever the template leaves out.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::tools::ToolCallFormat;
use crate::tools::formats::{CallWriter, FORMATS, JSON, Layout, spaced};
use crate::{Message, Role, Tool, ToolCall};

const RESULT_TAGS: [&str; 2] = ["<tool_response>", "</tool_response>"];

/// What a template does about tools. The rest is written into the messages' text.
pub struct ToolSupport {
    pub call_format: &'static ToolCallFormat,
    pub shows_tools: bool,
    /// Whether it fails on a tool that has none.
    pub needs_descriptions: bool,
    /// Unless it shows calls itself.
    pub call_writer: Option<CallWriter>,
    pub shows_results: bool,
    pub shows_system: bool,
    /// Each of the [`tags`], with its mark.
    pub marked: HashMap<&'static str, String>,
}

/// Those that may have to be written for a template.
pub fn tags() -> impl Iterator<Item = &'static str> {
    FORMATS.into_iter().flat_map(|call_format| call_format.tags).copied().chain(RESULT_TAGS)
}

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
        let size = if self.call_format.layout == Layout::OneCall { 1 } else { calls.len() };
        if self.call_format.layout == Layout::WordsOrCalls && !text.is_empty() {
            entries.push(Entry::new(Role::Assistant, std::mem::take(&mut text).into()));
        }
        for (calls, answers) in calls.chunks(size).zip(answers.chunks(size)) {
            let text = std::mem::take(&mut text);
            entries.push(match self.call_writer {
                None => Entry { role: Role::Assistant, content: text.into(), calls: calls.into() },
                Some(write) => {
                    let calls =
                        write(&Vec::from_iter(calls.iter().map(|&(_, call)| call)), &|tag| self.marked[tag].clone());
                    Entry::new(Role::Assistant, if text.is_empty() { calls } else { format!("{text}\n{calls}") })
                }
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
        let (open, close) = (&self.marked[JSON.tags[0]], &self.marked[JSON.tags[1]]);
        let list: String = tools.iter().map(|tool| spaced(&self.describe(tool)["function"]) + "\n").collect();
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

    /// A tool in OpenAI's form, which templates expect.
    pub fn describe(&self, tool: &Tool) -> Value {
        let mut function = json!({ "name": tool.name });
        if let Some(description) = tool.description.as_deref().or(self.needs_descriptions.then_some("")) {
            function["description"] = description.into();
        }
        function["parameters"] = tool.parameters.keywords().into();
        json!({ "type": "function", "function": function })
    }

    fn result_text(&self, result: &Message) -> String {
        let [open, close] = RESULT_TAGS.map(|tag| &self.marked[tag]);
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
