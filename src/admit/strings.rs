//! A dictionary-encoded string column that checks each distinct value once.

use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::OffsetBuffer;
use hashbrown::HashTable;

use super::json::{self, same};
use super::nulls::Nulls;
use super::verdict::Fault;

/// A column that reaches this many values with hardly a repeat stops looking for repeats.
const TRIAL: usize = 512;

/// A value's key, and where its bytes are.
#[derive(Clone, Copy)]
struct Known {
    key: i32,
    start: u32,
    end: u32,
}

pub(super) struct Strings {
    keys: Vec<i32>,
    nulls: Nulls,
    /// The values, end to end. Every one of them has passed the column's check, and so is UTF-8.
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    /// `None` once the column has proved unique.
    known: Option<HashTable<Known>>,
    repeats: usize,
    /// The previous row's value, which in many columns is this row's too. At first it is the empty string, key 0.
    last: Known,
}

impl Strings {
    pub fn new() -> Self {
        let (keys, nulls, bytes, repeats) = Default::default();
        Self {
            keys,
            nulls,
            bytes,
            offsets: vec![0, 0],
            known: Some(HashTable::new()),
            repeats,
            last: Known {
                key: 0,
                start: 0,
                end: 0,
            },
        }
    }

    /// The rows, values and bytes that it holds.
    pub fn size(&self) -> [usize; 3] {
        [self.keys.len(), self.offsets.len(), self.bytes.len()]
    }

    pub fn reserve(&mut self, [rows, values, bytes]: [usize; 3]) {
        self.keys.reserve(rows);
        self.offsets.reserve(values);
        self.bytes.reserve(bytes);
    }

    /// Appends `text` if it is empty or the column already holds it, or else if `check` passes it.
    #[inline(always)]
    pub fn push_if(
        &mut self,
        text: &[u8],
        check: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if text.is_empty() {
            self.keys.push(0);
            return Ok(());
        }
        if !same(self.last.within(&self.bytes), text) {
            self.last = self.find_or_add(text, check)?;
        }
        self.keys.push(self.last.key);
        Ok(())
    }

    #[inline]
    fn find_or_add(
        &mut self,
        text: &[u8],
        check: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<Known, Fault> {
        let bytes = &mut self.bytes;
        let mut hash = 0;
        if let Some(known) = &self.known {
            hash = json::hash(text);
            for found in known.iter_hash(hash) {
                if same(found.within(bytes), text) {
                    self.repeats += 1;
                    return Ok(*found);
                }
            }
        }
        check()?;
        let fresh = Known {
            key: self.offsets.len() as i32 - 1,
            start: bytes.len() as u32,
            end: (bytes.len() + text.len()) as u32,
        };
        bytes.extend_from_slice(text);
        self.offsets.push(fresh.end as i32);
        if let Some(known) = &mut self.known {
            known.insert_unique(hash, fresh, |known| json::hash(known.within(bytes)));
            if known.len() == TRIAL && self.repeats < TRIAL / 128 {
                self.known = None;
            }
        }
        Ok(fresh)
    }

    /// For text that needs no check: the agent's own, the policy's, or one that has passed.
    pub fn push(&mut self, text: &str) {
        self.push_if(text.as_bytes(), || Ok(()))
            .expect("nothing is checked");
    }

    /// As [`Self::push`], `count` times.
    pub fn push_run(&mut self, text: Option<&str>, count: usize) {
        let Some(text) = text else {
            return (0..count).for_each(|_| self.push_null());
        };
        self.push(text);
        self.keys.extend(std::iter::repeat_n(
            self.keys[self.keys.len() - 1],
            count - 1,
        ));
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.add(self.keys.len());
        self.keys.push(0);
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        4 * (self.keys.len() + self.offsets.len())
            + self.nulls.bytes()
            + self.bytes.len()
            + self.known.as_ref().map_or(0, HashTable::allocation_size)
    }

    pub fn finish(self) -> ArrayRef {
        let values = StringArray::new(
            OffsetBuffer::new(self.offsets.into()),
            self.bytes.into(),
            None,
        );
        let nulls = self.nulls.finish(self.keys.len());
        Arc::new(DictionaryArray::new(
            Int32Array::new(self.keys.into(), nulls),
            Arc::new(values),
        ))
    }
}

impl Known {
    #[inline(always)]
    fn within(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}
