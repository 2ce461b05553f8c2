//! The brokers, the topic and librdkafka's settings, from which every Kafka client is made.
//!
//! Settings come in three layers. A client's defaults are overridden by the operator's settings,
//! and those by the fixed settings that the guarantees rest on.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::BlockingRetryable;
use rdkafka::client::Client;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use crate::retry;
use crate::text::without_bom;

/// This is under the 1 MB that brokers allow by default, with room for the envelope.
const DEFAULT_MESSAGE_BYTES: usize = 900_000;
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// Why Kafka can't be used.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// A request failed, and is worth trying again.
    #[error("Kafka: {0}")]
    Unavailable(String),
    /// A file with settings or a secret can't be read.
    #[error("{}: {cause}", .path.display())]
    UnreadableFile {
        path: PathBuf,
        cause: std::io::Error,
    },
    /// A line of the settings has no `=`.
    #[error("{}:{line}: write each setting as key=value", .path.display())]
    MalformedLine { path: PathBuf, line: usize },
    /// librdkafka refused the setting with this key.
    #[error("librdkafka does not accept the setting {0}, or its value")]
    RefusedSetting(String),
    /// librdkafka refused the settings as a whole.
    #[error("cannot use the Kafka settings: {0}")]
    UnusableSettings(KafkaError),
}

impl ConnectionError {
    pub(super) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// librdkafka quotes the value that it refuses, which may be a secret, so only the key is kept.
    pub(super) fn unusable(error: KafkaError) -> Self {
        match error {
            KafkaError::ClientConfig(_, _, key, _) => Self::RefusedSetting(key),
            other => Self::UnusableSettings(other),
        }
    }
}

/// How to reach one topic. It holds no socket: each client opens its own.
#[derive(Clone)]
pub struct Connection {
    topic: String,
    /// It may hold secrets, so it is never logged.
    config: ClientConfig,
}

impl Connection {
    /// `settings` holds librdkafka's `key=value` lines. Each of `secrets` takes one setting's value
    /// from a file.
    pub fn new(
        brokers: &str,
        topic: &str,
        settings: Option<&Path>,
        secrets: &[(String, PathBuf)],
    ) -> Result<Self, ConnectionError> {
        let mut config = ClientConfig::new();
        config.set("client.id", "auditsink");
        config.set("reconnect.backoff.max.ms", "2000");
        config.set("topic.metadata.refresh.interval.ms", "30000");

        if let Some(path) = settings {
            apply_settings_file(&mut config, path)?;
        }
        for (key, path) in secrets {
            let secret = read_text(path)?;
            config.set(key, secret.trim_end_matches(['\r', '\n']));
        }

        config.set("bootstrap.servers", brokers);
        // A topic that a broker makes on demand has the broker's defaults, often one replica, and
        // could lose acknowledged batches.
        config.set("allow.auto.create.topics", "false");

        Ok(Self {
            topic: topic.to_owned(),
            config,
        })
    }

    /// How many replicas each of the topic's partitions has.
    pub fn replicas(&self) -> Result<Vec<usize>, ConnectionError> {
        let consumer: BaseConsumer = self.create_client(&[], &[])?;
        let attempt = || count_replicas(consumer.client(), &self.topic);
        attempt.retry(retry::KAFKA_METADATA).call()
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    /// The consumer group in which archivers share out the partitions.
    pub(super) fn group(&self) -> String {
        match self.config.get("group.id") {
            Some(group) => group.to_owned(),
            None => format!("{}-archivers", self.topic),
        }
    }

    /// The most that a batch may take, which leaves a tenth of a message for the envelope.
    pub(super) fn message_bytes(&self) -> usize {
        match self
            .config
            .get("message.max.bytes")
            .map(str::parse::<usize>)
        {
            Some(Ok(limit)) => limit / 10 * 9,
            _ => DEFAULT_MESSAGE_BYTES,
        }
    }

    /// Makes a producer or a consumer. The operator's settings override `defaults`, and `fixed`
    /// overrides the operator's.
    pub(super) fn create_client<C: FromClientConfig>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C, ConnectionError> {
        let config = self.client_config(defaults, fixed);
        config.create().map_err(ConnectionError::unusable)
    }

    fn client_config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config.clone();
        for &(key, value) in defaults {
            if self.config.get(key).is_none() {
                config.set(key, value);
            }
        }
        for &(key, value) in fixed {
            config.set(key, value);
        }
        config
    }
}

/// Asks once how many replicas each of a topic's partitions has. The list is never empty.
pub(super) fn count_replicas<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
) -> Result<Vec<usize>, ConnectionError> {
    let metadata = client
        .fetch_metadata(Some(topic), METADATA_TIMEOUT)
        .map_err(ConnectionError::unavailable)?;

    let mut counts = Vec::new();
    if let Some(found) = metadata.topics().first() {
        for partition in found.partitions() {
            counts.push(partition.replicas().len());
        }
    }

    if counts.is_empty() {
        return Err(ConnectionError::Unavailable(format!(
            "the topic {topic} does not exist, or may not be used; create it"
        )));
    }
    Ok(counts)
}

fn apply_settings_file(config: &mut ClientConfig, path: &Path) -> Result<(), ConnectionError> {
    for (index, line) in read_text(path)?.lines().enumerate() {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }

        let Some((key, value)) = line.split_once('=') else {
            return Err(ConnectionError::MalformedLine {
                path: path.to_owned(),
                line: index + 1,
            });
        };
        config.set(key.trim(), value.trim());
    }
    Ok(())
}

fn read_text(path: &Path) -> Result<String, ConnectionError> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(without_bom(&text).to_owned()),
        Err(cause) => Err(ConnectionError::UnreadableFile {
            path: path.to_owned(),
            cause,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No client is made from it, so nothing is contacted.
    fn with_settings(text: &str) -> Result<Connection, ConnectionError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Connection::new("", "audit", Some(file.path()), &[])
    }

    #[test]
    fn the_operator_overrides_a_default_and_not_a_fixed_setting() {
        let text = "# A comment\n\nlinger.ms = 5\nacks=1\nallow.auto.create.topics=true\n";
        let connection = with_settings(text).unwrap();

        let defaults = [("linger.ms", "0"), ("compression.type", "zstd")];
        let config = connection.client_config(&defaults, &[("acks", "all")]);

        assert_eq!(config.get("linger.ms"), Some("5"));
        assert_eq!(config.get("compression.type"), Some("zstd"));
        assert_eq!(config.get("acks"), Some("all"));
        assert_eq!(config.get("allow.auto.create.topics"), Some("false"));
    }

    #[test]
    fn the_group_and_the_message_size_follow_the_settings() {
        let plain = with_settings("").unwrap();
        let set = with_settings("group.id=own\nmessage.max.bytes=2000").unwrap();

        assert_eq!(plain.group(), "audit-archivers");
        assert_eq!(plain.message_bytes(), 900_000);
        assert_eq!(set.group(), "own");
        assert_eq!(set.message_bytes(), 1800);
    }

    #[test]
    fn a_malformed_line_is_named_by_its_number_and_not_quoted() {
        let error = with_settings("acks=1\n\nhunter2").err().unwrap();

        let message = error.to_string();
        assert!(message.ends_with(":3: write each setting as key=value"));
        assert!(!message.contains("hunter2"));
    }
}
