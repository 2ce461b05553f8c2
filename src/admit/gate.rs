//! Which of a source's schemas a line belongs to, and which of its keys that schema doesn't allow.

use super::json::{self, Json, Type};
use super::record::{KeyId, ROOT, Record};
use super::scan::Needles;
use super::verdict::{Reason, Rejection};
use crate::policy::{KeyPath, Scalar, Schema, Test};

/// The schemas admitted from one source.
pub(super) struct Gate {
    pub needles: Needles,
    pub record: Record,
    pub rules: Vec<Rule>,
    /// The first key of each marker's path.
    marker_keys: Vec<String>,
}

/// A schema, in terms of the gate's keys.
pub(super) struct Rule {
    /// Its place among the policy's schemas.
    pub schema: usize,
    /// The marker's condition comes first, since it tells schemas apart.
    conditions: Vec<(KeyId, Test)>,
    has_marker: bool,
    /// By field.
    pub fields: Vec<KeyId>,
    /// By key.
    roles: Vec<Role>,
}

#[derive(Clone, Copy)]
enum Role {
    /// Ignored, or inside something that is counted as a whole.
    Silent,
    /// Known only to another schema of this source.
    Unknown,
    /// A field or a `match` key.
    Declared,
    /// An object with named keys inside.
    Parent {
        is_ignored: bool,
        has_declared: bool,
    },
    /// With its place in `forbid`.
    Forbidden(usize),
}

impl Gate {
    pub fn new(schemas: &[(usize, &Schema)]) -> Self {
        let mut record = Record::new();
        let mut rules: Vec<_> = schemas
            .iter()
            .map(|(index, schema)| Rule::new(*index, schema, &mut record))
            .collect();
        let paths = record.paths();
        for (rule, (_, schema)) in rules.iter_mut().zip(schemas) {
            rule.roles = paths.iter().map(|path| role(schema, path)).collect();
        }
        let marker_keys = schemas
            .iter()
            .filter_map(|(_, schema)| Some(schema.marker.as_ref()?.0[0].clone()))
            .collect();
        Self {
            needles: Needles::new(schemas.iter().map(|(_, schema)| *schema)),
            record,
            rules,
            marker_keys,
        }
    }

    /// The rule that a parsed line matches. `Ok(None)` for noise.
    pub fn select(
        &self,
        line: &[u8],
        is_well_formed: bool,
        max_depth: usize,
    ) -> Result<Option<&Rule>, Rejection> {
        let matched = self
            .rules
            .iter()
            .find(|rule| rule.conditions.iter().all(|c| self.holds(c, line)));
        let reject = |reason, rule: Option<&Rule>| {
            Err(Rejection {
                reason,
                schema: rule.map(|r| r.schema),
                field: None,
            })
        };
        if !is_well_formed {
            let mut is_marked = false;
            let depth = json::outline(line, |key| {
                is_marked |= json::unescape(key)
                    .is_some_and(|key| self.marker_keys.iter().any(|m| m.as_bytes() == key));
            });
            let text = line.trim_ascii();
            return match (is_marked && text.starts_with(b"{"))
                || (matched.is_some() && !text.is_empty())
            {
                true if depth > max_depth => reject(Reason::TooDeep, matched),
                true => reject(Reason::Malformed, matched),
                false => Ok(None),
            };
        }
        let marked = || {
            self.rules
                .iter()
                .filter(|r| r.has_marker && self.record.get(r.conditions[0].0, line).is_some())
        };
        match matched {
            None if marked().next().is_none() => Ok(None),
            _ if self.record.too_deep => reject(Reason::TooDeep, matched),
            Some(rule) if self.record.repeated().any(|key| rule.is_declared(key)) => {
                reject(Reason::RepeatedKey, matched)
            }
            Some(rule) => Ok(Some(rule)),
            None => match marked().find(|rule| self.holds(&rule.conditions[0], line)) {
                Some(rule) => reject(Reason::Mismatch, Some(rule)),
                None => reject(Reason::UnknownSchema, None),
            },
        }
    }

    fn holds(&self, (key, test): &(KeyId, Test), line: &[u8]) -> bool {
        self.record.all(*key, line).any(|value| match test {
            Test::Present => value.kind != Type::Null,
            Test::Prefix(prefix) => value
                .text()
                .is_some_and(|text| text.starts_with(prefix.as_bytes())),
            Test::OneOf(allowed) => allowed.iter().any(|scalar| equals(value, scalar)),
        })
    }
}

fn equals(value: Json<'_>, scalar: &Scalar) -> bool {
    match scalar {
        Scalar::Text(expected) => value
            .text()
            .is_some_and(|text| *text == *expected.as_bytes()),
        Scalar::Bool(expected) => value.kind == Type::Bool && (value.raw == b"true") == *expected,
        Scalar::Int(expected) => {
            value.kind == Type::Number && super::value::integer(value.raw) == Some(*expected)
        }
    }
}

impl Rule {
    fn new(index: usize, schema: &Schema, record: &mut Record) -> Self {
        let mut conditions: Vec<_> = schema.conditions.iter().collect();
        conditions.sort_by_key(|condition| Some(&condition.key) != schema.marker.as_ref());
        for path in schema.ignore.iter().chain(&schema.forbid) {
            record.declare(path);
        }
        Self {
            schema: index,
            conditions: conditions
                .iter()
                .map(|c| (record.declare(&c.key), c.test.clone()))
                .collect(),
            has_marker: schema.marker.is_some(),
            fields: schema
                .fields
                .iter()
                .map(|field| record.declare(&field.from))
                .collect(),
            roles: Vec::new(),
        }
    }

    fn is_declared(&self, key: KeyId) -> bool {
        matches!(
            self.roles[key],
            Role::Declared
                | Role::Parent {
                    has_declared: true,
                    ..
                }
        )
    }

    /// Counts the keys that the schema doesn't name, and lists the forbidden ones by their place in `forbid`.
    pub fn strays(&self, record: &Record, line: &[u8], forbidden: &mut Vec<usize>) -> u32 {
        forbidden.clear();
        let mut unknown = record.strangers(ROOT);
        for &key in &record.present {
            match self.roles[key] {
                Role::Unknown => unknown += 1,
                Role::Forbidden(index) => forbidden.push(index),
                Role::Parent {
                    is_ignored: false,
                    has_declared,
                } => {
                    let is_other =
                        |value: Json<'_>| !matches!(value.kind, Type::Object | Type::Null);
                    unknown += record.strangers(key)
                        + u32::from(!has_declared && record.all(key, line).any(is_other));
                }
                Role::Silent | Role::Declared | Role::Parent { .. } => {}
            }
        }
        forbidden.sort_unstable();
        unknown
            + record
                .repeated()
                .filter(|key| matches!(self.roles[*key], Role::Unknown))
                .count() as u32
    }

    /// The keys that [`Self::strays`] counts, if the record was asked to keep their names.
    pub fn unknown_names(&self, record: &Record) -> Vec<String> {
        let Some(strangers) = &record.stranger_names else {
            return Vec::new();
        };
        let paths = record.paths();
        let counts = |parent| {
            parent == ROOT
                || matches!(
                    self.roles[parent],
                    Role::Parent {
                        is_ignored: false,
                        ..
                    }
                )
        };
        let strangers = strangers.iter().filter(|(parent, _)| counts(*parent));
        let known_elsewhere = record
            .present
            .iter()
            .filter(|key| matches!(self.roles[**key], Role::Unknown));
        strangers
            .map(|(parent, name)| {
                KeyPath([&paths[*parent].0[..], std::slice::from_ref(name)].concat()).to_string()
            })
            .chain(known_elsewhere.map(|key| paths[*key].to_string()))
            .collect()
    }
}

fn role(schema: &Schema, path: &KeyPath) -> Role {
    let declared = || {
        schema
            .fields
            .iter()
            .map(|field| &field.from)
            .chain(schema.conditions.iter().map(|c| &c.key))
    };
    let named = || declared().chain(&schema.ignore).chain(&schema.forbid);
    let is_ignored = schema.ignore.iter().any(|ignored| ignored.contains(path));
    let parent = KeyPath(path.0[..path.0.len().saturating_sub(1)].to_vec());
    let holds_named =
        |outer: &KeyPath| named().any(|inner| inner != outer && outer.contains(inner));
    if let Some(index) = schema.forbid.iter().position(|forbidden| forbidden == path) {
        Role::Forbidden(index)
    } else if holds_named(path) {
        Role::Parent {
            is_ignored,
            has_declared: declared().any(|inner| path.contains(inner)),
        }
    } else if declared().any(|declared| declared == path) {
        Role::Declared
    } else if !is_ignored && holds_named(&parent) {
        Role::Unknown
    } else {
        Role::Silent
    }
}
