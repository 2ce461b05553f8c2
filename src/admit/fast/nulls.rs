//! Notes which rows of a column are null, so that the other rows cost nothing. Arrow's own builders
//! write a bit for every row.
//!
//! This can't admit anything, because it is given only row numbers. Nor does it hide anything: the
//! value under a null is zero or the empty string.

use arrow_buffer::{BooleanBufferBuilder, NullBuffer};

/// The numbers of a column's null rows.
#[derive(Default)]
pub struct NullRows(Vec<u32>);

impl NullRows {
    /// Marks a row as null.
    #[inline]
    pub fn add(&mut self, row: usize) {
        self.0.push(row as u32);
    }

    /// The memory that the numbers need.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Arrow's validity bits for a column of this many rows, or `None` if no row is null.
    pub fn finish(self, rows: usize) -> Option<NullBuffer> {
        if self.0.is_empty() {
            return None;
        }

        let mut is_valid = BooleanBufferBuilder::new(rows);
        is_valid.append_n(rows, true);
        for row in self.0 {
            is_valid.set_bit(row as usize, false);
        }
        Some(is_valid.finish().into())
    }
}
