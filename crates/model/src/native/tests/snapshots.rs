//! Snapshots, in memory and stored.

use std::io::ErrorKind;

use super::*;
use crate::Snapshot;

fn stored(snapshot: &Snapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Saving happens beside the decoder's thread.
    std::thread::scope(|scope| scope.spawn(|| snapshot.write_to(&mut bytes)).join().unwrap()).unwrap();
    bytes
}

#[test]
fn a_restored_decoder_goes_on_as_if_nothing_had_come_between() {
    for (name, model) in Seeded::all() {
        let mut decoder = start(&model, 400, 2);
        let ids = ids(300);
        let expected = forward(&mut decoder, &ids, LogitsRequest::Last);
        decoder.rollback(0);
        forward(&mut decoder, &ids[..200], LogitsRequest::None);
        forward(&mut decoder, &[&ids[200..203], &[9, 9]].concat(), LogitsRequest::None);
        assert_eq!(decoder.rollback(203), 203);
        let snapshot = decoder.state.kv.snapshot().unwrap();
        forward(&mut decoder, &[7; 100], LogitsRequest::None);
        decoder.rollback(0);
        forward(&mut decoder, &[8; 250], LogitsRequest::None);

        let bytes = [stored(&snapshot), b"rest".to_vec()].concat();
        let mut input = &bytes[..];
        let read = start(&model, 300, 1).decoder.read_snapshot(&mut input).unwrap();
        assert_eq!(input, b"rest");
        for (snapshot, keep) in [(&snapshot, 203), (&snapshot, 190), (&read, 203), (&read, 190), (&snapshot, 203)] {
            assert!(decoder.state.kv.restore(snapshot));
            assert_eq!(
                [snapshot.reach(usize::MAX), snapshot.reach(keep), decoder.rollback(keep)],
                [203, keep, keep],
                "{name}"
            );
            assert!(forward(&mut decoder, &ids[keep..], LogitsRequest::Last) == expected, "{name} from {keep}");
        }
    }
}

#[test]
fn pages_that_snapshots_share_are_counted_once() {
    let mut decoder = start(&Seeded::llama(), 400, 1);
    let mut after = |tokens| {
        forward(&mut decoder, &ids(tokens), LogitsRequest::None);
        decoder.state.kv.snapshot().unwrap()
    };
    let [one, two_and_a_bit, three] = [64, 70, 58].map(&mut after);
    let page = Snapshot::bytes_of([&one]);
    assert_eq!(page, 2 * 2 * 64 * (2 * 16 * 2 + 8), "layers, heads, slots, and a key and a value with their scales");
    assert_eq!(Snapshot::bytes_of([&three]), 3 * page);
    assert_eq!(Snapshot::bytes_of([&one, &three, &one]), 3 * page);
    assert_eq!(Snapshot::bytes_of([&one, &two_and_a_bit, &three]), 4 * page);
}

#[test]
fn going_on_from_a_snapshot_takes_no_more_than_its_growth() {
    for (name, model) in Seeded::all() {
        let mut decoder = start(&model, 900, 1);
        forward(&mut decoder, &ids(100), LogitsRequest::None);
        for (n_past, more) in [(100, 1), (101, 27), (128, 700)] {
            let before = decoder.state.kv.snapshot().unwrap();
            forward(&mut decoder, &ids(more), LogitsRequest::None);
            let added =
                Snapshot::bytes_of([&before, &decoder.state.kv.snapshot().unwrap()]) - Snapshot::bytes_of([&before]);
            assert!((1..=before.growth(n_past + more)).contains(&added), "{name} from {n_past}");
        }
    }
}

#[test]
fn a_snapshot_of_another_shape_is_declined() {
    let mut source = start(&Seeded::llama(), 200, 1);
    let llama = Seeded::llama();
    forward(&mut source, &ids(100), LogitsRequest::None);
    let snapshot = source.state.kv.snapshot().unwrap();
    let quantised = SingleSequence::new(Box::new(load(&llama.builder).unwrap().start(
        200,
        KvType::Q8_0,
        Pool::for_tests(1, Isa::best()),
    )));
    let deeper = start(&Seeded::transformer("llama", 3, 16), 200, 1);
    for (mut decoder, cause) in [(quantised, "cache type"), (deeper, "model"), (start(&llama, 99, 1), "context")] {
        forward(&mut decoder, &ids(5), LogitsRequest::None);
        assert!(!decoder.state.kv.restore(&snapshot));
        assert_eq!(decoder.rollback(usize::MAX), 5);
        let error = decoder.decoder.read_snapshot(&mut &stored(&snapshot)[..]).err().unwrap();
        assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn no_damage_to_a_stored_snapshot_makes_a_decoder_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for (name, model) in Seeded::all() {
        let mut decoder = start(&model, 200, 1);
        forward(&mut decoder, &ids(130), LogitsRequest::None);
        let whole = stored(&decoder.state.kv.snapshot().unwrap());
        assert!(decoder.decoder.read_snapshot(&mut &whole[..random.usize(..whole.len())]).is_err(), "{name}");
        // The numbers that give it its structure are small, and few values look like that.
        let is_small = |at: &usize| (1..=130).contains(&u64::from_le_bytes(*whole[*at..].first_chunk().unwrap()));
        let numbers: Vec<_> = (0..whole.len() - 7).step_by(4).filter(is_small).collect();
        for _ in 0..60 {
            let mut damaged = whole.clone();
            let at = numbers[random.usize(..numbers.len())];
            let wrong = random.choice([0, 1, 2, 3, 64, 129, 190, u64::MAX]).unwrap();
            damaged[at..at + 8].copy_from_slice(&wrong.to_le_bytes());
            if let Ok(snapshot) = decoder.decoder.read_snapshot(&mut &damaged[..]) {
                assert!(decoder.state.kv.restore(&snapshot));
                decoder.rollback(random.usize(..200));
                let _ = decoder.forward(Batch::Tokens(&[1, 2]), LogitsRequest::Last, &CancelToken::default());
            }
        }
    }
}
