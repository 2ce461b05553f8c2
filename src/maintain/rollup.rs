//! Many small objects to one that is laid out for look-ups.

use std::collections::HashMap;

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::properties::EnabledStatistics;
use parquet::schema::types::ColumnPath;

use crate::format::encode::{self, Sealed};
use crate::format::rowset::{all_columns, widen};

/// A look-up reads a page of each column, and a scan pays for each page's header and compressor.
const PAGE_ROWS: usize = 8192;
const GROUP_ROWS: usize = 16 * PAGE_ROWS;

/// A rollup is sorted in memory.
const ROLLUP_ROWS: usize = 400_000;

/// The rows of a rollup that is being gathered.
#[derive(Default)]
pub(super) struct Draft {
    pub batches: Vec<RecordBatch>,
    rows: usize,
    types: HashMap<String, DataType>,
}

impl Draft {
    /// A column has one type in a file, so rows whose policy gave it another go into the next rollup.
    pub fn has_room_for(&self, batches: &[RecordBatch]) -> bool {
        let mut fields = batches.iter().flat_map(|batch| batch.schema_ref().fields());
        let types_agree = fields.all(|field| {
            self.types
                .get(field.name())
                .is_none_or(|known| known == field.data_type())
        });
        self.rows < ROLLUP_ROWS && types_agree
    }

    pub fn add(&mut self, batches: Vec<RecordBatch>) {
        for batch in batches {
            for field in batch.schema_ref().fields() {
                self.types
                    .insert(field.name().clone(), field.data_type().clone());
            }
            self.rows += batch.num_rows();
            self.batches.push(batch);
        }
    }
}

/// Sorted by the first of `keys`, so that page statistics find its values. The others get Bloom filters.
pub(super) fn encode(
    table: &str,
    batches: &[RecordBatch],
    keys: &[String],
) -> Result<(Sealed, Bytes), ParquetError> {
    let schema = all_columns(batches);
    let batches = batches
        .iter()
        .map(|batch| widen(batch, &schema))
        .collect::<Result<Vec<_>, _>>()?;
    let is_scalar = |name: &&str| {
        schema
            .field_with_name(name)
            .is_ok_and(|field| !field.data_type().is_nested())
    };
    let keys: Vec<_> = keys.iter().map(String::as_str).filter(is_scalar).collect();
    let order: Vec<_> = keys
        .first()
        .into_iter()
        .chain(&["sink_time"])
        .map(|name| schema.index_of(name))
        .collect::<Result<_, _>>()?;
    let converter = RowConverter::new(
        order
            .iter()
            .map(|column| SortField::new(schema.field(*column).data_type().clone()))
            .collect(),
    )?;
    let sort_keys = batches
        .iter()
        .map(|batch| converter.convert_columns(batch.project(&order)?.columns()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut places: Vec<_> = batches
        .iter()
        .enumerate()
        .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)))
        .collect();
    places.sort_by_key(|(batch, row)| sort_keys[*batch].row(*row));

    let mut properties = encode::properties(3)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_page_size_limit(128 << 10)
        .set_statistics_enabled(EnabledStatistics::None);
    for field in schema.fields() {
        let (path, name) = (
            ColumnPath::new(vec![field.name().clone()]),
            field.name().as_str(),
        );
        if matches!(field.data_type(), DataType::Timestamp(..)) || name == "sink_offset" {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
            properties =
                properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        properties = match keys.iter().position(|key| *key == name) {
            Some(0) => properties
                .set_column_statistics_enabled(path.clone(), EnabledStatistics::Page)
                .set_column_dictionary_enabled(path.clone(), false),
            None if name == "sink_time" => {
                properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Page)
            }
            _ => properties,
        };
        if keys.contains(&name) {
            properties = properties
                .set_column_bloom_filter_fpp(ColumnPath::new(vec![name.to_owned()]), 0.005);
        }
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;
    let sources: Vec<_> = batches.iter().collect();
    for places in places.chunks(PAGE_ROWS) {
        writer.write(&arrow_select::interleave::interleave_record_batch(
            &sources, places,
        )?)?;
    }
    Ok(encode::describe(
        table,
        &batches,
        writer.into_inner()?.into(),
    ))
}
