use super::*;

fn started(vocabulary: usize, options: Options) -> Sampler {
    Sampler::new(vocabulary, Sampling::from(&Options { seed: options.seed.or(Some(1)), ..options }))
}

/// Each token's chance, by sorting and in double precision.
fn reference(logits: &[f32], options: &Options) -> Vec<f64> {
    let Sampling { temperature, top_k, top_p, min_p, .. } = options.into();
    let weight = |id: usize| (f64::from(logits[id]) / f64::from(temperature)).exp();
    let total = |ids: &[usize]| ids.iter().map(|&id| weight(id)).sum::<f64>();
    let mut ids: Vec<usize> = (0..logits.len()).collect();
    ids.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    ids.truncate(top_k);
    let wanted = f64::from(top_p) * total(&ids);
    ids.truncate((1..ids.len()).find(|&count| total(&ids[..count]) >= wanted).unwrap_or(ids.len()));
    let floor = f64::from(min_p) * weight(ids[0]);
    ids.retain(|&id| weight(id) >= floor);
    let sum = total(&ids);
    (0..logits.len()).map(|id| if ids.contains(&id) { weight(id) / sum } else { 0.0 }).collect()
}

#[test]
fn the_filters_keep_the_tokens_that_sorting_would() {
    let mut rng = fastrand::Rng::with_seed(1);
    for case in 0..300 {
        // Every third case is full of ties.
        let level = |value: f32| if case % 3 == 0 { value.round() } else { value };
        let logits: Vec<f32> = (0..rng.usize(1..500)).map(|_| level(rng.f32() * 8.0)).collect();
        let options = Options {
            temperature: Some(0.5 + rng.f32()),
            top_k: rng.bool().then(|| rng.usize(2..200)),
            top_p: rng.bool().then(|| rng.f32()),
            min_p: Some(if rng.bool() { rng.f32() } else { 1e-12 }),
            ..Options::default()
        };
        let chances = reference(&logits, &options);
        let mut sampler = started(logits.len(), options.clone());
        sampler.sample(&logits).unwrap();
        let mut kept: Vec<_> = sampler.candidates.iter().map(|candidate| candidate.id()).collect();
        kept.sort_unstable();
        assert_eq!(kept, (0..logits.len()).filter(|&id| chances[id] > 0.0).collect::<Vec<_>>(), "{options:?}");
    }
}

#[test]
fn tokens_are_drawn_as_often_as_their_chance() {
    const DRAWS: usize = 20_000;
    let mut logits = vec![f32::NEG_INFINITY; 300];
    for (id, logit) in [(0, 1.0), (127, 2.0), (128, 0.0), (200, 2.5), (299, 1.5)] {
        logits[id] = logit;
    }
    for options in [
        Options::default(),
        Options { temperature: Some(2.0), ..Options::default() },
        Options { top_k: Some(3), ..Options::default() },
        Options { top_p: Some(0.8), min_p: Some(0.01), ..Options::default() },
    ] {
        let mut sampler = started(logits.len(), options.clone());
        let mut counts = vec![0.0; logits.len()];
        for _ in 0..DRAWS {
            counts[sampler.sample(&logits).unwrap() as usize] += 1.0;
        }
        for (count, chance) in counts.iter().zip(reference(&logits, &options)) {
            let deviation = (DRAWS as f64 * chance * (1.0 - chance)).sqrt();
            assert!((count - DRAWS as f64 * chance).abs() <= 4.0 * deviation, "{count} for {chance} with {options:?}");
        }
    }
}

#[test]
fn the_strictest_settings_are_greedy_and_padding_is_never_drawn() {
    let mut logits = vec![0.0; 301];
    (logits[7], logits[200], logits[300]) = (f32::NAN, 1.0, 9.0);
    for options in [
        Options { temperature: Some(0.0), ..Options::default() },
        Options { temperature: Some(1e-40), ..Options::default() },
        Options { temperature: Some(1e-5), ..Options::default() },
        Options { top_k: Some(1), ..Options::default() },
        Options { top_p: Some(0.0), ..Options::default() },
        Options { min_p: Some(1.0), ..Options::default() },
    ] {
        let mut sampler = started(300, options.clone());
        assert!((0..50).all(|_| sampler.sample(&logits) == Ok(200)), "{options:?}");
    }
}

#[test]
fn a_seed_repeats_its_draws_and_no_seed_does_not() {
    let draws = |seed| {
        let mut sampler = Sampler::new(1000, Sampling::from(&Options { seed, ..Options::default() }));
        [(); 20].map(|()| sampler.sample(&[0.0; 1000]).unwrap())
    };
    assert_eq!(draws(Some(7)), draws(Some(7)));
    assert_ne!(draws(Some(7)), draws(Some(8)));
    assert_ne!(draws(None), draws(None));
}

#[test]
fn logits_without_a_finite_maximum_are_an_error() {
    for logits in [[f32::NAN; 2], [f32::NEG_INFINITY; 2], [0.0, f32::INFINITY]] {
        assert_eq!(started(2, Options::default()).sample(&logits), Err(DecodeError::NotFinite));
    }
}

#[test]
fn weights_are_close_to_the_exponential() {
    let logits: Vec<f32> = (0..4000).map(|step| step as f32 * -0.005).collect();
    let mut weights = vec![0.0; logits.len()];
    rows::weigh(&logits, 0.0, 1.0, &mut weights);
    assert_eq!(weights[0], 1.0);
    for (&logit, &weight) in logits.iter().zip(&weights) {
        assert!((f64::from(weight) / f64::from(logit).exp() - 1.0).abs() < 5e-6, "{logit}");
    }
}

#[test]
fn a_drafter_with_similar_logits_mostly_draws_the_same_tokens() {
    let mut rng = fastrand::Rng::with_seed(1);
    let logits: Vec<f32> = (0..1000).map(|_| rng.f32() * 4.0).collect();
    let similar: Vec<f32> = logits.iter().map(|logit| logit + 0.2 * rng.f32()).collect();
    for options in [Options::default(), Options { top_k: Some(200), ..Options::default() }] {
        let mut leader = started(logits.len(), Options { seed: Some(2), ..options });
        let mut drafter = leader.for_drafts(990);
        leader.sample(&logits).unwrap();
        drafter.follow(&leader);
        let same = (0..200).filter(|_| leader.sample(&logits) == drafter.sample(&similar[..990])).count();
        assert!(same > 160, "{same}");
    }
}

#[test]
fn confidence_is_the_probability_of_the_token() {
    let logits = [0.0, 3f32.ln()];
    let (token, confidence) =
        started(2, Options { temperature: Some(0.0), ..Options::default() }).sample_with_confidence(&logits).unwrap();
    assert!(token == 1 && (confidence - 0.75).abs() < 1e-4, "{confidence}");
}
