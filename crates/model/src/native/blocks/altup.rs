//! Gemma 3n's AltUp, which has several residual streams of which each layer works on one, and its LAuReL branch.

use std::f32::consts::FRAC_1_SQRT_2;

use promptd_kernels::Input;
use promptd_kernels::altup::{AltUp, STREAMS, set_stream};
use promptd_kernels::vector::{RmsNorm, add, add_rms_norm, for_each_row, rms_norm};

use crate::linear::Weight;
use crate::native::LoadError;
use crate::native::file::ModelFile;
use crate::native::layer::Layer;
use crate::native::pass::{Pass, Workspace};

/// A square weight for each stream but the first.
fn projections(file: &mut ModelFile<'_>, name: &str) -> Result<Vec<Weight>, LoadError> {
    let width = file.needs.width;
    file.needs.streams_width = STREAMS * width;
    let [part] = file.parts(name, [(name.to_owned(), width)]);
    (0..STREAMS - 1).map(|number| file.stacked_part(&part, width, number, STREAMS - 1)).collect()
}

/// Fills the residual with what `op` makes of each token's streams.
fn fill_residual(pass: &mut Pass<'_>, op: impl Fn(&[f32], &mut [f32]) + Sync) {
    let width = pass.width();
    let len = pass.stream_len();
    let Workspace { residual, streams, .. } = pass.space;
    for_each_row(&pass.lease, &mut residual[..len], width, |token, row| {
        op(&streams[token * STREAMS * width..][..STREAMS * width], row);
    });
}

/// Makes the streams from the embeddings.
pub struct AltUpExpand(Vec<Weight>);

impl AltUpExpand {
    pub fn load(file: &mut ModelFile<'_>) -> Result<Self, LoadError> {
        projections(file, "altup_proj.weight").map(Self)
    }
}

impl Layer for AltUpExpand {
    fn forward(&self, pass: &mut Pass<'_>) {
        let width = pass.width();
        let len = pass.stream_len();
        let lease = &pass.lease;
        let Workspace { residual, update, streams, linear, .. } = pass.space;
        let streams = &mut streams[..STREAMS * len];
        for_each_row(lease, streams, STREAMS * width, |token, row| {
            row[..width].copy_from_slice(&residual[token * width..][..width]);
        });
        for (number, weight) in (1..).zip(&self.0) {
            linear.apply(lease, Input::plain(&residual[..len], width), &mut [(weight, &mut update[..len])]);
            set_stream(lease, streams, number, update, width);
        }
    }
}

/// Leaves the mean of the streams in the residual.
pub struct AltUpMerge(Vec<Weight>);

impl AltUpMerge {
    pub fn load(file: &mut ModelFile<'_>) -> Result<Self, LoadError> {
        projections(file, "altup_unembd_proj.weight").map(Self)
    }
}

impl Layer for AltUpMerge {
    fn forward(&self, pass: &mut Pass<'_>) {
        let width = pass.width();
        let len = pass.stream_len();
        for (number, weight) in (1..).zip(&self.0) {
            fill_residual(pass, |streams, row| row.copy_from_slice(&streams[number * width..][..width]));
            let Workspace { residual, update, streams, linear, .. } = pass.space;
            linear.apply(&pass.lease, Input::plain(&residual[..len], width), &mut [(weight, &mut update[..len])]);
            set_stream(&pass.lease, &mut streams[..STREAMS * len], number, update, width);
        }
        fill_residual(pass, |streams, row| {
            row.fill(0.0);
            streams.chunks_exact(width).for_each(|stream| add(row, stream));
            row.iter_mut().for_each(|value| *value /= STREAMS as f32);
        });
    }
}

/// One layer's predict and correct steps.
pub struct AltUpStreams {
    altup: AltUp,
    corrected_scale: Vec<f32>,
}

impl AltUpStreams {
    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.altup_{part}.weight");
        let width = file.needs.width;
        let altup = AltUp::new(
            &file.norm(&name("router_norm"), width)?,
            file.values(&name("router"), &[width, STREAMS])?,
            file.values(&name("predict_coef"), &[STREAMS, STREAMS * STREAMS])?,
            file.values(&name("correct_coef"), &[STREAMS, STREAMS])?,
        );
        Ok(Self { altup, corrected_scale: file.vector(&name("correct_scale"), width)? })
    }

    /// Leaves the first stream's prediction in the residual, for the layer to work on.
    pub fn predict(&self, pass: &mut Pass<'_>) {
        let len = pass.stream_len();
        self.altup.predict(&pass.lease, &mut pass.space.streams[..STREAMS * len]);
        fill_residual(pass, |streams, row| row.copy_from_slice(&streams[..row.len()]));
    }

    /// Takes the layer's result from the residual, and leaves the corrected first stream there, scaled.
    pub fn correct(&self, pass: &mut Pass<'_>) {
        let len = pass.stream_len();
        self.altup.correct(&pass.lease, &mut pass.space.streams[..STREAMS * len], &pass.space.residual);
        fill_residual(pass, |streams, row| {
            for ((out, value), scale) in row.iter_mut().zip(streams).zip(&self.corrected_scale) {
                *out = value * scale;
            }
        });
    }

    /// Applies RMSNorm to the update, and adds it to every stream but the first.
    pub fn add_to_others(pass: &mut Pass<'_>, norm: &RmsNorm) {
        let width = pass.width();
        let len = pass.stream_len();
        let Workspace { update, streams, .. } = pass.space;
        rms_norm(&pass.lease, &mut update[..len], norm);
        for_each_row(&pass.lease, &mut streams[..STREAMS * len], STREAMS * width, |token, row| {
            row[width..].chunks_exact_mut(width).for_each(|stream| add(stream, &update[token * width..]));
        });
    }
}

/// LAuReL: a learned residual branch of low rank, beside attention.
pub struct Laurel {
    down: Weight,
    up: Weight,
    norm: RmsNorm,
}

impl Laurel {
    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.laurel_{part}.weight");
        let width = file.needs.width;
        let rank = file.rows_of(&name("l"));
        file.needs.temporaries(&[rank, width]);
        let (down, up) = (file.weight(&name("l"), rank, width)?, file.weight(&name("r"), width, rank)?);
        Ok(Self { down, up, norm: file.norm(&name("post_norm"), width)? })
    }

    /// Adds attention's update and this branch to the residual. Both take their input through `before`.
    pub fn join(&self, pass: &mut Pass<'_>, before: &RmsNorm, after_attention: &RmsNorm) {
        let tokens = pass.tokens();
        let width = pass.width();
        let len = pass.stream_len();
        let lease = &pass.lease;
        let Workspace { residual, update, temporaries: [low, branch, ..], linear, .. } = pass.space;
        let residual = &mut residual[..len];
        let low = &mut low[..tokens * self.down.rows()];
        let branch = &mut branch[..len];
        linear.apply(lease, Input::rms_norm(residual, before), &mut [(&self.down, low)]);
        linear.apply(lease, Input::plain(low, self.down.rows()), &mut [(&self.up, branch)]);
        rms_norm(lease, branch, &self.norm);
        add_rms_norm(lease, branch, residual, before);
        add_rms_norm(lease, branch, update, after_attention);
        for_each_row(lease, residual, width, |token, row| {
            row.iter_mut().zip(&branch[token * width..]).for_each(|(sum, value)| *sum = (*sum + value) * FRAC_1_SQRT_2);
        });
    }
}
