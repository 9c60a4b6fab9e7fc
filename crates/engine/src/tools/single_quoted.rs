//! Python's strings in single quotes, as models write them.
//!
//! Templates do not escape an apostrophe, so models have learnt `'the kid's room'`. A quote therefore ends a string only
//! before punctuation.

/// One of these follows a string.
const FOLLOWERS: &[u8] = b",:)]}";
const ESCAPES: [(char, char); 3] = [('n', '\n'), ('r', '\r'), ('t', '\t')];

/// A Lark expression for a string of so many characters. An apostrophe counts as one with what follows it, so it has
/// to be escaped under a maximum.
pub fn pattern(min: u64, max: Option<u64>) -> String {
    let apostrophe = if max.is_none() { r"|'[^,:)\]}'\\\x00-\x1f]" } else { "" };
    let max = max.map(|max| max.to_string()).unwrap_or_default();
    format!(r#"/'([^'\\\x00-\x1f]|\n|\\['"\\nrt]{apostrophe}){{{min},{max}}}'/"#)
}

/// That of the content with which `text` starts, if its end is there.
pub fn length(text: &[u8]) -> Option<usize> {
    let mut is_escaped = false;
    text.windows(2).position(|pair| {
        let is_end = pair[0] == b'\'' && !is_escaped && FOLLOWERS.contains(&pair[1]);
        is_escaped = pair[0] == b'\\' && !is_escaped;
        is_end
    })
}

pub fn escape(text: &str) -> String {
    let mut content = String::new();
    for (at, character) in text.char_indices() {
        let is_apostrophe =
            character == '\'' && text[at + 1..].starts_with(|next: char| next.is_alphanumeric() || next == ' ');
        match ESCAPES.iter().find(|(_, meant)| *meant == character) {
            Some(&(letter, _)) => content.extend(['\\', letter]),
            None if matches!(character, '\\' | '\'') && !is_apostrophe => content.extend(['\\', character]),
            None => content.push(character),
        }
    }
    content
}

pub fn unescape(content: &str) -> String {
    let mut characters = content.chars();
    let next = || match characters.next()? {
        '\\' => characters.next().map(|it| ESCAPES.iter().find(|(letter, _)| *letter == it).map_or(it, |pair| pair.1)),
        other => Some(other),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use promptd_tokenizer::fixture::jumble;

    use super::*;

    #[test]
    fn any_text_comes_back_from_its_spelling() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text = jumble(&mut rng, &["'", "\\", "n", "\n", " ", ",", ")", "é", "\""], 6);
            let content = escape(&text);
            assert_eq!(length(format!("{content}')").as_bytes()), Some(content.len()), "{text:?}");
            assert_eq!(unescape(&content), text);
        }
    }
}
