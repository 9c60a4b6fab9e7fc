//! Addresses devices in Home Assistant's terms: the fewest filters that match them, and nothing else.

use std::collections::HashSet;
use std::ptr;

use serde_json::{Map, Value, json};

use super::intents::{Effect, Intent, Intents};
use super::inventory::Device;
use super::lexicon::Direction;
use super::names::Names;
use super::target::{Refusal, Target};
use crate::ToolCall;

pub type Arguments = Map<String, Value>;

/// What is to be done, to whichever devices.
pub struct Action<'a> {
    pub intent: &'a Intent,
    /// The intent's own, unless the user's words have overruled it.
    pub effect: Effect,
    /// The model's, which are only hints.
    pub filters: Arguments,
    pub values: Arguments,
}

/// One call for each area whose devices of a domain are all meant, and one for each other device.
pub fn address(
    intents: &Intents,
    names: &Names<'_>,
    action: &Action<'_>,
    target: &Target<'_>,
) -> Result<Vec<ToolCall>, Refusal> {
    let home = Vec::from_iter(names.entries.iter().map(|entry| entry.device));
    let meant = HashSet::<_>::from_iter(target.devices.iter().map(|&device| ptr::from_ref(device)));
    let others = Vec::from_iter(home.iter().copied().filter(|&device| !meant.contains(&ptr::from_ref(device))));
    let mut calls = Vec::new();
    let mut seen = HashSet::new();
    for &device in &target.devices {
        let name = switch_for(action.effect, device).unwrap_or(&action.intent.name);
        let tool = intents.offered(name).ok_or(Refusal::Unable)?;
        let properties = tool.parameters.keywords().shift_remove("properties").unwrap_or_default();
        let takes = |name: &str| properties.get(name).is_some();

        let is_group = takes("area") && (target.devices.len() > 1 || target.floor.is_some());
        let group = is_group.then(|| as_group(device, &others)).flatten();
        let mut arguments = group.or_else(|| by_name(device, &home)).ok_or(Refusal::Unable)?;
        arguments.extend(target.floor.as_deref().map(|floor| ("floor".to_owned(), floor.into())));
        if !target.device_classes.is_empty() && device.domain != "lock" {
            arguments.insert("device_class".into(), target.device_classes.into());
        }
        // An intent that takes no domain has only one.
        arguments.retain(|name, _| name != "domain" || takes(name));
        if !arguments.keys().all(|name| takes(name)) {
            return Err(Refusal::Unable);
        }
        arguments.extend(action.values.clone());
        let call = ToolCall::new(tool.name.clone(), &arguments);
        if seen.insert((call.name.clone(), call.arguments.clone())) {
            calls.push(call);
        }
    }
    Ok(calls)
}

/// Its whole domain, or that in its area, unless one of the `others` is among those.
fn as_group(device: &Device, others: &[&Device]) -> Option<Arguments> {
    let alike = Vec::from_iter(others.iter().filter(|other| other.domain == device.domain));
    let domain = ("domain".to_owned(), json!([device.domain]));
    if alike.is_empty() {
        return Some(Arguments::from_iter([domain]));
    }
    let area = device.area().filter(|&area| alike.iter().all(|other| other.area() != Some(area)))?;
    Some(Arguments::from_iter([("area".to_owned(), area.into()), domain]))
}

/// `None` for a device with a namesake and no area to tell them apart by.
fn by_name(device: &Device, home: &[&Device]) -> Option<Arguments> {
    let name = device.name().to_lowercase();
    let is_namesake =
        |other: &&&Device| !ptr::eq(**other, device) && other.names.iter().any(|it| it.to_lowercase() == name);
    let (alike, unlike): (Vec<&Device>, Vec<_>) =
        home.iter().filter(is_namesake).partition(|it| it.domain == device.domain);
    let mut filters = Arguments::from_iter([("name".to_owned(), device.name().into())]);
    if !alike.is_empty() {
        filters.insert("area".into(), device.area()?.into());
    }
    if !unlike.is_empty() {
        filters.insert("domain".into(), json!([device.domain]));
    }
    Some(filters)
}

/// To Home Assistant, a lock is on when it is locked, and a cover when it is open.
fn switch_for(effect: Effect, device: &Device) -> Option<&'static str> {
    let Effect::Switch(direction) = effect else { return None };
    let is_on = match direction {
        Direction::On | Direction::Lock => true,
        Direction::Off | Direction::Unlock => false,
        Direction::Open | Direction::Close => (direction == Direction::Open) != (device.domain == "lock"),
    };
    Some(if is_on { "HassTurnOn" } else { "HassTurnOff" })
}
