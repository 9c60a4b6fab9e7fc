//! Moves today's date out from in front of a long system text, whose cached prefix it would invalidate at each
//! midnight.
//!
//! The line that holds it goes to the end of what comes before the user's first words. A prompt with little there
//! stays exactly as the template wrote it.

use promptd_tokenizer::{Kind, Tokenizer};

use super::Template;
use crate::{Message, Role, Tool};

/// Less text than this after the date is quick to read again.
const LONG_BYTES: usize = 1000;
/// A line with more than this beside the date, or a stretch with more between two control tokens, is no mere label.
const LABEL_BYTES: usize = 40;

impl Template {
    /// `text` is what `messages` rendered to. `None` leaves it as it is.
    pub(super) fn move_date(
        &self,
        tokenizer: &Tokenizer,
        text: &str,
        messages: &[&Message],
        tools: &[Tool],
        think: bool,
    ) -> Option<String> {
        // With a secret for both the date and the user's words, a rendering shows where each goes.
        let secret = self.date_secret.as_ref()?;
        let question = Message::new(Role::User, secret);
        let opening: Vec<_> = messages.iter().copied().take_while(|one| one.role != Role::User).collect();
        let outline = self.render_on(Some(secret), &[&opening[..], &[&question]].concat(), tools, think).ok()?;
        let [before, between, _] = outline.split(secret).collect::<Vec<_>>().try_into().ok()?;
        let (rest_of_line, body) = between.split_once('\n')?;
        let (head, label) = before.split_at(before.rfind('\n')? + 1);

        let (line, rest) = text.strip_prefix(head)?.split_once('\n')?;
        let is_plain = label.len() + rest_of_line.len() <= LABEL_BYTES && self.marks.strip(line) == line;
        let conversation = rest.strip_prefix(body).filter(|_| is_plain && body.len() >= LONG_BYTES)?;
        let mut end = body.len();
        for (control, _) in
            self.marks.find(tokenizer, body).filter(|&(_, id)| tokenizer.kind(id) == Kind::Control).rev()
        {
            if end - control.end > LABEL_BYTES {
                break;
            }
            end = control.start;
        }
        let (system, seam) = body.split_at(end);
        let gap = if system.ends_with('\n') { "" } else { "\n" };
        Some(format!("{head}{system}{gap}{line}\n{seam}{conversation}"))
    }
}
