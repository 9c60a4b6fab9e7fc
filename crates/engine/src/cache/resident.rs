//! Prefix caching for a device that holds a few whole KV caches and gives no snapshots.
//!
//! Each cache keeps what its last request left. A new prompt goes on in the one that shares its longest prefix, or has
//! that prefix copied to the cache whose loss costs least.

use std::mem;

use promptd_model::Decoder;

use super::{BLOCK, Scoped};
use crate::context::Context;

/// A copy takes a call for each layer, which fewer tokens than this do not repay.
const LEAST_COPIED: usize = 32;

/// The contexts that hold one of the device's caches, and that no sequence is using.
#[derive(Default)]
pub struct ResidentCache {
    /// Each with the `clock` at its last use, the latest last.
    entries: Vec<(Context, usize)>,
    clock: usize,
}

/// Indices among the entries.
#[derive(Debug, PartialEq, Eq)]
struct Placement {
    /// The one to go on in, or `None` for a cache that is free.
    target: Option<usize>,
    /// Another to copy from first, and how many tokens.
    source: Option<(usize, usize)>,
}

impl ResidentCache {
    /// A context of any other kind is dropped.
    pub fn park(&mut self, mut context: Context) {
        context.sync();
        if !context.tokens().is_empty() && context.state.kv.reserve() {
            self.clock += 1;
            self.entries.push((context, self.clock));
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Replaces `context` with the best one for `prompt`.
    pub fn exchange(&mut self, context: &mut Context, prompt: Scoped<'_>, decoder: &dyn Decoder) {
        if self.entries.is_empty() && !context.state.kv.reserve() {
            return;
        }
        let usage = mem::take(&mut context.state.usage);
        self.park(mem::replace(context, Context::new(decoder)));
        self.entries.retain_mut(|(context, _)| {
            context.sync();
            !context.tokens().is_empty()
        });

        let held = Vec::from_iter(self.entries.iter().map(|(context, used)| (context.scoped(), self.clock - used)));
        let reusable = prompt.prefix(prompt.ids.len().saturating_sub(1));
        let Placement { target, source } = place(&held, reusable, context.state.kv.reserve());
        if let Some(target) = target {
            mem::swap(context, &mut self.entries[target].0);
        }
        if let Some((source, tokens)) = source {
            context.copy_from(&self.entries[source].0, tokens);
        }
        if let Some(target) = target {
            self.entries.remove(target);
        }
        context.state.usage = usage;
    }
}

/// `held` has each cache's tokens, and how many requests have ended since its last.
fn place(held: &[(Scoped<'_>, usize)], prompt: Scoped<'_>, has_free: bool) -> Placement {
    let shared = |index: usize| held[index].0.shared(prompt);
    let Some(best) = (0..held.len()).max_by_key(|&index| shared(index)) else {
        return Placement { target: None, source: None };
    };
    let (tokens, prefix) = (held[best].0, shared(best));
    // The next turn of a conversation loses little more than the way in which the last reply was written.
    if tokens.scope.caller == prompt.scope.caller && tokens.ids.len() - prefix <= prefix.min(BLOCK) {
        return Placement { target: Some(best), source: None };
    }

    // The tokens that no other cache would still have, discounted by their age.
    let loss = |&index: &usize| {
        let (own, age) = held[index];
        let others = (0..held.len()).filter(|&other| other != index).map(|other| own.shared(held[other].0));
        (own.ids.len() - others.fold(shared(index), usize::max)) * BLOCK / (age + 1)
    };
    let target = (0..held.len()).min_by_key(loss).filter(|_| !has_free);
    let gain = prefix - target.map_or(0, shared);
    Placement { target, source: (gain >= LEAST_COPIED).then_some((best, prefix)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Caller;
    use crate::cache::Scope;

    /// 128 tokens of system text, and then `own` tokens that only this room has.
    fn room(name: u32, own: usize) -> (Vec<u32>, Scope) {
        ([vec![0; 128], vec![name; own]].concat(), Scope::new(&Caller::User(name), 128))
    }

    fn placed(held: &[((Vec<u32>, Scope), usize)], prompt: &(Vec<u32>, Scope), has_free: bool) -> Placement {
        let held = Vec::from_iter(held.iter().map(|((ids, scope), age)| (Scoped { ids, scope: *scope }, *age)));
        place(&held, Scoped { ids: &prompt.0, scope: prompt.1 }, has_free)
    }

    #[test]
    fn a_conversation_goes_on_in_its_own_cache() {
        let held = [(room(1, 50), 1), (room(2, 50), 0)];
        assert_eq!(placed(&held, &room(1, 80), true), Placement { target: Some(0), source: None });
    }

    #[test]
    fn another_room_copies_the_system_text_and_evicts_nobody_while_a_cache_is_free() {
        let held = [(room(1, 10), 0)];
        assert_eq!(placed(&held, &room(2, 10), true), Placement { target: None, source: Some((0, 128)) });
    }

    #[test]
    fn the_cache_that_goes_is_short_or_old() {
        let target = |age| placed(&[(room(1, 300), age), (room(2, 50), 1)], &room(3, 10), false).target;
        assert_eq!([target(2), target(20)], [Some(1), Some(0)]);
    }

    #[test]
    fn a_caller_gets_no_copy_of_anothers_conversation() {
        let guess = (room(1, 200).0, room(2, 0).1);
        assert_eq!(placed(&[(room(1, 200), 0)], &guess, true).source, Some((0, 128)));
    }
}
