//! "Did you mean" hints for a name that is not valid, by edit distance.

/// Enough to recognise a value by.
const MAX_QUOTED_CHARS: usize = 60;

/// A user's word, made safe for one line of a message.
pub fn quoted(word: &str) -> String {
    let shown: String = word.chars().take(MAX_QUOTED_CHARS).collect();
    format!("\"{}{}\"", shown.escape_debug(), if shown.len() < word.len() { "..." } else { "" })
}

/// The valid word that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let word = word.chars().take(MAX_QUOTED_CHARS).collect::<String>().to_lowercase();
    valid
        .iter()
        .filter_map(|&candidate| {
            let lower = candidate.to_lowercase();
            let edits = strsim::osa_distance(&word, &lower);
            let is_part = word.len().min(lower.len()) >= 3 && (lower.contains(&word) || word.contains(&lower));
            (edits <= lower.len().div_ceil(3) || is_part).then_some((edits, candidate))
        })
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, candidate)| candidate)
}

/// The nearest of `valid`, or all of them when none is near.
pub fn hint(word: &str, valid: &[&str]) -> String {
    match nearest(word, valid) {
        Some(near) => format!("did you mean \"{near}\"?"),
        None => format!("use one of: {}", valid.join(", ")),
    }
}
