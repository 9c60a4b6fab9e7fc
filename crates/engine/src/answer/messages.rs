//! A reply of several messages, each of which starts with a header that names its channel.

use super::constraints::Part;
use super::{Answer, Mode, Step};
use crate::FinishReason;
use crate::harmony::{self, Channel, Header};
use crate::tools::Opening;

impl Answer {
    /// Starts the header of the first message, or of the one after that which has just ended.
    pub(super) fn open_header(&mut self) {
        let Self { constraints, channel: previous, mode, .. } = self;
        let has_tools = constraints.tool_set.as_ref().is_some_and(|it| it.call_format.open == harmony::RECIPIENT);
        let may_call = has_tools && !constraints.starts_with_word;
        let is_allowed = |channel| match channel {
            Channel::Reasoning => constraints.think && previous.is_none(),
            Channel::Commentary => may_call && matches!(mode, Mode::Free) && *previous != Some(Channel::Commentary),
            Channel::Answer => !(may_call && matches!(mode.part(), Some(Part::Call(_)))),
            Channel::Call => may_call,
        };
        self.header = Some(Header::new(&self.tokenizer, previous.is_none(), is_allowed));
    }

    /// Goes on from a header that is whole.
    pub(super) fn enter(&mut self, channel: Channel) -> Step {
        self.header = None;
        let previous = self.channel.replace(channel);
        match (channel, &self.constraints.tool_set) {
            (Channel::Reasoning, _) => drop(self.reply.read_bytes(harmony::REASONING.as_bytes())),
            (Channel::Call, Some(tool_set)) => {
                let (matcher, _) = tool_set.open(Opening::Proper, "", &self.compiler)?;
                self.constrain(Part::Call(Opening::Proper), matcher);
            }
            _ if previous == Some(Channel::Commentary) => return self.route("\n".into()),
            _ => self.begin_required(""),
        }
        Ok(None)
    }

    /// For a `token` that has been read. A block of reasoning can also end with a tag that is spelled out.
    pub(super) fn end_message_at(&mut self, token: u32) -> Option<FinishReason> {
        let is_end = self.tokenizer.bytes(token) == harmony::END.as_bytes();
        match self.channel? {
            Channel::Reasoning if self.reply.closing_tag().is_none() => self.open_header(),
            Channel::Commentary if is_end && self.calls.is_empty() => self.open_header(),
            _ => return is_end.then_some(FinishReason::Stop),
        }
        None
    }
}
