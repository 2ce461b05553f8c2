//! One schema in terms of its gate's keys: whether a line matches it, and which of the line's keys
//! it doesn't allow.
//!
//! A gate knows the keys of all its schemas. Each rule gives each of those keys a [`KeyRole`], so
//! that a record's keys can be sorted out without comparing any names.

use super::json::{self, Json, JsonKind};
use super::key_index::IndexedLine;
use super::key_tree::{KeyId, KeyTree, ROOT};
use crate::policy::{ConditionTest, KeyPath, Scalar, Schema};

/// A schema, in terms of its gate's keys.
pub(super) struct Rule {
    /// The schema's index among the policy's.
    pub schema: usize,
    /// The key of each of the schema's fields, in order.
    pub field_keys: Vec<KeyId>,
    /// The schema's `match`. The marker's condition comes first, since it tells schemas apart.
    conditions: Vec<KeyCondition>,
    has_marker: bool,
    /// Indexed by [`KeyId`]. It is empty until [`Self::assign_roles`].
    roles: Vec<KeyRole>,
}

struct KeyCondition {
    key: KeyId,
    test: ConditionTest,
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

        let mut marker_first: Vec<_> = schema.conditions.iter().collect();
        marker_first.sort_by_key(|condition| Some(&condition.key) != schema.marker.as_ref());
        let mut conditions = Vec::new();
        for condition in marker_first {
            conditions.push(KeyCondition {
                key: tree.declare(&condition.key),
                test: condition.test.clone(),
            });
        }

        let mut field_keys = Vec::new();
        for field in &schema.fields {
            field_keys.push(tree.declare(&field.from));
        }

        Self {
            schema: index,
            field_keys,
            conditions,
            has_marker: schema.marker.is_some(),
            roles: Vec::new(),
        }
    }

    /// Gives a role to each of the gate's keys. `paths` is indexed by [`KeyId`].
    pub fn assign_roles(&mut self, schema: &Schema, paths: &[KeyPath]) {
        self.roles = paths.iter().map(|path| role_of(path, schema)).collect();
    }

    /// Whether every condition of the schema's `match` holds.
    #[inline]
    pub fn matches(&self, line: IndexedLine<'_>) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.all(|condition| condition.holds(line))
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

    /// Whether a declared key, or an object above one, occurs twice. Parsers disagree about which
    /// of the two values counts.
    #[inline]
    pub fn has_repeated_declared_key(&self, line: IndexedLine<'_>) -> bool {
        line.repeated_keys().any(|key| match self.roles[key] {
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
                    if !has_declared && line.values(key).any(is_not_an_object) {
                        undeclared += 1;
                    }
                }
                KeyRole::Declared | KeyRole::Parent { .. } | KeyRole::Uncounted => {}
            }
        }
        for key in line.repeated_keys() {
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

impl KeyCondition {
    /// A repeated key meets the condition if any of its values does.
    #[inline]
    fn holds(&self, line: IndexedLine<'_>) -> bool {
        line.values(self.key).any(|value| match &self.test {
            ConditionTest::Present => value.kind != JsonKind::Null,
            ConditionTest::Prefix(prefix) => value
                .text()
                .is_some_and(|text| text.starts_with(prefix.as_bytes())),
            ConditionTest::OneOf(allowed) => allowed.iter().any(|scalar| equals(value, scalar)),
        })
    }
}

#[inline]
fn equals(value: Json<'_>, scalar: &Scalar) -> bool {
    match scalar {
        Scalar::Text(expected) => value
            .text()
            .is_some_and(|text| *text == *expected.as_bytes()),
        Scalar::Bool(expected) => value.boolean() == Some(*expected),
        Scalar::Int(expected) => {
            value.kind == JsonKind::Number && json::integer(value.raw) == Some(*expected)
        }
    }
}

/// A null stands for an absent object.
fn is_not_an_object(value: Json<'_>) -> bool {
    !matches!(value.kind, JsonKind::Object | JsonKind::Null)
}

fn role_of(path: &KeyPath, schema: &Schema) -> KeyRole {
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
    if !is_ignored && names_a_key_inside(schema, &parent) {
        return KeyRole::Undeclared;
    }
    KeyRole::Uncounted
}

/// The keys of the schema's fields and of its `match`.
fn declared_paths(schema: &Schema) -> impl Iterator<Item = &KeyPath> {
    let fields = schema.fields.iter().map(|field| &field.from);
    let conditions = schema.conditions.iter().map(|condition| &condition.key);
    fields.chain(conditions)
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
        let role = |key| role_of(&path(key), &schema());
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
