//! Takes out of a sentence what is only for the eye. espeak-ng would read each asterisk and emoji by its name.

/// Leaves words with single spaces between them.
pub fn strip(sentence: &str) -> String {
    let plain = without_link_targets(sentence).replace(|c: char| c.is_control() || is_emoji(c), " ");
    let mut words = plain.split_whitespace().peekable();
    // A heading, a quotation, a list's item or a rule.
    words.next_if(|first| first.chars().all(|c| "#>-*+•=".contains(c)));
    Vec::from_iter(words.map(unadorned).filter(|word| !word.is_empty())).join(" ")
}

/// A mark that stands alone or between digits is arithmetic or a range. Without it, 2*3 would be read as 23.
fn unadorned(word: &str) -> String {
    let is_number = |side: Option<char>| side.is_some_and(char::is_numeric);
    let spoken = word.char_indices().filter_map(|(at, letter)| match letter {
        '*' if word == "*" => Some(letter),
        '*' | '~' | '`' => {
            let (before, after) = (word[..at].trim_end_matches(letter), word[at..].trim_start_matches(letter));
            (is_number(before.chars().next_back()) && is_number(after.chars().next())).then_some(letter)
        }
        '_' | '|' => Some(' '),
        _ => Some(letter),
    });
    String::from_iter(spoken).trim().to_owned()
}

/// `[words](address)` keeps its words.
fn without_link_targets(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((words, (_, rest))) =
        text.split_once("](").and_then(|(words, target)| Some((words, target.split_once(')')?)))
    {
        plain += &words.replace('[', "");
        text = rest;
    }
    plain + text
}

fn is_emoji(c: char) -> bool {
    matches!(c, '\u{1f000}'..='\u{1faff}' | '\u{2600}'..='\u{27bf}' | '\u{2b00}'..='\u{2bff}' | '\u{fe0f}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    #[test]
    fn markdown_and_emoji_go_and_what_has_a_meaning_stays() {
        let cases = [
            ("## **The** `light` is _on_ 💡!\r\n", "The light is on !"),
            ("- See [the guide](https://a.test/b).", "See the guide."),
            ("| hall_lamp | 3 |", "hall lamp 3"),
            ("---", ""),
            ("**2*3**, 2**8 or 5~10", "2*3, 2**8 or 5~10"),
            ("\u{1}20A beep", "20A beep"),
            ("-5 °C, and 2 * 3 is #6", "-5 °C, and 2 * 3 is #6"),
        ];
        for (written, spoken) in cases {
            assert_eq!(super::strip(written), spoken);
        }
    }
}
