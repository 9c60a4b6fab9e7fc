//! Pipeline parallelism: gives each of a model's cards a run of consecutive layers.

use std::iter;
use std::ops::Range;

use super::Failure;
use crate::folder::Folder;

/// The layers of each card, so that its graphs are in proportion to its `room`. The last card also has the head.
pub fn split(folder: &Folder, rooms: &[u64]) -> Result<Vec<Range<usize>>, Failure> {
    let layers = Vec::from_iter(folder.layers.iter().map(|layer| layer.graph.bytes));
    // A layer that shares a KV cache has to be on that cache's card.
    let first_lender = folder.layers.iter().filter_map(|layer| layer.source).min();
    let last_cut = first_lender.unwrap_or(layers.len() - 1);
    cut(&layers, folder.head.bytes, last_cut, rooms).ok_or_else(|| {
        Failure::Build(format!(
            "its layers can be spread over {} cards at most; name fewer as its device",
            last_cut + 1
        ))
    })
}

/// No run starts after the layer `last_cut`, and none is empty.
fn cut(layers: &[u64], head: u64, last_cut: usize, rooms: &[u64]) -> Option<Vec<Range<usize>>> {
    let sum = |bytes: &[u64]| bytes.iter().sum::<u64>() as f64;
    let mut starts = vec![0];
    for card in 1..rooms.len() {
        let wanted = (sum(layers) + head as f64) * sum(&rooms[..card]) / sum(rooms).max(1.0);
        let allowed = starts[card - 1] + 1..=last_cut.checked_sub(rooms.len() - 1 - card)?;
        starts.push(allowed.min_by_key(|&start| (sum(&layers[..start]) - wanted).abs() as u64)?);
    }
    let ends = starts.iter().skip(1).copied().chain(iter::once(layers.len()));
    Some(starts.iter().zip(ends).map(|(&start, end)| start..end).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_get_graphs_in_proportion_to_their_room() {
        let runs = |last_cut, rooms: &[u64]| cut(&[10; 10], 20, last_cut, rooms);
        assert_eq!(runs(9, &[8, 8]), Some(vec![0..6, 6..10]));
        assert_eq!(runs(9, &[8, 16]), Some(vec![0..4, 4..10]));
        assert_eq!(runs(9, &[100, 1, 1]), Some(vec![0..8, 8..9, 9..10]));
        assert_eq!(runs(2, &[8, 8]), Some(vec![0..2, 2..10]));
        assert_eq!(runs(1, &[8, 8, 8]), None);
    }
}
