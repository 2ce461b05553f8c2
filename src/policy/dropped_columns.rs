//! The columns that an earlier policy had and a later one dropped.
//!
//! The archive still has rows with these columns, so none may return with another type. A diff of
//! two policies can't see that, so the lock file remembers them from one approval to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::diff::PolicyChange;
use super::model::Policy;
use super::schema::Schema;

/// By table and then by name, the type that each dropped column had. No table is empty.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct DroppedColumns(BTreeMap<String, BTreeMap<String, String>>);

impl DroppedColumns {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts every column of a schema as dropped.
    pub(super) fn add_schema(&mut self, schema: &Schema) {
        for field in &schema.fields {
            let columns = self.0.entry(schema.table()).or_default();
            columns.insert(field.name.clone(), field.column_type());
        }
    }

    /// These columns and those of `old`, without the ones that `new` has.
    pub(super) fn after_change(&self, old: &Policy, new: &Policy) -> Self {
        let mut dropped = self.clone();
        for schema in old.schemas.values() {
            dropped.add_schema(schema);
        }

        for schema in new.schemas.values() {
            if let Some(columns) = dropped.0.get_mut(&schema.table()) {
                for field in &schema.fields {
                    columns.remove(&field.name);
                }
            }
        }
        dropped.0.retain(|_, columns| !columns.is_empty());
        dropped
    }

    /// One change for each of these columns that `new` brings back with another type or spelling.
    pub(super) fn incompatible_returns(&self, new: &Policy) -> Vec<PolicyChange> {
        let mut changes = Vec::new();
        for schema in new.schemas.values() {
            let Some(columns) = self.0.get(&schema.table()) else {
                continue;
            };
            for (name, old_type) in columns {
                let Some(field) = schema.field_ignoring_case(name) else {
                    continue;
                };
                let new_type = field.column_type();
                if field.name != *name || new_type != *old_type {
                    let what = format!(
                        "{name} was {old_type}, and returns as {} of type {new_type}",
                        field.name
                    );
                    changes.push(PolicyChange::incompatible(&schema.name, &what));
                }
            }
        }
        changes
    }
}
