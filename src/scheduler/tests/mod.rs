mod batching;
mod fake;

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use tokio::time::{Instant, advance};

use self::fake::{Cue, Rig, Seen, answer, error, read, request};
use super::outbox::MAX_UNREAD_CHUNKS;
use super::stall::STALL_LIMIT;
use super::*;
use crate::api::FinishReason::{Cancelled, Stop};
use crate::api::{Deadline, ErrorKind, Message, ModelState, Options, Prompt, Reply, Request, Role, Task};

const SECOND: Duration = Duration::from_secs(1);

fn unix_ms_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

#[tokio::test(start_paused = true)]
async fn chunks_come_only_when_asked_for_and_join_to_the_answer() {
    let rig = Rig::ready("", &[""]).await;
    let (chunks, reply) = read(rig.scheduler.submit(Request { stream: true, ..request("lights are on") })).await;
    let reply = reply.unwrap();
    assert_eq!(chunks, ["lights ", "are ", "on"]);
    assert_eq!((reply.output.text(), reply.fallback), ("lights are on", false));
    assert_eq!((reply.model.as_str(), reply.device.as_str()), ("m0", "cpu"));
    assert!(read(rig.ask("lights are on")).await.0.is_empty());
    assert_eq!(error(rig.ask("REFUSE")).await.kind, ErrorKind::ContextOverflow);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_does_not_read_holds_up_nobody_and_loses_nothing() {
    let rig = Rig::ready("", &[""]).await;
    let long = "word ".repeat(10_000);
    let unread = rig.scheduler.submit(Request { stream: true, ..request(&long) });
    assert_eq!(answer(rig.ask("next")).await, ("next".into(), Stop));
    let (chunks, _) = read(unread).await;
    assert_eq!((chunks.len(), chunks.concat()), (MAX_UNREAD_CHUNKS, long));
}

#[tokio::test(start_paused = true)]
async fn requests_go_to_the_model_that_they_name_or_else_the_default() {
    let mut rig = Rig::ready("default_model = \"m1\"", &["", ""]).await;
    let ask = |rig: &Rig, model: &str| rig.scheduler.submit(Request { model: Some(model.into()), ..request("hi") });
    assert_eq!(read(rig.ask("hi")).await.1.unwrap().model, "m1");
    let _stuck = rig.ask("HOLD");
    rig.wait_until_held();
    assert_eq!(read(ask(&rig, "M0")).await.1.unwrap().model, "m0");
    let unknown = error(ask(&rig, "other")).await;
    assert_eq!(unknown.kind, ErrorKind::ModelNotFound);
    assert_eq!(unknown.message, "There is no model named \"other\"; use one of: m0, m1.");
}

#[tokio::test(start_paused = true)]
async fn configured_defaults_fill_only_what_a_request_leaves_out() {
    let mut rig = Rig::ready("", &["system = \"Be brief.\"\ntemperature = 0.1\nmax_tokens = 9\nthink = true"]).await;
    let prompt = |system: &str, temperature, max_tokens, think| Prompt {
        messages: vec![Message::new(Role::System, system), Message::new(Role::User, "hi")],
        options: Options {
            temperature: Some(temperature),
            max_tokens: Some(max_tokens),
            think: Some(think),
            ..Options::default()
        },
        ..Prompt::default()
    };
    let own = prompt("Be rude.", 0.0, 3, false);
    answer(rig.ask("hi")).await;
    answer(rig.scheduler.submit(Request { task: Task::Chat(own.clone()), ..request("") })).await;
    assert_eq!(rig.seen(), [prompt("Be brief.", 0.1, 9, true), own].map(Box::new).map(Seen::Began));
}

#[tokio::test(start_paused = true)]
async fn requests_wait_for_a_loading_model_and_then_run_by_priority() {
    let mut rig = Rig::loading("", &[""]);
    let tickets = [("a", 0), ("b", -1), ("c", 7), ("d", 0)];
    let tickets = tickets.map(|(text, priority)| rig.scheduler.submit(Request { priority, ..request(text) }));
    assert_eq!(rig.scheduler.status().borrow().models[0].state, ModelState::Loading);
    advance(2 * SECOND).await;
    rig.cue(0, Cue::Go);
    for ticket in tickets {
        assert_eq!(read(ticket).await.1.unwrap().ttft_ms, 2000);
    }
    assert_eq!(rig.computed(), ["c", "a", "d", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_answers_busy_but_lets_an_urgent_request_in() {
    let rig = Rig::ready("", &["max_queue = 2"]).await;
    let running = rig.scheduler.submit(Request { priority: 1, ..request("HOLD") });
    let [first, second, third] = ["1", "2", "3"].map(|text| rig.ask(text));
    assert_eq!(error(third).await.kind, ErrorKind::Busy);
    let urgent = rig.scheduler.submit(Request { priority: 1, ..request("stop") });
    assert_eq!(error(second).await.kind, ErrorKind::Busy);
    rig.cue(0, Cue::Go);
    for (ticket, text) in [(running, ""), (urgent, "stop"), (first, "1")] {
        assert_eq!(answer(ticket).await, (text.into(), Stop));
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_keeps_the_text_so_far_and_frees_the_place() {
    let mut rig = Rig::ready("", &["max_queue = 2"]).await;
    let [running, queued, dropped] = ["so far HOLD unsaid", "queued", "dropped"].map(|text| rig.ask(text));
    rig.wait_until_held();
    queued.canceller().cancel();
    assert_eq!(answer(queued).await, (String::new(), Cancelled));
    drop(dropped);
    let later = ["x", "y"].map(|text| rig.ask(text));

    let canceller = running.canceller();
    canceller.cancel();
    rig.cue(0, Cue::Go);
    assert_eq!(answer(running).await, ("so far ".into(), Cancelled));
    canceller.cancel();
    for ticket in later {
        assert_eq!(answer(ticket).await.1, Stop);
    }
    assert_eq!(rig.computed(), ["x", "y"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_comes_on_time_although_the_worker_is_stuck() {
    let mut rig = Rig::ready("", &["max_queue = 1"]).await;
    let start = Instant::now();
    let running = rig.scheduler.submit(Request { timeout: Some(5 * SECOND), stream: true, ..request("a HOLD b") });
    let queued = rig.scheduler.submit(Request { timeout: Some(SECOND), ..request("queued") });
    rig.wait_until_held();
    assert_eq!((error(queued).await.kind, start.elapsed()), (ErrorKind::Timeout, SECOND));
    let next = rig.ask("next");
    let (chunks, outcome) = read(running).await;
    assert_eq!((outcome.unwrap_err().kind, start.elapsed()), (ErrorKind::Timeout, 5 * SECOND));
    assert_eq!(chunks, ["a "]);
    rig.cue(0, Cue::Go);
    assert_eq!(answer(next).await.0, "next");
    assert_eq!(rig.computed(), ["next"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_read_after_its_deadline_is_a_timeout() {
    let rig = Rig::ready("", &[""]).await;
    let unread = rig.scheduler.submit(Request { timeout: Some(SECOND), stream: true, ..request("go left") });
    let mut next = rig.ask("next");
    // With no waiting, the paused clock stands still.
    while next.next().now_or_never().is_none() {
        std::thread::yield_now();
    }
    advance(SECOND).await;
    assert_eq!(read(unread).await, (Vec::new(), Err(Deadline::undelivered())));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_already_late_costs_no_compute() {
    let mut rig = Rig::ready("", &[""]).await;
    for late in [
        Request { deadline_unix_ms: Some(unix_ms_now() - 1), ..request("stale") },
        Request { deadline_unix_ms: Some(0), timeout: Some(SECOND), ..request("stale") },
        Request { timeout: Some(Duration::ZERO), ..request("no time") },
    ] {
        assert_eq!(error(rig.scheduler.submit(late)).await.kind, ErrorKind::Timeout);
    }
    answer(rig.ask("fresh")).await;
    assert_eq!(rig.computed(), ["fresh"]);
}

#[tokio::test(start_paused = true)]
async fn the_earlier_deadline_counts_and_runs_on_the_monotonic_clock() {
    let (rig, start) = (Rig::loading("", &[""]), Instant::now());
    let deadline_unix_ms = Some(unix_ms_now() + 3_600_000);
    let ticket = rig.scheduler.submit(Request { deadline_unix_ms, timeout: Some(9000 * SECOND), ..request("hi") });
    assert_eq!(error(ticket).await.kind, ErrorKind::Timeout);
    assert!((3500..=3600).contains(&start.elapsed().as_secs()));
}

#[tokio::test]
async fn a_far_deadline_leaves_no_timer_behind() {
    let rig = Rig::ready("", &[""]).await;
    for (timeout, deadline_unix_ms) in [(Some(Duration::MAX), None), (None, Some(u64::MAX)), (Some(999 * SECOND), None)]
    {
        assert_eq!(answer(rig.scheduler.submit(Request { timeout, deadline_unix_ms, ..request("hi") })).await.1, Stop);
    }
    tokio::task::yield_now().await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_every_request_before_it_waits_for_any_worker() {
    let mut rig = Rig::loading("", &["", ""]);
    rig.cue(0, Cue::Go);
    let unloaded = rig.scheduler.submit(Request { model: Some("m1".into()), ..request("hi") });
    let tickets = [rig.ask("HOLD"), rig.ask("queued"), unloaded];
    rig.wait_until_held();

    rig.scheduler.close();
    assert_eq!(rig.scheduler.finish().now_or_never(), None);
    for ticket in tickets.into_iter().chain([rig.ask("late")]) {
        assert_eq!(error(ticket).now_or_never(), Some(refusal::stopping()));
    }
    let start = Instant::now();
    rig.scheduler.close();
    rig.scheduler.finish().await;
    assert_eq!(start.elapsed(), WORKER_EXIT_LIMIT);

    (0..2).for_each(|model| rig.cue(model, Cue::Go));
    rig.scheduler.0.current().gone().await;
    assert!(!rig.scheduler.status().borrow().ready && rig.computed().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_request() {
    let mut rig = Rig::ready("", &[""]).await;
    let [bad, good] = ["secret PANIC", "fine"].map(|text| rig.ask(text));
    assert_eq!(error(bad).await, refusal::internal());
    assert_eq!(answer(good).await, ("fine".into(), Stop));
    assert!(matches!(rig.seen()[..], [Seen::Began(_), Seen::Reset, Seen::Began(_)]));
}

#[tokio::test(start_paused = true)]
async fn a_model_that_fails_to_load_is_never_ready_and_spoils_no_other() {
    let rig = Rig::loading("", &["", "", ""]);
    let (waiting, mut status) = (rig.ask("hi"), rig.scheduler.status());
    rig.cue(0, Cue::Fail);
    rig.cue(1, Cue::Panic);
    for ticket in [waiting, rig.ask("hi")] {
        let Error { kind, message, .. } = error(ticket).await;
        assert_eq!(kind, ErrorKind::Unavailable);
        assert_eq!(message, "The model m0 is out of service: /m.gguf: it is truncated.");
    }
    assert!(!status.wait_for(|status| status.models[1].state == ModelState::Failed).await.unwrap().ready);

    rig.cue(2, Cue::Go);
    let models = status.wait_for(|status| !status.is_loading()).await.unwrap().models.clone();
    assert!(!status.borrow().ready, "the default model cannot answer");
    assert_eq!((models[0].state, models[0].reason.as_str()), (ModelState::Failed, "/m.gguf: it is truncated"));
    assert!(models[1].reason.starts_with("/m1.gguf: "));
    assert_eq!((models[2].state, models[2].context), (ModelState::Ready, 100));
}

#[tokio::test(start_paused = true)]
async fn with_no_model_the_answer_names_the_fix() {
    let rig = Rig::loading("", &[]);
    let Error { kind, message, .. } =
        error(rig.scheduler.submit(Request { model: Some("a".into()), ..request("hi") })).await;
    assert_eq!(kind, ErrorKind::Unavailable);
    assert!(message.contains("promptd pull") && message.contains("promptd.toml"), "{message}");
    assert!(!rig.scheduler.status().borrow().ready && rig.scheduler.is_making_progress());
}

#[tokio::test(start_paused = true)]
async fn idle_and_slow_work_are_progress_but_a_standstill_is_not() {
    let mut rig = Rig::ready("", &[""]).await;
    advance(10 * STALL_LIMIT).await;
    let ticket = rig.ask("HOLD");
    rig.wait_until_held();
    assert!(rig.scheduler.is_making_progress());
    for _ in 0..3 {
        advance(STALL_LIMIT - SECOND).await;
        assert!(rig.scheduler.is_making_progress());
        rig.cue(0, Cue::Step);
        rig.wait_until_held();
        assert!(rig.scheduler.is_making_progress());
    }
    advance(STALL_LIMIT).await;
    assert!(!rig.scheduler.is_making_progress());
    rig.cue(0, Cue::Go);
    answer(ticket).await;
    assert!(rig.scheduler.is_making_progress());
}

/// On the real clock, so that workers, deadlines, cancellations and the shutdown really race.
#[tokio::test]
async fn every_request_of_a_storm_gets_its_own_answer_or_one_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let rig = Rig::ready("", &["max_queue = 8\nparallel = 4", "max_queue = 3"]).await;
    let mut tickets: Vec<(String, Ticket)> = Vec::new();
    for n in 0..3000 {
        let text = format!("{n} ").repeat(random.usize(1..200));
        let request = Request {
            model: Some(format!("m{}", random.u8(..2))),
            stream: true,
            priority: random.i64(0..3),
            timeout: random.bool().then(|| Duration::from_micros(random.u64(..2000))),
            ..request(&text)
        };
        tickets.push((text, rig.scheduler.submit_in_order(request, &random.u8(..4).to_string())));
        match random.u8(..8) {
            0 => tickets[random.usize(tickets.len().saturating_sub(8)..tickets.len())].1.canceller().cancel(),
            1 => tokio::task::yield_now().await,
            2 if n % 8 == 0 => tokio::time::sleep(Duration::from_millis(1)).await,
            _ => {}
        }
    }
    rig.scheduler.close();
    rig.scheduler.finish().await;

    let mut answered = 0;
    for (text, ticket) in tickets {
        let (chunks, outcome) = read(ticket).await;
        assert!(text.starts_with(&chunks.concat()));
        match outcome {
            Ok(reply) => {
                let completion = reply.output.into_completion();
                assert_eq!(completion.text, chunks.concat());
                assert!(completion.text == text || completion.finish_reason == Cancelled);
                answered += 1;
            }
            Err(error) => assert_ne!(error.kind, ErrorKind::Internal),
        }
    }
    assert!(answered > 0);
}

#[tokio::test(start_paused = true)]
async fn a_session_ends_after_its_idle_time_or_to_make_room() {
    let rig = Rig::ready("", &[""]).await;
    let turn = async |session: &str| {
        read(rig.scheduler.submit(Request { session: Some(session.into()), ..request("hi") })).await.1.unwrap().turn
    };
    for (idle, expected) in [(SECOND, 1), (sessions::IDLE_LIMIT - SECOND, 2), (sessions::IDLE_LIMIT, 1)] {
        advance(idle).await;
        assert_eq!(turn("hall").await, Some(expected));
    }
    advance(SECOND).await;
    for other in 0..sessions::MAX_SESSIONS {
        turn(&other.to_string()).await;
    }
    assert_eq!((turn("0").await, turn("hall").await), (Some(2), Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_queued_turn_keeps_its_session_however_long_it_waits() {
    let rig = Rig::ready("", &["", ""]).await;
    let submit = |session: &str, model: &str| {
        rig.scheduler.submit(Request { session: Some(session.into()), model: Some(model.into()), ..request("hi") })
    };
    read(submit("hall", "m0")).await.1.unwrap();
    let (_blocker, queued) = (rig.ask("HOLD"), submit("hall", "m0"));
    advance(2 * sessions::IDLE_LIMIT).await;
    for other in 0..=sessions::MAX_SESSIONS {
        read(submit(&other.to_string(), "m1")).await.1.unwrap();
    }
    rig.cue(0, Cue::Go);
    assert_eq!(read(queued).await.1.unwrap().turn, Some(2));
}
