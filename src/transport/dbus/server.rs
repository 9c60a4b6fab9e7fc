//! Dispatches what comes from the bus, in the order of its arrival. `systemd/org.promptd.*.xml` describe the objects.
//!
//! zbus's object server will not do: it runs calls in any order, and keeps each one's message until it is answered.

use std::num::NonZeroUsize;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::warn;
use zbus::message::{Header, Type};
use zbus::names::OwnedUniqueName;
use zbus::{Connection, Message, MessageStream, OwnedObjectPath, fdo};

use super::calls::Calls;
use super::error::BusError;
use super::exchange::{Accepted, Exchange};
use super::options::{Argument, Options};
use super::reply::Responder;
use super::{BUS, NAME, PATH, REQUEST_INTERFACE, arguments, standard};
use crate::api::{Error, ErrorKind, Request};
use crate::scheduler::Scheduler;
use crate::transport::throttle::Throttle;
use crate::transport::{Reloader, Stop};

const MAX_TOKEN_BYTES: usize = 128;
const LIMITS_EXCEEDED: &str = "org.freedesktop.DBus.Error.LimitsExceeded";

pub struct Server {
    connection: Connection,
    messages: MessageStream,
    scheduler: Scheduler,
    reloader: Reloader,
    stop: Stop,
    calls: Calls,
    /// One for each call that has yet to be answered. Dropping one cancels its request.
    tasks: JoinSet<()>,
    losses: Throttle,
}

impl Server {
    /// From here on the connection gets no replies unless [`Self::run`] is being polled.
    pub(super) fn new(connection: &Connection, scheduler: &Scheduler, reloader: &Reloader, stop: &Stop) -> Self {
        let mut connection = connection.clone();
        // Further messages wait in the bus, and not in the daemon's memory.
        connection.set_max_queued(NonZeroUsize::MIN);
        Self {
            messages: MessageStream::from(&connection),
            connection,
            scheduler: scheduler.clone(),
            reloader: reloader.clone(),
            stop: stop.clone(),
            calls: Calls::default(),
            tasks: JoinSet::new(),
            losses: Throttle::default(),
        }
    }

    /// Returns when the bus is gone, or when the name has been `released` and every call has been answered.
    pub async fn run(mut self, released: oneshot::Receiver<()>) {
        let mut released = released.fuse();
        let mut is_released = false;
        loop {
            tokio::select! {
                biased;
                Some(_) = self.tasks.join_next() => {}
                _ = &mut released => is_released = true,
                message = self.messages.next() => match message {
                    Some(Ok(message)) => self.on_message(&message).await,
                    _ => return,
                },
                () = async {}, if is_released && self.tasks.is_empty() => return,
            }
        }
    }

    async fn on_message(&mut self, message: &Message) {
        let header = message.header();
        let Some(sender) = header.sender() else { return };
        let is_over_limit = header.error_name().is_some_and(|name| name == LIMITS_EXCEEDED);
        match message.message_type() {
            Type::MethodCall => self.on_call(message, &header, sender.to_owned().into()).await,
            Type::Signal if sender == BUS && header.member().is_some_and(|member| member == "NameOwnerChanged") => {
                if let Ok((name, _, "")) = message.body().deserialize::<(&str, &str, &str)>() {
                    for call in self.calls.iter().filter(|call| call.caller.as_str() == name) {
                        call.cancel();
                    }
                }
            }
            Type::Error if sender == BUS && is_over_limit && self.losses.allows() => {
                warn!("dbus: the bus dropped a reply or a signal for a caller that does not read (LimitsExceeded)");
            }
            _ => {}
        }
    }

    /// It never waits for an answer from the bus, which could be queued behind the next call.
    async fn on_call(&mut self, message: &Message, header: &Header<'_>, caller: OwnedUniqueName) {
        let responder = Responder::new(&self.connection, header);
        let path = header.path().map_or("", |path| path.as_str());
        let interface = header.interface().map_or("", |interface| interface.as_str());
        match (path, interface, header.member().map_or("", |member| member.as_str())) {
            (PATH, NAME, "Ask" | "Prompt" | "Start") if self.stop.is_requested() => {
                let error = Error::new(ErrorKind::Unavailable, "The service is leaving the bus; try again shortly.");
                responder.fail(BusError::from(error)).await;
            }
            (PATH, NAME, method @ ("Ask" | "Start")) => match message.body().deserialize::<(&str, Options)>() {
                Ok((prompt, options)) if method == "Ask" => {
                    self.ask(caller, self.read(header, prompt, options), responder, true).await;
                }
                Ok((prompt, mut options)) => {
                    let path = self.request_path(&caller, options.remove("handle_token"));
                    let started = path.and_then(|path| Ok((path, self.read(header, prompt, options)?)));
                    self.start(caller, started, responder).await;
                }
                Err(_) => {
                    let message = "The arguments must be sa{sv}; Prompt takes a string alone.";
                    responder.fail(fdo::Error::InvalidArgs(message.into())).await;
                }
            },
            (PATH, NAME, "Prompt") => match message.body().deserialize::<&str>() {
                Ok(prompt) => self.ask(caller, self.read(header, prompt, Options::default()), responder, false).await,
                Err(_) => responder.fail(fdo::Error::InvalidArgs("The argument must be one string.".into())).await,
            },
            (PATH, NAME, "Reload") => {
                let reloader = self.reloader.clone();
                self.tasks.spawn(async move { responder.send(reloader.reload().await.map_err(BusError::from)).await });
            }
            (_, REQUEST_INTERFACE, "Cancel") => responder.send(self.cancel(&caller, path)).await,
            (_, _, member) => {
                let status = self.scheduler.status().borrow().clone();
                let call = standard::Call { path, interface, member, body: message.body() };
                call.answer(&status, &self.calls, responder).await;
            }
        }
    }

    fn read(&self, header: &Header<'_>, prompt: &str, options: Options<'_>) -> Result<Request, Error> {
        arguments::request(prompt, options, header.primary().body_len() as usize, self.scheduler.memory())
    }

    async fn ask(
        &mut self,
        caller: OwnedUniqueName,
        request: Result<Request, Error>,
        responder: Responder,
        with_details: bool,
    ) {
        let accepted = request.and_then(|request| {
            Ok((Exchange::new(&self.connection, &self.scheduler, &request), Accepted::new(request, &self.scheduler)?))
        });
        match accepted {
            Ok((exchange, accepted)) => {
                self.tasks.spawn(exchange.reply(self.calls.begin(caller, None), accepted, responder, with_details));
            }
            Err(error) => responder.fail(BusError::from(error)).await,
        }
    }

    async fn start(
        &mut self,
        caller: OwnedUniqueName,
        started: Result<(OwnedObjectPath, Request), Error>,
        responder: Responder,
    ) {
        let (path, request) = match started {
            Ok(started) => started,
            Err(error) => return responder.fail(BusError::from(error)).await,
        };
        let exchange = Exchange::new(&self.connection, &self.scheduler, &request);
        let accepted = Accepted::new(request, &self.scheduler);
        // Signals follow the reply, so that a caller knows the path before it hears from it.
        responder.send(Ok::<_, BusError>(&path)).await;
        self.tasks.spawn(exchange.signal(self.calls.begin(caller, Some(path.clone())), path, accepted));
    }

    fn cancel(&self, caller: &OwnedUniqueName, path: &str) -> fdo::Result<()> {
        let call = self.calls.at(path).ok_or_else(|| standard::unknown_object(path))?;
        if call.caller != *caller {
            return Err(fdo::Error::AccessDenied("Only the caller that started a request may cancel it.".into()));
        }
        call.cancel();
        Ok(())
    }

    /// As desktop portals spell it: the caller `:1.42` with the token `t` gets `.../request/1_42/t`.
    fn request_path(&self, caller: &str, token: Option<Argument<'_>>) -> Result<OwnedObjectPath, Error> {
        let bad = |flaw: &str| Error::new(ErrorKind::BadRequest, format!("The handle token {flaw}."));
        let malformed = || bad(&format!("must be 1 to {MAX_TOKEN_BYTES} letters, digits or underscores"));
        let token = match token {
            Some(Argument::Text(token)) if token.len() <= MAX_TOKEN_BYTES && !token.contains('/') => token.to_owned(),
            Some(_) => return Err(malformed()),
            None => format!("{:016x}", fastrand::u64(..)),
        };
        let path = format!("{PATH}/request/{}/{token}", caller.trim_start_matches(':').replace(['.', '-'], "_"));
        if self.calls.at(&path).is_some() {
            return Err(bad("belongs to a request that is still running"));
        }
        OwnedObjectPath::try_from(path).map_err(|_| malformed())
    }
}
