//! Chooses which of a source's schemas a line belongs to.
//!
//! The first schema whose `match` holds is chosen. Neighbouring schemas that parse alike form a
//! [`SchemaGroup`], so that a line is parsed once for all of them.

use super::schema::CompiledSchema;
use super::schema_group::{SchemaGroup, Selection};

/// Stands for the schemas that one source admits. It is valid only in the admitter that gave it.
#[derive(Clone, Copy, PartialEq)]
pub struct GateId(pub(super) usize);

/// The schemas that one source admits.
pub(super) struct Gate {
    /// In the order in which they are tried.
    pub groups: Vec<SchemaGroup>,
}

impl Gate {
    /// `admitted` holds indexes into `schemas`.
    pub fn new(admitted: &[usize], schemas: &[CompiledSchema], max_depth: usize) -> Self {
        let parse_alike =
            |a: &usize, b: &usize| schemas[*a].schema.parse == schemas[*b].schema.parse;
        let groups = admitted.chunk_by(parse_alike).enumerate();
        let groups =
            groups.map(|(group, members)| SchemaGroup::new(group, members, schemas, max_depth));
        Self {
            groups: groups.collect(),
        }
    }

    /// Parses a line, and chooses its rule. A line that no schema matches is rejected if any group
    /// rejects it.
    #[inline]
    pub fn select(&mut self, line: &[u8]) -> Selection {
        let mut selection = Selection::Noise;
        for group in &mut self.groups {
            match (group.select(line), selection) {
                (matched @ Selection::Matched { .. }, _) => return matched,
                (rejected @ Selection::Rejected(_), Selection::Noise) => selection = rejected,
                _ => {}
            }
        }
        selection
    }
}
