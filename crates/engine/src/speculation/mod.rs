//! Speculative decoding: drafts a few tokens for the next pass to verify, since a short batch reads the weights only
//! once. They come from a grammar, from n-gram lookup, or from a drafter.

mod drafter;
mod lookup;
mod pacer;

use self::drafter::Client;
pub use self::drafter::{DRAFT_CONTEXT, DraftSource, Drafter, Target};
use self::lookup::Lookup;

/// A looked-up draft of this length is part of a quotation. It is free, and likelier than a drafter's.
const QUOTATION: usize = 3;

pub struct Speculation {
    lookup: Lookup,
    /// Whether the last draft came from the lookup.
    was_looked_up: bool,
    client: Option<Client>,
}

impl Speculation {
    pub fn new() -> Self {
        Self { lookup: Lookup::new(), was_looked_up: false, client: None }
    }

    /// Up to `most` tokens that may follow the text. Those that a grammar makes `inevitable` are better than any others.
    pub fn draft(
        &mut self,
        target: &Target<'_>,
        inevitable: Vec<u32>,
        drafter: Option<&mut Drafter>,
        most: usize,
        vocabulary: usize,
    ) -> Vec<u32> {
        self.was_looked_up = inevitable.is_empty();
        let mut draft = if self.was_looked_up { self.lookup.draft(target.text, most).to_vec() } else { inevitable };
        // The text can hold ids that stand for an image.
        draft.truncate(draft.iter().take(most).take_while(|&&id| (id as usize) < vocabulary).count());
        let Some(drafter) = drafter else {
            if let Some(client) = &mut self.client {
                client.sit_out();
            }
            return draft;
        };
        let client = drafter.begin_round(&mut self.client, target);
        if self.was_looked_up && draft.len() < QUOTATION {
            let guessed = drafter.draft(client, target, most);
            if !guessed.is_empty() {
                (draft, self.was_looked_up) = (guessed, false);
            }
        }
        drafter.begin_pass(client, target.text.len(), draft.len());
        draft
    }

    /// Hears how many tokens of the last draft were accepted.
    pub fn learn(&mut self, accepted: usize) {
        if self.was_looked_up {
            self.lookup.learn(accepted);
        }
    }
}
