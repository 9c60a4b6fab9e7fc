//! The home's names and areas as terms, to find them in what was said.

use std::ops::Range;

use super::inventory::{Device, Home};
use super::kind::Kind;
use super::lexicon::Sense;
use super::terms::{Language, Term};

/// A longer message is no spoken command.
pub const MAX_SENTENCE_BYTES: usize = 2048;

pub struct Names<'h> {
    pub language: Language,
    pub entries: Vec<Entry<'h>>,
    pub satellite: Option<&'h str>,
}

pub struct Entry<'h> {
    pub device: &'h Device,
    pub names: Vec<Vec<Term>>,
    areas: Vec<Vec<Term>>,
    language: Language,
}

/// A whole name, or a whole area, among some terms.
pub struct Mention {
    pub range: Range<usize>,
    pub is_area: bool,
}

impl<'h> Names<'h> {
    pub fn new(home: &'h Home, language: Language) -> Self {
        let terms = |names: &[String]| names.iter().map(|name| language.terms_of_name(name)).collect();
        let entry =
            |device: &'h Device| Entry { device, names: terms(&device.names), areas: terms(&device.areas), language };
        Self { language, entries: home.devices.iter().map(entry).collect(), satellite: home.satellite.as_deref() }
    }

    /// That of `sentence`, in which the home's own names count for nothing. `None` if it has no other words.
    pub fn language_of(home: &'h Home, sentence: &str) -> Option<Language> {
        let names = Self::new(home, Language(None));
        let terms = names.language.terms(&sentence[..sentence.floor_char_boundary(MAX_SENTENCE_BYTES)]);
        let mentions = names.mentions(&terms);
        let is_name = |index: usize| mentions.iter().any(|mention| mention.range.contains(&index));
        let others = terms.into_iter().enumerate().filter(|(index, term)| !is_name(*index) && term.number().is_none());
        let words = Vec::from_iter(others.map(|(_, term)| term.text));
        (!words.is_empty()).then(|| Language::of(&words))
    }

    /// In order, and without those that lie within a longer one.
    pub fn mentions(&self, terms: &[Term]) -> Vec<Mention> {
        let mut found: Vec<Mention> = Vec::new();
        for start in 0..terms.len() {
            let is_here = |name: &&Vec<Term>| {
                let said = terms[start..].get(..name.len()).filter(|said| !said.is_empty());
                said.is_some_and(|said| said.iter().zip(*name).all(|(a, b)| self.language.inflects(&a.text, &b.text)))
            };
            let all = self.entries.iter().flat_map(|entry| {
                let names = entry.names.iter().filter(is_here).map(|name| (name.len(), false));
                names.chain(entry.areas.iter().filter(is_here).map(|area| (area.len(), true)))
            });
            if let Some((len, is_area)) = all.max()
                && found.last().is_none_or(|last| last.range.end < start + len)
            {
                found.push(Mention { range: start..start + len, is_area });
            }
        }
        found
    }

    /// Whether a term is of the home at all: a word of a name or of an area, or a kind, a room or a floor.
    pub fn knows(&self, term: &Term) -> bool {
        term.has_meaning() || self.entries.iter().any(|entry| entry.is_named(term) || entry.is_in(term))
    }

    pub fn is_place(&self, term: &Term) -> bool {
        term.senses.iter().any(|sense| matches!(sense, Sense::Room(_) | Sense::Floor))
            || term.kind().is_none() && self.entries.iter().any(|entry| entry.is_in(term))
    }
}

impl Entry<'_> {
    pub fn is_named(&self, term: &Term) -> bool {
        self.names.iter().flatten().any(|word| self.language.agree(word, term))
    }

    pub fn is_in(&self, term: &Term) -> bool {
        self.areas.iter().flatten().any(|word| self.language.agree(word, term))
    }

    /// Whether its domain is of that kind, and its names do not give it another.
    pub fn may_be(&self, kind: Kind) -> bool {
        let is_of_domain = |kind: &Kind| kind.domains().contains(&self.device.domain.as_str());
        let mut named = self.names.iter().flatten().filter_map(Term::kind).filter(is_of_domain);
        is_of_domain(&kind) && named.all(|named| named.overlaps(kind))
    }

    pub fn explains(&self, term: &Term) -> bool {
        self.is_named(term) || self.is_in(term) || term.kind().is_some_and(|kind| self.may_be(kind))
    }

    /// Whether all of an area's name is among `terms`.
    pub fn is_area_said(&self, terms: &[Term]) -> bool {
        let is_said = |word: &Term| !word.is_content() || terms.iter().any(|term| self.language.agree(term, word));
        self.areas.iter().any(|area| area.iter().all(is_said))
    }

    /// The length of its longest name that is among `terms` letter for letter.
    pub fn quoted_len(&self, terms: &[Term]) -> Option<usize> {
        let is_said = |word: &Term| !word.is_content() || terms.iter().any(|term| term.text == word.text);
        self.names.iter().filter(|name| name.iter().all(is_said)).map(Vec::len).max()
    }
}
