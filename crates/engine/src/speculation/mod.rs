//! Speculative decoding with no draft model: drafts a few tokens for the next pass to verify, since a short batch reads
//! the weights only once.

mod lookup;

use self::lookup::Lookup;

pub struct Speculation {
    lookup: Lookup,
    /// Whether the last draft came from the lookup, and not from a grammar.
    was_looked_up: bool,
}

impl Speculation {
    pub fn new() -> Self {
        Self { lookup: Lookup::new(), was_looked_up: false }
    }

    /// Up to `most` tokens that may follow `text`. Those that a grammar makes `inevitable` are better than any lookup.
    pub fn draft(&mut self, text: &[u32], inevitable: Vec<u32>, most: usize, vocabulary: usize) -> Vec<u32> {
        self.was_looked_up = inevitable.is_empty();
        let draft = if self.was_looked_up { self.lookup.draft(text, most) } else { &inevitable };
        // The text can hold ids that stand for an image.
        draft.iter().copied().take(most).take_while(|&id| (id as usize) < vocabulary).collect()
    }

    /// Hears how many tokens of the last draft were accepted.
    pub fn learn(&mut self, accepted: usize) {
        if self.was_looked_up {
            self.lookup.learn(accepted);
        }
    }
}
