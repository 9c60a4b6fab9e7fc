//! The linear op: an architecture hands over an input and weights, and never learns where they ran.

mod backend;
mod catalogue;
mod mlp;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use promptd_kernels::matmul::{Staging, matmul, matmul_rows};
use promptd_kernels::npu_attention::AttentionOp;
use promptd_kernels::{Input, Lease, Matrix};

pub use backend::{DeviceUsage, MAX_MATMULS, MatmulBackend, Offloaded};
pub use catalogue::{AttentionKind, Catalogue, KvStore, shapes};
pub use mlp::{HiddenLayer, Mlp};

/// Of a weight with `n` rows of `k` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub k: usize,
    pub n: usize,
}

impl Shape {
    /// Its size in int8.
    pub fn bytes(self) -> u64 {
        self.k as u64 * self.n as u64
    }
}

/// A matrix that inputs are multiplied by. The CPU can always do so from the mapped file.
#[derive(Clone)]
pub struct Weight {
    id: u64,
    name: Arc<str>,
    shape: Shape,
    matrix: Arc<LazyLock<Matrix, Box<dyn FnOnce() -> Matrix + Send>>>,
}

impl Weight {
    pub fn new(name: &str, matrix: Matrix) -> Self {
        Self::deferred(name, Shape { k: matrix.columns(), n: matrix.rows() }, || matrix)
    }

    /// A weight that is not used as its file has it. It is made when first needed, so that planning reads no weights.
    pub fn deferred(name: &str, shape: Shape, make: impl FnOnce() -> Matrix + Send + 'static) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        let matrix = Arc::new(LazyLock::new(Box::new(make) as Box<_>));
        Self { id, name: name.into(), shape, matrix }
    }

    /// Makes a deferred weight now.
    pub fn prepare(&self) {
        self.matrix();
    }

    /// Shared only with its clones.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The width of a result.
    pub fn rows(&self) -> usize {
        self.shape.n
    }

    /// The width of an input.
    pub fn columns(&self) -> usize {
        self.shape.k
    }

    pub fn matrix(&self) -> &Matrix {
        &self.matrix
    }
}

/// One decoder's means of running matmuls.
pub struct Linear {
    staging: Staging,
    backend: Option<Box<dyn MatmulBackend>>,
    usage: DeviceUsage,
}

impl Linear {
    pub fn new(widest_input: usize) -> Self {
        Self { staging: Staging::new(widest_input), backend: None, usage: DeviceUsage::default() }
    }

    pub fn working_bytes(widest_input: usize) -> usize {
        Staging::bytes(widest_input)
    }

    /// From now on, matmuls go to `backend` whenever it is ready for them.
    pub fn use_backend(&mut self, backend: Box<dyn MatmulBackend>) {
        self.backend = Some(backend);
    }

    pub fn begin_batch(&mut self) {
        if let Some(backend) = &mut self.backend {
            backend.begin_batch();
        }
    }

    /// Where the matmuls since the last call ran.
    pub fn take_usage(&mut self) -> DeviceUsage {
        std::mem::take(&mut self.usage)
    }

    /// Whether a batch of this size is too small for the backend, if there is one.
    pub fn stays_on_cpu(&self, tokens: usize) -> bool {
        self.backend.as_ref().is_none_or(|backend| !backend.takes(tokens))
    }

    /// As [`apply`](Self::apply) for one token, when only some rising `rows` of the weight matter.
    pub fn apply_rows(&mut self, lease: &Lease<'_>, input: Input<'_>, weight: &Weight, rows: &[u32], out: &mut [f32]) {
        if self.stays_on_cpu(1) {
            matmul_rows(lease, &mut self.staging, &input, weight.matrix(), rows, out);
        } else {
            self.apply(lease, input, &mut [(weight, out)]);
        }
    }

    /// Multiplies `input` by each weight. The slice beside a weight gets a row of results for each token.
    ///
    /// The outputs cannot overlap the input, so a result that turns out wrong can always be made again.
    pub fn apply(&mut self, lease: &Lease<'_>, input: Input<'_>, matmuls: &mut [(&Weight, &mut [f32])]) {
        for matmuls in matmuls.chunks_mut(MAX_MATMULS) {
            let done =
                self.backend.as_mut().map_or(0, |backend| backend.matmul(lease, &input, matmuls, &mut self.usage));
            let rest = matmuls.iter_mut().enumerate().filter(|(index, _)| done >> index & 1 == 0);
            matmul(lease, &mut self.staging, &input, rest.map(|(_, (weight, out))| (weight.matrix(), &mut **out)));
        }
    }

    /// Runs a feed-forward block. The `temporaries` have room for its hidden layer, as [`Mlp::in_steps`] needs it.
    pub fn feed_forward(
        &mut self,
        lease: &Lease<'_>,
        input: Input<'_>,
        mlp: &Mlp<'_>,
        temporaries: [&mut [f32]; 2],
        out: &mut [f32],
    ) {
        match self.backend.as_mut().map(|backend| backend.feed_forward(lease, &input, mlp, out, &mut self.usage)) {
            Some(Offloaded::Done) => {}
            Some(Offloaded::Declined) => {
                mlp.in_steps(input, temporaries, out, |input, matmuls| self.apply(lease, input, matmuls));
            }
            Some(Offloaded::Failed) | None => mlp.in_steps(input, temporaries, out, |input, matmuls| {
                let matmuls = matmuls.iter_mut().map(|(weight, out)| (weight.matrix(), &mut **out));
                matmul(lease, &mut self.staging, &input, matmuls);
            }),
        }
    }

    /// Offers a batch's attention to the backend, and returns whether that has done it.
    pub fn offload_attention(&mut self, lease: &Lease<'_>, op: &dyn AttentionOp, out: &mut [f32]) -> bool {
        self.backend.as_mut().is_some_and(|backend| backend.attend(lease, op, out, &mut self.usage) == Offloaded::Done)
    }
}
