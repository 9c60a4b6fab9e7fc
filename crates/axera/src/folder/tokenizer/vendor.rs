//! Builds a BPE tokenizer from the text file that the vendor's converter writes.
//!
//! The vendor's runner encodes some kinds of file by greedy longest match, which gives other ids than the model was
//! trained on. Here every kind is merged by rank, within the words of its family's split pattern.

use std::borrow::Cow;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use promptd_tokenizer::merge::MAX_MERGES;
use promptd_tokenizer::roles::{Kind, Roles};
use promptd_tokenizer::spelling::{SPACE_MARK, decode, decode_fallback};
use promptd_tokenizer::vocabulary::MAX_TOKENS;
use promptd_tokenizer::{Alphabet, Merges, Pattern, Scheme, Tokenizer, TokenizerError, Vocabulary, at_most};

use super::super::family::Family;
use super::latin1::Recovery;
use super::{Token, damaged, special, tag_kind};

const MAGIC: usize = 430;

/// The kinds of file. Each token is, in turn: base64 with a score and a type; base64; text, with merges to follow.
const SENTENCEPIECE: usize = 0;
const RANKED: usize = 1;
const MERGED: usize = 3;

/// By the number in a file with merges, where 0 is unknown and 4 is o200k.
const PATTERNS: [Option<Pattern>; 4] = [None, Some(Pattern::Qwen35), Some(Pattern::Qwen2), Some(Pattern::Llama3)];

pub struct VendorFile<'a> {
    pub tokens: Vec<Token>,
    header: Header,
    alphabet: Alphabet,
    scores: Vec<f32>,
    merge_lines: Vec<&'a str>,
}

impl<'a> VendorFile<'a> {
    pub fn read(text: &'a str) -> Result<Self, TokenizerError> {
        let lines = &mut text.lines();
        let header = Header::read(lines)?;
        let token_lines: Vec<_> = lines.take(header.tokens).collect();
        let merge_lines: Vec<_> = lines.take(header.merges).collect();
        // For Gemma 3 the converter counts a token for images that it may not write.
        let least = header.tokens.saturating_sub(usize::from(header.kind == SENTENCEPIECE));
        if token_lines.len() < least || merge_lines.len() < header.merges {
            return Err(damaged("the file ends early; download it again"));
        }
        let unreadable = |id| damaged(format!("token {id} cannot be read"));
        let entry = |(id, line)| Entry::read(header.kind, line).ok_or_else(|| unreadable(id));
        let entries = token_lines.into_iter().enumerate().map(entry).collect::<Result<Vec<_>, _>>()?;

        // Nothing but the spelling of a space tells the two alphabets apart.
        let starting = |mark: &str| entries.iter().filter(|entry| entry.spelling.starts_with(mark.as_bytes())).count();
        let marked = starting(SPACE_MARK.encode_utf8(&mut [0; 4]));
        let has_characters = header.kind == SENTENCEPIECE || marked > starting("Ġ") + starting(" ");
        let alphabet = if has_characters { Alphabet::Characters } else { Alphabet::Bytes };

        let scores = (0..).zip(&entries).map(|(id, entry)| entry.score.unwrap_or(-(id as f32))).collect();
        let mut recovery = Recovery::new(entries.iter().map(|entry| &entry.spelling[..]));
        let token = |(id, Entry { spelling, kind, .. })| {
            let text = match (header.kind, alphabet) {
                (RANKED, Alphabet::Bytes) => return Ok((spelling, Kind::Normal)),
                (RANKED, Alphabet::Characters) => recovery.text(&spelling),
                _ => String::from_utf8(spelling).map_err(|_| unreadable(id))?,
            };
            Ok(match decode_fallback(&text) {
                Some(byte) if has_characters => (vec![byte], Kind::Byte),
                _ => (decode(alphabet, &text).into_owned(), kind),
            })
        };
        let mut tokens = entries.into_iter().enumerate().map(token).collect::<Result<Vec<_>, TokenizerError>>()?;
        let is_gemma = has_characters && tokens.iter().any(|(bytes, _)| bytes == b"<bos>");
        for &id in &header.special {
            if let Some((bytes, kind @ Kind::Normal)) = tokens.get_mut(id as usize) {
                // The file lists every added token as special, be it a marker, a run of spaces or Gemma's HTML.
                *kind = tag_kind(bytes).filter(|_| !(is_gemma && is_html(bytes))).unwrap_or(Kind::Added);
            }
        }
        Ok(Self { tokens, header, alphabet, scores, merge_lines })
    }

    pub fn stops(&self) -> &[u32] {
        &self.header.stops
    }

    /// `family` tells what the file does not.
    pub fn build(self, family: Option<Family>, template: &str) -> Result<Tokenizer, TokenizerError> {
        let Self { tokens, header, alphabet, scores, merge_lines } = self;
        let named = |name| special(&tokens, name);
        // A file with merges lists no prefix, and Gemma needs one. So does Llama 3, but not the models that borrow its
        // vocabulary for ChatML.
        let of_llama = || named("<|begin_of_text|>").filter(|_| named("<|im_start|>").is_none());
        let bos = header.prefix.first().copied().or_else(|| named("<bos>")).or_else(of_llama);
        // The stop ids are in no order, and templates that write the EOS mean the end of a turn.
        let eos = named("<|im_end|>").filter(|id| header.stops.contains(id)).or(header.stops.first().copied());
        let unknown = named("<unk>").filter(|_| alphabet == Alphabet::Characters);
        let roles = Roles { bos, eos, unknown, ends: header.stops.clone(), template };
        let vocabulary = Vocabulary::new(tokens.into_iter(), &roles)?;

        let merges = if header.kind == MERGED {
            let pair = |(rank, line): (usize, &&str)| {
                let side = |text| Some(decode(alphabet, &unescape(text)?).into_owned());
                let pair =
                    line.trim_end_matches(' ').split_once(' ').and_then(|(left, right)| side(left).zip(side(right)));
                pair.ok_or_else(|| damaged(format!("merge {rank} is not a pair of tokens")))
            };
            Merges::listed(&vocabulary, merge_lines.iter().enumerate().map(pair))?
        } else {
            Merges::scored(scores.into_iter())
        };
        let (split, space_prefix) = match alphabet {
            Alphabet::Bytes => (Some(pattern(header.pattern, family.and_then(|family| family.split))?), false),
            Alphabet::Characters => (None, family.map_or(header.kind == SENTENCEPIECE, Family::has_space_prefix)),
        };
        Ok(Tokenizer::new(vocabulary, merges, Scheme { alphabet, split, space_prefix, add_bos: bos.is_some() }))
    }
}

/// The file's own `number` wins, unless it is the converter's nearest for a pattern that it has no number for.
fn pattern(number: usize, family: Option<Pattern>) -> Result<Pattern, TokenizerError> {
    match (PATTERNS.get(number), family) {
        (_, Some(own @ (Pattern::SmolLm | Pattern::MiniCpm5 | Pattern::Hunyuan))) => Ok(own),
        (Some(numbered), _) => numbered.or(family).ok_or_else(|| {
            damaged("it names no split pattern; put the model's tokenizer.json in a subfolder called tokenizer")
        }),
        (None, _) => Err(TokenizerError::UnknownPattern { name: number.to_string(), known: "1, 2, 3".into() }),
    }
}

/// Such as `<b>` or `</table>`. Gemma's own markers have other names.
fn is_html(bytes: &[u8]) -> bool {
    let name = bytes.trim_ascii().strip_prefix(b"<").and_then(|rest| rest.strip_suffix(b">")).unwrap_or_default();
    let name = name.strip_prefix(b"/").unwrap_or(name);
    let is_marker = [&b"pad"[..], b"unk", b"mask", b"bos", b"eos"].contains(&name) || name.starts_with(b"unused");
    !name.is_empty() && name.iter().all(u8::is_ascii_alphanumeric) && !is_marker
}

/// The first four lines.
struct Header {
    kind: usize,
    special: Vec<u32>,
    stops: Vec<u32>,
    prefix: Vec<u32>,
    tokens: usize,
    merges: usize,
    pattern: usize,
}

impl Header {
    fn read<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Result<Self, TokenizerError> {
        fn numbers<T: FromStr>(line: Option<&str>) -> Option<Vec<T>> {
            line?.split_whitespace().take(MAX_TOKENS).map(|word| word.parse().ok()).collect()
        }

        let kind = match numbers(lines.next()).as_deref() {
            Some(&[MAGIC, kind @ (SENTENCEPIECE | RANKED | MERGED)]) => kind,
            Some(&[MAGIC, kind]) => {
                return Err(damaged(format!("it is of kind {kind}, and chat models have 0, 1 or 3")));
            }
            _ => return Err(damaged(format!("the file does not start with {MAGIC}, as Axera's tokenizer files do"))),
        };
        let counts = numbers::<usize>(lines.next());
        let ids = numbers::<u32>(lines.next());
        let sizes = numbers(lines.next());
        let parts = || {
            let &[special, stops, prefix] = counts.as_deref()? else { return None };
            let (special, rest) = ids.as_deref()?.split_at_checked(special)?;
            let (stops, rest) = rest.split_at_checked(stops).filter(|(_, rest)| rest.len() == prefix)?;
            let size = |place| sizes.as_deref()?.get(place).copied();
            let tokens = size(0)?;
            let merges = size(1).unwrap_or(0);
            let pattern = size(2).unwrap_or(0);
            Some(Self {
                kind,
                special: special.into(),
                stops: stops.into(),
                prefix: rest.into(),
                tokens,
                merges,
                pattern,
            })
        };
        let header = parts().ok_or_else(|| damaged("the counts and ids in its first four lines do not agree"))?;
        at_most(header.tokens, MAX_TOKENS, "tokens")?;
        at_most(header.merges, MAX_MERGES, "merges")?;
        Ok(header)
    }
}

/// A token's line, with any base64 undone.
struct Entry {
    spelling: Vec<u8>,
    kind: Kind,
    score: Option<f32>,
}

impl Entry {
    fn read(file_kind: usize, line: &str) -> Option<Self> {
        let plain = |spelling| Self { spelling, kind: Kind::Normal, score: None };
        if file_kind == MERGED {
            // Only an added token that is nothing else has spaces spelled out.
            let text = Some(line.trim_end_matches(' ')).filter(|text| !text.is_empty()).unwrap_or(line);
            return Some(plain(unescape(text)?.into_owned().into_bytes()));
        }
        let mut fields = line.trim_end().split(' ');
        let spelling = BASE64_STANDARD.decode(fields.next()?).ok()?;
        if file_kind == RANKED {
            return Some(plain(spelling));
        }
        let score = Some(fields.next()?.parse().ok()?);
        let kind = match fields.next()? {
            "2" | "3" => Kind::Control,
            "4" => Kind::Added,
            "5" => Kind::Unused,
            _ => Kind::Normal,
        };
        Some(Self { spelling, kind, score })
    }
}

/// Text that would break a line is written in base64.
fn unescape(text: &str) -> Option<Cow<'_, str>> {
    match text.strip_prefix("b64:") {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(text.into()),
    }
}
