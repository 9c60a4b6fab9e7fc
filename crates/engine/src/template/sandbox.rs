//! Runs a chat template in a child process.
//!
//! A template comes in a downloaded file, and can build a value so deep that dropping it overflows any stack. That
//! aborts a process, so it must not be the daemon's. The two exchange lines of JSON over a socket pair.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::RenderError;
use super::jinja::{Program, Source, Variables};

const ARGUMENT: &str = "--chat-template-sandbox";
/// Twice what the largest request takes when parsed.
const MAX_MEMORY_BYTES: u64 = 128 << 20;
/// Fuel ends any rendering long before this. It is for a child that has been stopped.
const PATIENCE: Duration = Duration::from_secs(30);

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// To be called first thing in `main`. In a child it serves the parent, and returns the exit code. Elsewhere it says
/// that this executable can be such a child; a program that never calls it, such as a test, renders in its own process.
pub fn init() -> Option<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        return Some(if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    IS_ENABLED.store(true, Ordering::Relaxed);
    None
}

pub enum Renderer {
    InProcess(Program),
    /// A child that has died is replaced at the next rendering.
    Sandboxed(Source, RefCell<Option<Sandbox>>),
}

impl Renderer {
    /// Fails with the reason why the template does not compile.
    pub fn new(source: Source) -> Result<Self, String> {
        match IS_ENABLED.load(Ordering::Relaxed).then(Sandbox::start) {
            Some(Ok(mut sandbox)) => {
                sandbox.compile(&source).unwrap_or_else(|_| Err("it runs out of stack or memory".into()))?;
                return Ok(Self::Sandboxed(source, RefCell::new(Some(sandbox))));
            }
            // As with no /proc, or under an emulator.
            Some(Err(error)) => warn!("cannot start a process for the chat template, so it runs in this one: {error}"),
            None => {}
        }
        Program::new(&source).map(Self::InProcess).map_err(|error| error.to_string())
    }

    pub fn render(&self, variables: Variables) -> Result<String, RenderError> {
        let (source, kept) = match self {
            Self::InProcess(program) => return program.render(variables),
            Self::Sandboxed(source, kept) => (source, kept),
        };
        let render = |mut sandbox: Sandbox| {
            let outcome = sandbox.channel.call(&variables).ok()?;
            kept.replace(Some(sandbox));
            Some(outcome)
        };
        let restart = || {
            let mut sandbox = Sandbox::start().ok()?;
            sandbox.compile(source).ok()?.ok()?;
            Some(sandbox)
        };
        // A child that was kept may have been killed since, through no fault of this conversation.
        kept.take().and_then(render).or_else(|| restart().and_then(render)).unwrap_or(Err(RenderError::Crashed))
    }
}

pub struct Sandbox {
    child: Child,
    channel: Channel,
}

impl Sandbox {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        // In a group of its own, Ctrl-C leaves it to finish the daemon's last request.
        let child = Command::new("/proc/self/exe")
            .arg0("promptd-jinja")
            .arg(ARGUMENT)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut sandbox = Self { child, channel: Channel(BufReader::new(ours)) };
        sandbox.channel.receive().map(|()| sandbox)
    }

    fn compile(&mut self, source: &Source) -> io::Result<Result<(), String>> {
        self.channel.call(source)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The child's side. It ends when the socket closes.
fn serve() -> io::Result<()> {
    prctl::set_name(c"promptd-jinja")?;
    // A core file would hold the conversation.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let memory = getrlimit(Resource::RLIMIT_DATA)?.0.min(MAX_MEMORY_BYTES);
    setrlimit(Resource::RLIMIT_DATA, memory, memory)?;

    let mut channel = Channel(BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()));
    channel.send(&())?;
    let program = Program::new(&channel.receive()?).map_err(|error| error.to_string());
    channel.send(&program.as_ref().map(drop))?;
    let Ok(program) = program else { return Ok(()) };
    loop {
        let outcome = program.render(channel.receive()?);
        channel.send(&outcome)?;
    }
}

struct Channel(BufReader<UnixStream>);

impl Channel {
    fn call<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.send(message)?;
        self.receive()
    }

    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let mut parser = serde_json::Deserializer::from_slice(&line);
        // A call's arguments may be nested as deeply as a request allows, and stand a few levels down here.
        parser.disable_recursion_limit();
        Ok(T::deserialize(&mut parser)?)
    }
}
