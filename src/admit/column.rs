//! One field's column. What passes of a value is appended, and null if nothing does.
//!
//! [`ColumnBuilder::push`] and [`ColumnBuilder::push_if_usual`] are the only methods that are given
//! anything from a line. The `push_own` methods check nothing, and are for the policy's names and
//! for what auditsink itself knows.

use std::sync::Arc;

use arrow_array::types::{Float64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, ListArray};
use arrow_buffer::OffsetBuffer;

use super::fast::nulls::NullRows;
use super::fast::strings::{DictionarySize, StringColumn};
use super::field_check::{FieldCheck, PassedItem};
use super::raw_value::RawValue;
use super::verdict::Fault;
use crate::policy::{ColumnType, Field};

/// The values of one field, growing into an Arrow array.
pub(super) struct ColumnBuilder {
    /// One for each row, or in a list column any number for each row.
    items: ColumnItems,
    /// Present only in a list column.
    lists: Option<ListRows>,
}

enum ColumnItems {
    Numbers(NumberColumn),
    Strings(StringColumn),
}

/// The items of any type that is not a string.
struct NumberColumn {
    kind: NumberKind,
    /// Each item as its 64 bits. A null is 0.
    bits: Vec<i64>,
    nulls: NullRows,
}

#[derive(Clone, Copy)]
enum NumberKind {
    Bool,
    Float,
    Integer,
    Timestamp,
}

/// Which items of a list column belong to which row.
struct ListRows {
    /// Zero, and then the number of items that the column held at the end of each row.
    offsets: Vec<i32>,
    nulls: NullRows,
}

/// How large a column grew.
#[derive(Clone, Copy)]
pub(super) struct ColumnSize {
    items: usize,
    /// Zero in a column of numbers.
    dictionary: DictionarySize,
}

/// Storing what a line says.
impl ColumnBuilder {
    /// Appends one row: what passes `check` of `value`, and null if it is absent or nothing does.
    /// It fails if anything was left out. `check` must be of this column's field.
    #[inline(always)]
    pub fn push(&mut self, check: &FieldCheck, value: Option<RawValue<'_>>) -> Result<(), Fault> {
        match value {
            Some(value) => self.push_present(check, value),
            None => {
                self.push_null();
                Ok(())
            }
        }
    }

    /// Appends a number, or a string that is stored as it is written, if it passes. These are the
    /// usual cases of [`Self::push`], and get the same checks without allocating.
    ///
    /// `has_passed` says that [`FieldCheck::pass`] has already passed this very value, so that a
    /// string need not be matched a second time.
    #[inline(always)]
    pub fn push_if_usual(
        &mut self,
        check: &FieldCheck,
        value: RawValue<'_>,
        has_passed: bool,
    ) -> bool {
        if !check.is_one_plain_item() {
            return false;
        }
        match &mut self.items {
            ColumnItems::Strings(strings) => match value.plain_text() {
                Some(text) => strings.push_if(text, || check.keeps_as_written(text, has_passed)),
                None => false,
            },
            ColumnItems::Numbers(numbers) => {
                let Ok(number) = check.number(value) else {
                    return false;
                };
                numbers.bits.push(number.bits());
                true
            }
        }
    }

    fn push_present(&mut self, check: &FieldCheck, value: RawValue<'_>) -> Result<(), Fault> {
        let decoded = value.encoding().map(|encoding| encoding.decode(value.raw));
        let usual = match &decoded {
            Some(text) => RawValue::of_decoded(text),
            None => value,
        };
        if self.push_if_usual(check, usual, false) {
            return Ok(());
        }

        match check.items(value) {
            Ok(passed) => {
                self.push_passed(&passed.items);
                passed.loss.map_or(Ok(()), Err)
            }
            Err(fault) => {
                self.push_null();
                Err(fault)
            }
        }
    }

    #[inline(always)]
    fn push_passed(&mut self, items: &[PassedItem<'_>]) {
        for item in items {
            match item {
                PassedItem::Number(number) => self.items.push_number(number.bits()),
                PassedItem::Text(text) => self.items.push_text(text),
            }
        }
        self.end_list();
    }
}

/// Storing what auditsink itself says.
impl ColumnBuilder {
    /// Appends a count, an offset or a time in microseconds. The column must not be a list.
    #[inline(always)]
    pub fn push_own_number(&mut self, number: i64) {
        self.items.push_number(number);
    }

    /// Appends a name from the policy or a reason. The column must not be a list.
    pub fn push_own_name(&mut self, name: Option<&str>) {
        match name {
            Some(name) => self.items.push_text(name),
            None => self.push_null(),
        }
    }

    /// Appends names from the policy as one row of a list column.
    #[inline(always)]
    pub fn push_own_names(&mut self, names: &[&str]) {
        for name in names {
            self.items.push_text(name);
        }
        self.end_list();
    }

    /// Appends a row with no value.
    #[inline]
    pub fn push_null(&mut self) {
        match &mut self.lists {
            Some(lists) => {
                lists.nulls.add(lists.row_count());
                lists.offsets.push(self.items.len() as i32);
            }
            None => self.items.push_null(),
        }
    }
}

/// Keeping the Arrow layout.
impl ColumnBuilder {
    /// An empty column of the field's type.
    pub fn new(field: &Field) -> Self {
        let mut lists = None;
        if field.is_list_column() {
            lists = Some(ListRows {
                offsets: vec![0],
                nulls: NullRows::default(),
            });
        }
        Self {
            items: ColumnItems::new(field.stored_as()),
            lists,
        }
    }

    #[inline(always)]
    fn end_list(&mut self) {
        if let Some(lists) = &mut self.lists {
            lists.offsets.push(self.items.len() as i32);
        }
    }

    /// How large the column is now.
    pub fn size(&self) -> ColumnSize {
        let dictionary = match &self.items {
            ColumnItems::Strings(strings) => strings.dictionary_size(),
            ColumnItems::Numbers(_) => DictionarySize::default(),
        };
        ColumnSize {
            items: self.items.len(),
            dictionary,
        }
    }

    /// Makes room for a little more than an earlier column held, which saves copying as it grows.
    pub fn reserve(&mut self, earlier: ColumnSize) {
        let with_margin = |count: usize| count + count / 8;
        let items = with_margin(earlier.items);
        let dictionary = DictionarySize {
            values: with_margin(earlier.dictionary.values),
            bytes: with_margin(earlier.dictionary.bytes),
        };
        match &mut self.items {
            ColumnItems::Strings(strings) => strings.reserve(items, dictionary),
            ColumnItems::Numbers(numbers) => numbers.bits.reserve(items),
        }
    }

    /// The memory that the column needs, near enough.
    pub fn bytes(&self) -> usize {
        let items = match &self.items {
            ColumnItems::Strings(strings) => strings.bytes(),
            ColumnItems::Numbers(numbers) => size_of_val(&*numbers.bits) + numbers.nulls.bytes(),
        };
        match &self.lists {
            Some(lists) => items + size_of_val(&*lists.offsets),
            None => items,
        }
    }

    /// The finished array, in which strings are dictionaries.
    pub fn finish(self) -> ArrayRef {
        let items = match self.items {
            ColumnItems::Strings(strings) => strings.finish(),
            ColumnItems::Numbers(numbers) => numbers.finish(),
        };
        match self.lists {
            Some(lists) => lists.finish(items),
            None => items,
        }
    }
}

impl ColumnItems {
    fn new(stored_as: ColumnType) -> Self {
        let kind = match stored_as {
            ColumnType::Boolean => NumberKind::Bool,
            ColumnType::Float => NumberKind::Float,
            ColumnType::Integer => NumberKind::Integer,
            ColumnType::Timestamp => NumberKind::Timestamp,
            ColumnType::Text => return Self::Strings(StringColumn::new()),
        };
        Self::Numbers(NumberColumn {
            kind,
            bits: Vec::new(),
            nulls: NullRows::default(),
        })
    }

    #[inline(always)]
    fn push_number(&mut self, bits: i64) {
        match self {
            Self::Numbers(numbers) => numbers.bits.push(bits),
            Self::Strings(_) => unreachable!("a column and its values are made from one field"),
        }
    }

    #[inline(always)]
    fn push_text(&mut self, text: &str) {
        match self {
            Self::Strings(strings) => strings.push(text),
            Self::Numbers(_) => unreachable!("a column and its values are made from one field"),
        }
    }

    #[inline]
    fn push_null(&mut self) {
        match self {
            Self::Numbers(numbers) => {
                numbers.nulls.add(numbers.bits.len());
                numbers.bits.push(0);
            }
            Self::Strings(strings) => strings.push_null(),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.bits.len(),
            Self::Strings(strings) => strings.len(),
        }
    }
}

impl NumberColumn {
    fn finish(self) -> ArrayRef {
        let nulls = self.nulls.finish(self.bits.len());
        let numbers = Int64Array::new(self.bits.into(), nulls);
        match self.kind {
            NumberKind::Bool => Arc::new(BooleanArray::from_unary(&numbers, |bits| bits != 0)),
            NumberKind::Float => {
                Arc::new(numbers.unary::<_, Float64Type>(|bits| f64::from_bits(bits as u64)))
            }
            NumberKind::Integer => Arc::new(numbers),
            NumberKind::Timestamp => {
                let times = numbers.reinterpret_cast::<TimestampMicrosecondType>();
                Arc::new(times.with_timezone("UTC"))
            }
        }
    }
}

impl ListRows {
    #[inline]
    fn row_count(&self) -> usize {
        self.offsets.len() - 1
    }

    fn finish(self, items: ArrayRef) -> ArrayRef {
        let element = arrow_schema::Field::new("element", items.data_type().clone(), true);
        let rows = self.row_count();
        let nulls = self.nulls.finish(rows);
        let offsets = OffsetBuffer::new(self.offsets.into());
        Arc::new(ListArray::new(element.into(), offsets, items, nulls))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::Array;
    use arrow_array::cast::AsArray;

    use super::*;
    use crate::admit::testing::{json, list_of, word_field};

    #[test]
    fn a_list_keeps_its_good_items_and_is_null_if_it_has_only_bad_ones() {
        let field = list_of(word_field(), 3, None);
        let check = FieldCheck::new(&field, false, None).unwrap();
        let mut column = ColumnBuilder::new(&field);
        let mut push = |list| column.push(&check, Some(json(list)));

        assert_eq!(push(r#"["Not ok"]"#), Err(Fault::NoMatch));
        assert_eq!(push(r#"["ok","Not ok"]"#), Err(Fault::NoMatch));
        assert_eq!(push(r#"["a","b"]"#), Ok(()));

        let column = column.finish();
        let lists = column.as_list::<i32>();
        assert!(lists.is_null(0) && lists.is_valid(1));
        assert_eq!(lists.value_offsets(), [0, 0, 1, 3]);
    }
}
