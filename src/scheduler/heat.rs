//! Load shedding, with hysteresis, as the board nears its thermal trip points.
//!
//! The temperature is read when a request arrives, and by a timer only while the board is not cool. So nothing wakes
//! an idle daemon.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use promptd_board::{Thermometer, Zone};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::lock;
use crate::api::{Status, Thermal};

/// How long a reading is good for.
pub const INTERVAL: Duration = Duration::from_secs(1);
/// In millidegrees below the point at which the kernel powers off. Throttling has failed to hold a board this hot.
const MARGIN: i64 = 10_000;
/// How far the board must cool again before a level is lifted.
const HYSTERESIS: i64 = 5_000;

pub struct Heat {
    gauge: Mutex<Gauge>,
    status: watch::Sender<Status>,
}

struct Gauge {
    thermometer: Thermometer,
    level: Thermal,
    read_at: Option<Instant>,
    is_watched: bool,
}

impl Heat {
    pub fn new(thermometer: Thermometer, status: watch::Sender<Status>) -> Arc<Self> {
        let gauge = Gauge { thermometer, level: Thermal::Normal, read_at: None, is_watched: false };
        Arc::new(Self { gauge: Mutex::new(gauge), status })
    }

    pub fn use_thermometer(&self, thermometer: Thermometer) {
        lock(&self.gauge).thermometer = thermometer;
    }

    pub fn admits(self: &Arc<Self>, priority: i64, runtime: &Handle) -> bool {
        let level = self.level();
        if level != Thermal::Normal && !std::mem::replace(&mut lock(&self.gauge).is_watched, true) {
            let heat = self.clone();
            runtime.spawn(async move {
                while heat.level() != Thermal::Normal {
                    sleep(INTERVAL).await;
                }
                lock(&heat.gauge).is_watched = false;
            });
        }
        match level {
            Thermal::Normal => true,
            Thermal::Warm => priority >= 0,
            Thermal::Hot => priority > 0,
        }
    }

    fn level(&self) -> Thermal {
        let mut gauge = lock(&self.gauge);
        if gauge.read_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return gauge.level;
        }
        let zones = gauge.thermometer.read();
        let before = gauge.level;
        let worst = zones.iter().map(|zone| (judge(zone, before), zone)).max_by_key(|(level, _)| *level);
        let level = worst.map_or(Thermal::Normal, |(level, _)| level);
        gauge.level = level;
        gauge.read_at = Some(Instant::now());
        match worst {
            _ if level == before => return level,
            Some((Thermal::Hot, zone)) => warn!("{zone}, so only requests with a priority above 0 are taken"),
            Some((Thermal::Warm, zone)) => warn!("{zone}, so requests with a priority below 0 are refused"),
            _ => info!("the board has cooled, and takes all requests again"),
        }
        self.status.send_modify(|status| status.thermal = level);
        level
    }
}

fn judge(zone: &Zone, before: Thermal) -> Thermal {
    let reaches = |level: Thermal, limit: Option<i64>| {
        limit.is_some_and(|limit| zone.temperature >= limit - if before >= level { HYSTERESIS } else { 0 })
    };
    if reaches(Thermal::Hot, zone.powers_off_at.map(|limit| limit - MARGIN)) {
        Thermal::Hot
    } else if reaches(Thermal::Warm, zone.throttles_at) {
        Thermal::Warm
    } else {
        Thermal::Normal
    }
}

#[cfg(test)]
mod tests {
    use super::Thermal::*;
    use super::*;

    #[test]
    fn a_level_is_reached_at_its_limit_and_left_five_degrees_below() {
        let course =
            [(74, Normal), (75, Warm), (70, Warm), (69, Normal), (104, Warm), (105, Hot), (100, Hot), (99, Warm)];
        course.into_iter().fold(Normal, |before, (degrees, expected)| {
            let (throttles_at, powers_off_at) = (Some(75_000), Some(115_000));
            let zone = Zone { name: "soc".into(), temperature: degrees * 1000, throttles_at, powers_off_at };
            assert_eq!(judge(&zone, before), expected, "at {degrees}");
            expected
        });
    }
}
