//! Encodes Arrow rows as a Parquet object that any engine can read.
//!
//! [`seal`] writes one row group, with the encoding that `columns` chooses for each column.
//! `sealed` then describes the file, for the manifest that will name it.

mod columns;
mod sealed;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

pub use self::sealed::{EncodedObject, SealedObject, column_times, describe};

/// A writer seals on a node, where time matters more than size.
const SEALING_ZSTD_LEVEL: i32 = 1;
/// How many values the Parquet writer encodes at a time.
const WRITE_BATCH_SIZE: usize = 8192;
/// About how many bytes each column adds to a file's footer.
const FOOTER_BYTES_FOR_A_COLUMN: usize = 256;

/// The settings that every Parquet file of auditsink's starts from.
pub fn properties(zstd_level: i32) -> WriterPropertiesBuilder {
    let level = ZstdLevel::try_new(zstd_level).expect("the level is in zstd's range");
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(level))
        .set_write_batch_size(WRITE_BATCH_SIZE)
}

/// Encodes batches of one table as one object.
///
/// There must be at least one batch. All must have the same columns, and the same `sink_day`.
pub fn seal(table: &str, batches: &[RecordBatch]) -> Result<EncodedObject, ParquetError> {
    let defaults = properties(SEALING_ZSTD_LEVEL)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let options = ArrowWriterOptions::new()
        .with_properties(columns::choose_encodings(defaults, batches).build())
        .with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(Vec::new(), batches[0].schema(), options)?;
    let (mut file, factory) = writer.into_serialized_writer()?;

    // Columns are encoded in turn, so that only one's pages and compressor are in memory.
    let mut chunks = Vec::new();
    let mut expected_size = 0;
    for (index, column_writer) in factory.create_column_writers(0)?.into_iter().enumerate() {
        let chunk = encode_column(column_writer, batches, index)?;
        expected_size += chunk.close().bytes_written as usize + FOOTER_BYTES_FOR_A_COLUMN;
        chunks.push(chunk);
    }

    file.inner_mut().reserve(expected_size);
    let mut row_group = file.next_row_group()?;
    for chunk in chunks {
        chunk.append_to_row_group(&mut row_group)?;
    }
    row_group.close()?;

    let bytes = Bytes::from(file.into_inner()?);
    Ok(describe(table, batches, bytes))
}

fn encode_column(
    mut writer: ArrowColumnWriter,
    batches: &[RecordBatch],
    index: usize,
) -> Result<ArrowColumnChunk, ParquetError> {
    let field = batches[0].schema_ref().field(index);
    for batch in batches {
        for leaf in compute_leaves(field, batch.column(index))? {
            writer.write(&leaf)?;
        }
    }
    writer.close()
}

/// Encodes batches as [`seal`] does, into as many objects as it takes for none to be larger than
/// `max_bytes`. Only an object with a single row can be larger.
pub fn seal_within(
    table: &str,
    batches: &[RecordBatch],
    max_bytes: u64,
) -> Result<Vec<EncodedObject>, ParquetError> {
    let whole = seal(table, batches)?;
    let sealed = &whole.sealed;
    if sealed.size <= max_bytes || sealed.rows.count == 1 {
        return Ok(vec![whole]);
    }

    // Each part aims for four fifths of the limit, so that few have to be split again.
    let rows_that_fit = sealed.rows.count * max_bytes / sealed.size;
    let rows_in_a_part = (rows_that_fit * 4 / 5).max(1) as usize;

    let mut objects = Vec::new();
    for part in split(batches, rows_in_a_part) {
        objects.extend(seal_within(table, &part, max_bytes)?);
    }
    Ok(objects)
}

/// Cuts the rows, in order, into parts of `rows_in_a_part`. The last part may have fewer.
fn split(batches: &[RecordBatch], rows_in_a_part: usize) -> Vec<Vec<RecordBatch>> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut room = rows_in_a_part;
    for batch in batches {
        let mut start = 0;
        while start < batch.num_rows() {
            let length = room.min(batch.num_rows() - start);
            part.push(batch.slice(start, length));
            start += length;
            room -= length;

            if room == 0 {
                parts.push(std::mem::take(&mut part));
                room = rows_in_a_part;
            }
        }
    }
    if !part.is_empty() {
        parts.push(part);
    }
    parts
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array};

    use super::*;

    fn batch_of(rows: i64) -> RecordBatch {
        let column: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
        RecordBatch::try_from_iter([("n", column)]).unwrap()
    }

    #[test]
    fn parts_are_filled_across_batches() {
        let parts = split(&[batch_of(5), batch_of(0), batch_of(2)], 3);

        let lengths: Vec<Vec<usize>> = parts
            .iter()
            .map(|part| part.iter().map(RecordBatch::num_rows).collect())
            .collect();
        assert_eq!(lengths, [vec![3], vec![2, 1], vec![1]]);
    }
}
