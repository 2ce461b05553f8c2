//! Shows each event once, where a schema has a `unique` key.
//!
//! A row is judged by the policy that admitted it, so no later policy hides or changes it. A table
//! is therefore split by `sink_policy` into one part for each rule, and the parts are united again.
//! Before that, `repeated_lines` takes out the lines that a node stored twice.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::prelude::{DataFrame, ident, lit};

use super::expressions::{ShownCopy, field_columns, first_by, is_among, union_all};
use super::repeated_lines::without_repeated_lines;
use crate::catalog::Catalog;
use crate::policy::Schema;

/// How some policies identify a table's records.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RecordIdentity {
    /// The fields of the key. It is empty if records have no key.
    pub unique: Vec<String>,
    /// Whether a record is the state of something, which a later record with its key replaces.
    pub is_snapshot: bool,
}

/// Which rows count, of several that share a key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum DuplicateRule {
    /// There is no key, so two equal rows are two events.
    AllCount,
    /// A record that comes again with other values is no copy, so both are shown.
    FirstOfEqualRows,
    /// The latest snapshot with this key replaces the others.
    LatestOf(Vec<String>),
}

impl DuplicateRule {
    fn for_identity(identity: RecordIdentity) -> Self {
        if identity.unique.is_empty() {
            Self::AllCount
        } else if identity.is_snapshot {
            Self::LatestOf(identity.unique)
        } else {
            Self::FirstOfEqualRows
        }
    }

    fn apply(&self, rows: DataFrame, schema: &Schema) -> Result<DataFrame> {
        match self {
            Self::AllCount => Ok(rows),
            Self::FirstOfEqualRows => {
                let key = field_columns(schema);
                first_by(rows, key, ShownCopy::First.order(), lit(false))
            }
            Self::LatestOf(unique) => {
                let key = unique.iter().map(ident).collect();
                first_by(rows, key, ShownCopy::Latest.order(), lit(false))
            }
        }
    }
}

/// For each way in which the table's records were identified, the digests of the policies that did.
pub(super) fn policies_by_identity(
    catalog: &Catalog,
    table: &str,
) -> BTreeMap<RecordIdentity, Vec<String>> {
    let mut policies: BTreeMap<RecordIdentity, Vec<String>> = BTreeMap::new();
    for (digest, policy) in &catalog.policies {
        let Some(schema) = policy.schema_of(table) else {
            continue;
        };
        let identity = RecordIdentity {
            unique: schema.unique,
            is_snapshot: schema.snapshot,
        };
        let digests = policies.entry(identity).or_default();
        digests.push(digest.to_string());
    }
    policies
}

/// The rows as a query sees them. `schema` has the fields of every policy.
pub(super) fn without_duplicates(
    rows: DataFrame,
    schema: &Schema,
    catalog: &Catalog,
) -> Result<DataFrame> {
    let mut rules: BTreeMap<DuplicateRule, Vec<String>> = BTreeMap::new();
    for (identity, policies) in policies_by_identity(catalog, &schema.table()) {
        let rule = DuplicateRule::for_identity(identity);
        rules.entry(rule).or_default().extend(policies);
    }

    // Of a snapshot's copies the latest counts, since it shows that the state still stood then.
    let is_for_snapshots = |rule| matches!(rule, &DuplicateRule::LatestOf(_));
    let shown = if rules.keys().any(is_for_snapshots) {
        ShownCopy::Latest
    } else {
        ShownCopy::First
    };
    let lines = without_repeated_lines(rows, schema, shown, &catalog.reports)?;

    let mut parts = Vec::new();
    for (place, (rule, policies)) in rules.iter().enumerate() {
        let mut part = lines.clone();
        if place > 0 {
            part = part.filter(is_among("sink_policy", policies))?;
        } else if rules.len() > 1 {
            // The first part also takes any row whose policy is not known.
            let other_policies = rules.values().skip(1).flatten();
            part = part.filter(!is_among("sink_policy", other_policies))?;
        }
        parts.push(rule.apply(part, schema)?);
    }
    Ok(union_all(parts)?.unwrap_or(lines))
}
