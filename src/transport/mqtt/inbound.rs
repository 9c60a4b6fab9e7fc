//! What a message on the request topic or the cancel topic asks for.

use bytes::Bytes;
use serde::Deserialize;
use tokio::time::Instant;

use super::dedup::Key;
use super::journal::RecordId;
use super::message::{Delivery, Message, Received};
use super::topics::{Channel, Topic, Topics};
use crate::api::RequestMemory;
use crate::api::{self, Caller, Deadline, Error, ErrorKind, Event, Id, Refusal, Request, with_embeddings};

/// Room for the longest id and the longest reply topic, with every byte escaped.
const MAX_CANCEL_BYTES: usize = 8 << 10;

/// The way back to a request's caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub id: Id,
    pub topic: Topic,
    /// If it asked for speech.
    pub audio_topic: Option<Topic>,
    pub correlation: Option<Bytes>,
    /// The request was plain text or a bare file, so its answer also goes to the text topic.
    pub is_plain: bool,
    /// It came on the topic that all boards share.
    pub is_fleet: bool,
    /// It was sent before, and gets the result of that time.
    pub is_replay: bool,
    pub received_at: Instant,
    /// This copy's own, also if it gets the result of another.
    pub deadline: Option<Deadline>,
    /// In the journal, from its acceptance until the broker has its final message.
    pub record: Option<RecordId>,
}

impl Route {
    pub fn new(message: &Received, id: Id, topic: Topic) -> Self {
        Self {
            id,
            topic,
            audio_topic: None,
            correlation: message.correlation.clone(),
            is_plain: !api::is_json(&message.payload),
            is_fleet: false,
            is_replay: false,
            received_at: Instant::now(),
            deadline: None,
            record: None,
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.topic.as_str().len() + self.correlation.as_ref().map_or(0, Bytes::len)
    }

    pub fn key(&self) -> Key {
        (self.topic.clone(), self.id.clone())
    }

    pub fn message(&self, event: &Event, node: &str) -> Message {
        if let (Event::Audio { sound, .. }, Some(topic)) = (event, &self.audio_topic) {
            let wav = Message::new(topic.clone(), sound.to_wav(), Delivery::Acknowledged);
            return Message { correlation: self.correlation.clone(), ..wav };
        }
        let delivery = if matches!(event, Event::Done(_)) { Delivery::Acknowledged } else { Delivery::BestEffort };
        let mut fields = event.to_fields(&self.id, node, self.deadline);
        if self.is_replay {
            fields.insert("replayed".into(), true.into());
        }
        let message = Message::new(self.topic.clone(), with_embeddings(&fields, event.embeddings()), delivery);
        Message { correlation: self.correlation.clone(), ..message }
    }
}

/// A request, or the error that it has earned, and where either is answered.
pub fn request(message: &Received, topics: &Topics, memory: &RequestMemory) -> (Route, Result<Request, Error>) {
    let (id, reply_to, request) =
        match Request::parse_within(&message.payload, |bytes| memory.make_room_to_parse(bytes)) {
            Ok(request) => (request.id.clone(), request.reply_to.clone(), Ok(request)),
            Err(Refusal { id, reply_to, error }) => (id, reply_to, Err(error)),
        };
    let (topic, request) = match topics.for_replies(message.response_topic.as_deref(), reply_to.as_deref()) {
        Ok(topic) => (topic, request),
        Err(error) => (topics.own(Channel::Reply), request.and(Err(error))),
    };
    let is_fleet = topics.channel(&message.topic).is_some_and(|(_, is_fleet)| is_fleet);
    let expiring = |request: Request| {
        if is_fleet && request.session.is_some() {
            let message = "A session lives on one board, so its requests must go to that board's own topic.";
            return Err(Error::new(ErrorKind::BadRequest, message));
        }
        let timeout = request.timeout.into_iter().chain(message.expiry).min();
        Ok(Request { timeout, ..request }.sent_by(Caller::ReplyTopic(topic.as_str().to_owned())))
    };
    let is_named = message.response_topic.is_some() || reply_to.is_some();
    let mut audio_topic = None;
    let request = request.and_then(expiring).and_then(|request| {
        if request.spoken.voice.is_some() {
            audio_topic = Some(topics.for_audio(is_named.then_some(&topic))?);
        }
        Ok(request)
    });
    let deadline = request.as_ref().ok().and_then(Deadline::of);
    (Route { audio_topic, is_fleet, deadline, ..Route::new(message, id, topic) }, request)
}

/// Picks the requests to cancel.
#[derive(Debug)]
pub struct Cancel {
    /// A bare `7` stands for both the number and the string.
    ids: Vec<Id>,
    /// If set, other callers' requests with the same id are spared.
    reply_to: Option<String>,
}

impl Cancel {
    pub fn parse(payload: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Object {
            id: Id,
            reply_to: Option<String>,
        }
        let malformed = || {
            let message = "A cancellation must be a bare id, or an object with only the fields id and reply_to.";
            Error::new(ErrorKind::BadRequest, message)
        };
        if payload.len() > MAX_CANCEL_BYTES {
            let message = format!("The cancellation is larger than the limit of {MAX_CANCEL_BYTES} bytes.");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let text = str::from_utf8(api::unpadded(payload)).ok().filter(|text| !text.is_empty()).ok_or_else(malformed)?;
        if api::is_json(payload) {
            let Object { id, reply_to } = serde_json::from_str(text).map_err(|_| malformed())?;
            return Ok(Self { ids: vec![id], reply_to });
        }
        let ids = [Some(Id::Text(text.to_owned())), serde_json::from_str(text).ok()];
        Ok(Self { ids: ids.into_iter().flatten().collect(), reply_to: None })
    }

    pub fn matches(&self, route: &Route) -> bool {
        self.ids.contains(&route.id) && self.reply_to.as_ref().is_none_or(|topic| topic == route.topic.as_str())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn receive(payload: &'static str, expiry: Option<Duration>) -> (Route, Result<Request, Error>) {
        let message = Received { payload: payload.into(), expiry, ..Received::default() };
        request(&message, &Topics::new("hall".into(), vec!["robot/".into()]), &RequestMemory::new())
    }

    #[test]
    fn the_sooner_of_expiry_and_timeout_holds() {
        let timeout = |payload, expiry: u64| receive(payload, Some(Duration::from_secs(expiry))).1.unwrap().timeout;
        let two_seconds = r#"{"prompt": "Hi", "timeout_ms": 2000}"#;
        assert_eq!(timeout("Hi", 3), Some(Duration::from_secs(3)));
        assert_eq!(timeout(two_seconds, 3), Some(Duration::from_secs(2)));
        assert_eq!(timeout(two_seconds, 1), Some(Duration::from_secs(1)));
    }

    #[test]
    fn the_caller_is_the_reply_topic() {
        let caller = |payload| receive(payload, None).1.unwrap().into_prompt().caller;
        assert_eq!(caller("Hi"), Caller::ReplyTopic("promptd/hall/reply".into()));
        assert_eq!(caller(r#"{"prompt": "Hi", "reply_to": "robot/a"}"#), Caller::ReplyTopic("robot/a".into()));
    }

    #[test]
    fn a_cancellation_picks_by_id_and_reply_topic() {
        let routes = [
            r#"{"prompt": "Hi", "id": 7}"#,
            r#"{"prompt": "Hi", "id": "7"}"#,
            r#"{"prompt": "Hi", "id": 7, "reply_to": "robot/a"}"#,
            r#"{"prompt": "Hi", "id": "x y"}"#,
        ]
        .map(|payload| receive(payload, None).0);
        let cases = [
            ("7\r\n", [true, true, true, false]),
            ("\"7\"", [false, true, false, false]),
            ("\u{feff}x y", [false, false, false, true]),
            (r#"{"id": 7, "reply_to": null}"#, [true, false, true, false]),
            (r#"{"id": 7, "reply_to": "robot/a"}"#, [false, false, true, false]),
            (r#"{"id": 7, "reply_to": "promptd/hall/reply"}"#, [true, false, false, false]),
        ];
        for (payload, expected) in cases {
            let cancel = Cancel::parse(payload.as_bytes()).unwrap();
            assert_eq!(routes.each_ref().map(|route| cancel.matches(route)), expected, "{payload}");
        }
    }

    #[test]
    fn a_malformed_cancellation_is_refused() {
        for payload in ["", "{", "{}", r#"{"id": [7]}"#, r#"{"id": 7, "replyto": "robot/a"}"#] {
            assert_eq!(Cancel::parse(payload.as_bytes()).unwrap_err().kind, ErrorKind::BadRequest, "{payload}");
        }
        assert_eq!(Cancel::parse(&[b'a'; MAX_CANCEL_BYTES + 1]).unwrap_err().kind, ErrorKind::TooLarge);
    }
}
