//! `promptd run`: generates in this process, for one prompt or as a chat with a line for each turn.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::{process, thread};

use anyhow::{Context, ensure};
use nix::sys::signal::{SigSet, Signal};
use promptd_engine::sampling::TEMPERATURES;
use promptd_engine::{Engine, Work};
use promptd_image::Image;
use promptd_util::{CancelToken, lock};
use tracing::{error, warn};

use super::{Global, image, model};
use crate::api::{FinishReason, MAX_TEXT_BYTES, Message, ModelKind, Options, Prompt, Role, Task};
use crate::config::Defaults;
use crate::scheduler::with_defaults;

/// Past this, a chat's oldest turns go.
const MAX_HISTORY_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, an Axera folder, or a name in the configuration or the store
    model: String,
    /// What to ask; without it, each line of stdin is a turn of a chat
    #[arg(value_parser = prompt)]
    prompt: Option<String>,
    /// An image to show with the prompt, or with the first turn; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// From 0, which always takes the likeliest token, to 2
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f32>,
    /// The longest answer
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
}

fn prompt(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

fn temperature(text: &str) -> Result<f32, String> {
    let valid = text.parse().ok().filter(|temperature| TEMPERATURES.contains(temperature));
    valid.ok_or_else(|| format!("it must be a number from {} to {}", TEMPERATURES.start(), TEMPERATURES.end()))
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let is_interactive = args.prompt.is_none() && io::stdin().is_terminal();
    let interrupt = Interrupt::default();
    if is_interactive {
        interrupt.listen()?;
    }
    let images = image::read_all(&args.image)?;
    let (engine, defaults) = model::engine(global, &args.model, ModelKind::Chat)?;
    let max_tokens = args.max_tokens.map(|tokens| tokens as usize);
    let options = Options { temperature: args.temperature, max_tokens, ..Options::default() };
    let mut conversation = Conversation { engine, defaults, options, history: VecDeque::new(), images, interrupt };
    if let Some(prompt) = args.prompt {
        return conversation.say(prompt);
    }

    if is_interactive {
        writeln!(io::stderr(), "Ctrl-C stops an answer, and Ctrl-D leaves.")?;
    }
    while let Some(line) = read_line(is_interactive)? {
        match conversation.say(line) {
            // A person can try again, but a script would pair each later answer with the wrong line.
            Err(refusal) if is_interactive && !refusal.is::<io::Error>() => error!("{refusal}"),
            outcome => outcome?,
        }
    }
    Ok(())
}

/// The next line of stdin that is not blank.
fn read_line(is_interactive: bool) -> anyhow::Result<Option<String>> {
    loop {
        if is_interactive {
            write!(io::stderr(), "> ")?;
        }
        let mut line = Vec::new();
        if io::stdin().lock().take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        ensure!(line.len() <= MAX_TEXT_BYTES, "a line of stdin is longer than the limit of {MAX_TEXT_BYTES} bytes");
        match str::from_utf8(&line).context("stdin is not UTF-8 text")?.trim_start_matches('\u{feff}').trim() {
            "" => {}
            line => return Ok(Some(line.to_owned())),
        }
    }
}

struct Conversation {
    engine: Box<dyn Engine>,
    defaults: Defaults,
    options: Options,
    history: VecDeque<[Message; 2]>,
    /// For the next turn.
    images: Vec<Image>,
    interrupt: Interrupt,
}

impl Conversation {
    /// Streams the answer to stdout. A turn that fails is not remembered.
    fn say(&mut self, text: String) -> anyhow::Result<()> {
        let mut question = Message::new(Role::User, text);
        question.prepend_images(std::mem::take(&mut self.images));
        let messages = self.history.iter().flatten().chain([&question]).cloned().collect();
        let prompt =
            with_defaults(Prompt { messages, options: self.options.clone(), ..Prompt::default() }, &self.defaults);

        let cancel = self.interrupt.token();
        let mut out = io::stdout().lock();
        let mut written = Ok(());
        let work = Work { task: Arc::new(Task::Chat(prompt)), cancel: cancel.clone(), is_streamed: true };
        let finished = self.engine.run(work, &mut |piece| {
            if let Err(error) = out.write_all(piece.text.as_bytes()).and_then(|()| out.flush()) {
                written = Err(error);
                cancel.cancel();
            }
        })?;
        let completion = finished.output.into_completion();
        written?;
        writeln!(out)?;
        match completion.finish_reason {
            FinishReason::Length => warn!("the answer was cut off after {} tokens", completion.completion_tokens),
            FinishReason::Repetition => warn!("the answer was cut off because it kept repeating itself"),
            FinishReason::Stop | FinishReason::ToolCalls | FinishReason::Cancelled => {}
        }

        // Turns that did not fit this time are kept: a shorter line may leave room for them.
        self.history.push_back([question, Message::new(Role::Assistant, completion.text)]);
        while self.history.iter().flatten().map(Message::bytes).sum::<usize>() > MAX_HISTORY_BYTES {
            self.history.pop_front();
        }
        Ok(())
    }
}

/// Makes Ctrl-C stop the answer that is being written. When there is none, it ends the program as usual.
#[derive(Default)]
struct Interrupt(Arc<Mutex<Weak<CancelToken>>>);

impl Interrupt {
    /// Must come before any other thread starts, so that they all inherit the blocked signal.
    fn listen(&self) -> io::Result<()> {
        let signals = SigSet::from(Signal::SIGINT);
        let current = self.0.clone();
        signals.thread_block()?;
        let listen = move || {
            while signals.wait().is_ok() {
                match lock(&current).upgrade() {
                    Some(cancel) if !cancel.is_cancelled() => cancel.cancel(),
                    _ => process::exit(128 + Signal::SIGINT as i32),
                }
            }
        };
        thread::Builder::new().spawn(listen).map(drop)
    }

    fn token(&self) -> Arc<CancelToken> {
        let cancel = Arc::default();
        *lock(&self.0) = Arc::downgrade(&cancel);
        cancel
    }
}
