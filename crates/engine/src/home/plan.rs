//! Decides whether the model is needed for a request, and what it may do.

use super::calls::{Grounding, may_name_colour};
use super::clause::Mood;
use super::intents::{COLOURS, Effect, FILTERS, Intent, Intents};
use super::kind::Kind;
use super::lexicon::Sense;
use super::names::Names;
use super::screen::Check;
use super::{Assist, Move, actions, classify, speech, with_calls, with_words};
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::{Exchange, Turn};
use crate::{Completion, JsonObject, ToolCall, ToolChoice};

/// Home Assistant gives up after ten requests for one sentence, and then says nothing.
const MAX_ROUNDS: usize = 6;

/// What the model may do in one reply, beside acting.
struct Leeway {
    must_act: bool,
    may_read: bool,
    /// Whether the reply ends with its first call.
    is_single: bool,
    has_colour: bool,
}

impl Assist {
    /// `judged` is the model's view of a sentence whose mood was unclear.
    pub(super) fn plan(&mut self, judged: Option<Mood>) -> Move {
        let request = self.request.clone();
        let prompt = request.prompt();
        let turn = Turn::last_of(&prompt.messages);
        let actions = actions(&turn);
        let names = Names::new(&self.home, self.language);
        let discourse = self.discourse(&turn, &[], &names);
        let sentence = &discourse.sentence;
        let is_built_in = |exchange: &&Exchange<'_>| Effect::of(&exchange.call.name) != Effect::Foreign;
        let wants_words = sentence.clauses.iter().any(|clause| clause.mood == Mood::Question);
        let commands = sentence.commands().len();
        let is_fresh = turn.exchanges.is_empty();

        let mood = match (judged.unwrap_or(sentence.mood()), &actions[..]) {
            _ if !self.screen.spoken.is_empty() => Mood::Remark,
            (_, [_, ..]) if actions.iter().any(|exchange| speech::has_failed(exchange)) => {
                return self.report(&actions);
            }
            (_, [_, ..]) if !actions.iter().all(is_built_in) => Mood::Remark,
            (_, [_, ..]) if actions.len() < commands.min(MAX_ROUNDS) => Mood::Command,
            (_, [_, ..]) if wants_words => Mood::Remark,
            (_, [_, ..]) => return self.report(&actions),
            (Mood::Unclear, []) if is_fresh => return Move::Generate(classify::spec(turn.request, prompt)),
            (mood, []) => mood,
        };
        let grounding = Grounding { names: &names, intents: &self.intents, discourse: &discourse };
        if let Some(call) = grounding.live_context().filter(|_| mood == Mood::Question && is_fresh) {
            return Move::Reply(with_calls(vec![call], Completion::default()));
        }
        let must_act = mood == Mood::Command && !sentence.has(Sense::Condition);
        self.may_act = mood == Mood::Command;
        if self.may_act
            && !self.language.is_known()
            && let Some(intents) = Intents::new(&prompt.tools, &self.home, self.language)
        {
            self.intents = intents;
        }
        self.screen.check = match mood {
            _ if !actions.is_empty() => Check::Markup,
            Mood::Question | Mood::Unclear => Check::OwnDeeds,
            Mood::Command | Mood::Remark => Check::AllDeeds,
        };
        let lists_items = sentence.clauses.len() > 1 && sentence.has(Sense::Kind(Kind::List));
        let spec = self.spec(Leeway {
            must_act,
            // A step starts from the present level.
            may_read: !must_act || is_fresh && sentence.clauses.iter().any(|clause| clause.step().is_some()),
            is_single: commands.saturating_sub(actions.len()) <= 1 && self.language.is_known() && !lists_items,
            has_colour: may_name_colour(sentence, &names),
        });
        let is_stuck = turn.exchanges.len() - actions.len() >= MAX_ROUNDS;
        Move::Generate(if is_stuck { spec.with_purpose(Purpose::Words) } else { spec })
    }

    /// The request as the model gets it. All tools are shown whichever may be called, so that the prefix stays cached.
    fn spec(&self, Leeway { must_act, may_read, is_single, has_colour }: Leeway) -> GenerationSpec {
        let mut prompt = self.request.prompt().clone();
        prompt.messages[0].content = self.home.instructions.clone();
        for call in prompt.messages.iter_mut().flat_map(|message| &mut message.tool_calls) {
            self.show(call);
        }
        let is_callable = |effect: Effect| match effect {
            Effect::Read => may_read,
            Effect::Foreign => true,
            _ => self.may_act,
        };
        let intents = self.intents.all.iter();
        // One command's words alone decide its target, so a name would only cost time.
        let unwanted = [if is_single { &["name"][..] } else { &[] }, if has_colour { &[] } else { &COLOURS }].concat();
        let enforced = |intent: &Intent| intent.without(&unwanted);
        prompt.tools = intents.clone().filter(|intent| is_callable(intent.effect)).map(enforced).collect();
        if must_act {
            prompt.tool_choice = ToolChoice::Required;
        }
        prompt.options.single_call |= is_single;
        let mut spec = GenerationSpec::new(prompt, Purpose::Answer);
        spec.shown = Some(intents.map(|intent| intent.shown.clone()).collect());
        spec.appendix = self.home.appendix.clone();
        spec
    }

    /// Rewrites an earlier call as the model would have made it.
    fn show(&self, call: &mut ToolCall) {
        let name = self.intents.shown_name(&call.name).to_owned();
        let mut arguments = call.arguments.to_map();
        if Effect::of(&call.name).scope(self.language).is_some() && arguments.contains_key("name") {
            arguments.retain(|key, _| key == "name" || !FILTERS.contains(&key.as_str()));
        }
        *call = ToolCall { id: std::mem::take(&mut call.id), name, arguments: JsonObject::new(&arguments) };
    }

    fn report(&self, actions: &[&Exchange<'_>]) -> Move {
        Move::Reply(with_words(speech::report(actions, self.language), Completion::default()))
    }
}
