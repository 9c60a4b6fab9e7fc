//! The `[dbus]` table.

use std::fmt;

use promptd_config_reader::Node;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, not_one_of, word};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dbus {
    pub bus: Bus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bus {
    System,
    Session,
    Address(String),
}

impl fmt::Display for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System => "system",
            Self::Session => "session",
            Self::Address(address) => address,
        })
    }
}

impl Dbus {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        Self { bus: table.get("bus", bus).unwrap_or(Bus::System) }
    }
}

fn bus(node: &Node) -> Parsed<Bus> {
    let given = word(node)?;
    match given.to_lowercase().as_str() {
        "system" => Ok(Bus::System),
        "session" => Ok(Bus::Session),
        _ if given.contains(':') => match given.parse::<zbus::Address>() {
            Ok(_) => Ok(Bus::Address(given)),
            Err(error) => Err(format!("is not a D-Bus address such as \"unix:path=/run/bus\": {error}")),
        },
        _ => Err(not_one_of(&given, &["system", "session", "unix:path=SOCKET"])),
    }
}
