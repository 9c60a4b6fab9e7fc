//! Quantisations as publishers and users spell them. All names here are in lower case.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// Unsloth puts it before its own mixes.
const DYNAMIC: &str = "ud-";

/// Its group is the last word of a name that is a quantisation.
static QUANT: LazyLock<Regex> = LazyLock::new(|| {
    let quant = r"[it]?q\d(?:_(?:\d|k|nl|x{0,2}[sml]))+|(?:bf|fp?)(?:16|32)|mxfp4";
    Regex::new(&format!(r"(?s)^(?:.*[^a-z\d])?({quant})(?:[^a-z\d]|$)")).expect("the pattern is valid")
});

/// The quantisation in a file's name, as it goes into the model's name in the store.
pub(super) fn find(stem: &str) -> Option<String> {
    let found = QUANT.captures_iter(stem).next()?.get_group(1)?;
    Some(stem[found].replace("fp16", "f16"))
}

/// The same in its usual spelling, and with `ud-` if the name has that.
pub(super) fn label(stem: &str) -> Option<String> {
    let quant = find(stem)?;
    let prefix = if stem.contains(&format!("{DYNAMIC}{quant}")) { DYNAMIC } else { "" };
    Some(format!("{prefix}{}", usual(&quant)))
}

pub(super) fn usual(quant: &str) -> &str {
    match quant {
        "fp16" => "f16",
        "fp32" => "f32",
        _ => quant,
    }
}

/// Whether the two are one quantisation, if a publisher's own mix counts as the plain one.
pub(super) fn is_like(wanted: &str, quant: &str) -> bool {
    usual(wanted.trim_start_matches(DYNAMIC)) == usual(quant)
}

/// Whether `wanted` names a stored `variant`, which is a quantisation or a file's stem.
pub(super) fn names(wanted: &str, variant: &str) -> bool {
    is_like(wanted, variant) || wanted == variant || label(variant).is_some_and(|label| label == usual(wanted))
}
