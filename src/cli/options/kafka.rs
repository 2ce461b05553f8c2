//! The flags that say how to reach Kafka in fleet mode.

use std::path::PathBuf;

use super::input::pair;
use crate::fleet::Connection;

/// The brokers, the topic and the client's settings.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Fleet mode")]
pub struct KafkaOptions {
    /// Go through Kafka: HOST:PORT, or several with commas
    #[arg(long = "kafka", value_name = "BROKERS")]
    brokers: Option<String>,
    /// The topic
    #[arg(long, value_name = "NAME", default_value = "auditsink")]
    kafka_topic: String,
    /// librdkafka's settings, one key=value on each line
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// Take a setting from a file, as in sasl.password=/secrets/password
    #[arg(long, value_name = "SETTING=FILE", value_parser = pair::<PathBuf>, value_delimiter = ',')]
    kafka_secret: Vec<(String, PathBuf)>,
}

impl KafkaOptions {
    /// How to reach Kafka, or `None` if no brokers were given.
    pub fn connection(&self) -> anyhow::Result<Option<Connection>> {
        let Some(brokers) = &self.brokers else {
            return Ok(None);
        };
        let connection = Connection::new(
            brokers,
            &self.kafka_topic,
            self.kafka_config.as_deref(),
            &self.kafka_secret,
        )?;
        Ok(Some(connection))
    }
}
