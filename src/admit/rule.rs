//! One schema in terms of its gate's keys: whether a line matches it, and which of the line's keys
//! it doesn't allow.
//!
//! A gate knows the keys of all its schemas. Each rule gives each of those keys a [`KeyRole`], so
//! that a record's keys can be sorted out without comparing any names.

use super::condition::{ConditionSign, KeyCondition};
use super::fast::needles::telling_condition;
use super::key_index::IndexedLine;
use super::key_tree::{KeyId, KeyTree, ROOT};
use super::lookup::FieldLookup;
use super::raw_value::{RawValue, ValueKind};
use crate::policy::{KeyPath, Schema};

/// A schema, in terms of its gate's keys.
pub(super) struct Rule {
    /// The schema's index among the policy's.
    pub schema: usize,
    /// One for each of the schema's fields, in order.
    pub lookups: Vec<FieldLookup>,
    /// The schema's `match`. The condition that best tells its records from other lines comes
    /// first, which is the marker's if there is one.
    conditions: Vec<KeyCondition>,
    has_marker: bool,
    /// Indexed by [`KeyId`]. It is empty until [`Self::assign_roles`].
    roles: Vec<KeyRole>,
}

/// What one of a gate's keys is to one schema.
#[derive(Clone, Copy, Debug, PartialEq)]
enum KeyRole {
    /// A field or a `match` key.
    Declared,
    /// An object inside which the schema names other keys.
    Parent {
        is_ignored: bool,
        /// Whether it is a declared key or holds one, and not only ignored or forbidden ones.
        has_declared: bool,
    },
    /// With its index in the schema's `forbid`.
    Forbidden(usize),
    /// Only another schema of the source names it, so to this one it is undeclared.
    Undeclared,
    /// It is ignored, or it is inside something that is counted as a whole.
    Uncounted,
}

impl Rule {
    /// Declares the schema's keys in `tree`. `index` is the schema's index among the policy's.
    pub fn new(index: usize, schema: &Schema, tree: &mut KeyTree) -> Self {
        for path in schema.ignore.iter().chain(&schema.forbid) {
            tree.declare(path);
        }

        for parsing in &schema.parse {
            tree.declare(&parsing.key);
        }

        let telling = telling_condition(schema);
        let mut telling_first: Vec<_> = schema.conditions.iter().collect();
        telling_first.sort_by_key(|condition| Some(*condition) != telling);
        let mut conditions = Vec::new();
        for condition in telling_first {
            conditions.push(KeyCondition::new(condition, schema, tree));
        }

        let mut lookups = Vec::new();
        for field in &schema.fields {
            lookups.push(FieldLookup::new(field, schema, tree));
        }

        Self {
            schema: index,
            lookups,
            conditions,
            has_marker: schema.marker.is_some(),
            roles: Vec::new(),
        }
    }

    /// Gives a role to each of the gate's keys. `paths` is indexed by [`KeyId`].
    pub fn assign_roles(&mut self, schema: &Schema, paths: &[KeyPath]) {
        let parts = parts_of_formats(schema);
        self.roles = paths
            .iter()
            .map(|path| role_of(path, schema, &parts))
            .collect();
    }

    /// The keys in a JSON line on which the schema's `match` depends.
    pub fn condition_keys(&self) -> impl Iterator<Item = KeyId> {
        self.conditions
            .iter()
            .map(|condition| condition.key_in_line)
    }

    /// Whether every condition of the schema's `match` holds.
    #[inline]
    pub fn matches(&self, line: IndexedLine<'_>) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.all(|condition| condition.holds(line))
    }

    /// Whether every condition holds, apart from those whose keys a broken string may hide.
    pub fn may_have_matched(&self, line: IndexedLine<'_>) -> bool {
        let mut conditions = self.conditions.iter();
        conditions
            .all(|condition| condition.holds(line) || line.is_lost_in_broken_text(condition.key))
    }

    /// Whether a text that doesn't fit its format has the traces of a record. The marker's is
    /// enough. Without one, the most telling condition must show, and no other may fail.
    pub fn is_traced(&self, line: IndexedLine<'_>) -> bool {
        let Some((telling, others)) = self.conditions.split_first() else {
            return false;
        };
        let mut is_traced = match telling.sign_in(line) {
            ConditionSign::Traced if self.has_marker => return true,
            ConditionSign::Traced => true,
            ConditionSign::Holds => false,
            ConditionSign::Unknown | ConditionSign::Fails => return false,
        };

        for other in others {
            match other.sign_in(line) {
                ConditionSign::Fails => return false,
                ConditionSign::Traced => is_traced = true,
                ConditionSign::Holds | ConditionSign::Unknown => {}
            }
        }
        is_traced
    }

    /// Whether the keys that were found in a fragment could be those of a record. The most telling
    /// condition must hold. Without a marker, so must any other whose key was found.
    pub fn fits_fragment(&self, line: IndexedLine<'_>) -> bool {
        let Some((telling, others)) = self.conditions.split_first() else {
            return false;
        };
        if !line.has(telling.key) || !telling.holds(line) {
            return false;
        }
        self.has_marker
            || others
                .iter()
                .all(|other| !line.has(other.key_in_line) || other.holds(line))
    }

    /// Whether the line has the schema's marker, with any value.
    #[inline]
    pub fn has_marker_key(&self, line: IndexedLine<'_>) -> bool {
        self.has_marker && line.has(self.conditions[0].key)
    }

    /// Whether the line's marker names this schema.
    pub fn marker_matches(&self, line: IndexedLine<'_>) -> bool {
        self.has_marker && self.conditions[0].holds(line)
    }

    /// Whether a line that matches has no one meaning. A declared key of a JSON line, or an object
    /// above one, has two values, and parsers disagree about which counts. Or a `match` key in any
    /// format has a value that doesn't match too.
    #[inline]
    pub fn has_repeated_declared_key(&self, line: IndexedLine<'_>) -> bool {
        if !line.repeats_a_key() {
            return false;
        }
        if self
            .conditions
            .iter()
            .any(|condition| condition.is_in_doubt(line))
        {
            return true;
        }
        line.keys_repeated_in_json()
            .any(|key| match self.roles[key] {
                KeyRole::Declared => true,
                KeyRole::Parent { has_declared, .. } => has_declared,
                _ => false,
            })
    }

    /// Returns how many undeclared keys the line has, and fills `forbidden` with its forbidden
    /// ones, as ascending indexes into the schema's `forbid`.
    #[inline]
    pub fn find_disallowed_keys(&self, line: IndexedLine<'_>, forbidden: &mut Vec<usize>) -> u32 {
        forbidden.clear();
        let mut undeclared = line.unknown_keys_in(ROOT);

        for &key in line.present_keys() {
            match self.roles[key] {
                KeyRole::Undeclared => undeclared += 1,
                KeyRole::Forbidden(index) => forbidden.push(index),
                KeyRole::Parent {
                    is_ignored: false,
                    has_declared,
                } => {
                    undeclared += line.unknown_keys_in(key);
                    // A value in place of the object fails the fields inside it. If there are
                    // none, counting it here is the only way to show that it was dropped.
                    if !has_declared && line.has_value(key, is_not_an_object) {
                        undeclared += 1;
                    }
                }
                KeyRole::Declared | KeyRole::Parent { .. } | KeyRole::Uncounted => {}
            }
        }
        for key in line.keys_repeated_in_json() {
            if matches!(self.roles[key], KeyRole::Undeclared) {
                undeclared += 1;
            }
        }

        forbidden.sort_unstable();
        undeclared
    }

    /// The paths of the line's undeclared keys, which are content. There are none unless the index
    /// was asked to keep the names of unknown keys.
    pub fn undeclared_names(&self, line: IndexedLine<'_>) -> Vec<String> {
        let Some(unknown_names) = line.unknown_names() else {
            return Vec::new();
        };

        let paths = line.tree().paths();
        let mut names = Vec::new();
        for (object, name) in unknown_names {
            if self.counts_unknown_keys_in(*object) {
                let mut path = paths[*object].clone();
                path.0.push(name.clone());
                names.push(path.to_string());
            }
        }
        for &key in line.present_keys() {
            if self.roles[key] == KeyRole::Undeclared {
                names.push(paths[key].to_string());
            }
        }
        names
    }

    fn counts_unknown_keys_in(&self, object: KeyId) -> bool {
        if object == ROOT {
            return true;
        }
        match self.roles[object] {
            KeyRole::Parent { is_ignored, .. } => !is_ignored,
            _ => false,
        }
    }
}

/// A null stands for an absent object.
fn is_not_an_object(value: RawValue<'_>) -> bool {
    !matches!(value.kind, ValueKind::Object | ValueKind::Null)
}

/// The paths of the columns, groups and URL parts that the schema's formats name.
fn parts_of_formats(schema: &Schema) -> Vec<KeyPath> {
    let mut parts = Vec::new();
    for parsing in &schema.parse {
        let names = parsing.format.value_names().unwrap_or_default();
        parts.extend(names.iter().map(|name| parsing.key.join(name)));
    }
    parts
}

/// `parts` are those of the schema's formats. One that it makes no use of is as good as ignored.
fn role_of(path: &KeyPath, schema: &Schema, parts: &[KeyPath]) -> KeyRole {
    if let Some(index) = schema.forbid.iter().position(|key| key == path) {
        return KeyRole::Forbidden(index);
    }

    let is_ignored = schema.ignore.iter().any(|ignored| ignored.contains(path));
    if names_a_key_inside(schema, path) {
        return KeyRole::Parent {
            is_ignored,
            has_declared: declared_paths(schema).any(|declared| path.contains(declared)),
        };
    }
    if declared_paths(schema).any(|declared| declared == path) {
        return KeyRole::Declared;
    }

    // The schema sees a key only if it looks inside the object that holds it.
    let mut parent = path.clone();
    parent.0.pop();
    if !is_ignored && !parts.contains(path) && names_a_key_inside(schema, &parent) {
        return KeyRole::Undeclared;
    }
    KeyRole::Uncounted
}

/// The keys of the schema's fields, of its `match` and of the strings that it parses.
fn declared_paths(schema: &Schema) -> impl Iterator<Item = &KeyPath> {
    let fields = schema
        .fields
        .iter()
        .flat_map(|field| field.paths().chain(&field.unless));
    let conditions = schema.conditions.iter().map(|condition| &condition.key);
    let strings = schema.parse.iter().map(|parsing| &parsing.key);
    fields.chain(conditions).chain(strings)
}

/// Whether the schema declares, ignores or forbids any key below `object`.
fn names_a_key_inside(schema: &Schema, object: &KeyPath) -> bool {
    declared_paths(schema)
        .chain(&schema.ignore)
        .chain(&schema.forbid)
        .any(|named| named != object && object.contains(named))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::{path, schema};

    #[test]
    fn each_key_of_a_gate_has_one_role_in_a_schema() {
        let role = |key| role_of(&path(key), &schema(), &[]);
        let parent = |has_declared| KeyRole::Parent {
            is_ignored: false,
            has_declared,
        };

        assert_eq!(role("audit"), KeyRole::Declared);
        assert_eq!(role("actor.id"), KeyRole::Declared);
        assert_eq!(role("actor"), parent(true));
        assert_eq!(role("request"), parent(false));
        assert_eq!(role("request.body"), KeyRole::Forbidden(0));
        assert_eq!(role("other"), KeyRole::Undeclared);
        assert_eq!(role("actor.other"), KeyRole::Undeclared);
        assert_eq!(role("other.inner"), KeyRole::Uncounted);
        assert_eq!(role("level"), KeyRole::Uncounted);
    }
}
