//! Writes a query's rows as they come.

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

/// A table's columns are as wide as their values, so a longer result is printed as several.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Jsonl,
    Csv,
    Parquet,
}

fn texts(column: &ArrayRef) -> Result<Vec<Option<String>>, ArrowError> {
    let (formatter, nulls) = (
        ArrayFormatter::try_new(column, &FormatOptions::new().with_display_error(false))?,
        column.logical_nulls(),
    );
    let text = |row| {
        nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row))
            .then(|| formatter.value(row).try_to_string())
            .transpose()
    };
    (0..column.len()).map(text).collect()
}

/// A spreadsheet would run text that starts like a formula.
fn inert(text: String) -> String {
    if text
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
    {
        format!("'{text}")
    } else {
        text
    }
}

fn for_spreadsheets(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    check_durations(batch)?;
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| {
            let is_text =
                !(column.data_type().is_primitive() || *column.data_type() == DataType::Boolean);
            let column = if is_text {
                Arc::new(StringArray::from_iter(
                    texts(column)?.into_iter().map(|text| text.map(inert)),
                ))
            } else {
                column.clone()
            };
            Ok((inert(field.name().clone()), column))
        });
    RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>, ArrowError>>()?)
}

fn write_text(text: &[u8], out: &mut impl Write) -> std::io::Result<()> {
    out.write_all(without_controls(&String::from_utf8_lossy(text)).as_bytes())
}

/// A batch is checked before any of it is written.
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

pub async fn print(
    mut rows: SendableRecordBatchStream,
    format: Format,
    mut out: impl Write + Send,
) -> Result<()> {
    let schema = rows.schema();
    match format {
        Format::Json => {
            write_json::<JsonArray>(rows, &mut out).await?;
            writeln!(out)?;
        }
        Format::Jsonl => write_json::<LineDelimited>(rows, &mut out).await?,
        Format::Parquet => {
            let properties = crate::format::encode::properties(3).build();
            let mut writer = ArrowWriter::try_new(&mut out, schema, Some(properties))?;
            while let Some(batch) = rows.try_next().await? {
                writer.write(&batch)?;
            }
            writer.finish()?;
        }
        Format::Csv => {
            let mut batch = Some(RecordBatch::new_empty(schema));
            let mut has_header = true;
            while let Some(next) = batch {
                // Through a buffer, since the CSV writer panics if its sink fails.
                let mut writer = arrow_csv::WriterBuilder::new()
                    .with_header(std::mem::take(&mut has_header))
                    .build(Vec::new());
                writer.write(&for_spreadsheets(&next)?)?;
                write_text(&writer.into_inner(), &mut out)?;
                batch = rows.try_next().await?;
            }
        }
        Format::Table => {
            let (header, mut page): (Vec<_>, Vec<Vec<String>>) = (
                schema
                    .fields()
                    .iter()
                    .map(|field| field.name().as_str())
                    .collect(),
                Vec::new(),
            );
            while let Some(batch) = rows.try_next().await? {
                if page.len() >= TABLE_ROWS {
                    writeln!(out, "{}", table(&header, page.drain(..)))?;
                }
                check_durations(&batch)?;
                let mut columns = batch
                    .columns()
                    .iter()
                    .map(texts)
                    .collect::<Result<Vec<_>, _>>()?;
                page.extend((0..batch.num_rows()).map(|row| {
                    columns
                        .iter_mut()
                        .map(|column| column[row].take().unwrap_or("NULL".into()))
                        .collect()
                }));
            }
            writeln!(out, "{}", table(&header, page))?;
        }
    }
    Ok(out.flush()?)
}
