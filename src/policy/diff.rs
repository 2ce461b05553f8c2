//! What changed between two policies, and whether it lets more be kept.
//!
//! This module walks both policies and puts each difference into words. Where a difference could go
//! either way, `inclusion` says whether the new side admits anything that the old one refused.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::capacity::can_hold_space;
use super::field::Field;
use super::inclusion::{conditions_imply, emitter_includes, field_admits_more};
use super::key_path::KeyPath;
use super::model::{Emitter, Policy};
use super::parsing::Parsing;
use super::schema::{Condition, OnViolation, Schema};

/// The subject of a change that concerns no one schema.
const WHOLE_ARCHIVE: &str = "archive";

/// What a change does to what may be kept. The gravest effect sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    /// Old and new Parquet files could not be read as one table, so the change needs a new schema
    /// version.
    Incompatible,
    /// More may be kept, or it is guarded less. A change that also narrows counts as this.
    Widens,
    /// Less may be kept, or it is guarded more.
    Narrows,
    /// The same may be kept.
    Neutral,
}

impl Effect {
    fn widens_if(is_wider: bool) -> Self {
        if is_wider {
            Self::Widens
        } else {
            Self::Narrows
        }
    }

    /// The effect of a change that may admit new things, refuse old ones, or do both or neither.
    fn of_comparison(admits_more: bool, admits_less: bool) -> Self {
        if admits_more {
            Self::Widens
        } else if admits_less {
            Self::Narrows
        } else {
            Self::Neutral
        }
    }
}

/// One difference between two policies.
#[derive(Clone, Debug, Serialize)]
pub struct PolicyChange {
    /// What it does to what may be kept.
    pub effect: Effect,
    /// A schema's name, or `archive`.
    pub subject: String,
    /// The difference in a reviewer's words.
    pub text: String,
}

impl PolicyChange {
    /// A change to a column that needs a new schema version.
    pub(super) fn incompatible(schema: &str, what: &str) -> Self {
        Self {
            effect: Effect::Incompatible,
            subject: schema.to_owned(),
            text: format!(
                "{what}; old files could not be read with new ones, \
                 so give the schema a new version"
            ),
        }
    }
}

impl fmt::Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.text)
    }
}

/// Every difference between two policies, gravest first. It is empty only if they are equal.
pub fn diff(old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut changes = archive_changes(old, new);

    let names: BTreeSet<_> = old.schemas.keys().chain(new.schemas.keys()).collect();
    for name in names {
        changes.extend(schema_changes(name, old, new));
    }

    if changes.is_empty() && old != new {
        changes.push(PolicyChange {
            effect: Effect::Neutral,
            subject: WHOLE_ARCHIVE.to_owned(),
            text: "sources were reordered or regrouped".to_owned(),
        });
    }
    changes.sort_by_key(|change| change.effect);
    changes
}

fn archive_changes(old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut changes = SubjectChanges::new(WHOLE_ARCHIVE);
    if old.lock != new.lock {
        let text = format!("the lock goes from {} to {}", old.lock, new.lock);
        changes.add(Effect::widens_if(new.lock < old.lock), text);
    }
    changes.compare_retention(old.retention_days, new.retention_days);
    changes.list
}

/// The changes to a schema that at least one of the policies has, and to its sources.
fn schema_changes(name: &str, old: &Policy, new: &Policy) -> Vec<PolicyChange> {
    let mut changes = SubjectChanges::new(name);
    match (old.schemas.get(name), new.schemas.get(name)) {
        (Some(before), Some(after)) => changes.compare_schemas(before, after),
        (None, Some(added)) => changes.add_new_schema(added),
        (_, None) => changes.add(Effect::Narrows, "is no longer collected"),
    }

    let old_emitters: Vec<_> = old.emitters_of(name).collect();
    let new_emitters: Vec<_> = new.emitters_of(name).collect();
    changes.compare_emitters(&old_emitters, &new_emitters);
    changes.list
}

fn describe_values(field: &Field) -> String {
    if can_hold_space(field) {
        format!("{}; it can hold a space", field.values())
    } else {
        field.values()
    }
}

/// The changes found so far to one schema, or to the archive as a whole.
struct SubjectChanges<'a> {
    subject: &'a str,
    list: Vec<PolicyChange>,
}

impl<'a> SubjectChanges<'a> {
    fn new(subject: &'a str) -> Self {
        Self {
            subject,
            list: Vec::new(),
        }
    }

    fn add(&mut self, effect: Effect, text: impl Into<String>) {
        self.list.push(PolicyChange {
            effect,
            subject: self.subject.to_owned(),
            text: text.into(),
        });
    }

    fn add_incompatible(&mut self, what: &str) {
        let change = PolicyChange::incompatible(self.subject, what);
        self.list.push(change);
    }

    fn add_new_schema(&mut self, schema: &Schema) {
        let text = format!("is new, and kept for {} days", schema.retention_days);
        self.add(Effect::Widens, text);
        self.compare_parsings(&[], &schema.parse);
        for field in &schema.fields {
            self.add_new_field(field);
        }
    }

    fn add_new_field(&mut self, field: &Field) {
        let personal = if field.personal { "personal " } else { "" };
        let mut text = format!("adds the {personal}field {}", field.name);
        if field.place() != field.name {
            text += &format!(" from {}", field.place());
        }
        text += &format!(" ({}): {}", describe_values(field), field.why);
        self.add(Effect::Widens, text);
        self.add_not_secret_claim(field);
    }

    fn add_not_secret_claim(&mut self, field: &Field) {
        if let Some(reason) = &field.not_secret {
            let text = format!("{} is declared not to be a secret: {reason}", field.name);
            self.add(Effect::Widens, text);
        }
    }

    fn compare_retention(&mut self, old_days: u32, new_days: u32) {
        if old_days != new_days {
            let text = format!("retention goes from {old_days} to {new_days} days");
            self.add(Effect::widens_if(new_days > old_days), text);
        }
    }

    /// An emitter that comes or goes is neutral if one on the other side includes it.
    fn compare_emitters(&mut self, old: &[&Emitter], new: &[&Emitter]) {
        for added in new.iter().filter(|emitter| !old.contains(emitter)) {
            let effect = if old.iter().any(|other| emitter_includes(other, added)) {
                Effect::Neutral
            } else {
                Effect::Widens
            };
            self.add(effect, format!("is now admitted from {added}"));
        }

        for removed in old.iter().filter(|emitter| !new.contains(emitter)) {
            let effect = if new.iter().any(|other| emitter_includes(other, removed)) {
                Effect::Neutral
            } else {
                Effect::Narrows
            };
            self.add(effect, format!("loses its binding to {removed}"));
        }
    }

    fn compare_schemas(&mut self, old: &Schema, new: &Schema) {
        let found_before = self.list.len();

        self.compare_retention(old.retention_days, new.retention_days);
        self.compare_parsings(&old.parse, &new.parse);
        self.compare_conditions(&old.conditions, &new.conditions);
        if old.records != new.records {
            let text = format!(
                "takes imported records from [{}], not [{}]",
                new.records, old.records
            );
            self.add(Effect::Widens, text);
        }
        self.compare_on_violation(old.on_violation, new.on_violation);

        // Neither list stores anything, but each decides whether a key's arrival shows as drift.
        self.compare_keys("ignored", Effect::Widens, &old.ignore, &new.ignore);
        self.compare_keys("forbidden", Effect::Narrows, &old.forbid, &new.forbid);

        self.compare_field_lists(old, new);
        self.compare_neutral_keys(old, new);

        if self.list.len() == found_before && old != new {
            self.add(Effect::Neutral, "keys were reordered");
        }
    }

    /// Any change can offer a field values that it never saw. Even a format that is removed leaves
    /// its texts to the next.
    fn compare_parsings(&mut self, old: &[Parsing], new: &[Parsing]) {
        let found_before = self.list.len();
        for added in new.iter().filter(|parsing| !old.contains(parsing)) {
            self.add(Effect::Widens, format!("now reads {added}"));
        }
        for removed in old.iter().filter(|parsing| !new.contains(parsing)) {
            self.add(Effect::Widens, format!("no longer reads {removed}"));
        }
        if self.list.len() == found_before && old != new {
            self.add(Effect::Widens, "tries its formats in another order");
        }
    }

    fn compare_conditions(&mut self, old: &[Condition], new: &[Condition]) {
        if old == new {
            return;
        }

        let matched = if new.is_empty() {
            "every record".to_owned()
        } else {
            let conditions: Vec<_> = new.iter().map(Condition::to_string).collect();
            conditions.join(", and ")
        };
        let matches_more = !conditions_imply(new, old);
        let matches_less = !conditions_imply(old, new);
        let effect = Effect::of_comparison(matches_more, matches_less);
        self.add(effect, format!("now matches where {matched}"));
    }

    fn compare_on_violation(&mut self, old: OnViolation, new: OnViolation) {
        if old == new {
            return;
        }
        match new {
            OnViolation::Withhold => self.add(
                Effect::Widens,
                "a record with a violation is now stored in part",
            ),
            OnViolation::Reject => {
                self.add(Effect::Narrows, "a record with a violation is now rejected");
            }
        }
    }

    /// Removing a key has the opposite effect to adding one.
    fn compare_keys(&mut self, role: &str, on_adding: Effect, old: &[KeyPath], new: &[KeyPath]) {
        for key in new.iter().filter(|key| !old.contains(key)) {
            self.add(on_adding, format!("{key} is now {role}"));
        }

        let on_removing = Effect::widens_if(on_adding == Effect::Narrows);
        for key in old.iter().filter(|key| !new.contains(key)) {
            self.add(on_removing, format!("{key} is no longer {role}"));
        }
    }

    /// Compares the keys that change how rows are described or read, and not what is kept.
    fn compare_neutral_keys(&mut self, old: &Schema, new: &Schema) {
        let keys = [
            ("purpose", old.purpose != new.purpose),
            ("marker", old.marker != new.marker),
            ("unique", old.unique != new.unique),
            ("snapshot", old.snapshot != new.snapshot),
            ("lookup", old.lookup != new.lookup),
            ("event_time", old.event_time != new.event_time),
        ];
        for (key, has_changed) in keys {
            if has_changed {
                self.add(Effect::Neutral, format!("{key} changed"));
            }
        }
    }

    fn compare_field_lists(&mut self, old: &Schema, new: &Schema) {
        for field in &new.fields {
            match old.field_ignoring_case(&field.name) {
                Some(before) => self.compare_fields(before, field),
                None => self.add_new_field(field),
            }
        }
        for field in &old.fields {
            if new.field_ignoring_case(&field.name).is_none() {
                self.add(Effect::Narrows, format!("drops the field {}", field.name));
            }
        }
    }

    /// Compares two fields whose names differ at most in case.
    fn compare_fields(&mut self, old: &Field, new: &Field) {
        let name = &new.name;
        if old.name != new.name {
            self.add_incompatible(&format!("{} becomes {name}", old.name));
        }
        self.compare_field_types(old, new);
        let is_read_alike =
            old.paths().eq(new.paths()) && old.items == new.items && old.unless == new.unless;
        if !is_read_alike {
            let text = format!("{name} is read from {}, not {}", new.place(), old.place());
            self.add(Effect::Widens, text);
        }

        self.compare_restriction(name, "required", old.required, new.required);
        self.compare_restriction(name, "personal", old.personal, new.personal);

        if old.not_secret.is_some() && new.not_secret.is_none() {
            let text = format!("{name} loses its `not_secret` reason");
            self.add(Effect::Neutral, text);
        } else if old.not_secret != new.not_secret {
            self.add_not_secret_claim(new);
        }
        if old.why != new.why || old.proposed != new.proposed {
            let text = format!("{name} is now described as: {}", new.why);
            self.add(Effect::Neutral, text);
        }
    }

    fn compare_field_types(&mut self, old: &Field, new: &Field) {
        let name = &new.name;
        let old_column = old.column_type();
        let new_column = new.column_type();

        if old_column != new_column {
            self.add_incompatible(&format!("{name} changes from {old_column} to {new_column}"));
        } else if old.kind != new.kind || old.list != new.list || old.null_if != new.null_if {
            let admits_more = field_admits_more(new, old);
            let admits_less = field_admits_more(old, new);
            let text = format!(
                "{name} goes from ({}) to ({})",
                describe_values(old),
                describe_values(new)
            );
            self.add(Effect::of_comparison(admits_more, admits_less), text);
        }
    }

    /// Compares a field's flag that narrows the policy when it is set.
    fn compare_restriction(&mut self, field: &str, flag: &str, was_set: bool, is_set: bool) {
        if is_set && !was_set {
            self.add(Effect::Narrows, format!("{field} is now {flag}"));
        } else if was_set && !is_set {
            self.add(Effect::Widens, format!("{field} is no longer {flag}"));
        }
    }
}
