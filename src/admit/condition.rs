//! One condition of a schema's `match`, in terms of its gate's keys.

use super::fast::bytes::equal;
use super::key_index::IndexedLine;
use super::key_tree::{KeyId, KeyTree};
use super::number;
use super::raw_value::{RawValue, ValueKind};
use super::trace::Trace;
use crate::policy::{Condition, ConditionTest, Scalar, Schema, TextFormat};

pub(super) struct KeyCondition {
    pub key: KeyId,
    /// The key itself, or the string in the line from which it is parsed.
    pub key_in_line: KeyId,
    test: ConditionTest,
    /// One for each format of each text that holds the key, with that text's own key.
    traces: Vec<(KeyId, Trace)>,
}

/// What a line with a text that doesn't fit its format shows of a condition.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConditionSign {
    Holds,
    /// The text that should have had the key has the condition's trace.
    Traced,
    /// That text's format leaves no trace of it.
    Unknown,
    Fails,
}

impl KeyCondition {
    /// Declares the condition's key in `tree`.
    pub fn new(condition: &Condition, schema: &Schema, tree: &mut KeyTree) -> Self {
        // A marker with any value shows that a record was meant.
        let is_marker = schema.marker.as_ref() == Some(&condition.key);
        let traced_test = (!is_marker).then_some(&condition.test);

        let mut traces = Vec::new();
        for parsing in &schema.parse {
            // A JSON line is searched as a fragment instead.
            let is_json_line = parsing.key.0.is_empty() && parsing.format == TextFormat::Json;
            if !is_json_line
                && let Some(keys @ [_, ..]) = condition.key.0.strip_prefix(&parsing.key.0[..])
                && let Some(trace) = Trace::of(&parsing.format, keys, traced_test)
            {
                traces.push((tree.declare(&parsing.key), trace));
            }
        }

        Self {
            key: tree.declare(&condition.key),
            key_in_line: tree.declare(&schema.path_in_line(&condition.key)),
            test: condition.test.clone(),
            traces,
        }
    }

    /// A repeated key meets the condition if any of its values does.
    #[inline]
    pub fn holds(&self, line: IndexedLine<'_>) -> bool {
        let has_passing_value = line.has_value(self.key, |value| self.passes(value));
        match self.test {
            ConditionTest::Absent => !has_passing_value,
            _ => has_passing_value,
        }
    }

    /// Whether a condition that holds has a repeated key, of which another value fails it.
    pub fn is_in_doubt(&self, line: IndexedLine<'_>) -> bool {
        self.test != ConditionTest::Absent && line.has_value(self.key, |value| !self.passes(value))
    }

    /// For a key that must be absent, this says whether the value counts as present.
    #[inline(always)]
    fn passes(&self, value: RawValue<'_>) -> bool {
        match &self.test {
            ConditionTest::Present | ConditionTest::Absent => value.kind != ValueKind::Null,
            ConditionTest::Prefix(prefix) => value.starts_with(prefix.as_bytes()),
            ConditionTest::OneOf(allowed) => allowed.iter().any(|scalar| equals(value, scalar)),
        }
    }

    pub fn sign_in(&self, line: IndexedLine<'_>) -> ConditionSign {
        if self.holds(line) {
            return ConditionSign::Holds;
        }
        let Some((holder, text)) = line.unread_text_above(self.key) else {
            return ConditionSign::Fails;
        };

        let mut sign = ConditionSign::Unknown;
        for (_, trace) in self.traces.iter().filter(|(key, _)| *key == holder) {
            if trace.is_in(text) {
                return ConditionSign::Traced;
            }
            sign = ConditionSign::Fails;
        }
        sign
    }
}

#[inline]
fn equals(value: RawValue<'_>, scalar: &Scalar) -> bool {
    match scalar {
        Scalar::Text(expected) => value
            .text()
            .is_some_and(|text| equal(&text, expected.as_bytes())),
        Scalar::Bool(expected) => value.boolean() == Some(*expected),
        Scalar::Int(expected) => value
            .unquoted_text()
            .is_some_and(|digits| number::whole(&digits) == Ok(i128::from(*expected))),
    }
}
