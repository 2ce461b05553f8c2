//! What changed between two policies, and whether it lets more be kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::capacity::admits_more;
use super::model::{Condition, Emitter, Field, KeyPath, OnViolation, Policy, Schema, Test};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Old and new Parquet files could not be read as one table, so the change needs a new schema version.
    Incompatible,
    Widens,
    Narrows,
    Neutral,
}

#[derive(Clone, Debug, Serialize)]
pub struct PolicyChange {
    pub effect: Effect,
    /// A schema's name, or `archive`.
    pub subject: String,
    pub text: String,
}

impl fmt::Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.text)
    }
}

const NEW_VERSION: &str =
    "old files could not be read with new ones, so give the schema a new version";

/// By table and then by name, the type of each column that an earlier policy had and a later one dropped.
pub type DroppedColumns = BTreeMap<String, BTreeMap<String, String>>;

/// The columns that are dropped once `new` replaces `old`, with those that were dropped before.
pub(super) fn dropped_columns(
    before: &DroppedColumns,
    old: &Policy,
    new: &Policy,
) -> DroppedColumns {
    let mut dropped = before.clone();
    for schema in old.schemas.values() {
        let columns = dropped.entry(schema.table()).or_default();
        columns.extend(
            schema
                .fields
                .iter()
                .map(|field| (field.name.clone(), field.column_type())),
        );
    }
    for schema in new.schemas.values() {
        let columns = dropped.entry(schema.table()).or_default();
        columns.retain(|name, _| schema.fields.iter().all(|field| field.name != *name));
    }
    dropped.retain(|_, columns| !columns.is_empty());
    dropped
}

/// The dropped columns that `new` brings back with another type or spelling.
pub(super) fn returning_columns(dropped: &DroppedColumns, new: &Policy) -> Vec<PolicyChange> {
    let mut found = Changes {
        subject: "archive",
        list: Vec::new(),
    };
    for schema in new.schemas.values() {
        found.subject = &schema.name;
        for (name, old_type) in dropped.get(&schema.table()).into_iter().flatten() {
            let Some(field) = schema
                .fields
                .iter()
                .find(|field| field.name.eq_ignore_ascii_case(name))
            else {
                continue;
            };
            let new_type = field.column_type();
            if field.name != *name || new_type != *old_type {
                let text = format!(
                    "{name} was {old_type}, and returns as {} of type {new_type}",
                    field.name
                );
                found.add(Effect::Incompatible, format!("{text}; {NEW_VERSION}"));
            }
        }
    }
    found.list
}

/// Empty only if the policies are equal. The gravest changes come first.
pub fn diff(old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut found = Changes {
        subject: "archive",
        list: Vec::new(),
    };
    if old.lock != new.lock {
        found.add(
            widens_if(new.lock < old.lock),
            format!("the lock goes from {} to {}", old.lock, new.lock),
        );
    }
    found.retention(old.retention_days, new.retention_days);
    for name in old
        .schemas
        .keys()
        .chain(new.schemas.keys())
        .collect::<BTreeSet<_>>()
    {
        found.subject = name;
        match (old.schemas.get(name), new.schemas.get(name)) {
            (Some(before), Some(after)) => found.schema(before, after),
            (_, None) => found.add(Effect::Narrows, "is no longer collected"),
            (None, Some(added)) => {
                found.add(
                    Effect::Widens,
                    format!("is new, and kept for {} days", added.retention_days),
                );
                added.fields.iter().for_each(|field| found.new_field(field));
            }
        }
        found.bindings(
            &old.emitters_of(name).collect::<Vec<_>>(),
            &new.emitters_of(name).collect::<Vec<_>>(),
        );
    }
    if found.list.is_empty() && old != new {
        found.subject = "archive";
        found.add(Effect::Neutral, "sources were reordered or regrouped");
    }
    found.list.sort_by_key(|change| change.effect);
    found.list
}

fn widens_if(wider: bool) -> Effect {
    if wider {
        Effect::Widens
    } else {
        Effect::Narrows
    }
}

fn effect(wider: bool, narrower: bool) -> Effect {
    if wider || narrower {
        widens_if(wider)
    } else {
        Effect::Neutral
    }
}

struct Changes<'a> {
    subject: &'a str,
    list: Vec<PolicyChange>,
}

impl Changes<'_> {
    fn add(&mut self, effect: Effect, text: impl Into<String>) {
        self.list.push(PolicyChange {
            effect,
            subject: self.subject.to_owned(),
            text: text.into(),
        });
    }

    fn retention(&mut self, old: u32, new: u32) {
        if old != new {
            self.add(
                widens_if(new > old),
                format!("retention goes from {old} to {new} days"),
            );
        }
    }

    fn bindings(&mut self, old: &[&Emitter], new: &[&Emitter]) {
        let within =
            |emitter, others: &[&Emitter]| others.iter().any(|other| covers(other, emitter));
        for added in new.iter().filter(|emitter| !old.contains(emitter)) {
            self.add(
                effect(!within(added, old), false),
                format!("is now admitted from {added}"),
            );
        }
        for removed in old.iter().filter(|emitter| !new.contains(emitter)) {
            self.add(
                effect(false, !within(removed, new)),
                format!("loses its binding to {removed}"),
            );
        }
    }

    fn schema(&mut self, old: &Schema, new: &Schema) {
        let count = self.list.len();
        self.retention(old.retention_days, new.retention_days);
        if old.conditions != new.conditions {
            let tests: Vec<_> = new.conditions.iter().map(Condition::to_string).collect();
            let text = if tests.is_empty() {
                "every record".to_owned()
            } else {
                tests.join(", and ")
            };
            self.add(
                effect(!implies(new, old), !implies(old, new)),
                format!("now matches where {text}"),
            );
        }
        if old.records != new.records {
            self.add(
                Effect::Widens,
                format!(
                    "takes imported records from [{}], not [{}]",
                    new.records, old.records
                ),
            );
        }
        if old.on_violation != new.on_violation {
            let lenient = new.on_violation == OnViolation::Withhold;
            let fate = if lenient {
                "stored in part"
            } else {
                "rejected"
            };
            self.add(
                widens_if(lenient),
                format!("a record with a violation is now {fate}"),
            );
        }
        self.keys("ignored", Effect::Widens, &old.ignore, &new.ignore);
        self.keys("forbidden", Effect::Narrows, &old.forbid, &new.forbid);
        for field in &new.fields {
            match old
                .fields
                .iter()
                .find(|before| before.name.eq_ignore_ascii_case(&field.name))
            {
                Some(before) => self.field(before, field),
                None => self.new_field(field),
            }
        }
        for field in old.fields.iter().filter(|field| {
            !new.fields
                .iter()
                .any(|f| f.name.eq_ignore_ascii_case(&field.name))
        }) {
            self.add(Effect::Narrows, format!("drops the field {}", field.name));
        }
        let neutral = [
            ("purpose", old.purpose != new.purpose),
            ("marker", old.marker != new.marker),
            ("unique", old.unique != new.unique),
            ("snapshot", old.snapshot != new.snapshot),
            ("lookup", old.lookup != new.lookup),
            ("event_time", old.event_time != new.event_time),
        ];
        neutral
            .iter()
            .filter(|(_, differs)| *differs)
            .for_each(|(key, _)| self.add(Effect::Neutral, format!("{key} changed")));
        if self.list.len() == count && old != new {
            self.add(Effect::Neutral, "keys were reordered");
        }
    }

    /// Neither list stores anything, but each decides whether a key's arrival shows as drift.
    fn keys(&mut self, role: &str, on_adding: Effect, old: &[KeyPath], new: &[KeyPath]) {
        for key in new.iter().filter(|key| !old.contains(key)) {
            self.add(on_adding, format!("{key} is now {role}"));
        }
        for key in old.iter().filter(|key| !new.contains(key)) {
            self.add(
                widens_if(on_adding == Effect::Narrows),
                format!("{key} is no longer {role}"),
            );
        }
    }

    fn new_field(&mut self, field: &Field) {
        let personal = if field.personal { "personal " } else { "" };
        self.add(
            Effect::Widens,
            format!(
                "adds the {personal}field {} ({}): {}",
                field.name,
                field.values(),
                field.why
            ),
        );
        self.not_secret(field);
    }

    fn not_secret(&mut self, field: &Field) {
        if let Some(reason) = &field.not_secret {
            self.add(
                Effect::Widens,
                format!("{} is declared not to be a secret: {reason}", field.name),
            );
        }
    }

    fn field(&mut self, old: &Field, new: &Field) {
        let name = &new.name;
        if old.name != new.name {
            self.add(
                Effect::Incompatible,
                format!("{} becomes {name}; {NEW_VERSION}", old.name),
            );
        }
        if old.column_type() != new.column_type() {
            let types = format!("{} to {}", old.column_type(), new.column_type());
            self.add(
                Effect::Incompatible,
                format!("{name} changes from {types}; {NEW_VERSION}"),
            );
        } else if (&old.kind, &old.list) != (&new.kind, &new.list) {
            let effect = effect(holds_more(new, old), holds_more(old, new));
            self.add(
                effect,
                format!("{name} goes from ({}) to ({})", old.values(), new.values()),
            );
        }
        if old.from != new.from {
            self.add(
                Effect::Widens,
                format!("{name} is read from {}, not {}", new.from, old.from),
            );
        }
        let flags = [
            ("required", old.required, new.required),
            ("personal", old.personal, new.personal),
        ];
        for (flag, _, is_set) in flags
            .into_iter()
            .filter(|(_, before, after)| before != after)
        {
            self.add(
                widens_if(!is_set),
                format!(
                    "{name} is {} {flag}",
                    if is_set { "now" } else { "no longer" }
                ),
            );
        }
        if old.not_secret.is_some() && new.not_secret.is_none() {
            self.add(
                Effect::Neutral,
                format!("{name} loses its `not_secret` reason"),
            );
        } else if old.not_secret != new.not_secret {
            self.not_secret(new);
        }
        if (&old.why, old.proposed) != (&new.why, new.proposed) {
            self.add(
                Effect::Neutral,
                format!("{name} is now described as: {}", new.why),
            );
        }
    }
}

fn holds_more(new: &Field, old: &Field) -> bool {
    let list = |field: &Field| {
        field
            .list
            .clone()
            .map_or((1, None), |list| (list.max_items, list.separator))
    };
    let ((items, separator), (old_items, old_separator)) = (list(new), list(old));
    admits_more(&new.kind, &old.kind)
        || items > old_items
        || (separator.is_some() && separator != old_separator)
}

/// Whether every record that `narrow` matches also matches `wide`.
fn implies(narrow: &Schema, wide: &Schema) -> bool {
    let implied = |given: &Test, needed: &Test| match (given, needed) {
        (_, Test::Present) => true,
        (Test::OneOf(given), Test::OneOf(needed)) => {
            given.iter().all(|value| needed.contains(value))
        }
        (Test::Prefix(given), Test::Prefix(needed)) => given.starts_with(needed),
        _ => false,
    };
    let holds = |needed: &Condition| {
        narrow
            .conditions
            .iter()
            .any(|c| c.key == needed.key && implied(&c.test, &needed.test))
    };
    wide.conditions.iter().all(holds)
}

/// Whether `wide` surely includes `narrow`. Globs that can't be compared don't.
fn covers(wide: &Emitter, narrow: &Emitter) -> bool {
    let includes = |wide: &str, narrow: &str| {
        let only_stars = |glob: &str| !glob.contains(['?', '[', '{', '\\']);
        let comparable = only_stars(narrow) && (only_stars(wide) || !narrow.contains('*'));
        wide == narrow || wide == "*" || (comparable && super::glob_matches(wide, narrow))
    };
    match (wide, narrow) {
        (
            Emitter::Pods {
                namespace,
                pod,
                container,
                stream,
            },
            Emitter::Pods {
                namespace: its_namespace,
                pod: its_pod,
                container: its_container,
                stream: its_stream,
            },
        ) => [
            (namespace, its_namespace),
            (pod, its_pod),
            (container, its_container),
            (stream, its_stream),
        ]
        .iter()
        .all(|(wide, narrow)| includes(wide, narrow)),
        (
            Emitter::Files { path, rotated },
            Emitter::Files {
                path: its_path,
                rotated: its_rotated,
            },
        ) => {
            let includes_files = |wide: &str, narrow: &str| {
                let (folder, names) = super::split_folder(wide);
                let (its_folder, its_names) = super::split_folder(narrow);
                folder == its_folder && includes(names, its_names)
            };
            path == its_path
                && its_rotated
                    .iter()
                    .all(|narrow| rotated.iter().any(|wide| includes_files(wide, narrow)))
        }
        _ => wide == narrow,
    }
}
