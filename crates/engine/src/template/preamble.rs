//! Orders the preamble, which is all that comes before the user's first words, for the prefix cache: what changes most
//! often goes last.
//!
//! Most templates put the system text before the tools, and some put today's date before both. A prompt with little
//! after the date, and no appendix, stays exactly as the template wrote it.

use std::sync::Arc;

use promptd_tokenizer::{Kind, Tokenizer};

use super::{Setting, Template};
use crate::{Message, Role};

/// Less text than this after the date is quick to read again.
const LONG_BYTES: usize = 1000;
/// A line with more than this beside the date, or a stretch with more between two control tokens, is no mere label.
const LABEL_BYTES: usize = 40;

/// System text that follows the tools.
#[derive(Clone, Debug, Default)]
pub struct Appendix {
    /// Counts as preamble, which is saved to the disk and shared between callers.
    pub lasting: Option<Arc<str>>,
    pub passing: Option<Arc<str>>,
}

impl Appendix {
    pub const NONE: Self = Self { lasting: None, passing: None };

    pub(super) fn is_empty(&self) -> bool {
        self.lasting.is_none() && self.passing.is_none()
    }

    /// With `date`, a line, between its two parts.
    pub fn text(&self, date: Option<&str>) -> String {
        let parts = [self.lasting.as_deref(), date, self.passing.as_deref()];
        parts.into_iter().flatten().flat_map(|part| [part.trim_end(), "\n"]).collect()
    }
}

impl Template {
    /// `text` is what `messages` rendered to. `None` says that it needs no change, or has no place for one.
    pub(super) fn reorder(
        &self,
        tokenizer: &Tokenizer,
        text: &str,
        messages: &[&Message],
        setting: Setting<'_>,
    ) -> Option<String> {
        if !self.shows_date && setting.appendix.is_empty() {
            return None;
        }
        // With a secret for both the date and the user's words, a rendering shows where each goes.
        let question = Message::new(Role::User, &self.placeholder);
        let opening = Vec::from_iter(messages.iter().copied().take_while(|one| one.role != Role::User));
        let outline = [&opening[..], &[&question]].concat();
        let outline = self.render_on(Some(&self.placeholder), &outline, setting.tools, setting.think).ok()?;
        let (head, date, body, conversation) = match outline.split(&self.placeholder).collect::<Vec<_>>()[..] {
            [body, _] => ("", None, body, text.strip_prefix(body)?),
            [before, between, _] => {
                let (rest_of_line, body) = between.split_once('\n')?;
                let (head, label) = before.split_at(before.rfind('\n')? + 1);
                let (line, rest) = text.strip_prefix(head)?.split_once('\n')?;
                let is_plain = label.len() + rest_of_line.len() <= LABEL_BYTES && self.marks.strip(line) == line;
                let conversation = rest.strip_prefix(body)?;
                if is_plain && body.len() >= LONG_BYTES {
                    (head, Some(line), body, conversation)
                } else {
                    (&text[..text.len() - rest.len()], None, body, conversation)
                }
            }
            _ => return None,
        };
        let moved = Some(setting.appendix.text(date)).filter(|moved| !moved.is_empty())?;
        let (system, seam) = body.split_at(self.seam(tokenizer, body));
        let gap = if system.ends_with('\n') { "" } else { "\n" };
        Some(format!("{head}{system}{gap}{moved}{seam}{conversation}"))
    }

    /// Where the markup starts that leads from the end of `preamble` to the user's words.
    fn seam(&self, tokenizer: &Tokenizer, preamble: &str) -> usize {
        let controls = self.marks.find(tokenizer, preamble).filter(|&(_, id)| tokenizer.kind(id) == Kind::Control);
        let mut start = preamble.len();
        for (control, _) in controls.rev() {
            if start - control.end > LABEL_BYTES {
                break;
            }
            start = control.start;
        }
        start
    }
}
