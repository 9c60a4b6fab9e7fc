//! What a scheduler needs of a model: it starts a sequence for each task, and steps any set of them together.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use promptd_model::DeviceUsage;
use promptd_util::CancelToken;
use serde::{Deserialize, Serialize};

use crate::{
    Chunk, Completion, Embedding, Embeddings, Error, FinishReason, Logprob, ModelKind, Progress, Prompt, Reranking,
    Scores, Speech, ToolCall, Transcript, Transcription, Utterance,
};

/// As much as the main thread has, since chat templates and grammars recurse.
pub const STACK_BYTES: usize = 8 << 20;

/// What is set aside for each text's vector, which has at most 1,024 values in a model that suits a board.
const VECTOR_BYTES: usize = 4 << 10;

/// What a request asks a model to do.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Task {
    Chat(Prompt),
    Transcription(Transcription),
    Speech(Utterance),
    Embedding(Embedding),
    Reranking(Reranking),
}

impl Task {
    /// That of the models which can do it.
    pub fn kind(&self) -> ModelKind {
        match self {
            Self::Chat(_) => ModelKind::Chat,
            Self::Transcription(_) => ModelKind::Transcription,
            Self::Speech(_) => ModelKind::Voice,
            Self::Embedding(_) => ModelKind::Embedding,
            Self::Reranking(_) => ModelKind::Reranking,
        }
    }

    /// For a chat model, which is given no other task.
    pub fn prompt(&self) -> &Prompt {
        let Self::Chat(prompt) = self else { panic!("a chat model was given a task of another kind") };
        prompt
    }

    pub fn has_images(&self) -> bool {
        matches!(self, Self::Chat(prompt) if prompt.messages.iter().any(|message| !message.images.is_empty()))
    }

    /// The start of its output, as another model wrote it.
    pub(crate) fn begun(&self) -> &str {
        match self {
            Self::Chat(prompt) => &prompt.begun,
            _ => "",
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Chat(prompt) => prompt.bytes(),
            Self::Transcription(task) => task.recording.size() + task.prompt.as_ref().map_or(0, String::len),
            Self::Speech(utterance) => utterance.text.len(),
            Self::Embedding(task) => task.texts.iter().map(|text| text.len() + VECTOR_BYTES).sum(),
            Self::Reranking(task) => {
                task.documents.iter().chain([&task.query]).map(|it| size_of_val(it) + it.len()).sum()
            }
        }
    }
}

/// What a model made of a task of the same kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Output {
    Chat(Completion),
    Transcript(Transcript),
    Speech(Speech),
    #[serde(skip_deserializing)]
    Embeddings(Embeddings),
    #[serde(skip_deserializing)]
    Scores(Scores),
}

impl Output {
    /// Of a task that was cancelled before it began.
    pub fn cancelled(task: &Task) -> Self {
        let nothing = match task {
            Task::Chat(_) => Self::Chat(Completion::default()),
            Task::Transcription(_) => Self::Transcript(Transcript::default()),
            Task::Speech(_) => Self::Speech(Speech::default()),
            Task::Embedding(_) => Self::Embeddings(Embeddings::default()),
            Task::Reranking(_) => Self::Scores(Scores::default()),
        };
        nothing.into_cancelled()
    }

    /// Of a task that was cancelled when its output was ready. Nothing is left that a caller would act on.
    pub fn into_cancelled(self) -> Self {
        let finish_reason = FinishReason::Cancelled;
        match self {
            Self::Chat(completion) => Self::Chat(completion.into_cancelled()),
            Self::Transcript(transcript) => Self::Transcript(Transcript { finish_reason, ..transcript }),
            Self::Speech(speech) => Self::Speech(Speech { finish_reason, ..speech }),
            Self::Embeddings(made) => {
                Self::Embeddings(Embeddings { vectors: Vec::new(), reading: made.reading.into_cancelled() })
            }
            Self::Scores(made) => Self::Scores(Scores { scores: Vec::new(), reading: made.reading.into_cancelled() }),
        }
    }

    pub fn finish_reason(&self) -> FinishReason {
        match self {
            Self::Chat(completion) => completion.finish_reason,
            Self::Transcript(transcript) => transcript.finish_reason,
            Self::Speech(speech) => speech.finish_reason,
            Self::Embeddings(Embeddings { reading, .. }) | Self::Scores(Scores { reading, .. }) => {
                reading.finish_reason
            }
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Chat(completion) => &completion.text,
            Self::Transcript(transcript) => &transcript.text,
            Self::Speech(speech) => &speech.text,
            Self::Embeddings(_) | Self::Scores(_) => "",
        }
    }

    /// About the memory that it takes beside its own size.
    pub fn bytes(&self) -> usize {
        let more = match self {
            Self::Chat(made) => {
                let calls: usize = made.tool_calls.iter().map(ToolCall::bytes).sum();
                let logprobs: usize = made.logprobs.iter().map(Logprob::size).sum();
                made.thinking.as_ref().map_or(0, String::len) + calls + logprobs
            }
            // Its segments repeat its text.
            Self::Transcript(transcript) => transcript.text.len(),
            Self::Speech(speech) => speech.sound.pcm.len(),
            Self::Embeddings(made) => made.vectors.iter().map(|vector| size_of_val(&vector[..])).sum(),
            Self::Scores(made) => size_of_val(&made.scores[..]),
        };
        self.text().len() + more
    }

    /// The tokens that a model has read, if it is of a kind that counts them.
    pub fn prompt_tokens(&self) -> Option<usize> {
        match self {
            Self::Chat(completion) => Some(completion.prompt_tokens),
            Self::Embeddings(Embeddings { reading, .. }) | Self::Scores(Scores { reading, .. }) => {
                Some(reading.prompt_tokens)
            }
            Self::Transcript(_) | Self::Speech(_) => None,
        }
    }

    /// That of a transcript, if its model tells.
    pub fn language(&self) -> Option<&str> {
        if let Self::Transcript(transcript) = self { transcript.language.as_deref() } else { None }
    }

    /// If it is a chat's.
    pub fn completion(&self) -> Option<&Completion> {
        if let Self::Chat(completion) = self { Some(completion) } else { None }
    }

    /// For the output of a chat, which is never anything else.
    pub fn into_completion(self) -> Completion {
        let Self::Chat(completion) = self else { panic!("a chat had an output of another kind") };
        completion
    }
}

/// A task, and the terms on which it runs.
#[derive(Clone)]
pub struct Work {
    pub task: Arc<Task>,
    pub cancel: Arc<CancelToken>,
    /// Whether chunks reach the caller. If not, an engine is free to start again.
    pub is_streamed: bool,
}

/// An output, and where and how fast it was made. An attempt that was thrown away does not count.
#[derive(Clone, Debug)]
pub struct Finished {
    pub output: Output,
    pub usage: DeviceUsage,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub first_token: Option<Instant>,
    /// After the prompt's own pass, or 0 if there was no other.
    pub tokens_per_second: f64,
}

/// A task under way. It owns all of its state, such as its KV cache, its sampler and its grammar.
pub trait Sequence: Any {
    fn is_finished(&self) -> bool;

    /// The next piece of the output that is ready.
    fn next_chunk(&mut self) -> Option<Chunk>;

    fn progress(&self) -> Progress;

    /// Whether its last step found no memory for it, since the sequences before it hold that.
    fn lacks_memory(&self) -> bool {
        false
    }
}

/// For the engine that started it.
impl dyn Sequence {
    pub fn downcast<T: Sequence>(self: Box<Self>) -> T {
        *(self as Box<dyn Any>).downcast().expect("an engine is given only its own sequences")
    }

    pub fn downcast_mut<T: Sequence>(&mut self) -> &mut T {
        (self as &mut dyn Any).downcast_mut().expect("an engine is given only its own sequences")
    }
}

pub trait Engine {
    /// Runs no forward pass. A task that is refused gives a sequence that has finished already.
    fn start(&mut self, work: Work) -> Box<dyn Sequence>;

    /// Advances `sequences` together, by a token or by a short time slice.
    ///
    /// They are all that have been started, the most urgent first, since the earlier may take the later ones' memory.
    /// One that is preempted stands still, and stops within a layer if that happens during the step.
    fn step(&mut self, sequences: &mut [&mut dyn Sequence]);

    /// How many sequences it can advance together at present.
    fn max_parallel(&self) -> usize {
        usize::MAX
    }

    /// For a sequence that has finished. Cancelled work is an output too, with the text so far.
    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error>;

    /// Forgets all state that its sequences share, which a panic may have left half changed.
    fn reset(&mut self);

    /// Whether it can answer for a model that was asked about an image.
    fn takes_images(&self) -> bool {
        false
    }

    /// The configured paths that it does without, because of what their files hold.
    fn refused_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Writes the prompts that it has cached to the disk, as it is about to be unloaded.
    fn save(&mut self) {}

    /// Steps one task to its end.
    fn run(&mut self, work: Work, on_chunk: &mut dyn FnMut(Chunk)) -> Result<Finished, Error> {
        let sequence = self.start(work);
        self.run_on(sequence, on_chunk)
    }

    /// Steps the only sequence to its end.
    fn run_on(&mut self, mut sequence: Box<dyn Sequence>, on_chunk: &mut dyn FnMut(Chunk)) -> Result<Finished, Error> {
        loop {
            while let Some(chunk) = sequence.next_chunk() {
                on_chunk(chunk);
            }
            if sequence.is_finished() {
                return self.finish(sequence);
            }
            self.step(&mut [&mut *sequence]);
        }
    }
}
