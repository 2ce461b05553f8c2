//! Drafts a schema from sample records, with the tightest type that fits each key.

use std::collections::BTreeSet;
use std::fmt::Write;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::admit::{duration, timestamp};
use crate::policy::{FieldType, PatternDfa, StringPattern, says_content_or_secret};

const MAX_KEYS: usize = 256;
const MAX_DEPTH: usize = 6;
/// Distinct values kept for each key. More would not change its type.
const MAX_VALUES: usize = 10_000;
const MAX_ENUM: usize = 12;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
struct Seen {
    count: usize,
    /// As JSON.
    values: BTreeSet<String>,
    longest_list: Option<usize>,
}

#[derive(Default)]
pub struct Sample {
    /// Top-level keys, and the values that mark a record as this schema's.
    conditions: Vec<(String, String)>,
    matched: IndexMap<String, Value>,
    keys: IndexMap<Vec<String>, Seen>,
    pub records: usize,
}

impl Sample {
    pub fn new(conditions: Vec<(String, String)>) -> Self {
        Self {
            conditions,
            ..Self::default()
        }
    }

    /// JSON documents, or log lines with or without a container runtime's framing.
    pub fn read(&mut self, text: &str) {
        let text = crate::text::without_bom(text);
        match serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<Vec<Value>, _>>()
        {
            Ok(documents) => documents.iter().for_each(|document| self.add(document)),
            Err(_) => text
                .lines()
                .filter_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok())
                .for_each(|record| self.add(&record)),
        }
    }

    fn add(&mut self, record: &Value) {
        let is = |key: &str, wanted: &str| {
            record.get(key).is_some_and(|value| {
                value == wanted || serde_json::from_str::<Value>(wanted).is_ok_and(|w| w == *value)
            })
        };
        match record {
            Value::Array(records) => records.iter().for_each(|record| self.add(record)),
            Value::Object(docker)
                if docker.contains_key("stream")
                    && docker.get("log").is_some_and(Value::is_string) =>
            {
                docker["log"]
                    .as_str()
                    .and_then(|line| serde_json::from_str(line).ok())
                    .into_iter()
                    .for_each(|record| self.add(&record));
            }
            Value::Object(_) if self.conditions.iter().all(|(key, wanted)| is(key, wanted)) => {
                self.matched = self
                    .conditions
                    .iter()
                    .map(|(key, _)| (key.clone(), record[key].clone()))
                    .collect();
                self.records += 1;
                self.note(&mut Vec::new(), record);
            }
            _ => {}
        }
    }

    fn note(&mut self, path: &mut Vec<String>, value: &Value) {
        let is_content = path.last().is_some_and(|key| says_content_or_secret(key));
        if let Some(object) = value
            .as_object()
            .filter(|_| path.len() < MAX_DEPTH && !is_content)
        {
            for (key, value) in object {
                path.push(key.clone());
                self.note(path, value);
                path.pop();
            }
        } else if !value.is_null() && (self.keys.len() < MAX_KEYS || self.keys.contains_key(path)) {
            let seen = self.keys.entry(path.clone()).or_default();
            seen.count += 1;
            seen.longest_list = seen.longest_list.max(value.as_array().map(Vec::len));
            let items = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            seen.values.extend(
                items
                    .iter()
                    .take(MAX_VALUES.saturating_sub(seen.values.len()))
                    .map(Value::to_string),
            );
        }
    }

    /// The schema as YAML. It holds a value from the sample only if `shows_values`.
    pub fn draft(&self, name: &str, named: &[(String, FieldType)], shows_values: bool) -> String {
        let named: Vec<_> = named
            .iter()
            .filter_map(|(name, kind)| Some((name, StringPattern::of(kind)?)))
            .collect();
        let (mut fields, mut forbidden, mut matched) =
            (IndexMap::new(), Vec::new(), self.matched.clone());
        for (path, seen) in &self.keys {
            let values: Vec<Value> = seen
                .values
                .iter()
                .filter_map(|value| serde_json::from_str(value).ok())
                .collect();
            if path.len() == 1 && (matched.contains_key(&path[0]) || values == [name]) {
                matched.entry(path[0].clone()).or_insert(name.into());
                continue;
            }
            // A key that is an object in other records can't also be a field.
            let is_parent = self
                .keys
                .keys()
                .any(|other| other.len() > path.len() && other.starts_with(path));
            let key = if path.len() == 1 {
                json!(path[0])
            } else {
                json!(path)
            };
            let Some(mut entry) = kind(
                &path[path.len() - 1],
                &values,
                seen.count,
                &named,
                shows_values,
            ) else {
                forbidden.extend((!is_parent).then(|| key.to_string()));
                continue;
            };
            let mut column: String = path
                .join("_")
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                .take(60)
                .collect();
            while fields
                .keys()
                .any(|other: &String| other.eq_ignore_ascii_case(&column))
                || !column.starts_with(|c: char| c.is_ascii_alphabetic())
                || column.starts_with("sink_")
            {
                column.insert_str(0, "x_");
            }
            entry += &seen
                .longest_list
                .map(|most| {
                    format!(
                        ", list: {{max_items: {}}}",
                        (2 * most).next_power_of_two().clamp(4, 256)
                    )
                })
                .unwrap_or_default();
            let from = if *path == [column.as_str()] {
                String::new()
            } else {
                format!("from: {key}, ")
            };
            fields.extend((!is_parent).then(|| {
                (
                    column,
                    format!(
                        "{{{from}{entry}, why: \"\"}}  # in {} of {}",
                        seen.count, self.records
                    ),
                )
            }));
        }
        let mut text = format!(
            "# A draft from {} records. Give it a purpose and each field a why, and mark what is personal.\n",
            self.records
        );
        let _ = write!(
            text,
            "name: {name}\npurpose: \"\"\nmatch: {}\nfields:\n",
            json!(matched)
        );
        fields
            .iter()
            .for_each(|(column, entry)| _ = writeln!(text, "  {column}: {entry}"));
        text + &format!("forbid: [{}]\n", forbidden.join(", "))
    }
}

/// A field's type and options, or `None` for what looks like content.
fn kind(
    key: &str,
    values: &[Value],
    count: usize,
    named: &[(&String, StringPattern)],
    shows_values: bool,
) -> Option<String> {
    let texts: Option<Vec<_>> = values.iter().map(Value::as_str).collect();
    let Some(mut texts) = texts else {
        return match values {
            _ if values.iter().all(Value::is_boolean) => Some("type: bool".into()),
            _ if values
                .iter()
                .all(|value| value.as_i64().is_some_and(|n| n >= 0)) =>
            {
                Some("type: int, min: 0".into())
            }
            _ if values.iter().all(Value::is_i64) => Some("type: int".into()),
            _ => values
                .iter()
                .all(Value::is_number)
                .then(|| "type: float".into()),
        };
    };
    texts.retain(|text| !text.is_empty());
    let all =
        |test: &dyn Fn(&str) -> bool| !texts.is_empty() && texts.iter().all(|text| test(text));
    let fits = |shape: &StringPattern| {
        PatternDfa::of(shape).is_some_and(|language| all(&|text| language.admits(text.as_bytes())))
    };
    let formats = [
        ("uuid", FieldType::Uuid),
        ("sha256", FieldType::Sha256),
        ("ip", FieldType::Ip),
    ];
    if let Some((name, _)) = formats
        .iter()
        .find(|(_, kind)| StringPattern::of(kind).is_some_and(|shape| fits(&shape)))
    {
        return Some(format!("type: {name}"));
    }
    if all(&|text| timestamp(text.as_bytes()).is_some()) {
        return Some("type: timestamp".into());
    }
    if all(&|text| {
        text.parse::<i64>()
            .is_ok_and(|number| number.to_string() == text)
    }) {
        return Some("type: int, quoted: true".into());
    }
    if all(&|text| duration(text.as_bytes()).is_some()) {
        return Some("type: duration, unit: ns".into());
    }
    if says_content_or_secret(key)
        || texts.iter().any(|text| {
            text.len() > LONGEST_NAME || !text.bytes().all(|byte| byte.is_ascii_graphic())
        })
    {
        return None;
    }
    if shows_values && (1..=MAX_ENUM).contains(&texts.len()) && count >= 3 * texts.len() {
        return Some(format!("type: enum, values: {}", json!(texts)));
    }
    // A named pattern that a plain word fits says little, and its name would mislead.
    let is_telling = |shape: &StringPattern| {
        PatternDfa::of(shape).is_some_and(|language| {
            !["word", "WORD", "Word"]
                .iter()
                .any(|word| language.admits(word.as_bytes()))
        })
    };
    let fitting = named
        .iter()
        .filter(|(_, shape)| fits(shape) && is_telling(shape))
        .min_by_key(|(_, shape)| shape.max_len);
    if let Some((name, _)) = fitting {
        return Some(format!("type: {name}"));
    }
    let class = |c: char| match c {
        'a'..='z' => "a-z".to_owned(),
        'A'..='Z' => "A-Z".to_owned(),
        '0'..='9' => "0-9".to_owned(),
        _ => regex_syntax::escape(&c.to_string()),
    };
    let classes: BTreeSet<_> = texts
        .iter()
        .flat_map(|text| text.chars())
        .map(class)
        .collect();
    let class = if classes.is_empty() {
        "a-z".to_owned()
    } else {
        classes.into_iter().collect()
    };
    let max_len = texts
        .iter()
        .map(|text| text.len())
        .max()
        .unwrap_or(0)
        .next_power_of_two()
        .max(16);
    Some(format!(
        "type: pattern, pattern: {}, max_len: {max_len}",
        json!(format!("[{class}]+"))
    ))
}
