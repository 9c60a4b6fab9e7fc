//! The BPE merge loop: merges a word's symbols into tokens, the best pair first, in O(n log n).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::vocabulary::Vocabulary;
use super::{Alphabet, TokenizerError, at_most};

pub const MAX_MERGES: usize = 1 << 21;

/// Which neighbours may merge, and in what order. Both kinds go by the token that a pair spells.
pub enum Merges {
    /// Only the listed pairs. A token's are chained, so that loading takes one look-up for each and little memory.
    Listed {
        /// For each token, the rank of the last pair that makes it.
        last: Vec<u32>,
        /// By rank.
        pairs: Vec<Pair>,
    },
    /// Any pair, by its token's rank.
    Ranked(Vec<u32>),
}

pub struct Pair {
    /// The length of its left side.
    cut: u32,
    /// The rank of the pair before it that makes the same token.
    earlier: u32,
}

/// Ends a chain, being outside every list.
const NO_RANK: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Merge {
    /// The lowest goes first.
    rank: u32,
    id: u32,
}

impl Merges {
    /// Takes pairs of token bytes, the best first. One that does not spell a token of text is left out.
    pub fn listed<B: AsRef<[u8]>>(
        vocabulary: &Vocabulary,
        list: impl ExactSizeIterator<Item = Result<(B, B), TokenizerError>>,
    ) -> Result<Self, TokenizerError> {
        at_most(list.len(), MAX_MERGES, "merges")?;
        let mut last = vec![NO_RANK; vocabulary.size()];
        let mut pairs = Vec::with_capacity(list.len());
        let mut joined = Vec::new();
        for pair in list {
            let (left, right) = pair?;
            joined.clear();
            joined.extend_from_slice(left.as_ref());
            let cut = joined.len() as u32;
            joined.extend_from_slice(right.as_ref());
            if let Some(id) = vocabulary.id(&joined)
                && let last = &mut last[id as usize]
                && find_cut(&pairs, *last, cut).is_none()
            {
                let earlier = std::mem::replace(last, pairs.len() as u32);
                pairs.push(Pair { cut, earlier });
            }
        }
        Ok(Self::Listed { last, pairs })
    }

    /// Takes a score for each token, and merges the highest first. A vocabulary that comes without merges, as
    /// tiktoken's do, is scored by its negated ids.
    pub fn scored(scores: impl Iterator<Item = f32>) -> Self {
        // The bits of a float ascend with its size, and the sign bit puts the negative ones last.
        let rank = |bits: u32| if bits >> 31 == 0 { bits ^ (u32::MAX >> 1) } else { bits };
        // Adding zero turns -0 into 0, with which it must tie.
        Self::Ranked(scores.map(|score| rank((score + 0.0).to_bits())).collect())
    }

    /// The rank of making token `id` out of its first `cut` bytes and the rest.
    fn rank(&self, id: u32, cut: u32) -> Option<u32> {
        match self {
            Self::Listed { last, pairs } => find_cut(pairs, *last.get(id as usize)?, cut),
            Self::Ranked(ranks) => ranks.get(id as usize).copied(),
        }
    }
}

/// Follows the chain that starts at `rank`.
fn find_cut(pairs: &[Pair], mut rank: u32, cut: u32) -> Option<u32> {
    loop {
        let pair = pairs.get(rank as usize)?;
        if pair.cut == cut {
            return Some(rank);
        }
        rank = pair.earlier;
    }
}

/// A span of the word, in a list that is linked both ways. It is small because a word can be a megabyte long.
#[derive(Clone, Copy)]
struct Symbol {
    start: u32,
    end: u32,
    id: Option<u32>,
    /// Where there is no neighbour, a link points outside the list.
    previous: u32,
    next: u32,
    /// What this and the next symbol would merge into.
    merge: Option<Merge>,
}

/// Working memory, kept from word to word.
pub struct Merger<'a> {
    vocabulary: &'a Vocabulary,
    merges: &'a Merges,
    alphabet: Alphabet,
    symbols: Vec<Symbol>,
    /// Rank and left symbol, so that the leftmost of equal pairs wins. Entries go stale as their symbols merge.
    queue: BinaryHeap<Reverse<(u32, u32)>>,
}

impl<'a> Merger<'a> {
    pub fn new(vocabulary: &'a Vocabulary, merges: &'a Merges, alphabet: Alphabet) -> Self {
        Self { vocabulary, merges, alphabet, symbols: Vec::new(), queue: BinaryHeap::new() }
    }

    /// `word` must be shorter than 4 GiB, as the limits on all input keep it.
    pub fn encode(&mut self, word: &str, ids: &mut Vec<u32>) {
        let bytes = word.as_bytes();
        let mut start = 0;
        for end in 1..=bytes.len() {
            if self.alphabet == Alphabet::Characters && !word.is_char_boundary(end) {
                continue;
            }
            let index = self.symbols.len() as u32;
            self.symbols.push(Symbol {
                start: start as u32,
                end: end as u32,
                id: self.vocabulary.id(&bytes[start..end]),
                previous: index.wrapping_sub(1),
                next: index + 1,
                merge: None,
            });
            start = end;
            // Finishing wherever no token can span keeps the queue short, also when the word is a whole text.
            if bytes.get(end).is_none_or(|&next| !self.vocabulary.joins(bytes[end - 1], next)) {
                self.merge_all(bytes);
                self.emit(bytes, ids);
            }
        }
    }

    fn merge_all(&mut self, word: &[u8]) {
        for index in 0..self.symbols.len() as u32 {
            self.propose(word, index);
        }
        while let Some(Reverse((rank, index))) = self.queue.pop() {
            let left = self.symbols[index as usize];
            let Some(merge) = left.merge.filter(|merge| merge.rank == rank) else { continue };
            let right = &mut self.symbols[left.next as usize];
            right.merge = None;
            let Symbol { end, next, .. } = *right;
            if let Some(after) = self.symbols.get_mut(next as usize) {
                after.previous = index;
            }
            self.symbols[index as usize] = Symbol { end, next, id: Some(merge.id), ..left };
            self.propose(word, index);
            self.propose(word, left.previous);
        }
    }

    /// Works out what the symbol at `index`, if there is one, would merge into with the next.
    fn propose(&mut self, word: &[u8], index: u32) {
        let Some(left) = self.symbols.get(index as usize) else { return };
        let merge = self.symbols.get(left.next as usize).and_then(|right| {
            let id = self.vocabulary.id(&word[left.start as usize..right.end as usize])?;
            Some(Merge { rank: self.merges.rank(id, left.end - left.start)?, id })
        });
        self.symbols[index as usize].merge = merge;
        self.queue.extend(merge.map(|merge| Reverse((merge.rank, index))));
    }

    fn emit(&mut self, word: &[u8], ids: &mut Vec<u32>) {
        let mut index = 0u32;
        while let Some(symbol) = self.symbols.get(index as usize) {
            let bytes =
                word[symbol.start as usize..symbol.end as usize].iter().map(|&byte| self.vocabulary.fallback(byte));
            match symbol.id {
                Some(id) => ids.push(id),
                None if bytes.clone().all(|id| id.is_some()) => ids.extend(bytes.flatten()),
                None if self.alphabet == Alphabet::Characters => ids.extend(self.vocabulary.unknown),
                // SmolLM2 lacks some control characters, which its own tokenizer skips too. Its unknown token is no
                // stand-in, being the one that ends a text.
                None => {}
            }
            index = symbol.next;
        }
        self.symbols.clear();
    }
}
