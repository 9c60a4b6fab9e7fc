//! ExLlamaV2's format: the inputs are permuted, and each group of them has a width of its own.

use super::Parts;
use super::packed::{Packed, Place, field};
use crate::ImportError;

pub const WORDS: &str = "q_weight";

const WIDTHS: [usize; 6] = [2, 3, 4, 5, 6, 8];
/// The outputs are padded to a multiple of this.
const PADDING: usize = 32;
/// A scale is the square of its code, as a share of the group's largest.
const SCALE_BITS: usize = 4;

pub fn open(parts: &mut Parts<'_>, outputs: usize, inputs: usize) -> Result<Packed, ImportError> {
    let words = parts.required(WORDS)?.with_words()?;
    let (rows, columns) = (words.shape()[0], outputs.next_multiple_of(PADDING));
    let words = words.with_shape(&[rows, columns])?;
    let table = parts.required("q_groups")?;
    // Each group's bits, and its first row.
    let groups =
        Vec::from_iter(table.integers()?.as_chunks().0.iter().map(|pair: &[u32; 2]| pair.map(|it| it as usize)));

    let mut stored = Vec::new();
    for (group, &[bits, first]) in groups.iter().enumerate() {
        let end = groups.get(group + 1).map_or(rows, |[_, next]| *next);
        if !WIDTHS.contains(&bits) || first >= end || end > rows {
            return Err(table.fault(format!("has a group of {bits} bits from row {first} to {end}, of {rows} rows")));
        }
        let codes = (0..(end - first) * 32 / bits).take(inputs - stored.len());
        stored.extend(codes.map(|code| Place { bit: first * 32 + code * bits, bits, group }));
    }
    let order = match parts.optional("q_invperm") {
        Some(inverse) => inverse.with_shape(&[inputs])?.integers()?,
        None => (0..inputs as u32).collect(),
    };
    // It says no more than its inverse.
    parts.optional("q_perm");
    let places = order.iter().map(|&at| stored.get(at as usize).copied()).collect::<Option<_>>();
    let places = places.ok_or_else(|| table.fault(format!("has no place for some of the {inputs} inputs")))?;

    let count = groups.len();
    let largest = parts.required("q_scale_max")?.with_shape(&[count])?.floats()?;
    let codes = parts.required("q_scale")?.with_words()?.with_shape(&[count, columns * SCALE_BITS / 32])?.integers()?;
    let levels = move |group: usize, output: usize| {
        let root = field(&codes, (group * columns + output) * SCALE_BITS, SCALE_BITS) + 1;
        (largest[group] * (root * root) as f32 / 256.0, 1 << (groups[group][0] - 1))
    };
    Packed::new(words, places, count, Box::new(levels))
}
