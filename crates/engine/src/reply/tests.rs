use promptd_tokenizer::fixture::{byte_level, jumble};

use super::*;

/// The chunks, the text and the reasoning of a reply that is made of these tokens.
fn read(prompt: &str, tokens: &[(&str, Kind)], stops: &[&str]) -> (Vec<String>, String, Option<String>) {
    let tokenizer = byte_level(tokens, "");
    let prompt: Vec<u32> = prompt.bytes().map(u32::from).collect();
    let mut reply = Reply::new(tokenizer.into(), &prompt, stops.iter().copied(), false);
    let mut chunks = Vec::new();
    let mut streamed = String::new();
    for id in (256..).take(tokens.len()) {
        let answer = reply.read(id);
        let flow = reply.release(&answer);
        chunks.push(reply.take_released().to_owned());
        streamed += &reply.take_thinking(false);
        if flow.is_break() {
            break;
        }
    }
    let rest = reply.read_rest();
    reply.finish(&rest);
    chunks.push(reply.take_released().to_owned());
    streamed += &reply.take_thinking(true);
    let (text, thinking) = reply.into_parts();
    assert_eq!(streamed, thinking.as_deref().unwrap_or_default());
    assert_eq!(chunks.concat(), text);
    (chunks, text, thinking)
}

/// `text` in random pieces of ordinary text.
fn cut<'a>(rng: &mut fastrand::Rng, mut text: &'a str) -> Vec<(&'a str, Kind)> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let end = text.ceil_char_boundary(rng.usize(1..20));
        pieces.push((&text[..end], Kind::Normal));
        text = &text[end..];
    }
    pieces
}

#[test]
fn reasoning_is_kept_apart_however_it_is_cut() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (prompt, said, text, thinking) in [
        ("", "<think>hall or porch?</think>\n\nDone.", "Done.", Some("hall or porch?")),
        ("", "\n<think>\n\n</think>\n\nDone.", "Done.", None),
        ("", "<think>a</think><think>ü</think> Done. ", "Done. ", Some("a\n\nü")),
        ("", "<think>never closed", "", Some("never closed")),
        ("assistant\n<think>\n", "hall?\n</think>\n\nDone.", "Done.", Some("hall?")),
        ("assistant\n<think>\n\n</think>\n", "\nDone.", "Done.", None),
        ("", "<|channel>thought\nhall?\n<channel|>Done.", "Done.", Some("hall?")),
        ("model\n<|channel>thought\n", "thoughtful<channel|>Done.", "Done.", Some("thoughtful")),
        ("model\n<|channel>thought\n<channel|>", "Done.", "Done.", None),
        ("", "Write <think> and </think>.", "Write <think> and </think>.", None),
        ("", "  <thing>", "  <thing>", None),
        ("", "<thi", "<thi", None),
        ("", "<think> a </b> \n c </thi", "", Some("a </b> \n c </thi")),
        ("", "<|channel>thou", "", Some("thou")),
    ] {
        for _ in 0..30 {
            let pieces = cut(&mut rng, said);
            let (_, got, thought) = read(prompt, &pieces, &[]);
            assert_eq!((got.as_str(), thought.as_deref()), (text, thinking), "{pieces:?}");
        }
    }
}

#[test]
fn tags_that_are_tokens_count_anywhere_and_other_control_tokens_never_show() {
    let tokens = [
        ("</think>", Kind::Markup),
        ("\nOne", Kind::Normal),
        ("<|channel>", Kind::Control),
        ("thought\nhm", Kind::Normal),
        ("<channel|>", Kind::Control),
        ("<pad>", Kind::Control),
        ("[PAD7]", Kind::Unused),
        (" two", Kind::Normal),
        ("</think>", Kind::Markup),
        ("<code>", Kind::Markup),
    ];
    let (_, text, thinking) = read("", &tokens, &[]);
    assert_eq!((text.as_str(), thinking.as_deref()), ("One two<code>", Some("hm")));
}

#[test]
fn a_stop_string_ends_the_text_wherever_the_tokens_divide_it() {
    let mut rng = fastrand::Rng::with_seed(2);
    let parts = ["a", "a", "b", "ü", "\n"];
    for _ in 0..500 {
        let stops = [(); 3].map(|()| jumble(&mut rng, &parts, 5));
        let stops = stops.each_ref().map(String::as_str);
        let said = jumble(&mut rng, &parts, 30);
        let stop_at = |end: usize| {
            let ending =
                stops.iter().filter(|stop| !stop.is_empty() && said.get(..end).is_some_and(|s| s.ends_with(**stop)));
            ending.map(|stop| end - stop.len()).min()
        };
        let expected = &said[..(0..=said.len()).find_map(stop_at).unwrap_or(said.len())];
        assert_eq!(read("", &cut(&mut rng, &said), &stops).1, expected, "{said:?} with {stops:?}");
    }
}

#[test]
fn only_what_could_start_a_stop_string_is_held_back() {
    let pieces = ["go E", "N", "Try E"].map(|piece| (piece, Kind::Normal));
    assert_eq!(read("", &pieces, &["END"]).0, ["go ", "", "ENTry ", "E"]);
}

#[test]
fn a_stop_string_in_the_reasoning_does_not_end_the_reply() {
    let (_, text, thinking) = read("", &[("<think>a.b</think>c.d", Kind::Normal)], &["."]);
    assert_eq!((text.as_str(), thinking.as_deref()), ("c", Some("a.b")));
}

#[test]
fn any_bytes_in_any_pieces_decode_as_they_would_at_once() {
    let mut rng = fastrand::Rng::with_seed(3);
    let alphabet = ["aü龜🫠".as_bytes(), &[0xff, 0xed, 0xa0]].concat();
    for _ in 0..2000 {
        let mut bytes: Vec<u8> = (0..rng.usize(..12)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        bytes.push(b'.');
        let (mut utf8, mut text) = (Utf8::default(), String::new());
        bytes.chunks(rng.usize(1..5)).for_each(|piece| utf8.push(piece, &mut text));
        assert_eq!(text, String::from_utf8_lossy(&bytes));
    }
}
