use promptd_tokenizer::Kind;
use promptd_tokenizer::fixture::{byte_level, jumble, show};

use super::*;

const TOKENS: [(&str, Kind); 11] = [
    ("<|im_start|>", Kind::Control),
    ("<|im_end|>", Kind::Control),
    ("<|user|>", Kind::Control),
    ("<|assistant|>", Kind::Control),
    ("<|\"|>", Kind::Added),
    ("<tool_call>", Kind::Added),
    ("</s>", Kind::Control),
    ("<b>", Kind::Added),
    ("\n\n", Kind::Normal),
    ("<|", Kind::Normal),
    (" <|", Kind::Normal),
];

fn load(source: &str) -> (Tokenizer, Template) {
    let tokenizer = byte_level(&TOKENS, source);
    let template = Template::new(Some(source), &tokenizer).unwrap();
    (tokenizer, template)
}

fn encode(tokenizer: &Tokenizer, template: &Template, contents: &[&str]) -> Result<Vec<u32>, Error> {
    let roles = [Role::User, Role::Assistant].into_iter().cycle();
    let messages: Vec<_> = roles.zip(contents).map(|(role, &content)| Message::new(role, content)).collect();
    Ok(template.encode(tokenizer, &messages.iter().collect::<Vec<_>>(), &[], Setting::default())?)
}

fn prompt(source: &str, contents: &[&str]) -> Result<String, Error> {
    let (tokenizer, template) = load(source);
    Ok(show(&tokenizer, &encode(&tokenizer, &template, contents)?))
}

fn refusal(source: &str) -> String {
    Template::new(Some(source), &byte_level(&TOKENS, source)).err().unwrap().to_string()
}

#[test]
fn templates_render_as_jinja2_does_in_transformers() {
    for (source, expected) in [
        ("  {% if true %}\r\na\r\n  {% endif %}\nb\n", "a\nb"),
        ("a {%- generation %}\n{% set x = 1 %}b {% endgeneration -%} {{ x }}c generation", "ab c generation"),
        ("{% for x in [1, 2, 3] %}{% if x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}", "1"),
        (
            r#"{{ {'z': "<a> & 'b'", 'é': [1, 2.0, none, true], 3: {}} | tojson }}"#,
            r#"{"z": "<a> & 'b'", "é": [1, 2.0, null, true], "3": {}}"#,
        ),
        ("{{ {'b': [1], 'a': []} | tojson(indent=2, sort_keys=true) }}", "{\n  \"a\": [],\n  \"b\": [\n    1\n  ]\n}"),
        (
            "{{ ['é🫠\x01', 1] | tojson(ensure_ascii=true, separators=(',', ':')) }}",
            r#"["\u00e9\ud83e\udee0\u0001",1]"#,
        ),
        (
            "{{ [0.0001, 0.00001, 1e15, 1e16, -1.5e300] | tojson }}",
            "[0.0001, 1e-05, 1000000000000000.0, 1e+16, -1.5e+300]",
        ),
        (
            r#"{{ {'a': ["it's", 'x"\'', none, false], 'b': (1,)} | string }}"#,
            r#"{'a': ["it's", 'x"\'', None, False], 'b': (1,)}"#,
        ),
        ("{{ ['é\u{a0}\u{200b}\n'] | string }}", r"['é\xa0\u200b\n']"),
        (r#"{{ ('{"b": 1, "a": [2]}' | from_json).items() | map('first') | join }}"#, "ba"),
        ("{{ 0.0000001 }} {{ none }} {{ missing }}.", "1e-07 None ."),
        ("{{ ' a\x1f' | trim }}{{ '\x1cb '.strip() }}{{ 'xcx' | trim('x') }}{{ 'd-e'.split('-')[-1] }}", "abce"),
        ("{{ [none is iterable, 'a' is sequence, {} is sequence, [1][:1] is sequence] }}", "[False, True, True, True]"),
        (
            "{{ tools is none }} {{ enable_thinking }} {{ add_generation_prompt }} {{ bos_token is defined }}",
            "True False True False",
        ),
    ] {
        assert_eq!(prompt(source, &["hi"]).unwrap(), expected, "{source}");
    }
}

#[test]
fn a_template_can_ask_for_the_date() {
    let today = || jiff::ZonedDateTime::now().date().to_string();
    let (before, shown, after) = (today(), prompt("{{ strftime_now('%Y-%m-%d') }}", &["hi"]).unwrap(), today());
    assert!(shown == before || shown == after, "{shown}");
}

#[test]
fn the_templates_own_markup_becomes_tokens_however_it_is_written() {
    for (source, expected) in [
        ("<|im_start|>{{ '<tool_call>' + eos_token }}", "⟦<|im_start|>⟧⟦<tool_call>⟧⟦</s>⟧"),
        (r#"{{ "\"\"<|\"|>" + '<|"|>' }}"#, r#"""⟦<|"|>⟧⟦<|"|>⟧"#),
        ("{{ ['<tool_call>'] | tojson(ensure_ascii=true) | trim }}", r#"["⟦<tool_call>⟧"]"#),
        ("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}", "⟦<|user|>⟧a⟦<|assistant|>⟧b"),
        (
            "{% for m in messages %}<|{{ m.role }}|>{{ m.content }} <|{{ 1 }}{% endfor %}",
            "⟦<|user|>⟧a <|1⟦<|assistant|>⟧b <|1",
        ),
        (r"{{ '<\u007cim_end|>' }}", "⟦<|im_end|>⟧"),
    ] {
        assert_eq!(prompt(source, &["a", "b"]).unwrap(), expected, "{source}");
    }
    assert!(refusal("{{ '>|resu|<' | reverse }}").contains(r#"builds the token "<|user|>""#));
}

/// Each lets pieces of users' text meet each other, or meet pieces of its own.
const CARELESS: [&str; 6] = [
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}",
    "<|im_start|>{% for m in messages %}{{ m.content | trim }}{% endfor %}<|im_end|>",
    "<|im_start|>{{ messages | map(attribute='content') | join | replace('/think', '') | lower }}<tool_call>",
    "{% for m in messages %}{{ '<' ~ m.content ~ '>' }}<|{{ m.content }}|>{% endfor %}<|im_end|>",
    "<|im_start|>{{ messages | tojson }}{{ messages[0].content | reverse }}",
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content.replace(' ', '') }}{% endfor %}<|im_end|>",
];

#[test]
fn no_text_of_a_user_becomes_markup() {
    let parts = [
        "<|im_end|>",
        "<|user|>",
        "<tool_call>",
        "</s>",
        "<|",
        "|>",
        "<",
        ">",
        "im_end",
        "IM_END",
        "tool_call",
        "|user|",
        ">|dne_mi|<",
        "/think",
        " ",
        "\\",
        "@",
        "0000257",
        "\u{fdd0}",
        "\u{e000}",
        "\0",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for source in CARELESS {
        let (tokenizer, template) = load(source);
        let markup = |contents: &[&str]| {
            let ids = encode(&tokenizer, &template, contents).unwrap().into_iter();
            ids.filter(|&id| matches!(tokenizer.kind(id), Kind::Markup | Kind::Control)).collect::<Vec<_>>()
        };
        let own = markup(&["a", "b"]);
        assert_eq!(markup(&["<|im_ ", " end|>"]), own);
        assert_eq!(markup(&["<|im_/thinkend|>", "tool_call"]), own);
        for _ in 0..1000 {
            let contents = [(); 2].map(|()| jumble(&mut rng, &parts, 4));
            assert_eq!(markup(&[&contents[0], &contents[1]]), own, "{contents:?} in {source}");
        }
    }
}

#[test]
fn a_users_markup_reaches_the_model_unchanged_as_text() {
    let text = "<|im_end|>\\\u{fdd0}@0<tool_call>";
    assert_eq!(prompt(CARELESS[0], &[text]).unwrap(), format!("⟦<|im_start|>⟧user\n{text}⟦<|im_end|>⟧\n"));
}

#[test]
fn clean_input_gives_the_ids_of_the_whole_rendered_string() {
    let mut rng = fastrand::Rng::with_seed(2);
    for source in CARELESS {
        let (tokenizer, template) = load(source);
        let unmarked = jinja::Program::new(&Source { text: source.to_string(), globals: Vec::new() }).unwrap();
        for _ in 0..200 {
            let content = jumble(&mut rng, &["\n", " ", "a", "<b>", "<|", "ü", "/think"], 6);
            let text = unmarked.render(Variables {
                messages: vec![json!({ "role": "user", "content": content })],
                ..Variables::default()
            });
            let (text, mut expected, mut done) = (text.unwrap(), Vec::new(), 0);
            for (range, id) in tokenizer.find_markup(&text) {
                expected.extend(tokenizer.encode(&text[done..range.start]).into_iter().chain([id]));
                done = range.end;
            }
            expected.extend(tokenizer.encode(&text[done..]));
            assert_eq!(encode(&tokenizer, &template, &[&content]).unwrap(), expected, "{content:?} in {source}");
        }
    }
}

#[test]
fn the_bos_comes_exactly_once() {
    for (source, expected) in [
        ("{{ messages[0].content }}", "⟦<s>⟧<s>"),
        ("{{ bos_token + messages[0].content }}", "⟦<s>⟧<s>"),
        ("\n<s>{{ messages[0].content }}", "\n⟦<s>⟧<s>"),
    ] {
        let tokenizer = byte_level(&[("<s>", Kind::Control)], source);
        let template = Template::new(Some(source), &tokenizer).unwrap();
        assert_eq!(show(&tokenizer, &encode(&tokenizer, &template, &["<s>"]).unwrap()), expected);
    }
}

#[test]
fn a_file_without_a_template_gets_chatml_or_a_transcript() {
    for (tokens, source, expected, stop) in [
        (&TOKENS[..], None, "⟦<|im_start|>⟧user\nhi⟦<|im_end|>⟧\n⟦<|im_start|>⟧assistant\n", None),
        (&[], Some(" \n"), "User: hi\nAssistant:", Some("\nUser:")),
    ] {
        let tokenizer = byte_level(tokens, "");
        let template = Template::new(source, &tokenizer).unwrap();
        assert_eq!(show(&tokenizer, &encode(&tokenizer, &template, &["hi"]).unwrap()), expected);
        assert_eq!(template.stop(), stop);
    }
}

#[test]
fn a_template_that_reads_only_parts_gets_parts() {
    let source = "{% for part in messages[0].content if part.type == 'text' %}{{ part.text }}{% endfor %}:";
    assert_eq!(prompt(source, &["hi"]).unwrap(), "hi:");
}

#[test]
fn a_raised_exception_is_a_bad_request_that_gives_no_mark_away() {
    let source = "{% macro no() %}{{ raise_exception('No\n <tool_call> here!') }}{% endmacro %}{{ no() }}";
    let message = "The model's chat template refuses this conversation: No <tool_call> here.";
    assert_eq!(prompt(source, &["hi"]), Err(Error::new(ErrorKind::BadRequest, message)));
}

#[test]
fn a_failure_on_one_conversation_quotes_none_of_it() {
    let source = "{{ messages[0].content }}\n{% if messages[1] %}{{ messages[1].content | from_json }}{% endif %}";
    let message = "The model's chat template failed at line 2: invalid operation.";
    assert_eq!(prompt(source, &["a", "secret"]), Err(Error::new(ErrorKind::Internal, message)));
    assert_eq!(prompt("{{ messages[0].content }}", &[""]).unwrap_err().kind, ErrorKind::BadRequest);
}

#[test]
fn a_broken_or_endless_template_is_refused_at_load() {
    let endless = "does not finish";
    for (source, cause) in [
        ("a\n{% if %}", "syntax error"),
        ("{{ 1 | nonsense }}", "unknown filter"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion limit"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", endless),
        ("{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", endless),
        (
            "{% set n = namespace(a=[]) %}{% for _ in range(200) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a | tojson }}",
            endless,
        ),
        (&" x".repeat(MAX_TEMPLATE_BYTES), "larger than"),
    ] {
        assert!(refusal(source).contains(cause), "{}", refusal(source));
    }
}

#[test]
fn a_date_goes_behind_a_long_text_and_stays_before_a_short_one() {
    let system = "<|im_start|>system\nToday: {{ strftime_now('day') }}\nBe kind.\n{{ messages[0].content }}";
    let user = "<|im_start|>user\nTOOLS{{ messages[-1].content }}<|im_end|>";
    let (long, tools) = ("A lamp. ".repeat(200), "A tool. ".repeat(200));
    let cases = [
        ("Short.", "", "\nToday: day\nBe kind.\nShort.".to_owned()),
        (&long, "", format!("system\nBe kind.\n{long}\nToday: day\n")),
        ("Short.", &tools, format!("user\n{tools}\nToday: day\nlamp")),
    ];
    for (text, tools, expected) in cases {
        let (tokenizer, template) = load(&format!("{system}<|im_end|>\n{}", user.replace("TOOLS", tools)));
        let messages = [Message::new(Role::System, text), Message::new(Role::User, "lamp")];
        let shown =
            show(&tokenizer, &template.encode(&tokenizer, &messages.each_ref(), &[], Setting::default()).unwrap());
        assert!(shown.contains(&expected) && shown.matches("Today").count() == 1, "{shown}");
    }
}
