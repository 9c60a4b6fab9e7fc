//! What the configuration asks of MQTT.

use std::time::Duration;

use promptd_config_reader::Problem;

use super::OFFLINE;
use super::client::Settings;
use super::message::{Delivery, Message};
use super::topics::{Channel, Topics};
use crate::config;
use crate::config::Tls;

/// The table, with what its files hold.
#[derive(Clone)]
pub struct Setup {
    pub config: config::Mqtt,
    password: Option<String>,
    tls: Option<Tls>,
}

impl Setup {
    pub fn read(config: &config::Mqtt) -> Result<Self, Problem> {
        Ok(Self { config: config.clone(), password: config.password()?, tls: config.tls()? })
    }

    /// The broker's.
    pub fn address(&self) -> String {
        format!("{}:{}", self.config.host, self.config.port)
    }

    pub(super) fn topics(&self, node: &str) -> Topics {
        Topics::new(node.to_owned(), self.config.reply_prefixes.clone())
    }

    pub(super) fn settings(&self, node: &str) -> Settings {
        let config = &self.config;
        let topics = self.topics(node);
        let own = [Channel::Request, Channel::Cancel].map(|channel| topics.own(channel));
        Settings {
            host: config.host.clone(),
            port: config.port,
            tls: self.tls.clone(),
            protocol: config.protocol,
            client_id: config.client_id.clone().unwrap_or_else(|| format!("promptd-{node}")),
            login: config.username.clone().map(|username| (username, self.password.clone().unwrap_or_default())),
            keepalive: Duration::from_secs(config.keepalive_s.into()),
            will: Some(Message::new(topics.own(Channel::Availability), OFFLINE, Delivery::Retained)),
            subscriptions: own.into_iter().chain(config.fleet.then(Topics::fleet_cancellations)).collect(),
            optional_subscription: topics.own(Channel::Status),
        }
    }
}
