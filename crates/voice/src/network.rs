//! A voice's VITS network, run by rten.
//!
//! Most of the work is in its HiFi-GAN vocoder, which is only convolutions. So that is run on overlapping windows of
//! frames: memory stays bounded, and the cores can go to other work in between.

use std::sync::Arc;
use std::thread;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use promptd_kernels::Lease;
use rten::{Model, ModelOptions, NodeId, OpRegistry, RunOptions, ThreadPool, Value, ValueOrView, op_registry};

use crate::{LoadError, SpeakError};

/// The result of the vocoder's first convolution, as PyTorch's exporter names it.
const FRAMES: &str = "/dec/conv_pre/Conv_output_0";
/// About 3 s.
const WINDOW: usize = 256;
/// On each side. A sample of Piper's largest vocoder depends on 11 frames each way.
const OVERLAP: usize = 12;

const MAX_PHONEMES: usize = 400;
/// For a network whose vocoder cannot be found, and so runs on all frames at once.
const MAX_PHONEMES_UNWINDOWED: usize = 64;

pub struct Network {
    model: Model,
    ids: NodeId,
    length: NodeId,
    scales: NodeId,
    /// If it has several speakers.
    speaker: Option<NodeId>,
    frames: Option<NodeId>,
    samples: NodeId,
    threads: Arc<ThreadPool>,
}

impl Network {
    pub fn load(onnx: Vec<u8>, cpus: &[usize]) -> Result<Self, LoadError> {
        let model = ModelOptions::with_ops(operators()).load(onnx);
        let model = model.map_err(|error| LoadError::Network(error.to_string()))?;
        let input = |name| model.find_node(name).filter(|node| model.input_ids().contains(node));
        let required = |name| input(name).ok_or_else(|| LoadError::Network(format!("it has no input {name:?}")));
        Ok(Self {
            ids: required("input")?,
            length: required("input_lengths")?,
            scales: required("scales")?,
            speaker: input("sid"),
            frames: model.find_node(FRAMES),
            samples: *model.output_ids().first().ok_or_else(|| LoadError::Network("it has no output".into()))?,
            threads: Arc::new(threads_on(cpus)?),
            model,
        })
    }

    /// For one pass at the usual speed.
    pub fn max_phonemes(&self) -> usize {
        if self.frames.is_some() { MAX_PHONEMES } else { MAX_PHONEMES_UNWINDOWED }
    }

    /// rten's threads work in place of the pool's, which sleep for as long as the `lease` is held.
    pub fn run(
        &self,
        ids: &[i32],
        scales: [f32; 3],
        speaker: i32,
        lease: &mut Lease<'_>,
    ) -> Result<Vec<f32>, SpeakError> {
        let inputs = vec![
            (self.ids, Value::from_shape([1, ids.len()], ids.to_vec()).map_err(failure)?),
            (self.length, Value::from_shape([1], vec![ids.len() as i32]).map_err(failure)?),
            (self.scales, Value::from_shape([3], scales.to_vec()).map_err(failure)?),
        ];
        let samples = match self.frames {
            Some(node) => self.vocode(node, self.evaluate(inputs, speaker, node)?, speaker, lease)?,
            None => self.evaluate_samples(inputs, speaker)?,
        };
        Some(samples)
            .filter(|samples| samples.iter().all(|sample| sample.is_finite()))
            .ok_or_else(|| failure("its samples are not finite"))
    }

    fn vocode(&self, node: NodeId, frames: Value, speaker: i32, lease: &mut Lease<'_>) -> Result<Vec<f32>, SpeakError> {
        let ([_, channels, len], frames) = frames.into_shape_vec::<f32, 3>().map_err(failure)?;
        // Windows of equal length, so that none is mostly overlap.
        let step = len.div_ceil(len.div_ceil(WINDOW).max(1)).max(1);
        let mut samples = Vec::new();
        for start in (0..len).step_by(step) {
            lease.yield_point()?;
            let end = len.min(start + step);
            let seen = start.saturating_sub(OVERLAP)..len.min(end + OVERLAP);
            let window = Vec::from_iter(frames.chunks(len).flat_map(|channel| &channel[seen.clone()]).copied());
            let window = Value::from_shape([1, channels, seen.len()], window).map_err(failure)?;
            let made = self.evaluate_samples(vec![(node, window)], speaker)?;
            let hop = made.len() / seen.len();
            samples.extend(&made[(start - seen.start) * hop..(end - seen.start) * hop]);
        }
        Ok(samples)
    }

    fn evaluate_samples(&self, inputs: Vec<(NodeId, Value)>, speaker: i32) -> Result<Vec<f32>, SpeakError> {
        let samples = self.evaluate(inputs, speaker, self.samples)?.into_tensor::<f32>();
        Ok(samples.ok_or_else(|| failure("its output is not samples"))?.into_data())
    }

    fn evaluate(&self, mut inputs: Vec<(NodeId, Value)>, speaker: i32, output: NodeId) -> Result<Value, SpeakError> {
        if let Some(node) = self.speaker {
            inputs.push((node, Value::from_shape([1], vec![speaker]).map_err(failure)?));
        }
        let inputs = inputs.into_iter().map(|(node, value)| (node, ValueOrView::from(value))).collect();
        let options = RunOptions::default().with_thread_pool(Some(self.threads.clone()));
        let [value] = self.model.run_n(inputs, [output], Some(options)).map_err(failure)?;
        Ok(value)
    }
}

fn failure(cause: impl ToString) -> SpeakError {
    SpeakError::Network(cause.to_string())
}

/// Threads inherit the affinity of the one that starts them.
fn threads_on(cpus: &[usize]) -> std::io::Result<ThreadPool> {
    let start = || {
        let mut set = CpuSet::new();
        // Running unpinned is slower but still right.
        let _ = cpus.iter().try_for_each(|&cpu| set.set(cpu)).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set));
        ThreadPool::with_num_threads(cpus.len())
    };
    thread::scope(|scope| {
        let starter = thread::Builder::new().spawn_scoped(scope, start)?;
        Ok(starter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Only those that Piper's exporter writes, so that the others stay out of the binary.
#[rustfmt::skip]
fn operators() -> OpRegistry {
    op_registry!(
        Add, And, Cast, Ceil, Clip, Concat, ConstantOfShape, Conv, ConvTranspose, CumSum, Div, Equal, Erf, Exp, Expand,
        Gather, GatherElements, GatherND, GreaterOrEqual, Identity, LayerNormalization, LeakyRelu, Less, LessOrEqual,
        MatMul, Mul, Neg, NonZero, Not, Pad, Pow, RandomNormalLike, Range, ReduceMax, ReduceMean, ReduceSum, Relu,
        Reshape, ScatterND, Shape, Sigmoid, Slice, Softmax, Softplus, Split, Sqrt, Squeeze, Sub, Tanh, Transpose,
        Unsqueeze, Where
    )
}
