//! The objects on the bus. `systemd/org.promptd.*.xml` describe them to callers.

use std::sync::Arc;

use zbus::message::Header;
use zbus::object_server::{ResponseDispatchNotifier, SignalEmitter};
use zbus::{Connection, OwnedObjectPath, OwnedVariant, fdo, interface};

use super::PATH;
use super::calls::{Call, Calls};
use super::error::BusError;
use super::variants::{self, Details, Options};
use crate::api::{self, Error, ErrorKind, Event, Id, Request};
use crate::service::{Service, Ticket};
use crate::transport::Reloader;

const MAX_TOKEN_BYTES: usize = 128;

pub struct Daemon {
    service: Service,
    reloader: Reloader,
    calls: Calls,
}

impl Daemon {
    pub fn new(service: Service, reloader: Reloader, calls: Calls) -> Self {
        Self { service, reloader, calls }
    }

    fn node(&self) -> String {
        self.service.status().borrow().node.clone()
    }

    fn admit(&self, header: &Header<'_>, prompt: String, options: &Options) -> Result<(Arc<Call>, Request), Error> {
        let bytes = header.primary().body_len() as usize;
        api::check_size(bytes)?;
        api::check_text_size(bytes.saturating_sub(variants::bulk(options)))?;
        Ok((self.calls.begin(header)?, variants::request(prompt, options)?))
    }
}

// Every method takes `&self`: a call that held the object exclusively would block all others.
#[interface(name = "org.promptd.Daemon1", introspection_docs = false)]
impl Daemon {
    #[zbus(out_args("text", "details"))]
    async fn ask(
        &self,
        prompt: String,
        options: Options,
        #[zbus(header)] header: Header<'_>,
        #[zbus(connection)] connection: &Connection,
    ) -> Result<(String, Details), BusError> {
        let (call, request) = self.admit(&header, prompt, &options)?;
        let id = request.id.clone();
        let mut ticket = self.service.submit(Request { stream: false, ..request });
        match call.attend(connection, ticket.canceller(), ticket.next()).await {
            Some(Event::Done(Err(error))) => Err(error.into()),
            Some(answer @ Event::Done(_)) => Ok(variants::text_and_details(answer.to_fields(&id, &self.node()))),
            _ => Err(Error::new(ErrorKind::Internal, "The request ended without an answer.").into()),
        }
    }

    #[zbus(out_args("request"))]
    async fn start(
        &self,
        prompt: String,
        mut options: Options,
        #[zbus(header)] header: Header<'_>,
        #[zbus(connection)] connection: &Connection,
    ) -> Result<(ResponseDispatchNotifier<OwnedObjectPath>,), BusError> {
        let token = options.remove("handle_token");
        let (call, request) = self.admit(&header, prompt, &options)?;
        let path = request_path(&call, token)?;
        match connection.object_server().at(&path, Started(call.clone())).await {
            Ok(None) => {}
            Ok(Some(_)) => return Err(bad("The handle token belongs to a request that is still running.").into()),
            Err(_) => return Err(Error::new(ErrorKind::Internal, "The request could not be put on the bus.").into()),
        }
        let emitter = SignalEmitter::from_parts(connection.clone(), path.clone().into())
            .set_destination(call.caller.clone().into_inner().into());
        let (id, node, ticket) = (request.id.clone(), self.node(), self.service.submit(request));
        // Signals follow the reply, so that a caller knows the path before it hears from it.
        let signals = async move {
            call.attend(emitter.connection(), ticket.canceller(), relay(ticket, &emitter, &id, &node)).await;
        };
        Ok((ResponseDispatchNotifier::followed_by(path, connection, signals),))
    }

    async fn reload(&self) -> Result<(), BusError> {
        Ok(self.reloader.reload().await?)
    }

    #[zbus(property)]
    fn ready(&self) -> bool {
        self.service.status().borrow().ready
    }

    #[zbus(property)]
    fn status_json(&self) -> String {
        self.service.status().borrow().to_json()
    }
}

/// A request made with `Start`, from then until its `Finished`.
struct Started(Arc<Call>);

#[interface(name = "org.promptd.Request1", introspection_docs = false)]
impl Started {
    fn cancel(&self, #[zbus(header)] header: Header<'_>) -> fdo::Result<()> {
        if header.sender() != Some(self.0.caller.inner()) {
            return Err(fdo::Error::AccessDenied("Only the caller that started a request may cancel it.".into()));
        }
        self.0.cancel();
        Ok(())
    }

    #[zbus(signal)]
    async fn chunk(emitter: &SignalEmitter<'_>, seq: u32, text: &str) -> zbus::Result<()>;

    #[zbus(signal)]
    async fn finished(emitter: &SignalEmitter<'_>, text: &str, details: Details) -> zbus::Result<()>;
}

/// Errors are ignored: they mean that the bus is gone, and that cancels the request.
async fn relay(mut ticket: Ticket, emitter: &SignalEmitter<'_>, id: &Id, node: &str) {
    while let Some(event) = ticket.next().await {
        let _ = if let Event::Chunk { seq, text } = &event {
            Started::chunk(emitter, *seq, &variants::without_nul(text)).await
        } else {
            // The object goes first, so that a caller can use its token again as soon as it sees the signal.
            let _ = emitter.connection().object_server().remove::<Started, _>(emitter.path()).await;
            let (text, details) = variants::text_and_details(event.to_fields(id, node));
            Started::finished(emitter, &text, details).await
        };
    }
}

/// As desktop portals spell it: the caller `:1.42` with the token `t` gets `.../request/1_42/t`.
fn request_path(call: &Call, token: Option<OwnedVariant>) -> Result<OwnedObjectPath, Error> {
    let malformed = || bad(format!("The handle token must be 1 to {MAX_TOKEN_BYTES} letters, digits or underscores."));
    let token = match token {
        Some(token) => String::try_from(token).map_err(|_| malformed())?,
        None => format!("{:016x}", fastrand::u64(..)),
    };
    if token.len() > MAX_TOKEN_BYTES || token.contains('/') {
        return Err(malformed());
    }
    let sender = call.caller.trim_start_matches(':').replace(['.', '-'], "_");
    OwnedObjectPath::try_from(format!("{PATH}/request/{sender}/{token}")).map_err(|_| malformed())
}

fn bad(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadRequest, message)
}
