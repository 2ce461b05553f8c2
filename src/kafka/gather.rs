//! Turns a range of one partition's messages into objects and reports. The same range always gives the same rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use bytes::Bytes;
use jiff::Timestamp;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::envelope::{Batch, Rows};
use crate::admit::{Admitter, Reason, Recheck};
use crate::agent::{AgentError, Mandate};
use crate::archive::encode::{self, Sealed};
use crate::archive::manifest::{HighWater, Kind, Partition, Report};
use crate::digest::Digest;
use crate::policy::Policy;
use crate::provenance::{Gap, GapReason, LogId, Origin, Place, Tally};
use crate::spool::SpoolError;

/// A message is far smaller than this, unless it was made to exhaust memory.
const MAX_DECODED_BYTES: i64 = 256 << 20;

/// A policy that batches may name.
pub struct Known {
    pub policy: Policy,
    tables: BTreeMap<String, Recheck>,
}

impl Known {
    pub fn new(policy: Policy) -> Self {
        let built_in = policy.built_in_tables();
        let tables =
            policy.schemas.values().chain(&built_in).map(|schema| (schema.table(), Recheck::new(schema))).collect();
        Self { policy, tables }
    }

    /// With their day, as days since 1970. `None` unless they fit the policy.
    pub fn decode(&self, rows: &Rows) -> Option<Vec<(i64, RecordBatch)>> {
        // The Parquet reader panics on some malformed files, and no message may block its partition.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.read(rows))).ok()?
    }

    fn read(&self, rows: &Rows) -> Option<Vec<(i64, RecordBatch)>> {
        let check = self.tables.get(&rows.table)?;
        let options = ArrowReaderOptions::new().with_schema(check.columns.clone());
        let file = ParquetRecordBatchReaderBuilder::try_new_with_options(rows.parquet.clone(), options).ok()?;
        let cells = file.metadata().file_metadata().num_rows().saturating_mul(4 * check.columns.fields().len() as i64);
        let bytes =
            file.metadata().row_groups().iter().fold(cells, |sum, group| sum.saturating_add(group.total_byte_size()));
        let batches = Some(file).filter(|_| bytes <= MAX_DECODED_BYTES)?.with_batch_size(1 << 20).build().ok()?;
        let with_day = |batch: RecordBatch| {
            let times = batch.column_by_name("sink_time")?.as_primitive::<TimestampMicrosecondType>();
            let day_of = |micros: Option<i64>| {
                Some(Timestamp::from_microsecond(micros?).ok()?.as_microsecond().div_euclid(86_400_000_000))
            };
            let day = day_of(times.iter().next()?)?;
            (times.iter().all(|time| day_of(time) == Some(day)) && check.passes(&batch)).then_some((day, batch))
        };
        batches.map(|batch| with_day(batch.ok()?)).collect()
    }
}

/// What the archiver itself has to report, about a node or about the partition.
enum Note {
    Rejected(Reason, i64),
    Lost(Option<Timestamp>, Option<Timestamp>),
}

pub(super) struct Gathering {
    /// Where the partition will stand.
    pub state: Partition,
    pub first: Option<i64>,
    pub bytes: usize,
    pub policies: BTreeMap<Digest, Arc<Known>>,
    /// When the chain was last written, if it has stored anything.
    pub since: Option<Timestamp>,
    rows: BTreeMap<(String, i64, Digest), Vec<RecordBatch>>,
    reports: Vec<Report>,
    /// By node, or `None` for the partition.
    notes: BTreeMap<Option<String>, Vec<Note>>,
}

pub(super) struct Gathered {
    /// Each with the policy that sets its retention.
    pub objects: Vec<(Sealed, Bytes, Digest)>,
    pub reports: Vec<Report>,
    pub state: Partition,
    pub policies: BTreeMap<Digest, Arc<Known>>,
}

impl Gathering {
    pub fn new(state: Partition, since: Option<Timestamp>) -> Self {
        let (policies, rows, reports, notes) = Default::default();
        Self { state: Partition { claim: None, ..state }, first: None, bytes: 0, policies, since, rows, reports, notes }
    }

    fn note(&mut self, node: Option<&str>, note: Note) {
        self.bytes += 64;
        self.notes.entry(node.map(str::to_owned)).or_default().push(note);
    }

    /// Moves to `offset`. Any other than the next means that Kafka dropped messages, or the topic was made anew.
    pub fn reach(&mut self, offset: i64) {
        if offset != self.state.offset {
            self.note(None, Note::Lost(self.since, None));
        }
        (self.first, self.state.offset) = (self.first.or(Some(offset)), offset);
    }

    /// `batch` is `None` for a message that no trusted key signed.
    pub fn add(&mut self, offset: i64, batch: Option<(Batch, Arc<Known>)>) {
        self.reach(offset);
        self.state.offset = offset + 1;
        let Some((batch, known)) = batch else { return self.note(None, Note::Rejected(Reason::Forged, offset)) };
        let mark = self.state.marks.get(&batch.writer).copied();
        if mark.is_some_and(|mark| batch.sequence <= mark.batch) {
            return;
        }
        let sealed = Timestamp::from_microsecond(batch.sealed).unwrap_or_default();
        if batch.sequence != mark.map_or(0, |mark| mark.batch + 1) {
            self.note(Some(&batch.node), Note::Lost(mark.map(|mark| mark.sealed), Some(sealed)));
        }
        self.state.marks.insert(batch.writer.clone(), HighWater { batch: batch.sequence, sealed });
        if self.keep(&batch, known).is_none() {
            self.note(Some(&batch.node), Note::Rejected(Reason::BadBatch, offset));
            self.note(Some(&batch.node), Note::Lost(mark.map(|mark| mark.sealed), Some(sealed)));
        }
    }

    /// All of the batch, or none.
    fn keep(&mut self, batch: &Batch, known: Arc<Known>) -> Option<()> {
        let digest = Digest::from_bytes(batch.policy[..].try_into().ok()?);
        let is_own = |report: &Report| (&report.writer, report.policy) == (&batch.writer, digest);
        let report = if batch.report.is_empty() {
            None
        } else {
            Some(serde_json::from_slice(&batch.report).ok().filter(is_own)?)
        };
        let decoded: Vec<_> =
            batch.rows.iter().map(|rows| Some((&rows.table, known.decode(rows)?))).collect::<Option<_>>()?;
        for (table, batches) in decoded {
            for (day, rows) in batches {
                self.bytes += rows.get_array_memory_size();
                self.rows.entry((table.clone(), day, digest)).or_default().push(rows);
            }
        }
        self.bytes += 4 * batch.report.len();
        self.reports.extend(report);
        self.policies.insert(digest, known);
        Some(())
    }

    /// `writer` is the partition's chain, and `at` the time of the claim.
    pub fn finish(
        mut self,
        writer: &str,
        at: Timestamp,
        mandate: &Mandate,
        own: Arc<Known>,
    ) -> Result<Gathered, AgentError> {
        let digest = own.policy.digest();
        let mut admitter = (!self.notes.is_empty()).then(|| Admitter::for_own_rows(&own.policy, &mandate.settings));
        for (node, notes) in std::mem::take(&mut self.notes) {
            let Some(admitter) = &mut admitter else { break };
            let node = node.unwrap_or_else(|| writer.to_owned());
            let (log, mut tally) = (
                Arc::new(LogId { origin: Origin::Node, file: Some(writer.to_owned()) }),
                Tally::new(Origin::Node, Vec::new()),
            );
            admitter.set_node(&node);
            for note in notes {
                match note {
                    Note::Rejected(reason, offset) => {
                        let verdict = admitter.reject(reason, Place { log: &log, offset: offset as u64, time: at });
                        admitter.count(verdict, at, &mut tally);
                    }
                    Note::Lost(from, to) => {
                        tally.gaps.push(Gap { reason: GapReason::BatchesLost, from, to: to.unwrap_or(at) });
                        tally.gaps.last().into_iter().for_each(|gap| admitter.gap(&log, self.state.offset as u64, gap));
                    }
                }
            }
            for batch in admitter.take() {
                let day = batch.day().duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24;
                self.rows.entry((batch.table().to_owned(), day, digest)).or_default().push(batch.rows().clone());
            }
            let sources = vec![Tally { open: false, ..tally }];
            // As an import, since it says nothing of whether the node was listening.
            self.reports.push(Report {
                writer: writer.to_owned(),
                node,
                sources,
                policy: digest,
                ..mandate.report(Kind::Import, at)
            });
        }
        self.policies.insert(digest, own);
        let seal = |((table, _, policy), rows): ((String, i64, Digest), Vec<RecordBatch>)| {
            encode::seal(&table, &rows).map(|(sealed, file)| (sealed, file, policy)).map_err(|_| SpoolError::Encoding)
        };
        let objects = self.rows.into_iter().map(seal).collect::<Result<_, _>>()?;
        Ok(Gathered { objects, reports: self.reports, state: self.state, policies: self.policies })
    }
}
