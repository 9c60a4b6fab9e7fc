//! Shares memory out among models: sizes each one's context, or refuses it with the numbers.

use std::path::PathBuf;

use super::memory::{Ceiling, MIB};

/// For the program, tokenizers, sessions and the buffers of connections. The ceiling has left room for requests.
pub(super) const OWN_BYTES: u64 = 64 * MIB;
/// With less, a system prompt and an answer do not fit together.
const LEAST_CONTEXT: usize = 512;
/// A context that must shrink goes down in these steps, so that it is the same from one start to the next.
const CONTEXT_STEP: usize = 256;

/// What one model asks for.
pub struct Demand<'a> {
    /// Models that map the same file share its pages.
    pub file: PathBuf,
    pub weights: u64,
    /// The KV cache and scratch for a context. It must not fall as the context grows.
    pub working: Box<dyn Fn(usize) -> u64 + 'a>,
    pub context: usize,
    /// The user chose the context, so it is met before those that are only a default.
    pub is_chosen: bool,
}

impl Demand<'_> {
    /// Of a model that has no context.
    pub fn fixed(file: PathBuf, weights: u64, working: u64) -> Self {
        Self { file, weights, working: Box::new(move |_| working), context: 0, is_chosen: true }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub context: usize,
    /// Why that is less than was asked for, if it is.
    pub shortfall: Option<Shortfall>,
}

/// Needs are rounded up and room is rounded down, so that the two never read as equal.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} needs {} MiB of memory ({} MiB of weights, {} MiB of cache and scratch), and the budget \
     has {} MiB ({ceiling}, less {} MiB for promptd{})",
    if *context > 0 { format!("a context of {context}") } else { "it".to_owned() },
    weights.div_ceil(MIB) + working.div_ceil(MIB),
    weights.div_ceil(MIB),
    working.div_ceil(MIB),
    ceiling.bytes().saturating_sub(OWN_BYTES).saturating_sub(*others) / MIB,
    OWN_BYTES / MIB,
    if *others > 0 { format!(" and {} MiB for other models", others.div_ceil(MIB)) } else { String::new() },
)]
pub struct Shortfall {
    context: usize,
    weights: u64,
    working: u64,
    others: u64,
    ceiling: Ceiling,
}

/// Admits models in order at their least context, and only then grows the contexts, together. So an early model's
/// cache never keeps a later model out.
pub(super) fn plan(ceiling: Option<Ceiling>, demands: &[Demand<'_>]) -> Vec<Result<Grant, Shortfall>> {
    let Some(ceiling) = ceiling else {
        return demands.iter().map(|demand| Ok(Grant { context: demand.context, shortfall: None })).collect();
    };
    let mut allocation = Allocation { ceiling, demands, contexts: vec![None; demands.len()] };
    let refusals: Vec<_> = (0..demands.len()).map(|model| allocation.admit(model)).collect();
    allocation.grow(|demand| demand.is_chosen);
    allocation.grow(|demand| !demand.is_chosen);
    let grant = |model: usize| {
        let asked = demands[model].context;
        let context = allocation.contexts[model].unwrap_or(0);
        Grant { context, shortfall: (context < asked).then(|| allocation.shortfall(model, asked)) }
    };
    refusals.into_iter().enumerate().map(|(model, admitted)| admitted.map(|()| grant(model))).collect()
}

pub(super) fn spare(ceiling: Ceiling, demands: &[Demand<'_>], grants: &[Result<Grant, Shortfall>]) -> u64 {
    let contexts = grants.iter().map(|grant| Some(grant.as_ref().ok()?.context)).collect();
    ceiling.bytes().saturating_sub(OWN_BYTES).saturating_sub(Allocation { ceiling, demands, contexts }.bytes())
}

#[derive(Clone)]
struct Allocation<'a> {
    ceiling: Ceiling,
    demands: &'a [Demand<'a>],
    /// `None` for a model that is not admitted.
    contexts: Vec<Option<usize>>,
}

impl Allocation<'_> {
    fn bytes(&self) -> u64 {
        let mut files = Vec::new();
        let mut total = 0u64;
        for (demand, context) in self.demands.iter().zip(&self.contexts) {
            let Some(context) = *context else { continue };
            let weights = if files.contains(&&demand.file) { 0 } else { demand.weights };
            total = total.saturating_add(weights).saturating_add((demand.working)(context));
            files.push(&demand.file);
        }
        total
    }

    fn fits(&self) -> bool {
        self.bytes() <= self.ceiling.bytes().saturating_sub(OWN_BYTES)
    }

    fn with(&self, model: usize, context: Option<usize>) -> Self {
        let mut allocation = self.clone();
        allocation.contexts[model] = context;
        allocation
    }

    fn admit(&mut self, model: usize) -> Result<(), Shortfall> {
        let least = self.demands[model].context.min(LEAST_CONTEXT);
        *self = Some(self.with(model, Some(least))).filter(Self::fits).ok_or_else(|| self.shortfall(model, least))?;
        Ok(())
    }

    /// Raises one cap over the contexts of a group of models as far as it will go, by binary search.
    fn grow(&mut self, is_member: impl Fn(&Demand<'_>) -> bool) {
        let capped = |steps: usize| {
            let mut allocation = self.clone();
            for (demand, context) in self.demands.iter().zip(&mut allocation.contexts).filter(|(d, _)| is_member(d)) {
                *context = context.and(Some(demand.context.min(steps.saturating_mul(CONTEXT_STEP))));
            }
            allocation
        };
        let largest = self.demands.iter().map(|demand| demand.context).fold(LEAST_CONTEXT, usize::max);
        let mut fitting = LEAST_CONTEXT / CONTEXT_STEP;
        let mut too_many = largest.div_ceil(CONTEXT_STEP) + 1;
        while fitting + 1 < too_many {
            let middle = fitting.midpoint(too_many);
            if capped(middle).fits() {
                fitting = middle;
            } else {
                too_many = middle;
            }
        }
        *self = capped(fitting);
    }

    fn shortfall(&self, model: usize, context: usize) -> Shortfall {
        let working = (self.demands[model].working)(context);
        let others = self.with(model, None).bytes();
        let weights = self.with(model, Some(context)).bytes().saturating_sub(others).saturating_sub(working);
        Shortfall { context, weights, working, others, ceiling: self.ceiling }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A model whose cache takes 1 MiB for each 4 tokens.
    fn demand(file: &str, weights_mib: u64, context: usize) -> Demand<'static> {
        let working = Box::new(|context| context as u64 * MIB / 4);
        Demand { file: file.into(), weights: weights_mib * MIB, working, context, is_chosen: false }
    }

    fn room(mib: u64) -> Option<Ceiling> {
        Some(Ceiling::Ram { total: (mib + 512) * MIB + OWN_BYTES, reserve: 512 * MIB })
    }

    fn contexts(ceiling: Option<Ceiling>, demands: &[Demand<'_>]) -> Vec<Option<usize>> {
        plan(ceiling, demands).into_iter().map(|grant| Some(grant.ok()?.context)).collect()
    }

    #[test]
    fn the_context_is_the_largest_that_fits() {
        for (mib, context) in [(3048, Some(8192)), (3047, Some(7936)), (1128, Some(512)), (1127, None)] {
            assert_eq!(contexts(room(mib), &[demand("a", 1000, 8192)]), [context], "{mib} MiB");
        }
        assert_eq!(contexts(room(1025), &[demand("a", 1000, 100)]), [Some(100)]);
        assert_eq!(contexts(None, &[demand("a", 1 << 30, 8192)]), [Some(8192)]);
    }

    #[test]
    fn a_refusal_gives_the_numbers() {
        let plan = plan(room(1500), &[demand("a", 1000, 512), demand("b", 400, 8192)]);
        assert_eq!(
            plan[1].as_ref().unwrap_err().to_string(),
            "a context of 512 needs 528 MiB of memory (400 MiB of weights, 128 MiB of cache and scratch), and the \
             budget has 372 MiB (2076 MiB of RAM, less 512 MiB of reserve_mb, less 64 MiB for promptd and 1128 MiB \
             for other models)"
        );
    }

    #[test]
    fn models_share_what_their_weights_leave() {
        let [a, b] = ["a", "b"].map(|file| move || demand(file, 1000, 8192));
        assert_eq!(contexts(room(3048), &[a(), b()]), [Some(2048), Some(2048)]);
        assert_eq!(contexts(room(3048), &[a(), a()]), [Some(4096), Some(4096)]);
        let chosen = Demand { context: 3000, is_chosen: true, ..b() };
        assert_eq!(contexts(room(3048), &[a(), chosen]), [Some(1024), Some(3000)]);
        assert_eq!(contexts(room(3048), &[demand("huge", 9000, 512), b()]), [None, Some(8192)]);
    }

    #[test]
    fn a_plan_never_overspends_and_explains_every_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mib = random.u64(..8000);
            let demands: Vec<_> = (0..random.usize(..5))
                .map(|n| Demand {
                    is_chosen: random.bool(),
                    ..demand(&n.to_string(), random.u64(..3000), random.usize(1..10_000))
                })
                .collect();
            let mut spent = 0;
            for (demand, grant) in demands.iter().zip(plan(room(mib), &demands)) {
                let Ok(Grant { context, shortfall }) = grant else { continue };
                assert!((demand.context.min(LEAST_CONTEXT)..=demand.context).contains(&context));
                assert_eq!(shortfall.is_some(), context < demand.context);
                spent += demand.weights + (demand.working)(context);
            }
            assert!(spent <= mib * MIB);
        }
    }

    #[test]
    fn absurd_sizes_are_refused_without_overflow() {
        let absurd = Demand { weights: u64::MAX, working: Box::new(|_| u64::MAX), ..demand("a", 0, usize::MAX) };
        assert!(plan(room(1000), &[absurd])[0].as_ref().unwrap_err().to_string().contains("1000 MiB"));
    }
}
