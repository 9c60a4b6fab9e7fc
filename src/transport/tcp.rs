//! What the servers on TCP ports have in common: the listening socket, its connections' limits, and moving to another
//! address on a reload.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::warn;

use super::throttle::Throttle;
use super::{Lifeline, Link, LinkStatus, Stop};
use crate::scheduler::Scheduler;

/// Of each server.
const MAX_CONNECTIONS: usize = 128;
/// For a client that takes no data, or whose machine has gone.
const SILENCE_LIMIT_S: u32 = 60;
const PROBE_INTERVAL_S: u32 = 15;
/// For a client to finish sending a request that has been refused.
const LINGER_LIMIT: Duration = Duration::from_secs(5);
/// A failing `accept`, as when descriptors have run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A server's settings.
pub trait Server: Clone + PartialEq + Send + 'static {
    /// Of its link, and of its table in the configuration.
    const NAME: &'static str;
    /// For a client that finds it full.
    const TOO_MANY: &'static str;

    fn address(&self) -> SocketAddr;

    /// Called once it listens. The result serves a connection, and is dropped when the server stops listening. An error
    /// means that the client has gone, which concerns nobody else.
    fn start(self, scheduler: Scheduler, links: Links) -> impl Fn(TcpStream, SocketAddr, Stop) -> Connection + Send;
}

/// The state of all transports.
pub type Links = watch::Receiver<Vec<LinkStatus>>;

pub type Connection = futures_util::future::BoxFuture<'static, io::Result<()>>;

/// A server, if the configuration has one.
pub struct Port<S> {
    running: Option<(S, Lifeline)>,
    scheduler: Scheduler,
    links: watch::Sender<Vec<LinkStatus>>,
}

impl<S: Server> Port<S> {
    pub fn new(scheduler: &Scheduler, links: &watch::Sender<Vec<LinkStatus>>) -> Self {
        Self { running: None, scheduler: scheduler.via(S::NAME), links: links.clone() }
    }

    pub fn settings(&self) -> Option<S> {
        self.running.as_ref().map(|(settings, _)| settings.clone())
    }

    /// Tries the address, unless it has the port of the running server, which could itself be in the way.
    pub async fn check(&self, wanted: Option<&S>) -> Result<(), String> {
        let own = self.settings().map(|running| running.address().port());
        match wanted.map(S::address).filter(|address| Some(address.port()) != own) {
            Some(address) => bind(address).await.map(drop),
            None => Ok(()),
        }
    }

    pub fn apply(&mut self, wanted: Option<S>, tasks: &mut JoinSet<()>) {
        if self.settings() == wanted {
            return;
        }
        // The old task is woken before the new one starts, so the port is free by then.
        if self.running.take().is_some() {
            Link::remove(S::NAME, &self.links);
        }
        self.running = wanted.map(|settings| {
            let link = Link::new(S::NAME, settings.address().to_string(), &self.links);
            let lifeline = Lifeline::new(());
            tasks.spawn(run(settings.clone(), self.scheduler.clone(), link, Stop(lifeline.subscribe())));
            (settings, lifeline)
        });
    }

    /// If it has just moved to an address where it cannot listen, it goes back to the `old` settings and this fails.
    pub async fn confirm(&mut self, old: Option<S>, tasks: &mut JoinSet<()>) -> Result<(), String> {
        if self.settings().as_ref().map(S::address) == old.as_ref().map(S::address) {
            return Ok(());
        }
        let Some(reason) = Link::first_failure(S::NAME, &self.links).await else { return Ok(()) };
        self.apply(old, tasks);
        Link::first_failure(S::NAME, &self.links).await;
        Err(format!("[{}], which stays as it was: {reason}", S::NAME))
    }
}

async fn run<S: Server>(settings: S, scheduler: Scheduler, mut link: Link, mut stop: Stop) {
    let listener = tokio::select! {
        listener = listen(settings.address(), &mut link) => listener,
        () = stop.requested() => return,
    };
    let serve = settings.start(scheduler, link.watch_all());
    let mut served = JoinSet::new();
    let mut turned_away = JoinSet::new();
    let mut failures = Throttle::default();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.requested() => break,
            Some(_) = served.join_next() => continue,
            Some(_) = turned_away.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, peer)) if served.len() < MAX_CONNECTIONS => {
                if tune(&stream).is_ok() {
                    served.spawn(serve(stream, peer, stop.clone()));
                }
            }
            Ok((stream, _)) if turned_away.len() < MAX_CONNECTIONS => {
                turned_away.spawn(turn_away(stream, S::TOO_MANY));
            }
            Ok(_) => {}
            Err(error) => {
                if failures.allows() {
                    warn!("{}: cannot accept a client: {error}", S::NAME);
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop((listener, serve));
    while served.join_next().await.is_some() {}
}

/// The port may be another program's for now, or the address not yet this machine's.
async fn listen(address: SocketAddr, link: &mut Link) -> TcpListener {
    loop {
        match bind(address).await {
            Ok(listener) => {
                link.up();
                return listener;
            }
            Err(reason) => sleep_until(link.down(reason)).await,
        }
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

/// Sends each token at once, and has the kernel end a connection whose other side stays silent.
fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &PROBE_INTERVAL_S)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &PROBE_INTERVAL_S)?;
    Ok(setsockopt(stream, sockopt::TcpUserTimeout, &(SILENCE_LIMIT_S * 1000))?)
}

async fn turn_away(mut stream: TcpStream, refusal: &str) -> io::Result<()> {
    stream.write_all(refusal.as_bytes()).await?;
    linger(stream).await
}

/// Closing with data unread resets the connection, and a client that is still sending would never see its refusal.
pub async fn linger(mut stream: TcpStream) -> io::Result<()> {
    stream.shutdown().await?;
    timeout(LINGER_LIMIT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
