//! The command line's side of the control socket. It blocks, and needs no runtime.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::{ASK, RELOAD, Report, SOCKET_NAME, STATUS};
use crate::api::{self, Event};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the daemon is not running: nothing listens on {}", list(.0))]
    NotRunning(Vec<PathBuf>),
    #[error("no permission to use {}; run as root, or join the daemon's group", .0.display())]
    Forbidden(PathBuf),
    #[error("cannot connect to {}: {error}", path.display())]
    Connect { path: PathBuf, error: io::Error },
    #[error("the daemon closed the connection")]
    Closed,
    #[error("the daemon does not answer")]
    Silent,
    #[error("cannot read the daemon's reply; restart it if promptd was upgraded")]
    Garbled,
    #[error(transparent)]
    Refused(api::Error),
    #[error("cannot talk to the daemon: {0}")]
    Io(io::Error),
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Silent,
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" or ")
}

/// One connection, good for one command.
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Sends a request, whose events then come from [`Self::next_event`].
    pub fn ask(socket_dirs: &[PathBuf], request: &Value) -> Result<Self, ClientError> {
        Self::send(socket_dirs, &format!("{ASK}{request}\n"))
    }

    /// Asks for reports, which then come from [`Self::next_report`].
    pub fn watch_status(socket_dirs: &[PathBuf]) -> Result<Self, ClientError> {
        Self::send(socket_dirs, &format!("{STATUS}\n"))
    }

    /// Returns when the new configuration's models have loaded.
    pub fn reload(socket_dirs: &[PathBuf]) -> Result<(), ClientError> {
        let line = Self::send(socket_dirs, &format!("{RELOAD}\n"))?.read_line()?;
        let error: Option<api::Error> = serde_json::from_str(&line).map_err(|_| ClientError::Garbled)?;
        error.map_or(Ok(()), |error| Err(ClientError::Refused(error)))
    }

    pub fn next_event(&mut self) -> Result<Event, ClientError> {
        Event::from_json(&self.read_line()?).map_err(|_| ClientError::Garbled)
    }

    /// The first comes at once, and each later one when something has changed.
    pub fn next_report(&mut self, limit: Duration) -> Result<Report, ClientError> {
        // A socket's timeout cannot be zero.
        self.0.get_ref().set_read_timeout(Some(limit.max(Duration::from_millis(1))))?;
        let line = self.read_line()?;
        serde_json::from_str(&line).map_err(|_| match Event::from_json(&line) {
            Ok(Event::Done(Err(error))) => ClientError::Refused(error),
            _ => ClientError::Garbled,
        })
    }

    fn send(socket_dirs: &[PathBuf], line: &str) -> Result<Self, ClientError> {
        let mut stream = connect(socket_dirs)?;
        match stream.write_all(line.as_bytes()).map_err(ClientError::from) {
            // A daemon that hangs up early has left its reason to be read.
            Ok(()) | Err(ClientError::Closed) => Ok(Self(BufReader::new(stream))),
            Err(error) => Err(error),
        }
    }

    fn read_line(&mut self) -> Result<String, ClientError> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(ClientError::Closed) }
    }
}

fn connect(socket_dirs: &[PathBuf]) -> Result<UnixStream, ClientError> {
    let paths: Vec<_> = socket_dirs.iter().map(|dir| dir.join(SOCKET_NAME)).collect();
    for path in &paths {
        match UnixStream::connect(path) {
            Ok(stream) => return Ok(stream),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {}
                ErrorKind::PermissionDenied => return Err(ClientError::Forbidden(path.clone())),
                _ => return Err(ClientError::Connect { path: path.clone(), error }),
            },
        }
    }
    Err(ClientError::NotRunning(paths))
}
