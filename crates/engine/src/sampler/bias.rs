//! `logit_bias`: amounts that a caller adds to the logits of chosen tokens.

use std::hash::{Hash, Hasher};

use promptd_tokenizer::Tokenizer;
use serde_json::Value;

/// No model's logits make up for this. It is finite, so that a grammar which allows only banned tokens can go on.
pub const BAN: f32 = -1e6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogitBias(Vec<(Target, f32)>);

#[derive(Clone, Debug, PartialEq, Hash)]
enum Target {
    Id(u32),
    /// Each of its tokens.
    Text(String),
}

/// Completes a sentence that begins with the field's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogitBiasError {
    #[error("must give each token, by its id or its text, a number or false")]
    Malformed,
    #[error("has more than {} items, or a text longer than {} bytes", LogitBias::MAX_ITEMS, LogitBias::MAX_TEXT_BYTES)]
    TooLarge,
}

impl LogitBias {
    pub const MAX_ITEMS: usize = 4096;
    pub const MAX_TEXT_BYTES: usize = 256;

    /// Reads OpenAI's object or llama.cpp's list of pairs. A bias of `false` bans the token.
    pub fn new(given: &Value) -> Result<Self, LogitBiasError> {
        let items: Vec<_> = match given {
            Value::Object(members) => {
                let target = |key: &str| key.parse().map_or_else(|_| Target::Text(key.into()), Target::Id);
                members.iter().map(|(key, bias)| Some((target(key), amount(bias)?))).collect()
            }
            Value::Array(pairs) => pairs.iter().map(pair).collect(),
            _ => None,
        }
        .ok_or(LogitBiasError::Malformed)?;
        let is_long = |(target, _): &(Target, f32)| target.bytes() > Self::MAX_TEXT_BYTES;
        if items.len() > Self::MAX_ITEMS || items.iter().any(is_long) {
            return Err(LogitBiasError::TooLarge);
        }
        Ok(Self(items))
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|item| size_of_val(item) + item.0.bytes()).sum()
    }

    /// As OpenAI's object, in whose range a ban is the least bias.
    pub fn to_json(&self) -> Value {
        let member = |(target, bias): &(Target, f32)| match target {
            Target::Id(id) => (id.to_string(), bias.clamp(-100.0, 100.0)),
            Target::Text(text) => (text.clone(), bias.clamp(-100.0, 100.0)),
        };
        self.0.iter().map(member).collect()
    }

    /// Each token's bias. A token may come more than once.
    pub(super) fn by_id<'a>(&'a self, tokenizer: &'a Tokenizer) -> impl Iterator<Item = (u32, f32)> + 'a {
        self.0.iter().flat_map(|(target, bias)| {
            let ids = match target {
                Target::Id(id) => vec![*id],
                Target::Text(text) => tokenizer.encode(text),
            };
            ids.into_iter().map(|id| (id, *bias))
        })
    }
}

impl Hash for LogitBias {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero turns -0.0 into 0.0, to which it is equal.
        Vec::from_iter(self.0.iter().map(|(target, bias)| (target, (bias + 0.0).to_bits()))).hash(state);
    }
}

impl Target {
    fn bytes(&self) -> usize {
        match self {
            Self::Id(_) => 0,
            Self::Text(text) => text.len(),
        }
    }
}

fn pair(item: &Value) -> Option<(Target, f32)> {
    let [token, bias] = item.as_array()?.as_slice() else { return None };
    let target = match token {
        Value::String(text) => Target::Text(text.clone()),
        id => Target::Id(id.as_u64()?.try_into().ok()?),
    };
    Some((target, amount(bias)?))
}

fn amount(bias: &Value) -> Option<f32> {
    let number = match bias {
        Value::Bool(false) => return Some(BAN),
        Value::String(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
        other => other.as_f64(),
    };
    Some((number? as f32).clamp(BAN, -BAN))
}

#[cfg(test)]
mod tests {
    use promptd_tokenizer::fixture::byte_level;
    use serde_json::json;

    use super::*;

    #[test]
    fn both_forms_take_ids_and_texts() {
        let tokenizer = byte_level(&[], "");
        for given in [json!({ "7": 1.5, "no": false, "9": "-2" }), json!([[7, 1.5], ["no", -1e30], [9, -2]])] {
            let biases = Vec::from_iter(LogitBias::new(&given).unwrap().by_id(&tokenizer));
            assert_eq!(biases, [(7, 1.5), (b'n'.into(), BAN), (b'o'.into(), BAN), (9, -2.0)], "{given}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for given in [json!(7), json!([7]), json!([[7]]), json!([[-1, 1]]), json!({ "7": true }), json!({ "7": "NaN" })]
        {
            assert_eq!(LogitBias::new(&given), Err(LogitBiasError::Malformed), "{given}");
        }
        for excess in [0, 1] {
            let many = json!(vec![[7, 1]; LogitBias::MAX_ITEMS + excess]);
            let long = json!([["a".repeat(LogitBias::MAX_TEXT_BYTES + excess), 1]]);
            for given in [many, long] {
                assert_eq!(LogitBias::new(&given).err(), (excess == 1).then_some(LogitBiasError::TooLarge));
            }
        }
    }
}
