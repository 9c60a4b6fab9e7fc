//! Prevents special-token injection: tells the markup that a template wrote from the same characters in a user's text.
//!
//! Before a template is compiled, a secret mark is put in front of each control or markup token in its source. In
//! the output, only marked markup becomes a token. Users' text is never changed, and no splitting, joining or
//! replacing of it can make a mark. Escaping that text instead would have to foresee all that a template does to it.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use promptd_tokenizer::Tokenizer;

/// A mark is the secret and then, in this many digits, the id of the one token that it vouches for.
const ID_DIGITS: usize = 7;
/// In place of an id: any of the composed tokens.
const COMPOSED: u32 = 9_999_999;

pub struct Marks {
    /// An `@` and digits, which pass unchanged through `tojson`, `trim` and changes of case.
    secret: String,
    /// Tokens that the template puts together, as in `'<|' + role + '|>'`. Their first parts get the mark.
    composed: Vec<u32>,
}

enum Piece<'a> {
    Text(&'a str),
    Token(u32),
}

impl Marks {
    pub fn new(composed: Vec<u32>) -> Self {
        Self { secret: secret(), composed }
    }

    /// Marks all markup in Jinja source, or in other text that is trusted.
    pub fn mark(&self, tokenizer: &Tokenizer, source: &str) -> String {
        let mut places = whole_tokens(tokenizer, source);
        for &id in &self.composed {
            places.extend(first_parts(tokenizer.bytes(id), source).map(|at| (at, COMPOSED)));
        }
        places.sort_unstable();
        places.dedup_by_key(|&mut (at, _)| at);

        let mut marked = String::new();
        let mut done = 0;
        for (at, id) in places {
            marked += &format!("{}{}{id:0ID_DIGITS$}", &source[done..at], self.secret);
            done = at;
        }
        marked + &source[done..]
    }

    /// The ids of a template's output.
    pub fn encode(&self, tokenizer: &Tokenizer, output: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.walk(tokenizer, output, |piece| match piece {
            Piece::Text(text) => tokenizer.encode_into(text, &mut ids),
            Piece::Token(id) => ids.push(id),
        });
        ids
    }

    /// The markup in `output` that would stay text.
    pub fn unmarked(&self, tokenizer: &Tokenizer, output: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.walk(tokenizer, output, |piece| {
            if let Piece::Text(text) = piece {
                ids.extend(tokenizer.find_markup(text).map(|(_, id)| id));
            }
        });
        ids
    }

    /// Each whole token in `output` that has a mark, with the place of the two.
    pub fn find(&self, tokenizer: &Tokenizer, output: &str) -> impl DoubleEndedIterator<Item = (Range<usize>, u32)> {
        let token = |(start, secret): (usize, &str)| {
            let id: u32 = output[start + secret.len()..].get(..ID_DIGITS)?.parse().ok()?;
            (id != COMPOSED)
                .then(|| (start..output.len().min(start + secret.len() + ID_DIGITS + tokenizer.bytes(id).len()), id))
        };
        output.match_indices(&self.secret).filter_map(token).collect::<Vec<_>>().into_iter()
    }

    /// The text without its marks, as it must be before anyone sees it.
    pub fn strip(&self, text: &str) -> String {
        self.split(text).map(|(_, text)| text).collect()
    }

    /// The stretches between marks, each with the id in the mark before it.
    fn split<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Option<u32>, &'a str)> {
        text.split(&self.secret).enumerate().map(|(index, part)| match part.split_at_checked(ID_DIGITS) {
            Some((id, rest)) if index > 0 => (id.parse().ok(), rest),
            _ => (None, part),
        })
    }

    fn walk(&self, tokenizer: &Tokenizer, output: &str, mut visit: impl FnMut(Piece<'_>)) {
        // A mark that no token follows must not divide the text around it, which could change its ids.
        let mut text = String::new();
        for (id, mut rest) in self.split(output) {
            let vouched = if id == Some(COMPOSED) { &self.composed } else { id.as_slice() };
            let token = |&id: &u32| Some((id, rest.strip_prefix(str::from_utf8(tokenizer.bytes(id)).ok()?)?));
            if let Some((id, after)) = vouched.iter().find_map(token) {
                visit(Piece::Text(&text));
                visit(Piece::Token(id));
                text.clear();
                rest = after;
            }
            text += rest;
        }
        visit(Piece::Text(&text));
    }
}

pub fn secret() -> String {
    // The standard hasher is keyed with 128 random bits from the kernel.
    let random = RandomState::new();
    format!("@{:020}{:020}", random.hash_one(0), random.hash_one(1))
}

/// Where `source` spells a token, perhaps with a backslash before a quote in it.
fn whole_tokens(tokenizer: &Tokenizer, source: &str) -> Vec<(usize, u32)> {
    let mut plain = String::new();
    // For each backslash left out, the place in `plain` of its quote.
    let mut gaps = Vec::new();
    for (at, character) in source.char_indices() {
        if character == '\\' && source[at + 1..].starts_with(['"', '\'']) {
            gaps.push(plain.len());
        } else {
            plain.push(character);
        }
    }
    // A mark in a run of white space could land among the code, or keep the run from being trimmed.
    let tags =
        tokenizer.find_markup(&plain).filter(|(range, _)| !plain[range.start..].starts_with(char::is_whitespace));
    tags.map(|(range, id)| (range.start + gaps.partition_point(|&gap| gap < range.start), id)).collect()
}

/// Where `source` begins to spell `token`, and breaks off at a quote, an expression or an escape.
fn first_parts<'a>(token: &'a [u8], source: &'a str) -> impl Iterator<Item = usize> + 'a {
    source.char_indices().map(|(at, _)| at).filter(move |&at| {
        let rest = &source.as_bytes()[at..];
        let shared = rest.iter().zip(token).take_while(|(a, b)| a == b).count();
        shared > 0 && matches!(rest.get(shared), Some(b'\'' | b'"' | b'{' | b'\\'))
    })
}
