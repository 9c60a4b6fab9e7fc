//! The answer to `describe`. It needs no model to be loaded or free.

use serde_json::{Value, json};

use crate::api::ModelKind;
use crate::loader::Abilities;
use crate::scheduler::Scheduler;

/// Part of Home Assistant's id for the service, so it must never change.
const PROGRAM: &str = "promptd";

pub fn describe(scheduler: &Scheduler) -> Value {
    // Home Assistant uses only the first program of each kind, and makes an entity of any that is listed.
    let programs = |kind: ModelKind, members: &str, more: Value| {
        let models = Vec::from_iter(scheduler.models_of(kind).into_iter().map(model));
        let mut program = artifact(PROGRAM, more);
        program["version"] = env!("CARGO_PKG_VERSION").into();
        Vec::from_iter((!models.is_empty()).then(|| {
            program[members] = models.into();
            program
        }))
    };
    json!({
        "asr": programs(ModelKind::Transcription, "models", json!({ "requires_external_vad": true })),
        "tts": programs(ModelKind::Voice, "voices", json!({ "supports_synthesize_streaming": true })),
    })
}

fn model((name, Abilities { languages, speakers, .. }): (String, Abilities)) -> Value {
    let mut model = artifact(&name, json!({ "languages": languages }));
    if !speakers.is_empty() {
        model["speakers"] = speakers.iter().map(|name| json!({ "name": name })).collect();
    }
    model
}

fn artifact(name: &str, mut members: Value) -> Value {
    members["name"] = name.into();
    members["description"] = name.into();
    members["attribution"] = json!({ "name": PROGRAM, "url": "" });
    members["installed"] = true.into();
    members["version"] = Value::Null;
    members
}
