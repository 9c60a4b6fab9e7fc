//! Rollback, limits and cancellation.

use super::*;

#[test]
fn after_a_rollback_the_logits_are_those_of_a_fresh_start() {
    for (name, model) in Seeded::all() {
        let mut decoder = start(&model, 400, 2);
        let ids = ids(300);
        let expected = forward(&mut decoder, &ids, LogitsRequest::Last);
        for keep in [299, 256, 130, 64, 0] {
            let reached = decoder.rollback(keep);
            assert!(reached <= keep);
            forward(&mut decoder, &[7; 70], LogitsRequest::None);
            let reached = decoder.rollback(reached);
            assert!(forward(&mut decoder, &ids[reached..], LogitsRequest::Last) == expected, "{name} from {keep}");
        }
    }
}

#[test]
fn full_attention_rolls_back_to_any_slot() {
    let mut decoder = start(&Seeded::llama(), 200, 1);
    forward(&mut decoder, &ids(150), LogitsRequest::None);
    assert_eq!([usize::MAX, 149, 65, 100, 0].map(|keep| decoder.rollback(keep)), [150, 149, 65, 65, 0]);
}

#[test]
fn a_refused_or_cancelled_batch_leaves_the_state_as_it_was() {
    let mut decoder = start(&Seeded::llama(), 10, 1);
    let ids = ids(10);
    let expected = forward(&mut decoder, &ids, LogitsRequest::Last);
    decoder.rollback(4);
    let (live, cancelled) = (CancelToken::default(), CancelToken::default());
    cancelled.cancel();
    for (tokens, cancel, error) in [
        (&ids[..7], &live, DecodeError::ContextFull { needed: 11, context: 10 }),
        (&[1, 260], &live, DecodeError::UnknownToken { token: 260, vocabulary: VOCABULARY }),
        (&ids[..3], &cancelled, DecodeError::Cancelled),
    ] {
        assert_eq!(decoder.forward(Batch::Tokens(tokens), LogitsRequest::Last, cancel), Err(error));
    }
    assert!(forward(&mut decoder, &[], LogitsRequest::Last).is_empty());
    assert_eq!(forward(&mut decoder, &ids[4..], LogitsRequest::Last), expected);
}

#[test]
fn a_weight_that_is_not_a_number_is_an_error_and_not_an_answer() {
    for (mut model, tensor, dims) in [
        (Seeded::llama(), "blk.0.attn_k.weight", [WIDTH, 32]),
        (Seeded::llama(), "blk.1.ffn_gate.weight", [WIDTH, 96]),
        (Seeded::qwen3moe(), "blk.1.ffn_gate_inp.weight", [WIDTH, 6]),
        (Seeded::qwen35(), "blk.4.ssm_alpha.weight", [WIDTH, 4]),
        (Seeded::gemma3n(5, 32, 8), "blk.0.ffn_gate.weight", [WIDTH, 32]),
    ] {
        let mut values = vec![0.1; dims[0] * dims[1]];
        values[70] = f32::NAN;
        model.builder = model.builder.floats(tensor, &dims, &values);
        let outcome =
            start(&model, 10, 1).forward(Batch::Tokens(&ids(5)), LogitsRequest::Last, &CancelToken::default()).err();
        assert_eq!(outcome, Some(DecodeError::NotFinite), "{tensor}");
    }
}
