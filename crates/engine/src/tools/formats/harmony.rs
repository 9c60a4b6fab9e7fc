//! ` to=functions.f<|channel|>commentary json<|message|>{"a":1}`: gpt-oss, whose calls are messages with a recipient.
//!
//! The channel may come before the recipient instead. A message's header tells where such a call starts.

use super::{Json, Layout, ToolCallFormat};
use crate::harmony::RECIPIENT;

pub const HARMONY: ToolCallFormat = ToolCallFormat {
    open: RECIPIENT,
    before_name: ".",
    after_name: &[
        " <|constrain|>json<|message|>",
        "<|constrain|>json<|message|>",
        " json<|message|>",
        "<|message|>",
        "<|channel|>commentary <|constrain|>json<|message|>",
        "<|channel|>commentary json<|message|>",
        "<|channel|>commentary<|message|>",
    ],
    notation: &Json::Either,
    ends: &[""],
    list_goes_on: None,
    tags: &["<|channel|>", "<|constrain|>", "<|message|>"],
    layout: Layout::OneCall,
    is_used: |trial| trial.has_name(" to=functions.", "<|channel|>"),
    write: None,
};
