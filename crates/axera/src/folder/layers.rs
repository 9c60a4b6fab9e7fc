//! Each layer's kind of attention, and the layer whose cache it reads.

use serde_json::Value;

use super::FolderError;
use super::keys::{lookup, number, wrong};
use super::manifest::MAX_LAYERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerKind {
    Full,
    Sliding { window: usize },
    Linear,
}

/// `original` is the configuration that the model was compiled from, which is the only place where some folders have
/// their window.
pub fn layer_kinds(
    layers: usize,
    config: &Value,
    original: Option<&Value>,
) -> Result<Vec<(LayerKind, Option<usize>)>, FolderError> {
    let own = |key, most| number(lookup(config, key), key, 0..=most).map(Option::unwrap_or_default);
    let window = match own("sliding_window", usize::MAX)? {
        0 => {
            number(original.and_then(|original| lookup(original, "sliding_window")), "sliding_window", 0..=usize::MAX)?
        }
        window => Some(window),
    };
    let kind = |name: &Value| match (name.as_str(), window) {
        (Some("full_attention"), _) => Ok(LayerKind::Full),
        (Some("linear_attention"), _) => Ok(LayerKind::Linear),
        (Some("sliding_attention"), Some(window @ 1..)) => Ok(LayerKind::Sliding { window }),
        (Some("sliding_attention"), _) => {
            Err(wrong("some layers slide, and neither it nor a tokenizer subfolder's config.json has sliding_window"))
        }
        _ => Err(wrong(format!("layer_types has the unknown kind {:.40}", name.to_string()))),
    };

    // A build may have fewer layers than the original, whose list then matters only if it tells kinds apart.
    let tells = |list: &&Value| list.as_array().is_none_or(|names| names.iter().any(|name| name != "full_attention"));
    let listed = lookup(config, "layer_types").or_else(|| lookup(original?, "layer_types").filter(tells));
    let kinds: Vec<_> = match (listed.map(Value::as_array), own("full_attention_interval", MAX_LAYERS)?) {
        (Some(Some(names)), _) if names.len() == layers => names.iter().map(kind).collect::<Result<_, _>>()?,
        (Some(_), _) => return Err(wrong(format!("layer_types must list {layers} layers, as axmodel_num says"))),
        (None, 0) => vec![LayerKind::Full; layers],
        (None, every) => {
            (1..=layers).map(|n| if n % every == 0 { LayerKind::Full } else { LayerKind::Linear }).collect()
        }
    };

    let own_kv_layers = layers - own("num_kv_shared_layers", layers)?;
    let source = |layer: usize| {
        let found = kinds[..own_kv_layers].iter().rposition(|&kind| kind == kinds[layer] && kind != LayerKind::Linear);
        found.ok_or_else(|| wrong(format!("num_kv_shared_layers leaves layer {layer} no cache of its kind to share")))
    };
    (0..layers).map(|layer| Ok((kinds[layer], (layer >= own_kv_layers).then(|| source(layer)).transpose()?))).collect()
}
