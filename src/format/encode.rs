//! Arrow rows to a Parquet object that any engine can read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::DataType;
use bytes::Bytes;
use jiff::Timestamp;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;
use serde::{Deserialize, Serialize};

use super::manifest::{Rows, TimeRange};
use crate::digest::Digest;
use crate::policy::{Policy, Schema};
use crate::provenance::day_of;

const FOOTER_FOR_A_COLUMN: usize = 256;

/// A Parquet file whose bytes are fixed, before a manifest gives it a name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub rows: Rows,
    pub size: u64,
    pub sha256: Digest,
    /// By name, the range of each timestamp column that has a value.
    #[serde(default)]
    times: BTreeMap<String, TimeRange>,
}

impl Sealed {
    /// Its rows as a manifest describes them, under the policy that admitted them.
    pub fn rows_under(&self, policy: &Policy, sealed: Timestamp) -> Rows {
        let schema = policy.schema_of(&self.rows.table);
        let fields: Vec<_> = schema.iter().flat_map(Schema::event_time_fields).collect();
        let ranges = fields
            .iter()
            .filter_map(|field| self.times.get(&field.name).copied());
        // A manifest can outlive its rows, so it holds no personal value.
        let is_personal = fields.iter().any(|field| field.personal);
        // Where a `sink_time` is wild, the rows' own arrival is the best time that they have.
        let is_wild = TimeRange(self.rows.first, self.rows.last).is_wild(sealed);
        let arrival = is_wild.then_some(TimeRange(sealed, sealed));
        let events = if is_personal {
            None
        } else {
            ranges.chain(arrival).reduce(TimeRange::union)
        };
        Rows {
            events,
            ..self.rows.clone()
        }
    }
}

/// Batches of one table, with the same columns and one `sink_day`.
pub fn seal(table: &str, batches: &[RecordBatch]) -> Result<(Sealed, Bytes), ParquetError> {
    let mut properties = properties(1)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    for (index, field) in batches[0].schema_ref().fields().iter().enumerate() {
        let path = ColumnPath::new(vec![field.name().clone()]);
        properties = match field.data_type() {
            DataType::Timestamp(..) | DataType::Int64 => {
                numbers(properties, path, field.data_type(), batches, index)
            }
            DataType::Dictionary(..) if is_mostly_new(batches, index) => {
                // With their lengths apart, zstd wastes no time on false matches in random text.
                properties
                    .set_column_dictionary_enabled(path.clone(), false)
                    .set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY)
            }
            _ => properties,
        };
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let schema = batches[0].schema();
    let (mut file, factory) =
        ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?
            .into_serialized_writer()?;
    // One column at a time, so that only one column's pages and compressor are in memory.
    let encode = |(index, mut writer): (usize, ArrowColumnWriter)| {
        for batch in batches {
            compute_leaves(schema.field(index), batch.column(index))?
                .iter()
                .try_for_each(|leaf| writer.write(leaf))?;
        }
        writer.close()
    };
    let chunks = factory
        .create_column_writers(0)?
        .into_iter()
        .enumerate()
        .map(encode)
        .collect::<Result<Vec<_>, _>>()?;
    file.inner_mut().reserve(
        chunks
            .iter()
            .map(|chunk| chunk.close().bytes_written as usize + FOOTER_FOR_A_COLUMN)
            .sum(),
    );
    let mut group = file.next_row_group()?;
    chunks
        .into_iter()
        .try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
    group.close()?;
    Ok(describe(table, batches, file.into_inner()?.into()))
}

/// As [`seal`], into as many objects as it takes for none to be over `most` bytes, unless it has one row.
pub fn seal_within(
    table: &str,
    batches: &[RecordBatch],
    most: u64,
) -> Result<Vec<(Sealed, Bytes)>, ParquetError> {
    let (sealed, bytes) = seal(table, batches)?;
    if sealed.size <= most || sealed.rows.count == 1 {
        return Ok(vec![(sealed, bytes)]);
    }
    let parts = split(
        batches,
        (sealed.rows.count * most / sealed.size * 4 / 5).max(1) as usize,
    );
    Ok(parts
        .iter()
        .map(|part| seal_within(table, part, most))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

/// Into groups of `each` rows.
fn split(batches: &[RecordBatch], each: usize) -> Vec<Vec<RecordBatch>> {
    let (mut groups, mut taken) = (Vec::new(), 0);
    for batch in batches {
        let mut start = 0;
        while start < batch.num_rows() {
            let length = (each - taken % each).min(batch.num_rows() - start);
            groups.resize_with(taken / each + 1, Vec::new);
            groups[taken / each].push(batch.slice(start, length));
            (start, taken) = (start + length, taken + length);
        }
    }
    groups
}

pub fn describe(table: &str, batches: &[RecordBatch], bytes: Bytes) -> (Sealed, Bytes) {
    let times = column_times(batches);
    let unknown = TimeRange(Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH);
    let TimeRange(first, last) = times.get("sink_time").copied().unwrap_or(unknown);
    let count = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    let rows = Rows {
        table: table.to_owned(),
        day: day_of(first),
        count,
        first,
        last,
        events: None,
    };
    (
        Sealed {
            rows,
            size: bytes.len() as u64,
            sha256: Digest::of(&bytes),
            times,
        },
        bytes,
    )
}

/// By name, the range of each column that has timestamps, alone or in lists.
pub fn column_times(batches: &[RecordBatch]) -> BTreeMap<String, TimeRange> {
    let mut ranges = BTreeMap::<String, TimeRange>::new();
    for batch in batches {
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let items = column
                .as_list_opt::<i32>()
                .map_or(column, |list| list.values());
            let Some(range) = items.as_primitive_opt().and_then(time_range) else {
                continue;
            };
            ranges
                .entry(field.name().clone())
                .and_modify(|known| *known = known.union(range))
                .or_insert(range);
        }
    }
    ranges
}

fn time_range(times: &TimestampMicrosecondArray) -> Option<TimeRange> {
    let first =
        Timestamp::from_microsecond(times.iter().flatten().min()?).unwrap_or(Timestamp::MIN);
    let last = Timestamp::from_microsecond(times.iter().flatten().max()?).unwrap_or(Timestamp::MAX);
    Some(TimeRange(first, last))
}

pub fn properties(zstd_level: i32) -> WriterPropertiesBuilder {
    let level = ZstdLevel::try_new(zstd_level).expect("the level is in zstd's range");
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(level))
        .set_write_batch_size(8192)
}

/// Times and offsets rise steadily, so their differences are small. Other numbers may well repeat.
fn numbers(
    properties: WriterPropertiesBuilder,
    path: ColumnPath,
    kind: &DataType,
    batches: &[RecordBatch],
    index: usize,
) -> WriterPropertiesBuilder {
    let is_time = matches!(kind, DataType::Timestamp(..));
    let sample = batches[0]
        .column(index)
        .as_primitive_opt::<arrow_array::types::Int64Type>()
        .map(|numbers| numbers.values());
    let repeats = sample.is_some_and(|all| {
        all.iter().take(64).collect::<foldhash::HashSet<_>>().len() * 2 <= all.len().min(64)
    });
    let properties = properties.set_column_statistics_enabled(
        path.clone(),
        if is_time {
            EnabledStatistics::Chunk
        } else {
            EnabledStatistics::None
        },
    );
    match repeats {
        true => properties,
        false => properties
            .set_column_dictionary_enabled(path.clone(), false)
            .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED),
    }
}

/// A dictionary only adds to a column of unique IDs. Small batches say too little to tell.
fn is_mostly_new(batches: &[RecordBatch], index: usize) -> bool {
    let largest = batches
        .iter()
        .map(|batch| batch.column(index))
        .max_by_key(|column| column.len());
    let column =
        largest.and_then(|column: &Arc<dyn Array>| column.as_dictionary_opt::<Int32Type>());
    column
        .is_some_and(|column| column.len() >= 2048 && column.values().len() * 3 > column.len() * 2)
}
