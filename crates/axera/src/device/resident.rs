//! Runs a model that is loaded, on one NPU or through several in turn.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use promptd_npu_helper::axera::protocol::{Chunk, Reply, Request, Signals};
use promptd_npu_helper::shared::Shared;
use promptd_util::CancelToken;

use super::{CompiledShapes, Error, Session, SharedLayout};
use crate::folder::Geometry;

/// An encoder's graph is many layers in one, so it gets this many times as long as one layer.
const ENCODER_STALLS: u32 = 6;

pub struct Resident {
    /// In the order of their layers. The first has any encoder.
    pub stages: Vec<Session>,
    pub compiled_shapes: CompiledShapes,
    pub layout: SharedLayout,
    /// How many sequences it holds.
    pub caches: usize,
    /// The images that it takes, or why it does without the folder's encoder.
    pub vision: Option<Result<Geometry, String>>,
    pub(super) shared: Shared,
    pub(super) stall: Duration,
}

impl Resident {
    /// A part of shared memory, by the [`SharedLayout`].
    pub fn area(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.shared.bytes_mut()[range]
    }

    /// Runs the chunk that is in shared memory, in one round trip to each stage. Its logits come back there.
    pub fn forward(&mut self, chunk: Chunk, cancel: &CancelToken) -> Result<(), Error> {
        let signals = Signals::of(&self.shared);
        let mut seen = signals.progress.load(Relaxed);
        for (number, stage) in self.stages.iter_mut().enumerate() {
            let reply = stage.exchange(&Request::Forward(chunk), None, self.stall, || {
                cancel.step();
                signals.cancel.store(cancel.is_cancelled().into(), Relaxed);
                Ok(std::mem::replace(&mut seen, signals.progress.load(Relaxed)) != seen)
            });
            match reply? {
                Reply::Done => {}
                Reply::Cancelled if number == 0 => return Err(Error::Cancelled),
                _ => return Err(Error::OutOfTurn),
            }
        }
        Ok(())
    }

    /// Returns how many tokens are really left.
    pub fn rollback(&mut self, cache: usize, keep: usize) -> Result<usize, Error> {
        self.settle(cache, keep, &Request::Rollback { cache, keep })
    }

    /// Copies at most `keep` tokens from one cache to another, and returns how many.
    pub fn fork(&mut self, from: usize, to: usize, keep: usize) -> Result<usize, Error> {
        self.settle(to, keep, &Request::Fork { from, to, keep })
    }

    /// Runs the encoder on the pixels that are in shared memory. Its outputs come back there.
    pub fn encode(&mut self, cancel: &CancelToken) -> Result<(), Error> {
        let tick = || {
            cancel.step();
            Ok(false)
        };
        self.stages[0].exchange(&Request::Encode, None, self.stall * ENCODER_STALLS, tick).map(drop)
    }

    /// A stage with a linear layer may be left with fewer tokens than the others, which then follow it.
    fn settle(&mut self, cache: usize, keep: usize, request: &Request) -> Result<usize, Error> {
        let ask = |stage: &mut Session| match stage.exchange(request, None, self.stall, || Ok(false))? {
            Reply::NPast(n_past) if n_past <= keep => Ok(n_past),
            _ => Err(Error::OutOfTurn),
        };
        let left = self.stages.iter_mut().map(ask).collect::<Result<Vec<_>, _>>()?;
        let least = left.iter().copied().min().unwrap_or(0);
        match left.iter().all(|&n_past| n_past == least) {
            true => Ok(least),
            false if least < keep => self.rollback(cache, least),
            false => Err(Error::OutOfTurn),
        }
    }
}
