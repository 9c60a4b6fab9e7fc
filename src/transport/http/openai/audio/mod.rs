//! OpenAI's routes for speech to text and text to speech.

mod form;
pub mod speech;
pub mod transcriptions;

use crate::transport::http::App;

/// Clients that cannot be told another name send these.
const OPENAI_MODELS: [&str; 6] =
    ["whisper-1", "gpt-4o-transcribe", "gpt-4o-mini-transcribe", "tts-1", "tts-1-hd", "gpt-4o-mini-tts"];

/// The configured name of the model that a request means, or `None` for the default of its kind.
fn model(app: &App, name: Option<&str>) -> Result<Option<String>, crate::api::Error> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
    match app.model(Some(name)) {
        Err(_) if OPENAI_MODELS.contains(&name) => Ok(None),
        found => Ok(Some(found?.name)),
    }
}
