//! Goes through a sample's keys, and writes each as a field, an ignored key or a forbidden one.

use std::fmt::Write;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::choice::{Choice, Chooser, ChosenType, keep_presence};
use super::keys::{MAX_KEYS, SeenKey};
use super::line_format::{COMMON_LOG_PATTERN, LineFormat, TextKind, unnamed_column};
use super::values::{Candidate, CandidateTypes};
use super::{NoDraft, SeenRecords, hints};
use crate::policy::{FieldType, MAX_PARSINGS, looks_like_a_list_step, says_content, says_secret};

/// How much of a key's path goes into the name of its field.
const FIELD_NAME_CHARS: usize = 60;

/// Where a key is in a record.
#[derive(Clone, Default)]
struct DraftPath {
    keys: Vec<String>,
    /// The keys, and `[each]` for each list, as YAML.
    steps: Vec<String>,
    /// The most items that the lists on the way held together, if there are any.
    most_items: Option<usize>,
}

impl DraftPath {
    fn key(&self, name: &str) -> Self {
        let mut path = self.clone();
        path.keys.push(name.to_owned());
        path.steps.push(json!(name).to_string());
        path
    }

    fn each_of(&self, list: &SeenKey) -> Self {
        let mut path = self.clone();
        path.steps.push("[each]".to_owned());
        path.most_items = Some(
            self.most_items
                .unwrap_or(1)
                .saturating_mul(list.longest_list),
        );
        path
    }

    fn name(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    /// A list column takes each item of the list at its path's end without being told.
    fn to_yaml(&self) -> String {
        let list_steps = self.steps.len() - self.keys.len();
        match &self.steps[..] {
            [steps @ .., last] if list_steps == 1 && last == "[each]" => steps_as_yaml(steps),
            steps => steps_as_yaml(steps),
        }
    }
}

fn steps_as_yaml(steps: &[String]) -> String {
    match steps {
        [key] => key.clone(),
        _ => format!("[{}]", steps.join(", ")),
    }
}

/// A schema that is being written. Each entry is a line of YAML, with its comment.
pub(super) struct Draft<'a> {
    name: &'a str,
    records: &'a SeenRecords,
    chooser: Chooser<'a>,
    /// The key under which a document has its records.
    records_key: Option<&'a str>,
    matched: IndexMap<String, Value>,
    parse: Vec<String>,
    fields: IndexMap<String, String>,
    /// The fields that hold one time each.
    times: Vec<String>,
    ignore: Vec<String>,
    forbid: Vec<String>,
    /// Keys inside a list's items, which are dropped without being named.
    dropped: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        name: &'a str,
        format: &'a LineFormat,
        records: &'a SeenRecords,
        types: &'a CandidateTypes,
        shows_values: bool,
    ) -> Self {
        let mut parse = Vec::new();
        if format.prefix.is_some() || format.body != TextKind::Json {
            let mut entry = format_options(&format.body);
            if let Some(prefix) = &format.prefix {
                entry += &format!(", prefix: {}", json!(prefix));
            }
            parse.push(format!("{{{entry}}}"));
        }
        Self {
            name,
            records,
            chooser: Chooser {
                types,
                shows_values,
            },
            records_key: format.records_key.as_deref(),
            matched: records.matched.clone(),
            parse,
            fields: IndexMap::new(),
            times: Vec::new(),
            ignore: Vec::new(),
            forbid: Vec::new(),
            dropped: Vec::new(),
        }
    }

    /// Drafts every key of the records.
    pub fn add_keys_of(&mut self, root: &SeenKey) {
        for (index, (name, seen)) in root.children.iter().enumerate() {
            let path = DraftPath::default().key(name);
            let is_own_name =
                seen.values.distinct.len() == 1 && seen.values.distinct.contains(self.name);
            let is_told_by_format = [Candidate::TimestampWithoutZone, Candidate::Ip]
                .iter()
                .any(|kind| seen.values.fit(*kind));

            if self.matched.contains_key(name) || is_own_name {
                self.matched.entry(name.clone()).or_insert(self.name.into());
            } else if *name == unnamed_column(index) && !is_told_by_format {
                let reason =
                    "a column with no name could be a secret, so name it before you keep it";
                self.apply(&path, seen, Choice::Useless(reason));
            } else {
                self.add_key(&path, seen);
            }
        }
    }

    fn add_key(&mut self, path: &DraftPath, seen: &SeenKey) {
        if looks_like_a_list_step(path.name()) {
            self.apply(
                path,
                seen,
                Choice::Useless("its name reads as a step into a list"),
            );
        } else if hints::says_clients_header(path.name()) {
            self.apply(
                path,
                seen,
                Choice::Unsafe("a client writes what it likes there"),
            );
        } else if let Some(items) = &seen.items {
            self.add_list(path, seen, items);
        } else if seen.has_unread_parts {
            self.apply(path, seen, choice_for_unread(path));
        } else if !seen.children.is_empty() {
            for (name, child) in &seen.children {
                self.add_key(&path.key(name), child);
            }
        } else if path.most_items.is_some()
            && hints::ends_in_wrapper(&path.keys)
            && seen.values.literals == 0
        {
            let reason = "only a key beside it says what it holds, which could be a secret";
            self.apply(path, seen, Choice::Useless(reason));
        } else if let Some((format, inside)) = self.format_of(path, seen) {
            self.add_parsed(path, format, inside);
        } else {
            self.apply(path, seen, self.chooser.choose(&path.keys, &seen.values));
        }
    }

    fn add_parsed(&mut self, path: &DraftPath, format: &TextKind, inside: &SeenKey) {
        let entry = format!("{{key: {}, {}}}", path.to_yaml(), format_options(format));
        self.parse.push(entry);

        for (name, child) in &inside.children {
            if *format == TextKind::Url && name == "query" {
                self.apply(
                    &path.key(name),
                    child,
                    Choice::Useless("a query string is never kept"),
                );
            } else {
                self.add_key(&path.key(name), child);
            }
        }
    }

    /// A list of which nothing is kept is named as a whole.
    fn add_list(&mut self, path: &DraftPath, list: &SeenKey, items: &SeenKey) {
        let fields_before = self.fields.len();
        let each = path.each_of(list);
        let holds_values = items.children.is_empty();

        let choice = if hints::says_error(path.name()) && path.most_items.is_none() {
            keep_presence()
        } else if items.has_unread_parts {
            choice_for_unread(path)
        } else if items.items.is_some() {
            Choice::Useless("its items are lists, as of a name and a value that could be a secret")
        } else if holds_values {
            match self.chooser.choose(&path.keys, &items.values) {
                Choice::Keep(chosen) if chosen.kind != FieldType::Present => {
                    return self.add_field(&each, list.count, items, &chosen);
                }
                choice => choice,
            }
        } else {
            self.add_key(&each, items);
            Choice::Useless("nothing in its items can be kept")
        };

        if self.fields.len() == fields_before {
            self.apply(path, list, choice);
        }
    }

    /// The format that most of the key's strings have and what those held, if it is worth parsing.
    fn format_of<'s>(
        &self,
        path: &DraftPath,
        seen: &'s SeenKey,
    ) -> Option<(&'s TextKind, &'s SeenKey)> {
        let (format, inside) = seen.formats.iter().max_by_key(|(_, inside)| inside.count)?;
        if 2 * inside.count < seen.values.count || self.parse.len() == MAX_PARSINGS {
            return None;
        }

        // A plain path needs no parsing, unless its key says that a query may yet follow.
        let is_only_a_path =
            *format == TextKind::Url && inside.children.keys().all(|part| part == "path");
        if is_only_a_path && !hints::says_url(path.name()) {
            return None;
        }
        Some((format, inside))
    }

    fn apply(&mut self, path: &DraftPath, seen: &SeenKey, choice: Choice) {
        let is_in_list = path.most_items.is_some();
        // A forbidden key marks its row as partial, which is of no use if that is every row.
        let is_usual = self.records.count > 1 && 2 * seen.count > self.records.count;

        let (section, reason) = match choice {
            Choice::Keep(chosen) if chosen.kind == FieldType::Present && is_in_list => {
                (&mut self.dropped, "an error's text is content")
            }
            Choice::Keep(chosen) => return self.add_field(path, seen.count, seen, &chosen),
            Choice::Useless(reason) | Choice::Unsafe(reason) if is_in_list => {
                (&mut self.dropped, reason)
            }
            Choice::Unsafe(reason) if !is_usual => (&mut self.forbid, reason),
            Choice::Useless(reason) | Choice::Unsafe(reason) => (&mut self.ignore, reason),
        };
        let comment = comment(seen.count, self.records.count, path, reason);
        section.push(format!("{}  {comment}", path.to_yaml()));
    }

    fn add_field(&mut self, path: &DraftPath, count: usize, seen: &SeenKey, chosen: &ChosenType) {
        let name = self.field_name(path, &chosen.kind);

        let mut options = Vec::new();
        if path.to_yaml() != format!("\"{name}\"") {
            options.push(format!("from: {}", path.to_yaml()));
        }
        options.push(chosen.yaml.clone());
        if let Some(most) = path.most_items {
            let max_items = most.saturating_mul(2).clamp(16, 256).next_power_of_two();
            options.push(format!("list: {{max_items: {max_items}}}"));
        } else if matches!(chosen.kind, FieldType::Timestamp { .. }) {
            self.times.push(name.clone());
        }
        if !seen.values.placeholders.is_empty() {
            options.push(format!("null_if: {}", json!(seen.values.placeholders)));
        }
        if matches!(chosen.kind, FieldType::Ip | FieldType::Email) || hints::says_person(&path.keys)
        {
            options.push("personal: true".to_owned());
        }

        let comment = comment(count, self.records.count, path, chosen.reason);
        self.fields.insert(
            name,
            format!("{{{}, why: \"\"}}  {comment}", options.join(", ")),
        );
    }

    /// A name for the field at `path` that `schema check` accepts, and that differs from the other
    /// fields' in more than case.
    fn field_name(&self, path: &DraftPath, kind: &FieldType) -> String {
        // A key such as `message` only holds the field, and would make its name say content.
        let holders = path.keys[..path.keys.len() - 1].iter().map(String::as_str);
        let mut keys: Vec<&str> = holders.filter(|key| !says_content(key)).collect();
        keys.push(path.name());

        let letters = keys.join("_");
        let letters = letters
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let mut name: String = letters.take(FIELD_NAME_CHARS).collect();
        let can_spell = matches!(
            kind,
            FieldType::Pattern { .. } | FieldType::Name { .. } | FieldType::Email
        );
        if says_secret(&name, kind) || (can_spell && says_content(&name)) {
            name = "field".to_owned();
        }

        let lower_case = name.to_ascii_lowercase();
        let is_reserved =
            lower_case.starts_with("sink_") || ["null", "true", "false"].contains(&&*lower_case);
        if is_reserved || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "x_");
        }

        let is_free = |name: &String| {
            !self
                .fields
                .keys()
                .any(|other| other.eq_ignore_ascii_case(name))
        };
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut names = std::iter::once(name.clone()).chain(numbered);
        names.find(is_free).expect("the numbers never end")
    }

    /// `other_items` is how many of the sample's lines are not among its records.
    pub fn to_yaml(&self, other_items: usize) -> Result<String, NoDraft> {
        if self.fields.is_empty() && self.records.root.children.contains_key(&unnamed_column(0)) {
            return Err(NoDraft::NoHeader);
        }
        if self.fields.is_empty() {
            return Err(NoDraft::NoFields);
        }

        let mut text = format!(
            "# A draft from {} records. Give it a purpose and each field a why, and mark what is personal.\n",
            self.records.count
        );
        if other_items > 0 {
            text += &format!(
                "# It leaves out {other_items} lines that have another format, or don't meet --where.\n"
            );
        }
        if self.records.keys == MAX_KEYS {
            text += &format!("# It covers only the first {MAX_KEYS} keys.\n");
        }

        text += &format!("name: {}\npurpose: \"\"\n", self.name);
        if let Some(key) = self.records_key {
            text += &format!("records: [{}]\n", json!(key));
        }
        write_section(&mut text, "parse:", "- ", &self.parse);
        text += &format!("match: {}\n", json!(self.matched));
        if let [time] = &self.times[..] {
            text += &format!("event_time: {}\n", json!(time));
        }

        let fields = self
            .fields
            .iter()
            .map(|(name, entry)| format!("{name}: {entry}"));
        write_section(&mut text, "fields:", "", &fields.collect::<Vec<_>>());
        write_section(&mut text, "ignore:", "- ", &self.ignore);
        write_section(&mut text, "forbid:", "- ", &self.forbid);
        write_section(
            &mut text,
            "# These are dropped with the rest of their list's items:",
            "# ",
            &self.dropped,
        );
        Ok(with_escapes(&text))
    }
}

/// The sample's text is in JSON strings, which may have characters that YAML refuses or an editor
/// hides. Beyond ASCII, only letters and digits are left as they are.
fn with_escapes(yaml: &str) -> String {
    let mut escaped = String::new();
    for character in yaml.chars() {
        if matches!(character, '\n' | ' '..='~') || character.is_alphanumeric() {
            escaped.push(character);
        } else {
            escaped += &format!("\\U{:08X}", u32::from(character));
        }
    }
    escaped
}

/// The choice for an object or a list that the sample was not looked into.
fn choice_for_unread(path: &DraftPath) -> Choice {
    if hints::may_look_inside(path.name()) {
        Choice::Useless("it is nested too deeply")
    } else {
        Choice::Unsafe("its name says content or secret")
    }
}

fn comment(count: usize, records: usize, path: &DraftPath, reason: &str) -> String {
    if path.to_yaml().contains("[each]") {
        format!("# in {count} items: {reason}")
    } else {
        format!("# in {count} of {records}: {reason}")
    }
}

fn format_options(format: &TextKind) -> String {
    match format {
        TextKind::Json => "format: json".to_owned(),
        TextKind::Pairs { separator } => format!("format: pairs, separator: {}", json!(separator)),
        TextKind::Url => "format: url".to_owned(),
        TextKind::CommonLog => {
            format!(
                r#"format: pattern, contains: '] "', escapes: backslash, pattern: '{COMMON_LOG_PATTERN}'"#
            )
        }
        TextKind::Csv { columns } => format!("format: csv, columns: {}", json!(columns)),
    }
}

fn write_section(text: &mut String, heading: &str, mark: &str, entries: &[String]) {
    if !entries.is_empty() {
        writeln!(text, "{heading}").expect("a string takes any text");
    }
    for entry in entries {
        writeln!(text, "  {mark}{entry}").expect("a string takes any text");
    }
}
