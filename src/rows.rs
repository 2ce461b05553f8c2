//! Arrow rows for people and programs to read.

use arrow_array::RecordBatch;
use arrow_json::writer::{JsonArray, WriterBuilder};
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

pub fn try_to_json(batch: &RecordBatch) -> Result<Vec<Row>, arrow_schema::ArrowError> {
    let mut writer = json_writer().build::<_, JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    serde_json::from_slice(&writer.into_inner()).map_err(|error| arrow_schema::ArrowError::JsonError(error.to_string()))
}

/// Text that can't move a terminal's cursor, change its colours or reverse what follows it.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_unsafe(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// Plain columns under a header.
pub fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.iter().map(|name| printable(name)));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
