//! An agent's delivery to Kafka.
//!
//! A sealed batch leaves the spool only when the broker has acknowledged all of it, and the chain's
//! next number is committed in the same transaction. After a failure or a crash, the same batches
//! are therefore sent again under the same numbers, and the archiver passes over the repeats.

use std::time::Duration;

use async_trait::async_trait;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::connection::{Connection, ConnectionError, count_replicas};
use super::envelope::{self, Batch};
use super::packing::{BatchPacker, max_part_bytes};
use crate::agent::AgentError;
use crate::agent::run::Destination;
use crate::agent::upload::{Delivery, KeyFile};
use crate::digest::Digest;
use crate::format::chain::{Chain, KafkaRoute};
use crate::format::ids::WriterId;
use crate::spool::WaitingBatch;
use crate::spool::{MaxObjectBytes, Spool};
use crate::store::StoreError;

/// How long a message may wait for room in the producer's queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

impl Connection {
    /// The topic, as the place where an agent sends its sealed batches.
    pub fn destination(self) -> Destination {
        // Brokers come and go, so only the topic says where a chain is.
        let name = format!("kafka:{}", self.topic());
        let limit = MaxObjectBytes(Some(max_part_bytes(self.message_bytes()) as u64));

        let open = move |chain, key| -> Result<Box<dyn Delivery>, AgentError> {
            Ok(Box::new(Publisher {
                producer: create_producer(&self)?,
                connection: self.clone(),
                chain,
                key,
            }))
        };
        Destination::Relay {
            name,
            limit,
            open: Box::new(open),
        }
    }
}

/// To an agent, the topic takes the place of the store, and its uploader waits out an outage of
/// either in the same way.
impl From<ConnectionError> for AgentError {
    fn from(error: ConnectionError) -> Self {
        let message = error.to_string();
        match error {
            ConnectionError::Unavailable(_) => Self::Store(StoreError::Unavailable(message)),
            _ => Self::Setup(message),
        }
    }
}

struct Publisher {
    connection: Connection,
    producer: FutureProducer,
    /// It changes only after the spool has committed the same change.
    chain: Chain,
    key: KeyFile,
}

impl Publisher {
    /// The chain's route. It is fixed before the first batch and kept for life, so that added
    /// partitions change no writer's order.
    async fn route(&mut self, spool: &Spool) -> Result<KafkaRoute, AgentError> {
        if let Some(route) = self.chain.route {
            return Ok(route);
        }

        let producer = self.producer.clone();
        let topic = self.connection.topic().to_owned();
        let request = move || count_replicas(producer.client(), &topic);
        let replicas = tokio::task::spawn_blocking(request)
            .await
            .map_err(ConnectionError::unavailable)??;

        let route = KafkaRoute {
            partition: choose_partition(&self.chain.writer, replicas.len()),
            message_bytes: self.connection.message_bytes(),
        };
        let mut chain = self.chain.clone();
        chain.route = Some(route);
        spool.commit(|change| change.set_chain(&chain, None))?;
        self.chain = chain;
        Ok(route)
    }

    /// Signs one batch, and waits until the broker has acknowledged it.
    async fn publish(&mut self, batch: &Batch, partition: i32) -> Result<(), ConnectionError> {
        let topic = self.connection.topic();
        let value = envelope::seal((topic, partition), batch, self.key.current());
        let record = FutureRecord::to(topic)
            .partition(partition)
            .key(&batch.writer)
            .payload(&value);

        if let Err((error, _)) = self.producer.send(record, QUEUE_TIMEOUT).await {
            // An idempotent producer that has lost track of its sequence refuses everything after.
            if self.producer.client().fatal_error().is_some() {
                self.producer = create_producer(&self.connection)?;
            }
            return Err(ConnectionError::unavailable(error));
        }
        Ok(())
    }
}

#[async_trait]
impl Delivery for Publisher {
    async fn deliver(&mut self, spool: &Spool, waiting: WaitingBatch) -> Result<(), AgentError> {
        let route = self.route(spool).await?;
        let sealed = waiting.batch;

        let mut packer = BatchPacker::new(&self.chain, &sealed.report, route.message_bytes);
        for (index, object) in sealed.objects.iter().enumerate() {
            let parquet = spool.object(waiting.number, index, object)?;
            packer.add_object(&object.rows.table, parquet)?;
        }
        let batches = packer.finish(sealed.report);

        for batch in &batches {
            self.publish(batch, route.partition).await?;
        }

        let mut chain = self.chain.clone();
        chain.sequence.0 += batches.len() as u64;
        spool.remove(waiting.number, Some(&chain))?;
        self.chain = chain;
        Ok(())
    }
}

fn create_producer(connection: &Connection) -> Result<FutureProducer, ConnectionError> {
    let defaults = [
        ("compression.type", "zstd"),
        ("linger.ms", "0"),
        ("message.timeout.ms", "10000"),
    ];
    let fixed = [("enable.idempotence", "true"), ("acks", "all")];
    connection.create_client(&defaults, &fixed)
}

/// Spreads writers evenly over the partitions.
fn choose_partition(writer: &WriterId, partitions: usize) -> i32 {
    let digest = Digest::of(writer.as_str().as_bytes());
    let hash = u16::from_be_bytes([digest.bytes()[0], digest.bytes()[1]]);
    i32::from(hash) % partitions as i32
}
