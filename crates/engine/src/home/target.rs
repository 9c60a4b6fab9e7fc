//! Finds the devices that some words denote. Every word must be true of a device, so that a device which the home
//! lacks, or which is elsewhere, never becomes the nearest match.

use super::inventory::Device;
use super::kind::Kind;
use super::lexicon::Sense;
use super::names::{Entry, Names};
use super::terms::Term;

/// What the user said of a call's target.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub terms: Vec<Term>,
    /// "All", and "in here".
    pub is_universal: bool,
    pub is_here: bool,
}

/// The devices that an action can be done to.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub domains: &'a [&'a str],
    /// Those among them that count only if the user names the device or its kind.
    pub guarded: &'a [&'a str],
}

#[derive(Debug)]
pub struct Target<'h> {
    pub devices: Vec<&'h Device>,
    /// Whether the user gave more than a place.
    pub is_singled_out: bool,
    /// Filters that only Home Assistant can apply, since the prompt has neither floors nor classes.
    pub floor: Option<String>,
    pub device_classes: &'static [&'static str],
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// With the user's words.
    NotFound(String),
    /// With what tells the candidates apart.
    Ambiguous(Vec<String>),
    /// The user gave a level, which the tool with this name would set.
    WrongTool(String),
    Unable,
}

type Entries<'n, 'h> = Vec<&'n Entry<'h>>;

impl Description {
    pub fn target<'h>(&self, scope: Scope<'_>, names: &Names<'h>) -> Result<Target<'h>, Refusal> {
        let mut floor = None;
        let mut terms = self.terms.clone();
        let mut found = fitting(&terms, scope, names);
        if found.is_empty()
            && let Some(at) = terms.iter().position(|term| term.is(Sense::Floor))
        {
            floor = Some(terms.remove(at).text);
            found = fitting(&terms, scope, names);
        }
        if self.is_here {
            found.retain(|entry| entry.device.area() == names.satellite);
        }
        if found.is_empty() {
            let exists = self.terms.is_empty() || !self.matches(names).is_empty() && !self.is_here;
            return Err(if exists { Refusal::Unable } else { Refusal::NotFound(self.words()) });
        }
        let Some(chosen) = self.choose(&terms, found, floor.is_some(), names)? else {
            return Err(Refusal::NotFound(self.words()));
        };
        let devices = chosen.iter().map(|entry| entry.device).collect();
        let is_singled_out = chosen.iter().all(|entry| singles_out(&terms, entry));
        Ok(Target { devices, is_singled_out, floor, device_classes: unproven_classes(&terms, &chosen) })
    }

    /// The devices of any domain of which every term is true.
    pub fn matches<'n, 'h>(&self, names: &'n Names<'h>) -> Entries<'n, 'h> {
        names.entries.iter().filter(|entry| self.terms.iter().all(|term| entry.explains(term))).collect()
    }

    fn words(&self) -> String {
        Vec::from_iter(self.terms.iter().map(|term| term.text.as_str())).join(" ")
    }

    /// Those of the `found` devices that are meant. `None` is for a single device that only its floor would identify.
    fn choose<'n, 'h>(
        &self,
        terms: &[Term],
        mut found: Entries<'n, 'h>,
        has_floor: bool,
        names: &Names<'h>,
    ) -> Result<Option<Entries<'n, 'h>>, Refusal> {
        let is_generic = terms.iter().all(|term| term.kind().is_some());
        let mut has_place = has_floor || terms.iter().any(|term| found.iter().any(|entry| entry.is_in(term)));
        let mut is_plural = self.is_universal || terms.iter().any(|term| term.is(Sense::Plural));
        if has_floor && is_generic {
            return Ok(is_plural.then_some(found));
        }
        let longest = found.iter().filter_map(|entry| entry.quoted_len(terms)).max();
        if longest.is_some() && !is_generic && !self.is_universal {
            found.retain(|entry| entry.quoted_len(terms) == longest);
            is_plural = false;
        }
        // "The bedroom" is not also the guest bedroom.
        narrow(&mut found, |entry| entry.is_area_said(terms));
        let is_near = |entry: &Entry<'_>| names.satellite.is_some() && entry.device.area() == names.satellite;
        if !has_place && !self.is_universal {
            has_place = narrow(&mut found, is_near);
            is_plural &= has_place || !is_generic;
        }
        for kind in terms.iter().filter_map(Term::kind) {
            narrow(&mut found, |entry| entry.may_be(kind));
        }
        // "The lamp" is the one that is called so, but "the light" could be any in the house.
        let picks_by_name =
            |kind: Kind| kind == Kind::Lamp || !is_plural && (has_place || !kind.device_classes().is_empty());
        for term in terms.iter().filter(|term| term.kind().is_some_and(picks_by_name)) {
            narrow(&mut found, |entry| entry.is_named(term));
        }
        if found.len() > 1 && !is_plural {
            narrow(&mut found, is_near);
            // A garage door is opened by its motor before its lock.
            narrow(&mut found, |entry| entry.device.domain != "lock" || names_a_lock(terms));
        }
        // "The light in the kitchen" is all that lights it, as it is to Home Assistant.
        let is_lighting = terms.iter().all(|term| term.kind() == Some(Kind::Light) || found[0].is_in(term))
            && found
                .iter()
                .all(|entry| entry.device.domain == "light" && entry.device.area() == found[0].device.area())
            && found[0].device.area().is_some();
        if found.len() == 1 || is_plural || is_lighting { Ok(Some(found)) } else { Err(ambiguity(&found)) }
    }
}

fn names_a_lock(terms: &[Term]) -> bool {
    terms.iter().any(|term| term.kind() == Some(Kind::Lock))
}

fn fitting<'n, 'h>(terms: &[Term], scope: Scope<'_>, names: &'n Names<'h>) -> Entries<'n, 'h> {
    let fits = |entry: &&Entry<'_>| {
        let domain = entry.device.domain.as_str();
        scope.domains.contains(&domain)
            && terms.iter().all(|term| entry.explains(term))
            && (!scope.guarded.contains(&domain) || singles_out(terms, entry))
    };
    names.entries.iter().filter(fits).collect()
}

fn singles_out(terms: &[Term], entry: &Entry<'_>) -> bool {
    terms.iter().any(|term| !entry.is_in(term)) || entry.quoted_len(terms).is_some()
}

/// Keeps those that pass, unless none does.
fn narrow(found: &mut Entries<'_, '_>, passes: impl Fn(&Entry<'_>) -> bool) -> bool {
    let is_possible = found.iter().any(|entry| passes(entry));
    found.retain(|entry| !is_possible || passes(entry));
    is_possible
}

/// The classes of a kind that the user said, if nothing in the prompt shows that each device is one.
fn unproven_classes(terms: &[Term], chosen: &[&Entry<'_>]) -> &'static [&'static str] {
    let is_identified = |entry: &&Entry<'_>| {
        entry.device.domain == "lock" || terms.iter().any(|term| entry.is_named(term) && !entry.is_in(term))
    };
    let mut classes = terms.iter().filter_map(Term::kind).map(Kind::device_classes).filter(|it| !it.is_empty());
    classes.next().filter(|_| !chosen.iter().all(is_identified)).unwrap_or_default()
}

fn ambiguity(found: &[&Entry<'_>]) -> Refusal {
    let is_same_name = found.iter().all(|entry| entry.device.name() == found[0].device.name());
    let label = |entry: &&Entry<'_>| entry.device.area().filter(|_| is_same_name).unwrap_or(entry.device.name()).into();
    let mut labels: Vec<String> = found.iter().map(label).collect();
    labels.sort_unstable();
    labels.dedup();
    Refusal::Ambiguous(labels)
}
