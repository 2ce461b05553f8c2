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
