//! The two tables that auditsink fills itself: rejections and gaps.
//!
//! No function here is given a line. A row holds a reason, names from the policy, counts, offsets
//! and times. The first rejections of a period get a row each. Later ones share a row for each log
//! and kind of rejection, so that a broken emitter can't flood the archive.

use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::day_rows::{AdmittedRows, WriterStamp};
use super::row_buffer::RowBuffer;
use super::schema::CompiledSchema;
use super::verdict::Rejection;
use crate::policy::Policy;
use crate::provenance::{Gap, LogId, Place};

/// How many rejections of one period get a row each.
const SINGLE_REJECTIONS: usize = 64;

/// The memory that one run of rejections needs, near enough.
const BYTES_PER_RUN: usize = 128;

/// The rejections and gaps that have not been taken yet.
pub(super) struct OwnRows {
    /// This gets its rows from `runs` only when they are taken, since a run may grow until then.
    rejections: RowBuffer,
    gaps: RowBuffer,
    /// In the order of their first rejections.
    runs: IndexMap<RejectionRunKey, RejectionRun, foldhash::fast::RandomState>,
    single_rejections_left: usize,
}

/// Rejections share a row if they agree in all of this.
#[derive(PartialEq, Eq, Hash)]
struct RejectionRunKey {
    log: Arc<LogId>,
    rejection: Rejection,
    /// This differs for each rejection that gets a row of its own, and is 0 for all the others.
    single_rejections_left: usize,
}

/// The rejections that one row stands for.
struct RejectionRun {
    first_offset: u64,
    first_time: Timestamp,
    last_offset: u64,
    count: u64,
}

impl OwnRows {
    /// Both tables, empty, at the start of a period.
    pub fn new(policy: &Policy) -> Self {
        let [rejections, gaps] = policy.built_in_tables();
        Self {
            rejections: RowBuffer::new(Arc::new(rejections)),
            gaps: RowBuffer::new(Arc::new(gaps)),
            runs: IndexMap::default(),
            single_rejections_left: SINGLE_REJECTIONS,
        }
    }

    /// Notes that the line at `place` was rejected.
    pub fn add_rejection(&mut self, rejection: Rejection, place: Place<'_>) {
        let key = RejectionRunKey {
            log: place.log.clone(),
            rejection,
            single_rejections_left: self.single_rejections_left,
        };
        self.single_rejections_left = self.single_rejections_left.saturating_sub(1);

        let run = self.runs.entry(key).or_insert(RejectionRun {
            first_offset: place.offset,
            first_time: place.time,
            last_offset: place.offset,
            count: 0,
        });
        run.last_offset = place.offset;
        run.count += 1;
    }

    /// Adds a gap's row. `offset` is how far `log` had been read.
    pub fn add_gap(&mut self, log: &Arc<LogId>, offset: u64, gap: &Gap) {
        let place = Place {
            log,
            offset,
            time: gap.to,
        };
        let rows = self.gaps.rows_for(place);
        let [reason, from_time, to_time] = &mut rows.columns[..] else {
            unreachable!("the gaps table has three fields");
        };

        reason.push_own_name(Some(&gap.reason.to_string()));
        match gap.from {
            Some(from) => from_time.push_own_number(from.as_microsecond()),
            None => from_time.push_null(),
        }
        to_time.push_own_number(gap.to.as_microsecond());
        rows.end_row(place, &[], 0);
    }

    /// Lets rejections have a row each again. No run may be waiting, or a new one could join it.
    pub fn end_period(&mut self) {
        self.single_rejections_left = SINGLE_REJECTIONS;
    }

    /// How many days have rows, summed over both tables.
    pub fn open_days(&self) -> usize {
        self.rejections.open_days() + self.gaps.open_days()
    }

    /// The memory that the rows and runs need, near enough.
    pub fn bytes(&self) -> usize {
        self.rejections.bytes() + self.gaps.bytes() + BYTES_PER_RUN * self.runs.len()
    }

    /// Takes the rejections and then the gaps. `schemas` gives the names that rejections point at.
    pub fn take(&mut self, schemas: &[CompiledSchema], stamp: &WriterStamp) -> Vec<AdmittedRows> {
        for (key, run) in std::mem::take(&mut self.runs) {
            self.add_run_row(&key, &run, schemas);
        }

        let mut batches = self.rejections.take(stamp);
        batches.extend(self.gaps.take(stamp));
        batches
    }

    fn add_run_row(
        &mut self,
        key: &RejectionRunKey,
        run: &RejectionRun,
        schemas: &[CompiledSchema],
    ) {
        let place = Place {
            log: &key.log,
            offset: run.first_offset,
            time: run.first_time,
        };
        let rows = self.rejections.rows_for(place);
        let [reason, schema, field, count, last_offset] = &mut rows.columns[..] else {
            unreachable!("the rejections table has five fields");
        };

        let names = CompiledSchema::names_in(schemas, key.rejection);
        reason.push_own_name(Some(&key.rejection.reason.to_string()));
        schema.push_own_name(names.schema);
        field.push_own_name(names.field);
        count.push_own_number(run.count as i64);
        last_offset.push_own_number(run.last_offset as i64);
        rows.end_row(place, &[], 0);
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;

    use super::*;
    use crate::admit::testing::policy;
    use crate::admit::verdict::RejectionReason;
    use crate::provenance::Origin;

    /// Rejects this many lines, and returns the `count` of each row.
    fn counts_after_rejecting(own_rows: &mut OwnRows, lines: u64) -> Vec<i64> {
        let log = Arc::new(LogId {
            origin: Origin::Node,
            file: None,
        });
        for offset in 0..lines {
            let place = Place {
                log: &log,
                offset,
                time: Timestamp::UNIX_EPOCH,
            };
            own_rows.add_rejection(Rejection::of_line(RejectionReason::TooLong), place);
        }

        let stamp = WriterStamp {
            node: "node".into(),
            policy: "digest".into(),
        };
        let batches = own_rows.take(&[], &stamp);
        let counts = batches[0].rows().column_by_name("count").unwrap();
        counts.as_primitive::<Int64Type>().values().to_vec()
    }

    #[test]
    fn only_the_first_rejections_of_a_period_get_a_row_each() {
        let mut own_rows = OwnRows::new(&policy());
        let counts = counts_after_rejecting(&mut own_rows, 100);
        assert_eq!(counts[..64], [1; 64]);
        assert_eq!(counts[64..], [36]);
        assert_eq!(counts_after_rejecting(&mut own_rows, 2), [2]);

        own_rows.end_period();
        assert_eq!(counts_after_rejecting(&mut own_rows, 2), [1, 1]);
    }
}
