//! Reference resolution: what a clause says of its target, with what it leaves to the rest of the conversation.

use serde_json::Value;

use super::address::Arguments;
use super::clause::{Clause, Mood};
use super::lexicon::Sense;
use super::names::Names;
use super::sentence::Sentence;
use super::target::{Description, Refusal, Scope, Target};
use super::terms::Term;
use crate::{Message, Role};

/// The user's last sentence, completed from what went before it.
pub struct Discourse {
    pub sentence: Sentence,
    /// Their sentence before that.
    earlier: Sentence,
    /// Whether a timer or a command for later is among this turn's calls.
    pub has_timer: bool,
}

impl Discourse {
    /// `values` are as for [`Sentence::parse`].
    pub fn new(messages: &[Message], instructions: &str, values: &[String], names: &Names<'_>) -> Self {
        let mut asked = messages.iter().enumerate().rev().filter(|(_, message)| message.role == Role::User);
        let (index, text) = asked.next().map_or((0, ""), |(index, message)| (index, &message.content));
        let parse = |text: &str| Sentence::parse(text, values, names);
        let earlier = asked.next().map(|(_, message)| parse(&message.content)).unwrap_or_default();
        let reply = messages[..index].last().filter(|message| message.role == Role::Assistant);
        let was_asked_back = reply.is_some_and(|reply| reply.content.trim_end().ends_with(['?', '？']));

        let mut sentence = parse(text);
        if let ([answer], Some(&command)) = (&mut sentence.clauses[..], earlier.commands().last())
            && answer.is_fragment()
            && answer.content().any(|term| names.knows(term))
            && (earlier.mood() == Mood::Command || !names.language.is_known())
        {
            let command = &earlier.clauses[command];
            if was_asked_back {
                answer.terms.splice(..0, command.terms.iter().cloned());
            }
            if was_asked_back || answer.has(Sense::And) {
                answer.mood = Mood::Command;
                answer.direction = command.direction;
            }
        }
        if sentence.mood() != Mood::Command
            && let Some(meaning) = shorthand(text, instructions).map(parse).filter(|it| it.mood() == Mood::Command)
        {
            sentence = meaning;
        }
        Self { sentence, earlier, has_timer: false }
    }

    /// The index of the clause that a call is for: the one with most of the model's words, or else the next in turn.
    pub fn clause_for(&self, filters: &Arguments, position: usize, names: &Names<'_>) -> Option<usize> {
        let words = filter_terms(filters, names);
        let score = |&(place, index): &(usize, usize)| {
            let said = Vec::from_iter(self.sentence.clauses[index].content());
            let said = if said.is_empty() { self.antecedent(index, names) } else { said };
            let shared = words.iter().filter(|word| said.iter().any(|term| names.language.agree(term, word))).count();
            (shared, std::cmp::Reverse(place.abs_diff(position)))
        };
        self.sentence.commands().into_iter().enumerate().max_by_key(score).map(|(_, index)| index)
    }

    /// The words of a clause that are about its target, and not about the call's `values`.
    pub fn describe(
        &self,
        index: usize,
        filters: &Arguments,
        values: &Arguments,
        names: &Names<'_>,
    ) -> Result<Description, Refusal> {
        let clause = &self.sentence.clauses[index];
        if !names.language.is_known() {
            return describe_without_lexicon(clause, filters, names);
        }
        let colour = values.get("color").and_then(Value::as_str).map(|it| names.language.terms(it)).unwrap_or_default();
        let numbers = Vec::from_iter(values.values().filter_map(Value::as_f64).map(f64::abs));
        let content = Vec::from_iter(clause.content());
        let mut terms = Vec::new();
        for (at, term) in clause.terms.iter().enumerate() {
            let is_content = content.iter().any(|it| std::ptr::eq(*it, term));
            let follows_name = at > 0 && clause.terms[at - 1].is_content() && names.knows(&clause.terms[at - 1]);
            let is_about_target = match term.number() {
                _ if term.is(Sense::Name) => true,
                // "Bedroom 5 light", but not "kitchen light 50".
                Some(number) if follows_name && !numbers.contains(&number) => names.is_place(&clause.terms[at - 1]),
                Some(_) => false,
                None if colour.iter().any(|word| word.text == term.text) => false,
                None => {
                    is_content || term.is(Sense::Colour) && colour.is_empty() && !values.contains_key("temperature")
                }
            };
            terms.extend(is_about_target.then(|| term.clone()));
        }
        // The model took all the words for its value.
        let acts = |term: &Term| term.is(Sense::Verb) || term.is(Sense::Setting) || term.deed().is_some();
        if terms.is_empty() && clause.mood != Mood::Command && !clause.terms.iter().any(acts) {
            return Err(Refusal::Unable);
        }
        Ok(Description { terms, is_universal: clause.has(Sense::All), is_here: clause.has(Sense::Here) })
    }

    /// Completes a description from the other clauses, where it lacks a place, a kind or both.
    pub fn target<'h>(
        &self,
        index: usize,
        description: &Description,
        scope: Scope<'_>,
        names: &Names<'h>,
    ) -> Result<Target<'h>, Refusal> {
        let clauses = &self.sentence.clauses;
        let terms = &description.terms;
        let is_other = |clause: &&Clause| !clause.has(Sense::Except) && !clause.has(Sense::Condition);
        let mut whole = description.clone();
        if terms.is_empty() && !description.is_universal {
            whole.terms.extend(self.antecedent(index, names).into_iter().cloned());
            let found = whole.target(scope, names);
            if found.is_ok() || clauses[index].has(Sense::Pronoun) && !whole.terms.is_empty() {
                return found;
            }
            return description.target(scope, names);
        } else if terms.iter().all(|term| names.is_place(term)) {
            // "The kitchen and the hall lights."
            let others = clauses[index + 1..].iter().chain(clauses[..index].iter().rev()).filter(is_other);
            whole.terms.extend(others.flat_map(Clause::content).find(|term| term.kind().is_some()).cloned());
        } else if terms.iter().all(|term| term.kind().is_some()) && !description.is_universal && !description.is_here {
            // "The light and the fan in the hall", and "It is dark in the hall, turn on the light".
            let later = clauses[index + 1..].iter().filter(|clause| !clause.has(Sense::Verb));
            let before = clauses[..index].iter().rev().filter(|clause| clause.mood != Mood::Command);
            let places = |clause: &Clause| Vec::from_iter(clause.content().filter(|it| names.is_place(it)).cloned());
            whole
                .terms
                .extend(later.chain(before).filter(is_other).map(places).find(|it| !it.is_empty()).unwrap_or_default());
        }
        whole.target(scope, names)
    }

    /// Takes out what follows "except".
    pub fn take_exceptions(&self, index: usize, target: &mut Target<'_>, names: &Names<'_>) -> Result<(), Refusal> {
        for clause in self.sentence.clauses[index + 1..].iter().filter(|clause| clause.has(Sense::Except)) {
            let description = Description { terms: clause.content().cloned().collect(), ..Description::default() };
            let excepted = description.matches(names);
            if excepted.is_empty() || clause.has(Sense::Verb) {
                return Err(Refusal::Unable);
            }
            target.devices.retain(|device| !excepted.iter().any(|entry| std::ptr::eq(entry.device, *device)));
        }
        if target.devices.is_empty() { Err(Refusal::Unable) } else { Ok(()) }
    }

    /// What was last spoken of before the clause with this `index`.
    fn antecedent(&self, index: usize, names: &Names<'_>) -> Vec<&Term> {
        let clauses = self.earlier.clauses.iter().chain(&self.sentence.clauses[..index]);
        let subjects = clauses.rev().filter(|_| names.language.is_known()).map(|clause| {
            // In "the lamp is too bright", what follows the copula is no part of it.
            let copula = clause.terms.iter().skip(1).position(|term| term.is(Sense::Copula));
            let subject = &clause.terms[..copula.map_or(clause.terms.len(), |at| at + 1)];
            let is_kept = |term: &&Term| subject.contains(term) && (term.number().is_none() || names.knows(term));
            (clause.mood, Vec::from_iter(clause.content().filter(is_kept)))
        });
        let mut subjects = subjects.filter(|(mood, terms)| {
            terms.iter().any(|term| names.knows(term)) || *mood >= Mood::Unclear && !terms.is_empty()
        });
        subjects.next().map(|(_, terms)| terms).unwrap_or_default()
    }
}

/// Any word could be a verb or an ending here. So a description is the whole names that were said, and those of the
/// user's words that the model took for a part of the target.
fn describe_without_lexicon(clause: &Clause, filters: &Arguments, names: &Names<'_>) -> Result<Description, Refusal> {
    let words = filter_terms(filters, names);
    let named = names.mentions(&clause.terms);
    let is_meant = |&(at, term): &(usize, &Term)| {
        named.iter().any(|mention| mention.range.contains(&at)) || words.iter().any(|it| names.language.agree(it, term))
    };
    let mut terms = Vec::from_iter(clause.terms.iter().enumerate().filter(is_meant).map(|(_, term)| term.clone()));
    let floor = filters.get("floor").and_then(Value::as_str).map(|it| names.language.terms(it)).unwrap_or_default();
    if let [floor] = &floor[..]
        && let Some(term) = terms.iter_mut().find(|term| term.text == floor.text && !names.knows(term))
    {
        term.senses.push(Sense::Floor);
    }
    // With no whole name said, the model must at least not have put one of the home's in the place of the user's words.
    if named.is_empty() && terms.len() < words.len().max(1) {
        return Err(Refusal::Ambiguous(Vec::new()));
    }
    let is_universal = !named.is_empty() && terms.iter().all(|term| names.is_place(term));
    Ok(Description { terms, is_universal, is_here: false })
}

fn filter_terms(filters: &Arguments, names: &Names<'_>) -> Vec<Term> {
    let texts = ["name", "area", "floor"].into_iter().filter_map(|name| filters.get(name)?.as_str());
    texts.flat_map(|text| names.language.terms_of_name(text)).collect()
}

/// What the owner's `instructions` say after the very words of `text`, as in "When I say good night, turn off the lamp".
pub fn shorthand<'i>(text: &str, instructions: &'i str) -> Option<&'i str> {
    let words = text.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let quotes = |part: &str| {
        let part = part.trim_end_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        part.strip_suffix(&words).is_some_and(|before| before.ends_with(|c: char| !c.is_alphanumeric()))
    };
    let mut rules =
        instructions.lines().flat_map(|line| line.split(". ")).filter_map(|rule| rule.split_once([',', ':']));
    rules.find(|(condition, _)| !words.is_empty() && quotes(condition)).map(|(_, meaning)| meaning)
}
