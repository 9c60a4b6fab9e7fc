use super::*;

fn budget(context: usize, max_tokens: Option<usize>) -> ContextBudget {
    ContextBudget::new(Limits { context, prompt: context, vocabulary: 256 }, max_tokens)
}

/// A token a byte, and nothing between messages.
fn bytes(messages: &[&Message]) -> Result<Vec<u32>, RenderError> {
    Ok(messages.iter().flat_map(|message| message.content.bytes()).map(u32::from).collect())
}

/// A message for each character: `s`, `u` or `a` by its role, and ten tokens long.
fn conversation(roles: &str) -> Vec<Message> {
    let role = |letter| match letter {
        's' => Role::System,
        'u' => Role::User,
        _ => Role::Assistant,
    };
    roles.chars().map(|letter| Message::new(role(letter), letter.to_string().repeat(10))).collect()
}

fn kept(roles: &str, budget: ContextBudget) -> (String, usize) {
    let Fitted { ids, dropped_turns } = fit(&conversation(roles), budget, &mut bytes).unwrap();
    (ids.iter().step_by(10).filter_map(|&id| char::from_u32(id)).collect(), dropped_turns)
}

#[test]
fn whole_turns_go_and_system_messages_stay() {
    for (roles, context, expected, dropped) in [
        ("suauau", 61, "suauau", 0),
        ("suauau", 60, "suau", 1),
        ("suauau", 40, "su", 2),
        ("sauau", 50, "suau", 1),
        ("suasuaau", 70, "ssuaau", 1),
        ("uauusu", 41, "uusu", 1),
        ("ss", 21, "ss", 0),
    ] {
        assert_eq!(kept(roles, budget(context, Some(1))), (expected.into(), dropped), "{roles} in {context}");
    }
}

#[test]
fn old_turns_make_room_for_the_reply_but_the_last_one_need_not() {
    assert_eq!(kept("uauauau", budget(80, None)).0, "uauau");
    assert_eq!(kept("uauauau", budget(80, Some(5))).0, "uauauau");
    assert_eq!(kept("uauauau", budget(80, Some(5000))).0, "uau");
    assert_eq!(kept("ssssssuau", budget(71, None)).0, "ssssssu");
    assert_eq!(budget(71, None).reply_after(70), 1);
    assert_eq!(budget(8192, None).reply_after(70), 1024);
}

#[test]
fn a_document_that_fits_is_read_and_one_that_does_not_is_never_parted_from_its_question() {
    let (document, question) = (Message::new(Role::User, "d".repeat(3250)), Message::new(Role::User, "Summarise it"));
    let together = [document.clone(), question.clone()];
    let apart = [document, Message::new(Role::Assistant, "Read."), question];
    for (messages, max_tokens) in [(&together[..], None), (&together, Some(4096)), (&apart, None)] {
        assert!(fit(messages, budget(4096, max_tokens), &mut bytes).unwrap().ids.len() > 3250, "{max_tokens:?}");
    }
    assert_eq!(fit(&together, budget(2048, None), &mut bytes).unwrap_err().kind, ErrorKind::ContextOverflow);
}

#[test]
fn a_decoder_may_take_less_than_its_context_as_a_prompt() {
    let budget = ContextBudget::new(Limits { context: 1000, prompt: 30, vocabulary: 256 }, None);
    assert_eq!(kept("uauau", budget).0, "uau");
    let error = fit(&conversation("sssu"), budget, &mut bytes).unwrap_err();
    assert_eq!(error.kind, ErrorKind::ContextOverflow);
    assert_eq!(error.message, "The prompt has 40 tokens, and this model takes at most 30.");
}

#[test]
fn the_cut_rests_for_several_turns_of_a_growing_conversation() {
    let mut cuts = Vec::new();
    for turns in 40..80 {
        let (roles, dropped) = kept(&("ua".repeat(turns) + "u"), budget(700, Some(1)));
        assert!((52..70).contains(&roles.len()), "{roles}");
        cuts.push(dropped);
    }
    cuts.dedup();
    assert_eq!(cuts, [8, 16, 24, 32, 40, 48]);
}

#[test]
fn the_work_depends_on_the_context_and_not_on_the_history() {
    let (messages, mut encoded) = (conversation(&"ua".repeat(50_000)), 0);
    let fitted = fit(&messages, budget(1000, None), &mut |messages| {
        encoded += messages.len();
        bytes(messages)
    });
    assert!(fitted.unwrap().dropped_turns > 49_900);
    assert!(encoded < 1000, "{encoded}");
}

#[test]
fn a_huge_old_message_is_dropped_without_being_tokenized() {
    let mut messages = conversation("uauauau");
    messages[2].content = "x".repeat(1 << 20);
    let fitted = fit(&messages, budget(1000, None), &mut |messages| {
        assert!(messages.len() < 5);
        bytes(messages)
    });
    assert_eq!(fitted.unwrap().dropped_turns, 2);
}

#[test]
fn a_history_that_is_too_much_for_the_template_is_cut_too() {
    let mut frail =
        |messages: &[&Message]| if messages.len() > 3 { Err(RenderError::TooLarge) } else { bytes(messages) };
    assert_eq!(fit(&conversation("uauauau"), budget(1000, None), &mut frail).unwrap().dropped_turns, 2);
    assert_eq!(fit(&conversation("sssu"), budget(1000, None), &mut frail).unwrap_err().kind, ErrorKind::TooLarge);
}
