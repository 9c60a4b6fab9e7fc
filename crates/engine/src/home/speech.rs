//! What promptd says itself: how the calls went, from their results alone, and why there was none.

use serde_json::Value;

use super::lexicon::{ENGLISH, Phrases};
use super::target::Refusal;
use super::terms::Language;
use crate::tools::Exchange;

/// More names than this are not read out.
const MAX_SPOKEN: usize = 4;
const MAX_REASON_BYTES: usize = 200;

/// Whether the call failed, for any of its devices.
pub fn has_failed(exchange: &Exchange<'_>) -> bool {
    let response = response(exchange);
    exchange.has_failed()
        || exchange.result.is_null()
        || response["response_type"] == "error"
        || response["success"] == false
        || !entities(response, "failed").is_empty()
}

pub fn report(exchanges: &[&Exchange<'_>], language: Language) -> String {
    let phrases = &language.or_english().phrases;
    let mut done = Vec::new();
    let mut failed = Vec::new();
    let mut own_words = Vec::new();
    for exchange in exchanges {
        let response = response(exchange);
        done.extend(entities(response, "success"));
        failed.extend(entities(response, "failed"));
        if exchange.has_failed() {
            failed.extend(exchange.call.arguments.to_map().get("name").and_then(Value::as_str).map(str::to_owned));
        } else if !has_failed(exchange) {
            own_words.extend(response["speech"]["plain"]["speech"].as_str().filter(|words| !words.is_empty()));
        }
    }
    let mut sentences = Vec::new();
    let is_whole = !exchanges.iter().any(|exchange| has_failed(exchange));
    if is_whole && own_words.len() == exchanges.len() {
        sentences.extend(own_words.into_iter().map(str::to_owned));
    } else if is_whole || (1..=MAX_SPOKEN).contains(&done.len()) {
        // "OK" is understood in most languages.
        sentences.push(with_names(if language.is_known() { phrases.done } else { "OK" }, done));
    }
    if !is_whole {
        sentences.push(with_names(phrases.failed, failed));
        sentences.extend(exchanges.iter().find_map(|exchange| reason(exchange)).filter(|_| speaks_english(language)));
    }
    sentences.join(" ")
}

pub fn refusal(refusal: &Refusal, language: Language) -> String {
    let Phrases { unable, not_found, which, which_of, or, .. } = language.or_english().phrases;
    match refusal {
        Refusal::Unable | Refusal::WrongTool(_) => unable.to_owned(),
        Refusal::NotFound(words) => not_found.replace("{}", &format!("\"{words}\"")),
        Refusal::Ambiguous(labels) => match &labels[..] {
            [others @ .., last] if (2..=MAX_SPOKEN).contains(&labels.len()) => {
                which_of.replace("{}", &format!("{} {or} {last}", others.join(", ")))
            }
            _ => which.to_owned(),
        },
    }
}

pub fn speaks_english(language: Language) -> bool {
    std::ptr::eq(language.or_english(), &ENGLISH)
}

/// Newer releases wrap it, to say beside it whether it is an error.
fn response<'e>(exchange: &'e Exchange<'_>) -> &'e Value {
    let is_wrapped = exchange.result["error"].is_boolean();
    if is_wrapped { &exchange.result["data"] } else { &exchange.result }
}

/// An area counts as a success even if all its devices have failed, so it is left out.
fn entities(response: &Value, list: &str) -> Vec<String> {
    let targets = response["data"][list].as_array().into_iter().flatten();
    let entities = targets.filter(|target| target["type"] != "area" && target["type"] != "floor");
    entities.map(|target| target["name"].as_str().unwrap_or_default().to_owned()).collect()
}

/// Home Assistant's own, if it is fit to be spoken.
fn reason(exchange: &Exchange<'_>) -> Option<String> {
    // What follows lists the call's filters.
    let text = response(exchange)["error_text"].as_str()?.split(" (given ").next()?;
    let is_plain = !text.is_empty() && text.len() <= MAX_REASON_BYTES && !text.contains(['<', '{', '[', '_']);
    is_plain.then(|| format!("{}.", text.trim_end_matches('.')))
}

fn with_names(phrase: &str, mut names: Vec<String>) -> String {
    names.retain(|name| !name.is_empty());
    names.dedup();
    if (1..=MAX_SPOKEN).contains(&names.len()) {
        format!("{phrase}: {}.", names.join(", "))
    } else {
        format!("{phrase}.")
    }
}
