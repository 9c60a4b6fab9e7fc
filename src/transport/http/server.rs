//! HTTP's connections, with their limits.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use promptd_config_reader::Problem;
use tokio::net::TcpStream;

use super::{Access, router};
use crate::api::Caller;
use crate::config;
use crate::scheduler::Scheduler;
use crate::transport::Stop;
use crate::transport::tcp::{Connection, Links, Server, linger};

/// For the request line and the headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Of each connection. hyper would let it grow to 400 KiB.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// For a client to send its headers, which also ends a connection that is idle.
const HEAD_LIMIT: Duration = Duration::from_secs(30);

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
}

impl Server for Settings {
    const NAME: &'static str = "http";
    /// The request is not read, so this cannot be worded for its API. The clients of both show it.
    const TOO_MANY: &'static str = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
        connection: close\r\n\r\n{\"error\":\"The server has too many connections; try again shortly.\"}";

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn start(self, scheduler: Scheduler, links: Links) -> impl Fn(TcpStream, SocketAddr, Stop) -> Connection + Send {
        let router = router(scheduler, links, Access::new(self.key.as_deref(), self.address.ip(), self.origins));
        move |stream, peer, stop| Box::pin(serve(stream, Caller::Peer(peer.ip().to_canonical()), router.clone(), stop))
    }
}

async fn serve(mut stream: TcpStream, caller: Caller, router: Router, mut stop: Stop) -> io::Result<()> {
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
