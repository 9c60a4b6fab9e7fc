//! Times the same matmuls on the NPU and on the CPU.

use std::time::{Duration, Instant};

use promptd_kernels::{Input, Pool};
use promptd_model::linear::{Linear, Weight};
use promptd_util::CancelToken;

use super::batches::Timing;
use super::place::PlaceError;
use super::resident::Resident;

/// The best of these counts. The first pays for page faults and for waking the NPU.
const ROUNDS: usize = 3;

/// Goes through all of `groups` in each round, as a forward pass does, so that no weight is found in a cache.
/// The cores are leased for one op at a time, so a request never waits for long.
pub fn measure(
    resident: &mut Resident,
    groups: &[Vec<Weight>],
    buckets: &[usize],
    pool: &Pool,
    cancel: &CancelToken,
) -> Result<Vec<Timing>, PlaceError> {
    let on_npu = |group: &Vec<Weight>| group.iter().filter(|weight| resident.holds(weight)).cloned().collect();
    let groups: Vec<Vec<Weight>> = groups.iter().map(on_npu).filter(|group: &Vec<_>| !group.is_empty()).collect();
    let k = groups.iter().map(|group| group[0].columns()).max().unwrap_or(0);
    let mut cpu = Linear::new(k);
    let mut rng = fastrand::Rng::with_seed(0);

    let mut time = |rows: usize| {
        let values: Vec<f32> = (0..rows * k).map(|_| rng.f32() - 0.5).collect();
        let mut best = vec![[Duration::MAX; 2]; groups.len()];
        for _ in 0..ROUNDS {
            for (group, best) in groups.iter().zip(&mut best) {
                let mut outputs: Vec<_> = group.iter().map(|weight| vec![1.0; rows * weight.rows()]).collect();
                let mut matmuls: Vec<_> = group.iter().zip(outputs.iter_mut().map(Vec::as_mut_slice)).collect();
                let input = Input::plain(&values[..rows * group[0].columns()], group[0].columns());

                let lease = pool.lease(cancel)?;
                let start = Instant::now();
                resident.matmul(&lease, &input, &mut matmuls, &mut 0)?;
                let middle = Instant::now();
                cpu.apply(&lease, input, &mut matmuls);
                *best = [best[0].min(middle - start), best[1].min(middle.elapsed())];
            }
        }
        let [npu, cpu] = [0, 1].map(|device| best.iter().map(|times| times[device]).sum());
        Ok(Timing { rows, npu, cpu })
    };
    buckets.iter().map(|&rows| time(rows)).collect()
}
