//! What is known of a Parquet file once its bytes are fixed: its digest, its rows and their times.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::day_of;
use crate::digest::Digest;
use crate::format::manifest::{Rows, TimeRange};
use crate::policy::{Policy, Schema};

/// A Parquet file whose bytes are fixed, before a manifest gives it a name. The spool stores this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedObject {
    /// Its rows. Their `events` depend on the policy, and are left to [`Self::rows_under`].
    pub rows: Rows,
    /// The file's length in bytes.
    pub size: u64,
    /// The digest of the whole file.
    pub sha256: Digest,
    /// By name, the range of each timestamp column that has a value.
    #[serde(default)]
    times: BTreeMap<String, TimeRange>,
}

impl SealedObject {
    /// Its rows as a manifest describes them, given the policy that admitted them and the time at
    /// which they were sealed.
    pub fn rows_under(&self, policy: &Policy, sealed: Timestamp) -> Rows {
        Rows {
            events: self.event_times(policy, sealed),
            ..self.rows.clone()
        }
    }

    fn event_times(&self, policy: &Policy, sealed: Timestamp) -> Option<TimeRange> {
        let schema = policy.schema_of(&self.rows.table);
        let mut ranges = Vec::new();
        for field in schema.iter().flat_map(Schema::event_time_fields) {
            // A manifest can outlive its rows, so it holds no personal value.
            if field.personal {
                return None;
            }
            if let Some(range) = self.times.get(&field.name) {
                ranges.push(*range);
            }
        }

        // Where a `sink_time` can't be right, the rows' arrival is the best time that they have.
        if self.rows.received().is_implausible(sealed) {
            ranges.push(TimeRange::at(sealed));
        }
        ranges.into_iter().reduce(TimeRange::union)
    }
}

/// A Parquet file that is in memory.
pub struct EncodedObject {
    /// What a manifest will say of it.
    pub sealed: SealedObject,
    /// The file itself.
    pub bytes: Bytes,
}

/// Describes the file `bytes`, which holds the rows of `batches`.
pub fn describe(table: &str, batches: &[RecordBatch], bytes: Bytes) -> EncodedObject {
    let times = column_times(batches);
    let unknown = TimeRange::at(Timestamp::UNIX_EPOCH);
    let TimeRange(first, last) = times.get("sink_time").copied().unwrap_or(unknown);

    let rows = Rows {
        table: table.to_owned(),
        day: day_of(first),
        count: batches.iter().map(|batch| batch.num_rows() as u64).sum(),
        first,
        last,
        events: None,
    };
    let sealed = SealedObject {
        rows,
        size: bytes.len() as u64,
        sha256: Digest::of(&bytes),
        times,
    };
    EncodedObject { sealed, bytes }
}

/// By name, the range of each column that has timestamps, alone or in lists.
pub fn column_times(batches: &[RecordBatch]) -> BTreeMap<String, TimeRange> {
    let mut ranges = BTreeMap::<String, TimeRange>::new();
    for batch in batches {
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(range) = time_range(column) {
                let known = ranges.entry(field.name().clone()).or_insert(range);
                *known = known.union(range);
            }
        }
    }
    ranges
}

/// Returns `None` for a column of another type, or with only nulls.
fn time_range(column: &ArrayRef) -> Option<TimeRange> {
    let values = match column.as_list_opt::<i32>() {
        Some(lists) => lists.values(),
        None => column,
    };
    let times = values.as_primitive_opt::<TimestampMicrosecondType>()?;
    let earliest = times.iter().flatten().min()?;
    let latest = times.iter().flatten().max()?;

    Some(TimeRange(
        Timestamp::from_microsecond(earliest).unwrap_or(Timestamp::MIN),
        Timestamp::from_microsecond(latest).unwrap_or(Timestamp::MAX),
    ))
}
