//! `[TOOL_CALLS]f[ARGS]{"a": 1}`: Ministral 3.

use super::{Json, Layout, ToolCallFormat};

const OPEN: &str = "[TOOL_CALLS]";
const ARGUMENTS: &str = "[ARGS]";

pub const MISTRAL: ToolCallFormat = ToolCallFormat {
    open: OPEN,
    before_name: "",
    after_name: &[ARGUMENTS],
    notation: &Json::Usual,
    ends: &[""],
    list_goes_on: None,
    tags: &[OPEN, ARGUMENTS],
    layout: Layout::WordsAndCalls,
    is_used: |trial| trial.has_name(OPEN, ARGUMENTS),
    write: None,
};
