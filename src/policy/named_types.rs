//! The names that a field's `type` can have: the built-in ones, and the named patterns in the
//! `*.patterns.yaml` files beside a schema.
//!
//! A policy holds a named pattern's expression and not its name, so a change to a patterns file
//! changes the policy's digest.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::{Diagnostic, Document, suggest, yaml_files};
use super::field::FieldType;
use super::string_pattern::StringPattern;

/// Each built-in type, with the keys that refine it.
const BUILT_IN: [(&str, &[&str]); 16] = [
    ("bool", &[]),
    ("int", &["min", "max", "quoted"]),
    ("float", &["quoted"]),
    ("timestamp", &["unit", "zone"]),
    ("duration", &["unit"]),
    ("count", &[]),
    ("enum", &["values", "other"]),
    ("uuid", &[]),
    ("sha256", &[]),
    ("ip", &[]),
    ("pattern", &["pattern", "max_len"]),
    ("name", &["max_len"]),
    ("email", &[]),
    ("present", &[]),
    ("uint64", &[]),
    ("pseudonym", &["max_len"]),
];

/// A named pattern may take the place of these types, so that an approved policy which has one of
/// that name keeps its meaning.
const REPLACEABLE: [&str; 5] = ["name", "email", "present", "uint64", "pseudonym"];

/// A platform's format, which fields use as their `type`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedPattern {
    /// A regular expression that the whole value must match.
    pattern: String,
    /// The longest value, in bytes.
    max_len: usize,
}

/// A `*.patterns.yaml` file as people write it.
pub type PatternsFile = IndexMap<String, NamedPattern>;

/// The named patterns of one folder.
pub(super) struct NamedTypes(BTreeMap<String, FieldType>);

impl NamedTypes {
    /// Reads every patterns file in a folder of schemas.
    pub(super) fn load(folder: &Path) -> Result<Self, Diagnostic> {
        let mut types = Self(BTreeMap::new());
        for path in yaml_files(folder)? {
            if is_patterns_file(&path) {
                types.add_file(&Document::read(&path)?)?;
            }
        }
        Ok(types)
    }

    fn add_file(&mut self, file: &Document) -> Result<(), Diagnostic> {
        for (name, named) in file.parse::<PatternsFile>()? {
            let kind = pattern_type(named.pattern, named.max_len)
                .map_err(|fix| file.problem(&[&name, "pattern"], fix))?;

            let is_reserved = refining_keys(&name).is_some() && !REPLACEABLE.contains(&&*name);
            if is_reserved || self.0.contains_key(&name) {
                let fix = format!("there is already a type named {name}; rename this one");
                return Err(file.problem(&[&name], fix));
            }
            self.0.insert(name, kind);
        }
        Ok(())
    }

    /// Whether a named pattern has this name.
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Looks up a named pattern. The error says which types there are.
    pub(super) fn find(&self, name: &str) -> Result<FieldType, String> {
        if let Some(kind) = self.0.get(name) {
            return Ok(kind.clone());
        }

        let built_in = BUILT_IN.map(|(name, _)| name);
        let named = self.0.keys().map(String::as_str);
        Err(format!(
            "unknown type `{name}`{}; use {}, or a named pattern",
            suggest(name, built_in.into_iter().chain(named)),
            built_in.join(", ")
        ))
    }
}

/// The named patterns in a folder of schemas, sorted by name.
pub fn named_patterns(folder: &Path) -> Result<Vec<(String, FieldType)>, Diagnostic> {
    let types = NamedTypes::load(folder)?;
    Ok(types.0.into_iter().collect())
}

/// The keys that refine a built-in type, or `None` if no built-in type has this name.
pub(super) fn refining_keys(type_name: &str) -> Option<&'static [&'static str]> {
    let (_, keys) = BUILT_IN.iter().find(|(name, _)| *name == type_name)?;
    Some(keys)
}

pub(super) fn is_patterns_file(path: &Path) -> bool {
    path.to_string_lossy().ends_with(".patterns.yaml")
}

/// The type for a pattern that someone wrote. The error says how to correct it.
pub(super) fn pattern_type(pattern: String, max_len: usize) -> Result<FieldType, String> {
    if let Err(cause) = StringPattern::parse(&pattern, max_len) {
        return Err(format!(
            "correct the pattern, which is not a valid regular expression: {cause}"
        ));
    }
    Ok(FieldType::Pattern { pattern, max_len })
}
