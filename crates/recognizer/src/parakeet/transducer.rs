//! Greedy decoding with a token-and-duration transducer (TDT). An LSTM predicts from the tokens so far, and a joint
//! network picks from that and one frame both the next token and how many frames to skip.

use promptd_kernels::convolution::relu;
use promptd_kernels::vector::{add, all_finite};
use promptd_kernels::{Cancelled, Matrix};
use promptd_model::native::{LoadError, ModelFile};

use crate::TranscribeError;
use crate::network::argmax;
use crate::pass::{Dense, MAX_WIDTH, Pass, Place};

const MAX_LSTM_LAYERS: usize = 16;
const MAX_DURATIONS: usize = 64;
const MAX_SYMBOLS: usize = 64;

pub struct Transducer {
    frame: Dense,
    embeddings: Matrix,
    /// For each layer, the weights on its input and on its own last output.
    lstm: Vec<[Dense; 2]>,
    prediction: Dense,
    /// Gives a logit for each token, and then one for each duration.
    head: Dense,
    blank: usize,
    durations: Vec<usize>,
    /// The most tokens at one frame.
    symbols: usize,
}

/// Of one LSTM layer.
#[derive(Clone)]
struct State {
    output: Vec<f32>,
    cell: Vec<f32>,
}

impl Transducer {
    pub fn load(file: &mut ModelFile<'_>, vocabulary: usize) -> Result<Self, LoadError> {
        let width = file.size("decoder.embedding_length", MAX_WIDTH)?;
        let blank = file.get("blank_token_id")?.unwrap_or(vocabulary);
        if blank >= vocabulary {
            return Err(file.bad_value("blank_token_id", blank, "one of the tokens"));
        }
        let durations: Vec<usize> = file.list("durations", MAX_DURATIONS)?;
        if durations.is_empty() {
            return Err(file.bad_value("durations", "empty", "a list of counts of frames"));
        }
        let layers = file.size("decoder.block_count", MAX_LSTM_LAYERS)?;
        let mut gates = |kind: &str, layer: usize| {
            let [weight, bias] = ["weight", "bias"].map(|part| format!("decoder.lstm.{part}_{kind}_l{layer}"));
            Dense::named(file, [&weight, &bias], [width, 4 * width], Place::Cpu)
        };
        let lstm = (0..layers).map(|layer| Ok([gates("ih", layer)?, gates("hh", layer)?]));
        Ok(Self {
            lstm: lstm.collect::<Result<_, LoadError>>()?,
            frame: Dense::load(file, "encoder_projector", [file.needs.width, width], Place::Any)?,
            embeddings: file.matrix("decoder.embedding.weight", &[width, vocabulary], 0..vocabulary)?,
            prediction: Dense::load(file, "decoder.decoder_projector", [width; 2], Place::Cpu)?,
            head: Dense::load(file, "joint.head", [width, vocabulary + durations.len()], Place::Cpu)?,
            blank,
            durations,
            symbols: file.size("max_symbols_per_step", MAX_SYMBOLS)?,
        })
    }

    pub fn floats(&self, frames: usize) -> usize {
        frames * self.frame.rows() + self.head.rows()
    }

    pub fn decode(&self, pass: &mut Pass<'_>, encoded: &[f32]) -> Result<Vec<u32>, TranscribeError> {
        let width = self.frame.rows();
        let frames = pass.projected(encoded, &self.frame)?;
        let mut frames = frames.chunks_exact(width);
        let mut states = vec![State { output: vec![0.0; width], cell: vec![0.0; width] }; self.lstm.len()];
        let mut prediction = self.predict(pass, self.blank, &mut states)?;
        let mut tokens = Vec::new();
        let (mut frame, mut symbols) = (frames.next(), 0);
        while let Some(values) = frame {
            let mut joint = values.to_vec();
            add(&mut joint, &prediction);
            relu(&mut joint);
            let logits = pass.projected(&joint, &self.head)?;
            if !all_finite(&logits) {
                return Err(TranscribeError::NotFinite);
            }
            let (token, duration) = logits.split_at(self.embeddings.rows());
            let (token, duration) = (argmax(token), self.durations[argmax(duration)]);
            if token != self.blank {
                tokens.push(token as u32);
                prediction = self.predict(pass, token, &mut states)?;
                symbols += 1;
            }
            if duration > 0 || token == self.blank || symbols == self.symbols {
                (frame, symbols) = (frames.nth(duration.saturating_sub(1)), 0);
            }
        }
        Ok(tokens)
    }

    fn predict(&self, pass: &mut Pass<'_>, token: usize, states: &mut [State]) -> Result<Vec<f32>, Cancelled> {
        let width = self.embeddings.columns();
        let mut input = vec![0.0; width];
        self.embeddings.read_row(token, &mut input);
        let sigmoid = |x: f32| (1.0 + (-x).exp()).recip();
        for ([on_input, on_output], State { output, cell }) in self.lstm.iter().zip(states) {
            let mut gates = pass.projected(&input, on_input)?;
            add(&mut gates, &pass.projected(output, on_output)?);
            for (at, (output, cell)) in output.iter_mut().zip(cell).enumerate() {
                let [admit, keep, new, show] = [0, 1, 2, 3].map(|gate| gates[gate * width + at]);
                *cell = sigmoid(keep) * *cell + sigmoid(admit) * new.tanh();
                *output = sigmoid(show) * cell.tanh();
            }
            input.copy_from_slice(output);
        }
        pass.projected(&input, &self.prediction)
    }
}
