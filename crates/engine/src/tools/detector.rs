//! The tool-call detector, which triggers a lazy grammar: finds the start of a call in streamed text, and lets all
//! other text through as soon as it can.

use super::{Opening, ToolCallFormat, ToolSet};

#[derive(Default)]
pub struct ToolCallDetector {
    /// White space, and what could be the start of a call.
    held: String,
}

/// Why text is not what was expected. Of several tries, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Differs,
    TooShort,
}

impl ToolCallDetector {
    /// Appends to `plain` what is sure to be no part of a call. If one starts, returns how, and the text after that.
    pub fn push(&mut self, tool_set: &ToolSet, text: &str, plain: &mut String) -> Option<(Opening, String)> {
        self.held.push_str(text);
        let mut starts = self.held.match_indices(['<', '{', '[', '`']).map(|(at, _)| at);
        let found = starts.find_map(|at| match opening(tool_set, &self.held[at..]) {
            Ok((opening, rest)) => Some((at, Some((opening, rest.to_owned())))),
            Err(Miss::TooShort) => Some((at, None)),
            Err(Miss::Differs) => None,
        });
        let (at, opened) = found.unwrap_or((self.held.len(), None));
        let ready = self.held[..at].trim_end().len();
        plain.push_str(self.held.drain(..ready).as_str());
        if opened.is_some() {
            self.held.clear();
        }
        opened
    }

    /// Whether what is held looks more like a call than like punctuation.
    pub fn suspects(&self) -> bool {
        self.held.find(['<', '{']).is_some_and(|at| self.held[at..].trim_end().len() > 1)
    }

    pub fn take_held(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

fn opening<'t>(tool_set: &ToolSet, text: &'t str) -> Result<(Opening, &'t str), Miss> {
    if tool_set.call_format != ToolCallFormat::Llama && text.starts_with('<') {
        let rest = expect(text, &[tool_set.call_format.open()])?;
        // Only text that comes all at once has got this far, and nothing made it keep to the format's spacing.
        let json = name_start(rest).and_then(|name| arguments_start(tool_set, name));
        return Ok(json.unwrap_or((Opening::Proper, rest)));
    }
    let name = name_start(text)?;
    match arguments_start(tool_set, name) {
        Err(_) if tool_set.call_format == ToolCallFormat::Llama => Ok((Opening::Proper, name)),
        found => found,
    }
}

/// Small models put a call in a code block or a list, or give it a type as the tools have.
fn name_start(text: &str) -> Result<&str, Miss> {
    let text = ["```", "json", "["].into_iter().try_fold(text, |text, word| skip(text, &[word]))?;
    let text = skip(expect(text, &["{"])?, &["\"type\"", ":", "\"function\"", ","])?;
    expect(text, &["\"name\"", ":", "\""])
}

fn arguments_start<'t>(tool_set: &ToolSet, text: &'t str) -> Result<(Opening, &'t str), Miss> {
    let mut miss = Miss::Differs;
    for (index, tool) in tool_set.tools.iter().enumerate() {
        for key in ["\"arguments\"", "\"parameters\""] {
            match expect(text, &[&tool.name, "\"", ",", key, ":"]) {
                Ok(rest) => return Ok((Opening::Bare(index), rest)),
                Err(this) => miss = miss.max(this),
            }
        }
    }
    Err(miss)
}

/// What follows `words`, each of which may have white space before it.
fn expect<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    words.iter().try_fold(text, |text, word| {
        let text = text.trim_start();
        text.strip_prefix(word).ok_or(if word.starts_with(text) { Miss::TooShort } else { Miss::Differs })
    })
}

/// The same for words that need not be there.
fn skip<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    expect(text, words).or_else(|miss| if miss == Miss::Differs { Ok(text) } else { Err(miss) })
}
