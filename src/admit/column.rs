//! One field's column: a value is appended whole if it passes, and as null if it doesn't.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::types::{Float64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, TimeUnit};

use super::json::{Json, Type};
use super::nulls::Nulls;
use super::pseudonym::PseudonymKey;
use super::strings::Strings;
use super::value::{self, Number, TextCheck};
use super::verdict::Fault;
use crate::policy::{Field, FieldType, List};

/// A field, ready to check values.
pub(super) struct Check {
    pub field: Field,
    /// For a string type.
    text: Option<TextCheck>,
    pseudonyms: Option<PseudonymKey>,
    is_stored_as_written: bool,
}

/// A value that has passed.
pub(super) enum Item<'a> {
    Number(Number),
    Text(Cow<'a, str>),
}

impl Check {
    /// `None` if the field needs a pseudonym key and there is none.
    pub fn new(field: &Field, key: Option<&PseudonymKey>) -> Option<Self> {
        let pseudonyms = if field.pseudonym {
            Some(key?.clone())
        } else {
            None
        };
        let is_stored_as_written = !field.pseudonym && !field.is_list_column();
        Some(Self {
            field: field.clone(),
            text: TextCheck::new(&field.kind),
            pseudonyms,
            is_stored_as_written,
        })
    }

    pub fn pass(&self, value: Json<'_>) -> Result<(), Fault> {
        match (&self.text, &self.field.list) {
            (Some(check), None) => check.pass(&value.text().ok_or(Fault::WrongType)?),
            (None, None) => value::number(&self.field.kind, value).map(drop),
            _ => self.items(value).map(drop),
        }
    }

    /// The items to store for a value: one, unless the field is a list.
    pub fn items<'a>(&self, value: Json<'a>) -> Result<Vec<Item<'a>>, Fault> {
        let Some(list) = &self.field.list else {
            return Ok(vec![self.item(value)?]);
        };
        let items: Vec<_> = match (value.items(), value.text(), &list.separator) {
            (Some(items), ..) => items
                .take(list.max_items + 1)
                .map(|item| self.item(item))
                .collect::<Result<_, _>>()?,
            (_, Some(text), Some(separator)) => {
                let parts = split(&text, separator)?.take(list.max_items + 1);
                parts
                    .map(|part| self.text(Cow::Owned(part.into())))
                    .collect::<Result<_, _>>()?
            }
            _ => return Err(Fault::WrongType),
        };
        match list {
            _ if items.len() > list.max_items => Err(Fault::TooManyItems),
            List {
                keep_joined: true,
                separator: Some(separator),
                ..
            } => {
                let texts = items.iter().filter_map(|item| {
                    if let Item::Text(text) = item {
                        Some(&**text)
                    } else {
                        None
                    }
                });
                Ok(vec![Item::Text(
                    texts.collect::<Vec<_>>().join(separator).into(),
                )])
            }
            _ => Ok(items),
        }
    }

    fn item<'a>(&self, value: Json<'a>) -> Result<Item<'a>, Fault> {
        match self.text {
            Some(_) => self.text(value.text().ok_or(Fault::WrongType)?),
            None => value::number(&self.field.kind, value).map(Item::Number),
        }
    }

    fn text<'a>(&self, text: Cow<'a, [u8]>) -> Result<Item<'a>, Fault> {
        let check = self.text.as_ref().ok_or(Fault::WrongType)?;
        check.pass(&text)?;
        let passed = match text {
            Cow::Borrowed(text) => String::from_utf8_lossy(text),
            Cow::Owned(text) => Cow::Owned(String::from_utf8_lossy(&text).into_owned()),
        };
        Ok(Item::Text(self.pseudonyms.as_ref().map_or_else(
            || passed.clone(),
            |key| key.pseudonym(&passed).into(),
        )))
    }
}

/// An empty string joins no items.
fn split<'a>(text: &'a [u8], separator: &'a str) -> Result<impl Iterator<Item = &'a str>, Fault> {
    let text = str::from_utf8(text).map_err(|_| Fault::NotAllowed)?;
    Ok(text.split(separator).filter(|_| !text.is_empty()))
}

enum Values {
    /// Each as its 64 bits.
    Numbers(Vec<i64>, Nulls),
    Text(Strings),
}

pub(super) struct Column {
    values: Values,
    kind: DataType,
    /// For a list: where each row's items end, and which rows are null.
    rows: Option<(Vec<i32>, Nulls)>,
}

impl Column {
    pub fn new(field: &Field) -> Self {
        let kind = match field.kind {
            FieldType::Bool => DataType::Boolean,
            FieldType::Float { .. } => DataType::Float64,
            FieldType::Int { .. } | FieldType::Count | FieldType::Duration { .. } => {
                DataType::Int64
            }
            FieldType::Timestamp { .. } => DataType::Timestamp(TimeUnit::Microsecond, None),
            FieldType::Enum { .. }
            | FieldType::Uuid
            | FieldType::Sha256
            | FieldType::Ip
            | FieldType::Pattern { .. } => DataType::Utf8,
        };
        let values = if kind == DataType::Utf8 {
            Values::Text(Strings::new())
        } else {
            Values::Numbers(Vec::new(), Nulls::default())
        };
        Self {
            values,
            kind,
            rows: field.is_list_column().then(|| (vec![0], Nulls::default())),
        }
    }

    pub fn size(&self) -> [usize; 3] {
        if let Values::Text(strings) = &self.values {
            strings.size()
        } else {
            [self.values.len(), 0, 0]
        }
    }

    /// Makes room for a little more than another column's [`Self::size`], which saves copying as it grows.
    pub fn reserve(&mut self, size: [usize; 3]) {
        let size = size.map(|count| count + count / 8);
        match &mut self.values {
            Values::Text(strings) => strings.reserve(size),
            Values::Numbers(numbers, _) => numbers.reserve(size[0]),
        }
    }

    /// A value that `has_passed` [`Check::pass`] need not be checked again.
    #[inline(always)]
    pub fn push(
        &mut self,
        check: &Check,
        value: Option<Json<'_>>,
        has_passed: bool,
    ) -> Result<(), Fault> {
        let Some(value) = value else {
            self.push_null();
            return Ok(());
        };
        let outcome = match &mut self.values {
            // The usual cases, which need no allocation.
            Values::Text(strings) if value.kind == Type::Plain && check.is_stored_as_written => {
                strings.push_if(&value.raw[1..value.raw.len() - 1], || {
                    if has_passed {
                        Ok(())
                    } else {
                        check.pass(value)
                    }
                })
            }
            Values::Numbers(numbers, _) if check.is_stored_as_written => {
                value::number(&check.field.kind, value).map(|number| numbers.push(number.0))
            }
            _ => check.items(value).map(|items| self.push_items(&items)),
        };
        outcome.inspect_err(|_| self.push_null())
    }

    /// For items that have passed, or that the agent made.
    #[inline(always)]
    pub fn push_items(&mut self, items: &[Item<'_>]) {
        for item in items {
            match (&mut self.values, item) {
                (Values::Numbers(numbers, _), Item::Number(number)) => numbers.push(number.0),
                (Values::Text(strings), Item::Text(text)) => strings.push(text),
                _ => unreachable!("a column and its check are made from one field"),
            }
        }
        if let Some((ends, _)) = &mut self.rows {
            ends.push(self.values.len() as i32);
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        match (&mut self.rows, &mut self.values) {
            (Some((ends, nulls)), values) => {
                nulls.add(ends.len() - 1);
                ends.push(values.len() as i32);
            }
            (None, Values::Numbers(numbers, nulls)) => {
                nulls.add(numbers.len());
                numbers.push(0);
            }
            (None, Values::Text(strings)) => strings.push_null(),
        }
    }

    pub fn bytes(&self) -> usize {
        let values = match &self.values {
            Values::Text(strings) => strings.bytes(),
            Values::Numbers(numbers, nulls) => 8 * numbers.len() + nulls.bytes(),
        };
        values + self.rows.as_ref().map_or(0, |(ends, _)| 4 * ends.len())
    }

    pub fn finish(self) -> ArrayRef {
        let values: ArrayRef = match self.values {
            Values::Text(strings) => strings.finish(),
            Values::Numbers(numbers, nulls) => {
                let nulls = nulls.finish(numbers.len());
                let numbers = Int64Array::new(numbers.into(), nulls);
                match self.kind {
                    DataType::Boolean => {
                        Arc::new(BooleanArray::from_unary(&numbers, |bits| bits != 0))
                    }
                    DataType::Float64 => Arc::new(
                        numbers.unary::<_, Float64Type>(|bits| f64::from_bits(bits as u64)),
                    ),
                    DataType::Int64 => Arc::new(numbers),
                    _ => Arc::new(
                        numbers
                            .reinterpret_cast::<TimestampMicrosecondType>()
                            .with_timezone("UTC"),
                    ),
                }
            }
        };
        let Some((ends, nulls)) = self.rows else {
            return values;
        };
        let (item, nulls) = (
            arrow_schema::Field::new("element", values.data_type().clone(), true),
            nulls.finish(ends.len() - 1),
        );
        Arc::new(ListArray::new(
            item.into(),
            OffsetBuffer::new(ends.into()),
            values,
            nulls,
        ))
    }
}

impl Values {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers, _) => numbers.len(),
            Self::Text(strings) => strings.len(),
        }
    }
}
