//! Fleet mode: agents publish signed batches, and archivers store them, each partition as one chain.

pub mod archiver;
pub mod envelope;
mod gather;
mod partition;
mod publisher;

use std::path::{Path, PathBuf};

use rdkafka::ClientConfig;

pub use self::gather::Known;
use self::publisher::Publisher;
use crate::agent::AgentError;
use crate::agent::run::Destination;
use crate::spool::MaxObjectBytes;
use crate::store::StoreError;

/// Under the 1 MB that brokers allow by default, with room for the envelope.
const MESSAGE_BYTES: usize = 900_000;

#[derive(Clone)]
pub struct Connection {
    pub topic: String,
    config: ClientConfig,
}

fn read(path: &Path) -> Result<String, AgentError> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| AgentError::Setup(format!("{}: {error}", path.display())))?;
    Ok(crate::text::without_bom(&text).to_owned())
}

fn unavailable(error: impl std::fmt::Display) -> AgentError {
    StoreError::Unavailable(format!("Kafka: {error}")).into()
}

/// librdkafka quotes the value that it refuses, which may be a secret.
fn unusable(error: rdkafka::error::KafkaError) -> AgentError {
    AgentError::Setup(match error {
        rdkafka::error::KafkaError::ClientConfig(_, _, key, _) => {
            format!("librdkafka does not accept the setting {key}, or its value")
        }
        other => format!("cannot use the Kafka settings: {other}"),
    })
}

impl Connection {
    /// `settings` holds librdkafka's `key=value` lines. Each of `secrets` takes one setting's value from a file.
    pub fn new(
        brokers: &str,
        topic: &str,
        settings: Option<&Path>,
        secrets: &[(String, PathBuf)],
    ) -> Result<Self, AgentError> {
        let mut config = ClientConfig::new();
        config
            .set("client.id", "auditsink")
            .set("reconnect.backoff.max.ms", "2000")
            .set("topic.metadata.refresh.interval.ms", "30000");
        if let Some(path) = settings {
            for (number, line) in (1..)
                .zip(read(path)?.lines().map(str::trim))
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            {
                let malformed = || {
                    AgentError::Setup(format!(
                        "{}:{number}: write each setting as key=value",
                        path.display()
                    ))
                };
                let (key, value) = line.split_once('=').ok_or_else(malformed)?;
                config.set(key.trim(), value.trim());
            }
        }
        for (key, path) in secrets {
            config.set(key, read(path)?.trim_end_matches(['\r', '\n']));
        }
        config.set("bootstrap.servers", brokers);
        // A topic that a broker makes on demand has its defaults, often one replica, and could lose acknowledged batches.
        config.set("allow.auto.create.topics", "false");
        Ok(Self {
            topic: topic.to_owned(),
            config,
        })
    }

    pub fn destination(self) -> Destination {
        // Brokers come and go, so only the topic says where a chain is.
        let (home, limit) = (
            format!("kafka:{}", self.topic),
            MaxObjectBytes(Some(self.message_bytes() as u64 / 5 * 4)),
        );
        Destination::Relay {
            home,
            limit,
            open: Box::new(move |chain, key| Ok(Box::new(Publisher::new(&self, chain, key)?))),
        }
    }

    /// How many replicas each of the topic's partitions has.
    pub fn replicas(&self) -> Result<Vec<usize>, AgentError> {
        let client: rdkafka::consumer::BaseConsumer =
            self.client(&[], &[]).create().map_err(unusable)?;
        let attempt = || replicas(rdkafka::consumer::Consumer::client(&client), &self.topic);
        (0..4).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
    }

    fn message_bytes(&self) -> usize {
        let limit = self
            .config
            .get("message.max.bytes")
            .and_then(|bytes| bytes.parse::<usize>().ok());
        limit.map_or(MESSAGE_BYTES, |bytes| bytes / 10 * 9)
    }

    /// `fixed` is what the guarantees rest on, and overrides the user's settings.
    fn client(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config.clone();
        for (key, value) in defaults
            .iter()
            .filter(|(key, _)| self.config.get(key).is_none())
            .chain(fixed)
        {
            config.set(*key, *value);
        }
        config
    }
}

/// One count for each partition.
fn replicas<C: rdkafka::ClientContext>(
    client: &rdkafka::client::Client<C>,
    topic: &str,
) -> Result<Vec<usize>, AgentError> {
    let metadata = client
        .fetch_metadata(Some(topic), std::time::Duration::from_secs(3))
        .map_err(unavailable)?;
    let partitions = metadata
        .topics()
        .first()
        .map_or(&[][..], |topic| topic.partitions());
    if partitions.is_empty() {
        return Err(unavailable(format!(
            "the topic {topic} does not exist, or may not be used; create it"
        )));
    }
    Ok(partitions
        .iter()
        .map(|partition| partition.replicas().len())
        .collect())
}
