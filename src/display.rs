//! Arrow rows for people and programs to read.

use std::borrow::Cow;

use arrow_array::{RecordBatch, make_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{JsonArray, WriterBuilder};
use arrow_schema::{ArrowError, DataType};
use serde_json::{Map, Value};

pub type Row = Map<String, Value>;

/// Nulls are written out, so that every row has every column.
pub fn json_writer() -> WriterBuilder {
    WriterBuilder::new().with_explicit_nulls(true)
}

/// For an archive's own column types, each of which has a JSON form.
pub fn to_json(batch: &RecordBatch) -> Vec<Row> {
    try_to_json(batch).expect("an archive's types have JSON forms")
}

pub fn try_to_json(batch: &RecordBatch) -> Result<Vec<Row>, ArrowError> {
    let mut writer = json_writer().build::<_, JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    let json = writer.into_inner();
    check_json(batch, &json)?;
    serde_json::from_slice(&json).map_err(|error| ArrowError::JsonError(error.to_string()))
}

/// Arrow's JSON writer gives the text of an error in place of a value that it can't show, such as a time in the year
/// 57 million. This turns that back into an error. `json` is what it wrote for `batch`.
pub fn check_json(batch: &RecordBatch, json: &[u8]) -> Result<(), ArrowError> {
    check_durations(batch)?;
    if memchr::memmem::find(json, b"ERROR: ").is_none() {
        return Ok(());
    }
    for column in batch.columns() {
        let formatter =
            ArrayFormatter::try_new(column, &FormatOptions::new().with_display_error(false))?;
        for row in 0..column.len() {
            formatter.value(row).try_to_string()?;
        }
    }
    Ok(())
}

/// Arrow shows a duration of over 292 million years as `<invalid>`, and reports no error.
pub fn check_durations(batch: &RecordBatch) -> Result<(), ArrowError> {
    let mut columns = batch.columns().to_vec();
    while let Some(column) = columns.pop() {
        if column.data_type().is_nested() || matches!(column.data_type(), DataType::Dictionary(..))
        {
            columns.extend(
                column
                    .to_data()
                    .child_data()
                    .iter()
                    .cloned()
                    .map(make_array),
            );
        } else if matches!(column.data_type(), DataType::Duration(_)) {
            let formatter = ArrayFormatter::try_new(&column, &FormatOptions::new())?;
            if (0..column.len()).any(|row| formatter.value(row).to_string() == "<invalid>") {
                return Err(ArrowError::CastError(
                    "a duration is too long to show".into(),
                ));
            }
        }
    }
    Ok(())
}

/// Whether it can move a terminal's cursor, change its colours or reverse what follows it.
fn controls_a_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text for one line of a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if controls_a_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A whole output, with its lines and tabs. Every other control is escaped as JSON would, so JSON keeps its meaning.
pub fn without_controls(text: &str) -> Cow<'_, str> {
    let must_escape =
        |character| controls_a_terminal(character) && !matches!(character, '\n' | '\t');
    if !text.contains(must_escape) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if must_escape(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

/// Plain columns under a header.
pub fn table<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header.iter().map(|name| printable(name)));
    table.add_rows(rows.into_iter().map(|row| {
        row.into_iter()
            .map(|cell| printable(&cell))
            .collect::<Vec<_>>()
    }));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
