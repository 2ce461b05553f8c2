//! A dictionary-encoded string column, which checks and stores each distinct value once.
//!
//! This admits nothing more than checking every row would. Bytes enter the dictionary in one place,
//! [`StringColumn::find_or_add`], and only after their check has passed. The check is skipped for
//! the empty string, which every string type admits, and for a value that equals in every byte one
//! that this column already holds. Such a row only points at what had passed before.

use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::OffsetBuffer;
use hashbrown::HashTable;

use super::bytes::{equal, hash};
use super::nulls::NullRows;

/// A column stops looking for repeats if it reaches this many values with fewer than
/// [`MIN_REPEATS`] of them found again.
const TRIAL_VALUES: usize = 512;
const MIN_REPEATS: usize = 4;

/// The empty string, with which every dictionary starts. Null rows point at it too.
const EMPTY: DictionaryEntry = DictionaryEntry {
    key: 0,
    start: 0,
    end: 0,
};

/// A value's key in the dictionary, and where its bytes are.
#[derive(Clone, Copy)]
struct DictionaryEntry {
    key: i32,
    start: u32,
    end: u32,
}

impl DictionaryEntry {
    #[inline(always)]
    fn within(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

/// How large a column's dictionary is.
#[derive(Clone, Copy, Default)]
pub struct DictionarySize {
    /// Room for how many values.
    pub values: usize,
    /// Their total length.
    pub bytes: usize,
}

/// Strings, growing into an Arrow dictionary array.
pub struct StringColumn {
    /// The dictionary key of each row.
    keys: Vec<i32>,
    nulls: NullRows,
    /// The dictionary's values, end to end. Each has passed its check, and so is UTF-8.
    bytes: Vec<u8>,
    /// Zero, and then where each value ends in `bytes`.
    offsets: Vec<i32>,
    /// Finds a value in the dictionary. It is `None` once the column has proved to be of unique
    /// values, after which the dictionary may hold one twice.
    lookup: Option<HashTable<DictionaryEntry>>,
    /// How often `lookup` has found a value.
    repeats: usize,
    /// The last value that was not empty, which in many columns is the next row's too.
    previous: DictionaryEntry,
}

impl StringColumn {
    /// A column with no rows.
    pub fn new() -> Self {
        Self {
            keys: Vec::new(),
            nulls: NullRows::default(),
            bytes: Vec::new(),
            offsets: vec![0, EMPTY.end as i32],
            lookup: Some(HashTable::new()),
            repeats: 0,
            previous: EMPTY,
        }
    }

    /// Appends `text` if it is empty, if the column already holds it, or if it `passes`. Otherwise
    /// nothing changes, and the result is false. Only UTF-8 may pass.
    #[inline(always)]
    pub fn push_if(&mut self, text: &[u8], passes: impl FnOnce() -> bool) -> bool {
        if text.is_empty() {
            self.keys.push(EMPTY.key);
            return true;
        }
        if !equal(self.previous.within(&self.bytes), text) {
            let Some(entry) = self.find_or_add(text, passes) else {
                return false;
            };
            self.previous = entry;
        }
        self.keys.push(self.previous.key);
        true
    }

    #[inline(always)]
    fn find_or_add(
        &mut self,
        text: &[u8],
        passes: impl FnOnce() -> bool,
    ) -> Option<DictionaryEntry> {
        let mut text_hash = 0;
        if let Some(lookup) = &self.lookup {
            text_hash = hash(text);
            if let Some(entry) =
                lookup.find(text_hash, |entry| equal(entry.within(&self.bytes), text))
            {
                self.repeats += 1;
                return Some(*entry);
            }
        }

        if !passes() {
            return None;
        }

        let entry = DictionaryEntry {
            key: self.offsets.len() as i32 - 1,
            start: self.bytes.len() as u32,
            end: (self.bytes.len() + text.len()) as u32,
        };
        self.bytes.extend_from_slice(text);
        self.offsets.push(entry.end as i32);

        if let Some(lookup) = &mut self.lookup {
            lookup.insert_unique(text_hash, entry, |entry| hash(entry.within(&self.bytes)));
            if lookup.len() == TRIAL_VALUES && self.repeats < MIN_REPEATS {
                self.lookup = None;
            }
        }
        Some(entry)
    }

    /// Appends text that needs no check: auditsink's own, the policy's, or one that has passed.
    pub fn push(&mut self, text: &str) {
        self.push_if(text.as_bytes(), || true);
    }

    /// As [`Self::push`] or [`Self::push_null`], `count` times. `count` must be at least 1.
    pub fn push_repeated(&mut self, text: Option<&str>, count: usize) {
        let Some(text) = text else {
            for _ in 0..count {
                self.push_null();
            }
            return;
        };

        self.push(text);
        let key = self.keys[self.keys.len() - 1];
        self.keys.extend(std::iter::repeat_n(key, count - 1));
    }

    /// Appends a row with no value.
    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.add(self.keys.len());
        self.keys.push(EMPTY.key);
    }

    /// How many rows there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// How large the dictionary is now.
    pub fn dictionary_size(&self) -> DictionarySize {
        DictionarySize {
            values: self.offsets.len(),
            bytes: self.bytes.len(),
        }
    }

    /// Makes room for this many more rows and values.
    pub fn reserve(&mut self, rows: usize, dictionary: DictionarySize) {
        self.keys.reserve(rows);
        self.offsets.reserve(dictionary.values);
        self.bytes.reserve(dictionary.bytes);
    }

    /// The memory that the column needs, near enough.
    pub fn bytes(&self) -> usize {
        let rows = size_of_val(&*self.keys) + self.nulls.bytes();
        let dictionary = size_of_val(&*self.offsets) + self.bytes.len();
        let lookup = self.lookup.as_ref().map_or(0, HashTable::allocation_size);
        rows + dictionary + lookup
    }

    /// The finished dictionary array.
    pub fn finish(self) -> ArrayRef {
        let offsets = OffsetBuffer::new(self.offsets.into());
        let values = StringArray::new(offsets, self.bytes.into(), None);
        let nulls = self.nulls.finish(self.keys.len());
        let keys = Int32Array::new(self.keys.into(), nulls);
        Arc::new(DictionaryArray::new(keys, Arc::new(values)))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int32Type;

    use super::*;

    fn rows_of(column: StringColumn) -> Vec<Option<String>> {
        let array = column.finish();
        let dictionary = array.as_dictionary::<Int32Type>();
        let rows = dictionary.downcast_dict::<StringArray>().unwrap();
        rows.into_iter().map(|row| row.map(String::from)).collect()
    }

    #[test]
    fn a_value_that_fails_leaves_no_trace_and_is_checked_again() {
        let mut column = StringColumn::new();
        for _ in 0..2 {
            assert!(!column.push_if(b"secret", || false));
        }
        assert!(column.bytes.is_empty());
        assert_eq!(column.len(), 0);
    }

    #[test]
    fn rows_read_back_the_same_after_the_lookup_is_given_up() {
        let mut column = StringColumn::new();
        let mut expected = Vec::new();
        for number in (0..2 * TRIAL_VALUES).chain(0..10) {
            let text = number.to_string();
            for row in [Some(&*text), None, Some("")] {
                column.push_repeated(row, 2);
                expected.extend(vec![row.map(String::from); 2]);
            }
        }
        assert!(column.lookup.is_none());
        assert_eq!(rows_of(column), expected);
    }
}
