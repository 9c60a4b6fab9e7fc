//! A lingering close for the library's socket.
//!
//! rumqttc is done once it has written DISCONNECT. But until the broker has read that, it publishes the will if the socket
//! is reset or the same client id connects again. Only its hanging up shows that it has.

use std::io;
use std::net::TcpStream as StdStream;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, select_ok};
use rumqttc_v5::NetworkOptions;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

/// Happy Eyeballs: how long each of a host's addresses has before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(100);

/// A second handle on the socket of one connection.
#[derive(Clone, Default)]
pub struct Socket(Arc<OnceLock<StdStream>>);

impl Socket {
    /// For the library's `set_socket_connector`.
    pub fn connector(&self) -> impl Fn(String, NetworkOptions) -> BoxFuture<'static, io::Result<TcpStream>> + use<> {
        let socket = self.clone();
        move |host, _| socket.clone().connect(host).boxed()
    }

    async fn connect(self, host: String) -> io::Result<TcpStream> {
        let attempt = async |(address, place)| {
            sleep(STAGGER * place).await;
            TcpStream::connect(address).await
        };
        let attempts = Vec::from_iter(lookup_host(host).await?.zip(0..).map(|next| Box::pin(attempt(next))));
        if attempts.is_empty() {
            return Err(io::ErrorKind::HostUnreachable.into());
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        let _ = self.0.set(stream.as_fd().try_clone_to_owned()?.into());
        Ok(stream)
    }

    /// Ends this side of the connection, and discards what comes until the broker has ended its own.
    pub async fn linger(self) -> io::Result<()> {
        let Some(stream) = self.0.get() else { return Ok(()) };
        let mut stream = TcpStream::from_std(stream.try_clone()?)?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    }
}
