//! Which rows of a column are null. Other rows cost nothing here.

use arrow_buffer::{NullBuffer, NullBufferBuilder};

pub(super) struct Nulls(NullBufferBuilder);

impl Default for Nulls {
    fn default() -> Self {
        Self(NullBufferBuilder::new(0))
    }
}

impl Nulls {
    /// Rows come in order.
    pub fn add(&mut self, row: usize) {
        self.0.append_n_non_nulls(row - self.0.len());
        self.0.append_null();
    }

    pub fn bytes(&self) -> usize {
        self.0.len() / 8
    }

    pub fn finish(mut self, rows: usize) -> Option<NullBuffer> {
        self.0.append_n_non_nulls(rows - self.0.len());
        self.0.finish()
    }
}
