//! A YAML file, and errors that point into it.
//!
//! The parsed forms of a file keep no line numbers. When something is wrong, [`Document::problem`]
//! parses the text again as an outline of its keys, and looks the line up there.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::Spanned;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is wrong in a policy file, and how to fix it.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
pub struct Diagnostic {
    /// The file or folder at fault.
    pub file: PathBuf,
    /// The line, counted from 1, if the fault lies in one.
    pub line: Option<u64>,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Diagnostic {
    /// A problem with a file as a whole.
    pub(super) fn in_file(file: &Path, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            message: message.to_string(),
        }
    }

    pub(super) fn at_line(file: &Path, line: u64, message: impl fmt::Display) -> Self {
        Self {
            line: Some(line),
            ..Self::in_file(file, message)
        }
    }

    pub(super) fn unreadable(file: &Path, error: std::io::Error) -> Self {
        Self::in_file(file, format!("cannot be read: {error}"))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// The text of a file that a person wrote.
#[derive(Clone)]
pub struct Document {
    /// The path by which it was read.
    pub path: PathBuf,
    text: String,
}

impl Document {
    /// Reads a UTF-8 file of up to 1 MiB.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::unreadable(path, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let fix = "is over the 1 MiB limit for a policy file; split it";
            return Err(Diagnostic::in_file(path, fix));
        }

        let Ok(text) = String::from_utf8(bytes) else {
            return Err(Diagnostic::in_file(path, "is not UTF-8; save it as UTF-8"));
        };
        Ok(Self {
            path: path.to_owned(),
            text,
        })
    }

    /// The text, without a byte-order mark.
    pub fn text(&self) -> &str {
        crate::text::without_bom(&self.text)
    }

    /// Parses the text as YAML.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        // YAML 1.1 would read the enum values `yes`, `no`, `on` and `off` as booleans.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        serde_saphyr::from_str_with_options(&self.text, options)
            .map_err(|error| self.explain(&error))
    }

    /// Turns the parser's error into advice, where its likely cause is known.
    fn explain(&self, error: &serde_saphyr::Error) -> Diagnostic {
        if let Some(line) = self.line_with_no_break_space() {
            let fix = "has a no-break space; replace it with a plain one";
            return Diagnostic::at_line(&self.path, line, fix);
        }

        let mut message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        // In `{why: One, and two}` the comma ends the text, and `and two` is taken for a key.
        if unknown_key(&message).is_some_and(|key| key.contains(' ')) {
            message.push_str("; between { and }, put text that has a comma in quotes");
        } else if message.contains("escape") {
            message.push_str("; put a pattern in single quotes");
        }

        Diagnostic {
            file: self.path.clone(),
            line: error.location().map(|location| location.line()),
            message,
        }
    }

    /// Pasted text can have a no-break space where YAML needs a plain one. They look the same.
    fn line_with_no_break_space(&self) -> Option<u64> {
        for (number, line) in (1..).zip(self.text.lines()) {
            if line.starts_with('\u{a0}') || line.contains(":\u{a0}") || line.contains("-\u{a0}") {
                return Some(number);
            }
        }
        None
    }

    /// Whether the file has this key at its top level.
    pub(super) fn has_key(&self, key: &str) -> Result<bool, Diagnostic> {
        let outline: Outline = self.parse()?;
        Ok(outline.entry(key).is_some())
    }

    /// A problem at the key that `place` leads to, or at its nearest ancestor that the file has. A
    /// list item's key is its index.
    pub fn problem(&self, place: &[&str], message: impl fmt::Display) -> Diagnostic {
        let outline: Outline = self.parse().unwrap_or_default();

        let mut level = &outline;
        let mut line = 1;
        for key in place {
            let Some(entry) = level.entry(key) else { break };
            level = &entry.inside;
            line = entry.line;
        }
        Diagnostic::at_line(&self.path, line, message)
    }

    /// The folder in which the file's relative paths start.
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Where a path that is written in this file leads.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder().join(path)
    }
}

/// The key that a parser's message calls unknown.
fn unknown_key(message: &str) -> Option<&str> {
    let rest = message.strip_prefix("unknown field `")?;
    let (key, _) = rest.split_once('`')?;
    Some(key)
}

/// The YAML files in a folder, sorted, and without the hidden files that editors and macOS leave.
pub fn yaml_files(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let cannot_list = |error| Diagnostic::in_file(folder, format!("cannot be listed: {error}"));

    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(cannot_list)? {
        let entry = entry.map_err(cannot_list)?;
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        let path = entry.path();
        if !is_hidden && path.extension() == Some("yaml".as_ref()) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Gives " (did you mean `x`?)" if one of the known names is close to `name`, and otherwise "".
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let max_edits = 2.max(name.len() / 4);
    let closest = known
        .into_iter()
        .map(|known| (strsim::damerau_levenshtein(name, known), known))
        .min();

    match closest {
        Some((edits, known)) if edits <= max_edits => format!(" (did you mean `{known}`?)"),
        _ => String::new(),
    }
}

/// The keys of a YAML value with their lines. A scalar has none.
#[derive(Default)]
struct Outline(Vec<OutlineEntry>);

struct OutlineEntry {
    /// A mapping's key, or a list item's index.
    key: String,
    line: u64,
    inside: Outline,
}

impl Outline {
    fn entry(&self, key: &str) -> Option<&OutlineEntry> {
        self.0.iter().find(|entry| entry.key == key)
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, inside)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.push(OutlineEntry {
                key: key.value,
                line: key.referenced.line(),
                inside,
            });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push(OutlineEntry {
                key: self.0.len().to_string(),
                line: item.referenced.line(),
                inside: item.value,
            });
        }
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}

/// What is wrong in one entry of a file, such as a field.
pub(super) struct EntryMistake {
    /// The entry's key that is at fault. It is empty if the entry's name is.
    pub key: &'static str,
    pub fix: String,
}

impl EntryMistake {
    pub fn new(key: &'static str, fix: impl Into<String>) -> Self {
        Self {
            key,
            fix: fix.into(),
        }
    }

    /// Refuses a key that `subject` would ignore, since a reviewer would believe that it applies.
    /// `keys` says of each key whether the entry has it.
    pub fn check_effect(
        keys: &[(&'static str, bool)],
        allowed: &[&str],
        subject: &str,
    ) -> Result<(), Self> {
        for &(key, is_given) in keys {
            if is_given && !allowed.contains(&key) {
                let fix = format!("`{key}` has no effect on {subject}; remove it");
                return Err(Self::new(key, fix));
            }
        }
        Ok(())
    }
}
