//! Counts of what was withheld, rejected or missed, for metrics, the agent's log and dry runs.

use std::collections::BTreeMap;

use super::verdict::{Fault, Rejection};
use crate::provenance::GapReason;

/// A pod chooses its keys, so both the number and the length of revealed names are bounded.
const MAX_REVEALED_NAMES: usize = 1000;
const MAX_REVEALED_CHARS: usize = 128;

/// Which value was withheld, and why.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Withholding {
    /// The schema's index.
    pub schema: usize,
    /// This index counts through the schema's fields, and then on through its forbidden keys.
    pub name: usize,
    /// What was wrong with the value.
    pub fault: Fault,
}

/// What was withheld or rejected, and why. Schemas, fields and forbidden keys are given as indexes,
/// which the admitter turns into the policy's names.
#[derive(Default)]
pub struct Violations {
    /// Withheld values.
    pub withheld: BTreeMap<Withholding, u64>,
    /// Undeclared keys by schema.
    pub unknown: BTreeMap<usize, u64>,
    /// Rejected lines.
    pub rejected: BTreeMap<Rejection, u64>,
    /// Rows of the gaps table.
    pub gaps: BTreeMap<GapReason, u64>,
    /// Undeclared keys by schema and path. The paths are content, so this is empty unless
    /// [`Admitter::reveal_unknown_keys`](super::Admitter::reveal_unknown_keys) was called.
    pub unknown_names: BTreeMap<(usize, String), u64>,
}

impl Violations {
    pub(super) fn count_withheld(&mut self, schema: usize, name: usize, fault: Fault) {
        let key = Withholding {
            schema,
            name,
            fault,
        };
        *self.withheld.entry(key).or_default() += 1;
    }

    pub(super) fn count_rejection(&mut self, rejection: Rejection) {
        *self.rejected.entry(rejection).or_default() += 1;
    }

    pub(super) fn count_gap(&mut self, reason: GapReason) {
        *self.gaps.entry(reason).or_default() += 1;
    }

    /// `revealed_names` is empty except in a dry run whose operator asked for them.
    pub(super) fn count_undeclared_keys(
        &mut self,
        schema: usize,
        count: u32,
        revealed_names: Vec<String>,
    ) {
        *self.unknown.entry(schema).or_default() += u64::from(count);

        for name in revealed_names {
            let key = (schema, name.chars().take(MAX_REVEALED_CHARS).collect());
            let has_room = self.unknown_names.len() < MAX_REVEALED_NAMES;
            if has_room || self.unknown_names.contains_key(&key) {
                *self.unknown_names.entry(key).or_default() += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revealed_names_are_bounded_but_their_counts_are_not() {
        let mut violations = Violations::default();
        let names: Vec<_> = (0..1500).map(|n| format!("{n:x<200}")).collect();
        violations.count_undeclared_keys(0, 1500, names.clone());
        violations.count_undeclared_keys(0, 1500, names);

        assert_eq!(violations.unknown[&0], 3000);
        assert_eq!(violations.unknown_names.len(), MAX_REVEALED_NAMES);
        for ((_, name), count) in &violations.unknown_names {
            assert_eq!(name.len(), MAX_REVEALED_CHARS);
            assert_eq!(*count, 2);
        }
    }
}
