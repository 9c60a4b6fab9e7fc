//! What becomes of devices, builds and calls that go wrong.

use promptd_fixtures::axera::plug_in;
use promptd_npu::LockError;

use super::*;
use crate::device::budget::SPARE;

fn refusal(rig: &Rig) -> Error {
    let error = rig.load().err().expect("the load fails");
    rig.assert_clean();
    error
}

#[test]
fn an_npu_that_cannot_be_had_says_why() {
    let cases = [
        (CARD, "no_driver", "axclInit failed with 0x8030010B (cannot open /dev/axcl_host"),
        (CARD, "buses=", "there is no such card: the AXCL runtime lists none"),
        (Npu::CardIndex(2), "buses=3,129", "lists axcl:0 on bus 3, axcl:1 on bus 129"),
        (Npu::CardBus(0), "", "there is no such card"),
        (CARD, "silent_load", "tiny_post.axmodel: axclrtEngineLoadFromFile gave no model"),
        (CARD, "error_sizes", "axclrtEngineGetInputSizeByIndex gave the impossible value 0x80300781"),
    ];
    for (device, script, expected) in cases {
        let message = refusal(&Rig::new(device, script, &Tiny::PLAIN)).to_string();
        assert!(message.contains(expected), "{script}: {message}");
    }
    for device in BOTH {
        let mut rig = Rig::new(device, "", &Tiny::PLAIN);
        rig.settings.site.libraries =
            Libraries { axcl: "/nowhere/libaxcl_rt.so".into(), soc_folder: "/nowhere".into(), ..Libraries::default() };
        let message = refusal(&rig).to_string();
        assert!(message.starts_with("cannot load Axera's library: /nowhere/libax"), "{message}");
    }
}

#[test]
fn older_libraries_and_a_running_engine_are_no_obstacle() {
    let rig = Rig::new(
        CARD,
        "engine_busy without=axclrtGetDeviceProperties without=axclrtEngineGetInputDataType",
        &Tiny::PLAIN,
    );
    let logits = forward(&mut rig.load().unwrap(), &[1, 2, 3], LogitsRequest::All).unwrap();
    assert!(worst_error(&logits, &Tiny::PLAIN.logits(&[1, 2, 3])) < TOLERANCE);
    rig.assert_clean();
}

#[test]
fn an_unsupported_build_is_refused_by_name_and_not_tried_again() {
    let cases = [
        ("top_k=5", "tiny_post.axmodel: it is a top-k post model"),
        ("hidden_type=1", "tiny_post.axmodel: it was built with f16"),
        ("hidden_type=2", "tiny_post.axmodel: it was built with f32 hidden states"),
        ("hidden=32", "tiny_post.axmodel: its tensor \"input\" has 64 bytes"),
        ("vocabulary=100", "tiny_post.axmodel: its tensor \"output\" has 200 bytes"),
        ("per_layer=8", "tiny_l0.axmodel: its tensor \"per_layer_input\" has 16 bytes"),
        ("capacities=", "tiny_l0.axmodel: it has no group that decodes"),
    ];
    for ((words, expected), device) in cases.into_iter().flat_map(|case| BOTH.map(|device| (case, device))) {
        let rig = Rig::new(device, "", &Tiny { words, ..Tiny::PLAIN });
        let error = refusal(&rig);
        assert!(error.is_in_the_build() && error.to_string().starts_with(expected), "{words} on {device}: {error}");
        assert_eq!(rig.double.journal("owner").len(), 1);
    }
}

#[test]
fn a_load_that_fails_with_memory_free_is_retried_and_is_not_called_a_lack_of_memory() {
    for device in BOTH {
        // The head is the first graph, so this is the fifth layer.
        let rig = Rig::new(device, "fail_load=6", &Tiny::SHARED);
        let message = refusal(&rig).to_string();
        assert!(message.starts_with("tiny_l4.axmodel: ") && message.contains("in each of 3 attempts"), "{message}");
        assert!(device != CARD || message.ends_with("with 7039 MiB of CMM free"), "{message}");
        assert!(!message.contains("out of") && !message.contains("does not fit"), "{message}");
        assert_eq!(rig.double.journal("graph").concat(), "123456".repeat(3));
    }

    let rig = Rig::new(CARD, "fail_load=6 load_ms=200", &Tiny::SHARED);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| rig.load().map(drop));
        while rig.double.journal("graph").is_empty() {
            std::thread::sleep(Duration::from_millis(5));
        }
        rig.double.rewrite("");
        load.join().unwrap().unwrap();
    });
    rig.assert_clean();
}

#[test]
fn a_model_that_will_not_fit_is_stopped_before_the_memory_runs_out() {
    // The graphs have about 100 KB each.
    let cases = [
        (500_000, 1, "its graphs need at least", 0),
        (50_000_000, 100, "its remaining graphs need", 3),
        (1_000_000, 1, "its caches and buffers need", 8),
    ];
    for (room, swell, expected, loaded) in cases {
        let rig = Rig::new(CARD, &format!("cmm={} swell={swell}", SPARE + room), &Tiny::SHARED);
        let error = refusal(&rig);
        assert!(matches!(error, Error::Memory(_)) && error.to_string().contains(expected), "{error}");
        assert_eq!(rig.double.journal("graph").len(), loaded, "{error}");
    }

    let rig = Rig::new(Npu::Soc, "", &Tiny::PLAIN);
    rig.show_soc_memory(100 << 10);
    assert!(refusal(&rig).to_string().contains("and 100 MiB is free"));
}

#[test]
fn whichever_call_fails_the_result_is_right_or_an_error() {
    let tiny = Tiny { layers: "ff", shared: 1, words: "capacities=70 histories=0", ..Tiny::PLAIN };
    let (tokens, expected) = ([1, 2, 3], tiny.logits(&[1, 2, 3]));
    for device in BOTH {
        let rig = Rig::new(device, "", &tiny);
        let mut errors = 0;
        for call in 1.. {
            rig.double.rewrite(&format!("fail={call}"));
            let logits = rig.load().ok().and_then(|mut decoder| {
                let first = forward(&mut decoder, &tokens[..2], LogitsRequest::All);
                Some([first.ok()?, forward(&mut decoder, &tokens[2..], LogitsRequest::All).ok()?].concat())
            });
            match logits {
                Some(logits) => assert!(worst_error(&logits, &expected) < TOLERANCE, "call {call} on {device}"),
                None => errors += 1,
            }
            rig.assert_clean();
            if rig.double.journal("injected").is_empty() {
                break;
            }
            std::fs::remove_file(rig.double.library().with_file_name("journal")).unwrap();
        }
        assert!(errors > 50, "{errors}");
    }
}

#[test]
fn a_fault_while_decoding_is_told_apart_and_is_final() {
    let cases = [
        ("fail_at=2", "axclrtEngineExecute failed with 0x8030070C", false),
        ("abort_at=2", "the helper ended (signal: 6", false),
        ("hang_at=2", "the helper did not answer within 2.0 s", false),
        ("nan_at=2", "the NPU computed a value that is not a number", true),
    ];
    for (script, expected, is_corrupt) in cases {
        let mut rig = Rig::new(CARD, script, &Tiny { layers: "f", ..Tiny::PLAIN });
        rig.settings.stall = Duration::from_secs(2);
        let mut decoder = rig.load().unwrap();
        forward(&mut decoder, &[1, 2], LogitsRequest::Last).unwrap();
        let error = forward(&mut decoder, &[3], LogitsRequest::Last).unwrap_err();
        let fault = decoder.decoder.fault_latch().get().cloned().unwrap();
        assert!(fault.cause.starts_with(expected) && fault.is_corrupt == is_corrupt, "{fault:?}");
        assert_eq!((decoder.rollback(usize::MAX), forward(&mut decoder, &[1], LogitsRequest::Last)), (0, Err(error)));
    }
}

#[test]
fn a_card_has_one_owner_by_either_of_its_names() {
    let mut rig = Rig::new(Npu::CardIndex(1), "buses=3,129", &Tiny::PLAIN);
    plug_in(&rig.settings.site.host.runtime_dir, &[3, 129]);
    let owner = rig.load().unwrap();
    rig.settings.device = Npu::CardBus(129).into();
    assert!(matches!(rig.load(), Err(Error::Lock(LockError::Busy))));
    rig.settings.device = Npu::CardBus(3).into();
    rig.load().unwrap();

    drop(owner);
    (rig.settings.device, rig.settings.patience) = (Npu::CardBus(129).into(), Duration::from_secs(60));
    rig.load().unwrap();
    rig.assert_clean();
}
