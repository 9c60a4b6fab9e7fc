//! A raw prompt: text that the caller has put into the model's format, or that the model is only to continue.

use promptd_tokenizer::Tokenizer;

/// There is one BOS, if the model expects one.
pub fn encode(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let mut ids = encode_without_bos(tokenizer, text);
    if let Some(bos) = tokenizer.bos().filter(|bos| ids.first() != Some(bos)) {
        ids.insert(0, bos);
    }
    ids
}

/// Here, unlike in a message, the text of a control or markup token is that token.
pub fn encode_without_bos(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    let mut done = 0;
    for (range, id) in tokenizer.find_markup(text) {
        tokenizer.encode_into(&text[done..range.start], &mut ids);
        ids.push(id);
        done = range.end;
    }
    tokenizer.encode_into(&text[done..], &mut ids);
    ids
}
