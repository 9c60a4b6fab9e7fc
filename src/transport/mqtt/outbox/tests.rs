use serde_json::Value;

use super::*;
use crate::api::{Completion, Id, Output, Reply};
use crate::transport::mqtt::message::Received;

const TICK: Duration = Duration::from_millis(1);

/// A connected outbox and a clock that moves only when told.
struct Rig {
    outbox: Outbox,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let topics = Topics::new("hall".into(), vec!["robot/".into()]);
        let mut rig = Self { outbox: Outbox::new(topics), now: Instant::now() };
        rig.outbox.connected(rig.now);
        rig
    }

    fn route(&self, id: u64) -> Route {
        let topic = self.outbox.topics.for_replies(None, Some("robot/a")).unwrap();
        Route {
            is_plain: false,
            received_at: self.now,
            ..Route::new(&Received::default(), Id::Number(id.into()), topic)
        }
    }

    fn finish(&mut self, id: u64) {
        self.outbox.push_event(&self.route(id), &Event::Done(Err(Error::new(ErrorKind::Busy, "Busy."))));
    }

    fn chunk(&mut self, id: u64) {
        self.outbox.push_event(&self.route(id), &Event::Chunk { seq: 0, chunk: crate::api::Chunk::text("a") });
    }

    fn reconnect(&mut self) {
        self.outbox.disconnected();
        self.now += TICK;
        self.outbox.connected(self.now);
    }

    /// Lets time pass, and returns what can be published then, each as "TOPIC ID ERROR".
    fn publish_after(&mut self, wait: Duration) -> Vec<(u64, String)> {
        self.now += wait;
        self.outbox.release(self.now);
        let describe = |(serial, message): (u64, Message)| {
            let json: Value = serde_json::from_slice(&message.payload).unwrap();
            (serial, format!("{} {} {}", message.topic.as_str(), json["id"], json["error"].as_str().unwrap_or("chunk")))
        };
        std::iter::from_fn(|| self.outbox.pop(true, self.now)).map(describe).collect()
    }

    /// The same, with each message given `verdict`.
    fn deliver_after(&mut self, wait: Duration, verdict: Verdict) -> Vec<String> {
        let published = self.publish_after(wait);
        published.iter().for_each(|(serial, _)| self.outbox.settle(*serial, verdict, self.now));
        published.into_iter().map(|(_, description)| description).collect()
    }
}

#[test]
fn messages_leave_in_order_and_an_unheard_one_is_not_repeated() {
    let mut rig = Rig::new();
    rig.chunk(1);
    rig.finish(1);
    assert_eq!(rig.deliver_after(TICK, Verdict::Unheard), ["robot/a 1 chunk", "robot/a 1 busy"]);
    assert!(rig.outbox.is_empty());
}

#[test]
fn only_final_messages_outlive_a_connection_and_they_wait_for_their_callers() {
    let mut rig = Rig::new();
    rig.finish(1);
    assert_eq!(rig.publish_after(TICK).len(), 1);
    rig.chunk(2);
    rig.outbox.disconnected();
    rig.chunk(2);
    rig.finish(2);
    rig.reconnect();
    rig.finish(3);

    assert_eq!(rig.deliver_after(TICK, Verdict::Accepted), ["robot/a 3 busy"]);
    assert_eq!(rig.outbox.release_at(), Some(rig.now - TICK + REJOIN_WAIT));
    assert_eq!(rig.deliver_after(REJOIN_WAIT, Verdict::Accepted), ["robot/a 1 busy"]);
    assert_eq!(rig.deliver_after(TICK, Verdict::Accepted), ["robot/a 2 busy"]);
    assert!(rig.outbox.is_empty());
}

#[test]
fn a_reply_from_before_is_republished_until_it_is_heard_or_too_old() {
    let mut rig = Rig::new();
    rig.finish(1);
    rig.reconnect();
    assert_eq!(rig.deliver_after(REJOIN_WAIT, Verdict::Unheard).len(), 1);
    assert_eq!(rig.deliver_after(TICK, Verdict::Unheard).len(), 0);
    assert_eq!(rig.deliver_after(REPUBLISH_INTERVAL, Verdict::Unheard).len(), 1);
    assert_eq!(rig.deliver_after(REJOIN_LIMIT, Verdict::Unheard).len(), 1);
    assert!(rig.outbox.is_empty());
}

#[test]
fn nothing_waits_at_shutdown() {
    let mut rig = Rig::new();
    rig.finish(1);
    rig.reconnect();
    rig.outbox.hurry();
    assert_eq!(rig.deliver_after(TICK, Verdict::Unheard).len(), 1);
    assert!(rig.outbox.is_empty());
}

#[test]
fn a_refused_reply_becomes_an_error_on_its_own_topic_and_then_on_the_default_one() {
    let mut rig = Rig::new();
    rig.finish(1);
    assert_eq!(rig.deliver_after(TICK, Verdict::TooLarge), ["robot/a 1 busy"]);
    assert_eq!(rig.deliver_after(TICK, Verdict::Refused), ["robot/a 1 too_large"]);
    assert_eq!(rig.deliver_after(TICK, Verdict::Refused), ["promptd/hall/reply 1 too_large"]);
    assert!(rig.outbox.is_empty());
}

#[test]
fn a_message_that_ends_every_connection_is_given_up_and_harms_no_other() {
    let mut rig = Rig::new();
    rig.finish(1);
    rig.finish(2);
    assert_eq!(rig.publish_after(TICK).len(), 2);
    for _ in 1..MAX_STRIKES {
        rig.reconnect();
        assert_eq!(rig.publish_after(REJOIN_WAIT).pop().unwrap().1, "robot/a 1 busy");
    }
    rig.reconnect();
    assert_eq!(rig.deliver_after(REJOIN_WAIT, Verdict::Accepted), ["robot/a 1 unavailable"]);
    assert_eq!(rig.deliver_after(TICK, Verdict::Accepted), ["robot/a 2 busy"]);
    assert!(rig.outbox.is_empty());
}

#[test]
fn a_full_outbox_sheds_chunks_and_keeps_final_messages() {
    let mut rig = Rig::new();
    let mut queued = 0;
    while !rig.outbox.is_full() {
        rig.chunk(1);
        queued += 1;
    }
    rig.chunk(1);
    rig.finish(1);
    let delivered = rig.deliver_after(TICK, Verdict::Accepted);
    assert_eq!((delivered.len(), delivered.last().unwrap().as_str()), (queued + 1, "robot/a 1 busy"));
    assert!(rig.outbox.is_empty());
}

#[test]
fn an_answer_carries_the_time_left_and_is_a_timeout_once_there_is_none() {
    let mut rig = Rig::new();
    let deadline = Some(Deadline { at: rig.now + Duration::from_millis(2500), unix_ms: 7 });
    let route = Route { deadline, is_plain: true, ..rig.route(1) };
    let answer = Event::Done(Ok(Reply {
        output: Output::Chat(Completion::default()),
        model: "chat".into(),
        device: "cpu".into(),
        fallback: false,
        ttft_ms: 0,
        tokens_per_second: 0.0,
        turn: None,
        transcript: None,
        speech_error: None,
    }));
    rig.outbox.push_event(&route, &answer);
    let expiries = std::iter::from_fn(|| rig.outbox.pop(true, rig.now)).map(|(_, message)| message.expiry_s);
    assert_eq!(expiries.collect::<Vec<_>>(), [Some(3); 2]);

    rig.reconnect();
    assert_eq!(rig.deliver_after(REJOIN_WAIT, Verdict::Accepted), ["robot/a 1 timeout"]);
    assert!(rig.outbox.is_empty());
}

#[test]
fn past_its_second_limit_an_outbox_sends_refusals_through_a_closed_window() {
    let mut rig = Rig::new();
    let route = Route { correlation: Some(vec![0; 60_000].into()), ..rig.route(1) };
    let refuse = |outbox: &mut Outbox| outbox.push_refusal(&route, Error::new(ErrorKind::Busy, "Busy."));
    while rig.outbox.bytes() < BACK_PRESSURE_BYTES {
        assert_eq!(rig.outbox.pop(false, rig.now), None);
        refuse(&mut rig.outbox);
    }
    refuse(&mut rig.outbox);
    assert_eq!(rig.outbox.pop(false, rig.now).unwrap().1.delivery, Delivery::BestEffort);
    (0..1000).for_each(|_| refuse(&mut rig.outbox));
    assert!(rig.outbox.bytes() < LAST_RESORT_BYTES + 2 * route.bytes());
}
