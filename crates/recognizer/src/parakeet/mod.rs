//! Parakeet TDT: a FastConformer encoder and a token-and-duration transducer. Its cost follows the audio's length.

mod conformer;
mod subsampling;
mod transducer;

use promptd_gguf::{Gguf, GgufError};
use promptd_kernels::relative::{HEAD_STEP, MAX_HEAD_WIDTH, PositionKeys};
use promptd_kernels::{Cancelled, Lease};
use promptd_model::native::ModelFile;
use promptd_tokenizer::spelling::SPACE_MARK;

use self::conformer::{Buffers, Layer, Sizes};
use self::subsampling::{FACTOR, Subsampling};
use self::transducer::Transducer;
use crate::mel::{HOP, Mel, WINDOW};
use crate::network::{Context, Decoded, Network};
use crate::pass::{MAX_VOCABULARY, MAX_WIDTH, Pass, heads};
use crate::{Languages, LoadError, SECOND, TranscribeError};

const FFT_LEN: usize = 512;
const PRE_EMPHASIS: f32 = 0.97;
/// Keeps the logarithm of silence finite.
const LOG_GUARD: f32 = 1.0 / (1 << 24) as f32;
const DEVIATION_GUARD: f64 = 1e-5;

/// Attention's cost grows with the square of this, and the model was trained on little that is longer.
const LONGEST: usize = 30 * SECOND;

/// The tables of relative positions grow by this many frames, which are 10 seconds.
const REACH_STEP: usize = 128;
const MOST_REACH: usize = (LONGEST / HOP).div_ceil(FACTOR).next_multiple_of(REACH_STEP);

struct Parakeet {
    mel: Mel,
    subsampling: Subsampling,
    sizes: Sizes,
    layers: Vec<Layer>,
    transducer: Transducer,
    /// Each token's text.
    pieces: Vec<String>,
}

pub fn load(gguf: &Gguf, file: &mut ModelFile<'_>) -> Result<(Box<dyn Network>, Languages), LoadError> {
    let sizes = Sizes {
        width: file.size("embedding_length", MAX_WIDTH)?,
        hidden: file.size("feed_forward_length", MAX_WIDTH)?,
        heads: heads(file, "attention.head_count", HEAD_STEP, MAX_HEAD_WIDTH)?,
    };
    let subsampling = Subsampling::load(file)?;
    let layers = (0..file.layers()).map(|layer| Layer::load(file, sizes, layer)).collect::<Result<_, _>>()?;
    let pieces = pieces(gguf)?;
    let transducer = Transducer::load(file, pieces.len())?;
    let mel = Mel::new(subsampling.bands, FFT_LEN, WINDOW - 1);
    let languages = Languages::new(gguf.array("general.languages")?.into_iter().flatten());
    Ok((Box::new(Parakeet { mel, subsampling, sizes, layers, transducer, pieces }), languages))
}

/// Control tokens have no text.
fn pieces(gguf: &Gguf) -> Result<Vec<String>, GgufError> {
    const TOKENS: &str = "tokenizer.ggml.tokens";
    const CONTROL: i32 = 3;
    let tokens = gguf.array::<&str>(TOKENS)?.ok_or_else(|| GgufError::MissingKey(TOKENS.into()))?;
    let mut types = gguf.array::<i32>("tokenizer.ggml.token_type")?.into_iter().flatten();
    let piece = |text: &str| if types.next() == Some(CONTROL) { String::new() } else { text.replace(SPACE_MARK, " ") };
    Ok(tokens.take(MAX_VOCABULARY).map(piece).collect())
}

impl Parakeet {
    /// Log-mel frames, with each band normalised over them all.
    fn features(&self, lease: &Lease<'_>, samples: &[f32]) -> Vec<f32> {
        let padding = self.mel.padding();
        // A deviation needs two frames.
        let mut padded = vec![0.0; samples.len().max(2 * HOP) + 2 * padding];
        for ((out, sample), before) in padded[padding..].iter_mut().zip(samples).zip([&0.0].into_iter().chain(samples))
        {
            *out = sample - PRE_EMPHASIS * before;
        }
        let mut frames = self.mel.spectrogram(lease, &padded, |power| (power + LOG_GUARD).ln());
        let bands = self.mel.bands();
        let count = (frames.len() / bands) as f64;
        for band in 0..bands {
            let values = frames[band..].iter().step_by(bands).map(|value| f64::from(*value));
            let mean = values.clone().sum::<f64>() / count;
            let deviation = (values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
            let factor = (deviation + DEVIATION_GUARD).recip();
            frames[band..].iter_mut().step_by(bands).for_each(|x| *x = ((f64::from(*x) - mean) * factor) as f32);
        }
        frames
    }
}

impl Network for Parakeet {
    fn window(&self) -> usize {
        LONGEST
    }

    fn working_bytes(&self) -> usize {
        let Sizes { width, hidden, .. } = self.sizes;
        // The sinusoids of all distances, and one layer's keys for them.
        let distances = 4 * MOST_REACH * width;
        let encoder = Buffers::floats(MOST_REACH, width) + distances + Pass::floats(width, hidden);
        let floats = LONGEST + self.subsampling.floats(LONGEST / HOP) + encoder + self.transducer.floats(MOST_REACH);
        floats * size_of::<f32>() + self.layers.len() * PositionKeys::bytes(MOST_REACH, width)
    }

    fn encode(&mut self, pass: &mut Pass<'_>, samples: &[f32]) -> Result<Vec<f32>, Cancelled> {
        let features = self.features(&pass.lease, samples);
        let mut buffers = Buffers::new(self.subsampling.forward(pass, &features)?);
        let reach = (buffers.residual.len() / self.sizes.width).next_multiple_of(REACH_STEP);
        conformer::extend_positions(&mut self.layers, pass, reach)?;
        self.layers.iter().try_for_each(|layer| layer.forward(pass, &mut buffers))?;
        Ok(buffers.residual)
    }

    fn decode(
        &self,
        pass: &mut Pass<'_>,
        encoded: &[f32],
        _: usize,
        _: &mut Context<'_>,
    ) -> Result<Decoded, TranscribeError> {
        Ok(Decoded { tokens: self.transducer.decode(pass, encoded)?, is_cut_short: false })
    }

    fn spelling(&self, token: u32) -> &[u8] {
        self.pieces[token as usize].as_bytes()
    }
}
