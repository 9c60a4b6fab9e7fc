//! The interfaces that every object on a bus has: `Peer`, `Introspectable` and `Properties`.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use promptd_util::suggest::quoted;
use zbus::message::Body;
use zbus::{Connection, Variant, fdo};

use super::calls::Calls;
use super::reply::Responder;
use super::{NAME, PATH};
use crate::api::Status;
use crate::scheduler::Scheduler;

const PEER: &str = "org.freedesktop.DBus.Peer";
const INTROSPECTABLE: &str = "org.freedesktop.DBus.Introspectable";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

const STANDARD_XML: &str = include_str!("standard.xml");
const DAEMON_XML: &str = include_str!("../../../systemd/org.promptd.Daemon1.xml");
const REQUEST_XML: &str = include_str!("../../../systemd/org.promptd.Request1.xml");

const READY: &str = "Ready";

type Properties = HashMap<&'static str, Variant<'static>>;

/// A call to anything but promptd's own methods.
pub struct Call<'a> {
    pub path: &'a str,
    pub interface: &'a str,
    pub member: &'a str,
    pub body: Body,
}

impl Call<'_> {
    pub async fn answer(&self, status: &Status, calls: &Calls, responder: Responder) {
        let children = children(self.path, calls);
        let own_xml = if self.path == PATH { Some(DAEMON_XML) } else { calls.at(self.path).map(|_| REQUEST_XML) };
        match (self.interface, self.member) {
            (PEER, "Ping") => responder.send(fdo::Result::Ok(())).await,
            (PEER, "GetMachineId") => responder.send(machine_id()).await,
            _ if own_xml.is_none() && children.is_empty() => responder.fail(unknown_object(self.path)).await,
            (INTROSPECTABLE, "Introspect") => responder.send(fdo::Result::Ok(introspect(own_xml, &children))).await,
            (PROPERTIES, "GetAll") => responder.send(self.get_all(status)).await,
            (PROPERTIES, "Get") => responder.send(self.get(status)).await,
            (PROPERTIES, "Set") => responder.fail(fdo::Error::PropertyReadOnly("No property can be set.".into())).await,
            (interface, member) => {
                let message = format!("There is no method {} in {}.", quoted(member), quoted(interface));
                responder.fail(fdo::Error::UnknownMethod(message)).await;
            }
        }
    }

    fn get_all(&self, status: &Status) -> fdo::Result<Properties> {
        Ok(self.properties_of(self.body.deserialize().map_err(invalid)?, status))
    }

    fn get(&self, status: &Status) -> fdo::Result<Variant<'static>> {
        let (interface, name): (&str, &str) = self.body.deserialize().map_err(invalid)?;
        let unknown = || fdo::Error::UnknownProperty(format!("There is no property {}.", quoted(name)));
        self.properties_of(interface, status).remove(name).ok_or_else(unknown)
    }

    /// An empty name stands for any interface.
    fn properties_of(&self, interface: &str, status: &Status) -> Properties {
        if self.path == PATH && matches!(interface, NAME | "") { properties(status) } else { Properties::new() }
    }
}

pub fn unknown_object(path: &str) -> fdo::Error {
    fdo::Error::UnknownObject(format!("There is no object {}.", quoted(path)))
}

/// Emits `PropertiesChanged` at each change. Returns if the bus is gone.
pub async fn announce_status(connection: &Connection, scheduler: &Scheduler) {
    let mut status = scheduler.status();
    // The status may have changed since the name was taken, so each connection starts by announcing it.
    let mut was_ready = None;
    loop {
        let current = status.borrow_and_update().clone();
        let mut changed = properties(&current);
        if was_ready.replace(current.ready) == Some(current.ready) {
            changed.remove(READY);
        }
        let body = (NAME, changed, Vec::<&str>::new());
        let sent = connection.emit_signal(None::<&str>, PATH, PROPERTIES, "PropertiesChanged", &body).await;
        if sent.is_err() || status.changed().await.is_err() {
            return;
        }
    }
}

fn properties(status: &Status) -> Properties {
    Properties::from([(READY, status.ready.into()), ("StatusJson", status.to_json().into())])
}

/// The names of the nodes right below `path`.
fn children(path: &str, calls: &Calls) -> BTreeSet<String> {
    let prefix = format!("{}/", path.trim_end_matches('/'));
    let child = |object: &str| Some(object.strip_prefix(&prefix)?.split('/').next()?.to_owned());
    calls.iter().filter_map(|call| child(call.path.as_ref()?)).chain(child(PATH)).collect()
}

fn introspect(own_xml: Option<&str>, children: &BTreeSet<String>) -> String {
    let interfaces = own_xml.and_then(|xml| xml.split_once("<node>\n")?.1.split_once("</node>"));
    let interfaces = interfaces.map_or("", |(inside, _)| inside);
    let nodes: String = children.iter().map(|name| format!("  <node name=\"{name}\"/>\n")).collect();
    STANDARD_XML.replace("</node>", &format!("{interfaces}{nodes}</node>"))
}

fn machine_id() -> fdo::Result<String> {
    let id = fs::read_to_string("/etc/machine-id").or_else(|_| fs::read_to_string("/var/lib/dbus/machine-id"));
    id.map(|id| id.trim().to_owned()).map_err(|error| fdo::Error::IOError(error.to_string()))
}

fn invalid(error: zbus::Error) -> fdo::Error {
    fdo::Error::InvalidArgs(error.to_string())
}
