//! Finds what would keep a model from loading on any board. It needs no NPU, asks no server and has no memory budget,
//! and it makes no pass through a chat model, so it suits the emulator of a machine that builds an image.

use std::fmt::Display;
use std::sync::Arc;

use promptd_axera::folder::Folder;
use promptd_axera::{DeviceRequest, Npu, Site, assign};
use promptd_engine::ChatModel;
use promptd_kernels::Pool;

use super::gguf::GgufModel;
use super::on_cpu;
use super::opened::Opened;
use super::plan::check_fallback;
use crate::config;

/// Opens every file of `model` and of its fallback. An error names the file and the cause.
pub fn dry_run(model: &config::Model, site: &Site, pool: &Arc<Pool>) -> Result<(), String> {
    let is_compiled = model.server.is_none() && model.for_axera().is_compiled();
    if is_compiled {
        compiled(model, site)?;
    }
    let Some(file) = on_cpu(model) else { return Ok(()) };
    let is_fallback = is_compiled || model.server.is_some();
    let outcome = Opened::open(&file).map_err(|cause| cause.to_string()).and_then(|opened| match opened {
        Opened::Chat(model) => chat(*model, pool),
        Opened::Fixed(model) if is_fallback => {
            Err(format!("it is {}, and a fallback must be a chat model", model.info().abilities.kind.noun()))
        }
        Opened::Fixed(model) => model.dry_run(pool),
    });
    outcome.map_err(|cause| format!("{}: {cause}", file.path.display()))
}

/// Builds its tokenizer and tries its template, which takes a decoder but no KV cache.
fn chat(GgufModel { gguf, model, kv_type, .. }: GgufModel, pool: &Arc<Pool>) -> Result<(), String> {
    let context = model.trained_context();
    let decoder = Box::new(model.start(context, kv_type, pool.clone()));
    ChatModel::from_gguf(&gguf, decoder).map(drop).map_err(|error| error.to_string())
}

/// All but what is inside the graphs, which only an NPU can tell.
fn compiled(configured: &config::Model, site: &Site) -> Result<(), String> {
    let mut model = configured.for_axera();
    // An NPU that is named is given whether this machine has it or not.
    if model.device == DeviceRequest::Any {
        model.device = DeviceRequest::Npus(Npu::Soc.into());
    }
    assign(std::slice::from_ref(&model), site).swap_remove(0).transpose()?;
    let refused = |cause: &dyn Display| format!("{}: {cause}", model.path.display());
    let folder = Folder::open(&model.path).map_err(|error| refused(&error))?;
    let (tokenizer, template) = folder.tokenizer().map_err(|error| refused(&error))?;
    if folder.embeds() {
        return check_fallback(configured, &folder);
    }
    ChatModel::check_template(&tokenizer, &template).map_err(|error| refused(&error))
}
