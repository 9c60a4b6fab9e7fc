//! Mel spectrograms: the power of a short-time Fourier transform, summed by Slaney's triangular filters.

use std::f64::consts::TAU;
use std::sync::Arc;

use promptd_kernels::Lease;
use realfft::{RealFftPlanner, RealToComplex};

use crate::SAMPLE_RATE;

/// The samples from one frame to the next: 10 ms.
pub const HOP: usize = 160;
/// The samples under the Hann window: 25 ms.
pub const WINDOW: usize = 400;

const FRAMES_PER_TASK: usize = 32;

/// Slaney's scale is linear up to here, and logarithmic above.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

pub struct Mel {
    fft: Arc<dyn RealToComplex<f32>>,
    /// Centred among zeros, to the length of the FFT.
    window: Vec<f32>,
    /// For each band, its first bin and the weights from there on.
    filters: Vec<(usize, Vec<f32>)>,
}

impl Mel {
    /// The Hann window's cosine has this `period`: [`WINDOW`] for a periodic one, and one less for a symmetric one.
    pub fn new(bands: usize, fft_len: usize, period: usize) -> Self {
        let mut window = vec![0.0; fft_len];
        for (at, weight) in window[(fft_len - WINDOW) / 2..][..WINDOW].iter_mut().enumerate() {
            *weight = (0.5 - 0.5 * (TAU * at as f64 / period as f64).cos()) as f32;
        }
        let filters = (0..bands).map(|band| filter(band, bands, fft_len)).collect();
        Self { fft: RealFftPlanner::new().plan_fft_forward(fft_len), window, filters }
    }

    pub fn bands(&self) -> usize {
        self.filters.len()
    }

    /// The samples that must be added at each end, for a frame to be centred on its place.
    pub fn padding(&self) -> usize {
        self.window.len() / 2
    }

    /// A row of bands for each whole hop of the `padded` samples. `log` compresses a band's power.
    pub fn spectrogram(&self, lease: &Lease<'_>, padded: &[f32], log: impl Fn(f32) -> f32 + Sync) -> Vec<f32> {
        let bands = self.bands();
        let mut frames = vec![log(0.0); (padded.len() - self.window.len()) / HOP * bands];
        lease.for_each_chunk(&mut frames, FRAMES_PER_TASK * bands, |task, frames, _| {
            let fft = &self.fft;
            let (mut input, mut bins, mut scratch) =
                (fft.make_input_vec(), fft.make_output_vec(), fft.make_scratch_vec());
            let sources = padded[task * FRAMES_PER_TASK * HOP..].windows(input.len()).step_by(HOP);
            // Most of Whisper's window is padding, whose bands have no power.
            for (frame, samples) in
                frames.chunks_exact_mut(bands).zip(sources).filter(|(_, x)| x.iter().any(|x| *x != 0.0))
            {
                for ((input, sample), weight) in input.iter_mut().zip(samples).zip(&self.window) {
                    *input = sample * weight;
                }
                fft.process_with_scratch(&mut input, &mut bins, &mut scratch).expect("the FFT made its own buffers");
                for (band, (first, weights)) in frame.iter_mut().zip(&self.filters) {
                    *band = log(weights.iter().zip(&bins[*first..]).map(|(weight, bin)| weight * bin.norm_sqr()).sum());
                }
            }
        });
        frames
    }
}

/// A triangle of unit area between the centres of the two neighbouring bands.
fn filter(band: usize, bands: usize, fft_len: usize) -> (usize, Vec<f32>) {
    let rate = f64::from(SAMPLE_RATE);
    let log_step = 6.4f64.ln() / 27.0;
    let top = KNEE_MELS + (rate / 2.0 / KNEE_HERTZ).ln() / log_step;
    let [low, centre, high] = [0, 1, 2].map(|edge| match top * (band + edge) as f64 / (bands + 1) as f64 {
        mels @ ..KNEE_MELS => KNEE_HERTZ * mels / KNEE_MELS,
        mels => KNEE_HERTZ * ((mels - KNEE_MELS) * log_step).exp(),
    });
    let bin_hertz = rate / fft_len as f64;
    let first = (low / bin_hertz).ceil() as usize;
    let height = |hertz: f64| ((hertz - low) / (centre - low)).min((high - hertz) / (high - centre));
    let inside = (first..).map(|bin| bin as f64 * bin_hertz).take_while(|hertz| *hertz < high);
    (first, inside.map(|hertz| (height(hertz) * 2.0 / (high - low)) as f32).collect())
}
