//! Turns a range of one partition's messages into objects and reports.
//!
//! The same range always gives the same rows, so that any archiver can finish another's claim.
//! Nothing here reads a clock or makes a request.
//!
//! Each agent numbers its batches, and the partition's progress holds the last number that was
//! stored for each. That shows which batches are repeats, and where some are missing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use super::drops::{ArchiverNote, RangeDrops, RangeTerms};
use super::error::ArchiverError;
use super::validate::BatchValidator;
use crate::admit::RejectionReason;
use crate::agent::AgentConfig;
use crate::digest::Digest;
use crate::fleet::envelope::Batch;
use crate::format::encode::{self, SealedObject};
use crate::format::ids::WriterId;
use crate::format::manifest::{HighWater, Partition, Report};
use crate::provenance::GapReason;

/// An estimate of the memory that a note takes. It bounds a range that holds only bad messages.
const NOTE_BYTES: usize = 64;
/// An estimate of the memory that a parsed report takes, for each byte of its JSON.
const REPORT_BYTES_PER_BYTE: usize = 4;

/// What one message turned out to be.
pub(super) enum OpenedMessage {
    /// A trusted key signed it. The validator is that of the policy that it names.
    Batch(Batch, Arc<BatchValidator>),
    /// A trusted key signed it, and it is no batch.
    Undecodable,
    /// An operator has named its key to be skipped.
    Skipped,
    /// It has no valid signature.
    Forged,
}

/// Consecutive messages of one partition, which will be stored under one claim.
pub(super) struct OffsetRange {
    /// Where the partition will stand once the range is stored. It has no claim.
    progress: Partition,
    /// It is `None` until the range has a message or a gap.
    first_offset: Option<i64>,
    /// When the chain last stored a range. Messages that Kafka has dropped are newer than that.
    last_stored: Option<Timestamp>,
    /// An estimate of the memory that the range holds.
    bytes: usize,
    rows: BTreeMap<ObjectGroup, Vec<RecordBatch>>,
    reports: Vec<Report>,
    /// It has the policy of each of the rows and reports.
    policies: BTreeMap<Digest, Arc<BatchValidator>>,
    drops: RangeDrops,
}

/// What the rows of one object have in common. A manifest lists its objects in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectGroup {
    table: String,
    day: Date,
    policy: Digest,
}

/// A range whose rows are encoded, and ready to be stored.
pub(super) struct SealedRange {
    pub first_offset: i64,
    /// Where the partition stands once the range is stored.
    pub progress: Partition,
    pub objects: Vec<RangeObject>,
    pub reports: Vec<Report>,
    /// It has the policy of each of the objects and reports, and always the archiver's own.
    pub policies: BTreeMap<Digest, Arc<BatchValidator>>,
    pub drops: RangeDrops,
}

/// A Parquet file that has no path yet.
pub(super) struct RangeObject {
    pub sealed: SealedObject,
    pub file: Bytes,
    /// The policy that admitted its rows, and sets their retention.
    pub policy: Digest,
}

impl OffsetRange {
    /// An empty range that begins where the partition stands.
    pub fn new(progress: &Partition, last_stored: Option<Timestamp>) -> Self {
        Self {
            progress: Partition {
                offset: progress.offset,
                marks: progress.marks.clone(),
                claim: None,
            },
            first_offset: None,
            last_stored,
            bytes: 0,
            rows: BTreeMap::new(),
            reports: Vec::new(),
            policies: BTreeMap::new(),
            drops: RangeDrops::default(),
        }
    }

    /// Whether it has neither a message nor a gap.
    pub fn is_empty(&self) -> bool {
        self.first_offset.is_none()
    }

    /// The offset after its last message.
    pub fn next_offset(&self) -> i64 {
        self.progress.offset
    }

    /// An estimate of the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Goes on at `offset`. Any other than the next is a gap: Kafka has dropped messages, or the
    /// topic was made anew.
    pub fn move_to(&mut self, offset: i64) {
        if offset != self.progress.offset {
            let gap = ArchiverNote::Lost {
                reason: GapReason::BatchesLost,
                from: self.last_stored,
                to: None,
            };
            self.note(None, gap);
        }

        self.first_offset.get_or_insert(offset);
        self.progress.offset = offset;
    }

    /// Takes in the message at `offset`.
    pub fn add(&mut self, offset: i64, message: OpenedMessage) {
        self.move_to(offset);
        self.progress.offset = offset + 1;

        // Nothing in a message that is no batch can be believed, so it has no node and no time.
        let rejection = |reason| ArchiverNote::Rejected { reason, offset };
        let gap = |reason| ArchiverNote::Lost {
            reason,
            from: None,
            to: None,
        };
        match message {
            OpenedMessage::Batch(batch, validator) => self.add_batch(offset, &batch, validator),
            OpenedMessage::Undecodable => {
                self.note(None, rejection(RejectionReason::BadBatch));
                self.note(None, gap(GapReason::BatchesLost));
            }
            OpenedMessage::Skipped => self.note(None, gap(GapReason::BatchesSkipped)),
            OpenedMessage::Forged => self.note(None, rejection(RejectionReason::Forged)),
        }
    }

    fn add_batch(&mut self, offset: i64, batch: &Batch, validator: Arc<BatchValidator>) {
        let node = Some(batch.node.as_str());
        let writer = WriterId::from(batch.writer.as_str());
        let sealed = Timestamp::from_microsecond(batch.sealed).unwrap_or_default();
        let last = self.progress.marks.get(&writer).copied();
        let gap_since_last = ArchiverNote::Lost {
            reason: GapReason::BatchesLost,
            from: last.map(|last| last.sealed),
            to: Some(sealed),
        };

        match BatchOrder::after(last, batch.sequence, sealed) {
            BatchOrder::Next => {}
            BatchOrder::Repeat => {
                self.drops.count_repeat(&batch.node);
                return;
            }
            BatchOrder::AfterMissing => self.note(node, gap_since_last),
            BatchOrder::FromClone => {
                // Any of the clone's earlier batches may have passed for repeats.
                let gap = ArchiverNote::Lost {
                    reason: GapReason::StateCloned,
                    from: None,
                    to: Some(sealed),
                };
                self.note(node, gap);
            }
        }

        let mark = HighWater {
            batch: batch.sequence,
            sealed: last.map_or(sealed, |last| last.sealed.max(sealed)),
        };
        self.progress.marks.insert(writer, mark);

        if let Some(decoded) = DecodedBatch::decode(batch, &validator) {
            self.keep(decoded, validator);
        } else {
            let reason = RejectionReason::BadBatch;
            self.note(node, ArchiverNote::Rejected { reason, offset });
            self.note(node, gap_since_last);
        }
    }

    fn keep(&mut self, batch: DecodedBatch, validator: Arc<BatchValidator>) {
        self.bytes += batch.bytes;
        for (group, rows) in batch.rows {
            self.rows.entry(group).or_default().push(rows);
        }
        self.reports.extend(batch.report);
        self.policies.insert(batch.policy, validator);
    }

    fn note(&mut self, node: Option<&str>, note: ArchiverNote) {
        self.bytes += NOTE_BYTES;
        self.drops.note(node, note);
    }

    /// Adds the archiver's own rows and reports, and encodes all the rows.
    ///
    /// `writer` is the partition's chain, and `own` has the policy for the archiver's own rows.
    pub fn seal(
        mut self,
        writer: &WriterId,
        claimed_at: Timestamp,
        own: Arc<BatchValidator>,
        config: &AgentConfig,
    ) -> Result<SealedRange, ArchiverError> {
        for report in &mut self.reports {
            report.check_clock(claimed_at, SignedDuration::ZERO);
        }

        let own_digest = own.policy().digest();
        let terms = RangeTerms {
            writer,
            claimed_at,
            policy: own.policy(),
        };
        let records = self.drops.records(&terms, self.progress.offset, config);
        for admitted in records.rows {
            let group = ObjectGroup {
                table: admitted.table().to_owned(),
                day: admitted.day(),
                policy: own_digest,
            };
            let rows = admitted.rows().clone();
            self.rows.entry(group).or_default().push(rows);
        }
        self.reports.extend(records.reports);
        self.policies.insert(own_digest, own);

        let mut objects = Vec::with_capacity(self.rows.len());
        for (group, rows) in self.rows {
            let encoded = encode::seal(&group.table, &rows).map_err(|_| ArchiverError::Encoding)?;
            objects.push(RangeObject {
                sealed: encoded.sealed,
                file: encoded.bytes,
                policy: group.policy,
            });
        }

        Ok(SealedRange {
            first_offset: self.first_offset.unwrap_or_default(),
            progress: self.progress,
            objects,
            reports: self.reports,
            policies: self.policies,
            drops: self.drops,
        })
    }
}

/// How a batch follows the last one that was stored for its writer.
#[derive(Debug, PartialEq)]
enum BatchOrder {
    Next,
    /// It has been stored before.
    Repeat,
    /// The numbers before it never arrived.
    AfterMissing,
    /// Its number is used, and it is newer than what is stored. A batch that is sent again never
    /// is, so this one is from another agent with the same writer's name.
    FromClone,
}

impl BatchOrder {
    fn after(last: Option<HighWater>, sequence: u64, sealed: Timestamp) -> Self {
        if let Some(last) = last
            && sequence <= last.batch
        {
            if sealed <= last.sealed {
                return Self::Repeat;
            }
            return Self::FromClone;
        }

        let expected = last.map_or(0, |last| last.batch + 1);
        if sequence == expected {
            Self::Next
        } else {
            Self::AfterMissing
        }
    }
}

/// A batch that has passed every check. All of a batch is stored, or none of it.
struct DecodedBatch {
    policy: Digest,
    rows: Vec<(ObjectGroup, RecordBatch)>,
    report: Option<Report>,
    /// An estimate of the memory that it takes.
    bytes: usize,
}

impl DecodedBatch {
    fn decode(batch: &Batch, validator: &BatchValidator) -> Option<Self> {
        let policy = Digest::from_bytes(batch.policy[..].try_into().ok()?);
        let mut decoded = Self {
            policy,
            rows: Vec::new(),
            report: None,
            bytes: REPORT_BYTES_PER_BYTE * batch.report.len(),
        };

        if !batch.report.is_empty() {
            let report: Report = serde_json::from_slice(&batch.report).ok()?;
            if report.writer.as_str() != batch.writer || report.policy != policy {
                return None;
            }
            decoded.report = Some(report);
        }

        for encoded in &batch.rows {
            for (day, rows) in validator.decode(encoded)? {
                let table = encoded.table.clone();
                decoded.bytes += rows.get_array_memory_size();
                decoded
                    .rows
                    .push((ObjectGroup { table, day, policy }, rows));
            }
        }
        Some(decoded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    #[test]
    fn a_writers_first_batch_must_have_the_number_zero() {
        assert_eq!(BatchOrder::after(None, 0, second(0)), BatchOrder::Next);
        assert_eq!(
            BatchOrder::after(None, 1, second(0)),
            BatchOrder::AfterMissing
        );
    }

    #[test]
    fn a_used_number_is_a_repeat_unless_its_batch_is_newer() {
        let last = HighWater {
            batch: 5,
            sealed: second(10),
        };
        let order = |sequence, sealed| BatchOrder::after(Some(last), sequence, second(sealed));

        assert_eq!(order(5, 10), BatchOrder::Repeat);
        assert_eq!(order(2, 3), BatchOrder::Repeat);
        assert_eq!(order(5, 11), BatchOrder::FromClone);
        assert_eq!(order(6, 3), BatchOrder::Next);
        assert_eq!(order(7, 11), BatchOrder::AfterMissing);
    }

    #[test]
    fn missing_offsets_are_a_gap_and_a_run_of_skipped_batches_is_one() {
        let mut range = OffsetRange::new(&Partition::default(), Some(second(7)));
        assert!(range.is_empty());

        range.add(3, OpenedMessage::Skipped);
        range.add(4, OpenedMessage::Skipped);
        range.add(5, OpenedMessage::Forged);

        let gap = |reason, from| ArchiverNote::Lost {
            reason,
            from,
            to: None,
        };
        let expected = [
            gap(GapReason::BatchesLost, Some(second(7))),
            gap(GapReason::BatchesSkipped, None),
            ArchiverNote::Rejected {
                reason: RejectionReason::Forged,
                offset: 5,
            },
        ];
        assert_eq!(range.drops.all_notes(), expected);
        assert_eq!((range.first_offset, range.next_offset()), (Some(3), 6));
    }
}
