//! Holds the model's words back a sentence at a time, and withholds all from the first that is markup, or that reports
//! an action when none was done.

use super::lexicon::{ENGLISH, Sense};
use super::terms::{Language, Term};

pub struct Screen {
    /// The user's, which the model may answer in as well as in English.
    language: Language,
    pub check: Check,
    pub spoken: String,
    held: String,
    pub verdict: Option<Withheld>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// An action has succeeded, so the model may speak of it.
    Markup,
    /// A question is rightly answered with "it has been turned off", but not with "I have turned it off".
    OwnDeeds,
    AllDeeds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Withheld {
    Markup,
    Claim,
}

impl Screen {
    pub fn new(language: Language, begun: &str) -> Self {
        Self { language, check: Check::AllDeeds, spoken: begun.to_owned(), held: String::new(), verdict: None }
    }

    /// Returns the sentences that `chunk` has completed.
    pub fn push(&mut self, chunk: &str) -> String {
        let start = self.spoken.len();
        for character in chunk.chars() {
            let has_ended = self.held.ends_with(['。', '！', '？', '\n'])
                || self.held.ends_with(['.', '!', '?']) && character.is_whitespace();
            if has_ended && !self.held.trim().is_empty() {
                self.release();
            }
            self.held.push(character);
        }
        self.spoken[start..].to_owned()
    }

    /// Judges what is held as a whole sentence.
    pub fn release(&mut self) {
        let sentence = std::mem::take(&mut self.held);
        let is_claim = || [self.language, Language(Some(&ENGLISH))].into_iter().any(|it| self.claims(&sentence, it));
        if self.verdict.is_some() || sentence.trim().is_empty() {
            return;
        }
        if sentence.contains(['{', '`']) || sentence.contains("__") {
            self.verdict = Some(Withheld::Markup);
        } else if self.check != Check::Markup && is_claim() {
            self.verdict = Some(Withheld::Claim);
        } else {
            self.spoken += &sentence;
        }
    }

    fn claims(&self, sentence: &str, language: Language) -> bool {
        let all = language.terms(sentence);
        // "Couldn't" and its like end in a word of one letter.
        let is_denial = |term: &Term| term.is(Sense::Negation) || term.is(Sense::Modal) || term.text == "t";
        let terms = &all[..all.iter().position(is_denial).unwrap_or(all.len())];
        let has = |sense: Sense| terms.iter().any(|term| term.is(sense));
        let names_device = terms.iter().any(|term| term.kind().is_some() || term.is(Sense::Pronoun));
        let has_direction = terms.iter().any(|term| term.direction().is_some());
        let first = terms.iter().find(|term| !term.is(Sense::Filler) || term.is(Sense::Done));

        let reports = has(Sense::Me) && has(Sense::Done);
        let promises =
            has(Sense::Me) && has(Sense::Verb) && (names_device || has_direction) && terms.len() == all.len();
        let is_passive = has(Sense::Now) && (has(Sense::Done) || has_direction && names_device);
        let is_terse = first.is_some_and(|term| term.is(Sense::Done))
            || terms.last().is_some_and(|it| it.is(Sense::Done)) && names_device;
        let is_question = sentence.trim_end().ends_with('?');
        reports || !is_question && (promises || self.check == Check::AllDeeds && (is_passive || is_terse))
    }
}
