//! Writes a query's rows as they come.
//!
//! A value may have been chosen by anyone who can make an emitter log it. So no text format lets a
//! value control a terminal, and CSV doesn't let one run as a spreadsheet's formula. Each batch is
//! checked before any of it is written, so a value that can't be shown is an error and not a cell.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow_schema::{ArrowError, DataType};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;

use crate::display::{check_durations, check_json, json_writer, table, without_controls};

/// A table's columns are as wide as their values, so all of its rows are held in memory. A result
/// with more rows than this is printed as several tables.
const TABLE_ROWS: usize = 10_000;
const ZSTD_LEVEL: i32 = 3;
/// A spreadsheet may run a cell that starts with one of these, even after spaces.
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\n'];

/// The form in which rows are written.
#[derive(Clone, Copy, PartialEq)]
pub enum RowFormat {
    /// Aligned columns under a header.
    Table,
    /// One array of objects.
    Json,
    /// One object on each line.
    Jsonl,
    /// A header, and one record for each row.
    Csv,
    /// One Parquet file.
    Parquet,
}

/// Writes all the rows to `out`, and flushes it.
pub async fn print(
    rows: SendableRecordBatchStream,
    format: RowFormat,
    mut out: impl Write + Send,
) -> Result<()> {
    match format {
        RowFormat::Table => write_tables(rows, &mut out).await?,
        RowFormat::Json => {
            write_json::<JsonArray>(rows, &mut out).await?;
            writeln!(out)?;
        }
        RowFormat::Jsonl => write_json::<LineDelimited>(rows, &mut out).await?,
        RowFormat::Csv => write_csv(rows, &mut out).await?,
        RowFormat::Parquet => write_parquet(rows, &mut out).await?,
    }
    Ok(out.flush()?)
}

async fn write_tables(mut rows: SendableRecordBatchStream, out: &mut impl Write) -> Result<()> {
    let schema = rows.schema();
    let fields = schema.fields().iter();
    let header: Vec<&str> = fields.map(|field| field.name().as_str()).collect();

    let mut waiting = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        if waiting.len() >= TABLE_ROWS {
            writeln!(out, "{}", table(&header, waiting.drain(..)))?;
        }
        waiting.extend(table_cells(&batch)?);
    }
    writeln!(out, "{}", table(&header, waiting))?;
    Ok(())
}

/// The text of each cell, row by row.
fn table_cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>, ArrowError> {
    check_durations(batch)?;

    let mut rows = Vec::new();
    rows.resize_with(batch.num_rows(), || Vec::with_capacity(batch.num_columns()));
    for column in batch.columns() {
        for (row, text) in rows.iter_mut().zip(column_texts(column)?) {
            row.push(text.unwrap_or_else(|| "NULL".to_owned()));
        }
    }
    Ok(rows)
}

async fn write_json<F: JsonFormat>(
    mut rows: SendableRecordBatchStream,
    out: &mut impl Write,
) -> Result<()> {
    let mut writer = json_writer().build::<_, F>(Vec::new());
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
        let json = std::mem::take(writer.get_mut());
        check_json(&batch, &json)?;
        write_text(&json, out)?;
    }

    writer.finish()?;
    Ok(write_text(writer.get_ref(), out)?)
}

async fn write_csv(mut rows: SendableRecordBatchStream, out: &mut impl Write) -> Result<()> {
    // The header comes from an empty batch, so that a result with no rows has it too.
    let header = arrow_csv::WriterBuilder::new().with_header(true);
    write_csv_batch(header, &RecordBatch::new_empty(rows.schema()), out)?;

    while let Some(batch) = rows.try_next().await? {
        let records = arrow_csv::WriterBuilder::new().with_header(false);
        write_csv_batch(records, &batch, out)?;
    }
    Ok(())
}

fn write_csv_batch(
    builder: arrow_csv::WriterBuilder,
    batch: &RecordBatch,
    out: &mut impl Write,
) -> Result<()> {
    // The CSV writer panics if its sink fails, so it writes to a buffer.
    let mut writer = builder.build(Vec::new());
    writer.write(&for_spreadsheets(batch)?)?;
    Ok(write_text(&writer.into_inner(), out)?)
}

/// The batch with no formula in a name or a value. Numbers, times and booleans stay as they are,
/// and every other column becomes text.
fn for_spreadsheets(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    check_durations(batch)?;

    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = escape_formula(field.name().clone());
        let data_type = column.data_type();
        if data_type.is_primitive() || *data_type == DataType::Boolean {
            columns.push((name, column.clone()));
        } else {
            let texts = column_texts(column)?.into_iter();
            let escaped: StringArray = texts.map(|text| text.map(escape_formula)).collect();
            columns.push((name, Arc::new(escaped)));
        }
    }
    RecordBatch::try_from_iter(columns)
}

/// Puts an apostrophe before text that starts like a formula, which makes it text to a spreadsheet.
fn escape_formula(text: String) -> String {
    if text.trim_start_matches(' ').starts_with(FORMULA_STARTS) {
        format!("'{text}")
    } else {
        text
    }
}

async fn write_parquet(
    mut rows: SendableRecordBatchStream,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let properties = crate::format::encode::properties(ZSTD_LEVEL).build();
    let mut writer = ArrowWriter::try_new(out, rows.schema(), Some(properties))?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    Ok(())
}

/// Each value of the column as text, or `None` for a null.
fn column_texts(column: &ArrayRef) -> Result<Vec<Option<String>>, ArrowError> {
    let options = FormatOptions::new().with_display_error(false);
    let formatter = ArrayFormatter::try_new(column, &options)?;
    let nulls = column.logical_nulls();

    let mut texts = Vec::with_capacity(column.len());
    for row in 0..column.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.push(None);
        } else {
            texts.push(Some(formatter.value(row).try_to_string()?));
        }
    }
    Ok(texts)
}

fn write_text(text: &[u8], out: &mut impl Write) -> std::io::Result<()> {
    let text = String::from_utf8_lossy(text);
    out.write_all(without_controls(&text).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_starts_like_a_formula_is_escaped() {
        for formula in ["=1+1", "  @user", "-1", "\t=1"] {
            assert_eq!(escape_formula(formula.into()), format!("'{formula}"));
        }
        for text in ["", "a=1", " 1"] {
            assert_eq!(escape_formula(text.into()), text);
        }
    }
}
