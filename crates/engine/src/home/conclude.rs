//! Makes the reply of what the model wrote.

use super::calls::Grounding;
use super::intents::Effect;
use super::lexicon::Sense;
use super::names::Names;
use super::screen::{Check, Withheld};
use super::target::Refusal;
use super::{Assist, Move, actions, item, speech, with_calls, with_words};
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::Turn;
use crate::{Completion, ToolCall, ToolChoice};

impl Assist {
    /// For a model that wants a tool which it cannot have: the call that a sentence with one direction spells out.
    pub(super) fn plain_call(&self) -> Option<ToolCall> {
        let names = Names::new(&self.home, self.language);
        let sentence = self.discourse(&Turn::last_of(&self.request.prompt().messages), &[], &names).sentence;
        let [command] = sentence.commands()[..] else { return None };
        let effect = Effect::Switch(sentence.clauses[command].direction.filter(|_| !sentence.has(Sense::Condition))?);
        let intent = self.intents.all.iter().find(|intent| intent.effect == effect)?;
        Some(ToolCall::new(intent.shown.name.clone(), &serde_json::Map::new()))
    }

    pub(super) fn conclude(&mut self, spec: &GenerationSpec, made: Completion) -> Move {
        let calls = match self.ground(&made.tool_calls) {
            Ok(calls) => calls,
            Err(Refusal::WrongTool(name))
                if made.tool_calls.len() == 1 && spec.prompt().tool_choice == ToolChoice::Required =>
            {
                return Move::Generate(spec.calling(name));
            }
            Err(refusal) => return self.refuse(speech::refusal(&refusal, self.language), Some(made)),
        };
        if !calls.is_empty() {
            return Move::Reply(with_calls(calls, Completion { text: self.screen.spoken.clone(), ..made }));
        }
        if spec.prompt().tool_choice != ToolChoice::Auto {
            return self.refuse(speech::refusal(&Refusal::Unable, self.language), Some(made));
        }
        self.screen.release();
        let is_claim = self.screen.verdict.take() == Some(Withheld::Claim);
        if !is_claim && !self.screen.spoken.is_empty() {
            Move::Reply(with_words(self.screen.spoken.clone(), made))
        } else if !is_claim && spec.purpose != Purpose::Words {
            Move::Generate(spec.with_purpose(Purpose::Words))
        } else if self.screen.check == Check::Markup {
            self.refuse(String::new(), Some(made))
        } else {
            self.refuse(self.language.or_english().phrases.unchanged.to_owned(), Some(made))
        }
    }

    /// All or nothing, and none that has been made already.
    fn ground(&self, calls: &[ToolCall]) -> Result<Vec<ToolCall>, Refusal> {
        let turn = Turn::last_of(&self.request.prompt().messages);
        let names = Names::new(&self.home, self.language);
        let calls = &Vec::from_iter(calls.iter().map(|call| item::mend(call, turn.request, &names)));
        let discourse = self.discourse(&turn, calls, &names);
        let grounding = Grounding { names: &names, intents: &self.intents, discourse: &discourse };
        let mut grounded: Vec<ToolCall> = Vec::new();
        for (position, call) in (actions(&turn).len()..).zip(calls) {
            for call in grounding.ground(call, position)? {
                let earlier = turn.exchanges.iter().map(|exchange| exchange.call).chain(&grounded);
                if !earlier.clone().any(|earlier| earlier.repeats(&call)) {
                    grounded.push(call);
                }
            }
        }
        Ok(grounded)
    }

    /// Says what has been done for this sentence, if anything, and then the `reason` that no more is.
    pub(super) fn refuse(&self, reason: String, made: Option<Completion>) -> Move {
        let turn = Turn::last_of(&self.request.prompt().messages);
        let actions = actions(&turn);
        let report = if actions.is_empty() { String::new() } else { speech::report(&actions, self.language) };
        let parts = [self.screen.spoken.clone(), report, reason];
        let text = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ");
        Move::Reply(with_words(text, made.unwrap_or_default()))
    }
}
