//! The host's part in encoding an image for Qwen3-VL and Qwen3.5: scaling it, and putting its pixels in patch order.

use std::sync::Arc;

use half::bf16;
use promptd_image::{Family, Image, ImagePreprocessor, LEAST_DECODING_BYTES, Pixels, Size};
use promptd_kernels::vector::all_finite;
use promptd_model::{DecodeError, TileEmbeddings};
use promptd_util::CancelToken;

use super::kv::DeviceState;
use crate::folder::{COLOURS, Geometry};

pub fn preprocessor(geometry: Geometry) -> ImagePreprocessor {
    ImagePreprocessor::fixed(geometry.grid, geometry.patch * geometry.merge)
}

pub fn encode(
    device: &mut DeviceState,
    geometry: Geometry,
    image: &Image,
    cancel: &CancelToken,
) -> Result<Arc<TileEmbeddings>, DecodeError> {
    let pixels = promptd_image::decode(image, LEAST_DECODING_BYTES)?;
    let tiles = preprocessor(geometry).lay_out(Size::of(&pixels)).cut(pixels);
    let layout = device.resident.layout;
    patchify(&tiles[0], geometry, device.resident.area(layout.pixels()));
    device.resident.encode(cancel).map_err(|error| device.fail(error, false))?;

    let features = device.resident.area(layout.features());
    let values: Vec<f32> = match geometry.gives_bf16 {
        true => features.as_chunks().0.iter().map(|bytes| bf16::from_le_bytes(*bytes).to_f32()).collect(),
        false => features.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
    };
    if !all_finite(&values) {
        return Err(device.fail("the NPU's encoder computed a value that is not a number", true));
    }
    Ok(Arc::new(TileEmbeddings::new(Family::Qwen, geometry.grid, layout.sizes.hidden, values)))
}

/// Token by token, each token's patches row by row, and each patch once for every frame, as RGB bytes. The graph
/// normalises them.
fn patchify(pixels: &Pixels, Geometry { grid, patch, merge, frames, .. }: Geometry, out: &mut [u8]) {
    let line = patch * COLOURS;
    let stride = grid.width * merge * line;
    for (index, out) in out.chunks_exact_mut(frames * patch * line).enumerate() {
        let (token, part) = (index / (merge * merge), index % (merge * merge));
        let row = token / grid.width * merge + part / merge;
        let column = token % grid.width * merge + part % merge;
        for (y, out) in (0..patch).cycle().zip(out.chunks_exact_mut(line)) {
            out.copy_from_slice(&pixels.as_raw()[(row * patch + y) * stride + column * line..][..line]);
        }
    }
}
