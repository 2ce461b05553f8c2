//! Which rows of a column are null. Other rows cost nothing here.

use arrow_buffer::{BooleanBufferBuilder, NullBuffer};

#[derive(Default)]
pub(super) struct Nulls(Vec<u32>);

impl Nulls {
    #[inline]
    pub fn add(&mut self, row: usize) {
        self.0.push(row as u32);
    }

    pub fn bytes(&self) -> usize {
        4 * self.0.len()
    }

    pub fn finish(self, rows: usize) -> Option<NullBuffer> {
        (!self.0.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.0
                .into_iter()
                .for_each(|row| valid.set_bit(row as usize, false));
            valid.finish().into()
        })
    }
}
