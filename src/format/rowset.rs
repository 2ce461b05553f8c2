//! Parquet objects read back, and a way to tell whether two sets of them hold the same rows.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{RecordBatch, new_null_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use bytes::Bytes;
use indexmap::IndexMap;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::manifest::Rows;

pub fn decode(file: Bytes) -> Result<Vec<RecordBatch>, ArrowError> {
    ParquetRecordBatchReaderBuilder::try_new(file)?
        .with_batch_size(8192)
        .build()?
        .collect()
}

/// Every column that any of the batches has: policies may differ in their fields.
pub fn all_columns(batches: &[RecordBatch]) -> SchemaRef {
    let mut fields = IndexMap::<&str, Arc<Field>>::new();
    for field in batches.iter().flat_map(|batch| batch.schema_ref().fields()) {
        fields.entry(field.name()).or_insert_with(|| field.clone());
    }
    Arc::new(Schema::new(fields.into_values().collect::<Vec<_>>()))
}

pub fn widen(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let column = |field: &Arc<Field>| {
        batch
            .column_by_name(field.name())
            .cloned()
            .unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
    };
    RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())
}

/// Equal for the same rows in any order, whichever all-null columns they have.
///
/// It sums a hash of each row. The hash's key is random for each process, so no rows can be chosen to collide.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowSet {
    rows: u64,
    sum: u64,
    /// The earliest and latest `sink_time`, in microseconds.
    times: Option<(i64, i64)>,
}

static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl RowSet {
    pub fn of(file: Bytes) -> Result<Self, ArrowError> {
        let mut set = Self::default();
        for batch in ParquetRecordBatchReaderBuilder::try_new(file)?
            .with_batch_size(8192)
            .build()?
        {
            let batch = batch?;
            let mut hashes = vec![0_u64; batch.num_rows()];
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let name = KEY.hash_one((field.name(), field.data_type()));
                let converter = RowConverter::new(vec![SortField::new(field.data_type().clone())])?;
                let values = converter.convert_columns(std::slice::from_ref(column))?;
                for (row, hash) in hashes
                    .iter_mut()
                    .enumerate()
                    .filter(|(row, _)| column.is_valid(*row))
                {
                    *hash = hash.wrapping_add(KEY.hash_one((name, values.row(row).data())));
                }
            }
            let times = batch
                .column_by_name("sink_time")
                .and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
            let times = times.and_then(|times| {
                times
                    .values()
                    .iter()
                    .copied()
                    .min()
                    .zip(times.values().iter().copied().max())
            });
            set = set
                + Self {
                    rows: hashes.len() as u64,
                    sum: hashes
                        .into_iter()
                        .map(|hash| KEY.hash_one(hash))
                        .fold(0, u64::wrapping_add),
                    times,
                };
        }
        Ok(set)
    }

    pub fn fits(&self, rows: &Rows) -> bool {
        (self.rows, self.times)
            == (
                rows.count,
                Some((rows.first.as_microsecond(), rows.last.as_microsecond())),
            )
    }
}

impl std::ops::Add for RowSet {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let times = self
            .times
            .into_iter()
            .chain(other.times)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Self {
            rows: self.rows + other.rows,
            sum: self.sum.wrapping_add(other.sum),
            times,
        }
    }
}
