//! Turns a range of one partition's messages into objects and reports. The same range always gives the same rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::envelope::{Batch, Rows};
use crate::admit::{Admitter, Reason, Recheck};
use crate::agent::{AgentConfig, AgentError};
use crate::digest::Digest;
use crate::format::encode::{self, Sealed};
use crate::format::ids::WriterId;
use crate::format::manifest::{HighWater, ManifestKind, Partition, Report};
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
        let tables = policy
            .schemas
            .values()
            .chain(&built_in)
            .map(|schema| (schema.table(), Recheck::new(schema, &policy)))
            .collect();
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
        let file =
            ParquetRecordBatchReaderBuilder::try_new_with_options(rows.parquet.clone(), options)
                .ok()?;
        let cells = file
            .metadata()
            .file_metadata()
            .num_rows()
            .saturating_mul(4 * check.columns.fields().len() as i64);
        let bytes = file
            .metadata()
            .row_groups()
            .iter()
            .fold(cells, |sum, group| {
                sum.saturating_add(group.total_byte_size())
            });
        let batches = Some(file)
            .filter(|_| bytes <= MAX_DECODED_BYTES)?
            .with_batch_size(1 << 20)
            .build()
            .ok()?;
        let with_day = |batch: RecordBatch| {
            let times = batch
                .column_by_name("sink_time")?
                .as_primitive::<TimestampMicrosecondType>();
            let day_of = |micros: Option<i64>| {
                Some(
                    Timestamp::from_microsecond(micros?)
                        .ok()?
                        .as_microsecond()
                        .div_euclid(86_400_000_000),
                )
            };
            let day = day_of(times.iter().next()?)?;
            (times.iter().all(|time| day_of(time) == Some(day)) && check.passes(&batch))
                .then_some((day, batch))
        };
        batches.map(|batch| with_day(batch.ok()?)).collect()
    }
}

/// What one message turned out to be.
pub(super) enum Message {
    Batch(Batch, Arc<Known>),
    /// A trusted key signed it, and it is no batch.
    Undecodable,
    /// An operator has named its key to be skipped.
    Skipped,
    Forged,
}

/// What the archiver itself has to report, about a node or about the partition.
#[derive(Clone, Copy, PartialEq)]
enum Note {
    Rejected(Reason, i64),
    /// With its start and its end, where those are known.
    Lost(GapReason, Option<Timestamp>, Option<Timestamp>),
}

/// Why something that an agent may have published is not stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dropped {
    Rejected(Reason),
    Lost(GapReason),
    /// It has been stored before.
    Repeated,
}

/// How many times each happened, by node or else by the partition's chain.
pub(super) type Drops = BTreeMap<(Option<String>, Dropped), u64>;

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
    drops: Drops,
}

pub(super) struct Gathered {
    /// Each with the policy that sets its retention.
    pub objects: Vec<(Sealed, Bytes, Digest)>,
    pub reports: Vec<Report>,
    pub state: Partition,
    pub policies: BTreeMap<Digest, Arc<Known>>,
    pub drops: Drops,
}

impl Gathering {
    pub fn new(state: Partition, since: Option<Timestamp>) -> Self {
        Self {
            state: Partition {
                claim: None,
                ..state
            },
            first: None,
            bytes: 0,
            policies: BTreeMap::new(),
            since,
            rows: BTreeMap::new(),
            reports: Vec::new(),
            notes: BTreeMap::new(),
            drops: Drops::new(),
        }
    }

    fn count(&mut self, node: Option<&str>, dropped: Dropped) {
        *self
            .drops
            .entry((node.map(str::to_owned), dropped))
            .or_default() += 1;
    }

    /// A run of equal gaps is recorded once.
    fn note(&mut self, node: Option<&str>, note: Note) {
        match note {
            Note::Rejected(reason, _) => self.count(node, Dropped::Rejected(reason)),
            Note::Lost(reason, ..) => self.count(node, Dropped::Lost(reason)),
        }
        self.bytes += 64;
        let notes = self.notes.entry(node.map(str::to_owned)).or_default();
        if notes.last() != Some(&note) {
            notes.push(note);
        }
    }

    /// Moves to `offset`. Any other than the next means that Kafka dropped messages, or the topic was made anew.
    pub fn reach(&mut self, offset: i64) {
        if offset != self.state.offset {
            self.note(None, Note::Lost(GapReason::BatchesLost, self.since, None));
        }
        (self.first, self.state.offset) = (self.first.or(Some(offset)), offset);
    }

    pub fn add(&mut self, offset: i64, message: Message) {
        self.reach(offset);
        self.state.offset = offset + 1;
        match message {
            Message::Batch(batch, known) => self.add_batch(offset, &batch, known),
            Message::Undecodable => {
                self.note(None, Note::Rejected(Reason::BadBatch, offset));
                self.note(None, Note::Lost(GapReason::BatchesLost, None, None));
            }
            // Nothing in it can be believed, so neither its node nor its time is known.
            Message::Skipped => self.note(None, Note::Lost(GapReason::BatchesSkipped, None, None)),
            Message::Forged => self.note(None, Note::Rejected(Reason::Forged, offset)),
        }
    }

    fn add_batch(&mut self, offset: i64, batch: &Batch, known: Arc<Known>) {
        let node = Some(batch.node.as_str());
        let sealed = Timestamp::from_microsecond(batch.sealed).unwrap_or_default();
        let writer = WriterId::from(batch.writer.as_str());
        let mark = self.state.marks.get(&writer).copied();
        let lost = Note::Lost(
            GapReason::BatchesLost,
            mark.map(|mark| mark.sealed),
            Some(sealed),
        );
        match mark {
            Some(mark) if batch.sequence <= mark.batch && sealed <= mark.sealed => {
                return self.count(node, Dropped::Repeated);
            }
            // A batch that is sent again is never newer than what is stored. This one is another agent's, and earlier
            // ones of that agent may have passed for repeats.
            Some(mark) if batch.sequence <= mark.batch => {
                self.note(node, Note::Lost(GapReason::StateCloned, None, Some(sealed)));
            }
            _ if batch.sequence != mark.map_or(0, |mark| mark.batch + 1) => self.note(node, lost),
            _ => {}
        }

        let latest = mark.map_or(sealed, |mark| mark.sealed.max(sealed));
        self.state.marks.insert(
            writer.clone(),
            HighWater {
                batch: batch.sequence,
                sealed: latest,
            },
        );
        if self.keep(batch, known).is_none() {
            self.note(node, Note::Rejected(Reason::BadBatch, offset));
            self.note(node, lost);
        }
    }

    /// All of the batch, or none.
    fn keep(&mut self, batch: &Batch, known: Arc<Known>) -> Option<()> {
        let digest = Digest::from_bytes(batch.policy[..].try_into().ok()?);
        let is_own =
            |report: &Report| (report.writer.as_str(), report.policy) == (&*batch.writer, digest);
        let report = if batch.report.is_empty() {
            None
        } else {
            Some(serde_json::from_slice(&batch.report).ok().filter(is_own)?)
        };
        let decoded: Vec<_> = batch
            .rows
            .iter()
            .map(|rows| Some((&rows.table, known.decode(rows)?)))
            .collect::<Option<_>>()?;
        for (table, batches) in decoded {
            for (day, rows) in batches {
                self.bytes += rows.get_array_memory_size();
                self.rows
                    .entry((table.clone(), day, digest))
                    .or_default()
                    .push(rows);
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
        writer: &WriterId,
        at: Timestamp,
        config: &AgentConfig,
        own: Arc<Known>,
    ) -> Result<Gathered, AgentError> {
        for report in &mut self.reports {
            report.check_clock(at, SignedDuration::ZERO);
        }
        let digest = own.policy.digest();
        let mut admitter =
            (!self.notes.is_empty()).then(|| Admitter::for_own_rows(&own.policy, &config.settings));
        for (node, notes) in std::mem::take(&mut self.notes) {
            let Some(admitter) = &mut admitter else { break };
            let node = node.unwrap_or_else(|| writer.to_string());
            let (log, mut tally) = (
                Arc::new(LogId {
                    origin: Origin::Node,
                    file: Some(writer.to_string()),
                }),
                Tally::new(Origin::Node, Vec::new()),
            );
            admitter.set_node(&node);
            for note in notes {
                match note {
                    Note::Rejected(reason, offset) => {
                        let verdict = admitter.reject(
                            reason,
                            Place {
                                log: &log,
                                offset: offset as u64,
                                time: at,
                            },
                        );
                        admitter.count(verdict, at, &mut tally);
                    }
                    Note::Lost(reason, from, to) => {
                        tally.gaps.push(Gap {
                            reason,
                            from,
                            to: to.unwrap_or(at),
                        });
                        tally
                            .gaps
                            .last()
                            .into_iter()
                            .for_each(|gap| admitter.gap(&log, self.state.offset as u64, gap));
                    }
                }
            }
            for batch in admitter.take() {
                let day = batch
                    .day()
                    .duration_since(jiff::civil::date(1970, 1, 1))
                    .as_hours()
                    / 24;
                self.rows
                    .entry((batch.table().to_owned(), day, digest))
                    .or_default()
                    .push(batch.rows().clone());
            }
            let sources = vec![Tally {
                open: false,
                ..tally
            }];
            // As an import, since it says nothing of whether the node was listening.
            let blank = config.report(ManifestKind::Import, at);
            let approval = blank.approval.clone().filter(|_| blank.policy == digest);
            self.reports.push(Report {
                writer: writer.to_owned(),
                node,
                sources,
                policy: digest,
                approval,
                ..blank
            });
        }
        self.policies.insert(digest, own);
        let seal = |((table, _, policy), rows): ((String, i64, Digest), Vec<RecordBatch>)| {
            encode::seal(&table, &rows)
                .map(|(sealed, file)| (sealed, file, policy))
                .map_err(|_| SpoolError::Encoding)
        };
        let objects = self.rows.into_iter().map(seal).collect::<Result<_, _>>()?;
        Ok(Gathered {
            objects,
            reports: self.reports,
            state: self.state,
            policies: self.policies,
            drops: self.drops,
        })
    }
}
