//! HTTP/1.1 to one address, on a new connection each time: a machine that has slept leaves dead ones behind.
//!
//! It follows no redirect and uses no proxy, so a prompt and the key go nowhere else.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_ok;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::fault::{Fault, Refusal};
use crate::{Address, Credentials};

/// Enough for a lost SYN to be sent again.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// For a route that needs no inference.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// Of a list of models, or a model's properties with its chat template.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Client {
    pub address: Address,
    /// Where the host's name led, so that no request waits for a resolver.
    peer: SocketAddr,
    credentials: Credentials,
}

impl Client {
    /// Takes the first of the host's addresses to accept a connection.
    pub async fn locate(address: &Address, credentials: Credentials) -> Result<Self, Fault> {
        let found = timeout(ANSWER_LIMIT, lookup_host((address.host.as_str(), address.port))).await;
        let peers = Vec::from_iter(found.into_iter().flatten().flatten());
        if peers.is_empty() {
            return Err(Fault::Down("is down: its name cannot be resolved".into()));
        }
        let attempts = peers.into_iter().map(|peer| Box::pin(async move { connect(peer).await.map(|_| peer) }));
        Ok(Self { address: address.clone(), peer: select_ok(attempts).await?.0, credentials })
    }

    /// Returns once the status has come, however long that takes, and only if it is a success.
    pub async fn post(&self, path: &str, body: Bytes) -> Result<Response<Incoming>, Fault> {
        self.accept(self.send(Method::POST, path, body).await?).await
    }

    /// `None` if the answer is not the JSON that was expected.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Fault> {
        let fetch = async {
            let response = self.accept(self.send(Method::GET, path, Bytes::new()).await?).await?;
            Ok(serde_json::from_slice(&collect(response, MAX_DOCUMENT_BYTES).await).ok())
        };
        timeout(ANSWER_LIMIT, fetch).await.unwrap_or_else(|_| Err(frozen()))
    }

    /// Whether it answers at all.
    pub async fn ping(&self) -> Result<(), Fault> {
        let answer = timeout(ANSWER_LIMIT, self.send(Method::GET, &self.address.route("models"), Bytes::new())).await;
        answer.map_or_else(|_| Err(frozen()), |answer| answer.map(drop))
    }

    pub fn key(&self) -> Option<&str> {
        self.credentials.key.as_deref()
    }

    async fn accept(&self, response: Response<Incoming>) -> Result<Response<Incoming>, Fault> {
        match response.status() {
            status if status.is_success() => Ok(response),
            status if status.is_redirection() => {
                Err(Fault::Down("redirects, which promptd never follows; set url to the final address".into()))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Fault::Down(match self.credentials.key {
                Some(_) => "refuses the key in api_key_file".into(),
                None => "refuses requests without a key; set api_key_file".into(),
            })),
            status => {
                let body = timeout(ANSWER_LIMIT, collect(response, MAX_ERROR_BYTES)).await.unwrap_or_default();
                Err(Fault::Refused(Refusal::read(Some(status), &body, self.key())))
            }
        }
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Response<Incoming>, Fault> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.address.authority)
            .header(USER_AGENT, concat!("promptd/", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.credentials.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let request =
            request.body(Full::new(body)).map_err(|error| Fault::Down(format!("cannot be asked: {error}")))?;
        let stream = connect(self.peer).await?;
        let Some(tls) = &self.credentials.tls else { return round_trip(stream, request).await };
        let distrust = |error: &dyn Error| Fault::Down(format!("cannot be reached over TLS: {error}"));
        let name = ServerName::try_from(self.address.host.clone()).map_err(|error| distrust(&error))?;
        let stream = TlsConnector::from(tls.clone()).connect(name, stream).await.map_err(|error| distrust(&error))?;
        round_trip(stream, request).await
    }
}

async fn connect(peer: SocketAddr) -> Result<TcpStream, Fault> {
    let stream = timeout(CONNECT_LIMIT, TcpStream::connect(peer)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    stream.map_err(|error| Fault::Down(format!("is down: {}", error.kind())))
}

/// The connection closes when the response, or this future, is dropped. That is how a server learns of a cancellation.
async fn round_trip(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Fault> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(|_| broke_off())?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(|error| match error.is_parse() {
        true => Fault::Down("does not speak HTTP; check the scheme and the port in url".into()),
        false => broke_off(),
    })
}

/// Empty if it breaks off, or is longer than `limit`.
async fn collect(response: Response<Incoming>, limit: usize) -> Bytes {
    Limited::new(response.into_body(), limit).collect().await.map(|body| body.to_bytes()).unwrap_or_default()
}

pub fn broke_off() -> Fault {
    Fault::Down("broke off before its reply was complete".into())
}

fn frozen() -> Fault {
    Fault::Down(format!("takes connections, but has answered none within {} s", ANSWER_LIMIT.as_secs()))
}
