//! A matrix as exl2 and GPTQ pack it: each output is a column of words, read downwards as one little-endian bit stream.

use super::shard::Stored;
use crate::ImportError;

/// The columns that are read at once.
const STRIP: usize = 256;
const Q4_0_BLOCK: usize = 32;

/// Where one input's code lies in a column.
#[derive(Clone, Copy)]
pub struct Place {
    pub bit: usize,
    pub bits: usize,
    pub group: usize,
}

/// The scale and the zero of a group, for an output. A weight is scale × (code − zero).
pub type Levels = Box<dyn Fn(usize, usize) -> (f32, u32)>;

pub struct Packed {
    words: Stored,
    places: Vec<Place>,
    levels: Levels,
    /// The number of the strip that is held, and its part of each row of words.
    strip: Option<(usize, Vec<Vec<u32>>)>,
}

impl Packed {
    pub fn new(words: Stored, places: Vec<Place>, groups: usize, levels: Levels) -> Result<Self, ImportError> {
        let column_bits = words.shape()[0] * u32::BITS as usize;
        if places.iter().any(|place| place.bit + place.bits > column_bits || place.group >= groups) {
            return Err(words.fault("does not hold all that its groups describe"));
        }
        Ok(Self { words, places, levels, strip: None })
    }

    pub fn read(&mut self, first: usize, out: &mut [f32]) -> Result<(), ImportError> {
        let (inputs, [rows, columns]) = (self.places.len(), [0, 1].map(|axis| self.words.shape()[axis]));
        for (output, out) in (first / inputs..).zip(out.chunks_mut(inputs)) {
            let (number, start) = (output / STRIP, output / STRIP * STRIP);
            let strip = match &mut self.strip {
                Some((held, strip)) if *held == number => strip,
                other => {
                    let read = |row| self.words.read_integers(row * columns + start, STRIP.min(columns - start));
                    &mut other.insert((number, (0..rows).map(read).collect::<Result<_, _>>()?)).1
                }
            };
            let column = Vec::from_iter(strip.iter().map(|row| row[output - start]));
            for (value, place) in out.iter_mut().zip(&self.places) {
                let (scale, zero) = (self.levels)(place.group, output);
                *value = scale * (field(&column, place.bit, place.bits) as f32 - zero as f32);
            }
        }
        Ok(())
    }

    /// Q4_0 is four bits with a zero of 8, and one scale for 32 inputs in a row.
    pub fn q4_0_scales(&self, output: usize) -> Option<Vec<f32>> {
        let scale = |block: &[Place]| {
            let (scale, zero) = (self.levels)(block[0].group, output);
            (zero == 8 && block.iter().all(|place| place.bits == 4 && place.group == block[0].group)).then_some(scale)
        };
        self.places.chunks(Q4_0_BLOCK).map(scale).collect()
    }
}

/// So many `bits` of a stream from `bit` on, which can lie in two words.
pub fn field(words: &[u32], bit: usize, bits: usize) -> u32 {
    let word = |index: usize| words.get(index).copied().map_or(0, u64::from);
    let pair = word(bit / 32) | word(bit / 32 + 1) << 32;
    (pair >> (bit % 32)) as u32 & ((1 << bits) - 1)
}
