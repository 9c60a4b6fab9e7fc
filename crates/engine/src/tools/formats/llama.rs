//! `{"name": "f", "parameters": {"a": 1}}`: Llama 3.

use super::{Json, Layout, ToolCallFormat};

pub const LLAMA: ToolCallFormat = ToolCallFormat {
    open: "{\"name\": \"",
    before_name: "",
    after_name: &["\", \"parameters\": "],
    notation: &Json::Usual,
    ends: &["}"],
    list_goes_on: None,
    tags: &[],
    layout: Layout::OneCall,
    is_used: |trial| trial.has_name("\n\n{\"name\": \"", "\", \"parameters\": {\"place\": \""),
    write: None,
};
