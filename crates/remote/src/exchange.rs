//! One request and its reply, with a watch on the server's silence.
//!
//! A long prompt and a frozen server are equally quiet. So after a short silence the server is asked something that needs
//! no inference, and only one that answers that is waited for.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::header::CONTENT_TYPE;
use promptd_engine::relay::{Ending, Piece};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::client::Client;
use crate::fault::Fault;
use crate::request::Call;
use crate::silence::Silence;
use crate::stream::StreamReader;

/// Between pings of a server that is silent.
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// For the counts of tokens, once the reply itself is whole.
const USAGE_LIMIT: Duration = Duration::from_secs(2);

/// `pieces` gets each one as it comes. Waiting for room there is not the server's silence.
pub async fn run<T: From<Piece>>(
    client: &Client,
    call: Call,
    mut silence: Silence,
    pieces: &mpsc::Sender<T>,
    ring: impl Fn(),
) -> Result<Ending, Fault> {
    let path = client.address.route(call.route);
    let response = watched(client, &silence, client.post(&path, call.body)).await??;
    let is_whole =
        response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    let mut reader = StreamReader::new(is_whole, client.key().map(str::to_owned));
    let mut body = response.into_body();
    let deliver = async |piece: Piece| {
        // Whoever has stopped listening is about to drop this future.
        let _ = pieces.send(piece.into()).await;
        ring();
    };
    while !reader.is_done() {
        let frame = match watched(client, &silence, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Err(fault) if !reader.has_stopped() => return Err(fault),
            _ => break,
        };
        let mut bytes = frame.data_ref().map_or(&[][..], |data| data);
        while let Some(piece) = reader.next(&mut bytes)? {
            deliver(piece).await;
            silence.restart();
        }
        if reader.has_stopped() {
            silence.shorten(USAGE_LIMIT);
        }
    }
    let (last, ending) = reader.finish()?;
    if let Some(piece) = last {
        deliver(piece).await;
    }
    Ok(ending)
}

async fn watched<T>(client: &Client, silence: &Silence, wait: impl Future<Output = T>) -> Result<T, Fault> {
    let failed_ping = async {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(fault) = client.ping().await {
                return fault;
            }
        }
    };
    tokio::select! {
        biased;
        fault = silence.exceeded() => Err(fault),
        outcome = wait => Ok(outcome),
        fault = failed_ping => Err(fault),
    }
}
