//! Drafts a schema from sample records, with the tightest type that fits each key.
//!
//! The sample is read once, and nothing that is kept of it grows with its size.
//!
//! | File | Job |
//! |-|-|
//! | This one | Cuts the sample into lines, and sorts the records by their format |
//! | `line_format` | Recognises the format of a line |
//! | `prefix` | Drafts the pattern for what comes before a record |
//! | `keys` | Collects a record's keys, through objects, lists and encoded strings |
//! | `values` | Sums up the values of one key |
//! | `choice` | Decides what becomes of a key, and says why |
//! | `hints` | What a key's name suggests |
//! | `draft` | Writes the YAML |

mod choice;
mod draft;
mod hints;
mod keys;
mod line_format;
mod prefix;
mod values;

use std::io::Read;

use indexmap::IndexMap;
use serde::de::IgnoredAny;

use self::draft::Draft;
use self::keys::{KeyCollector, SeenKey};
use self::line_format::{LineFormat, LineFormats};
use crate::admit::sample::{SampleKind, SampleMember, SampleValue};
use crate::framing::{DecodedLine, DocumentDecoder, DocumentError, FrameDecoder, Framing, Input};
use crate::policy::FieldType;
use crate::text::bytes_without_bom;

/// The highest `max_line`. No agent could admit a longer record.
const LONGEST_RECORD: usize = 16 << 20;
/// Lines of further formats are left out.
const MAX_LINE_FORMATS: usize = 32;

/// What exports call the list of their records.
const LISTS_OF_RECORDS: &[&str] = &[
    "entries", "events", "items", "logs", "records", "results", "value",
];

/// Why a sample gives no draft.
#[derive(Debug, thiserror::Error)]
pub enum NoDraft {
    #[error(
        "no line of the sample has a format that is recognised: JSON, key=value pairs, CSV or the \
         Common Log Format. Indented JSON must have no other lines around it, and any other format \
         needs a pattern under `parse`"
    )]
    NoRecords,
    #[error("none of the sample's {0} records meets --where; check its keys and values")]
    NoMatch(usize),
    #[error(
        "the sample is CSV with no header; add a line that names each column, a time among them"
    )]
    NoHeader,
    #[error(
        "the sample's records have no key that can be kept; each looks like content or a secret"
    )]
    NoFields,
}

/// The records that a schema is drafted from.
pub struct Sample {
    /// Top-level keys, and the values that mark a record as this schema's.
    conditions: Vec<(String, String)>,
    line_formats: LineFormats,
    collector: KeyCollector,
    /// The draft is made from the format that has the most records.
    by_format: IndexMap<LineFormat, SeenRecords>,
    /// How many lines or documents were read, whether or not they were records.
    items: usize,
    /// How many records did not meet the conditions.
    unmatched: usize,
}

/// The records of one format.
#[derive(Default)]
struct SeenRecords {
    root: SeenKey,
    count: usize,
    /// How many keys are under `root`, at any depth.
    keys: usize,
    /// The conditions' values in the last record, with the JSON types that they had there.
    matched: IndexMap<String, serde_json::Value>,
}

impl Sample {
    /// Starts a sample of the records that have each of these values under its top-level key. The
    /// draft may use the `named` types.
    pub fn new(conditions: Vec<(String, String)>, named: Vec<(String, FieldType)>) -> Self {
        Self {
            conditions,
            line_formats: LineFormats::new(),
            collector: KeyCollector::new(named),
            by_format: IndexMap::new(),
            items: 0,
            unmatched: 0,
        }
    }

    /// Takes in JSON documents, or log lines with or without a container runtime's framing. Either
    /// may be gzipped.
    pub fn read(&mut self, reader: impl Read) -> Result<(), DocumentError> {
        let mut input = Input::open(reader)?;
        let start = bytes_without_bom(input.start());
        let first_line = input.first_line();
        let framing = Framing::detect(first_line);

        if framing == Framing::JsonLines && starts_with_long_document(start, first_line) {
            let mut decoder = DocumentDecoder::new(Vec::new(), LONGEST_RECORD);
            while let Some(record) = input.next_item(&mut decoder)? {
                if let Some(text) = record.text {
                    self.add_line(text.as_bytes());
                }
            }
            return Ok(());
        }

        let mut decoder = FrameDecoder::new(framing, LONGEST_RECORD);
        while let Some(line) = input.next_item(&mut decoder)? {
            if let DecodedLine::Frame(text) | DecodedLine::Unframed(text) = line {
                self.add_line(text.as_bytes());
            }
        }
        Ok(())
    }

    /// The schema as YAML. It holds a value from the sample only if `shows_values`.
    pub fn draft(&self, name: &str, shows_values: bool) -> Result<String, NoDraft> {
        // Of several with as many records, the first is taken.
        let formats = self.by_format.iter().rev();
        let (format, records) =
            formats
                .max_by_key(|(_, records)| records.count)
                .ok_or(match self.unmatched {
                    0 => NoDraft::NoRecords,
                    count => NoDraft::NoMatch(count),
                })?;

        let mut draft = Draft::new(name, format, records, self.collector.types(), shows_values);
        draft.add_keys_of(&records.root);
        let mut yaml = draft.to_yaml(self.items - records.count)?;
        if self.collector.has_secret_key {
            yaml += "# The sample has keys that look like secrets. They are left out, and count as unknown.\n";
        }
        Ok(yaml)
    }

    fn add_line(&mut self, line: &[u8]) {
        let line = line_format::without_kubectl_prefix(bytes_without_bom(line).trim_ascii_end());
        if let Some(value) = SampleValue::of_json(line) {
            match value.kind() {
                SampleKind::List(items) => {
                    for item in items {
                        self.add_document(item);
                    }
                }
                _ => self.add_document(value),
            }
        } else if !line.is_empty() {
            self.items += 1;
            if let Some((format, members)) = self.line_formats.recognise(line) {
                self.add_record(format, &members);
            }
        }
    }

    fn add_document(&mut self, document: SampleValue<'_>) {
        let members = document.members();
        if let Some(line) = members.as_deref().and_then(exported_line) {
            self.add_line(&line);
            return;
        }

        if let Some((key, records)) = members.as_deref().and_then(wrapped_records) {
            for record in records {
                let format = LineFormat {
                    records_key: Some(key.to_owned()),
                    ..LineFormat::JSON
                };
                self.items += 1;
                self.add_record(format, &record.members().unwrap_or_default());
            }
            return;
        }

        self.items += 1;
        if let Some(members) = members {
            self.add_record(LineFormat::JSON, &members);
        }
    }

    fn add_record(&mut self, format: LineFormat, members: &[SampleMember<'_>]) {
        let mut matched = IndexMap::new();
        for (key, wanted) in &self.conditions {
            let Some(value) = value_of(key, members).and_then(|value| as_condition(value, wanted))
            else {
                self.unmatched += 1;
                return;
            };
            matched.insert(key.clone(), value);
        }

        let has_room = self.by_format.len() < MAX_LINE_FORMATS || format == LineFormat::JSON;
        if !has_room && !self.by_format.contains_key(&format) {
            return;
        }
        let records = self.by_format.entry(format).or_default();
        records.count += 1;
        records.matched = matched;
        self.collector
            .add_record(&mut records.root, members, &mut records.keys);
    }
}

/// Whether the input starts with a JSON value that is longer than its first line, or than `start`.
fn starts_with_long_document(start: &[u8], first_line: &[u8]) -> bool {
    if !matches!(start.trim_ascii_start(), [b'{' | b'[', ..])
        || SampleValue::of_json(first_line).is_some()
    {
        return false;
    }
    let mut values = serde_json::Deserializer::from_slice(start).into_iter::<IgnoredAny>();
    values
        .find_map(Result::err)
        .is_none_or(|error| error.is_eof())
}

fn value_of<'a>(key: &str, members: &[SampleMember<'a>]) -> Option<SampleValue<'a>> {
    let (_, value) = members.iter().find(|(name, _)| name == key)?;
    Some(*value)
}

/// The key and the records of a document that is like `{"Records": [...]}`.
fn wrapped_records<'a, 'b>(
    members: &'b [SampleMember<'a>],
) -> Option<(&'b str, Vec<SampleValue<'a>>)> {
    let [(key, list)] = members else {
        return None;
    };
    let SampleKind::List(items) = list.kind() else {
        return None;
    };
    if !LISTS_OF_RECORDS.contains(&key.to_lowercase().as_str()) {
        return None;
    }

    let records: Vec<_> = items.collect();
    let is_object = |record: &SampleValue<'_>| matches!(record.kind(), SampleKind::Object);
    records.iter().all(is_object).then_some((key, records))
}

/// The line in a document that a log shipper or `jq` has made of one of Docker's frames. Such a
/// document may be indented or in an array, so it is no frame of a log file any more.
fn exported_line(members: &[SampleMember<'_>]) -> Option<Vec<u8>> {
    value_of("stream", members)?;
    match value_of("log", members)?.kind() {
        SampleKind::String(line) => Some(line.into_owned()),
        _ => None,
    }
}

/// The value for `match`, if it is the wanted one. That is text from the command line, so `1`
/// stands for both `"1"` and `1`.
fn as_condition(value: SampleValue<'_>, wanted: &str) -> Option<serde_json::Value> {
    match value.kind() {
        SampleKind::String(text) | SampleKind::Text(text) if *text == *wanted.as_bytes() => {
            Some(wanted.into())
        }
        SampleKind::Literal(text) if text == wanted.as_bytes() => wanted.parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The draft, without the comment at its top.
    fn draft_from(text: &str) -> String {
        let mut sample = Sample::new(Vec::new(), Vec::new());
        sample.read(text.as_bytes()).unwrap();
        let draft = sample.draft("shop.refund.v1", false).unwrap();
        draft[draft.find("\nname:").unwrap()..].to_owned()
    }

    #[test]
    fn a_record_gives_the_same_draft_however_it_is_wrapped() {
        let record = r#"{"cents":5,"note":"two words"}"#;
        let expected = draft_from(record);
        assert!(expected.contains("  cents: {type: int, min: 0, why: \"\"}  # in 1 of 1: "));
        assert!(expected.contains("forbid:\n  - \"note\"  # in 1 of 1: "));

        let (start, end) = record.split_at(12);
        let docker = json!({"log": format!("{record}\n"), "stream": "stdout"});
        for text in [
            format!("starting\r\n{record}\r\n"),
            format!("[pod/api] {record}"),
            format!("2027-01-01T07:18:48Z stdout F {record}\ntorn"),
            format!("2027-01-01T07:18:48Z stdout P {start}\n2027-01-01T07:18:48Z stdout F {end}"),
            format!("{docker}\ntorn"),
            format!("torn\n{docker}"),
            format!("{{\"torn\n{record}"),
            format!("[{docker:#}]"),
        ] {
            assert_eq!(draft_from(&text), expected, "{text}");
        }
    }
}
