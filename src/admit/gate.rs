//! Chooses which of a source's schemas a line belongs to.
//!
//! The first schema whose `match` holds is chosen. A line that matches none is noise, unless it has
//! a schema's marker: the key by which an emitter says that a line is an audit record. Such a line
//! is rejected, so that a broken or unapproved record leaves a trace.

use super::json;
use super::key_index::{IndexedLine, KeyIndex};
use super::key_tree::KeyTree;
use super::rule::Rule;
use super::schema::CompiledSchema;
use super::verdict::{Rejection, RejectionReason};

/// Stands for the schemas that one source admits. It is valid only in the admitter that gave it.
#[derive(Clone, Copy, PartialEq)]
pub struct GateId(pub(super) usize);

/// The schemas that one source admits.
pub(super) struct Gate {
    /// Knows every key that any of the rules names.
    pub index: KeyIndex,
    /// One for each schema, in the order in which they are tried.
    rules: Vec<Rule>,
    /// The outermost key of each marker's path, which may be all that a torn line has left.
    outer_marker_keys: Vec<String>,
    max_depth: usize,
}

/// What a gate makes of a line, before any field is looked at.
pub(super) enum Selection<'a> {
    Noise,
    Rejected(Rejection),
    Matched(&'a Rule),
}

impl Gate {
    /// `admitted` holds indexes into `schemas`.
    pub fn new(admitted: &[usize], schemas: &[CompiledSchema], max_depth: usize) -> Self {
        let mut tree = KeyTree::new();
        let mut rules = Vec::new();
        let mut outer_marker_keys = Vec::new();
        for &index in admitted {
            let schema = &schemas[index].schema;
            rules.push(Rule::new(index, schema, &mut tree));
            if let Some(marker) = &schema.marker {
                outer_marker_keys.push(marker.0[0].clone());
            }
        }

        // A rule needs a role for the other rules' keys too, so this waits until all are known.
        let paths = tree.paths();
        for rule in &mut rules {
            rule.assign_roles(&schemas[rule.schema].schema, &paths);
        }

        Self {
            index: KeyIndex::new(tree, max_depth),
            rules,
            outer_marker_keys,
            max_depth,
        }
    }

    /// Chooses the rule for a line that this gate's index has parsed.
    #[inline]
    pub fn select(&self, line: IndexedLine<'_>) -> Selection<'_> {
        let matched = self.rules.iter().find(|rule| rule.matches(line));
        if !line.is_well_formed() {
            return self.select_malformed(line.bytes(), matched);
        }
        let Some(rule) = matched else {
            return self.select_unmatched(line);
        };

        if line.is_too_deep() {
            return rejected(RejectionReason::TooDeep, matched);
        }
        if rule.has_repeated_declared_key(line) {
            return rejected(RejectionReason::RepeatedKey, matched);
        }
        Selection::Matched(rule)
    }

    /// A well-formed line that matches no schema is rejected if it has a marker.
    fn select_unmatched(&self, line: IndexedLine<'_>) -> Selection<'_> {
        if !self.rules.iter().any(|rule| rule.has_marker_key(line)) {
            return Selection::Noise;
        }
        if line.is_too_deep() {
            return rejected(RejectionReason::TooDeep, None);
        }

        match self.rules.iter().find(|rule| rule.marker_matches(line)) {
            Some(rule) => rejected(RejectionReason::Mismatch, Some(rule)),
            None => rejected(RejectionReason::UnknownSchema, None),
        }
    }

    /// A malformed line is rejected if it looks like a record: either it matched a schema before
    /// its fault, or it starts as an object and has a marker among its outermost keys.
    fn select_malformed(&self, line: &[u8], matched: Option<&Rule>) -> Selection<'_> {
        let mut has_marker = false;
        let depth = json::outline(line, |key| has_marker |= self.is_outer_marker_key(key));

        let text = line.trim_ascii();
        let is_marked_object = has_marker && text.starts_with(b"{");
        // A schema with no conditions matches everything, but a blank line is still no record.
        let is_matched_text = matched.is_some() && !text.is_empty();
        if !is_marked_object && !is_matched_text {
            return Selection::Noise;
        }

        // The parser gives up on very deep nesting, which makes even a valid line look malformed.
        if depth > self.max_depth {
            return rejected(RejectionReason::TooDeep, matched);
        }
        rejected(RejectionReason::Malformed, matched)
    }

    fn is_outer_marker_key(&self, quoted: &[u8]) -> bool {
        let Some(name) = json::unescape(quoted) else {
            return false;
        };
        let mut markers = self.outer_marker_keys.iter();
        markers.any(|marker| marker.as_bytes() == name)
    }
}

fn rejected(reason: RejectionReason, rule: Option<&Rule>) -> Selection<'static> {
    Selection::Rejected(match rule {
        Some(rule) => Rejection::of_record(reason, rule.schema),
        None => Rejection::of_line(reason),
    })
}
