//! Decides whether a line is noise, a rejection or a record.
//!
//! Everything that can cost a whole record is found here, before any of the record is appended,
//! because a column can't take a value back. The judge stores nothing itself.

use super::gate::{Gate, GateId};
use super::key_index::IndexedLine;
use super::raw_line::RawLine;
use super::raw_value::RawValue;
use super::rule::Rule;
use super::schema::CompiledSchema;
use super::schema_group::Selection;
use super::verdict::{Rejection, RejectionReason};
use super::violations::Violations;
use crate::text::bytes_without_bom;

/// Parses lines and gives their verdicts.
pub(super) struct Judge {
    /// Indexed by [`GateId`].
    gates: Vec<Gate>,
    max_line: usize,
    max_depth: usize,
    reveals_unknown_keys: bool,
    /// The last record's forbidden keys. The list is kept here so that no line allocates one.
    forbidden_keys: Vec<usize>,
}

/// What a line is.
pub(super) enum Judgement<'a> {
    Noise,
    Rejected(Rejection),
    Accepted(AcceptedRecord<'a>),
}

/// A record that will give a row. The judge returns one only after each value of a
/// [decisive](super::field_check::FieldCheck::is_decisive) field has passed.
pub(super) struct AcceptedRecord<'a> {
    pub schema: &'a CompiledSchema,
    /// How many keys it has that its schema doesn't name.
    pub undeclared_keys: u32,
    /// The forbidden keys that it has, as ascending indexes into the schema's `forbid`.
    pub forbidden_keys: &'a [usize],
    rule: &'a Rule,
    line: IndexedLine<'a>,
}

impl Judge {
    /// A judge with no gates yet.
    pub fn new(max_line: usize, max_depth: usize) -> Self {
        Self {
            gates: Vec::new(),
            max_line,
            max_depth,
            reveals_unknown_keys: false,
            forbidden_keys: Vec::new(),
        }
    }

    /// The length of the longest line that is parsed.
    #[inline]
    pub fn max_line(&self) -> usize {
        self.max_line
    }

    /// Makes the gates that are added from now on keep the names of unknown keys.
    pub fn reveal_unknown_keys(&mut self) {
        self.reveals_unknown_keys = true;
    }

    /// Adds the next gate. `admitted` holds indexes into `schemas`.
    pub fn add_gate(&mut self, admitted: &[usize], schemas: &[CompiledSchema]) {
        let mut gate = Gate::new(admitted, schemas, self.max_depth);
        if self.reveals_unknown_keys {
            for group in &mut gate.groups {
                group.index.keep_unknown_names();
            }
        }
        self.gates.push(gate);
    }

    /// Gives back the memory that judging a long line took.
    pub fn release_strings(&mut self, gate: GateId) {
        for group in &mut self.gates[gate.0].groups {
            group.index.release_strings();
        }
    }

    /// Judges one line. A record's undeclared keys are counted even if it is then rejected.
    #[inline]
    pub fn judge<'a>(
        &'a mut self,
        gate: GateId,
        line: RawLine<'a>,
        schemas: &'a [CompiledSchema],
        violations: &mut Violations,
    ) -> Judgement<'a> {
        if line.bytes().len() > self.max_line {
            return Judgement::Rejected(Rejection::of_line(RejectionReason::TooLong));
        }

        let gate = &mut self.gates[gate.0];
        let bytes = bytes_without_bom(line.bytes());
        let (group, rule) = match gate.select(bytes) {
            Selection::Noise => return Judgement::Noise,
            Selection::Rejected(rejection) => return Judgement::Rejected(rejection),
            Selection::Matched { group, rule } => (&gate.groups[group], rule),
        };
        let rule = &group.rules[rule];
        let line = group.index.over(bytes);

        let undeclared_keys = rule.find_disallowed_keys(line, &mut self.forbidden_keys);
        if undeclared_keys > 0 {
            let revealed_names = rule.undeclared_names(line);
            violations.count_undeclared_keys(rule.schema, undeclared_keys, revealed_names);
        }

        let record = AcceptedRecord {
            schema: &schemas[rule.schema],
            undeclared_keys,
            forbidden_keys: &self.forbidden_keys,
            rule,
            line,
        };
        if let Some(rejection) = record.failed_decisive_field() {
            return Judgement::Rejected(rejection);
        }
        if let Some(rejection) = record.key_that_breaks_closed_schema() {
            return Judgement::Rejected(rejection);
        }
        Judgement::Accepted(record)
    }
}

impl AcceptedRecord<'_> {
    /// The index of its schema among the policy's.
    #[inline]
    pub fn schema_index(&self) -> usize {
        self.rule.schema
    }

    /// The value that the line offers to the schema's field with this index.
    #[inline(always)]
    pub fn value(&self, field: usize) -> Option<RawValue<'_>> {
        self.rule.lookups[field].find(self.line, &self.schema.checks[field])
    }

    /// The same value, if it is simply what the line has at the field's key.
    #[inline(always)]
    pub fn usual_value(&self, field: usize) -> Option<RawValue<'_>> {
        self.rule.lookups[field].find_if_usual(self.line, &self.schema.checks[field])
    }

    #[inline]
    fn failed_decisive_field(&self) -> Option<Rejection> {
        for &field in &self.schema.decisive_fields {
            let check = &self.schema.checks[field];
            if let Some(value) = self.usual_value(field)
                && check.pass(value).is_ok()
            {
                continue;
            }

            let reason = match self.value(field) {
                None if check.is_required() => RejectionReason::MissingField,
                Some(value) if check.pass(value).is_err() => RejectionReason::InvalidField,
                _ => continue,
            };
            return Some(Rejection::of_field(reason, self.rule.schema, field));
        }
        None
    }

    #[inline]
    fn key_that_breaks_closed_schema(&self) -> Option<Rejection> {
        if !self.schema.is_closed {
            return None;
        }

        let schema = self.rule.schema;
        if let Some(&forbidden) = self.forbidden_keys.first() {
            let name = self.schema.name_index_of_forbidden(forbidden);
            return Some(Rejection::of_field(
                RejectionReason::ForbiddenKey,
                schema,
                name,
            ));
        }
        if self.undeclared_keys > 0 {
            return Some(Rejection::of_record(RejectionReason::UnknownKey, schema));
        }
        None
    }
}
