//! One clause of what the user said: its mood, its direction, and the words that say what is meant.

use super::kind::Kind;
use super::lexicon::{Direction, Sense};
use super::names::Names;
use super::terms::Term;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mood {
    Remark,
    Question,
    /// The words do not tell.
    Unclear,
    Command,
}

#[derive(Clone, Debug)]
pub struct Clause {
    pub terms: Vec<Term>,
    pub mood: Mood,
    /// Its own, or that of the clause whose verb it shares.
    pub direction: Option<Direction>,
    /// Whether it only names more devices for the clause before it.
    pub is_conjunct: bool,
}

impl Clause {
    /// `is_asked` says that its sentence ends in a question mark.
    pub fn new(mut terms: Vec<Term>, is_asked: bool, names: &Names<'_>) -> Self {
        let verb = terms.iter().position(|term| term.is(Sense::Verb) && !term.is(Sense::Preposition));
        // "Lock" and "switch" are nouns only where something stands before them that a verb would not have.
        let is_noun = |at: usize| at > 0 && terms[at].has_meaning() && is_in_noun_phrase(&terms[at - 1]);
        if let Some(at) = verb.filter(|&at| !is_noun(at)) {
            terms[at].forget_meaning();
        }
        for term in terms.iter_mut().filter(|term| term.has_meaning()) {
            term.forget_grammar();
        }
        mark_attributes(&mut terms);
        Self { mood: mood(&terms, is_asked, names), direction: direction(&terms), is_conjunct: false, terms }
    }

    pub fn has(&self, sense: Sense) -> bool {
        self.terms.iter().any(|term| term.is(sense))
    }

    pub fn content(&self) -> impl Iterator<Item = &Term> {
        let start = self.terms.iter().position(|term| !is_opener(term)).unwrap_or(0);
        let is_aside = match &self.terms[start..] {
            [first, ..] if first.has_meaning() => false,
            // The assistant's name.
            [_, next, rest @ ..] if next.is(Sense::Verb) => rest.iter().any(Term::is_content),
            // A verb that the lexicon lacks.
            [_, next, _, ..] if !self.has(Sense::Verb) => next.is(Sense::Article) || next.direction().is_some(),
            _ => false,
        };
        let terms = self.terms.iter().enumerate().filter(move |&(at, _)| !is_aside || at != start);
        terms.map(|(_, term)| term).filter(|term| term.is_content())
    }

    /// Whether a number or a word asks for a level, which an action with no value would ignore.
    pub fn has_level(&self, domain: &str) -> bool {
        let is_step = self.has(Sense::Step) && self.direction.is_none() && !["cover", "valve"].contains(&domain);
        let has_number = !self.has(Sense::Later) && self.terms.iter().any(|term| term.number().is_some());
        is_step || has_number || self.has(Sense::Level)
    }

    /// The kinds of device that its settings are for.
    pub fn implied_kinds(&self) -> impl Iterator<Item = Kind> {
        self.terms.iter().flat_map(|term| &term.senses).filter_map(|sense| match sense {
            Sense::Of(kind) => Some(*kind),
            Sense::Colour => Some(Kind::Light),
            _ => None,
        })
    }

    /// The size of a step, as in "lower it by 2".
    pub fn step(&self) -> Option<f64> {
        let size = self.terms.windows(2).find_map(|pair| pair[1].number().filter(|_| pair[0].is(Sense::By)));
        size.filter(|_| self.has(Sense::Step) || self.has(Sense::Level))
    }

    /// Whether it is only a noun phrase.
    pub fn is_fragment(&self) -> bool {
        let acts = [
            Sense::Verb,
            Sense::Copula,
            Sense::Subject,
            Sense::Request,
            Sense::Setting,
            Sense::Condition,
            Sense::Reason,
        ];
        !acts.into_iter().any(|sense| self.has(sense))
            && self.mood != Mood::Question
            && direction(&self.terms).is_none()
    }
}

/// Between an article and its noun, any word tells which one is meant, as in "the play room light".
fn mark_attributes(terms: &mut [Term]) {
    let ends_phrase = |term: &Term| [Sense::Article, Sense::Preposition, Sense::All].into_iter().any(|it| term.is(it));
    // "The next track" is no device.
    let is_noun = |term: &Term| term.is_content() && term.number().is_none() && term.kind() != Some(Kind::Media);
    for start in 0..terms.len() {
        let follows_article =
            start > 0 && terms[start - 1].is(Sense::Article) && terms[start - 1].direction().is_none();
        let len = terms[start..].iter().take_while(|term| !term.is_content() && !ends_phrase(term)).count();
        let is_attribute = match terms.get(start + len).filter(|next| is_noun(next)) {
            Some(_) => follows_article || len == 1 && terms[start].is(Sense::Qualifier),
            // "The next room".
            None => follows_article && len == 2 && terms[start].is(Sense::Qualifier) && is_vague(&terms[start + 1]),
        };
        if is_attribute && len > 0 {
            terms[start].forget_grammar();
        }
    }
}

fn is_vague(term: &Term) -> bool {
    term.is(Sense::Filler) && !term.is(Sense::One)
}

fn is_opener(term: &Term) -> bool {
    let is_polite = term.is(Sense::Request) || term.is(Sense::Filler) || term.is(Sense::And);
    is_polite && !term.is(Sense::Verb) && term.deed().is_none()
}

fn is_in_noun_phrase(term: &Term) -> bool {
    term.is(Sense::Article) || term.is_content()
}

fn mood(terms: &[Term], is_asked: bool, names: &Names<'_>) -> Mood {
    let has = |sense: Sense| terms.iter().any(|term| term.is(sense));
    let is_polite = has(Sense::Request);
    let Some(first) = terms.iter().find(|term| !is_opener(term) && !term.is(Sense::Preposition)) else {
        return Mood::Remark;
    };
    let is_known = |term: &Term| !term.is_content() || term.number().is_some() || names.knows(term);
    let names_something = terms.iter().any(|term| term.is_content() && names.knows(term));
    let acts = has(Sense::Verb) || direction(terms).is_some();
    if has(Sense::Negation) || first.is(Sense::Condition) || first.is(Sense::Reason) && !acts {
        Mood::Remark
    } else if first.is(Sense::Question) && !first.is(Sense::Verb) {
        Mood::Question
    } else if has(Sense::Copula) && !first.is(Sense::Verb) {
        if is_asked { Mood::Question } else { Mood::Remark }
    } else if is_asked && !is_polite {
        if first.is(Sense::Verb) { Mood::Unclear } else { Mood::Question }
    } else if first.is(Sense::Subject) && !is_polite {
        Mood::Remark
    } else if first.is(Sense::Verb) && names_something || acts && terms.iter().all(is_known) {
        Mood::Command
    } else {
        Mood::Unclear
    }
}

/// The one direction that the terms give. A word that is also a preposition counts only next to the verb or at the end.
fn direction(terms: &[Term]) -> Option<Direction> {
    let counts = |at: usize| {
        let is_last = terms[at + 1..].iter().all(|term| term.is(Sense::Filler));
        let rest = &terms[at + 1..];
        let is_particle = at > 0 && terms[at - 1].is(Sense::Verb) && !rest.iter().any(|it| it.number().is_some());
        let precedes_place = rest.first().is_some_and(|next| next.is(Sense::Preposition));
        !terms[at].is(Sense::Preposition) || is_last || is_particle || precedes_place
    };
    let mut said = (0..terms.len()).filter(|&at| counts(at)).filter_map(|at| terms[at].direction());
    let first = said.next()?;
    said.all(|other| other == first).then_some(first)
}
