//! Brings a conversation into a shape that the template takes whole.
//!
//! Templates refuse roles that do not alternate, and silently drop a second system message or the words before a call.
//! So an irregular conversation is first rendered with a marker for each text, in one shape after another, until all the
//! markers come out.

use std::collections::HashSet;

use super::history::Entry;
use super::{RenderError, Template};
use crate::{Role, Tool};

/// Between texts that become one.
const GAP: &str = "\n\n";

/// An answer that says nothing. Some templates refuse an empty one.
const BLANK: &str = " ";

type Remedy = for<'a> fn(Vec<Entry<'a>>, &Template) -> Vec<Entry<'a>>;

/// The least change first.
const SHAPES: [&[Remedy]; 7] = [
    &[],
    &[fold_systems],
    &[split_calls],
    &[fold_systems, split_calls],
    &[fold_systems, alternate],
    &[fold_systems, alternate, split_calls],
    &[fold_systems, alternate, answer_calls],
];

impl Template {
    pub(super) fn shaped<'a>(&self, entries: Vec<Entry<'a>>, tools: &[Tool]) -> Result<Vec<Entry<'a>>, RenderError> {
        if self.is_regular(&entries) {
            return Ok(entries);
        }
        let outline = entries.iter().enumerate().map(|(index, entry)| {
            let content =
                if entry.content.is_empty() { String::new() } else { format!("{}{index}.", self.placeholder) };
            Entry { role: entry.role, content, calls: entry.calls.clone() }
        });
        let outline = Vec::from_iter(outline);
        let texts = outline.iter().filter(|entry| !entry.content.is_empty()).count();
        let apply = |shape: &[Remedy], entries| shape.iter().fold(entries, |entries, remedy| remedy(entries, self));
        let mut takes_any = false;
        for shape in SHAPES {
            match self.render_entries(None, apply(shape, outline.clone()), tools, false) {
                Ok(text) => match self.count_markers(&text) {
                    shown if shown == texts => return Ok(apply(shape, entries)),
                    shown => takes_any |= shown > 0,
                },
                Err(error @ (RenderError::TooLarge | RenderError::Crashed)) => return Err(error),
                Err(_) => {}
            }
        }
        // A template that takes no shape will give its own reason.
        if takes_any { Err(RenderError::Lossy) } else { Ok(entries) }
    }

    fn count_markers(&self, text: &str) -> usize {
        let indices = text.split(&self.placeholder).skip(1).filter_map(|rest| rest.split_once('.'));
        HashSet::<_>::from_iter(indices.map(|(index, _)| index)).len()
    }

    /// Whether it is of the kind that the template was tried on at load.
    fn is_regular(&self, entries: &[Entry<'_>]) -> bool {
        let has_system = self.tool_support.shows_system && entries.first().is_some_and(|it| it.role == Role::System);
        let turns = &entries[usize::from(has_system)..];
        let may_follow = |pair: &[Entry<'_>]| match (pair[0].role, pair[1].role) {
            (Role::Assistant, Role::User) => pair[0].calls.is_empty() && !pair[0].content.is_empty(),
            (Role::Assistant, Role::Tool) => pair[0].content.is_empty(),
            (Role::User | Role::Tool, Role::Assistant) | (Role::Tool, Role::Tool) => true,
            _ => false,
        };
        turns.first().is_some_and(|first| first.role == Role::User)
            && turns.last().is_some_and(|last| last.role != Role::Assistant)
            && turns.windows(2).all(may_follow)
    }
}

/// Leaves at most one system message, at the start. A later one stays where it is, as the user's, so that the cached
/// prefix holds.
fn fold_systems<'a>(entries: Vec<Entry<'a>>, template: &Template) -> Vec<Entry<'a>> {
    let leading = entries.iter().take_while(|entry| entry.role == Role::System).count();
    let mut folded: Vec<Entry<'a>> = Vec::new();
    let mut follows_system = false;
    for (index, mut entry) in entries.into_iter().enumerate() {
        let is_system = entry.role == Role::System;
        if is_system && (index >= leading || !template.tool_support.shows_system) {
            entry.role = Role::User;
        }
        match folded.last_mut() {
            Some(last) if (is_system || follows_system) && last.role == entry.role => last.join(entry),
            _ => folded.push(entry),
        }
        follows_system = is_system;
    }
    folded
}

/// Joins neighbours of one role, and gives the user an empty turn wherever theirs is missing.
fn alternate<'a>(entries: Vec<Entry<'a>>, _: &Template) -> Vec<Entry<'a>> {
    let mut turns: Vec<Entry<'a>> = Vec::new();
    let lacks_user =
        |turns: &[Entry<'_>]| turns.last().is_none_or(|it| matches!(it.role, Role::System | Role::Assistant));
    for entry in entries {
        match turns.last_mut() {
            Some(last) if last.role == entry.role && last.calls.is_empty() => last.join(entry),
            _ => {
                if entry.role == Role::Assistant && lacks_user(&turns) {
                    turns.push(Entry::new(Role::User, String::new()));
                }
                turns.push(entry);
            }
        }
    }
    if lacks_user(&turns) {
        turns.push(Entry::new(Role::User, String::new()));
    }
    turns
}

/// Makes an assistant's words before its calls a message of their own.
fn split_calls<'a>(entries: Vec<Entry<'a>>, _: &Template) -> Vec<Entry<'a>> {
    let split = |mut entry: Entry<'a>| {
        let has_both = entry.role == Role::Assistant && !entry.calls.is_empty() && !entry.content.is_empty();
        let words = has_both.then(|| Entry::new(Role::Assistant, std::mem::take(&mut entry.content)));
        words.into_iter().chain([entry])
    };
    entries.into_iter().flat_map(split).collect()
}

/// Gives the assistant a blank answer wherever it has none before the user speaks again. Mistral counts no call as one.
fn answer_calls<'a>(entries: Vec<Entry<'a>>, _: &Template) -> Vec<Entry<'a>> {
    let mut turns: Vec<Entry<'a>> = Vec::new();
    for mut entry in entries {
        if entry.role == Role::Assistant && entry.content.is_empty() && entry.calls.is_empty() {
            entry.content = BLANK.into();
        }
        if entry.role == Role::User && turns.last().is_some_and(|last| !last.calls.is_empty()) {
            turns.push(Entry::new(Role::Assistant, BLANK.into()));
        }
        turns.push(entry);
    }
    turns
}

impl<'a> Entry<'a> {
    fn join(&mut self, next: Entry<'a>) {
        if !self.content.is_empty() && !next.content.is_empty() {
            self.content += GAP;
        }
        self.content += &next.content;
        self.calls = next.calls;
    }
}
