//! The daemon's side of the control socket.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use super::{ASK, RELOAD, Report, STATUS, Socket};
use crate::api::{Error, ErrorKind, Event, Id, MAX_REQUEST_BYTES, Refusal, Request};
use crate::service::Service;
use crate::transport::throttle::Throttle;
use crate::transport::{LinkStatus, Reloader, Stop};

const MAX_CLIENTS: usize = 128;
/// For a client to send its line.
const COMMAND_LIMIT: Duration = Duration::from_secs(10);
/// A failing `accept`, as when descriptors have run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(in crate::transport) async fn run(
    socket: Socket,
    service: Service,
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
        let session =
            Session { service: service.clone(), reloader: reloader.clone(), links: links.clone(), stop: stop.clone() };
        match accepted {
            Ok((stream, _)) if clients.len() < MAX_CLIENTS => {
                clients.spawn(session.serve(stream));
            }
            Ok((mut stream, _)) => {
                // One short line fits a new socket's buffer, so this does not wait for the client.
                let _ = session.refuse(&mut stream, ErrorKind::Busy, "The daemon has too many local clients.").await;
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
    service: Service,
    reloader: Reloader,
    links: watch::Receiver<Vec<LinkStatus>>,
    stop: Stop,
}

impl Session {
    /// An error means that the client has gone, which concerns nobody else.
    async fn serve(mut self, mut stream: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = stream.split();
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        // One byte more than a request may have, which is its newline or else earns it `too_large`.
        let mut bounded = (&mut reader).take((ASK.len() + MAX_REQUEST_BYTES + 1) as u64);
        tokio::select! {
            read = tokio::time::timeout(COMMAND_LIMIT, bounded.read_until(b'\n', &mut line)) => read??,
            () = self.stop.requested() => return Ok(()),
        };
        let line = line.strip_suffix(b"\n").unwrap_or(&line);

        let answer = async {
            if let Some(payload) = line.strip_prefix(ASK.as_bytes()) {
                self.ask(payload, &mut writer).await
            } else if line == STATUS.as_bytes() {
                self.report(&mut writer).await
            } else if line == RELOAD.as_bytes() {
                write_line(&mut writer, serde_json::to_string(&self.reloader.reload().await.err())?).await
            } else {
                self.refuse(&mut writer, ErrorKind::BadRequest, "The daemon does not know that command.").await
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

    async fn ask(&self, payload: &[u8], writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let request = match Request::parse(payload) {
            Ok(request) => request,
            Err(Refusal { id, error, .. }) => return self.send(writer, &id, &Event::Done(Err(error))).await,
        };
        let (id, mut ticket) = (request.id.clone(), self.service.submit(request));
        while let Some(event) = ticket.next().await {
            self.send(writer, &id, &event).await?;
        }
        Ok(())
    }

    async fn report(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut status = self.service.status();
        loop {
            let report = Report {
                status: status.borrow_and_update().clone(),
                transports: self.links.borrow_and_update().clone(),
            };
            write_line(writer, serde_json::to_string(&report)?).await?;
            tokio::select! {
                Ok(()) = status.changed() => {}
                Ok(()) = self.links.changed() => {}
                () = self.stop.requested() => return Ok(()),
            }
        }
    }

    async fn refuse(&self, writer: &mut (impl AsyncWrite + Unpin), kind: ErrorKind, message: &str) -> io::Result<()> {
        self.send(writer, &Id::random(), &Event::Done(Err(Error::new(kind, message)))).await
    }

    async fn send(&self, writer: &mut (impl AsyncWrite + Unpin), id: &Id, event: &Event) -> io::Result<()> {
        let json = event.to_json(id, &self.service.status().borrow().node);
        write_line(writer, json).await
    }
}

async fn write_line(writer: &mut (impl AsyncWrite + Unpin), mut line: String) -> io::Result<()> {
    line.push('\n');
    writer.write_all(line.as_bytes()).await
}
