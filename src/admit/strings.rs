//! A dictionary-encoded string column that checks each distinct value once.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, Int32Builder, StringBuilder};
use arrow_array::{ArrayRef, DictionaryArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::verdict::Fault;

/// With this many values, a column whose values are mostly new stops looking for repeats.
const TRIAL: usize = 8192;

pub(super) struct Strings {
    keys: Int32Builder,
    /// Every one of them has passed the column's check.
    values: StringBuilder,
    /// Places in `values`. `None` once the column has proved unique.
    known: Option<HashTable<i32>>,
    hasher: RandomState,
    /// The previous row's key, which in many columns is this row's too.
    last: Option<i32>,
}

impl Strings {
    pub fn new() -> Self {
        Self {
            keys: Int32Builder::with_capacity(0),
            values: StringBuilder::with_capacity(0, 0),
            known: Some(HashTable::new()),
            hasher: RandomState::default(),
            last: None,
        }
    }

    /// Appends `text` if the column already holds it, or else if `check` passes it.
    #[inline]
    pub fn push_if<'a>(&mut self, text: &'a [u8], check: impl FnOnce(&'a [u8]) -> Result<&'a str, Fault>) -> Result<(), Fault> {
        let key = match self.last.filter(|key| value(&self.values, *key) == text) {
            Some(key) => key,
            None => self.find_or_add(text, check)?,
        };
        self.last = Some(key);
        self.keys.append_value(key);
        Ok(())
    }

    fn find_or_add<'a>(&mut self, text: &'a [u8], check: impl FnOnce(&'a [u8]) -> Result<&'a str, Fault>) -> Result<i32, Fault> {
        let Self { values, hasher, .. } = self;
        let fresh = values.len() as i32;
        let Some(known) = &mut self.known else { return check(text).map(|text| values.append_value(text)).map(|()| fresh) };
        let hash = hasher.hash_one(text);
        if let Some(key) = known.find(hash, |key| value(values, *key) == text) {
            return Ok(*key);
        }
        values.append_value(check(text)?);
        known.insert_unique(hash, fresh, |key| hasher.hash_one(value(values, *key)));
        if values.len() == TRIAL && self.keys.len() < TRIAL + TRIAL / 6 {
            self.known = None;
        }
        Ok(fresh)
    }

    /// For text that needs no check: the agent's own, the policy's, or one that has passed.
    pub fn push(&mut self, text: &str) {
        self.push_if(text.as_bytes(), |_| Ok(text)).expect("nothing is checked");
    }

    /// As [`Self::push`], `count` times.
    pub fn push_run(&mut self, text: Option<&str>, count: usize) {
        let Some(text) = text else { return self.keys.append_nulls(count) };
        self.push(text);
        self.keys.append_value_n(self.last.expect("a value was just pushed"), count - 1);
    }

    pub fn push_null(&mut self) {
        self.keys.append_null();
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        4 * self.keys.len() + 8 * self.values.len() + self.values.values_slice().len()
    }

    pub fn finish(mut self) -> ArrayRef {
        Arc::new(DictionaryArray::new(self.keys.finish(), Arc::new(self.values.finish())))
    }
}

#[inline]
fn value(values: &StringBuilder, key: i32) -> &[u8] {
    let offsets = &values.offsets_slice()[key as usize..][..2];
    &values.values_slice()[offsets[0] as usize..offsets[1] as usize]
}
