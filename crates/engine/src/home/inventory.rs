//! Reads the home out of Home Assistant's system prompt, and cuts that prompt into the parts that change at different
//! rates.

use saphyr_parser::{Event, Parser};

use crate::template::Appendix;

/// Ends the line before the list of devices, in every release that has one.
const LIST_HEADING: &str = "An overview of the areas and the devices in this smart home:";
const SATELLITE: &str = "You are in area ";
const SATELLITE_END: &str = " and all generic commands";
/// Advice on the tools as Home Assistant has them, which is not as the model sees them.
const TOOL_ADVICE: &str = "When controlling Home Assistant always call the intent tools.";
/// Thousands of devices, and more than any context holds.
const MAX_PROMPT_BYTES: usize = 256 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Device {
    /// Its name and its aliases.
    pub names: Vec<String>,
    pub domain: String,
    /// Its area's name and aliases.
    pub areas: Vec<String>,
}

pub struct Home {
    pub devices: Vec<Device>,
    /// The area of the voice satellite that heard the user.
    pub satellite: Option<String>,
    /// What comes before the list: the owner's instructions and Home Assistant's.
    pub instructions: String,
    /// The list, and what follows it.
    pub appendix: Appendix,
}

impl Home {
    /// `None` if `system` is not a prompt of Home Assistant's with a list of devices.
    pub fn read(system: &str) -> Option<Self> {
        let heading_end = system.find(LIST_HEADING).filter(|_| system.len() <= MAX_PROMPT_BYTES)? + LIST_HEADING.len();
        let heading_start = system[..heading_end].rfind('\n').map_or(0, |at| at + 1);
        let after = system[heading_end..].strip_prefix('\n')?;
        let is_listed = |line: &&str| line.starts_with("- ") || line.starts_with("  ");
        let (list, rest) = after.split_at(after.split_inclusive('\n').take_while(is_listed).map(str::len).sum());
        let devices = read_devices(list).filter(|devices| !devices.is_empty())?;

        // Older releases have the satellite's line before the list.
        let is_kept = |line: &&str| !line.starts_with(TOOL_ADVICE);
        let (satellite_lines, instructions): (Vec<_>, Vec<_>) =
            system[..heading_start].lines().filter(is_kept).partition(|line| line.starts_with(SATELLITE));
        let passing = Vec::from_iter(satellite_lines.into_iter().chain(rest.trim().lines().filter(is_kept)));
        Some(Self {
            devices,
            satellite: passing.iter().find_map(|line| satellite_area(line)).map(str::to_owned),
            instructions: instructions.join("\n"),
            appendix: Appendix {
                lasting: Some(format!("\n{}\n{list}", &system[heading_start..heading_end]).into()),
                passing: (!passing.is_empty()).then(|| passing.join("\n").into()),
            },
        })
    }
}

impl Device {
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    pub fn area(&self) -> Option<&str> {
        self.areas.first().map(String::as_str)
    }
}

fn satellite_area(line: &str) -> Option<&str> {
    let (place, _) = line.strip_prefix(SATELLITE)?.rsplit_once(SATELLITE_END)?;
    Some(place.rsplit_once(" (floor ").map_or(place, |(area, _)| area))
}

/// A YAML list of mappings. It is read as events, so that an alias cannot expand.
fn read_devices(list: &str) -> Option<Vec<Device>> {
    const IN_DEVICE: usize = 2;
    let several = |text: &str| text.split(", ").filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let mut devices: Vec<Device> = Vec::new();
    let mut depth = 0;
    let mut key = None;
    for event in Parser::new_from_str(list) {
        match event.ok()?.0 {
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                depth += 1;
                key = None;
                if depth == IN_DEVICE {
                    devices.push(Device::default());
                }
            }
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            Event::Scalar(text, ..) if depth == IN_DEVICE => match key.take().as_deref() {
                None => key = Some(text),
                Some("names") => devices.last_mut()?.names = several(&text),
                Some("areas") => devices.last_mut()?.areas = several(&text),
                Some("domain") => devices.last_mut()?.domain = text.into(),
                Some(_) => {}
            },
            _ => {}
        }
    }
    devices.retain(|device| !device.names.is_empty() && !device.domain.is_empty());
    Some(devices)
}
