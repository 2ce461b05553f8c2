//! Turns rows and text into output that people and programs can rely on.
//!
//! Two things can go wrong on the way. Arrow prints a placeholder for a value that it can't show,
//! which the `check_` functions turn into an error. And text that someone else chose can control a
//! terminal, which [`printable`] and [`without_controls`] prevent.

use std::borrow::Cow;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{JsonArray, WriterBuilder};
use arrow_schema::{ArrowError, DataType};
use serde_json::{Map, Value};

/// One row as a JSON object, with its columns in their order.
pub type Row = Map<String, Value>;

/// A JSON writer that writes nulls out, so that every row has every column.
pub fn json_writer() -> WriterBuilder {
    WriterBuilder::new().with_explicit_nulls(true)
}

/// The rows of a batch that has only an archive's own column types, each of which has a JSON form.
pub fn to_json(batch: &RecordBatch) -> Vec<Row> {
    try_to_json(batch).expect("an archive's types have JSON forms")
}

/// The rows of any batch. It fails if a value has no JSON form.
pub fn try_to_json(batch: &RecordBatch) -> Result<Vec<Row>, ArrowError> {
    let mut writer = json_writer().build::<_, JsonArray>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    let json = writer.into_inner();

    check_json(batch, &json)?;
    serde_json::from_slice(&json).map_err(|error| ArrowError::JsonError(error.to_string()))
}

/// Fails if `json`, which Arrow wrote for `batch`, has a placeholder for some value.
///
/// Arrow's JSON writer gives the text of an error in place of a value that it can't show, such as a
/// time in the year 57 million.
pub fn check_json(batch: &RecordBatch, json: &[u8]) -> Result<(), ArrowError> {
    check_durations(batch)?;
    if memchr::memmem::find(json, b"ERROR: ").is_none() {
        return Ok(());
    }

    // A real value can hold the same words, so only formatting each one again can tell.
    let options = FormatOptions::new().with_display_error(false);
    for column in batch.columns() {
        let formatter = ArrayFormatter::try_new(column, &options)?;
        for row in 0..column.len() {
            formatter.value(row).try_to_string()?;
        }
    }
    Ok(())
}

/// Fails if the batch has a duration of over 292 million years, at any depth. Arrow shows one as
/// `<invalid>`, and reports no error.
pub fn check_durations(batch: &RecordBatch) -> Result<(), ArrowError> {
    let mut unchecked = batch.columns().to_vec();
    while let Some(column) = unchecked.pop() {
        let data_type = column.data_type();
        if data_type.is_nested() || matches!(data_type, DataType::Dictionary(..)) {
            for child in column.to_data().child_data() {
                unchecked.push(make_array(child.clone()));
            }
        } else if matches!(data_type, DataType::Duration(_)) {
            check_duration_column(&column)?;
        }
    }
    Ok(())
}

fn check_duration_column(column: &ArrayRef) -> Result<(), ArrowError> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    for row in 0..column.len() {
        if formatter.value(row).to_string() == "<invalid>" {
            let message = "a duration is too long to show";
            return Err(ArrowError::CastError(message.into()));
        }
    }
    Ok(())
}

/// Whether a character can move a terminal's cursor, change its colours or reverse what follows.
fn controls_a_terminal(character: char) -> bool {
    let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || sets_direction
}

/// The text for one line of a terminal. Every control is escaped as Rust would, newlines included.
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

/// A whole output, which keeps its lines and tabs. Every other control is escaped as JSON would, so
/// JSON keeps its meaning.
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

/// Plain columns under a header, with each cell made [`printable`].
pub fn table<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header.iter().map(|name| printable(name)));

    for row in rows {
        let cells: Vec<_> = row.into_iter().map(|cell| printable(&cell)).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Array, DurationSecondArray, StringArray, TimestampSecondArray};

    use super::*;

    fn rows_of(column: impl Array + 'static) -> Result<Vec<Row>, ArrowError> {
        let batch = RecordBatch::try_from_iter([("a", Arc::new(column) as ArrayRef)])?;
        try_to_json(&batch)
    }

    #[test]
    fn a_value_that_arrow_cannot_show_is_an_error() {
        assert!(rows_of(TimestampSecondArray::from(vec![i64::MAX])).is_err());
        assert!(rows_of(DurationSecondArray::from(vec![i64::MAX])).is_err());
    }

    #[test]
    fn text_that_looks_like_arrows_placeholder_is_kept() {
        let rows = rows_of(StringArray::from(vec![Some("ERROR: x"), None])).unwrap();
        assert_eq!(rows[0]["a"], "ERROR: x");
        assert_eq!(rows[1]["a"], Value::Null);
    }

    #[test]
    fn printable_text_stays_on_its_line() {
        assert_eq!(printable("é\n\u{1b}\u{202e}"), r"é\n\u{1b}\u{202e}");
    }

    #[test]
    fn json_without_controls_means_the_same() {
        let json = "[\n\t\"a\u{9b}b\u{202e}\"]";
        let safe = without_controls(json);
        assert_eq!(safe, "[\n\t\"a\\u009bb\\u202e\"]");

        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(parse(&safe), parse(json));
    }
}
