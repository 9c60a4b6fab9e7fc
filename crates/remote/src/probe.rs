//! The self-test of a server: it has the model, takes the key, and writes a few tokens that are no loop.

use std::collections::HashSet;
use std::time::Duration;

use hyper::StatusCode;
use promptd_engine::relay::{Piece, Query};
use promptd_engine::{Message, Options, Role};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::client::Client;
use crate::fault::{Fault, Refusal, quotable};
use crate::request::{self, Dialect};
use crate::silence::Silence;
use crate::stream::looped;
use crate::{Settings, exchange};

const PROMPT: &str = "Say hello.";
const TOKENS: usize = 16;
/// A reply of that many tokens, with no more different ones than this, is what a broken device writes.
const LOOP_TOKENS: usize = 2;
const MAX_LISTED: usize = 5;
/// Both run the one model that they have loaded, whatever name they are given.
const NAMELESS_SERVERS: [&str; 2] = ["llamacpp", "tabbyAPI"];
/// How servers that run an embedding model refuse a chat.
const EMBEDDING_SIGNS: [&str; 2] = ["embedding", "logits computation"];
const EMBEDDING_LIMIT: Duration = Duration::from_secs(10);

/// A server that has passed.
pub struct Link {
    pub client: Client,
    pub dialect: Dialect,
    /// If it tells.
    pub context: Option<usize>,
}

#[derive(Deserialize)]
struct Listing {
    data: Option<Vec<Card>>,
}

#[derive(Deserialize)]
struct Card {
    id: String,
    aliases: Option<Vec<String>>,
    owned_by: Option<String>,
    /// vLLM's.
    max_model_len: Option<usize>,
}

/// An error completes a sentence that begins with the server.
pub async fn run(settings: &Settings, silence: Silence) -> Result<Link, Fault> {
    let credentials = (settings.credentials)().map_err(|problem| Fault::Down(format!("cannot be asked: {problem}")))?;
    let client = Client::locate(&settings.address, credentials).await?;
    let listing = match client.get::<Listing>(&client.address.route("models")).await {
        // The list is not needed for a chat.
        Err(Fault::Refused(Refusal {
            status: Some(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED), ..
        })) => None,
        answer => answer?,
    };
    let cards = listing.map(|listing| listing.data.unwrap_or_default());
    let card = cards.as_deref().map(|cards| choose(cards, settings)).transpose()?;
    let model = card.map_or(&settings.model, |card| &card.id).clone();
    let own =
        async |name| client.get::<Value>(&client.address.own_route(name)).await.ok().flatten().unwrap_or_default();
    let is_nameless = card.is_some_and(Card::is_nameless);
    let dialect = Dialect { model, is_ollama: !is_nameless && own("api/ps").await["models"].is_array() };

    if let Err(fault) = greet(&client, &dialect, silence).await {
        return Err(explain(fault, &client, &dialect, cards.is_some()).await);
    }
    let told = if dialect.is_ollama {
        let running = own("api/ps").await;
        let own = running["models"].as_array().into_iter().flatten().find(|it| it["name"] == dialect.model);
        own.and_then(|model| model["context_length"].as_u64())
    } else if is_nameless {
        own("props").await["default_generation_settings"]["n_ctx"].as_u64()
    } else {
        None
    };
    let context = told.and_then(|told| told.try_into().ok()).or(card.and_then(|card| card.max_model_len));
    Ok(Link { client, dialect, context: context.filter(|&context| context > 0) })
}

impl Card {
    fn is_nameless(&self) -> bool {
        self.owned_by.as_deref().is_some_and(|owner| NAMELESS_SERVERS.contains(&owner))
    }

    /// Ollama adds a tag to a name that has none.
    fn answers_to(&self, name: &str) -> bool {
        let names = [&self.id[..], self.id.trim_end_matches(":latest")].into_iter();
        names.chain(self.aliases.iter().flatten().map(String::as_str)).any(|own| own.eq_ignore_ascii_case(name))
    }
}

fn choose<'a>(cards: &'a [Card], settings: &Settings) -> Result<&'a Card, Fault> {
    match (cards.iter().find(|card| card.answers_to(&settings.model)), cards) {
        (Some(card), _) => Ok(card),
        (None, [only]) if only.is_nameless() && !settings.is_model_chosen => Ok(only),
        (None, []) => Err(Fault::Down(format!("has no model \"{}\", nor any other", settings.model))),
        (None, _) => {
            let names = Vec::from_iter(cards.iter().take(MAX_LISTED).map(|card| format!("\"{}\"", quotable(&card.id))));
            let more = if cards.len() > MAX_LISTED { " and more" } else { "" };
            let advice = format!("set remote_model to one that it has: {}{more}", names.join(", "));
            Err(Fault::Down(format!("has no model \"{}\"; {advice}", settings.model)))
        }
    }
}

async fn greet(client: &Client, dialect: &Dialect, silence: Silence) -> Result<(), Fault> {
    let options = Options { max_tokens: Some(TOKENS), temperature: Some(0.0), ..Options::default() };
    let query = Query { messages: vec![Message::new(Role::User, PROMPT)], options, ..Query::default() };
    let call = request::call(&query, dialect).map_err(|error| Fault::Down(error.message))?;
    let (sender, mut pieces) = mpsc::channel::<Piece>(1);
    let mut written = Vec::new();
    // It is read to its end, unless the server ignores the limit.
    let collect = async {
        while written.len() < 4 * TOKENS {
            written.extend(pieces.recv().await);
        }
    };
    tokio::select! {
        () = collect => {}
        ending = exchange::run(client, call, silence, &sender, || ()) => ending.map(drop)?,
    }
    written.extend(pieces.try_recv());
    let different = HashSet::<_>::from_iter(written.iter().map(|piece| (&piece.text, &piece.thinking)));
    if written.len() >= TOKENS && different.len() <= LOOP_TOKENS { Err(looped()) } else { Ok(()) }
}

/// Names the cause of a chat that failed, where it is a common one.
async fn explain(fault: Fault, client: &Client, dialect: &Dialect, has_listing: bool) -> Fault {
    let Fault::Refused(Refusal { status, message, .. }) = &fault else { return fault };
    let body = json!({ "model": dialect.model, "input": PROMPT }).to_string();
    let path = client.address.route("embeddings");
    let embeds = async || matches!(timeout(EMBEDDING_LIMIT, client.post(&path, body.into())).await, Ok(Ok(_)));
    let is_busy = matches!(*status, Some(StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS));
    if !is_busy && (EMBEDDING_SIGNS.iter().any(|sign| message.contains(sign)) || embeds().await) {
        Fault::Down(format!("serves only embeddings with \"{}\", and no chat", quotable(&dialect.model)))
    } else if *status == Some(StatusCode::NOT_FOUND) && !has_listing {
        Fault::Down(format!("has no model \"{}\", or no OpenAI-style API at that path", dialect.model))
    } else {
        fault
    }
}
