//! JSON as JavaScript writes it, where a string that was cut inside an emoji ends in a lone surrogate.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::DeserializeOwned;

const HIGH: Range<u32> = 0xd800..0xdc00;
const LOW: Range<u32> = 0xdc00..0xe000;
const REPLACEMENT: &[u8] = br"\ufffd";

/// Reads each lone surrogate as U+FFFD.
pub fn parse_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(&well_formed(json))
}

/// Keeps the length, so that an error's column stays true.
fn well_formed(json: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(gap) = json.get(at..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\')) {
        at += gap;
        let end = at + REPLACEMENT.len();
        at = match escaped_unit(json, at) {
            Some(unit) if HIGH.contains(&unit) && escaped_unit(json, end).is_some_and(|next| LOW.contains(&next)) => {
                end + REPLACEMENT.len()
            }
            Some(unit) if HIGH.contains(&unit) || LOW.contains(&unit) => {
                mended.to_mut()[at..end].copy_from_slice(REPLACEMENT);
                end
            }
            _ => at + 2,
        };
    }
    mended
}

/// The UTF-16 code unit of a `\u` escape that starts at `at`.
fn escaped_unit(json: &[u8], at: usize) -> Option<u32> {
    let digits = json.get(at..at + REPLACEMENT.len())?.strip_prefix(br"\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_code_units_read_as_lossy_utf16() {
        let pieces: [(&str, &[u16]); 7] = [
            (r"\ud83e", &[0xd83e]),
            (r"\uDBFF", &[0xdbff]),
            (r"\udee0", &[0xdee0]),
            (r"\u00fc", &[0xfc]),
            (r"\\", &[0x5c]),
            (r#"\""#, &[0x22]),
            ("ud800", &[0x75, 0x64, 0x38, 0x30, 0x30]),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (text, units): (String, Vec<_>) = (0..rng.usize(..8)).map(|_| rng.choice(pieces).unwrap()).unzip();
            let read: String = parse_json(format!("\"{text}\"").as_bytes()).unwrap();
            assert_eq!(read, String::from_utf16_lossy(&units.concat()), "{text}");
            // Whatever is cut short stays an error.
            assert!(parse_json::<String>(format!("\"{}", &text[..rng.usize(..=text.len())]).as_bytes()).is_err());
        }
    }
}
