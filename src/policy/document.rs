//! A YAML file, and errors that point into it.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::Spanned;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is wrong in a policy file, and how to fix it.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{}{}: {message}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Diagnostic {
    pub file: PathBuf,
    pub line: Option<u64>,
    pub message: String,
}

impl Diagnostic {
    pub(super) fn in_file(file: &Path, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            message: message.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::in_file(path, format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Diagnostic::in_file(
                path,
                "is over the 1 MiB limit for a policy file; split it",
            ));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| Diagnostic::in_file(path, "is not UTF-8; save it as UTF-8"))?;
        Ok(Self {
            path: path.to_owned(),
            text,
        })
    }

    pub fn text(&self) -> &str {
        crate::text::without_bom(&self.text)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        // YAML 1.1 would read the enum values `yes`, `no`, `on` and `off` as booleans.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let (file, message) = (
                self.path.clone(),
                error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            );
            let pasted = (1..).zip(self.text.lines()).find(|(_, line)| {
                line.starts_with('\u{a0}') || line.contains(":\u{a0}") || line.contains("-\u{a0}")
            });
            let is_cut = message
                .strip_prefix("unknown field `")
                .and_then(|rest| rest.split_once('`'))
                .is_some_and(|(key, _)| key.contains(' '));
            let fix = match () {
                () if pasted.is_some() => {
                    return Diagnostic {
                        file,
                        line: pasted.map(|(number, _)| number),
                        message: "has a no-break space; replace it with a plain one".into(),
                    };
                }
                () if is_cut => "; between { and }, put text that has a comma in quotes",
                () if message.contains("escape") => "; put a pattern in single quotes",
                () => "",
            };
            Diagnostic {
                file,
                line: error.location().map(|location| location.line()),
                message: message + fix,
            }
        })
    }

    pub fn has_key(&self, key: &str) -> Result<bool, Diagnostic> {
        Ok(self.parse::<Outline>()?.child(key).is_some())
    }

    /// A problem at the key that `place` leads to, or at its nearest ancestor. A list item's key is its index.
    pub fn problem(&self, place: &[&str], message: impl fmt::Display) -> Diagnostic {
        let outline = self.parse::<Outline>().unwrap_or_default();
        let (mut node, mut line) = (&outline, 1);
        for key in place {
            let Some(child) = node.child(key) else { break };
            (node, line) = (&child.2, child.1);
        }
        Diagnostic {
            file: self.path.clone(),
            line: Some(line),
            message: message.to_string(),
        }
    }

    /// A path written in this file, which is relative to it.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }
}

/// "; did you mean `x`?", if one of the known names is close.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known
        .into_iter()
        .map(|known| (strsim::damerau_levenshtein(name, known), known));
    let best = scored
        .filter(|(distance, _)| *distance <= 2.max(name.len() / 4))
        .min();
    best.map(|(_, known)| format!(" (did you mean `{known}`?)"))
        .unwrap_or_default()
}

/// The keys of a document with their lines.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    fn child(&self, key: &str) -> Option<&(String, u64, Self)> {
        self.0.iter().find(|child| child.0 == key)
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit()
    );

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0
                .push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }
}
