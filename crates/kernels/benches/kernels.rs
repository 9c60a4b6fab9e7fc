//! Times the kernels alone on all of this process's CPUs, for tuning them without building the daemon.
//!
//! Usage:
//! - `kernels matmul MODEL.gguf TOKENS...`: the layers' matmuls, straight from the mapped file
//! - `kernels attention HEADS KV_HEADS WIDTH DEPTH TOKENS...`: attention in each type of cache

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow, bail};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use promptd_gguf::Gguf;
use promptd_kernels::attention::{Attention, KvType, PAGE, PageShape, Partials};
use promptd_kernels::matmul::{Staging, matmul};
use promptd_kernels::{Input, Lease, Matrix, Pool};
use promptd_util::CancelToken;

/// Enough KV caches that they do not stay in the CPU's.
const LAYERS: usize = 24;

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let numbers = |args: &[String]| args.iter().map(|arg| arg.parse()).collect::<Result<Vec<usize>, _>>();
    let allowed = sched_getaffinity(Pid::this())?;
    let pool = Pool::new(&Vec::from_iter((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true))))?;
    let cancel = CancelToken::default();
    let lease = pool.lease(&cancel).map_err(|_| anyhow!("cancelled"))?;
    match &args[..] {
        [test, model, tokens @ ..] if test == "matmul" => matmuls(&lease, Path::new(model), &numbers(tokens)?),
        [test, sizes @ ..] if test == "attention" && sizes.len() > 4 => {
            let sizes = numbers(sizes)?;
            for kv_type in [KvType::F16, KvType::Q8_0] {
                let shape = PageShape { kv_type, heads: sizes[1], key_width: sizes[2], value_width: sizes[2] };
                sizes[4..].iter().for_each(|&tokens| attention(&lease, shape, sizes[0], sizes[3], tokens));
            }
            Ok(())
        }
        _ => bail!("usage: kernels matmul MODEL.gguf TOKENS... | attention HEADS KV_HEADS WIDTH DEPTH TOKENS..."),
    }
}

/// Runs `work` for about half a second, and at least three times.
fn median_seconds(mut work: impl FnMut()) -> f64 {
    let mut seconds = Vec::new();
    while seconds.len() < 3 || seconds.iter().sum::<f64>() < 0.5 {
        let start = Instant::now();
        work();
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn random(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn matmuls(lease: &Lease<'_>, model: &Path, batches: &[usize]) -> anyhow::Result<()> {
    let gguf = Gguf::open(model)?;
    let mut by_type: BTreeMap<String, Vec<Matrix>> = BTreeMap::new();
    for tensor in gguf.tensor_names().filter(|name| name.starts_with("blk.")).filter_map(|name| gguf.tensor(name)) {
        if let [columns, rows @ (2..), 1, 1] = tensor.dims {
            let matrix = Matrix::new(tensor.dtype, rows, columns, tensor.data);
            by_type.entry(format!("{:?}", matrix.dtype())).or_default().push(matrix);
        }
    }
    let widest = by_type.values().flatten().map(|matrix| matrix.rows().max(matrix.columns())).max();
    let widest = widest.context("the model has no matrices")?;
    let mut staging = Staging::new(widest);
    for (name, matrices) in &by_type {
        for &tokens in batches {
            // A long batch is bound by arithmetic, so a few layers tell as much as all.
            let matrices = &matrices[..matrices.len().min(if tokens > 32 { 14 } else { usize::MAX })];
            let inputs = random(tokens * widest);
            let mut out = vec![0.0; tokens * widest];
            let seconds = median_seconds(|| {
                for matrix in matrices {
                    let input = Input::plain(&inputs[..tokens * matrix.columns()], matrix.columns());
                    matmul(lease, &mut staging, &input, [(matrix, &mut out[..tokens * matrix.rows()])]);
                }
            });
            let weights: usize = matrices.iter().map(|matrix| matrix.rows() * matrix.columns()).sum();
            let bytes = matrices[0].dtype().bytes(weights) as f64 / seconds / 1e9;
            let products = (weights * tokens) as f64 / seconds / 1e9;
            println!("{name:<6} by {tokens:>3}: {bytes:5.1} GB/s, {products:5.1} G multiply-adds/s");
        }
    }
    Ok(())
}

fn attention(lease: &Lease<'_>, shape: PageShape, heads: usize, depth: usize, tokens: usize) {
    let rows = random(PAGE * shape.heads * shape.key_width);
    let mut page = shape.new_page();
    shape.write(lease, &mut page, 0, &rows, &rows);
    let cache = || Vec::from_iter((0..(depth + tokens).div_ceil(PAGE)).map(|_| Arc::new(page.clone())));
    let layers = Vec::from_iter((0..if tokens > 32 { 1 } else { LAYERS }).map(|_| cache()));
    let queries = &random(tokens * heads * shape.key_width);
    let mut out = vec![0.0; queries.len()];
    let mut partials = Partials::default();
    let visible = &|token| 0..depth + token + 1;
    let seconds = median_seconds(|| {
        for pages in &layers {
            let attention = Attention { shape, pages, first_page: 0, heads, scale: 0.1, visible, queries };
            attention.run(lease, &mut partials, &mut out);
        }
    }) / layers.len() as f64;
    let bytes = (layers[0].len() * shape.page_bytes()) as f64 / seconds / 1e9;
    let products = (2 * queries.len() * (depth + tokens / 2)) as f64 / seconds / 1e9;
    println!("{:?} by {tokens:>3}: {bytes:5.1} GB/s, {products:5.1} G multiply-adds/s", shape.kv_type);
}
