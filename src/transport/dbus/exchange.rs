//! Runs one accepted request, and sends its events as a reply or as signals.

use std::sync::Arc;

use serde::Serialize;
use tokio::time::Instant;
use zbus::{Connection, DynamicType, OwnedObjectPath, Variant};

use super::calls::Call;
use super::details::{self, Details, without_nul};
use super::error::BusError;
use super::reply::Responder;
use super::{REQUEST_INTERFACE, bus};
use crate::api::Reservation;
use crate::api::{Deadline, Error, ErrorKind, Event, Id, MAX_REQUEST_BYTES, Request, Sound};
use crate::scheduler::Scheduler;

/// A request that waits for the bus to say who sent it.
pub struct Accepted {
    request: Request,
    received: Instant,
    room: Reservation,
}

impl Accepted {
    pub fn new(request: Request, scheduler: &Scheduler) -> Result<Self, Error> {
        Ok(Self { room: scheduler.reserve_for(&request)?, request, received: Instant::now() })
    }
}

/// All the spoken sentences of an answer, for a reply to carry.
struct Speech {
    sound: Sound,
    room: Reservation,
}

impl Speech {
    fn append(&mut self, next: Sound, scheduler: &Scheduler) -> Result<(), Error> {
        let bytes = self.sound.pcm.len() + next.pcm.len();
        if bytes > MAX_REQUEST_BYTES {
            let message =
                format!("The speech is larger than the {MAX_REQUEST_BYTES} bytes that Ask returns; use Start.");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        self.room.resize(0);
        self.room = scheduler.memory().reserve(bytes)?;
        self.sound.pcm.extend(next.pcm);
        self.sound.rate = next.rate;
        Ok(())
    }
}

pub struct Exchange {
    connection: Connection,
    scheduler: Scheduler,
    id: Id,
    deadline: Option<Deadline>,
}

impl Exchange {
    pub fn new(connection: &Connection, scheduler: &Scheduler, request: &Request) -> Self {
        let deadline = Deadline::of(request);
        Self { connection: connection.clone(), scheduler: scheduler.clone(), id: request.id.clone(), deadline }
    }

    /// For `Ask`, and without the details for `Prompt`.
    pub async fn reply(self, call: Arc<Call>, accepted: Accepted, responder: Responder, with_details: bool) {
        let mut speech = Speech { sound: Sound::default(), room: self.scheduler.memory().empty_reservation() };
        match self.run(&call, accepted, Some(&mut speech)).await {
            Event::Done(Err(error)) => responder.fail(BusError::from(error)).await,
            answer if with_details => {
                let (text, mut details) = self.text_and_details(&answer);
                if !speech.sound.pcm.is_empty() {
                    details
                        .extend(Variant::from(speech.sound.to_wav()).try_into_owned().map(|wav| ("audio".into(), wav)));
                }
                responder.send(Ok::<_, BusError>((text, details))).await;
            }
            answer => responder.send(Ok::<_, BusError>(self.text_and_details(&answer).0)).await,
        }
    }

    /// For `Start`, whose refusals are signals too.
    pub async fn signal(self, call: Arc<Call>, path: OwnedObjectPath, accepted: Result<Accepted, Error>) {
        let end = match accepted {
            Ok(accepted) => self.run(&call, accepted, None).await,
            Err(error) => Event::Done(Err(error)),
        };
        // The object goes first, so that a caller can use its token again as soon as it sees the signal.
        let caller = call.caller.clone();
        drop(call);
        self.emit(&caller, &path, "Finished", &self.text_and_details(&end)).await;
    }

    /// Sends the chunks and the speech, if the call has an object to send them from, and returns the final event. If it
    /// has none, the speech is `gathered`.
    async fn run(&self, call: &Call, accepted: Accepted, mut gathered: Option<&mut Speech>) -> Event {
        let Accepted { mut request, received, room } = accepted;
        let caller = match bus::identify(&self.connection, &call.caller).await {
            Ok(caller) => caller,
            Err(error) => return Event::Done(Err(error)),
        };
        request.timeout = request.timeout.map(|timeout| timeout.saturating_sub(received.elapsed()));
        request.stream &= call.path.is_some();
        request.spoken.by_sentence &= request.stream;
        // The scheduler makes a reservation of its own.
        drop(room);
        let is_present = bus::is_present(self.connection.clone(), call.caller.clone());
        let mut ticket = self.scheduler.submit_checking(request.sent_by(caller), is_present);
        let canceller = ticket.canceller();
        let relay = async {
            while let Some(event) = ticket.next().await {
                match (event, &call.path, &mut gathered) {
                    (Event::Chunk { seq, chunk }, Some(path), _) => {
                        self.emit(&call.caller, path, "Chunk", &(seq, without_nul(&chunk.text))).await;
                    }
                    (Event::Audio { seq, sound }, Some(path), _) => {
                        self.emit(&call.caller, path, "Audio", &(seq, sound.to_wav())).await;
                    }
                    (Event::Audio { sound, .. }, None, Some(speech)) => {
                        if let Err(error) = speech.append(sound, &self.scheduler) {
                            return Event::Done(Err(error));
                        }
                    }
                    (end, ..) => return end,
                }
            }
            Event::Done(Err(Error::new(ErrorKind::Internal, "The request ended without an answer.")))
        };
        call.attend(canceller, relay).await
    }

    /// Errors are ignored: they mean that the bus is gone, and that cancels the request.
    async fn emit(&self, caller: &str, path: &OwnedObjectPath, name: &str, body: &(impl Serialize + DynamicType)) {
        let _ = self.connection.emit_signal(Some(caller), path, REQUEST_INTERFACE, name, body).await;
    }

    fn text_and_details(&self, end: &Event) -> (String, Details) {
        let mut fields = end.to_fields(&self.id, &self.scheduler.status().borrow().node, self.deadline);
        let embeddings = end.embeddings().and_then(|vectors| serde_json::to_string(vectors).ok());
        fields.extend(embeddings.map(|json| ("embeddings".to_owned(), json.into())));
        details::split(fields)
    }
}
