//! What the host computes before the first graph: embeddings, positions, DeepStack rows, and Gemma 4's per-layer embeddings (PLE).

use std::f32::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use promptd_gguf::Bytes;
use promptd_gguf::quant::{DType, dequantize};
use promptd_kernels::{Cancelled, Input, MAX_BATCH, Matrix, Pool};
use promptd_model::Tile;
use promptd_model::linear::{Linear, Weight};
use promptd_util::CancelToken;

use super::positions::Positions;
use crate::device::{Resident, VALUE};
use crate::folder::Folder;

pub struct Inputs {
    embeddings: Bytes,
    per_layer: Option<PerLayer>,
    files: Vec<Bytes>,
}

/// The slots of one chunk. Each is in a tile, or has a token of the vocabulary.
pub struct Rows<'a> {
    pub n_past: usize,
    pub ids: &'a [u32],
    pub tiles: &'a [Tile],
    pub positions: &'a Positions,
}

struct PerLayer {
    table: (DType, Bytes),
    projection: Weight,
    norm: Vec<f32>,
    epsilon: f32,
    linear: Linear,
    pool: Arc<Pool>,
    /// For each token of a batch: its scaled embedding, and the projection of that.
    scaled: Vec<f32>,
    projected: Vec<f32>,
    looked_up: Vec<f32>,
}

impl Inputs {
    pub fn new(folder: &Folder, hidden: usize, pool: &Arc<Pool>) -> Self {
        let per_layer = folder.per_layer.as_ref().map(|files| {
            let all = folder.layers.len() * files.width;
            PerLayer {
                table: files.table.clone(),
                projection: Weight::new(
                    "per_layer_model_projection",
                    Matrix::new(DType::F32, all, hidden, files.projection.clone()),
                ),
                norm: files.norm.clone(),
                epsilon: files.epsilon,
                linear: Linear::new(hidden),
                pool: pool.clone(),
                scaled: Vec::new(),
                projected: Vec::new(),
                looked_up: vec![0.0; all],
            }
        });
        Self { embeddings: folder.embeddings.clone(), per_layer, files: folder.maps() }
    }

    pub fn is_intact(&self) -> bool {
        self.files.iter().all(Bytes::is_intact)
    }

    /// Puts one chunk in shared memory.
    pub fn write(&mut self, rows: &Rows<'_>, resident: &mut Resident, cancel: &CancelToken) -> Result<(), Cancelled> {
        let &Rows { n_past, ids, tiles, positions } = rows;
        let layout = resident.layout;
        let hidden = layout.sizes.hidden;
        let slots = n_past..n_past + ids.len();
        for ((slot, &id), row) in slots.clone().zip(ids).zip(values(resident.area(layout.input())).chunks_mut(hidden)) {
            match Tile::row(tiles, slot, 0) {
                Some(embedded) => row.convert_from_f32_slice(embedded),
                None => {
                    let start = id as usize * hidden * VALUE;
                    bytemuck::cast_slice_mut(row).copy_from_slice(&self.embeddings[start..][..hidden * VALUE]);
                }
            }
        }
        for (slot, out) in slots.clone().zip(bytemuck::cast_slice_mut(resident.area(layout.positions()))) {
            *out = positions.of(slot);
        }
        for level in (0..layout.deepstack_levels()).filter(|_| !tiles.is_empty()) {
            let terms: &mut [f32] = bytemuck::cast_slice_mut(resident.area(layout.deepstack(level)));
            for (slot, row) in slots.clone().zip(terms.chunks_mut(hidden)) {
                match Tile::row(tiles, slot, 1 + level) {
                    Some(features) => row.copy_from_slice(features),
                    None => row.fill(0.0),
                }
            }
        }
        let Some(per_layer) = &mut self.per_layer else { return Ok(()) };
        for (batch, tokens) in ids.chunks(MAX_BATCH).enumerate() {
            per_layer.write(batch * MAX_BATCH, tokens, resident, cancel)?;
        }
        Ok(())
    }
}

impl PerLayer {
    /// `first` is the place of `tokens` in their chunk. Their embeddings are scaled where they lie.
    fn write(
        &mut self,
        first: usize,
        tokens: &[u32],
        resident: &mut Resident,
        cancel: &CancelToken,
    ) -> Result<(), Cancelled> {
        let layout = resident.layout;
        let hidden = layout.sizes.hidden;
        let width = self.norm.len();
        let all = self.projection.rows();
        let root = (hidden as f32).sqrt();
        self.scaled.clear();
        for value in &mut values(resident.area(layout.input()))[first * hidden..][..tokens.len() * hidden] {
            *value = bf16::from_f32(value.to_f32() * root);
            self.scaled.push(value.to_f32());
        }
        self.projected.resize(tokens.len() * all, 0.0);
        // The cores are given back before the wait on the NPU.
        let lease = self.pool.lease(cancel)?;
        self.linear.apply(&lease, Input::plain(&self.scaled, hidden), &mut [(&self.projection, &mut self.projected)]);
        drop(lease);

        let (dtype, table) = &self.table;
        let table_scale = (width as f32).sqrt();
        for ((slot, &token), projected) in (first..).zip(tokens).zip(self.projected.chunks_exact(all)) {
            dequantize(*dtype, &table[token as usize * all * VALUE..][..all * VALUE], &mut self.looked_up);
            let layers = projected.chunks_exact(width).zip(self.looked_up.chunks_exact(width));
            for (layer, (projected, looked_up)) in layers.enumerate() {
                let mean_square = projected.iter().map(|value| value * value).sum::<f32>() / (width * hidden) as f32;
                let scale = 1.0 / (root * (mean_square + self.epsilon).sqrt());
                let out = &mut values(resident.area(layout.per_layer(layer)))[slot * width..][..width];
                for (out, ((projected, weight), looked_up)) in
                    out.iter_mut().zip(projected.iter().zip(&self.norm).zip(looked_up))
                {
                    *out = bf16::from_f32((projected * scale * weight + looked_up * table_scale) * FRAC_1_SQRT_2);
                }
            }
        }
        Ok(())
    }
}

fn values(bytes: &mut [u8]) -> &mut [bf16] {
    bytemuck::cast_slice_mut(bytes)
}
