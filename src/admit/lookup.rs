//! Finds the value that a line offers to one field. It only chooses, and admits nothing.

use super::field_check::FieldCheck;
use super::key_index::IndexedLine;
use super::key_tree::{KeyId, KeyTree};
use super::raw_value::RawValue;
use crate::policy::{Field, FieldType, Schema};

/// Where one field's value is, in terms of its gate's keys.
pub(super) struct FieldLookup {
    key: KeyId,
    fallback: Option<KeyId>,
    unless: Option<KeyId>,
    asks_only_for_presence: bool,
    /// Whether the value is simply what the line has at `key`.
    is_direct: bool,
}

impl FieldLookup {
    /// Declares the field's keys in `tree`.
    pub fn new(field: &Field, schema: &Schema, tree: &mut KeyTree) -> Self {
        let may_be_empty_text = !schema.parse.is_empty() && !field.kind.is_text();
        Self {
            key: tree.declare(&field.from),
            fallback: field.fallback.as_ref().map(|path| tree.declare(path)),
            unless: field.unless.as_ref().map(|path| tree.declare(path)),
            asks_only_for_presence: field.kind == FieldType::Present,
            is_direct: field.items.is_empty()
                && field.null_if.is_empty()
                && field.fallback.is_none()
                && field.unless.is_none()
                && field.kind != FieldType::Present
                && !may_be_empty_text,
        }
    }

    /// The field's value, or `None` if it has none. `check` must be of the same field.
    #[inline(always)]
    pub fn find<'a>(&self, line: IndexedLine<'a>, check: &FieldCheck) -> Option<RawValue<'a>> {
        if self.is_direct {
            return line.field_value(self.key);
        }
        self.choose(line, check)
    }

    fn choose<'a>(&self, line: IndexedLine<'a>, check: &FieldCheck) -> Option<RawValue<'a>> {
        if self
            .unless
            .is_some_and(|key| line.field_value(key).is_some())
        {
            return None;
        }

        let value = check.item_path().value(line.field_value(self.key));
        let Some(fallback) = self.fallback else {
            return value;
        };
        let is_absent =
            self.asks_only_for_presence && value.and_then(RawValue::boolean) == Some(false);
        if !is_absent && value.is_some_and(|value| check.pass(value).is_ok()) {
            return value;
        }
        check
            .item_path()
            .value(line.field_value(fallback))
            .or(value)
    }
}
