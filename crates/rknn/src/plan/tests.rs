//! Properties of plans, over seeded models and limits.

use std::collections::BTreeMap;

use promptd_npu_helper::rknn::protocol::MAX_K;

use super::*;

const MIB: u64 = 1 << 20;
const AMPLE: Limits =
    Limits { ram: 1 << 40, cma: None, domain: DOMAIN_BYTES, domains: MAX_DOMAINS, descriptors: 1 << 20 };

const HEADS: HeadShape = HeadShape { heads: 16, kv_heads: 4, key_width: 128, value_width: 128 };

fn plan(geometry: &Geometry, limits: Limits, groups: &[Vec<Shape>]) -> WeightPlan {
    super::plan(geometry, limits, groups, &[HEADS])
}

fn three_cores() -> Geometry {
    Geometry::new(vec![0, 1, 2], MAX_K, 256, true)
}

fn llama(layers: usize, hidden: usize, keys: usize, inner: usize, vocabulary: usize) -> Vec<Vec<Shape>> {
    let from_hidden = |ns: &[usize]| ns.iter().map(|&n| Shape { k: hidden, n }).collect::<Vec<_>>();
    let down = vec![Shape { k: inner, n: hidden }];
    let layer = [from_hidden(&[hidden, keys, keys]), from_hidden(&[hidden]), from_hidden(&[inner, inner]), down];
    layer.iter().cycle().take(4 * layers).cloned().chain([from_hidden(&[vocabulary])]).collect()
}

/// Mostly multiples of 32.
fn size(rng: &mut fastrand::Rng, most: usize) -> usize {
    32 * rng.usize(1..=most / 32) + if rng.u8(..12) == 0 { rng.usize(1..32) } else { 0 }
}

fn any_geometry(rng: &mut fastrand::Rng) -> Geometry {
    let mask = rng.u8(1..8);
    let cores = (0..3).filter(|core| mask >> core & 1 == 1).collect();
    Geometry::new(cores, [4096, 8192][rng.usize(..2)], rng.usize(1..=256), rng.bool())
}

/// Counts what the helper would allocate, with none of the budget's arithmetic, and holds it against the limits.
fn assert_sound(geometry: &Geometry, limits: Limits, groups: &[Vec<Shape>], plan: &WeightPlan) {
    let mut buffers: BTreeMap<u8, Vec<usize>> = BTreeMap::new();
    let (mut contexts, mut slots) = (BTreeSet::new(), BTreeSet::new());
    let mut last_domain = 0;
    let members = groups.iter().flat_map(|group| group.iter().enumerate());
    for ((member, &shape), place) in members.zip(plan.places.iter().flatten()) {
        assert_eq!(*place == Err(Limit::Shape), !geometry.is_listed(shape));
        let &Ok(domain) = place else { continue };
        assert!(domain >= last_domain && domain < if limits.cma.is_some() { 1 } else { limits.domains });
        last_domain = domain;
        let sizes = buffers.entry(domain).or_default();
        sizes.extend(geometry.pieces(shape).iter().map(|piece| piece.cut.k * piece.cut.n));
        sizes.extend(
            geometry.contexts(shape).into_iter().filter(|&key| contexts.insert((domain, key))).map(|_| 64 << 10),
        );
        for slot in geometry.slots(shape, member).into_iter().filter(|&slot| slots.insert((domain, slot))) {
            sizes.extend(geometry.buffers(slot).into_iter().map(|(_, bytes)| bytes));
        }
    }
    for (&domain, sizes) in &buffers {
        let bytes: usize = sizes.iter().map(|size| size.next_multiple_of(4096)).sum();
        assert!(
            bytes as u64 <= plan.domains[usize::from(domain)] && plan.domains[usize::from(domain)] <= limits.domain
        );
        assert!(sizes.iter().all(|&size| size <= 64 << 20));
    }
    assert_eq!(plan.total.device, plan.domains.iter().sum::<u64>());
    assert!(plan.total.device <= limits.cma.unwrap_or(u64::MAX));
    assert!(plan.total.device + plan.total.host <= limits.ram);
    assert!(buffers.values().flatten().count() as u64 <= plan.total.descriptors);
    assert!(plan.total.descriptors <= limits.descriptors);
}

fn placed_bytes(groups: &[Vec<Shape>], plan: &WeightPlan) -> u64 {
    let weights = groups.iter().flatten().zip(plan.places.iter().flatten());
    weights.filter(|(_, place)| place.is_ok()).map(|(shape, _)| shape.bytes()).sum()
}

#[test]
fn every_plan_keeps_within_all_four_limits_and_names_one_that_really_binds() {
    let mut seen = BTreeSet::new();
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let geometry = any_geometry(rng);
        let groups = llama(rng.usize(1..12), size(rng, 4096), size(rng, 1024), size(rng, 20000), size(rng, 270_000));
        let limits = Limits {
            ram: rng.u64(..4000) * MIB,
            cma: (rng.u8(..3) == 0).then(|| rng.u64(..1000) * MIB),
            domain: [rng.u64(1..200) * MIB, DOMAIN_BYTES][rng.usize(..2)],
            descriptors: [rng.u64(..1500), 65536][rng.usize(..2)],
            domains: [1, 2, MAX_DOMAINS][rng.usize(..3)],
        };
        let tight = plan(&geometry, limits, &groups);
        assert_sound(&geometry, limits, &groups, &tight);

        let first_refusal = |plan: &WeightPlan| {
            let mut places = plan.places.iter().flatten().enumerate();
            places.find_map(|(index, place)| Some((index, place.err().filter(|&limit| limit != Limit::Shape)?)))
        };
        let Some((index, limit)) = first_refusal(&tight) else { continue };
        seen.insert(limit);
        let eased = match limit {
            Limit::Ram => Limits { ram: AMPLE.ram, ..limits },
            Limit::Cma => Limits { cma: Some(AMPLE.ram), ..limits },
            Limit::Descriptors => Limits { descriptors: AMPLE.descriptors, ..limits },
            _ => Limits { domain: AMPLE.ram, ..limits },
        };
        assert!(first_refusal(&plan(&geometry, eased, &groups)).is_none_or(|(_, next)| next != limit), "seed {seed}");
        assert!(first_refusal(&plan(&geometry, AMPLE, &groups)).is_none_or(|(later, _)| later > index), "seed {seed}");
    }
    assert_eq!(Vec::from_iter(seen), [Limit::Ram, Limit::AddressSpace, Limit::Cma, Limit::Descriptors]);
}

#[test]
fn pieces_cover_a_weight_once_in_listed_shapes_and_share_it_evenly() {
    for seed in 0..500 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let geometry = any_geometry(rng);
        let most = [128, 20000, 270_000][rng.usize(..3)];
        let shape = Shape { k: size(rng, 30000), n: size(rng, most) };
        if !geometry.is_listed(shape) {
            continue;
        }
        let pieces = geometry.pieces(shape);
        assert_eq!(geometry.segments(shape.k).map(|range| range.len()).sum::<usize>(), shape.k);
        for (segment, range) in geometry.segments(shape.k).enumerate() {
            let mut shares = [0; 3];
            for piece in pieces.iter().filter(|piece| piece.segment == segment) {
                assert_eq!((piece.column, piece.cut.k), (shares.iter().sum(), range.len()));
                shares[usize::from(piece.cut.core)] += piece.cut.n;
            }
            assert_eq!(shares.iter().sum::<usize>(), shape.n);
            let even = shape.n / geometry.cores.len();
            assert!(geometry.cores.iter().all(|&core| shares[usize::from(core)].abs_diff(even) <= 32), "seed {seed}");
        }
        let (contexts, slots) = (geometry.contexts(shape), geometry.slots(shape, 0));
        assert!(contexts.iter().all(|context| context.is_listed() && context.cut.k <= geometry.max_k));
        for rows in (1..=geometry.chunk(shape)).map(|tokens| geometry.bucket(tokens)) {
            let lane = geometry.lanes() - 1;
            assert!(contexts.contains(&ContextKey::int8(pieces[0].cut, rows)));
            assert!(slots.contains(&Slot::Results { lane, rows, shape, member: 0 }));
        }
    }
}

#[test]
fn only_rows_above_4096_are_cut_at_2048_and_none_is_longer_than_the_chip_allows() {
    let cases: [(usize, usize, &[usize]); 6] = [
        (8192, 1536, &[1536]),
        (8192, 4096, &[4096]),
        (8192, 8960, &[2048, 2048, 2048, 2048, 768]),
        (4096, 4128, &[2048, 2048, 32]),
        (2048, 3072, &[2048, 1024]),
        (1504, 4512, &[1504; 3]),
    ];
    for (max_k, k, expected) in cases {
        let segments = Geometry { max_k, ..three_cores() }.segments(k);
        assert_eq!(Vec::from_iter(segments.map(|range| range.len())), expected, "{max_k} {k}");
    }
    assert_eq!(
        Vec::from_iter(Geometry { has_short_rows: false, ..three_cores() }.segments(8960)),
        [0..8192, 8192..8960]
    );
}

#[test]
fn odd_shapes_are_not_listed() {
    let shapes = [(0, 32), (32, 0), (48, 32), (32, 260), (1 << 17, 32), (32, 1 << 23), (32, usize::MAX - 31)];
    assert!(shapes.into_iter().all(|(k, n)| !three_cores().is_listed(Shape { k, n })));
}

/// SmolLM3-3B with a larger vocabulary, which brings it to 3,150 MiB as Q8_0.
fn large_model() -> Vec<Vec<Shape>> {
    let groups = llama(36, 2048, 512, 11008, 144_384);
    assert_eq!(groups.iter().flatten().map(|shape| shape.bytes() / 32 * 34).sum::<u64>() / MIB, 3149);
    groups
}

/// A 16 GB board, less its kernel, a reserve, the mapped file and a KV cache.
const BOARD: Limits = Limits { ram: 11_000 * MIB, descriptors: 524_288, domains: 1, ..AMPLE };

#[test]
fn with_an_iommu_a_3150_mib_model_goes_whole_into_domain_0() {
    let groups = large_model();
    let plan = plan(&three_cores(), BOARD, &groups);
    assert_sound(&three_cores(), BOARD, &groups, &plan);
    assert!(plan.places.iter().flatten().all(|place| *place == Ok(0)));
}

#[test]
fn a_7b_model_takes_more_domains_only_if_it_may_and_then_no_op_is_split() {
    let groups = llama(32, 4096, 1024, 14336, 32768);
    let alone = plan(&three_cores(), BOARD, &groups);
    assert_sound(&three_cores(), BOARD, &groups, &alone);
    assert!(alone.places.iter().flatten().all(|place| matches!(place, Ok(0) | Err(Limit::AddressSpace))));
    assert!((3300 * MIB..3584 * MIB).contains(&placed_bytes(&groups, &alone)));

    let limits = Limits { domains: 3, ..BOARD };
    let spread = plan(&three_cores(), limits, &groups);
    assert_sound(&three_cores(), limits, &groups, &spread);
    assert!(spread.domains.len() > 1);
    assert!(spread.places.iter().all(|group| group.iter().all(|place| place.is_ok() && *place == group[0])));
}

#[test]
fn with_no_iommu_a_3150_mib_model_fills_the_cma_and_the_rest_stays_on_the_cpu() {
    let groups = large_model();
    let limits = Limits { cma: Some(512 * MIB), ..BOARD };
    let plan = plan(&three_cores(), limits, &groups);
    assert_sound(&three_cores(), limits, &groups, &plan);
    assert!(plan.places.iter().flatten().all(|place| matches!(place, Ok(0) | Err(Limit::Cma))));
    assert!(placed_bytes(&groups, &plan) > 440 * MIB);
}

#[test]
fn a_limit_of_1024_descriptors_still_leaves_room_for_weights() {
    let groups = llama(30, 576, 192, 1536, 49152);
    let limits = Limits { descriptors: 1024, ..BOARD };
    let plan = plan(&three_cores(), limits, &groups);
    assert_sound(&three_cores(), limits, &groups, &plan);
    assert!(plan.places.iter().flatten().any(|place| *place == Err(Limit::Descriptors)));
    assert!(placed_bytes(&groups, &plan) > 50 * MIB);
}

#[test]
fn attention_takes_only_the_room_that_the_weights_leave_in_their_one_domain() {
    let groups = llama(4, 2048, 512, 8192, 32768);
    let extra = |limits| {
        let without = super::plan(&three_cores(), limits, &groups, &[]);
        let with = plan(&three_cores(), limits, &groups);
        assert_eq!(with.places, without.places);
        (with.total.device - without.total.device) / MIB
    };
    let needed = super::plan(&three_cores(), BOARD, &groups, &[]).total;
    assert_eq!(extra(BOARD), 11);
    assert_eq!(extra(Limits { ram: needed.device + needed.host + MIB, ..BOARD }), 0);
    assert_eq!(extra(Limits { domain: 250 * MIB, domains: 4, ..BOARD }), 0);
}
