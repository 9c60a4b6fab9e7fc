//! Three convolutions of stride 2, which take a spectrogram to one frame of the encoder for every eight of its own.

use promptd_kernels::Cancelled;
use promptd_kernels::convolution::{Filters, MAX_CHANNELS, MAX_COLUMNS, SIDE, relu};
use promptd_kernels::vector::for_each_row;
use promptd_model::native::{LoadError, ModelFile};

use crate::pass::{Dense, Pass, Place};

/// By which time and frequency both shrink.
pub const FACTOR: usize = 8;

pub struct Subsampling {
    pub bands: usize,
    first: Filters,
    /// The other two are separable: depthwise, and then pointwise.
    second: (Filters, Dense),
    third: (Filters, Dense),
    output: Dense,
    scale: f32,
}

impl Subsampling {
    pub fn load(file: &mut ModelFile<'_>) -> Result<Self, LoadError> {
        let bands = file.size("mel_count", MAX_COLUMNS)?;
        if !bands.is_multiple_of(FACTOR) {
            return Err(file.bad_value("mel_count", bands, format!("a multiple of {FACTOR}")));
        }
        let channels = file.size("subsampling.channel_count", MAX_CHANNELS)?;
        let name = |index: usize| format!("encoder.subsampling.layers.{index}");
        let filters = |file: &mut ModelFile<'_>, index| {
            let weights = file.values(&format!("{}.weight", name(index)), &[SIDE * SIDE, channels])?;
            Ok::<_, LoadError>(Filters::new(&weights, file.vector(&format!("{}.bias", name(index)), channels)?))
        };
        let pointwise = |file: &mut ModelFile<'_>, index| Dense::load(file, &name(index), [channels; 2], Place::Cpu);
        let width = file.needs.width;
        Ok(Self {
            bands,
            first: filters(file, 0)?,
            second: (filters(file, 2)?, pointwise(file, 3)?),
            third: (filters(file, 5)?, pointwise(file, 6)?),
            output: Dense::load(file, "encoder.subsampling.linear", [channels * bands / FACTOR, width], Place::Any)?,
            scale: if file.get("scale_input")? == Some(true) { (width as f32).sqrt() } else { 1.0 },
        })
    }

    /// The most that so many `frames` of features take at once, on their way through it.
    pub fn floats(&self, frames: usize) -> usize {
        frames * self.bands + 2 * self.image_len(frames, 4)
    }

    pub fn forward(&self, pass: &mut Pass<'_>, features: &[f32]) -> Result<Vec<f32>, Cancelled> {
        let frames = features.len() / self.bands;
        let mut quarter = vec![0.0; self.image_len(frames, 4)];
        self.first.halve_twice(&self.second.0, &pass.lease, features, self.bands, &mut quarter);
        quarter = pointwise(pass, &quarter, &self.second.1)?;

        let mut eighth = vec![0.0; self.image_len(frames, FACTOR)];
        self.third.0.halve(&pass.lease, &quarter, self.bands / 4, &mut eighth);
        let by_band = pointwise(pass, &eighth, &self.third.1)?;

        // The last layer reads a frame channel by channel.
        let (channels, bands) = (self.first.channels(), self.bands / FACTOR);
        for_each_row(&pass.lease, &mut eighth, channels * bands, |frame, out| {
            for (band, values) in by_band[frame * out.len()..].chunks_exact(channels).take(bands).enumerate() {
                out.chunks_exact_mut(bands).zip(values).for_each(|(out, value)| out[band] = *value);
            }
        });
        let mut residual = pass.projected(&eighth, &self.output)?;
        residual.iter_mut().for_each(|value| *value *= self.scale);
        Ok(residual)
    }

    /// Of the image that so many `frames` have become, once they have shrunk by `factor`.
    fn image_len(&self, frames: usize, factor: usize) -> usize {
        frames.div_ceil(factor) * (self.bands / factor) * self.first.channels()
    }
}

fn pointwise(pass: &mut Pass<'_>, image: &[f32], dense: &Dense) -> Result<Vec<f32>, Cancelled> {
    let mut out = pass.projected(image, dense)?;
    for_each_row(&pass.lease, &mut out, dense.rows(), |_, row| relu(row));
    Ok(out)
}
