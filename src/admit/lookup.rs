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
    /// Whether the value is what the line has at `key`, unless that stands for none.
    is_direct: bool,
    may_stand_for_none: bool,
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
                && field.fallback.is_none()
                && field.unless.is_none()
                && field.kind != FieldType::Present,
            may_stand_for_none: may_be_empty_text || !field.null_if.is_empty(),
        }
    }

    /// As [`Self::find`], for a value that is simply what the line has at the field's key. It is
    /// apart so that the usual value stays in registers.
    #[inline(always)]
    pub fn find_if_usual<'a>(
        &self,
        line: IndexedLine<'a>,
        check: &FieldCheck,
    ) -> Option<RawValue<'a>> {
        if !self.is_direct {
            return None;
        }

        let value = line.only_value(self.key)?;
        if self.may_stand_for_none && check.item_path().stands_for_none(value) {
            return None;
        }
        Some(value)
    }

    /// The field's value, or `None` if it has none. `check` must be of the same field.
    #[inline(always)]
    pub fn find<'a>(&self, line: IndexedLine<'a>, check: &FieldCheck) -> Option<RawValue<'a>> {
        if self.is_direct && line.is_plainly_absent(self.key) {
            return None;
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
