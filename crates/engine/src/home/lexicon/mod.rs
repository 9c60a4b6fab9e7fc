//! The closed word classes of spoken commands, and the few sentences that promptd says itself, in each language.
//!
//! A list has a space between its entries, and an underscore between the words of one. No list has a device's name:
//! any word that is not here must come from the home.

mod de;
mod en;
mod es;
mod fr;
mod it;
mod nl;
mod pt;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use text2num::Language;

pub use self::en::ENGLISH;
use super::kind::Kind;

pub static LEXICONS: [&Lexicon; 7] =
    [&ENGLISH, &de::GERMAN, &fr::FRENCH, &es::SPANISH, &it::ITALIAN, &nl::DUTCH, &pt::PORTUGUESE];
/// Those of each lexicon are, in this order: kitchen, living room, dining room, bedroom, bathroom, office, hallway,
/// garage and garden.
const ROOMS: usize = 9;

/// The six commands that have an opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    On,
    Off,
    Open,
    Close,
    Lock,
    Unlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Pause,
    Resume,
    Next,
    Previous,
    Mute,
    Unmute,
    Add,
    Remove,
}

impl Deed {
    pub fn kind(self) -> Kind {
        if matches!(self, Self::Add | Self::Remove) { Kind::List } else { Kind::Media }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sense {
    /// In a form that commands.
    Verb,
    Toward(Direction),
    /// Asks for one of the intents that differ only in their verb.
    Does(Deed),
    /// A quantity, its unit or its degree.
    Setting,
    /// A setting that asks for a level between off and on.
    Level,
    /// Asks for more or less, which for a cover is to open or to close it.
    Step,
    /// Puts a number after a step, as the size of that step.
    By,
    /// Says which kind of device a level is for, as "louder" does.
    Of(Kind),
    Colour,
    Filler,
    /// A filler that tells devices apart where it stands before one.
    Qualifier,
    Article,
    Preposition,
    And,
    All,
    Here,
    Pronoun,
    Except,
    Negation,
    /// Opens a question, or asks for words.
    Question,
    /// Makes a statement.
    Copula,
    Subject,
    /// Opens a polite command.
    Request,
    Later,
    Condition,
    /// Opens a clause that says why.
    Reason,
    Floor,
    One,
    Kind(Kind),
    Plural,
    /// Stands in a whole name of the home's. No lexicon has this one.
    Name,
    Room(usize),
    /// A form of a verb that reports an action.
    Done,
    /// The assistant, speaking of itself.
    Me,
    Now,
    /// Makes an offer of what would be a report.
    Modal,
}

pub struct Lexicon {
    pub numbers: LazyLock<Language>,
    /// Whether it writes "kitchen light" as one word.
    pub has_compounds: bool,
    pub phrases: Phrases,
    classes: &'static [(Sense, &'static str)],
    /// The singular and the plural.
    kinds: &'static [(Kind, &'static str, &'static str)],
    rooms: [&'static str; ROOMS],
    index: OnceLock<HashMap<String, Vec<Sense>>>,
}

/// `{}` stands for names.
pub struct Phrases {
    pub done: &'static str,
    pub failed: &'static str,
    pub unable: &'static str,
    pub not_found: &'static str,
    pub which: &'static str,
    pub which_of: &'static str,
    pub or: &'static str,
    pub unchanged: &'static str,
}

impl Lexicon {
    /// Of lower-case words with a space between them.
    pub fn senses(&self, entry: &str) -> &[Sense] {
        self.index.get_or_init(|| self.build_index()).get(entry).map_or(&[], Vec::as_slice)
    }

    fn build_index(&self) -> HashMap<String, Vec<Sense>> {
        let kinds = self.kinds.iter().flat_map(|&(kind, one, many)| {
            [(Sense::Kind(kind), one), (Sense::Kind(kind), many), (Sense::Plural, many)]
        });
        let rooms = self.rooms.iter().enumerate().map(|(index, &list)| (Sense::Room(index), list));
        let settings = self.classes.iter().filter(|(sense, _)| matches!(sense, Sense::Level | Sense::Of(_)));
        let settings = settings.map(|&(_, list)| (Sense::Setting, list));
        let mut index: HashMap<String, Vec<Sense>> = HashMap::new();
        for (sense, list) in self.classes.iter().copied().chain(settings).chain(kinds).chain(rooms) {
            for entry in list.split_whitespace() {
                index.entry(entry.replace('_', " ")).or_default().push(sense);
            }
        }
        index
    }
}
