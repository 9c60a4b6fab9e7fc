use super::fixture::{byte_level, jumble, show};
use super::roles::Roles;
use super::*;

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const HUNYUAN: &str = r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"##;

/// Each family's patterns as its own tokenizer states them, applied one after the other.
fn published(pattern: Pattern) -> Vec<String> {
    let llama3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let qwen2 = llama3.replace("{1,3}", "");
    let [upper, lower] = [r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"];
    let cased = |suffix: &str, digits: &str| {
        let [lead, rest] = [r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"];
        format!("{lead}{upper}*{lower}+{suffix}|{lead}{upper}+{lower}*{suffix}|{digits}|{rest}")
    };
    match pattern {
        Pattern::Tekken => vec![cased("", r"\p{N}")],
        Pattern::Gpt4o => vec![cased("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")],
        Pattern::Gpt2 => vec![GPT2.into()],
        Pattern::SmolLm => vec![r"\p{N}|\P{N}+".into(), GPT2.into()],
        Pattern::Llama3 => vec![llama3.into()],
        Pattern::Qwen2 => vec![qwen2],
        Pattern::Qwen35 => vec![qwen2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")],
        Pattern::MiniCpm5 => vec![r"\p{N}{1,3}".into(), llama3.replace("{1,3}", "+")],
        Pattern::Hunyuan => vec![r"\p{N}{1,3}".into(), "[一-龥\u{3040}-ゟ゠-ヿ]+".into(), HUNYUAN.into()],
        Pattern::Gemma4 => vec![r"[^\n]+|\n+".into()],
    }
}

const PATTERNS: [Pattern; 10] = [
    Pattern::Tekken,
    Pattern::Gpt4o,
    Pattern::Gpt2,
    Pattern::SmolLm,
    Pattern::Llama3,
    Pattern::Qwen2,
    Pattern::Qwen35,
    Pattern::MiniCpm5,
    Pattern::Hunyuan,
    Pattern::Gemma4,
];

const PARTS: [&str; 26] = [
    " ", " ", "  ", "\n", "\r", "\t", "\u{a0}", "\u{3000}", "a", "Zq", "é", "\u{301}", "龜", "1", "234", "½", "'",
    "'s", "'LL", "/", "UP", ".", "-!", "🫠", "\0", "\u{200d}",
];

fn characters(tokens: &[(&str, Kind)], merges: impl FnOnce(&Vocabulary) -> Merges, scheme: Scheme) -> Tokenizer {
    let roles = Roles { unknown: Some(0), ..Roles::default() };
    let vocabulary = Vocabulary::new(tokens.iter().copied(), &roles).unwrap();
    let merges = merges(&vocabulary);
    Tokenizer::new(vocabulary, merges, scheme)
}

fn listed(vocabulary: &Vocabulary, pairs: &[(&str, &str)]) -> Merges {
    Merges::listed(vocabulary, pairs.iter().copied().map(Ok)).unwrap()
}

const UNSPLIT: Scheme = Scheme { alphabet: Alphabet::Characters, split: None, space_prefix: false, add_bos: false };

fn pieces(tokenizer: &Tokenizer, text: &str) -> Vec<String> {
    tokenizer.encode(text).iter().map(|&id| String::from_utf8_lossy(tokenizer.bytes(id)).into()).collect()
}

fn normal<'a>(texts: &[&'a str]) -> Vec<(&'a str, Kind)> {
    texts.iter().map(|&text| (text, Kind::Normal)).collect()
}

/// The matches, and what lies between them.
fn isolated<'a>(pattern: &fancy_regex::Regex, text: &'a str) -> Vec<&'a str> {
    let cuts = pattern.find_iter(text).map(Result::unwrap).flat_map(|found| [found.start(), found.end()]);
    let cuts = Vec::from_iter([0].into_iter().chain(cuts).chain([text.len()]));
    cuts.windows(2).map(|ends| &text[ends[0]..ends[1]]).filter(|word| !word.is_empty()).collect()
}

#[test]
fn words_end_where_the_published_patterns_end_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    for pattern in PATTERNS {
        let splitter = Splitter::new(pattern);
        let passes: Vec<_> = published(pattern).iter().map(|pass| fancy_regex::Regex::new(pass).unwrap()).collect();
        for _ in 0..1500 {
            let text = jumble(&mut rng, &PARTS, 12);
            let expected = passes
                .iter()
                .fold(vec![text.as_str()], |words, pass| words.iter().flat_map(|word| isolated(pass, word)).collect());
            assert_eq!(splitter.words(&text).collect::<Vec<_>>(), expected, "{pattern:?} on {text:?}");
        }
    }
}

#[test]
fn merging_equals_the_textbook_loop() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..60 {
        let mut tokens: Vec<String> = ["a", "b", "c", "é"].map(String::from).into();
        let mut pairs = Vec::new();
        for _ in 0..20 {
            let [left, right] = [(); 2].map(|()| tokens[rng.usize(..tokens.len())].clone());
            tokens.push(format!("{left}{right}"));
            pairs.push((left, right));
        }
        // Gemma's merges are not in the order of training: one can need the result of a later one.
        rng.shuffle(&mut pairs);
        let pairs: Vec<_> = pairs.iter().map(|(left, right)| (left.as_str(), right.as_str())).collect();
        let tokens = normal(&tokens.iter().map(String::as_str).collect::<Vec<_>>());
        let tokenizer = characters(&tokens, |vocabulary| listed(vocabulary, &pairs), UNSPLIT);

        for _ in 0..20 {
            let text = jumble(&mut rng, &["a", "a", "b", "c", "é"], 30);
            let mut expected: Vec<String> = text.chars().map(String::from).collect();
            let rank = |pair: &[String]| pairs.iter().position(|&known| known == (&pair[0], &pair[1]));
            while let Some((_, at)) =
                expected.windows(2).zip(0..).filter_map(|(pair, at)| Some((rank(pair)?, at))).min()
            {
                let right = expected.remove(at + 1);
                expected[at] += &right;
            }
            assert_eq!(pieces(&tokenizer, &text), expected);
        }
    }
}

#[test]
fn the_highest_score_merges_first_and_the_leftmost_wins_a_tie() {
    let tokens = normal(&["a", "b", "c", "ab", "bc"]);
    for (ab, bc, expected) in
        [(-2.0, -1.0, ["a", "bc"]), (1.0, 2.0, ["a", "bc"]), (1.0, -5.0, ["ab", "c"]), (-0.0, 0.0, ["ab", "c"])]
    {
        let tokenizer = characters(&tokens, |_| Merges::scored([0.0, 0.0, 0.0, ab, bc].into_iter()), UNSPLIT);
        assert_eq!(pieces(&tokenizer, "abc"), expected, "{ab} against {bc}");
    }
}

#[test]
fn a_character_without_a_token_falls_back_to_bytes_and_then_to_unknown() {
    let tokens: [(&[u8], _); 5] = [
        (b"<unk>", Kind::Control),
        (b"\xc3", Kind::Byte),
        (b"\xbc", Kind::Byte),
        (b" ", Kind::Normal),
        (b"k", Kind::Normal),
    ];
    let vocabulary = Vocabulary::new(tokens.into_iter(), &Roles { unknown: Some(0), ..Roles::default() }).unwrap();
    let tokenizer = Tokenizer::new(vocabulary, Merges::Ranked(vec![]), Scheme { space_prefix: true, ..UNSPLIT });
    assert_eq!(tokenizer.encode("kü▁é"), [3, 4, 1, 2, 3, 0]);
    assert_eq!(tokenizer.encode(""), [0; 0]);
}

#[test]
fn only_some_patterns_take_a_word_whole() {
    let tokens = normal(&["a", "b", "\n", "ab", "\n\n"]);
    for (pattern, expected) in [
        (Pattern::Llama3, &["ab", "\n\n"][..]),
        (Pattern::Gemma4, &["a", "b", "\n\n"]),
        (Pattern::Qwen2, &["a", "b", "\n", "\n"]),
    ] {
        let scheme = Scheme { split: Some(pattern), ..UNSPLIT };
        assert_eq!(pieces(&characters(&tokens, |vocabulary| listed(vocabulary, &[]), scheme), "ab\n\n"), expected);
    }
}

#[test]
fn any_text_comes_back_from_its_ids() {
    let tokenizer = byte_level(&[("  ", Kind::Normal), ("Zq", Kind::Normal), ("\n\n", Kind::Added)], "");
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..500 {
        let text = jumble(&mut rng, &PARTS, 20);
        assert_eq!(show(&tokenizer, &tokenizer.encode(&text)), text);
    }
}

#[test]
fn a_megabyte_long_word_or_run_of_spaces_is_tokenized() {
    let tokenizer = byte_level(&normal(&["aa", "aaaa", "  ", "    "]), "");
    for (unit, id) in [("a", 257), (" ", 259)] {
        assert!(tokenizer.encode(&unit.repeat(1 << 20)) == vec![id; 1 << 18]);
    }
    let spaces = " ".repeat(1 << 20) + "a";
    for pattern in PATTERNS.into_iter().filter(|&pattern| pattern != Pattern::Gemma4) {
        assert_eq!(Splitter::new(pattern).words(&spaces).map(str::len).collect::<Vec<_>>(), [(1 << 20) - 1, 2]);
    }
}

#[test]
fn added_tokens_are_markup_if_the_template_uses_them_or_they_look_like_it() {
    let cases = [
        ("<code>", Kind::Added, Kind::Markup),
        ("<|user|>", Kind::Added, Kind::Markup),
        ("<think>", Kind::Added, Kind::Markup),
        ("<start_of_turn>", Kind::Normal, Kind::Markup),
        ("<end_of_turn>", Kind::Normal, Kind::Control),
        ("<table>", Kind::Added, Kind::Added),
        ("\n\n\n", Kind::Added, Kind::Added),
        ("user", Kind::Added, Kind::Added),
    ];
    let tokenizer =
        byte_level(&cases.map(|(text, declared, _)| (text, declared)), "<start_of_turn>user\n\n\n<code><end_of_turn>");
    for (id, (text, _, kind)) in (256..).zip(cases) {
        assert_eq!(tokenizer.kind(id), kind, "{text}");
        assert_eq!(tokenizer.encode(text) == [id], kind == Kind::Added, "{text}");
        assert_eq!(tokenizer.find_markup(text).next().is_none(), kind == Kind::Added, "{text}");
    }
}

#[test]
fn text_never_merges_into_a_control_token() {
    let mut tokens = normal(&["<", "s", ">", "<s"]);
    tokens.push(("<s>", Kind::Control));
    let by_list = characters(&tokens, |vocabulary| listed(vocabulary, &[("<", "s"), ("<s", ">")]), UNSPLIT);
    let by_score = characters(&tokens, |_| Merges::scored([0.0; 5].into_iter()), UNSPLIT);
    for tokenizer in [by_list, by_score] {
        assert_eq!(pieces(&tokenizer, "<s>"), ["<s", ">"]);
    }
}

#[test]
fn every_end_of_turn_token_is_known_but_text_is_not_one() {
    let tokens = [
        ("<pad>", Kind::Control, false),
        ("<a>", Kind::Control, true),
        ("<b>", Kind::Control, true),
        ("<turn|>", Kind::Control, true),
        ("<|tool_response>", Kind::Added, true),
        ("<|eom_id|>", Kind::Control, true),
        ("<eos>", Kind::Control, true),
        ("</s>", Kind::Added, false),
        ("<|im_end|>", Kind::Normal, false),
    ];
    let roles = Roles { eos: Some(1), ends: vec![2], ..Roles::default() };
    let vocabulary = Vocabulary::new(tokens.iter().map(|&(text, kind, _)| (text, kind)), &roles).unwrap();
    let tokenizer = Tokenizer::new(vocabulary, Merges::Ranked(vec![]), UNSPLIT);
    for (id, (text, _, ends)) in (0..).zip(tokens) {
        assert_eq!(tokenizer.ends_turn(id), ends, "{text}");
    }
}

#[test]
fn spellings_decode_to_their_bytes() {
    let printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let (plain, shifted): (Vec<u8>, Vec<u8>) = (0..=u8::MAX).partition(printable);
    let text: String = plain.iter().map(|&byte| char::from(byte)).chain(('\u{100}'..).take(shifted.len())).collect();
    assert_eq!(spelling::decode(Alphabet::Bytes, &text), [plain, shifted].concat());
    assert_eq!(spelling::decode(Alphabet::Bytes, "é龜"), "é龜".as_bytes());
    assert_eq!(spelling::decode(Alphabet::Characters, "▁é▁"), " é ".as_bytes());
    assert_eq!(["<0x0A>", "<0xZZ>", "<0x100>"].map(spelling::decode_fallback), [Some(10), None, None]);
}

#[test]
fn an_oversized_or_inconsistent_vocabulary_is_refused() {
    use vocabulary::{MAX_ADDED_BYTES, MAX_TOKEN_BYTES, MAX_TOKENS};
    let refusal = |length: usize, kind, count, eos| {
        let text = "x".repeat(length);
        let tokens = std::iter::repeat_n((&text, kind), count);
        Vocabulary::new(tokens, &Roles { eos, ..Roles::default() }).err().unwrap().to_string()
    };
    assert!(refusal(1, Kind::Normal, MAX_TOKENS + 1, None).ends_with("1048576 tokens"));
    assert!(refusal(MAX_TOKEN_BYTES + 1, Kind::Normal, 1, None).ends_with("bytes in one token"));
    assert!(refusal(1024, Kind::Added, MAX_ADDED_BYTES / 1024 + 1, None).ends_with("bytes of added tokens"));
    assert!(refusal(1, Kind::Normal, 5, Some(5)).ends_with("special token 5, but has only 5 tokens"));
}
