//! Prefix sharing among running sequences: a common start is computed once, and its pages are held once.
//!
//! The prefix cache's scopes apply, so a caller learns no more of a prompt that is running than of one that has ended.

use promptd_model::Snapshot;

use super::unread;
use crate::cache::{BLOCK, Scoped};
use crate::{ChatModel, ChatSequence};

/// The tokens that it could take from another, if that is worth looking for. The last is needed for its logits.
fn wanted(sequence: &ChatSequence) -> Option<Scoped<'_>> {
    let tokens = sequence.generation().filter(|_| unread(sequence) > BLOCK)?.tokens();
    Some(Scoped { ids: &tokens[..tokens.len() - 1], ..sequence.context.scoped() })
}

/// Whether one of the `ready` sequences is about to compute a block that this one needs too.
pub fn wait_for_leader(sequences: &mut [&mut ChatSequence], ready: &[usize], index: usize) -> bool {
    let Some(wanted) = wanted(sequences[index]) else { return false };
    let n_past = sequences[index].context.tokens().len();
    let lead = |&leader: &usize| {
        let held = sequences[leader].context.scoped();
        let common = wanted.shared(Scoped { ids: sequences[leader].generation()?.tokens(), ..held });
        (common >= n_past + BLOCK && common > held.ids.len()).then_some((leader, common))
    };
    let Some((leader, common)) = ready.iter().find_map(lead) else { return false };
    sequences[leader].context.state.kv.expect_fork(common);
    true
}

/// Goes on from the state that has most of its tokens, in another sequence or in the prefix cache, if that gains a block.
pub fn adopt_best(model: &ChatModel, sequences: &mut [&mut ChatSequence], index: usize) {
    let Some(wanted) = wanted(sequences[index]) else { return };
    let least = sequences[index].context.tokens().len() + BLOCK;
    let common = |held: Scoped<'_>| Some(wanted.shared(held)).filter(|&common| common >= least);
    let running: Vec<(usize, Snapshot)> = (sequences.iter())
        .filter_map(|other| Some((common(other.context.scoped())?, other.context.state.kv.snapshot()?)))
        .collect();
    let cached = model.prefix_cache.iter().flat_map(|cache| cache.states());
    let cached = cached.filter_map(|(held, snapshot)| Some((common(held)?, snapshot)));
    let sources = running.iter().map(|(common, snapshot)| (*common, snapshot)).chain(cached);
    let best = sources.map(|(common, snapshot)| (snapshot.reach(common), snapshot)).max_by_key(|(reach, _)| *reach);
    if let Some((reach, snapshot)) = best.filter(|(reach, _)| *reach >= least) {
        sequences[index].adopt(snapshot, reach);
    }
}
