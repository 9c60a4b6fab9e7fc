//! Changes the rate of mono samples as they come, so that they are never held at their own.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _, WindowFunction};

/// The FFTs in a second. Longer ones make a steeper filter.
const CHUNKS_PER_SECOND: usize = 20;

/// Both rates are among [`RATES`](crate::RATES).
pub fn resample(samples: &[f32], from: u32, to: u32) -> Vec<f32> {
    let mut resampler = Resampler::new(from, to, samples.len() as u64);
    resampler.push(samples.iter().copied());
    resampler.finish()
}

pub struct Resampler {
    /// None between equal rates.
    fft: Option<Fft<f32>>,
    from: u64,
    to: u64,
    taken: u64,
    /// Less than a chunk.
    pending: Vec<f32>,
    out: Vec<f32>,
}

impl Resampler {
    /// With room for the result of `expected` samples.
    pub fn new(from: u32, to: u32, expected: u64) -> Self {
        let fft = (from != to).then(|| {
            let chunk = from as usize / CHUNKS_PER_SECOND;
            Fft::new_custom(from as usize, to as usize, chunk, 1, 1, WindowFunction::BlackmanHarris2, FixedSync::Both)
                .expect("the rates are above 0")
        });
        let (from, to) = (u64::from(from), u64::from(to));
        let room = (expected * to / from) as usize + 2 * fft.as_ref().map_or(0, Fft::output_frames_max);
        Self { fft, from, to, taken: 0, pending: Vec::new(), out: Vec::with_capacity(room) }
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn push(&mut self, samples: impl ExactSizeIterator<Item = f32>) {
        self.taken += samples.len() as u64;
        let Some(fft) = &mut self.fft else { return self.out.extend(samples) };
        for sample in samples {
            self.pending.push(sample);
            if self.pending.len() == fft.input_frames_next() {
                process(fft, &mut self.pending, &mut self.out);
            }
        }
    }

    /// Flushes the filter, and takes its delay off the front.
    pub fn finish(mut self) -> Vec<f32> {
        if let Some(fft) = &mut self.fft {
            let end = fft.output_delay() + (self.taken * self.to).div_ceil(self.from) as usize;
            while self.out.len() < end {
                process(fft, &mut self.pending, &mut self.out);
            }
            self.out.truncate(end);
            self.out.drain(..fft.output_delay());
        }
        self.out
    }
}

/// Takes all that is `pending`, with silence after it up to a chunk.
fn process(fft: &mut Fft<f32>, pending: &mut Vec<f32>, out: &mut Vec<f32>) {
    const FITS: &str = "the buffers have the sizes that the resampler asked for";
    let (taken, made, done) = (fft.input_frames_next(), fft.output_frames_next(), out.len());
    pending.resize(taken, 0.0);
    out.resize(done + made, 0.0);
    let input = InterleavedSlice::new(&pending[..], 1, taken).expect(FITS);
    let mut output = InterleavedSlice::new_mut(&mut out[done..], 1, made).expect(FITS);
    fft.process_into_buffer(&input, &mut output, None).expect(FITS);
    pending.clear();
}
