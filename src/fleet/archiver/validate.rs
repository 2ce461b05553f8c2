//! Decodes a batch's Parquet, and checks its rows against the policy that the batch names.
//!
//! A signature shows only that a node sent the bytes. The archiver signs for the rows itself, so it
//! checks every value again, and no file may crash it or exhaust its memory.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch};
use jiff::Timestamp;
use jiff::civil::Date;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use crate::admit::Recheck;
use crate::clock::day_of;
use crate::fleet::envelope::Rows;
use crate::policy::Policy;

/// A message decodes to far less than this, unless it was made to exhaust memory.
const MAX_DECODED_BYTES: i64 = 256 << 20;
/// A decoded value takes about this much, even if the file spends no bytes on it.
const BYTES_PER_CELL: i64 = 4;
const ROWS_PER_READ: usize = 1 << 20;

/// A policy that batches may name, with the checks for each of its tables.
pub struct BatchValidator {
    policy: Policy,
    /// They are keyed by table, and include the built-in tables.
    checks: BTreeMap<String, Recheck>,
}

impl BatchValidator {
    /// Compiles the checks for `policy`.
    pub fn new(policy: Policy) -> Self {
        let built_in = policy.built_in_tables();
        let mut checks = BTreeMap::new();
        for schema in policy.schemas.values().chain(&built_in) {
            checks.insert(schema.table(), Recheck::new(schema, &policy));
        }
        Self { policy, checks }
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Gives the rows with their `sink_day`, or `None` unless all of them fit the policy.
    pub fn decode(&self, rows: &Rows) -> Option<Vec<(Date, RecordBatch)>> {
        // The Parquet reader panics on some malformed files, and no message may block its
        // partition.
        catch_unwind(AssertUnwindSafe(|| self.decode_or_panic(rows))).unwrap_or(None)
    }

    fn decode_or_panic(&self, rows: &Rows) -> Option<Vec<(Date, RecordBatch)>> {
        let check = self.checks.get(&rows.table)?;
        let options = ArrowReaderOptions::new().with_schema(check.columns.clone());
        let parquet = rows.parquet.clone();
        let file = ParquetRecordBatchReaderBuilder::try_new_with_options(parquet, options).ok()?;

        let columns = check.columns.fields().len();
        if decoded_bytes(file.metadata(), columns) > MAX_DECODED_BYTES {
            return None;
        }

        let mut decoded = Vec::new();
        for batch in file.with_batch_size(ROWS_PER_READ).build().ok()? {
            let batch = batch.ok()?;
            let day = only_day(&batch)?;
            if !check.declared_fields_pass(&batch) {
                return None;
            }
            decoded.push((day, batch));
        }
        Some(decoded)
    }
}

/// An estimate of the memory that a file's rows take, from its footer.
fn decoded_bytes(metadata: &ParquetMetaData, columns: usize) -> i64 {
    let rows = metadata.file_metadata().num_rows();
    let mut bytes = rows.saturating_mul(BYTES_PER_CELL * columns as i64);
    for group in metadata.row_groups() {
        bytes = bytes.saturating_add(group.total_byte_size());
    }
    bytes
}

/// The day on which all the rows were received. It is `None` if they have several, or if one has no
/// valid time.
fn only_day(batch: &RecordBatch) -> Option<Date> {
    let column = batch.column_by_name("sink_time")?;
    if column.null_count() > 0 {
        return None;
    }

    let times = column.as_primitive::<TimestampMicrosecondType>().values();
    let earliest = Timestamp::from_microsecond(*times.iter().min()?).ok()?;
    let latest = Timestamp::from_microsecond(*times.iter().max()?).ok()?;

    let day = day_of(earliest);
    if day_of(latest) != day {
        return None;
    }
    Some(day)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, TimestampMicrosecondArray};
    use jiff::civil::date;

    use super::*;

    const DAY: i64 = 86_400_000_000;

    fn day_of_rows(times: &[Option<i64>]) -> Option<Date> {
        let column: ArrayRef = Arc::new(TimestampMicrosecondArray::from(times.to_vec()));
        only_day(&RecordBatch::try_from_iter([("sink_time", column)]).unwrap())
    }

    #[test]
    fn rows_have_a_day_only_if_each_has_a_valid_time_in_it() {
        assert_eq!(
            day_of_rows(&[Some(DAY - 1), Some(0)]),
            Some(date(1970, 1, 1))
        );
        assert_eq!(
            day_of_rows(&[Some(-1), Some(-DAY)]),
            Some(date(1969, 12, 31))
        );

        assert_eq!(day_of_rows(&[Some(0), Some(DAY), Some(0)]), None);
        assert_eq!(day_of_rows(&[Some(0), None]), None);
        assert_eq!(day_of_rows(&[Some(i64::MAX)]), None);
        assert_eq!(day_of_rows(&[]), None);
    }
}
