//! Reads Parquet objects back, and tells whether two sets of them hold the same rows.
//!
//! A rollup has its sources' rows in another order, and may have more columns. A [`RowSet`] is a
//! summary that neither of those changes.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{RecordBatch, new_null_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use bytes::Bytes;
use indexmap::IndexMap;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::manifest::Rows;

const ROWS_IN_A_BATCH: usize = 8192;

/// Its key is random for each process, so that nobody can choose rows that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// All the rows of a Parquet file.
pub fn decode(file: Bytes) -> Result<Vec<RecordBatch>, ArrowError> {
    batch_reader(file)?.collect()
}

fn batch_reader(file: Bytes) -> Result<ParquetRecordBatchReader, ArrowError> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    Ok(builder.with_batch_size(ROWS_IN_A_BATCH).build()?)
}

/// Every column that any of the batches has, in the order in which they first appear. Batches of
/// one table can differ, since policies differ in their fields.
pub fn all_columns(batches: &[RecordBatch]) -> SchemaRef {
    let mut fields = IndexMap::<&str, Arc<Field>>::new();
    for batch in batches {
        for field in batch.schema_ref().fields() {
            fields.entry(field.name()).or_insert_with(|| field.clone());
        }
    }

    let fields: Vec<_> = fields.into_values().collect();
    Arc::new(Schema::new(fields))
}

/// The same rows with the columns of `schema`. Those that the batch lacks are null.
pub fn widen(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let mut columns = Vec::with_capacity(schema.fields().len());
    for field in schema.fields() {
        let column = match batch.column_by_name(field.name()) {
            Some(column) => column.clone(),
            None => new_null_array(field.data_type(), batch.num_rows()),
        };
        columns.push(column);
    }
    RecordBatch::try_new(schema.clone(), columns)
}

/// A summary that is equal for the same rows in any order, whichever all-null columns they have.
///
/// Adding two gives the summary of both sets' rows. Only summaries that one process made can be
/// compared.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowSet {
    rows: u64,
    /// The wrapping sum of a hash of each row.
    hash_sum: u64,
    /// The range of `sink_time`. It is `None` if there are no rows, or no such column.
    received: Option<MicrosecondRange>,
}

impl RowSet {
    /// Summarises a Parquet file, with one batch of it in memory at a time.
    pub fn of(file: Bytes) -> Result<Self, ArrowError> {
        let mut set = Self::default();
        for batch in batch_reader(file)? {
            set = set + Self::from_batch(&batch?)?;
        }
        Ok(set)
    }

    fn from_batch(batch: &RecordBatch) -> Result<Self, ArrowError> {
        // Each row's sum is hashed again. Otherwise two rows could swap values unnoticed.
        let mut hash_sum = 0_u64;
        for row_sum in sum_value_hashes(batch)? {
            hash_sum = hash_sum.wrapping_add(HASHER.hash_one(row_sum));
        }

        Ok(Self {
            rows: batch.num_rows() as u64,
            hash_sum,
            received: sink_time_range(batch),
        })
    }

    /// Whether its count and its range of `sink_time` are those that a manifest gives.
    pub fn fits(&self, rows: &Rows) -> bool {
        let described = MicrosecondRange {
            earliest: rows.first.as_microsecond(),
            latest: rows.last.as_microsecond(),
        };
        self.rows == rows.count && self.received == Some(described)
    }
}

impl std::ops::Add for RowSet {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let received = match (self.received, other.received) {
            (Some(ours), Some(theirs)) => Some(ours.union(theirs)),
            (ours, theirs) => ours.or(theirs),
        };
        Self {
            rows: self.rows + other.rows,
            hash_sum: self.hash_sum.wrapping_add(other.hash_sum),
            received,
        }
    }
}

/// Times as a file holds them, which may lie outside the calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
struct MicrosecondRange {
    earliest: i64,
    latest: i64,
}

impl MicrosecondRange {
    fn union(self, other: Self) -> Self {
        Self {
            earliest: self.earliest.min(other.earliest),
            latest: self.latest.max(other.latest),
        }
    }
}

/// For each row, the sum of the hashes of its values, each taken with its column's name and type.
/// A null adds nothing, so it is the same as a column that is not there.
fn sum_value_hashes(batch: &RecordBatch) -> Result<Vec<u64>, ArrowError> {
    let mut sums = vec![0_u64; batch.num_rows()];
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column_hash = HASHER.hash_one((field.name(), field.data_type()));
        let converter = RowConverter::new(vec![SortField::new(field.data_type().clone())])?;
        let values = converter.convert_columns(std::slice::from_ref(column))?;

        for (row, sum) in sums.iter_mut().enumerate() {
            if column.is_valid(row) {
                let value_hash = HASHER.hash_one((column_hash, values.row(row).data()));
                *sum = sum.wrapping_add(value_hash);
            }
        }
    }
    Ok(sums)
}

fn sink_time_range(batch: &RecordBatch) -> Option<MicrosecondRange> {
    let column = batch.column_by_name("sink_time")?;
    let times = column.as_primitive_opt::<TimestampMicrosecondType>()?;
    Some(MicrosecondRange {
        earliest: times.values().iter().copied().min()?,
        latest: times.values().iter().copied().max()?,
    })
}
