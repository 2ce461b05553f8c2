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

    /// Whether a JSON line nests deeper than `max_depth` under an outermost key that no schema
    /// names.
    #[inline]
    pub fn is_too_deep(self) -> bool {
        self.found().is_too_deep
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

    /// Whether any known key has two different values.
    #[inline(always)]
    pub fn repeats_a_key(self) -> bool {
        !self.found().rivals.is_empty()
    }

    /// A known key of a JSON line, for each time that it is repeated with another value.
    #[inline]
    pub fn keys_repeated_in_json(self) -> impl Iterator<Item = KeyId> {
        let rivals = self.found().rivals.iter();
        rivals
            .filter(|rival| rival.is_in_json_line)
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

    /// Whether any of the key's values is as wanted. That doesn't depend on the order of a repeated
    /// key.
    #[inline(always)]
    pub fn has_value(self, key: KeyId, mut is_wanted: impl FnMut(RawValue<'a>) -> bool) -> bool {
        let Some(first) = self.found().entry(key) else {
            return false;
        };
        if is_wanted(self.value_in(first.text, first.value)) {
            return true;
        }

        let mut later = self.found().rivals.iter().filter(|rival| rival.key == key);
        later.any(|rival| is_wanted(self.value_in(rival.text, rival.value)))
    }

    /// The value of a field's key, or `None` if it is absent or null. It is unreadable if the key
    /// or one above it has several values, or if something above it may hide it.
    #[inline(always)]
    pub fn field_value(self, key: KeyId) -> Option<RawValue<'a>> {
        match self.found().entry(key) {
            _ if self.repeats_a_key() && self.is_at_or_under_repeat(key) => {
                Some(RawValue::unreadable(Fault::Repeated))
            }
            Some(entry) if matches!(entry.value.kind, ValueKind::Null) => None,
            Some(entry) => Some(self.value_in(entry.text, entry.value)),
            None => self.in_place_of_absent(key),
        }
    }

    /// As [`Self::field_value`], if the line has the key with a value and repeats no key.
    #[inline(always)]
    pub fn only_value(self, key: KeyId) -> Option<RawValue<'a>> {
        let entry = self.found().entry(key)?;
        if matches!(entry.value.kind, ValueKind::Null) || self.repeats_a_key() {
            return None;
        }
        Some(self.value_in(entry.text, entry.value))
    }

    /// True only if [`Self::field_value`] finds nothing.
    #[inline(always)]
    pub fn is_plainly_absent(self, key: KeyId) -> bool {
        !self.has(key) && !self.repeats_a_key() && self.in_place_of_absent(key).is_none()
    }

    #[cold]
    fn is_at_or_under_repeat(self, mut key: KeyId) -> bool {
        while key != ROOT {
            if self
                .found()
                .entry(key)
                .is_some_and(|entry| entry.rival_count > 0)
            {
                return true;
            }
            key = self.tree().parent(key);
        }
        false
    }

    /// Whether the key is absent, and would lie in a string that should have had a format.
    pub fn is_lost_in_broken_text(self, key: KeyId) -> bool {
        let above = &self.found().entries[self.nearest_above(key)];
        !self.has(key) && above.fit == Fit::Broken
    }

    /// The line or the string in which an absent key would lie, if it could not be read to its end.
    /// It comes with its own key.
    pub fn unread_text_above(self, key: KeyId) -> Option<(KeyId, &'a [u8])> {
        let above = self.nearest_above(key);
        let fit = self.found().entries[above].fit;
        if self.has(key) || !matches!(fit, Fit::CutShort | Fit::Broken | Fit::Unfit) {
            return None;
        }
        if above == ROOT {
            return Some((ROOT, self.bytes));
        }

        let text = self.index.texts.iter().find(|text| text.key == above)?;
        Some((above, &text.decoded))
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
