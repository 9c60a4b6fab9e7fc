//! The tokens of a model, as plain bytes whatever their file's spelling, and the indexes that find them in text.

use std::hash::BuildHasher;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::roles::{Kind, Roles, could_be_tag};
use super::{TokenizerError, at_most};

pub const MAX_TOKENS: usize = 1 << 20;
pub const MAX_TOKEN_BYTES: usize = 2048;
/// Over all added, markup and control tokens, which each cost a search automaton some states.
pub const MAX_ADDED_BYTES: usize = 1 << 20;

pub struct Vocabulary {
    /// All tokens' bytes, end to end.
    text: Vec<u8>,
    /// Where each token starts in `text`, and where the last one ends.
    offsets: Vec<u32>,
    kinds: Vec<Kind>,
    /// The tokens that merging may produce, by their bytes. Markup is absent, so that no text can merge into it.
    index: HashTable<u32>,
    hasher: RandomState,
    byte_ids: [Option<u32>; 256],
    /// A bit for each pair of bytes that are neighbours in a token of `index`.
    neighbours: Box<[[u64; 4]; 256]>,
    pub added: Finder,
    pub markup: Finder,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub unknown: Option<u32>,
    /// In ascending order.
    pub ends: Vec<u32>,
}

impl Vocabulary {
    /// Takes the tokens in the order of their ids.
    pub fn new<B: AsRef<[u8]>>(
        tokens: impl ExactSizeIterator<Item = (B, Kind)>,
        roles: &Roles<'_>,
    ) -> Result<Self, TokenizerError> {
        let size = tokens.len();
        at_most(size, MAX_TOKENS, "tokens")?;
        let named = [roles.bos, roles.eos, roles.unknown].into_iter().flatten().chain(roles.ends.iter().copied());
        if let Some(id) = named.max().filter(|&id| id as usize >= size) {
            return Err(TokenizerError::Damaged(format!("it names special token {id}, but has only {size} tokens")));
        }

        let mut this = Self {
            text: Vec::new(),
            offsets: vec![0],
            kinds: Vec::with_capacity(size),
            index: HashTable::new(),
            hasher: RandomState::default(),
            byte_ids: [None; 256],
            neighbours: Box::new([[0; 4]; 256]),
            added: Finder::default(),
            markup: Finder::default(),
            bos: roles.bos,
            eos: roles.eos,
            unknown: roles.unknown,
            ends: Vec::new(),
        };
        for (id, (bytes, declared)) in (0..).zip(tokens) {
            let bytes = bytes.as_ref();
            at_most(bytes.len(), MAX_TOKEN_BYTES, "bytes in one token")?;
            this.text.extend_from_slice(bytes);
            // The two limits keep this within 32 bits.
            this.offsets.push(this.text.len() as u32);
            let kind = roles.kind(id, bytes, declared);
            this.kinds.push(kind);
            if roles.ends_turn(id, bytes, kind) {
                this.ends.push(id);
            }
        }

        for (range, id) in this.finder(&[Kind::Added, Kind::Markup, Kind::Control])?.find_all(roles.template) {
            if this.kind(id) == Kind::Added && could_be_tag(&roles.template[range]) {
                this.kinds[id as usize] = Kind::Markup;
            }
        }
        this.added = this.finder(&[Kind::Added])?;
        this.markup = this.finder(&[Kind::Markup, Kind::Control])?;
        this.build_index();
        Ok(this)
    }

    pub fn size(&self) -> usize {
        self.kinds.len()
    }

    pub fn bytes(&self, id: u32) -> &[u8] {
        match self.offsets.get(id as usize..) {
            Some(&[start, end, ..]) => &self.text[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.kinds.get(id as usize).copied().unwrap_or(Kind::Unused)
    }

    /// The token of ordinary text that stands for exactly `bytes`.
    pub fn id(&self, bytes: &[u8]) -> Option<u32> {
        self.index.find(self.hasher.hash_one(bytes), |&id| self.bytes(id) == bytes).copied()
    }

    /// The token that spells `byte` when its character has none.
    pub fn fallback(&self, byte: u8) -> Option<u32> {
        self.byte_ids[usize::from(byte)]
    }

    /// Whether any token has these two bytes side by side. If none does, no merge can join them.
    pub fn joins(&self, left: u8, right: u8) -> bool {
        self.neighbours[usize::from(left)][usize::from(right / 64)] >> (right % 64) & 1 == 1
    }

    fn build_index(&mut self) {
        let mut index = HashTable::with_capacity(self.size());
        let mut neighbours = Box::new([[0; 4]; 256]);
        for id in 0..self.size() as u32 {
            match (self.kind(id), self.bytes(id)) {
                (Kind::Byte, &[byte]) => self.byte_ids[usize::from(byte)] = Some(id),
                (Kind::Normal | Kind::Added, bytes) => {
                    let same = |&other: &u32| self.bytes(other) == bytes;
                    let rehash = |&other: &u32| self.hasher.hash_one(self.bytes(other));
                    index.entry(self.hasher.hash_one(bytes), same, rehash).or_insert(id);
                    for pair in bytes.windows(2) {
                        neighbours[usize::from(pair[0])][usize::from(pair[1] / 64)] |= 1 << (pair[1] % 64);
                    }
                }
                _ => {}
            }
        }
        (self.index, self.neighbours) = (index, neighbours);
    }

    fn finder(&self, kinds: &[Kind]) -> Result<Finder, TokenizerError> {
        // Whole characters only, so that a match never cuts one.
        let wanted = |&id: &u32| kinds.contains(&self.kind(id)) && str::from_utf8(self.bytes(id)).is_ok();
        let ids: Vec<u32> = (0..self.size() as u32).filter(wanted).collect();
        let texts = ids.iter().map(|&id| self.bytes(id));
        at_most(texts.clone().map(<[u8]>::len).sum(), MAX_ADDED_BYTES, "bytes of added tokens")?;
        let automaton = (!ids.is_empty())
            .then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts))
            .transpose()
            .map_err(|error| TokenizerError::Damaged(error.to_string()))?;
        Ok(Finder { automaton, ids })
    }
}

/// Finds a set of tokens in text, the leftmost first and of those the longest.
#[derive(Default)]
pub struct Finder {
    automaton: Option<AhoCorasick>,
    ids: Vec<u32>,
}

impl Finder {
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, u32)> + 'a {
        let matches = self.automaton.iter().flat_map(move |automaton| automaton.find_iter(text));
        matches.map(|found| (found.range(), self.ids[found.pattern()]))
    }
}
