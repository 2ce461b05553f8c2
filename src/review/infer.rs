//! Drafts a schema from sample records, with the tightest type that fits each key.
//!
//! A [`Sample`] collects the distinct values under each key of the records that it is given. The
//! draft has a field for each key whose values fit a bounded type, and forbids the other keys,
//! which look like content.

use std::collections::BTreeSet;

use bytes::BytesMut;
use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio_util::codec::Decoder;

use crate::framing::{DecodedLine, DocumentDecoder, FrameDecoder, Framing, RawText};
use crate::policy::{FieldType, PatternDfa, StringPattern, says_content_or_secret};
use crate::time_text::{duration, timestamp};

const MAX_KEYS: usize = 256;
const MAX_DEPTH: usize = 6;
/// How many distinct values are kept for each key. More would not change its type.
const MAX_VALUES: usize = 10_000;
const MAX_ENUM_VALUES: usize = 12;
/// A longer text is taken for content, and not for a name or an identifier.
const LONGEST_NAME: usize = 256;
/// How much of a key's path goes into the name of its field.
const FIELD_NAME_CHARS: usize = 60;

/// What the records held under one key.
#[derive(Default)]
struct KeyValues {
    /// How many records had a value other than null.
    count: usize,
    /// The distinct values as JSON. A list's items count one by one.
    values: BTreeSet<String>,
    /// `None` if no value was a list.
    longest_list: Option<usize>,
}

/// The records that a schema is drafted from.
#[derive(Default)]
pub struct Sample {
    /// Top-level keys, and the values that mark a record as this schema's.
    conditions: Vec<(String, String)>,
    /// The values of those keys in the last record, with the JSON types that they had there.
    matched: IndexMap<String, Value>,
    /// By path, in the order in which they were first seen. There are at most [`MAX_KEYS`].
    keys: IndexMap<Vec<String>, KeyValues>,
    /// How many records met the conditions.
    pub records: usize,
}

/// Collecting records.
impl Sample {
    /// Starts a sample of the records that have each of these values under its top-level key.
    pub fn new(conditions: Vec<(String, String)>) -> Self {
        Self {
            conditions,
            ..Self::default()
        }
    }

    /// Takes in JSON documents, or log lines with or without a container runtime's framing.
    pub fn read(&mut self, text: &str) {
        let text = crate::text::without_bom(text);
        let first_line = text.lines().next().unwrap_or_default();
        let framing = Framing::detect(first_line.as_bytes());

        // A document may take up many lines.
        if framing == Framing::JsonLines
            && let Ok(documents) = split_documents(text)
        {
            for document in documents {
                self.add_json(document.as_bytes());
            }
        } else {
            self.add_lines(text, framing);
        }
    }

    fn add_lines(&mut self, text: &str, framing: Framing) {
        // The whole text is in memory already, so no line is too long.
        let mut decoder = FrameDecoder::new(framing, usize::MAX);
        let mut buffer = BytesMut::from(text);

        while let Ok(Some(line)) = decoder.decode_eof(&mut buffer) {
            match line {
                DecodedLine::Frame(text) if framing == Framing::Docker => {
                    self.add_json(text.as_bytes());
                }
                DecodedLine::Frame(text) => self.add_json_after_prefix(text.as_bytes()),
                DecodedLine::Unframed(line) => self.add_json_after_prefix(line.as_bytes()),
                DecodedLine::TooLong => {}
            }
        }
    }

    /// A tool such as `kubectl logs` may have put a time or a pod's name before the record.
    fn add_json_after_prefix(&mut self, line: &[u8]) {
        if let Some(brace) = memchr::memchr(b'{', line) {
            self.add_json(&line[brace..]);
        }
    }

    fn add_json(&mut self, json: &[u8]) {
        if let Ok(document) = serde_json::from_slice(json) {
            self.add_document(&document);
        }
    }

    fn add_document(&mut self, document: &Value) {
        if let Some(items) = document.as_array() {
            for item in items {
                self.add_document(item);
            }
        } else if let Some(line) = exported_line(document) {
            self.add_json(line.as_bytes());
        } else if document.is_object() && self.meets_conditions(document) {
            self.add_record(document);
        }
    }

    /// A condition's value is text from the command line, so `1` stands for both `"1"` and `1`.
    fn meets_conditions(&self, record: &Value) -> bool {
        self.conditions.iter().all(|(key, wanted)| {
            let Some(value) = record.get(key) else {
                return false;
            };
            value == wanted
                || serde_json::from_str::<Value>(wanted).is_ok_and(|json| json == *value)
        })
    }

    fn add_record(&mut self, record: &Value) {
        for (key, _) in &self.conditions {
            self.matched.insert(key.clone(), record[key].clone());
        }
        self.records += 1;
        self.add_value(&mut Vec::new(), record);
    }

    fn add_value(&mut self, path: &mut Vec<String>, value: &Value) {
        let is_content = path.last().is_some_and(|key| says_content_or_secret(key));
        if let Some(object) = value.as_object()
            && path.len() < MAX_DEPTH
            && !is_content
        {
            for (key, inner) in object {
                path.push(key.clone());
                self.add_value(path, inner);
                path.pop();
            }
            return;
        }

        let has_room = self.keys.len() < MAX_KEYS || self.keys.contains_key(path);
        if has_room && !value.is_null() {
            self.keys.entry(path.clone()).or_default().add(value);
        }
    }
}

fn split_documents(text: &str) -> std::io::Result<Vec<RawText>> {
    let mut decoder = DocumentDecoder::default();
    let mut buffer = BytesMut::from(text);
    let mut documents = Vec::new();
    while let Some(document) = decoder.decode_eof(&mut buffer)? {
        documents.push(document);
    }
    Ok(documents)
}

/// The line in a document that a log shipper or `jq` has made of one of Docker's frames. Such a
/// document may be indented or in an array, so it is no frame of a log file any more.
fn exported_line(document: &Value) -> Option<&str> {
    document.get("stream")?;
    document.get("log")?.as_str()
}

impl KeyValues {
    fn add(&mut self, value: &Value) {
        self.count += 1;
        let mut items = std::slice::from_ref(value);
        if let Some(list) = value.as_array() {
            self.longest_list = self.longest_list.max(Some(list.len()));
            items = list;
        }

        let room = MAX_VALUES.saturating_sub(self.values.len());
        self.values
            .extend(items.iter().take(room).map(Value::to_string));
    }

    fn distinct_values(&self) -> Vec<Value> {
        let values = self.values.iter();
        values
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect()
    }
}

/// Writing the draft.
impl Sample {
    /// The schema as YAML. It may use the `named` types, and holds a value from the sample only if
    /// `shows_values`.
    pub fn draft(&self, name: &str, named: &[(String, FieldType)], shows_values: bool) -> String {
        let chooser = TypeChooser::new(named, shows_values);
        let mut matched = self.matched.clone();
        let mut fields = IndexMap::new();
        let mut forbidden = Vec::new();

        for (path, seen) in &self.keys {
            let values = seen.distinct_values();
            // A top-level key that always holds the schema's name marks its records.
            if let [key] = path.as_slice()
                && (matched.contains_key(key) || values == [name])
            {
                matched.entry(key.clone()).or_insert(name.into());
                continue;
            }
            // A key that is an object in other records can't also be a field.
            if self.has_keys_under(path) {
                continue;
            }

            match chooser.choose(&path[path.len() - 1], &values, seen.count) {
                Some(field_type) => {
                    let field = field_name(path, &fields);
                    let entry = self.field_entry(&field, path, &field_type, seen);
                    fields.insert(field, entry);
                }
                None => forbidden.push(path_as_yaml(path)),
            }
        }

        let mut text = format!(
            "# A draft from {} records. \
             Give it a purpose and each field a why, and mark what is personal.\n",
            self.records
        );
        text += &format!("name: {name}\npurpose: \"\"\nmatch: {}\n", json!(matched));
        text += "fields:\n";
        for (field, entry) in &fields {
            text += &format!("  {field}: {entry}\n");
        }
        text += &format!("forbid: [{}]\n", forbidden.join(", "));
        text
    }

    fn has_keys_under(&self, path: &[String]) -> bool {
        let mut others = self.keys.keys();
        others.any(|other| other.len() > path.len() && other.starts_with(path))
    }

    /// What follows a field's name in the draft.
    fn field_entry(
        &self,
        field: &str,
        path: &[String],
        field_type: &str,
        seen: &KeyValues,
    ) -> String {
        let mut options = Vec::new();
        if *path != [field] {
            options.push(format!("from: {}", path_as_yaml(path)));
        }
        options.push(field_type.to_owned());
        if let Some(longest) = seen.longest_list {
            let max_items = (2 * longest).next_power_of_two().clamp(4, 256);
            options.push(format!("list: {{max_items: {max_items}}}"));
        }

        let options = options.join(", ");
        format!(
            "{{{options}, why: \"\"}}  # in {} of {}",
            seen.count, self.records
        )
    }
}

fn path_as_yaml(path: &[String]) -> String {
    match path {
        [key] => json!(key).to_string(),
        _ => json!(path).to_string(),
    }
}

/// A valid name for the field at `path`, which differs from those of `fields` in more than case.
fn field_name(path: &[String], fields: &IndexMap<String, String>) -> String {
    let mut name: String = path
        .join("_")
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .take(FIELD_NAME_CHARS)
        .collect();

    let is_usable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !name.starts_with("sink_")
            && !fields.keys().any(|other| other.eq_ignore_ascii_case(name))
    };
    while !is_usable(&name) {
        name.insert_str(0, "x_");
    }
    name
}

/// Picks the tightest type that fits a key's values. Types are given as YAML, with their options.
struct TypeChooser<'a> {
    /// The string types that have names.
    named: Vec<(&'a str, StringPattern)>,
    shows_values: bool,
}

impl<'a> TypeChooser<'a> {
    fn new(named_types: &'a [(String, FieldType)], shows_values: bool) -> Self {
        let mut named = Vec::new();
        for (name, field_type) in named_types {
            if let Some(pattern) = StringPattern::of(field_type) {
                named.push((name.as_str(), pattern));
            }
        }
        Self {
            named,
            shows_values,
        }
    }

    /// The type for a key that `count` records have, or `None` for what looks like content.
    fn choose(&self, key: &str, values: &[Value], count: usize) -> Option<String> {
        if !values.iter().all(Value::is_string) {
            return non_string_type(values).map(str::to_owned);
        }
        let texts = values.iter().filter_map(Value::as_str);
        let texts: Vec<&str> = texts.filter(|text| !text.is_empty()).collect();

        if let Some(field_type) = formatted_type(&texts) {
            return Some(field_type.to_owned());
        }
        if says_content_or_secret(key) || texts.iter().any(|text| looks_like_content(text)) {
            return None;
        }

        let has_few_values = (1..=MAX_ENUM_VALUES).contains(&texts.len());
        let do_values_repeat = count >= 3 * texts.len();
        if self.shows_values && has_few_values && do_values_repeat {
            return Some(format!("type: enum, values: {}", json!(texts)));
        }
        match self.tightest_named_type(&texts) {
            Some(name) => Some(format!("type: {name}")),
            None => Some(pattern_type(&texts)),
        }
    }

    fn tightest_named_type(&self, texts: &[&str]) -> Option<&'a str> {
        let named = self.named.iter();
        let fitting = named.filter(|(_, pattern)| all_fit(texts, pattern) && is_telling(pattern));
        let (name, _) = fitting.min_by_key(|(_, pattern)| pattern.max_len)?;
        Some(name)
    }
}

fn non_string_type(values: &[Value]) -> Option<&'static str> {
    let is_count = |value: &Value| value.as_i64().is_some_and(|number| number >= 0);
    if values.iter().all(Value::is_boolean) {
        Some("type: bool")
    } else if values.iter().all(is_count) {
        Some("type: int, min: 0")
    } else if values.iter().all(Value::is_i64) {
        Some("type: int")
    } else if values.iter().all(Value::is_number) {
        Some("type: float")
    } else {
        None
    }
}

/// The type of texts that all have one fixed format. Those are no content, whatever their key.
fn formatted_type(texts: &[&str]) -> Option<&'static str> {
    if texts.is_empty() {
        return None;
    }
    for (yaml, field_type) in [
        ("type: uuid", FieldType::Uuid),
        ("type: sha256", FieldType::Sha256),
        ("type: ip", FieldType::Ip),
    ] {
        if StringPattern::of(&field_type).is_some_and(|pattern| all_fit(texts, &pattern)) {
            return Some(yaml);
        }
    }

    let is_integer = |text: &&str| {
        text.parse::<i64>()
            .is_ok_and(|int| int.to_string() == *text)
    };
    if texts
        .iter()
        .all(|text| timestamp(text.as_bytes()).is_some())
    {
        Some("type: timestamp")
    } else if texts.iter().all(is_integer) {
        Some("type: int, quoted: true")
    } else if texts.iter().all(|text| duration(text.as_bytes()).is_some()) {
        Some("type: duration, unit: ns")
    } else {
        None
    }
}

fn looks_like_content(text: &str) -> bool {
    text.len() > LONGEST_NAME || !text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Whether there are texts, and the pattern admits them all.
fn all_fit(texts: &[&str], pattern: &StringPattern) -> bool {
    let Some(dfa) = PatternDfa::of(pattern) else {
        return false;
    };
    !texts.is_empty() && texts.iter().all(|text| dfa.admits(text.as_bytes()))
}

/// A named pattern that a plain word fits says little, and its name would mislead.
fn is_telling(pattern: &StringPattern) -> bool {
    let Some(dfa) = PatternDfa::of(pattern) else {
        return false;
    };
    let words = ["word", "WORD", "Word"];
    !words.iter().any(|word| dfa.admits(word.as_bytes()))
}

/// A pattern of the kinds of character that the texts have.
fn pattern_type(texts: &[&str]) -> String {
    let characters = texts.iter().flat_map(|text| text.chars());
    let classes: BTreeSet<String> = characters.map(character_class).collect();
    let class = if classes.is_empty() {
        "a-z".to_owned()
    } else {
        classes.into_iter().collect()
    };

    let longest = texts.iter().map(|text| text.len()).max().unwrap_or(0);
    let max_len = longest.next_power_of_two().max(16);
    let pattern = json!(format!("[{class}]+"));
    format!("type: pattern, pattern: {pattern}, max_len: {max_len}")
}

fn character_class(character: char) -> String {
    match character {
        'a'..='z' => "a-z".to_owned(),
        'A'..='Z' => "A-Z".to_owned(),
        '0'..='9' => "0-9".to_owned(),
        _ => regex_syntax::escape(&character.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft_from(text: &str) -> String {
        let mut sample = Sample::new(Vec::new());
        sample.read(text);
        sample.draft("shop.refund.v1", &[], false)
    }

    #[test]
    fn a_record_gives_the_same_draft_however_it_is_wrapped() {
        let record = r#"{"cents":5,"note":"two words"}"#;
        let expected = draft_from(record);
        assert!(expected.contains("  cents: {type: int, min: 0, why: \"\"}  # in 1 of 1\n"));
        assert!(expected.ends_with("forbid: [\"note\"]\n"));

        let docker = json!({"log": format!("{record}\n"), "stream": "stdout"});
        for text in [
            format!("starting\r\n{record}\r\n"),
            format!("[pod/api] {record}"),
            format!("2027-01-01T07:18:48Z stdout F {record}\ntorn"),
            format!("{docker}\ntorn"),
            format!("torn\n{docker}"),
            format!("[{docker:#}]"),
        ] {
            assert_eq!(draft_from(&text), expected, "{text}");
        }
    }
}
