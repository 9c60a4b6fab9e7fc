//! Decides whether a model fits in CMM, the NPU's own memory. Overcommitting it can crash the driver, so a load stops
//! as soon as the rest is not going to fit.

use std::ops::Range;

use promptd_npu_helper::axera::protocol::MAX_CACHES;

use crate::Npu;
use crate::folder::Folder;

const MIB: u64 = 1 << 20;

/// Left free, as the vendor's runner does.
pub const SPARE: u64 = 128 * MIB;

/// Needs are rounded up and room is rounded down, so that the two never read as equal.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the model does not fit in the NPU's memory: {what} {} MiB of CMM, {} MiB must stay spare, and {} MiB is free; use a \
     smaller model, a build with a shorter context, or several cards",
    needed.div_ceil(MIB), SPARE / MIB, free / MIB
)]
pub struct Shortfall {
    what: &'static str,
    needed: u64,
    free: u64,
}

/// The sizes of the graph files for one NPU, in the order of loading: the head, if it has that, and then the layers.
///
/// A card holds a second copy of each file while it loads. The head is the largest, so it goes while there is most
/// room.
#[derive(Clone, Debug)]
pub struct Budget {
    files: Vec<u64>,
    is_staged: bool,
    /// How many graphs were loaded and how much was free, once the first layer had paid for what all layers share.
    baseline: Option<(usize, u64)>,
}

impl Budget {
    pub fn new(folder: &Folder, layers: Range<usize>, npu: Npu) -> Self {
        let head = (layers.end == folder.layers.len()).then_some(&folder.head);
        let graphs = head.into_iter().chain(folder.layers[layers].iter().map(|layer| &layer.graph));
        Self { files: graphs.map(|graph| graph.bytes).collect(), is_staged: npu != Npu::Soc, baseline: None }
    }

    pub fn file_bytes(&self) -> u64 {
        self.files.iter().sum()
    }

    /// What the vendor says to expect, caches included: 30% more than the files.
    pub fn estimate(&self) -> u64 {
        self.file_bytes() / 10 * 13
    }

    /// Whether to look at the free memory once `loaded` graphs are in. Looking is slow, so the gaps double.
    pub fn is_due(loaded: usize) -> bool {
        loaded == 0 || (loaded - 1).is_power_of_two()
    }

    /// Checks that the graphs after the first `loaded` will fit, at the rate that the layers so far have taken.
    pub fn check(&mut self, loaded: usize, free: u64) -> Result<(), Shortfall> {
        let rate = self.baseline.map_or(1.0, |(first, then)| {
            then.saturating_sub(free) as f64 / self.files[first..loaded].iter().sum::<u64>().max(1) as f64
        });
        if loaded >= 2 {
            self.baseline.get_or_insert((loaded, free));
        }
        let (mut resident, mut peak) = (0, 0);
        for &file in &self.files[loaded..] {
            resident += (file as f64 * rate.max(1.0)) as u64;
            peak = peak.max(resident + if self.is_staged { file } else { 0 });
        }
        fits(if loaded == 0 { "its graphs need at least" } else { "its remaining graphs need" }, peak, free)
    }

    /// An encoder's graph takes up to twice its file, and must leave room for the model's `buffers`.
    pub fn check_encoder(file: u64, buffers: u64, free: u64) -> Result<(), Shortfall> {
        fits("its vision encoder, caches and buffers need", 2 * file + buffers, free)
    }

    /// How many KV caches to make. `buffers` has the first. Further ones may take half of what is then left, since on
    /// the chip other programs need CMM too.
    pub fn caches(buffers: u64, cache: u64, free: u64) -> Result<usize, Shortfall> {
        fits("its caches and buffers need", buffers, free)?;
        let further = (free - SPARE - buffers) / 2 / cache.max(1);
        Ok(1 + further.min(MAX_CACHES as u64 - 1) as usize)
    }
}

fn fits(what: &'static str, needed: u64, free: u64) -> Result<(), Shortfall> {
    if needed.saturating_add(SPARE) <= free { Ok(()) } else { Err(Shortfall { what, needed, free }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A head of 200 MiB and ten layers of 50.
    fn budget(is_staged: bool) -> Budget {
        Budget { files: [200].into_iter().chain([50; 10]).map(|mib| mib * MIB).collect(), is_staged, baseline: None }
    }

    #[test]
    fn a_card_also_needs_room_for_the_file_in_hand() {
        let fit = |is_staged, free| budget(is_staged).check(0, free * MIB + SPARE).is_ok();
        assert_eq!([fit(false, 700), fit(false, 699), fit(true, 750), fit(true, 749)], [true, false, true, false]);
    }

    #[test]
    fn layers_that_take_more_than_their_files_stop_the_load_early() {
        let mut budget = budget(false);
        budget.check(2, 900 * MIB).unwrap();
        let message = budget.check(3, 800 * MIB).unwrap_err().to_string();
        assert!(message.contains("need 800 MiB of CMM, 128 MiB must stay spare, and 800 MiB is free"), "{message}");
    }

    #[test]
    fn further_caches_take_at_most_half_of_what_is_left() {
        let caches = |room| Budget::caches(300 * MIB, 280 * MIB, room * MIB + SPARE).ok();
        assert_eq!([299, 300, 859, 860, 9000].map(caches), [None, Some(1), Some(1), Some(2), Some(4)]);
    }

    #[test]
    fn what_only_the_first_layer_pays_is_not_extrapolated() {
        let mut budget = budget(false);
        [(0, 2000), (2, 600), (3, 550)].into_iter().for_each(|(n, free)| budget.check(n, free * MIB).unwrap());
    }
}
