//! Whisper: a transformer encoder over a window of fixed length, and a decoder that writes what it hears there.

mod decoder;
mod encoder;
mod markers;
mod search;

use promptd_gguf::Gguf;
use promptd_kernels::convolution::MAX_COLUMNS;
use promptd_kernels::{Cancelled, Lease};
use promptd_model::native::ModelFile;
use promptd_tokenizer::Tokenizer;

use self::decoder::{Decoder, Sequence};
use self::encoder::Encoder;
use self::markers::Markers;
use self::search::Search;
use crate::mel::{HOP, Mel, WINDOW};
use crate::network::{Context, Decoded, Network, argmax};
use crate::pass::{MAX_VOCABULARY, Pass};
use crate::{Languages, LoadError, SECOND, TranscribeError};

/// The range of the log-mel spectrogram below its peak, in powers of ten.
const DYNAMIC_RANGE: f32 = 8.0;

/// A window has no words if the model gives its no-speech token more than this. The reference also asks that the words
/// be unlikely, which lets silence through as "you".
const NO_SPEECH: f32 = 0.6;

/// Of a prompt's end, no more is tokenised. Its 223 tokens are far shorter.
const MAX_PROMPT_BYTES: usize = 8 << 10;

struct Whisper {
    mel: Mel,
    encoder: Encoder,
    decoder: Decoder,
    tokenizer: Tokenizer,
    markers: Markers,
    /// Tokens that are never written, such as those for music, and those that are never written first.
    suppressed: Vec<u32>,
    suppressed_first: Vec<u32>,
}

pub fn load(gguf: &Gguf, file: &mut ModelFile<'_>) -> Result<(Box<dyn Network>, Languages), LoadError> {
    let bands = file.size("mel_count", MAX_COLUMNS)?;
    let tokenizer = Tokenizer::from_gguf(gguf)?;
    let (markers, languages) = Markers::find(&tokenizer, file.get("is_multilingual")? == Some(true))?;
    let whisper = Whisper {
        mel: Mel::new(bands, WINDOW, WINDOW),
        encoder: Encoder::load(file, bands)?,
        decoder: Decoder::load(file, tokenizer.size())?,
        tokenizer,
        markers,
        suppressed: file.list("suppress_tokens", MAX_VOCABULARY)?,
        suppressed_first: file.list("begin_suppress_tokens", MAX_VOCABULARY)?,
    };
    Ok((Box::new(whisper), languages))
}

impl Whisper {
    /// Log-mel frames of the samples and of the silence that fills the window.
    fn features(&self, lease: &Lease<'_>, samples: &[f32]) -> Vec<f32> {
        let padding = self.mel.padding();
        let mut padded = vec![0.0; self.window() + 2 * padding];
        padded[padding..][..samples.len()].copy_from_slice(samples);
        let last = padding + self.window() - 1;
        for distance in 1..=padding {
            padded[padding - distance] = padded[padding + distance];
            padded[last + distance] = padded[last - distance];
        }
        let mut frames = self.mel.spectrogram(lease, &padded, |power| power.max(1e-10).log10());
        let floor = frames.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
        frames.iter_mut().for_each(|value| *value = (value.max(floor) + 4.0) / 4.0);
        frames
    }

    /// The tokens before the transcript, of which a prompt may take half the context.
    fn prefix(&self, prompt: &str, language: usize) -> Vec<u32> {
        let mut prefix = Vec::new();
        if !prompt.is_empty() {
            let tail = &prompt[prompt.ceil_char_boundary(prompt.len().saturating_sub(MAX_PROMPT_BYTES))..];
            let tokens = self.tokenizer.encode(&format!(" {tail}"));
            prefix.push(self.markers.previous);
            prefix.extend(&tokens[tokens.len().saturating_sub(self.decoder.context() / 2 - 1)..]);
        }
        prefix.extend(self.markers.opening(language));
        prefix
    }
}

impl Network for Whisper {
    fn window(&self) -> usize {
        self.encoder.frames() * HOP
    }

    fn working_bytes(&self) -> usize {
        // The tokenizer's tables take about this much for each token.
        const TOKEN_BYTES: usize = 128;
        let floats = self.window() + self.encoder.frames() * self.mel.bands() + self.encoder.floats();
        floats * size_of::<f32>() + self.decoder.bytes(self.encoder.frames() / 2) + TOKEN_BYTES * self.tokenizer.size()
    }

    fn encode(&mut self, pass: &mut Pass<'_>, samples: &[f32]) -> Result<Vec<f32>, Cancelled> {
        let features = self.features(&pass.lease, samples);
        self.encoder.forward(pass, &features)
    }

    fn decode(
        &self,
        pass: &mut Pass<'_>,
        encoded: &[f32],
        samples: usize,
        context: &mut Context<'_>,
    ) -> Result<Decoded, TranscribeError> {
        let markers = &self.markers;
        let mut sequence = Sequence::new(&self.decoder, pass, encoded)?;
        // With no prompt before it, which would sway both answers.
        let logits = sequence.logits(pass, &[markers.start])?;
        if probability(&logits, markers.no_speech) > NO_SPEECH {
            return Ok(Decoded::default());
        }
        let language = *context.language.get_or_insert_with(|| argmax(&logits[markers.languages.clone()]));
        let prefix = self.prefix(context.prompt, language);
        let search = Search {
            end: markers.end,
            suppressed: &self.suppressed,
            suppressed_first: &self.suppressed_first,
            room: self.decoder.context() - prefix.len(),
            seconds: samples as f32 / SECOND as f32,
        };
        search.run(|tokens| sequence.logits(pass, &[&prefix, tokens].concat()))
    }

    fn spelling(&self, token: u32) -> &[u8] {
        self.tokenizer.bytes(token)
    }
}

fn probability(logits: &[f32], token: u32) -> f32 {
    let own = logits[token as usize];
    logits.iter().map(|logit| (logit - own).exp()).sum::<f32>().recip()
}
