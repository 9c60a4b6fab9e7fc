//! A shallow parse of what the user said: its clauses, which of them command, and the words that say what is meant.

use std::ops::Range;

use super::kind::Kind;
use super::lexicon::{Direction, Sense};
use super::names::{MAX_SENTENCE_BYTES, Names};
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

#[derive(Clone, Debug, Default)]
pub struct Sentence {
    pub clauses: Vec<Clause>,
}

impl Sentence {
    /// `values` are free texts that a call has taken from it, such as an item for a list. They are left out.
    pub fn parse(text: &str, values: &[String], names: &Names<'_>) -> Self {
        if text.len() > MAX_SENTENCE_BYTES {
            return Self::default();
        }
        let mut values = Vec::from_iter(values.iter().map(|value| names.language.terms(value)));
        let mut sentence = Self::default();
        for (piece, is_asked) in pieces(text) {
            let mut terms = names.language.terms(piece);
            values.iter_mut().for_each(|value| remove_value(&mut terms, value));
            mark_names(&mut terms, names);
            if names.language.is_known() {
                for (index, terms) in terms.chunk_by(|_, next| !starts_clause(next)).enumerate() {
                    sentence.add(terms.to_vec(), is_asked, index == 0, names);
                }
            } else {
                sentence.add_by_names(terms, names);
            }
        }
        sentence
    }

    pub fn mood(&self) -> Mood {
        self.clauses.iter().map(|clause| clause.mood).max().unwrap_or(Mood::Remark)
    }

    /// The indices of the clauses that each need a call, if this is a command.
    pub fn commands(&self) -> Vec<usize> {
        let mood = self.mood().max(Mood::Unclear);
        let is_command = |clause: &Clause| {
            // Beside a command, "start the sauna" is one too, although the home has none.
            let orders = clause.mood == mood || clause.mood == Mood::Unclear && clause.has(Sense::Verb);
            orders && !clause.is_conjunct && !clause.has(Sense::Except)
        };
        (0..self.clauses.len()).filter(|&index| is_command(&self.clauses[index])).collect()
    }

    /// A command's index, and those of its conjuncts.
    pub fn with_conjuncts(&self, command: usize) -> Range<usize> {
        command..command + 1 + self.clauses[command + 1..].iter().take_while(|clause| clause.is_conjunct).count()
    }

    pub fn has(&self, sense: Sense) -> bool {
        self.clauses.iter().any(|clause| clause.has(sense))
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.clauses.iter().flat_map(|clause| &clause.terms)
    }

    fn add(&mut self, mut terms: Vec<Term>, is_asked: bool, follows_pause: bool, names: &Names<'_>) {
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
        let mut clause =
            Clause { mood: mood(&terms, is_asked, names), direction: direction(&terms), is_conjunct: false, terms };
        let is_fragment = clause.is_fragment();
        let is_place =
            clause.terms.iter().find(|term| !term.is(Sense::And)).is_some_and(|it| it.is(Sense::Preposition));
        match self.clauses.last_mut() {
            // "Turn on the light, in the kitchen", and what is left of "add this and that to the list".
            Some(last) if is_fragment && is_place && (follows_pause || last.content().next().is_none()) => {
                last.terms.append(&mut clause.terms);
            }
            Some(last) if is_fragment => {
                let is_listed =
                    !follows_pause || clause.terms.iter().any(|it| it.is(Sense::Article) || names.knows(it));
                if is_listed && clause.content().next().is_some() {
                    let has_value = clause.terms.iter().any(|term| term.number().is_some() || term.is(Sense::Colour));
                    clause.is_conjunct = !has_value && !clause.has(Sense::Except) && !last.has(Sense::Except);
                    if last.has(Sense::Except) {
                        clause.terms[0].senses.push(Sense::Except);
                    }
                    clause.mood = last.mood;
                    clause.direction = last.direction;
                    self.clauses.push(clause);
                }
            }
            Some(last) => {
                // "Mach das Licht und den Lüfter aus" has one direction for both.
                if !clause.has(Sense::Verb) && clause.direction.is_some() {
                    last.direction = last.direction.or(clause.direction);
                }
                self.clauses.push(clause);
            }
            None => self.clauses.push(clause),
        }
    }

    /// With no lexicon, a clause ends where a second name or a second area starts.
    fn add_by_names(&mut self, mut terms: Vec<Term>, names: &Names<'_>) {
        let mut starts = Vec::new();
        let mut seen = Vec::new();
        for mention in names.mentions(&terms) {
            if seen.contains(&mention.is_area) {
                starts.push(mention.range.start);
                seen.clear();
            }
            seen.push(mention.is_area);
        }
        let mut parts = Vec::from_iter(starts.into_iter().rev().map(|start| terms.split_off(start)));
        match self.clauses.last_mut() {
            Some(last) if seen.is_empty() || names.mentions(&last.terms).is_empty() => last.terms.extend(terms),
            _ => parts.push(terms),
        }
        self.clauses.extend(parts.into_iter().rev().map(|terms| Clause {
            terms,
            mood: Mood::Unclear,
            direction: None,
            is_conjunct: false,
        }));
    }
}

impl Clause {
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

/// The stretches between punctuation marks, each with whether its sentence ends in a question mark.
fn pieces(text: &str) -> Vec<(&str, bool)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for (at, mark) in text.char_indices().chain([(text.len(), '\n')]) {
        let rest = text.get(at + mark.len_utf8()..).unwrap_or_default();
        let is_pause =
            ".,;:!?".contains(mark) && !rest.starts_with(char::is_alphanumeric) || "\n。，；！？".contains(mark);
        if is_pause {
            let end = text[at..].chars().find(|&mark| ".!?。！？".contains(mark));
            pieces.push((&text[start..at], matches!(end, Some('?' | '？'))));
            start = text.len() - rest.len();
        }
    }
    pieces
}

/// Takes the words of `value` out of both, as a run if they stand as one.
fn remove_value(terms: &mut Vec<Term>, value: &mut Vec<Term>) {
    let is_run = |run: &[Term]| run.iter().zip(&*value).all(|(a, b)| a.text == b.text);
    if let Some(start) = terms.windows(value.len().max(1)).position(is_run) {
        terms.drain(start..start + value.len());
        value.clear();
    }
    value.retain(|word| {
        let said = terms.iter().position(|term| term.text == word.text && term.is_content());
        said.map(|at| terms.remove(at)).is_none()
    });
}

/// Within a name of several words, each is only a part of that name.
fn mark_names(terms: &mut [Term], names: &Names<'_>) {
    for at in 1..terms.len() {
        let numbered = [terms[at - 1].clone(), Term { text: "1".into(), senses: Vec::new() }];
        if terms[at].is(Sense::One) && names.mentions(&numbered).iter().any(|mention| mention.range.len() == 2) {
            terms[at] = numbered[1].clone();
        }
    }
    for mention in names.mentions(terms).into_iter().filter(|mention| mention.range.len() > 1) {
        for term in &mut terms[mention.range] {
            term.forget_grammar();
            term.senses.push(Sense::Name);
        }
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

fn starts_clause(term: &Term) -> bool {
    [Sense::And, Sense::Except, Sense::Condition, Sense::Reason].into_iter().any(|sense| term.is(sense))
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
