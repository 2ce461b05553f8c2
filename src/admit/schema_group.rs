//! Chooses among schemas that parse a line alike.
//!
//! A line that matches none is noise, unless something shows that it was meant as a record: a
//! schema's marker, the text that its format `contains`, or its `match` in a text that can't be
//! parsed. Such a line is rejected, so that a broken or unapproved record is never silent.

use super::json::{self, Outline};
use super::key_index::{Fit, IndexedLine, KeyIndex};
use super::key_tree::{KeyId, KeyTree};
use super::rule::Rule;
use super::schema::CompiledSchema;
use super::verdict::{Rejection, RejectionReason};
use crate::policy::{KeyPath, TextFormat};

/// Neighbouring schemas of one source that have the same `parse`.
pub(super) struct SchemaGroup {
    /// Knows every key that any of the rules names.
    pub index: KeyIndex,
    /// One for each schema, in the order in which they are tried. There is at least one.
    pub rules: Vec<Rule>,
    /// Its place among its gate's groups.
    group: usize,
    /// Whether JSON is among the formats of a line.
    reads_json: bool,
    /// The outermost key of each marker's path, which may be all that a torn line has left.
    outer_marker_keys: Vec<String>,
    /// The keys in a JSON line on which the rules' conditions depend, each once.
    condition_keys: Vec<KeyId>,
}

/// What a gate makes of a line, before any field is looked at.
#[derive(Clone, Copy)]
pub(super) enum Selection {
    Noise,
    Rejected(Rejection),
    /// The indexes of a gate's group, and of the rule in it.
    Matched {
        group: usize,
        rule: usize,
    },
}

impl SchemaGroup {
    /// `members` holds indexes into `schemas`.
    pub fn new(
        group: usize,
        members: &[usize],
        schemas: &[CompiledSchema],
        max_depth: usize,
    ) -> Self {
        let mut tree = KeyTree::new();
        let mut rules = Vec::new();
        let mut outer_marker_keys = Vec::new();
        for &index in members {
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

        let mut condition_keys: Vec<_> = rules.iter().flat_map(Rule::condition_keys).collect();
        condition_keys.sort_unstable();
        condition_keys.dedup();

        let schema = &schemas[members[0]].schema;
        let line_formats = schema.parsings_of(&KeyPath::default());
        Self {
            index: KeyIndex::new(tree, schema, max_depth),
            rules,
            group,
            reads_json: line_formats
                .iter()
                .any(|line| line.format == TextFormat::Json),
            outer_marker_keys,
            condition_keys,
        }
    }

    /// Parses a line, and chooses its rule.
    #[inline]
    pub fn select(&mut self, bytes: &[u8]) -> Selection {
        self.index.parse(bytes);
        let line = self.index.over(bytes);
        let matched = self.rules.iter().position(|rule| rule.matches(line));

        match (line.fit(), matched) {
            (Fit::Whole | Fit::CutShort, Some(rule)) => self.select_matched(line, rule),
            (Fit::Whole | Fit::CutShort, None) => self.select_unmatched(line),
            (Fit::Broken, _) => {
                let only_rule = (self.rules.len() == 1).then_some(0);
                self.reject(RejectionReason::WrongFormat, only_rule)
            }
            _ if let Some(rule) = self.rules.iter().position(|rule| rule.is_traced(line)) => {
                self.reject(RejectionReason::WrongFormat, Some(rule))
            }
            (Fit::TornJson(start), _) => self.select_torn(bytes, start as usize, matched),
            _ if !self.reads_json || bytes.trim_ascii().is_empty() => Selection::Noise,
            // A schema with no conditions takes every line for a record.
            (_, Some(_)) => self.reject(RejectionReason::Malformed, matched),
            _ if bytes.trim_ascii_start().starts_with(b"\"") => {
                self.select_fragment(bytes, RejectionReason::Multiline)
            }
            _ => self.select_fragment(bytes, RejectionReason::Prefixed),
        }
    }

    #[inline]
    fn select_matched(&self, line: IndexedLine<'_>, rule: usize) -> Selection {
        if line.is_too_deep() {
            return self.reject(RejectionReason::TooDeep, Some(rule));
        }
        if self.rules[rule].has_repeated_declared_key(line) {
            return self.reject(RejectionReason::RepeatedKey, Some(rule));
        }
        Selection::Matched {
            group: self.group,
            rule,
        }
    }

    /// A well-formed line that matches no schema is rejected if it has a marker, or if a string
    /// that could have made it match is broken.
    fn select_unmatched(&self, line: IndexedLine<'_>) -> Selection {
        if let Some(rule) = self
            .rules
            .iter()
            .position(|rule| rule.may_have_matched(line) || rule.is_traced(line))
        {
            return self.reject(RejectionReason::WrongFormat, Some(rule));
        }
        if !self.rules.iter().any(|rule| rule.has_marker_key(line)) {
            return Selection::Noise;
        }
        if line.is_too_deep() {
            return self.reject(RejectionReason::TooDeep, None);
        }

        match self.rules.iter().position(|rule| rule.marker_matches(line)) {
            Some(rule) => self.reject(RejectionReason::Mismatch, Some(rule)),
            None => self.reject(RejectionReason::UnknownSchema, None),
        }
    }

    /// A line that is torn after `start` is rejected if it looks like a record: it matched a schema
    /// before its fault, or has a marker among its outermost keys, or a record's keys further on.
    #[cold]
    fn select_torn(&mut self, line: &[u8], start: usize, matched: Option<usize>) -> Selection {
        if matched.is_some() || self.has_outer_marker_key(&line[start..]) {
            return self.reject(RejectionReason::Malformed, matched);
        }
        self.select_fragment(line, RejectionReason::Malformed)
    }

    fn has_outer_marker_key(&self, object: &[u8]) -> bool {
        for mark in Outline::new(object).filter(|mark| mark.depth == 1) {
            let is_key = object.get(json::skip_space(object, mark.end)) == Some(&b':');
            let name = mark.string.and_then(|name| name.within(object).text());
            if is_key
                && let Some(name) = name
                && self
                    .outer_marker_keys
                    .iter()
                    .any(|key| key.as_bytes() == &*name)
            {
                return true;
            }
        }
        false
    }

    /// A line that has no format is rejected for `reason` if a record's keys are somewhere in it.
    #[cold]
    fn select_fragment(&mut self, bytes: &[u8], reason: RejectionReason) -> Selection {
        self.index.parse_fragment(bytes, &self.condition_keys);
        let line = self.index.over(bytes);
        match self.rules.iter().position(|rule| rule.fits_fragment(line)) {
            Some(rule) => self.reject(reason, Some(rule)),
            None => Selection::Noise,
        }
    }

    fn reject(&self, reason: RejectionReason, rule: Option<usize>) -> Selection {
        Selection::Rejected(match rule {
            Some(rule) => Rejection::of_record(reason, self.rules[rule].schema),
            None => Rejection::of_line(reason),
        })
    }
}
