//! The daemon's topics, and the rules for those that callers name. No other file builds a topic.

use std::sync::Arc;

use crate::api::{Error, ErrorKind};

const ROOT: &str = "promptd";
/// In place of a node's name, for the topics that all boards share.
const FLEET: &str = "fleet";
const MAX_TOPIC_BYTES: usize = 512;
/// Mosquitto drops a client that publishes to more than 200.
const MAX_TOPIC_LEVELS: usize = 64;

/// A topic that the daemon may publish to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topic(Arc<str>);

impl Topic {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The last level of `promptd/NODE/...`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Request,
    Cancel,
    Reply,
    Text,
    Audio,
    Availability,
    Status,
    Speed,
}

impl Channel {
    const ALL: [Self; 8] = [
        Self::Request,
        Self::Cancel,
        Self::Reply,
        Self::Text,
        Self::Audio,
        Self::Availability,
        Self::Status,
        Self::Speed,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Cancel => "cancel",
            Self::Reply => "reply",
            Self::Text => "text",
            Self::Audio => "audio",
            Self::Availability => "availability",
            Self::Status => "status",
            Self::Speed => "speed",
        }
    }
}

#[derive(Clone)]
pub struct Topics {
    node: String,
    reply_prefixes: Vec<String>,
}

impl Topics {
    pub fn new(node: String, reply_prefixes: Vec<String>) -> Self {
        Self { node, reply_prefixes }
    }

    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn own(&self, channel: Channel) -> Topic {
        Topic(format!("{ROOT}/{}/{}", self.node, channel.name()).into())
    }

    /// The shared subscription, which has the broker give each of the fleet's requests to one board.
    pub fn fleet_requests() -> Topic {
        Topic(format!("$share/{ROOT}/{ROOT}/{FLEET}/{}", Channel::Request.name()).into())
    }

    /// Not shared, since only the board that has a request knows of it.
    pub fn fleet_cancellations() -> Topic {
        Topic(format!("{ROOT}/{FLEET}/{}", Channel::Cancel.name()).into())
    }

    /// Where Home Assistant looks for the description of a device.
    pub fn discovery(prefix: &str, device_id: &str) -> Topic {
        Topic(format!("{prefix}/device/{device_id}/config").into())
    }

    /// Which of this node's or the fleet's topics `topic` is, and whether it is the fleet's.
    pub fn channel(&self, topic: &str) -> Option<(Channel, bool)> {
        let (node, channel) = split(topic)?;
        (node == self.node || node == FLEET).then_some((channel, node == FLEET))
    }

    /// Where a request's replies go: to the first topic that it names and may use, or by default if it names none.
    pub fn for_replies(&self, response_topic: Option<&str>, reply_to: Option<&str>) -> Result<Topic, Error> {
        let named = [response_topic, reply_to].into_iter().flatten().map(|topic| self.allow(topic));
        named.reduce(Result::or).unwrap_or_else(|| Ok(self.own(Channel::Reply)))
    }

    /// Where the speech goes of a request that names the topic `replies`, or that names none.
    pub fn for_audio(&self, replies: Option<&Topic>) -> Result<Topic, Error> {
        let below = |replies: &Topic| self.allow(&format!("{}/{}", replies.as_str(), Channel::Audio.name()));
        replies.map_or_else(|| Ok(self.own(Channel::Audio)), below)
    }

    /// The daemon publishes with its own rights, and a broker punishes a malformed topic by closing the connection.
    fn allow(&self, topic: &str) -> Result<Topic, Error> {
        let flaw = if topic.len() > MAX_TOPIC_BYTES {
            format!("is longer than {MAX_TOPIC_BYTES} bytes")
        } else if topic.split('/').count() > MAX_TOPIC_LEVELS {
            format!("has more than {MAX_TOPIC_LEVELS} levels")
        } else if topic.starts_with('$') || topic.contains(is_forbidden) {
            "holds a wildcard or another character that a topic cannot have".to_owned()
        } else if !self.reply_prefixes.iter().any(|prefix| topic.starts_with(prefix)) {
            "is not under one of the configured reply prefixes".to_owned()
        } else if self.is_reserved(topic) {
            "is one that promptd keeps for itself".to_owned()
        } else {
            return Ok(Topic(topic.into()));
        };
        Err(Error::new(ErrorKind::BadRequest, format!("The reply topic {flaw}.")))
    }

    /// Any board's inputs and state are out of bounds, or a reply could come back as a request or pose as a status.
    fn is_reserved(&self, topic: &str) -> bool {
        match split(topic) {
            None | Some((_, Channel::Reply)) => false,
            Some((node, Channel::Text | Channel::Audio)) => node == self.node,
            Some(_) => true,
        }
    }
}

fn split(topic: &str) -> Option<(&str, Channel)> {
    let (node, name) = topic.strip_prefix(ROOT)?.strip_prefix('/')?.split_once('/')?;
    Some((node, Channel::ALL.into_iter().find(|channel| channel.name() == name)?))
}

/// Wildcards, and what MQTT lets a broker treat as malformed: control characters and Unicode's non-characters.
fn is_forbidden(c: char) -> bool {
    matches!(c, '+' | '#' | '\u{fdd0}'..='\u{fdef}') || c.is_control() || u32::from(c) & 0xfffe == 0xfffe
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(response_topic: Option<&str>, reply_to: Option<&str>) -> Result<String, String> {
        let topics = Topics::new("hall".into(), vec!["promptd/".into(), "robot/".into(), "$SYS/".into()]);
        let chosen = topics.for_replies(response_topic, reply_to);
        chosen.map(|topic| topic.as_str().to_owned()).map_err(|error| error.message)
    }

    #[test]
    fn the_first_allowed_topic_wins() {
        assert_eq!(choose(None, None).unwrap(), "promptd/hall/reply");
        assert_eq!(choose(Some("robot/a"), Some("robot/b")).unwrap(), "robot/a");
        assert_eq!(choose(Some("lock/a"), Some("robot/b")).unwrap(), "robot/b");
        for topic in ["promptd/hall/reply", "promptd/hall/request/7", "promptd/me/text", "robot/Küche/status"] {
            assert_eq!(choose(None, Some(topic)).unwrap(), topic);
        }
    }

    #[test]
    fn a_topic_that_could_do_harm_is_refused() {
        let (long, deep) = (format!("robot/{}", "a".repeat(MAX_TOPIC_BYTES)), "robot/".repeat(MAX_TOPIC_LEVELS));
        let cases: [(&[&str], &str); 6] = [
            (&["", "door/unlock", "robots/a", "promptd"], "reply prefixes"),
            (&["robot/+", "robot/#", "robot/\0", "robot/\n", "robot/\u{85}", "robot/\u{1ffff}", "$SYS/a"], "character"),
            (&["promptd/hall/request", "promptd/hall/cancel", "promptd/hall/text"], "keeps for itself"),
            (&["promptd/fleet/request", "promptd/shed/status", "promptd/shed/availability"], "keeps for itself"),
            (&[&long], "longer than"),
            (&[&deep], "levels"),
        ];
        for (topics, expected) in cases {
            for &topic in topics {
                assert!(choose(None, Some(topic)).unwrap_err().contains(expected), "{topic:?}");
                assert!(choose(Some(topic), None).unwrap_err().contains(expected), "{topic:?}");
            }
        }
    }
}
