//! Takes a recording through a network, a window at a time.

use std::sync::Arc;
use std::time::Duration;

use promptd_gguf::Bytes;
use promptd_kernels::Pool;
use promptd_kernels::vector::all_finite;
use promptd_model::DeviceUsage;
use promptd_model::linear::{Linear, MatmulBackend};
use promptd_util::CancelToken;

use crate::activity::Activity;
use crate::network::{Context, Decoded, Network};
use crate::pass::Pass;
use crate::{Languages, Model, SAMPLE_RATE, SECOND, TranscribeError};

/// A window shorter than this is not halved, even if its words did not fit.
const SHORTEST_HALVED: usize = 4 * SECOND;

pub struct Recognizer {
    model: Model,
    pool: Arc<Pool>,
    linear: Linear,
}

/// What the caller knows about a recording.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// As [`Languages::find`] takes it. Without one Whisper detects it, and Parakeet always does.
    pub language: Option<&'a str>,
    /// Names and words to expect, of which Whisper reads the last 223 tokens. Parakeet takes none, and ignores it.
    pub prompt: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    /// With no space at its ends. Empty if nobody spoke.
    pub text: String,
    /// The one that was given or that Whisper detected, as one of [`Languages::codes`].
    pub language: Option<String>,
    /// The same text, by the windows that it was heard in.
    pub segments: Vec<Segment>,
    /// Where the encoder ran.
    pub usage: DeviceUsage,
}

/// Up to 30 seconds of a recording, which have some words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub start: Duration,
    pub end: Duration,
    pub text: String,
}

/// What a network makes of one window, for comparing it with a reference.
pub struct Trace {
    /// The encoder's output, frame by frame.
    pub encoded: Vec<f32>,
    pub tokens: Vec<u32>,
    pub usage: DeviceUsage,
}

impl Recognizer {
    pub(crate) fn new(model: Model, pool: Arc<Pool>) -> Self {
        Self { linear: Linear::new(model.widest_input), model, pool }
    }

    pub fn languages(&self) -> &Languages {
        &self.model.languages
    }

    /// Registers the encoder's weights with `backend`, which from now on gets the matmuls that it is ready for.
    pub fn use_backend(&mut self, mut backend: Box<dyn MatmulBackend>) {
        backend.register(&self.model.catalogue);
        self.linear.use_backend(backend);
    }

    /// Runs the network once, which reads its weights into memory and finds those that are not finite.
    pub fn warm(&mut self, cancel: &CancelToken) -> Result<(), TranscribeError> {
        self.trace(&[0.0; SECOND], Hints::default(), cancel).map(drop)
    }

    /// `samples` are mono at [`SAMPLE_RATE`], from -1 to 1, and of any length.
    ///
    /// It leases the pool at the priority of `cancel`. Between matmuls it yields the cores to other work, notices
    /// cancellation and counts a step. It never pauses for the end of a time slice.
    pub fn transcribe(
        &mut self,
        samples: &[f32],
        hints: Hints<'_>,
        cancel: &CancelToken,
    ) -> Result<Transcript, TranscribeError> {
        let mut context = self.context(hints)?;
        let ((text, segments), usage) =
            self.run(cancel, |network, pass| transcribe(network, pass, samples, &mut context))?;
        let language = context.language.map(|place| self.languages().codes()[place].clone());
        Ok(Transcript { text, language, segments, usage })
    }

    /// Takes as many `samples` as fit in a window through the network, whether or not they hold speech.
    pub fn trace(&mut self, samples: &[f32], hints: Hints<'_>, cancel: &CancelToken) -> Result<Trace, TranscribeError> {
        let mut context = self.context(hints)?;
        let samples = &samples[..samples.len().min(self.model.network.window())];
        let ((encoded, decoded), usage) =
            self.run(cancel, |network, pass| hear(network, pass, samples, &mut context))?;
        Ok(Trace { encoded, tokens: decoded.tokens, usage })
    }

    fn context<'a>(&self, hints: Hints<'a>) -> Result<Context<'a>, TranscribeError> {
        let language = self.languages().find(hints.language.unwrap_or_default())?;
        Ok(Context { language, prompt: hints.prompt.unwrap_or_default().trim() })
    }

    fn run<T>(
        &mut self,
        cancel: &CancelToken,
        work: impl FnOnce(&mut dyn Network, &mut Pass<'_>) -> Result<T, TranscribeError>,
    ) -> Result<(T, DeviceUsage), TranscribeError> {
        let result = work(&mut *self.model.network, &mut Pass::new(self.pool.lease(cancel)?, &mut self.linear));
        let usage = self.linear.take_usage();
        if !self.model.files.iter().all(Bytes::is_intact) {
            return Err(TranscribeError::FileChanged);
        }
        Ok((result?, usage))
    }
}

fn transcribe(
    network: &mut dyn Network,
    pass: &mut Pass<'_>,
    samples: &[f32],
    context: &mut Context<'_>,
) -> Result<(String, Vec<Segment>), TranscribeError> {
    let activity = Activity::detect(&mut pass.lease, samples)?;
    let mut windows = activity.windows(network.window());
    windows.reverse();
    let (mut whole, mut segments) = (String::new(), Vec::new());
    while let Some(window) = windows.pop() {
        let (_, decoded) = hear(network, pass, &samples[window.clone()], context)?;
        if decoded.is_cut_short && window.len() >= SHORTEST_HALVED {
            windows.extend(activity.halves(&window).into_iter().rev());
            continue;
        }
        let bytes = Vec::from_iter(decoded.tokens.iter().flat_map(|&token| network.spelling(token)).copied());
        let text = String::from_iter(bytes.utf8_chunks().map(|chunk| chunk.valid()));
        // A word brings its own space, in the languages that have one.
        if text.contains(char::is_alphanumeric) {
            whole += &text;
            let [start, end] = [window.start, window.end].map(|at| Duration::from_secs(at as u64) / SAMPLE_RATE);
            segments.push(Segment { start, end, text: text.trim().to_owned() });
        }
    }
    Ok((whole.trim().to_owned(), segments))
}

/// One window: the encoder's output, and the tokens.
fn hear(
    network: &mut dyn Network,
    pass: &mut Pass<'_>,
    samples: &[f32],
    context: &mut Context<'_>,
) -> Result<(Vec<f32>, Decoded), TranscribeError> {
    pass.begin_window();
    let encoded = network.encode(pass, samples)?;
    if !all_finite(&encoded) {
        return Err(TranscribeError::NotFinite);
    }
    let decoded = network.decode(pass, &encoded, samples.len(), context)?;
    Ok((encoded, decoded))
}
