//! Where a value lies in a record, both as a policy holds that and as people write it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_PATH_KEYS: usize = 16;

/// Keys from the top of a record down. Each is literal, dots included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyPath(pub Vec<String>);

impl KeyPath {
    /// A path that someone wrote. The error says how to correct it.
    pub(super) fn checked(keys: Vec<String>) -> Result<Self, String> {
        if !(1..=MAX_PATH_KEYS).contains(&keys.len()) {
            return Err(format!("a path needs 1 to {MAX_PATH_KEYS} keys"));
        }
        Ok(Self(keys))
    }

    /// The path of the key `name` inside this one.
    pub fn join(&self, name: &str) -> Self {
        let mut path = self.clone();
        path.0.push(name.to_owned());
        path
    }

    /// Whether `other` is this path, or leads to something inside it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// A step into a list, and the keys that lead on from each item that it takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListStep {
    /// Which of the list's items.
    pub take: Take,
    /// It is empty if the item itself is wanted.
    pub then: KeyPath,
}

/// Which items of a list a path goes on with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Take {
    Each,
    First,
    Last,
}

/// As in `[each].id`.
impl fmt::Display for ListStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.take)?;
        for key in &self.then.0 {
            write!(f, ".{key}")?;
        }
        Ok(())
    }
}

/// A literal key, or a list of keys that leads into nested objects.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a key, or a list of keys such as [actor, id]; \
                 quote a key that looks like a number"
)]
#[schemars(rename = "Key")]
pub(super) enum KeyEntry {
    One(String),
    Path(Vec<String>),
}

impl KeyEntry {
    pub(super) fn resolve(&self) -> Result<KeyPath, String> {
        match self {
            Self::One(key) => KeyPath::checked(vec![key.clone()]),
            Self::Path(keys) => KeyPath::checked(keys.clone()),
        }
    }
}

/// A literal key, or a path of keys in which [each], [first] or [last] enters a list.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a key, or a path such as [actor, id] or [targets, [each], id]; \
                 enter a list with [each], [first] or [last], and quote a key that looks like a \
                 number"
)]
#[schemars(rename = "Path")]
pub(super) enum PathEntry {
    One(String),
    Steps(Vec<StepEntry>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Step")]
pub(super) enum StepEntry {
    Key(String),
    List([Take; 1]),
}

impl PathEntry {
    /// The keys up to the first list, and the steps from there.
    pub(super) fn resolve(&self) -> Result<(KeyPath, Vec<ListStep>), String> {
        let steps = match self {
            Self::One(key) => return Ok((KeyPath(vec![key.clone()]), Vec::new())),
            Self::Steps(steps) => steps,
        };
        if steps.len() > MAX_PATH_KEYS {
            return Err(format!("a path needs 1 to {MAX_PATH_KEYS} keys"));
        }

        let mut keys = Vec::new();
        let mut list_steps: Vec<ListStep> = Vec::new();
        for step in steps {
            match (step, list_steps.last_mut()) {
                (StepEntry::Key(key), None) => keys.push(key.clone()),
                (StepEntry::Key(key), Some(last)) => last.then.0.push(key.clone()),
                (StepEntry::List(_), _) if keys.is_empty() => {
                    return Err("a record is an object, so a path starts with a key".to_owned());
                }
                (StepEntry::List([take]), _) => list_steps.push(ListStep {
                    take: *take,
                    then: KeyPath::default(),
                }),
            }
        }
        Ok((KeyPath::checked(keys)?, list_steps))
    }
}
