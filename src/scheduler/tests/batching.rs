//! Several requests at once: their slots, their order and their sessions.

use futures_util::StreamExt;
use futures_util::stream::{self, SelectAll};

use super::*;
use crate::api::Event;
use crate::scheduler::admission::MAX_HELD;
use crate::scheduler::slots::{MAX_DISPLACED, TURN, WAIT_PER_TURN};

fn streamed(text: &str, priority: i64) -> Request {
    Request { stream: true, priority, ..request(text) }
}

/// Spins, because the paused clock would jump to the next deadline if this task slept.
fn next_event(ticket: &mut Ticket) -> Event {
    loop {
        match ticket.next().now_or_never() {
            Some(event) => return event.unwrap(),
            None => std::thread::yield_now(),
        }
    }
}

/// Has said its first word.
fn begun(mut ticket: Ticket) -> Ticket {
    assert!(matches!(next_event(&mut ticket), Event::Chunk { .. }));
    ticket
}

/// Returns when a model with a free slot has ended all the short requests that it was given.
fn settle(rig: &Rig, model: &str) {
    next_event(&mut rig.scheduler.submit(Request { model: Some(model.into()), ..request("a b c d") }));
}

#[tokio::test(start_paused = true)]
async fn as_many_run_together_as_parallel_says() {
    let mut rig = Rig::ready("", &["parallel = 3"]).await;
    let [first, _second] = ["1 LOOP", "2 LOOP"].map(|text| begun(rig.scheduler.submit(streamed(text, 0))));
    assert_eq!(answer(rig.ask("short")).await.0, "short");
    let _third = begun(rig.scheduler.submit(streamed("3 LOOP", 0)));
    let fourth = rig.ask("waits");
    assert_eq!(rig.computed(), ["1 LOOP", "2 LOOP", "short", "3 LOOP"]);
    drop(first);
    assert_eq!(answer(fourth).await.0, "waits");
}

#[tokio::test(start_paused = true)]
async fn an_urgent_request_takes_a_slot_and_what_it_displaced_goes_on_where_it_stopped() {
    let mut rig = Rig::ready("", &[""]).await;
    let chat = rig.scheduler.submit(streamed("once HOLD upon a time", 0));
    rig.wait_until_held();
    let urgent = rig.scheduler.submit(streamed("stop LOOP", 100));
    rig.cue(0, Cue::Go);
    let (urgent, mut chat) = (begun(urgent), begun(chat));
    assert_eq!(chat.next().now_or_never(), None);
    drop(urgent);
    while let Some(event) = chat.next().await {
        assert!(
            !matches!(event, Event::Done(outcome) if outcome.as_ref().unwrap().output.text() != "once upon a time")
        );
    }
    assert_eq!(rig.computed(), ["stop LOOP"]);
}

#[tokio::test(start_paused = true)]
async fn a_displaced_request_can_be_cancelled_and_an_outranked_one_gets_its_turn() {
    let rig = Rig::ready("", &[""]).await;
    let displaced = begun(rig.scheduler.submit(streamed("so LOOP", 0)));
    let _urgent = begun(rig.scheduler.submit(streamed("stop LOOP", 1)));
    let outranked = rig.ask("at last");
    displaced.canceller().cancel();
    let completion = read_rest(displaced).await.unwrap().output.into_completion();
    assert_eq!((completion.text.as_str(), completion.finish_reason), ("so ", Cancelled));
    advance(WAIT_PER_TURN * TURN).await;
    assert_eq!(answer(outranked).await.0, "at last");
}

async fn read_rest(mut ticket: Ticket) -> Result<Reply, Error> {
    loop {
        if let Event::Done(outcome) = ticket.next().await.unwrap() {
            return outcome;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn final_messages_on_a_topic_keep_the_order_of_equal_requests_on_any_model() {
    let rig = Rig::ready("", &["parallel = 8", ""]).await;
    let submit = |request, topic| rig.scheduler.submit_in_order(request, topic);
    let forward = begun(submit(streamed("forward LOOP", 0), "robot"));
    let mut held = [
        submit(streamed("then turn left by ninety degrees", 0), "robot"),
        submit(request("REFUSE"), "robot"),
        submit(Request { model: Some("m1".into()), ..request("stop") }, "robot"),
    ];
    assert_eq!(answer(submit(request("other"), "hall")).await.0, "other");
    assert_eq!(answer(submit(Request { priority: 1, ..request("urgent") }, "robot")).await.0, "urgent");
    settle(&rig, "m1");
    assert!(held[1..].iter_mut().all(|ticket| ticket.next().now_or_never().is_none()));

    forward.canceller().cancel();
    let events = |(number, ticket): (usize, Ticket)| {
        stream::unfold(ticket, move |mut ticket| async move { Some(((number, ticket.next().await?), ticket)) }).boxed()
    };
    let all: SelectAll<_> = [forward].into_iter().chain(held).enumerate().map(events).collect();
    let ends = all.filter_map(async |(number, event)| matches!(event, Event::Done(_)).then_some(number));
    assert_eq!(ends.collect::<Vec<_>>().await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_waits_for_an_earlier_one_can_time_out_or_be_cancelled_and_only_so_many_wait() {
    let rig = Rig::ready("", &["parallel = 2\nmax_queue = 4"]).await;
    let submit = |request| rig.scheduler.submit_in_order(request, "robot");
    let _first = begun(submit(streamed("forward LOOP", 0)));
    let (start, late) = (Instant::now(), submit(Request { timeout: Some(SECOND), ..request("late") }));
    let withdrawn = submit(request("left"));
    settle(&rig, "m0");
    withdrawn.canceller().cancel();
    assert_eq!(answer(withdrawn).await, ("left".into(), Cancelled));
    assert_eq!((error(late).await, start.elapsed()), (Deadline::undelivered(), SECOND));

    let answered = |_| (submit(request("hi")), settle(&rig, "m0"));
    let _held = Vec::from_iter((1..2 + MAX_DISPLACED + 4 + MAX_HELD).map(answered));
    assert_eq!(error(submit(request("hi"))).await, refusal::too_many_held());
}

#[tokio::test(start_paused = true)]
async fn a_sessions_turns_run_one_at_a_time_on_any_model() {
    let mut rig = Rig::ready("", &["parallel = 4", ""]).await;
    let turn = |rig: &Rig, text, model: &str, priority| {
        let (session, model) = (Some("hall".into()), Some(model.into()));
        rig.scheduler.submit(Request { session, model, ..streamed(text, priority) })
    };
    let first = begun(turn(&rig, "one LOOP", "m0", 0));
    let later = [turn(&rig, "three", "m1", 0), turn(&rig, "four", "m0", 0), turn(&rig, "two", "m0", 1)];
    settle(&rig, "m0");
    settle(&rig, "m1");
    assert_eq!(rig.computed(), ["one LOOP", "a b c d", "a b c d"]);
    drop(first);
    let [three, four, two] = later;
    let turns = [read(three).await, read(four).await, read(two).await].map(|(_, reply)| reply.unwrap().turn.unwrap());
    assert!(turns[0] < turns[1] && turns[2] < turns[1] && turns[1] == 3, "{turns:?}");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_shared_step_fails_only_its_own_request() {
    let rig = Rig::loading("", &["parallel = 3"]);
    let [before, bad, after] = ["a b c d", "x y PANIC", "e f g h"].map(|text| rig.scheduler.submit(streamed(text, 0)));
    rig.cue(0, Cue::Go);
    assert_eq!(read(bad).await, (vec!["x ".into(), "y ".into()], Err(refusal::internal())));
    for (ticket, text) in [(before, "a b c d"), (after, "e f g h")] {
        let (chunks, reply) = read(ticket).await;
        assert_eq!((chunks.concat().as_str(), reply.unwrap().output.text()), (text, text));
    }
}
