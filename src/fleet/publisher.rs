//! Publishes the spool's sealed batches. One leaves the spool only when the broker has acknowledged all of it.

use std::time::Duration;

use async_trait::async_trait;
use prost::Message;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::envelope::{self, Batch, Rows};
use super::{Connection, replicas, unavailable, unusable};
use crate::agent::AgentError;
use crate::agent::upload::{Delivery, KeyFile};
use crate::digest::Digest;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::encode::seal_within;
use crate::format::manifest::Report;
use crate::format::rowset::decode;
use crate::format::signed::FORMAT;
use crate::spool::{Spool, SpoolError};

pub struct Publisher {
    connection: Connection,
    producer: FutureProducer,
    chain: Chain,
    key: KeyFile,
}

fn producer(connection: &Connection) -> Result<FutureProducer, AgentError> {
    let defaults = [
        ("compression.type", "zstd"),
        ("linger.ms", "0"),
        ("message.timeout.ms", "10000"),
    ];
    connection
        .client(
            &defaults,
            &[("enable.idempotence", "true"), ("acks", "all")],
        )
        .create()
        .map_err(unusable)
}

/// The report as JSON, in as many parts as its sources need.
fn report_parts(report: Report, most: usize) -> Vec<Vec<u8>> {
    let json = serde_json::to_vec(&report).expect("a report has only string keys");
    if json.len() <= most || report.sources.len() < 2 {
        return vec![json];
    }
    let mut first = report;
    let second = Report {
        sources: first.sources.split_off(first.sources.len() / 2),
        pauses: Vec::new(),
        ..first.clone()
    };
    [report_parts(first, most), report_parts(second, most)].concat()
}

impl Publisher {
    pub fn new(connection: &Connection, chain: Chain, key: KeyFile) -> Result<Self, AgentError> {
        Ok(Self {
            producer: producer(connection)?,
            connection: connection.clone(),
            chain,
            key,
        })
    }

    /// Fixed before the first batch and kept for life, so that added partitions change no writer's order.
    async fn route(&mut self, spool: &Spool) -> Result<(i32, usize), AgentError> {
        if let Some(route) = self.chain.route {
            return Ok(route);
        }
        let (producer, topic) = (self.producer.clone(), self.connection.topic.clone());
        let count = tokio::task::spawn_blocking(move || replicas(producer.client(), &topic))
            .await
            .map_err(unavailable)??
            .len() as i32;
        let hash = Digest::of(self.chain.writer.as_str().as_bytes());
        let route = (
            i32::from(u16::from_be_bytes([hash.bytes()[0], hash.bytes()[1]])) % count,
            self.connection.message_bytes(),
        );
        let mut chain = self.chain.clone();
        chain.route = Some(route);
        spool.commit(|change| change.set_chain(&chain, None))?;
        self.chain = chain;
        Ok(route)
    }

    /// The same for each attempt, so that a batch sent again has the same number and rows.
    fn batches(
        &self,
        spool: &Spool,
        id: u64,
        sealed_batch: SealedBatch,
        most: usize,
    ) -> Result<Vec<Batch>, AgentError> {
        let SealedBatch { report, objects } = sealed_batch;
        let (writer, node, policy) = (
            self.chain.writer.to_string(),
            report.node.clone(),
            report.policy.bytes().to_vec().into(),
        );
        let blank = Batch {
            format: FORMAT,
            writer,
            node,
            sealed: report.sealed.as_microsecond(),
            policy,
            ..Batch::default()
        };
        let mut batches = Vec::<Batch>::new();
        let mut add = |size: usize, fill: &mut dyn FnMut(&mut Batch)| {
            if batches
                .last()
                .is_none_or(|last| !last.report.is_empty() || last.encoded_len() + size > most)
            {
                batches.push(Batch {
                    sequence: self.chain.sequence.0 + batches.len() as u64,
                    ..blank.clone()
                });
            }
            batches.last_mut().into_iter().for_each(fill);
        };
        for (index, sealed) in objects.iter().enumerate() {
            let (table, mut files) = (&sealed.rows.table, vec![spool.object(id, index, sealed)?]);
            // It was sealed for direct upload, before this agent was moved to Kafka.
            if sealed.size > most as u64 {
                let parts = decode(files.remove(0))
                    .ok()
                    .and_then(|rows| seal_within(table, &rows, most as u64 / 5 * 4).ok());
                files.extend(
                    parts
                        .ok_or(SpoolError::Encoding)?
                        .into_iter()
                        .map(|(_, file)| file),
                );
            }
            for rows in files.into_iter().map(|parquet| Rows {
                table: table.clone(),
                parquet,
            }) {
                add(rows.encoded_len(), &mut |batch| {
                    batch.rows.push(rows.clone())
                });
            }
        }
        for part in report_parts(
            Report {
                writer: self.chain.writer.clone(),
                ..report
            },
            most / 5 * 4,
        ) {
            add(part.len(), &mut |batch| batch.report = part.clone().into());
        }
        Ok(batches)
    }
}

#[async_trait]
impl Delivery for Publisher {
    async fn deliver(
        &mut self,
        spool: &Spool,
        id: u64,
        sealed_batch: SealedBatch,
        _: Option<SignedManifest>,
    ) -> Result<(), AgentError> {
        let (partition, most) = self.route(spool).await?;
        let batches = self.batches(spool, id, sealed_batch, most)?;
        for batch in &batches {
            let topic = &self.connection.topic;
            let value = envelope::seal((topic, partition), batch, self.key.current());
            let record = FutureRecord::to(topic)
                .partition(partition)
                .key(&batch.writer)
                .payload(&value);
            if let Err((error, _)) = self.producer.send(record, Duration::from_secs(1)).await {
                // An idempotent producer that has lost track of its sequence refuses everything after.
                if self.producer.client().fatal_error().is_some() {
                    self.producer = producer(&self.connection)?;
                }
                return Err(unavailable(error));
            }
        }
        let mut chain = self.chain.clone();
        chain.sequence.0 += batches.len() as u64;
        spool.remove(id, Some(&chain))?;
        self.chain = chain;
        Ok(())
    }
}
