//! Wyoming, the protocol of Home Assistant's voice services: speech to text and text to speech over TCP.
//!
//! Bytes go through `frame` to become `event`s. A `session` decides what each means, and this joins it to its socket.

mod discovery;
mod event;
mod frame;
mod info;
mod session;

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

use self::discovery::Announcement;
use self::frame::Decoder;
use self::session::Session;
use super::Stop;
use super::tcp::{Connection, Links, Server, linger};
use crate::api::{Error, ErrorKind};
use crate::config::Wyoming;
use crate::scheduler::Scheduler;

impl Server for Wyoming {
    const NAME: &'static str = "wyoming";
    const TOO_MANY: &'static str = "{\"type\":\"error\",\"data\":\
        {\"text\":\"The server has too many connections; try again shortly.\",\"code\":\"busy\"}}\n";

    fn address(&self) -> SocketAddr {
        self.listen
    }

    fn start(self, scheduler: Scheduler, _: Links) -> impl Fn(TcpStream, SocketAddr, Stop) -> Connection + Send {
        let node = scheduler.status().borrow().node.clone();
        let announcement = self.discovery.then(|| Announcement::start(&node, self.listen));
        move |stream, _, stop| {
            let _lasts_as_long = &announcement;
            Box::pin(serve(stream, Session::new(scheduler.clone()), stop))
        }
    }
}

/// It reads all the while, to answer `describe` and to see a client hang up. That drops the session, and its work.
async fn serve(mut stream: TcpStream, mut session: Session, mut stop: Stop) -> io::Result<()> {
    let mut decoder = Decoder::default();
    let mut active_at = Instant::now();
    let fault = loop {
        if let Err(fault) = session.take_from(&mut decoder) {
            break fault;
        }
        if session.has_output() {
            stream.write_all(&session.take_output()).await?;
            active_at = Instant::now();
            continue;
        }
        let patience = session.patience();
        let is_idle = session.is_idle();
        let room = decoder.room();
        tokio::select! {
            () = session.advance() => {}
            Some(read) = async { Some(stream.read_buf(room?).await) } => match read? {
                0 => return Ok(()),
                _ => active_at = Instant::now(),
            },
            Some(()) = async { sleep_until(active_at + patience?).await; Some(()) } => {
                break Error::new(ErrorKind::Timeout, "The client has sent nothing for too long.");
            }
            () = stop.requested(), if is_idle => return Ok(()),
        }
    };
    session.report(&fault);
    stream.write_all(&session.take_output()).await?;
    drop(session);
    linger(stream).await
}

/// Whether some bytes, however they are cut, are read as the same events, and whether they held any.
#[cfg(any(test, feature = "fuzzing"))]
pub fn events_in(bytes: &[u8]) -> bool {
    let read = |step: usize| {
        let (mut decoder, mut events, mut audio) = (Decoder::default(), Vec::new(), Vec::new());
        for piece in bytes.chunks(step) {
            decoder.room().expect("all that is whole has been taken").extend_from_slice(piece);
            while let Some(piece) = decoder.next().transpose() {
                match piece {
                    Ok(frame::Piece::Head(head)) => events.push(event::Inbound::read(head)),
                    Ok(frame::Piece::Payload(payload)) => audio.extend(payload),
                    Err(error) => return (events, audio, Some(error)),
                }
            }
        }
        (events, audio, None)
    };
    let whole = read(4096);
    assert_eq!(read(1 + bytes.len() % 7), whole);
    whole.0.iter().any(Result::is_ok)
}
