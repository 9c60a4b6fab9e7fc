//! Turns text into terms: words, or runs of them, with the senses that a lexicon gives them.

use text2num::replace_numbers_in_text;

use super::kind::Kind;
use super::lexicon::{Deed, Direction, ENGLISH, LEXICONS, Lexicon, Sense};
use crate::values::words;

/// The most words in an entry of a lexicon.
const LONGEST_ENTRY: usize = 5;
/// A shorter word has no stem that could be told from its ending.
const LEAST_STEM: usize = 4;
const LONGEST_ENDING: usize = 2;
/// Of what is left of a compound.
const LEAST_PART: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// In lower case.
    pub text: String,
    pub senses: Vec<Sense>,
}

/// A language that has a lexicon, or any other.
#[derive(Clone, Copy)]
pub struct Language(pub Option<&'static Lexicon>);

impl Term {
    pub fn is(&self, sense: Sense) -> bool {
        self.senses.contains(&sense)
    }

    pub fn kind(&self) -> Option<Kind> {
        self.senses.iter().find_map(|sense| if let Sense::Kind(kind) = sense { Some(*kind) } else { None })
    }

    pub fn direction(&self) -> Option<Direction> {
        self.senses.iter().find_map(|sense| if let Sense::Toward(it) = sense { Some(*it) } else { None })
    }

    pub fn deed(&self) -> Option<Deed> {
        self.senses.iter().find_map(|sense| if let Sense::Does(deed) = sense { Some(*deed) } else { None })
    }

    /// One in a name is none.
    pub fn number(&self) -> Option<f64> {
        self.text.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite() && !self.is(Sense::Name))
    }

    /// Whether it says what or where, as all do that the lexicon lacks.
    pub fn is_content(&self) -> bool {
        self.grammar().next().is_none() || self.senses.iter().any(is_meaning)
    }

    /// Whether the lexicon knows it as a kind, a room or a floor.
    pub fn has_meaning(&self) -> bool {
        self.senses.iter().any(is_meaning)
    }

    /// For a word in a name.
    pub fn forget_grammar(&mut self) {
        self.senses.retain(|sense| is_meaning(sense) || matches!(sense, Sense::Plural | Sense::Name));
    }

    /// For a verb that is also a noun.
    pub fn forget_meaning(&mut self) {
        self.senses.retain(|sense| !is_meaning(sense));
    }

    /// The senses that matter in what a user says.
    fn grammar(&self) -> impl Iterator<Item = &Sense> {
        let others = [Sense::Name, Sense::Done, Sense::Me, Sense::Now, Sense::Modal];
        self.senses.iter().filter(move |sense| !others.contains(sense))
    }
}

fn is_meaning(sense: &Sense) -> bool {
    matches!(sense, Sense::Kind(_) | Sense::Room(_) | Sense::Floor)
}

impl Language {
    /// That of a sentence's `words`, from which the home's names have been taken.
    pub fn of(words: &[String]) -> Self {
        let coverage = |lexicon: &'static Lexicon| {
            let terms = Self(Some(lexicon)).look_up(words);
            let known = Vec::from_iter(terms.iter().filter(|term| term.grammar().next().is_some()));
            let count: usize = known.iter().map(|term| term.text.split(' ').count()).sum();
            // Short words are found in many languages.
            let is_telling = |term: &&&Term| term.text.chars().count() >= LEAST_PART;
            let has_verb = known.iter().filter(is_telling).any(|it| it.is(Sense::Verb) || it.is(Sense::Question));
            let has_article = known.iter().filter(is_telling).any(|term| term.is(Sense::Article));
            let is_likely = has_verb || has_article || count >= words.len() || count >= 2 && 2 * count >= words.len();
            is_likely.then_some((count, has_verb))
        };
        let likely = LEXICONS.into_iter().filter_map(|lexicon| Some((coverage(lexicon)?, lexicon)));
        Self(likely.rev().max_by_key(|&(coverage, _)| coverage).map(|(_, lexicon)| lexicon))
    }

    pub fn is_known(self) -> bool {
        self.0.is_some()
    }

    pub fn or_english(self) -> &'static Lexicon {
        self.0.unwrap_or(&ENGLISH)
    }

    /// Numbers in words become digits.
    pub fn terms(self, text: &str) -> Vec<Term> {
        let terms = self.look_up(&plain_words(text));
        let Some(lexicon) = self.0 else { return terms };
        let runs = terms.chunk_by(|a, b| a.senses.is_empty() && b.senses.is_empty());
        let in_digits = |run: &[Term]| {
            if !run[0].senses.is_empty() {
                return run.to_vec();
            }
            let text = Vec::from_iter(run.iter().map(|term| term.text.as_str())).join(" ");
            let text = replace_numbers_in_text(&text, &*lexicon.numbers, 0.0);
            plain_words(&text).into_iter().map(|text| Term { text, senses: Vec::new() }).collect()
        };
        runs.flat_map(in_digits).collect()
    }

    /// Many homes have English names, whatever is spoken in them.
    pub fn terms_of_name(self, name: &str) -> Vec<Term> {
        let meanings = |terms: &[Term]| terms.iter().filter(|term| term.has_meaning()).count();
        let own = self.terms(name);
        let english = Self(Some(&ENGLISH)).terms(name);
        if self.is_known() && meanings(&english) > meanings(&own) { english } else { own }
    }

    /// Whether two terms are one word in two forms, or name the same kind or room.
    pub fn agree(self, a: &Term, b: &Term) -> bool {
        let is_shared = |sense: &Sense| matches!(sense, Sense::Kind(_) | Sense::Room(_)) && b.is(*sense);
        self.inflects(&a.text, &b.text) || a.senses.iter().any(is_shared)
    }

    /// Whether two words differ at most in their endings. Each lexicon's language only adds one to a name.
    pub fn inflects(self, a: &str, b: &str) -> bool {
        let stem = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        let endings = [a, b].map(|word| word.chars().count() - stem);
        a == b
            || stem >= LEAST_STEM
                && !a.ends_with(char::is_numeric)
                && endings.iter().all(|&ending| ending <= LONGEST_ENDING)
                && (!self.is_known() || endings.contains(&0))
    }

    /// Takes the longest entry at each place.
    fn look_up(self, mut words: &[String]) -> Vec<Term> {
        let mut terms = Vec::new();
        while !words.is_empty() {
            let mut entries =
                (1..=words.len().min(LONGEST_ENTRY)).rev().map(|len| (len, self.term(&words[..len].join(" "))));
            match entries.find(|(_, term)| !term.senses.is_empty()) {
                Some((len, term)) => {
                    terms.push(term);
                    words = &words[len..];
                }
                None => {
                    terms.extend(self.decompound(&words[0]));
                    words = &words[1..];
                }
            }
        }
        terms
    }

    fn term(self, text: &str) -> Term {
        Term { text: text.to_owned(), senses: self.0.map(|lexicon| lexicon.senses(text).to_vec()).unwrap_or_default() }
    }

    /// Splits a kind off the end of a word, and then a room off its start.
    fn decompound(self, word: &str) -> Vec<Term> {
        let cuts = |word: &str| {
            let inner = word.char_indices().skip(LEAST_PART).map(|(at, _)| at);
            Vec::from_iter(inner.filter(|at| word.len() - at >= LEAST_PART))
        };
        let is_room = |text: &str| self.term(text).senses.iter().any(|sense| matches!(sense, Sense::Room(_)));
        let kind = cuts(word).into_iter().find(|&at| self.term(&word[at..]).kind().is_some());
        let Some(kind) = kind.filter(|_| self.0.is_some_and(|lexicon| lexicon.has_compounds)) else {
            return vec![self.term(word)];
        };
        let (head, tail) = word.split_at(kind);
        let room = cuts(head).into_iter().rfind(|&at| is_room(&head[..at]) && !is_room(head)).unwrap_or(0);
        [&head[..room], &head[room..], tail].into_iter().filter(|it| !it.is_empty()).map(|it| self.term(it)).collect()
    }
}

/// Without symbols.
fn plain_words(text: &str) -> Vec<String> {
    let mut all = words(text);
    all.retain(|word| word.contains(char::is_alphanumeric));
    all
}
