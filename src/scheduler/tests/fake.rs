//! A scheduler whose models do what each prompt tells them, at the test's pace.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, io, thread};

use promptd_board::Board;
use promptd_engine::{Engine, Finished, Progress, Sequence, Stage, Timing, Work};
use promptd_model::DeviceUsage;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::api::{
    Chunk, Completion, Error, ErrorKind, Event, FinishReason, Id, Message, Output, Prompt, Reply, Request, Role, Task,
};
use crate::config::Config;
use crate::loader::{Files, LoadedModel, Loader, Source, Suspects};
use crate::scheduler::{Scheduler, Ticket};

/// What a model that is held up is to do next.
pub enum Cue {
    /// Finish a layer, and stay held up.
    Step,
    Go,
    /// Only while loading.
    Fail,
    Panic,
}

#[derive(Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a test sees only a few")]
pub enum Seen {
    Began(Box<Prompt>),
    Holding,
    Reset,
}

struct FakeSource(Mutex<Vec<Loader>>);

impl Source for FakeSource {
    fn undisturbed(&self, _: &Config, unchanged: Vec<String>) -> Vec<String> {
        unchanged
    }

    fn loaders(&self, _: &Config, _: &Board, _: &[String]) -> io::Result<Vec<Loader>> {
        Ok(std::mem::take(&mut self.0.lock().unwrap()))
    }
}

pub struct Rig {
    pub scheduler: Scheduler,
    cues: Vec<mpsc::Sender<Cue>>,
    seen: UnboundedReceiver<Seen>,
}

impl Rig {
    /// `models` are the rest of a `[[model]]` table each, and are named `m0`, `m1` and so on. Each waits for a cue
    /// before it loads, and runs one request at a time unless it sets `parallel`.
    pub fn loading(top: &str, models: &[&str]) -> Self {
        let table = |(n, keys): (usize, &&str)| {
            let parallel = if keys.contains("parallel") { "" } else { "parallel = 1" };
            format!("\n[[model]]\nname = \"m{n}\"\npath = \"/m{n}.gguf\"\n{parallel}\n{keys}")
        };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("promptd.toml");
        fs::write(&path, models.iter().enumerate().map(table).fold(top.to_owned(), |all, one| all + &one)).unwrap();
        let config = Config::load(Some(&path)).unwrap();

        let (sender, seen) = unbounded_channel();
        let (cues, loaders): (_, Vec<_>) = (models.iter().map(|_| mpsc::channel()))
            .map(|(cue, cues)| (cue, Fake { cues, seen: sender.clone() }.loader()))
            .unzip();
        let board = Board::probe(&promptd_board::Settings::AUTO).unwrap();
        let source = Arc::new(FakeSource(Mutex::new(loaders)));
        Self { scheduler: Scheduler::with_source(&config, &board, source).unwrap(), cues, seen }
    }

    pub async fn ready(top: &str, models: &[&str]) -> Self {
        let rig = Self::loading(top, models);
        (0..models.len()).for_each(|model| rig.cue(model, Cue::Go));
        rig.scheduler.status().wait_for(|status| status.ready && !status.is_loading()).await.unwrap();
        rig
    }

    pub fn cue(&self, model: usize, cue: Cue) {
        self.cues[model].send(cue).unwrap();
    }

    pub fn ask(&self, text: &str) -> Ticket {
        self.scheduler.submit(request(text))
    }

    /// Spins, because the paused clock would jump to the next deadline if this task slept.
    pub fn wait_until_held(&mut self) {
        while self.seen.try_recv() != Ok(Seen::Holding) {
            thread::yield_now();
        }
    }

    /// What the models did since the last look.
    pub fn seen(&mut self) -> Vec<Seen> {
        std::iter::from_fn(|| self.seen.try_recv().ok()).collect()
    }

    /// The prompts that reached a model since the last look.
    pub fn computed(&mut self) -> Vec<String> {
        let text = |seen| if let Seen::Began(mut prompt) = seen { prompt.messages.pop() } else { None };
        self.seen().into_iter().filter_map(text).map(|message| message.content).collect()
    }
}

pub fn request(text: &str) -> Request {
    let task = Task::Chat(Prompt { messages: vec![Message::new(Role::User, text)], ..Prompt::default() });
    Request { id: Id::Text("id".into()), has_own_id: true, ..Request::new(task) }
}

/// Reads a ticket to its end, and checks that it holds numbered chunks and then exactly one `Done`.
pub async fn read(mut ticket: Ticket) -> (Vec<String>, Result<Reply, Error>) {
    let mut chunks = Vec::new();
    loop {
        match ticket.next().await.expect("no final message") {
            Event::Chunk { seq, chunk } => {
                assert_eq!(seq as usize, chunks.len());
                chunks.push(chunk.text);
            }
            Event::Audio { .. } => panic!("nobody asked for speech"),
            Event::Done(outcome) => {
                assert_eq!(ticket.next().await, None);
                return (chunks, outcome);
            }
        }
    }
}

pub async fn answer(ticket: Ticket) -> (String, FinishReason) {
    let completion = read(ticket).await.1.unwrap().output.into_completion();
    (completion.text, completion.finish_reason)
}

pub async fn error(ticket: Ticket) -> Error {
    read(ticket).await.1.unwrap_err()
}

/// Says the prompt's words back, a token each. At `HOLD` it waits for a cue, deaf to cancellation as a stuck device
/// would be. At `LOOP` it stays, a step after another, until it is cancelled. At `PANIC` it panics, and at `REFUSE` it returns an error.
struct Fake {
    cues: mpsc::Receiver<Cue>,
    seen: UnboundedSender<Seen>,
}

impl Fake {
    fn loader(self) -> Loader {
        let mut unloaded = Some(self);
        Box::new(move |_| {
            let fake = unloaded.take().expect("its files never change");
            match fake.cues.recv() {
                Ok(Cue::Go) => Ok(LoadedModel {
                    engine: Box::new(fake),
                    context: 100,
                    info: None,
                    degraded: None,
                    is_displaced: false,
                    monitor: None,
                    files: Files::default(),
                    suspects: Suspects::default(),
                }),
                Ok(Cue::Panic) => panic!("on cue"),
                _ => Err("/m.gguf: it is truncated".to_owned()),
            }
        })
    }

    fn note(&self, seen: Seen) {
        self.seen.send(seen).ok();
    }
}

struct Words {
    work: Work,
    unsaid: VecDeque<String>,
    chunk: Option<String>,
    text: Result<String, Error>,
}

impl Sequence for Words {
    fn progress(&self) -> Progress {
        Stage::Decode.into()
    }

    fn is_finished(&self) -> bool {
        self.unsaid.is_empty() || self.text.is_err() || self.work.cancel.is_cancelled()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunk.take().map(Chunk::text)
    }
}

impl Engine for Fake {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let prompt = work.task.prompt();
        self.note(Seen::Began(Box::new(prompt.clone())));
        let unsaid = prompt.messages.last().unwrap().content.split_inclusive(' ').map(String::from).collect();
        Box::new(Words { work, unsaid, chunk: None, text: Ok(String::new()) })
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        for sequence in sequences {
            let words: &mut Words = sequence.downcast_mut();
            if words.is_finished() || words.work.cancel.is_preempted() {
                continue;
            }
            let word = words.unsaid.pop_front().unwrap();
            match word.trim() {
                "LOOP" => {
                    words.unsaid.push_front(word);
                    thread::yield_now();
                }
                "PANIC" => panic!("on cue"),
                "REFUSE" => words.text = Err(Error::new(ErrorKind::ContextOverflow, "Too long.")),
                "HOLD" => {
                    self.note(Seen::Holding);
                    while let Ok(Cue::Step) = self.cues.recv() {
                        words.work.cancel.step();
                        self.note(Seen::Holding);
                    }
                }
                _ => {
                    words.text.as_mut().unwrap().push_str(&word);
                    words.chunk = Some(word);
                }
            }
        }
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        let Words { work, text, .. } = sequence.downcast();
        let completion = Completion {
            text: text?,
            finish_reason: if work.cancel.is_cancelled() { FinishReason::Cancelled } else { FinishReason::Stop },
            prompt_tokens: 1,
            completion_tokens: 1,
            ..Completion::default()
        };
        let timing = Timing { first_token: Some(tokio::time::Instant::now().into_std()), tokens_per_second: 0.0 };
        Ok(Finished { output: Output::Chat(completion), usage: DeviceUsage::default(), timing })
    }

    fn reset(&mut self) {
        self.note(Seen::Reset);
    }
}
