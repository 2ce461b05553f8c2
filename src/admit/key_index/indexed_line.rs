//! Answers questions about a line that has been indexed.

use super::{Fit, FoundKeys, KeyIndex};
use crate::admit::key_tree::{KeyId, KeyTree, ROOT};
use crate::admit::raw_value::{RawValue, ValueKind, ValueSpan};
use crate::admit::verdict::Fault;

/// A line together with its index. Only a known key's value can be looked up in it.
#[derive(Clone, Copy)]
pub(in crate::admit) struct IndexedLine<'a> {
    index: &'a KeyIndex,
    bytes: &'a [u8],
}

impl<'a> IndexedLine<'a> {
    #[inline]
    pub(super) fn new(index: &'a KeyIndex, bytes: &'a [u8]) -> Self {
        Self { index, bytes }
    }

    #[inline(always)]
    fn found(self) -> &'a FoundKeys {
        &self.index.found
    }

    /// How the line itself turned out.
    #[inline]
    pub fn fit(self) -> Fit {
        self.index.fit
    }

    /// The objects that nest deeper than `max_depth` under a key that no schema names.
    #[inline]
    pub fn too_deep_objects(self) -> &'a [KeyId] {
        &self.found().too_deep
    }

    /// Whether the line has the key, with any value.
    #[inline]
    pub fn has(self, key: KeyId) -> bool {
        self.found().entry(key).is_some()
    }

    /// The known keys that the line has, each once.
    #[inline]
    pub fn present_keys(self) -> &'a [KeyId] {
        &self.found().present
    }

    /// A known key of a JSON object, for each time that it is repeated with another value.
    #[inline]
    pub fn keys_repeated_in_json(self) -> impl Iterator<Item = KeyId> {
        let rivals = self.found().rivals.iter();
        rivals
            .filter(|rival| rival.is_in_json)
            .map(|rival| rival.key)
    }

    /// How many unknown keys are directly inside `object`, which must be [`ROOT`] or present.
    #[inline]
    pub fn unknown_keys_in(self, object: KeyId) -> u32 {
        self.found().entries[object].unknown_keys
    }

    /// Each unknown key's object and name, if [`KeyIndex::keep_unknown_names`] was called.
    #[inline]
    pub fn unknown_names(self) -> Option<&'a [(KeyId, String)]> {
        self.found().unknown_names.as_deref()
    }

    /// The known keys, whether or not the line has them.
    pub fn tree(self) -> &'a KeyTree {
        &self.found().tree
    }

    /// Every value that the key has, for judgements that must not depend on the order of a
    /// repeated key.
    #[inline]
    pub fn values(self, key: KeyId) -> impl Iterator<Item = RawValue<'a>> {
        let first = self.found().entry(key);
        let first = first.map(|entry| self.value_in(entry.text, entry.value));
        let rivals = self.found().rivals.iter();
        let later = rivals
            .filter(move |rival| rival.key == key)
            .map(move |rival| self.value_in(rival.text, rival.value));
        first.into_iter().chain(later)
    }

    /// The value of a field's key, or `None` if it is absent or null. It is unreadable if the key
    /// has several values, or if something above it may hide it.
    #[inline(always)]
    pub fn field_value(self, key: KeyId) -> Option<RawValue<'a>> {
        match self.found().entry(key) {
            Some(entry) if entry.rival_count > 0 => Some(RawValue::unreadable(Fault::Repeated)),
            Some(entry) if matches!(entry.value.kind, ValueKind::Null) => None,
            Some(entry) => Some(self.value_in(entry.text, entry.value)),
            None => self.in_place_of_absent(key),
        }
    }

    /// Whether the key is absent, and would lie in a string that should have had a format.
    pub fn is_lost_in_broken_text(self, key: KeyId) -> bool {
        let above = &self.found().entries[self.nearest_above(key)];
        !self.has(key) && matches!(above.fit, Fit::Broken | Fit::CutShort)
    }

    #[inline]
    fn in_place_of_absent(self, key: KeyId) -> Option<RawValue<'a>> {
        let above = &self.found().entries[self.nearest_above(key)];
        match (above.fit, above.value.kind) {
            (Fit::Whole, _) | (Fit::NotParsed, ValueKind::Null | ValueKind::Object) => None,
            (Fit::NotParsed, _) => Some(
                self.value_in(above.text, above.value)
                    .in_place_of_an_object(),
            ),
            (Fit::CutShort, _) => Some(RawValue::unreadable(Fault::CutShort)),
            (Fit::TornJson(_) | Fit::Broken | Fit::Unfit, _) => {
                Some(RawValue::unreadable(Fault::WrongFormat))
            }
        }
    }

    /// The nearest key above `key` that the line has, or else [`ROOT`].
    #[inline]
    fn nearest_above(self, key: KeyId) -> KeyId {
        let mut above = self.tree().parent(key);
        while above != ROOT && !self.has(above) {
            above = self.tree().parent(above);
        }
        above
    }

    #[inline(always)]
    fn value_in(self, text: u8, value: ValueSpan) -> RawValue<'a> {
        match text {
            0 => value.within(self.bytes),
            _ => value.within(&self.index.texts[usize::from(text)].decoded),
        }
    }
}
