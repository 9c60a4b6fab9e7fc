//! Takes out of a sentence what is only for the eye. espeak-ng would read each asterisk and emoji by its name.

/// Leaves words with single spaces between them.
pub fn strip(sentence: &str) -> String {
    let plain = without_link_targets(sentence).replace(|c: char| c.is_control() || is_emoji(c), " ");
    let mut words = plain.split_whitespace().peekable();
    // A heading, a quotation, a list's item or a rule.
    words.next_if(|first| first.chars().all(|c| "#>-*+•=".contains(c)));
    let unadorned = |word: &str| match word {
        "*" => word.to_owned(),
        _ => word.replace(['*', '`', '~'], "").replace(['_', '|'], " ").trim().to_owned(),
    };
    Vec::from_iter(words.map(unadorned).filter(|word| !word.is_empty())).join(" ")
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
            ("\u{1}20A beep", "20A beep"),
            ("-5 °C, and 2 * 3 is #6", "-5 °C, and 2 * 3 is #6"),
        ];
        for (written, spoken) in cases {
            assert_eq!(super::strip(written), spoken);
        }
    }
}
