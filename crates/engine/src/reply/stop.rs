//! Ends the answer before a stop string, wherever the tokens happen to divide it.

use std::ops::ControlFlow;

pub struct Stops {
    strings: Vec<String>,
    /// Text that could be the start of a stop string.
    held: String,
    stopped: bool,
}

impl Stops {
    pub fn new<'a>(strings: impl Iterator<Item = &'a str>) -> Self {
        Self {
            strings: strings.filter(|string| !string.is_empty()).map(str::to_owned).collect(),
            held: String::new(),
            stopped: false,
        }
    }

    /// Appends to `out` what is now sure to come before any stop string, and breaks if one is complete.
    pub fn push(&mut self, text: &str, out: &mut String) -> ControlFlow<()> {
        let held = &mut self.held;
        held.push_str(text);
        // The one that ends first is the one that would be found if each character were a token.
        let found = self.strings.iter().filter_map(|string| held.find(string).map(|at| (at + string.len(), at))).min();
        if let Some((_, start)) = found {
            out.push_str(&held[..start]);
            self.stopped = true;
            return ControlFlow::Break(());
        }
        let could_start = |&at: &usize| self.strings.iter().any(|string| string.starts_with(&held[at..]));
        let ready = held.char_indices().map(|(at, _)| at).find(could_start).unwrap_or(held.len());
        out.push_str(held.drain(..ready).as_str());
        ControlFlow::Continue(())
    }

    /// Takes the last of the text, and holds nothing back.
    pub fn finish(&mut self, text: &str, out: &mut String) {
        if !self.stopped && self.push(text, out).is_continue() {
            out.push_str(&std::mem::take(&mut self.held));
        }
    }
}
