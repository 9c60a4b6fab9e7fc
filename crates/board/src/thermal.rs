//! The kernel's thermal zones.

use std::fmt;

use super::sysroot::Sysroot;

const FOLDER: &str = "sys/class/thermal";
/// In millidegrees. Drivers show a trip point that is not in use as zero, or as absolute zero.
const PLAUSIBLE_TRIPS: std::ops::Range<i64> = 30_000..200_000;

pub struct Thermometer(pub(super) Sysroot);

/// All in millidegrees Celsius.
#[derive(Debug, PartialEq, Eq)]
pub struct Zone {
    pub name: String,
    pub temperature: i64,
    pub throttles_at: Option<i64>,
    pub powers_off_at: Option<i64>,
}

impl Thermometer {
    pub fn read(&self) -> Vec<Zone> {
        let zones = self.0.names(FOLDER).into_iter().filter(|name| name.starts_with("thermal_zone"));
        zones.filter_map(|zone| self.zone(&zone)).collect()
    }

    fn zone(&self, zone: &str) -> Option<Zone> {
        let path = |file: &str| format!("{FOLDER}/{zone}/{file}");
        let trip = |n: usize| {
            let kind = self.0.text(path(&format!("trip_point_{n}_type")))?;
            Some((kind, self.0.number::<i64>(path(&format!("trip_point_{n}_temp")))?))
        };
        let trips: Vec<_> = (0..).map_while(trip).filter(|(_, at)| PLAUSIBLE_TRIPS.contains(at)).collect();
        // An `active` trip only starts a fan.
        let first = |wanted: &str| trips.iter().filter(|(kind, _)| kind == wanted).map(|&(_, at)| at).min();
        Some(Zone {
            temperature: self.0.number(path("temp"))?,
            name: self.0.text(path("type")).unwrap_or_else(|| zone.to_owned()),
            throttles_at: first("passive"),
            powers_off_at: first("critical"),
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is at {} °C", self.name, self.temperature / 1000)
    }
}
