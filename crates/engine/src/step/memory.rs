//! Memory for sequences as they grow, out of what their model has for KV state.
//!
//! Cached prompts give way first. Then a sequence takes from those after it, which compute their state again later, and
//! waits for those before it. The first one always fits, since the memory holds a whole context. So none fails, none is
//! cut short, and they cannot deadlock.

use promptd_model::Snapshot;

use crate::{ChatModel, ChatSequence};

/// A grant reaches this many slots further than is needed now, since making one counts every page.
const HEADROOM: usize = 256;
/// What each further sequence takes beside its KV state, in rows of logits: a draft's, the sampler's and a paused batch.
const BUFFER_ROWS: usize = 16;

/// The states of some sequences, and what they may come to need beyond those.
struct Demand {
    states: Vec<Snapshot>,
    growth: u64,
}

impl Demand {
    /// Each comes with the slots to which it may grow, if it has been granted any.
    fn of<'a>(sequences: impl Iterator<Item = (&'a ChatSequence, Option<usize>)>, buffers: u64) -> Self {
        let mut demand = Self { states: Vec::new(), growth: buffers };
        for (state, slots) in sequences.filter_map(|(it, slots)| Some((it.context.state.kv.snapshot()?, slots))) {
            demand.growth += slots.map_or(0, |slots| state.growth(slots));
            demand.states.push(state);
        }
        demand
    }

    fn bytes(&self) -> u64 {
        Snapshot::bytes_of(&self.states).saturating_add(self.growth)
    }
}

fn granted(sequence: &ChatSequence) -> Option<usize> {
    sequence.standing.grant.as_ref().map(|grant| grant.slots)
}

/// Returns whether the sequence at `index` has the memory for its next pass.
pub fn reserve(model: &mut ChatModel, sequences: &mut [&mut ChatSequence], index: usize) -> bool {
    let (Some(cache), Some(generation)) = (&mut model.prefix_cache, sequences[index].generation()) else { return true };
    let longest = generation.max_len().max(generation.next_len());
    let needed = longest.min(generation.next_len() + model.decoder.max_draft());
    if granted(sequences[index]).is_some_and(|slots| slots >= needed) {
        return true;
    }
    // One that waits is served before those after it.
    if sequences[..index].iter().any(|earlier| earlier.standing.lacks_memory) {
        return false;
    }
    let slots = longest.min(needed + HEADROOM);
    let buffers = (sequences.len() - 1) * BUFFER_ROWS * model.decoder.limits().vocabulary * size_of::<f32>();
    let demand_of = |sequences: &[&mut ChatSequence]| {
        let slots_of = |at, sequence| if at == index { Some(slots) } else { granted(sequence) };
        Demand::of(sequences.iter().enumerate().map(|(at, it)| (&**it, slots_of(at, it))), buffers as u64)
    };
    if index > 0 && demand_of(&sequences[..=index]).bytes() > cache.memory() {
        return false;
    }
    let holds_any =
        |sequence: &&mut &mut ChatSequence| granted(sequence).is_some() || !sequence.context.tokens().is_empty();
    while index + 1 < sequences.len()
        && demand_of(sequences).bytes() > cache.memory()
        && let Some(last) = sequences[index + 1..].iter_mut().rfind(holds_any)
    {
        last.give_up_memory();
    }

    // Its pages are those of the latest cached prompt, and would outlive that.
    model.idle = None;
    let all = demand_of(sequences);
    cache.make_room(&all.states, all.growth);
    let own = Demand::of([(&*sequences[index], Some(slots))].into_iter(), 0);
    sequences[index].standing.grant = Some(cache.grant(slots, own.bytes()));
    true
}
