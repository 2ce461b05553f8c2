//! Encodes a rollup as a Parquet file that is laid out for look-ups.
//!
//! Rows are sorted by the first key column, so that the statistics of its pages find a value. Every
//! key column also has a Bloom filter, which rules out the row groups that lack a value.

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType, Schema};
use arrow_select::interleave::interleave_record_batch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use crate::format::encode::{self, EncodedObject};
use crate::format::rowset::{all_columns, widen};

/// A look-up reads a page of each column, so it wants small pages. A scan pays for each page's
/// header and compressor, so it wants large ones.
const PAGE_ROWS: usize = 8192;
const ROW_GROUP_ROWS: usize = 16 * PAGE_ROWS;
const MAX_DICTIONARY_BYTES: usize = 128 << 10;
const ZSTD_LEVEL: i32 = 3;
const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.005;

const SINK_TIME: &str = "sink_time";
const SINK_OFFSET: &str = "sink_offset";

/// Encodes the rows of one table. The batches may differ in which columns they have, but not in a
/// column's type.
pub(super) fn encode_rollup(
    table: &str,
    batches: &[RecordBatch],
    key_columns: &[String],
) -> Result<EncodedObject, ParquetError> {
    let schema = all_columns(batches);
    let mut widened = Vec::new();
    for batch in batches {
        widened.push(widen(batch, &schema)?);
    }

    let keys = scalar_columns(&schema, key_columns);
    let order = sorted_rows(&schema, &widened, keys.first().copied())?;

    let options = ArrowWriterOptions::new()
        .with_properties(writer_properties(&schema, &keys))
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;

    // The rows are put in order a page at a time, so that memory never has a second copy of all.
    let sources: Vec<_> = widened.iter().collect();
    for page in order.chunks(PAGE_ROWS) {
        writer.write(&interleave_record_batch(&sources, page)?)?;
    }

    let file = writer.into_inner()?;
    Ok(encode::describe(table, &widened, file.into()))
}

/// Those of `names` that are columns of the schema, and not lists.
fn scalar_columns<'a>(schema: &Schema, names: &'a [String]) -> Vec<&'a str> {
    let mut scalars = Vec::new();
    for name in names {
        if let Ok(field) = schema.field_with_name(name)
            && !field.data_type().is_nested()
        {
            scalars.push(name.as_str());
        }
    }
    scalars
}

/// Every row as the index of its batch and its index in that, by `sort_key` and then by time.
fn sorted_rows(
    schema: &Schema,
    batches: &[RecordBatch],
    sort_key: Option<&str>,
) -> Result<Vec<(usize, usize)>, ArrowError> {
    let mut columns = Vec::new();
    if let Some(name) = sort_key {
        columns.push(schema.index_of(name)?);
    }
    columns.push(schema.index_of(SINK_TIME)?);

    let sort_fields = columns
        .iter()
        .map(|column| SortField::new(schema.field(*column).data_type().clone()))
        .collect();
    let converter = RowConverter::new(sort_fields)?;

    let mut comparable_batches = Vec::new();
    let mut rows = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        let sort_columns = batch.project(&columns)?;
        comparable_batches.push(converter.convert_columns(sort_columns.columns())?);
        rows.extend((0..batch.num_rows()).map(|row| (index, row)));
    }

    rows.sort_by_key(|(batch, row)| comparable_batches[*batch].row(*row));
    Ok(rows)
}

fn writer_properties(schema: &Schema, keys: &[&str]) -> WriterProperties {
    let mut properties = encode::properties(ZSTD_LEVEL)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::None);

    for field in schema.fields() {
        let name = field.name().as_str();
        let path = ColumnPath::new(vec![name.to_owned()]);
        let is_key = keys.contains(&name);
        let is_sort_key = keys.first() == Some(&name);

        // Times and offsets seldom repeat, and their differences are small.
        if matches!(field.data_type(), DataType::Timestamp(..)) || name == SINK_OFFSET {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }

        // Statistics can rule out a page only for the columns by which rows are sorted.
        if is_sort_key {
            properties = properties
                .set_column_statistics_enabled(path.clone(), EnabledStatistics::Page)
                .set_column_dictionary_enabled(path.clone(), false);
        } else if name == SINK_TIME && !is_key {
            properties =
                properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Page);
        }

        if is_key {
            properties = properties.set_column_bloom_filter_fpp(path, BLOOM_FALSE_POSITIVE_RATE);
        }
    }
    properties.build()
}
