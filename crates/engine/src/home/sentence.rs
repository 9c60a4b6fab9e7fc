//! A shallow parse of what the user said: its clauses, and which of them each need a call.

use std::ops::Range;

use super::clause::{Clause, Mood};
use super::lexicon::Sense;
use super::names::{MAX_SENTENCE_BYTES, Names};
use super::terms::Term;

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

    fn add(&mut self, terms: Vec<Term>, is_asked: bool, follows_pause: bool, names: &Names<'_>) {
        let mut clause = Clause::new(terms, is_asked, names);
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

fn starts_clause(term: &Term) -> bool {
    [Sense::And, Sense::Except, Sense::Condition, Sense::Reason].into_iter().any(|sense| term.is(sense))
}
