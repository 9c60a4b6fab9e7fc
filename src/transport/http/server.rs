//! The listening socket and its connections, with their limits.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use promptd_config_reader::Problem;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::warn;

use super::{Access, router};
use crate::api::Caller;
use crate::config;
use crate::scheduler::Scheduler;
use crate::transport::throttle::Throttle;
use crate::transport::{Link, Stop};

const MAX_CONNECTIONS: usize = 128;
/// For the request line and the headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Of each connection. hyper would let it grow to 400 KiB.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// For a client to send its headers, which also ends a connection that is idle.
const HEAD_LIMIT: Duration = Duration::from_secs(30);
/// For a client that takes no data, or whose machine has gone.
const SILENCE_LIMIT_S: u32 = 60;
const PROBE_INTERVAL_S: u32 = 15;
/// For a client to finish sending a request that has been refused.
const LINGER_LIMIT: Duration = Duration::from_secs(5);
/// A failing `accept`, as when descriptors have run out, would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The request is not read, so this cannot be worded for its API. The clients of both show it.
const TOO_MANY: &str = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
                        {\"error\":\"The server has too many connections; try again shortly.\"}";

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    address: SocketAddr,
    key: Option<String>,
    origins: config::Origins,
}

impl Settings {
    pub fn read(config: &config::Http) -> Result<Self, Problem> {
        Ok(Self { address: config.listen, key: config.api_key()?, origins: config.allowed_origins.clone() })
    }

    /// Tries the address, unless it has the port of the `running` server, which could itself be in the way.
    pub async fn check_address(&self, running: Option<&Self>) -> Result<(), String> {
        if running.is_some_and(|running| running.address.port() == self.address.port()) {
            return Ok(());
        }
        bind(self.address).await.map(drop)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

pub struct Http {
    address: SocketAddr,
    router: Router,
    link: Link,
}

impl Http {
    pub(in crate::transport) fn new(settings: &Settings, scheduler: Scheduler, link: Link) -> Self {
        let access = Access::new(settings.key.as_deref(), settings.address.ip(), settings.origins.clone());
        Self { address: settings.address, router: router(scheduler, access), link }
    }

    pub(in crate::transport) async fn run(mut self, mut stop: Stop) {
        let listener = tokio::select! {
            listener = self.listen() => listener,
            () = stop.requested() => return,
        };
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
                    served.spawn(serve(
                        stream,
                        Caller::Peer(peer.ip().to_canonical()),
                        self.router.clone(),
                        stop.clone(),
                    ));
                }
                Ok((stream, _)) if turned_away.len() < MAX_CONNECTIONS => {
                    turned_away.spawn(turn_away(stream));
                }
                Ok(_) => {}
                Err(error) => {
                    if failures.allows() {
                        warn!("http: cannot accept a client: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        while served.join_next().await.is_some() {}
    }

    /// The port may be another program's for now, or the address not yet this machine's.
    async fn listen(&mut self) -> TcpListener {
        loop {
            match bind(self.address).await {
                Ok(listener) => {
                    self.link.up();
                    return listener;
                }
                Err(reason) => sleep_until(self.link.down(reason)).await,
            }
        }
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

/// An error means that the client has gone, which concerns nobody else.
async fn serve(mut stream: TcpStream, caller: Caller, router: Router, mut stop: Stop) -> io::Result<()> {
    tune(&stream)?;
    {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_header_size(MAX_HEAD_BYTES);
        builder.max_buf_size(MAX_BUFFER_BYTES);
        let router = TowerToHyperService::new(router);
        let service = service_fn(|mut request| {
            request.extensions_mut().insert(caller.clone());
            router.call(request)
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            _ = &mut connection => {}
            () = stop.requested() => {
                connection.as_mut().graceful_shutdown();
                return connection.await.map_err(io::Error::other);
            }
        }
    }
    tokio::select! {
        lingered = linger(stream) => lingered,
        () = stop.requested() => Ok(()),
    }
}

/// Sends each token at once, and has the kernel end a connection whose other side stays silent.
fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &PROBE_INTERVAL_S)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &PROBE_INTERVAL_S)?;
    Ok(setsockopt(stream, sockopt::TcpUserTimeout, &(SILENCE_LIMIT_S * 1000))?)
}

async fn turn_away(mut stream: TcpStream) -> io::Result<()> {
    stream.write_all(TOO_MANY.as_bytes()).await?;
    linger(stream).await
}

/// Closing with data unread resets the connection, and a client that is still sending would never see its refusal.
async fn linger(mut stream: TcpStream) -> io::Result<()> {
    stream.shutdown().await?;
    timeout(LINGER_LIMIT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
