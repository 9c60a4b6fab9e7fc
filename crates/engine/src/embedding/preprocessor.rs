//! Puts a text, or a query and a document, among the special tokens that their model was trained with.

use promptd_gguf::Gguf;
use promptd_model::Text;
use promptd_tokenizer::{Tokenizer, WordPiece};

use crate::template::TemplateError;
use crate::{LoadError, raw};

const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

pub enum TextPreprocessor {
    /// `[CLS] text [SEP]`, or `[CLS] query [SEP] document [SEP]`.
    Bert(Box<WordPiece>),
    /// Any BOS, the text and an end token. A pair goes into the template instead.
    Decoder { tokenizer: Box<Tokenizer>, pair_template: Option<String> },
}

/// A text within its model's context, and the tokens that it would have had whole.
pub struct Encoding {
    pub text: Text,
    pub whole_len: usize,
}

impl TextPreprocessor {
    pub fn from_gguf(gguf: &Gguf, takes_pairs: bool) -> Result<Self, LoadError> {
        if WordPiece::is_in(gguf) {
            return Ok(Self::Bert(WordPiece::from_gguf(gguf)?.into()));
        }
        let tokenizer = Tokenizer::from_gguf(gguf)?.into();
        let template: Option<&str> = gguf.get("tokenizer.chat_template.rerank")?;
        let template = template.filter(|text| text.split_once(QUERY).is_some_and(|(_, rest)| rest.contains(DOCUMENT)));
        if takes_pairs && template.is_none() {
            let cause = format!("a reranker needs one named rerank, with {QUERY} and then {DOCUMENT}");
            return Err(TemplateError::Broken(cause).into());
        }
        Ok(Self::Decoder { tokenizer, pair_template: template.map(str::to_owned) })
    }

    pub fn single(&self, text: &str, context: usize) -> Encoding {
        match self {
            Self::Bert(pieces) => {
                Encoding::new([vec![pieces.cls], pieces.encode(text)].concat(), &[pieces.sep], context)
            }
            Self::Decoder { tokenizer, .. } => {
                let mut ids = Vec::from_iter(tokenizer.bos());
                tokenizer.encode_into(text, &mut ids);
                // Qwen's files name the end of a chat's turn as their EOS.
                Encoding::new(ids, tokenizer.tag("<|endoftext|>").or(tokenizer.eos()).as_slice(), context)
            }
        }
    }

    /// The ids of a query by itself.
    pub fn encode(&self, query: &str) -> Vec<u32> {
        match self {
            Self::Bert(pieces) => pieces.encode(query),
            Self::Decoder { tokenizer, .. } => tokenizer.encode(query),
        }
    }

    /// `query_ids` are those of [`Self::encode`]. Only the document is ever cut.
    pub fn pair(&self, query: &str, query_ids: &[u32], document: &str, context: usize) -> Encoding {
        match self {
            Self::Bert(pieces) => {
                let ids = [&[pieces.cls], query_ids, &[pieces.sep], &pieces.encode(document)].concat();
                let encoding = Encoding::new(ids, &[pieces.sep], context);
                Encoding { text: Text { second: Some(query_ids.len() + 2), ..encoding.text }, ..encoding }
            }
            Self::Decoder { tokenizer, pair_template } => {
                let template = pair_template.as_deref().unwrap_or_default();
                let (before, after) = template.split_once(DOCUMENT).unwrap_or_default();
                let ids = fill(tokenizer, before, query, document);
                Encoding::new(ids, &raw::encode_without_bos(tokenizer, after), context)
            }
        }
    }
}

impl Encoding {
    /// Cuts `ids`, so that `end` always has its place.
    fn new(mut ids: Vec<u32>, end: &[u32], context: usize) -> Self {
        let whole_len = ids.len() + end.len();
        ids.truncate(context.saturating_sub(end.len()));
        ids.extend(end);
        ids.truncate(context);
        ids.shrink_to_fit();
        Self { text: Text { ids, second: None }, whole_len }
    }
}

/// The `template` up to its document, and that. Only the template's own tags become tokens.
fn fill(tokenizer: &Tokenizer, template: &str, query: &str, document: &str) -> Vec<u32> {
    let mut ids = Vec::from_iter(tokenizer.bos());
    let mut done = 0;
    for (range, id) in tokenizer.find_markup(template) {
        tokenizer.encode_into(&template[done..range.start].replace(QUERY, query), &mut ids);
        ids.push(id);
        done = range.end;
    }
    tokenizer.encode_into(&(template[done..].replace(QUERY, query) + document), &mut ids);
    ids
}
