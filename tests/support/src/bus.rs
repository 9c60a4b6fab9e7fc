//! A private dbus-daemon, and a client for it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use zbus::connection::Builder;
use zbus::message::Type;
use zbus::{Connection, Message, MessageStream, OwnedObjectPath, OwnedVariant, Variant};

use super::process::{PATIENCE, Process, wait_for};

pub const NAME: &str = "org.promptd.Daemon1";
pub const PATH: &str = "/org/promptd/Daemon1";
pub const REQUEST_INTERFACE: &str = "org.promptd.Request1";

pub const OPEN_POLICY: &str = r#"<policy context="default">
  <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
</policy>"#;

pub struct Bus {
    process: Option<Process>,
    folder: TempDir,
}

impl Bus {
    /// A bus that has an address but does not run yet.
    pub fn stopped() -> Self {
        Self { process: None, folder: TempDir::new().expect("cannot create a folder") }
    }

    pub fn running() -> Self {
        let mut bus = Self::stopped();
        bus.start();
        bus
    }

    pub fn start(&mut self) {
        self.start_with(OPEN_POLICY);
    }

    pub fn start_with(&mut self, policy: &str) {
        let config = self.folder.path().join("bus.conf");
        let xml = format!("<busconfig><listen>{}</listen><auth>EXTERNAL</auth>{policy}</busconfig>", self.address());
        fs::write(&config, xml).expect("cannot write the bus's configuration");
        let mut command = Command::new("dbus-daemon");
        command.args(["--nofork", "--nosyslog", "--config-file"]).arg(config);
        self.process = Some(Process::spawn(&mut command, &self.folder.path().join("bus.log")));
        wait_for("the bus to listen", || UnixStream::connect(self.folder.path().join("socket")).ok());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn address(&self) -> String {
        format!("unix:path={}", self.folder.path().join("socket").display())
    }

    pub async fn client(&self) -> BusClient {
        BusClient::connect(&self.address()).await.expect("cannot connect to the bus")
    }
}

pub struct BusClient {
    pub connection: Connection,
    signals: tokio::sync::mpsc::UnboundedReceiver<Message>,
}

pub type Options<'a> = [(&'a str, Variant<'a>)];

impl BusClient {
    pub async fn connect(address: &str) -> zbus::Result<Self> {
        let connection = Builder::address(address).method_timeout(PATIENCE).build().await?;
        // zbus stops reading while a stream is full, so a task empties this one whatever the test is waiting for.
        let mut messages = MessageStream::from(&connection);
        let (sender, signals) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) = messages.next().await {
                if message.message_type() == Type::Signal {
                    let _ = sender.send(message);
                }
            }
        });
        Ok(Self { connection, signals })
    }

    /// The details, with the text among them, as JSON.
    pub async fn ask(&self, prompt: &str, options: &Options<'_>) -> zbus::Result<Value> {
        Ok(text_and_details(&self.call("Ask", prompt, options).await?))
    }

    pub async fn start(&self, prompt: &str, options: &Options<'_>) -> zbus::Result<OwnedObjectPath> {
        self.call("Start", prompt, options).await?.body().deserialize()
    }

    pub async fn cancel(&self, request: &OwnedObjectPath) -> zbus::Result<Message> {
        self.connection.call_method(Some(NAME), request, Some(REQUEST_INTERFACE), "Cancel", &()).await
    }

    /// The next signal from one of the daemon's objects.
    pub async fn signal(&mut self) -> Message {
        loop {
            let signal = tokio::time::timeout(PATIENCE, self.signals.recv()).await;
            let signal = signal.expect("no signal came").expect("the bus is gone");
            if signal.header().path().is_some_and(|path| path.starts_with(PATH)) {
                return signal;
            }
        }
    }

    /// The chunks up to the next `Finished`, and then that, as [`Self::ask`] gives it.
    pub async fn finish(&mut self) -> (Vec<(u32, String)>, Value) {
        let mut chunks = Vec::new();
        loop {
            let signal = self.signal().await;
            if signal.header().member().is_some_and(|member| member == "Finished") {
                return (chunks, text_and_details(&signal));
            }
            chunks.push(signal.body().deserialize().expect("the signal is not a chunk"));
        }
    }

    async fn call(&self, method: &str, prompt: &str, options: &Options<'_>) -> zbus::Result<Message> {
        let options: HashMap<_, _> = options.iter().map(|(name, value)| (*name, value)).collect();
        self.connection.call_method(Some(NAME), PATH, Some(NAME), method, &(prompt, options)).await
    }
}

/// Admits only the types that the docs promise.
fn text_and_details(message: &Message) -> Value {
    let (text, details): (String, HashMap<String, OwnedVariant>) = message.body().deserialize().expect("not sa{sv}");
    let mut fields = json!({ "text": text });
    for (name, value) in details {
        fields[name] = match &*value {
            Variant::Str(text) => json!(text.as_str()),
            Variant::Bool(flag) => json!(flag),
            Variant::I64(number) => json!(number),
            Variant::F64(number) => json!(number),
            other => panic!("a detail has the wrong type: {other:?}"),
        };
    }
    fields
}
