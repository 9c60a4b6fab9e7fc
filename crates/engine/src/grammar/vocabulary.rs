//! A tokenizer as llguidance's token trie.

use std::sync::Arc;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use promptd_tokenizer::{Kind, Tokenizer};

pub struct Vocabulary {
    pub tokenizer: Arc<Tokenizer>,
    /// The tokens that end a turn.
    pub ends: Vec<u32>,
    trie: TokTrie,
}

impl Vocabulary {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Self {
        let size = tokenizer.size() as u32;
        // No text matches a special token, so markup comes only where a grammar names it by its id.
        let special = |bytes: &[u8]| [&[TokTrie::SPECIAL_TOKEN_MARKER], bytes].concat();
        let word = |id| match tokenizer.kind(id) {
            Kind::Unused => Vec::new(),
            Kind::Markup | Kind::Control => special(tokenizer.bytes(id)),
            _ if tokenizer.ends_turn(id) => special(tokenizer.bytes(id)),
            Kind::Normal | Kind::Byte | Kind::Added => tokenizer.bytes(id).to_vec(),
        };
        // The library needs exactly one end, and a model has any number. So it gets one past the last token.
        let words: Vec<_> = (0..size).map(word).chain([special(b"<end of grammar>")]).collect();
        Self {
            tokenizer: tokenizer.clone(),
            ends: (0..size).filter(|&id| tokenizer.ends_turn(id)).collect(),
            trie: TokTrie::from(&TokRxInfo::new(size + 1, size), &words),
        }
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let ids = self.tokenizer.encode(text);
            // Some tokenizers put a space first, and forced text must come out to the byte.
            let exact = ids.iter().flat_map(|&id| self.trie.token(id)).eq(text.as_bytes());
            if exact { ids } else { self.trie.greedy_tokenize(text.as_bytes()) }
        })
    }
}
