//! Chooses each column's Parquet encoding, from its type and a look at its values.
//!
//! Parquet's default is a dictionary, which suits values that repeat and only adds to those that
//! don't.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;

/// How many of a column's first numbers are looked at for repeats.
const SAMPLED_NUMBERS: usize = 64;
/// A batch with fewer rows than this says too little about whether its strings repeat.
const FEWEST_ROWS_TO_JUDGE: usize = 2048;

/// Adds to `properties` the settings of each column of `batches`, which must not be empty.
pub(super) fn choose_encodings(
    mut properties: WriterPropertiesBuilder,
    batches: &[RecordBatch],
) -> WriterPropertiesBuilder {
    for (index, field) in batches[0].schema_ref().fields().iter().enumerate() {
        let path = ColumnPath::new(vec![field.name().clone()]);
        if matches!(field.data_type(), DataType::Timestamp(..)) {
            properties =
                properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
        }
        if let Some(encoding) = better_than_a_dictionary(field.data_type(), batches, index) {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, encoding);
        }
    }
    properties
}

fn better_than_a_dictionary(
    data_type: &DataType,
    batches: &[RecordBatch],
    index: usize,
) -> Option<Encoding> {
    match data_type {
        // Times and offsets rise steadily, so their differences are small.
        DataType::Timestamp(..) => Some(Encoding::DELTA_BINARY_PACKED),
        DataType::Int64 if !numbers_repeat(&batches[0], index) => {
            Some(Encoding::DELTA_BINARY_PACKED)
        }
        // With the lengths kept apart, zstd wastes no time on false matches in random text.
        DataType::Dictionary(..) if strings_are_mostly_distinct(batches, index) => {
            Some(Encoding::DELTA_LENGTH_BYTE_ARRAY)
        }
        _ => None,
    }
}

/// Whether at most half of the first numbers in an `Int64` column are distinct.
fn numbers_repeat(batch: &RecordBatch, index: usize) -> bool {
    let numbers = batch.column(index).as_primitive::<Int64Type>().values();
    let sample = &numbers[..numbers.len().min(SAMPLED_NUMBERS)];
    let distinct: foldhash::HashSet<_> = sample.iter().collect();
    distinct.len() * 2 <= sample.len()
}

/// Whether over two thirds of a column's strings are distinct, as IDs are, in the largest batch.
fn strings_are_mostly_distinct(batches: &[RecordBatch], index: usize) -> bool {
    let Some(largest) = batches.iter().max_by_key(|batch| batch.num_rows()) else {
        return false;
    };
    let Some(strings) = largest.column(index).as_dictionary_opt::<Int32Type>() else {
        return false;
    };

    let rows = largest.num_rows();
    let distinct = strings.values().len();
    rows >= FEWEST_ROWS_TO_JUDGE && distinct * 3 > rows * 2
}
