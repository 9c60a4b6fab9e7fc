//! The daemon's side of the control socket.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use super::{ASK, RELOAD, Report, STATUS, Socket};
use crate::api::RequestMemory;
use crate::api::{Caller, Error, ErrorKind, Event, Id, MAX_REQUEST_BYTES, Refusal, Request};
use crate::scheduler::Scheduler;
use crate::transport::throttle::Throttle;
use crate::transport::{LinkStatus, Reloader, Stop};

const MAX_CLIENTS: usize = 128;
/// For a client to send its line.
const COMMAND_LIMIT: Duration = Duration::from_secs(10);
/// A failing `accept`, as when descriptors have run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(in crate::transport) async fn run(
    socket: Socket,
    scheduler: Scheduler,
    reloader: Reloader,
    links: watch::Receiver<Vec<LinkStatus>>,
    mut stop: Stop,
) {
    let mut clients = JoinSet::new();
    let mut failures = Throttle::default();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.requested() => break,
            Some(_) = clients.join_next() => continue,
            accepted = socket.listener.accept() => accepted,
        };
        let session = Session {
            scheduler: scheduler.clone(),
            reloader: reloader.clone(),
            links: links.clone(),
            stop: stop.clone(),
        };
        match accepted {
            Ok((stream, _)) if clients.len() < MAX_CLIENTS => {
                clients.spawn(session.serve(stream));
            }
            Ok((mut stream, _)) => {
                // One short line fits a new socket's buffer, so this does not wait for the client.
                let error = Error::new(ErrorKind::Busy, "The daemon has too many local clients.");
                let _ = session.refuse(&mut stream, &Id::random(), error).await;
            }
            Err(error) => {
                if failures.allows() {
                    warn!("control socket: cannot accept a client: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    while clients.join_next().await.is_some() {}
}

struct Session {
    scheduler: Scheduler,
    reloader: Reloader,
    links: watch::Receiver<Vec<LinkStatus>>,
    stop: Stop,
}

impl Session {
    /// An error means that the client has gone, which concerns nobody else.
    async fn serve(mut self, mut stream: UnixStream) -> io::Result<()> {
        let caller = Caller::User(stream.peer_cred()?.uid());
        let (reader, mut writer) = stream.split();
        let mut reader = BufReader::new(reader);
        let line = tokio::select! {
            read = tokio::time::timeout(COMMAND_LIMIT, read_line(&mut reader, self.scheduler.memory())) => read??,
            () = self.stop.requested() => return Ok(()),
        };

        let answer = async {
            match line.map_or_else(Command::refused, |line| Command::parse(&line, self.scheduler.memory())) {
                Command::Ask(request) => self.ask(request.sent_by(caller), &mut writer).await,
                Command::Status => self.report(&mut writer).await,
                Command::Reload => {
                    write_line(&mut writer, serde_json::to_string(&self.reloader.reload().await.err())?).await
                }
                Command::Refused(id, error) => self.refuse(&mut writer, &id, error).await,
            }
        };
        let mut sink = tokio::io::sink();
        // Reading ends when the client hangs up. That drops the answer's ticket, which cancels the request.
        tokio::select! {
            biased;
            answered = answer => answered,
            read = tokio::io::copy(&mut reader, &mut sink) => read.map(drop),
        }
    }

    async fn ask(&self, request: Request, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let id = request.id.clone();
        let mut ticket = self.scheduler.submit(request);
        while let Some(event) = ticket.next().await {
            write_line(writer, event.to_json(&id, &self.node(), ticket.deadline())).await?;
        }
        Ok(())
    }

    async fn report(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut status = self.scheduler.status();
        loop {
            let (models, transports) = (status.borrow_and_update().clone(), self.links.borrow_and_update().clone());
            let report = Report::new(&self.scheduler, models, transports);
            write_line(writer, serde_json::to_string(&report)?).await?;
            tokio::select! {
                Ok(()) = status.changed() => {}
                Ok(()) = self.links.changed() => {}
                () = self.stop.requested() => return Ok(()),
            }
        }
    }

    async fn refuse(&self, writer: &mut (impl AsyncWrite + Unpin), id: &Id, error: Error) -> io::Result<()> {
        write_line(writer, Event::Done(Err(error)).to_json(id, &self.node(), None)).await
    }

    fn node(&self) -> String {
        self.scheduler.status().borrow().node.clone()
    }
}

/// What a client's line asks for. It keeps none of the line, which can be large.
enum Command {
    Ask(Box<Request>),
    Status,
    Reload,
    Refused(Id, Error),
}

impl Command {
    fn parse(line: &[u8], memory: &RequestMemory) -> Self {
        if let Some(payload) = line.strip_prefix(ASK.as_bytes()) {
            match Request::parse_within(payload, |bytes| memory.make_room_to_parse(bytes)) {
                Ok(request) => Self::Ask(Box::new(request)),
                Err(Refusal { id, error, .. }) => Self::Refused(id, error),
            }
        } else if line == STATUS.as_bytes() {
            Self::Status
        } else if line == RELOAD.as_bytes() {
            Self::Reload
        } else {
            Self::refused(Error::new(ErrorKind::BadRequest, "The daemon does not know that command."))
        }
    }

    fn refused(error: Error) -> Self {
        Self::Refused(Id::random(), error)
    }
}

/// A line without its newline, or else the refusal for want of memory.
async fn read_line(reader: impl AsyncBufRead + Unpin, memory: &RequestMemory) -> io::Result<Result<Vec<u8>, Error>> {
    // One byte more than a request may have, which is its newline or else earns it `too_large`.
    let mut reader = reader.take((ASK.len() + MAX_REQUEST_BYTES + 1) as u64);
    let mut upload = memory.begin_upload();
    loop {
        let buffered = reader.fill_buf().await?;
        let newline = buffered.iter().position(|byte| *byte == b'\n');
        let length = newline.unwrap_or(buffered.len());
        if let Err(error) = upload.append(&buffered[..length]) {
            return Ok(Err(error));
        }
        if newline.is_some() || length == 0 {
            return Ok(upload.finish());
        }
        reader.consume(length);
    }
}

async fn write_line(writer: &mut (impl AsyncWrite + Unpin), mut line: String) -> io::Result<()> {
    line.push('\n');
    writer.write_all(line.as_bytes()).await
}
