//! The texts that the prefilter searches for, which are called needles.
//!
//! A JSON line is a record or a rejection only if it has a schema's marker, or meets the most
//! telling condition of its `match`. Either way it holds a key or a value that the policy spells
//! out, and that text is the needle. JSON may write any character as an escape, so an escape for
//! any character of a needle is a hit too. For a line in a text format, the needles are what the
//! format `contains`, and what the same condition's trace must hold. A schema with no usable needle
//! turns the search off for its gate.
//!
//! A hit admits nothing. It only sends the line to the judge.

use atoi::FromRadix16;
use memchr::memmem::Finder;

use crate::policy::{
    Condition, ConditionTest, Escapes, KeyPath, Parsing, Scalar, Schema, TextFormat,
};

/// A slash is the only character of a needle that also has a short escape.
const ESCAPED_SLASH: &str = r"\/";

/// How the text that is searched was written.
#[derive(Clone, Copy)]
pub enum Quoting {
    /// It is the line as the emitter printed it.
    AsPrinted,
    /// The line is inside a JSON string, so its own quotes are escaped.
    InJsonString,
}

/// The needles of one gate.
pub struct Needles {
    /// `None` if any line may be a record.
    texts: Option<NeedleTexts>,
    /// Finds the start of an escape that may be one of `escaped_units`.
    escape_start: Finder<'static>,
    /// The UTF-16 units whose `\u` escapes are hits, in ascending order.
    escaped_units: Vec<u16>,
}

struct NeedleTexts {
    with_quotes: Vec<Finder<'static>>,
    /// The longest part of each that a second round of JSON encoding would leave as it is.
    without_quotes: Vec<Finder<'static>>,
}

impl Needles {
    /// The needles for a gate that admits these schemas.
    pub fn new<'a>(schemas: impl Iterator<Item = &'a Schema>) -> Self {
        let texts = needles_of_gate(schemas);
        let escaped_units = units_of(texts.as_deref().unwrap_or_default());

        // A longer start is found less often.
        let all_are_latin_1 = escaped_units.iter().all(|unit| *unit < 0x100);
        let escape_start = if all_are_latin_1 { r"\u00" } else { r"\u" };

        Self {
            texts: texts.as_deref().map(NeedleTexts::new),
            escape_start: Finder::new(escape_start),
            escaped_units,
        }
    }

    /// A finder for each needle, or `None` if any line may be a record.
    #[inline]
    pub fn finders(&self, quoting: Quoting) -> Option<&[Finder<'static>]> {
        let texts = self.texts.as_ref()?;
        match quoting {
            Quoting::AsPrinted => Some(&texts.with_quotes),
            Quoting::InJsonString => Some(&texts.without_quotes),
        }
    }

    /// Whether the line holds a needle, or an escape that may be a part of one.
    #[inline]
    pub fn any_in(&self, line: &[u8], quoting: Quoting) -> bool {
        let Some(finders) = self.finders(quoting) else {
            return true;
        };
        finders.iter().any(|finder| finder.find(line).is_some()) || self.find_escape(line).is_some()
    }

    /// The offset of the first escape that may be a part of a needle.
    pub fn find_escape(&self, bytes: &[u8]) -> Option<usize> {
        // Many logs have no escape at all, and one byte is quicker to rule out than two.
        let first_backslash = memchr::memchr(b'\\', bytes)?;
        self.escape_start
            .find_iter(&bytes[first_backslash..])
            .map(|at| first_backslash + at)
            .find(|at| self.escapes_needle_unit(bytes, *at))
    }

    /// Whether the `\uXXXX` at this offset stands for one of `escaped_units`.
    #[inline]
    fn escapes_needle_unit(&self, bytes: &[u8], at: usize) -> bool {
        let Some(digits) = bytes.get(at + 2..at + 6) else {
            return false;
        };
        let (unit, _) = u16::from_radix_16(digits);
        self.escaped_units.binary_search(&unit).is_ok()
    }
}

impl NeedleTexts {
    fn new(texts: &[String]) -> Self {
        let finder = |text: &str| Finder::new(text).into_owned();
        let unquoted = texts.iter().map(|text| longest_plain_part(text));
        Self {
            with_quotes: texts.iter().map(|text| finder(text)).collect(),
            without_quotes: unquoted.map(finder).collect(),
        }
    }
}

fn longest_plain_part(text: &str) -> &str {
    if text == ESCAPED_SLASH {
        return text;
    }
    let parts = text.split(needs_escape);
    parts.max_by_key(|part| part.len()).unwrap_or_default()
}

fn needs_escape(character: char) -> bool {
    character < ' ' || character == '"' || character == '\\'
}

/// The units whose escapes may hide one of `texts`, in ascending order.
fn units_of(texts: &[String]) -> Vec<u16> {
    let mut units: Vec<_> = texts.iter().flat_map(|text| text.encode_utf16()).collect();
    // A needle's quotes are those around a string, which an emitter can't write as escapes.
    units.retain(|unit| *unit != u16::from(b'"'));
    // Inside a JSON string, the backslash of an escape may itself be written as an escape.
    units.push(b'\\'.into());
    units.sort_unstable();
    units
}

/// Returns `None` if any of the schemas has no needles.
fn needles_of_gate<'a>(schemas: impl Iterator<Item = &'a Schema>) -> Option<Vec<String>> {
    let mut texts = Vec::new();
    for schema in schemas {
        texts.extend(needles_of_schema(schema)?);
    }

    if texts.iter().any(|text| text.contains('/')) {
        texts.push(ESCAPED_SLASH.to_owned());
    }
    texts.sort();
    texts.dedup();

    // A search for the shorter text finds the longer too.
    let all = texts.clone();
    texts.retain(|text| {
        !all.iter()
            .any(|other| other != text && text.contains(other))
    });
    Some(texts)
}

/// Texts of which every line that the schema admits or rejects holds at least one.
fn needles_of_schema(schema: &Schema) -> Option<Vec<String>> {
    let mut texts = Vec::new();
    for parsing in schema.parsings_of(&KeyPath::default()) {
        match parsing.format {
            TextFormat::Json => texts.extend(needles_of_json(schema)?),
            _ => texts.extend(needles_of_text(parsing, schema)?),
        }
    }
    Some(texts)
}

/// A line in a text format is a record or a rejection only if it has what the format `contains`, or
/// the most telling condition holds or is traced in it.
fn needles_of_text(parsing: &Parsing, schema: &Schema) -> Option<Vec<String>> {
    let contains = parsing.contains.clone().map(|text| vec![text]);
    let Some(telling) = telling_condition(schema) else {
        return contains;
    };
    if telling.test == ConditionTest::Absent {
        return contains;
    }

    let key = &telling.key.0[0];
    let is_marker = schema.marker.is_some();
    let is_traced_by_value = !is_marker && telling.key.0.len() == 1;
    let values = spelt_values(&telling.test).filter(|_| is_traced_by_value);

    let needles = match (&parsing.format, values) {
        // A query string can have an escape for any character.
        (TextFormat::Pairs { escapes, .. }, _) if *escapes == Escapes::Url => {
            vec![key.clone(), "%".into(), "+".into()]
        }
        (TextFormat::Pairs { .. }, Some(values)) => [values, vec![r"\x".into()]].concat(),
        (TextFormat::Pairs { .. }, None) => vec![key.clone()],
        (TextFormat::Csv { .. }, Some(values)) => values,
        (TextFormat::Csv { .. }, None) if is_traced_by_value => return None,
        _ => return contains,
    };
    Some([needles, contains.unwrap_or_default()].concat())
}

/// The strings that a test asks for, if no text format needs an escape to write them.
fn spelt_values(test: &ConditionTest) -> Option<Vec<String>> {
    let plain = |text: &String| {
        let is_plain = !text.is_empty() && !text.contains(needs_escape) && !text.contains('\'');
        is_plain.then(|| text.clone())
    };
    match test {
        ConditionTest::Prefix(prefix) => Some(vec![plain(prefix)?]),
        ConditionTest::OneOf(values) => values
            .iter()
            .map(|value| match value {
                Scalar::Text(text) => plain(text),
                Scalar::Bool(_) | Scalar::Int(_) => None,
            })
            .collect(),
        ConditionTest::Present | ConditionTest::Absent => None,
    }
}

fn needles_of_json(schema: &Schema) -> Option<Vec<String>> {
    let Some(marker) = &schema.marker else {
        return needles_of_condition(telling_condition(schema)?, schema);
    };

    // Of a nested marker, a torn line may have only the outermost key left, and one line of a
    // record that is spread over several only the innermost.
    let keys = schema.path_in_line(marker).0;
    Some(vec![
        whole_string(keys.first()?)?,
        whole_string(keys.last()?)?,
    ])
}

/// The condition that best tells the schema's records from other lines.
///
/// That is the marker's. Without one, a record meets every condition, so any will do. Longer texts
/// are rarer, and a key that only holds a parsed string says least.
pub fn telling_condition(schema: &Schema) -> Option<&Condition> {
    let mut conditions = schema.conditions.iter();
    if let Some(marker) = &schema.marker {
        return conditions.find(|condition| condition.key == *marker);
    }

    conditions.max_by_key(|condition| {
        let needles = needles_of_condition(condition, schema)?;
        let is_in_line = schema.path_in_line(&condition.key) == condition.key;
        Some((is_in_line, needles.iter().map(String::len).min()))
    })
}

/// The condition's values if they can be searched for, and its key if not.
fn needles_of_condition(condition: &Condition, schema: &Schema) -> Option<Vec<String>> {
    let key = schema.path_in_line(&condition.key);
    let values = match &condition.test {
        ConditionTest::Absent => return None,
        _ if key != condition.key => None,
        ConditionTest::OneOf(values) => values.iter().map(needle_of_value).collect(),
        ConditionTest::Prefix(prefix) => start_of_string(prefix).map(|text| vec![text]),
        ConditionTest::Present => None,
    };
    values.or_else(|| Some(vec![whole_string(key.0.last()?)?]))
}

fn needle_of_value(value: &Scalar) -> Option<String> {
    match value {
        Scalar::Text(text) => whole_string(text),
        Scalar::Bool(_) | Scalar::Int(_) => None,
    }
}

fn whole_string(text: &str) -> Option<String> {
    Some(start_of_string(text)? + "\"")
}

/// An opening quote and `text`, or `None` if JSON can't write `text` without an escape.
fn start_of_string(text: &str) -> Option<String> {
    if text.contains(needs_escape) {
        return None;
    }
    Some(format!("\"{text}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::schema;

    fn is_hit(schema: &Schema, line: &str, quoting: Quoting) -> bool {
        Needles::new([schema].into_iter()).any_in(line.as_bytes(), quoting)
    }

    #[test]
    fn a_marker_is_found_however_it_is_spelt() {
        let printed = |line| is_hit(&schema(), line, Quoting::AsPrinted);
        assert!(printed(r#"{"audit":1}"#));
        assert!(printed(r#"{"\u0061udit":1}"#));
        assert!(!printed(r#"{"msg":"audit \u003c"}"#));

        let quoted = |line| is_hit(&schema(), line, Quoting::InJsonString);
        assert!(quoted(r#"{\"audit\":1}"#));
        assert!(quoted(r#"{\"\u005cu0061udit\":1}"#));
        assert!(!quoted(r#"{\"msg\":1}"#));
    }

    #[test]
    fn without_a_marker_a_matched_value_is_the_needle() {
        let mut schema = schema();
        schema.marker = None;
        assert_eq!(needles_of_schema(&schema).unwrap(), [r#""shop.v1""#]);

        schema.conditions[0].test = ConditionTest::Prefix("a/b".into());
        assert!(is_hit(&schema, r#"{"audit":"a\/bc"}"#, Quoting::AsPrinted));

        schema.conditions[0].test = ConditionTest::Prefix("a\tb".into());
        assert_eq!(needles_of_schema(&schema).unwrap(), [r#""audit""#]);

        schema.conditions.clear();
        assert!(is_hit(&schema, "anything", Quoting::AsPrinted));
    }
}
