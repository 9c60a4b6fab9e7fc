//! Builds a BPE tokenizer from the text file in an Axera model folder.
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

const MAGIC: usize = 430;

/// The kinds of file. Each token is, in turn: base64 with a score and a type; base64; text, with merges to follow.
const SENTENCEPIECE: usize = 0;
const RANKED: usize = 1;
const MERGED: usize = 3;

/// By the number in a file with merges, where 0 is unknown and 4 is o200k.
const PATTERNS: [Option<Pattern>; 4] = [None, Some(Pattern::Qwen35), Some(Pattern::Qwen2), Some(Pattern::Llama3)];

/// Special tokens that never show in a reply, besides those written `<|name|>`.
const SILENT: [&str; 7] = ["<pad>", "<unk>", "<mask>", "<bos>", "<eos>", "<s>", "</s>"];

type Token = (Vec<u8>, Kind);

fn damaged(what: impl Into<String>) -> TokenizerError {
    TokenizerError::Damaged(what.into())
}

/// `family` is the split pattern of the model's family, for a file that does not name one.
pub fn parse(text: &str, family: Option<Pattern>, template: &str) -> Result<Tokenizer, TokenizerError> {
    let lines = &mut text.lines();
    let header = Header::read(lines)?;
    let spelled: Vec<_> = lines.take(header.tokens).collect();
    let merge_lines: Vec<_> = lines.take(header.merges).collect();
    if spelled.len() < header.tokens || merge_lines.len() < header.merges {
        return Err(damaged("the file ends early; download it again"));
    }

    let starting = |mark: char| spelled.iter().filter(|line| line.starts_with(mark)).count();
    let has_characters = match header.kind {
        SENTENCEPIECE => true,
        MERGED => starting(SPACE_MARK) > starting('Ġ'),
        _ => family == Some(Pattern::Gemma4),
    };
    let alphabet = if has_characters { Alphabet::Characters } else { Alphabet::Bytes };

    let mut tokens = Vec::with_capacity(spelled.len());
    let mut scores = Vec::with_capacity(spelled.len());
    for (id, line) in spelled.iter().enumerate() {
        let unreadable = || damaged(format!("token {id} cannot be read"));
        let (token, score) = token(header.kind, alphabet, line).ok_or_else(unreadable)?;
        tokens.push(token);
        scores.push(score.unwrap_or(-(id as f32)));
    }
    for &id in &header.special {
        if let Some((bytes, kind @ Kind::Normal)) = tokens.get_mut(id as usize) {
            *kind = special_kind(bytes);
        }
    }

    let named = |name: &str| tokens.iter().position(|(bytes, _)| bytes == name.as_bytes()).map(|id| id as u32);
    // A file with merges lists no prefix, and these two families need theirs.
    let bos = header.prefix.first().copied().or_else(|| named("<bos>")).or_else(|| named("<|begin_of_text|>"));
    // The stop ids are in no order, and templates that write the EOS mean the end of a turn.
    let eos = named("<|im_end|>").filter(|id| header.stops.contains(id)).or(header.stops.first().copied());
    let unknown = named("<unk>").filter(|_| has_characters);
    let roles = Roles { bos, eos, unknown, ends: header.stops.clone(), template };
    let vocabulary = Vocabulary::new(tokens.into_iter(), &roles)?;

    let merges = if header.kind == MERGED {
        let pair = |(rank, line): (usize, &&str)| {
            let side = |text| Some(decode(alphabet, &unescape(text)?).into_owned());
            let pair = line.trim_end_matches(' ').split_once(' ').and_then(|(left, right)| side(left).zip(side(right)));
            pair.ok_or_else(|| damaged(format!("merge {rank} is not a pair of tokens")))
        };
        Merges::listed(&vocabulary, merge_lines.iter().enumerate().map(pair))?
    } else {
        Merges::scored(scores.into_iter())
    };
    let split = match (alphabet, header.pattern) {
        (Alphabet::Characters, _) => family.filter(|&family| family == Pattern::Gemma4 && header.kind == MERGED),
        (Alphabet::Bytes, 0) => Some(family.ok_or(TokenizerError::NoPattern)?),
        // The numbers do not tell SmolLM's pattern from Qwen's.
        (Alphabet::Bytes, number) => Some(
            family
                .or(PATTERNS.get(number).copied().flatten())
                .ok_or_else(|| TokenizerError::UnknownPattern { name: number.to_string(), known: "1, 2, 3".into() })?,
        ),
    };
    // Of the SentencePiece models, only Gemma puts no space before a text.
    let space_prefix = header.kind == SENTENCEPIECE && family != Some(Pattern::Gemma4);
    Ok(Tokenizer::new(vocabulary, merges, Scheme { alphabet, split, space_prefix, add_bos: bos.is_some() }))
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

/// A token, and its score if the file has scores.
fn token(kind: usize, alphabet: Alphabet, line: &str) -> Option<(Token, Option<f32>)> {
    let spelled = |text: &str| match decode_fallback(text) {
        Some(byte) if alphabet == Alphabet::Characters => (vec![byte], Kind::Byte),
        _ => (decode(alphabet, text).into_owned(), Kind::Normal),
    };
    if kind == MERGED {
        // Only an added token that is nothing else has spaces spelled out.
        let text = Some(line.trim_end_matches(' ')).filter(|text| !text.is_empty()).unwrap_or(line);
        return Some((spelled(&unescape(text)?), None));
    }
    let mut fields = line.trim_end().split(' ');
    let bytes = BASE64_STANDARD.decode(fields.next()?).ok()?;
    let token = match alphabet {
        Alphabet::Bytes => (bytes, Kind::Normal),
        Alphabet::Characters => spelled(str::from_utf8(&bytes).ok()?),
    };
    if kind == RANKED {
        return Some((token, None));
    }
    let score = fields.next()?.parse().ok()?;
    let declared = match fields.next()? {
        "2" | "3" => Kind::Control,
        "4" => Kind::Added,
        "5" => Kind::Unused,
        _ => token.1,
    };
    Some(((token.0, declared), Some(score)))
}

/// Text that would break a line is written in base64.
fn unescape(text: &str) -> Option<Cow<'_, str>> {
    match text.strip_prefix("b64:") {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(text.into()),
    }
}

/// The file lists every added token as special, be it a marker or a run of spaces. So whatever looks like a tag is
/// kept out of users' reach.
fn special_kind(bytes: &[u8]) -> Kind {
    match bytes {
        [b'<', b'|', first, .., b'|', b'>'] if first.is_ascii_alphabetic() => Kind::Control,
        _ if SILENT.iter().any(|name| name.as_bytes() == bytes) => Kind::Control,
        [b'<', .., b'>'] => Kind::Markup,
        _ => Kind::Added,
    }
}
