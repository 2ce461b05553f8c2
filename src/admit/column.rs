//! One field's column: a value is appended whole if it passes, and as null if it doesn't.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder};
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, ListArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};

use super::json::{Json, Type};
use super::pseudonym::PseudonymKey;
use super::strings::Strings;
use super::value::{self, Number, TextCheck};
use super::verdict::Fault;
use crate::policy::{Field, Kind, List};

/// A field, ready to check values.
pub(super) struct Check {
    pub field: Field,
    /// For a string type.
    text: Option<TextCheck>,
    pseudonyms: Option<PseudonymKey>,
}

/// A value that has passed.
pub(super) enum Item<'a> {
    Number(Number),
    Text(Cow<'a, str>),
}

impl Check {
    /// `None` if the field needs a pseudonym key and there is none.
    pub fn new(field: &Field, key: Option<&PseudonymKey>) -> Option<Self> {
        let pseudonyms = if field.pseudonym { Some(key?.clone()) } else { None };
        Some(Self { field: field.clone(), text: TextCheck::new(&field.kind), pseudonyms })
    }

    /// The items to store for a value: one, unless the field is a list.
    pub fn items<'a>(&self, value: Json<'a>) -> Result<Vec<Item<'a>>, Fault> {
        let Some(list) = &self.field.list else { return Ok(vec![self.item(value)?]) };
        let items: Vec<_> = match (value.items(), value.text(), &list.separator) {
            (Some(items), ..) => items.take(list.max_items + 1).map(|item| self.item(item)).collect::<Result<_, _>>()?,
            (_, Some(text), Some(separator)) => {
                let parts = split(&text, separator)?.take(list.max_items + 1);
                parts.map(|part| self.text(Cow::Owned(part.into()))).collect::<Result<_, _>>()?
            }
            _ => return Err(Fault::WrongType),
        };
        match list {
            _ if items.len() > list.max_items => Err(Fault::TooManyItems),
            List { keep_joined: true, separator: Some(separator), .. } => {
                let texts = items.iter().filter_map(|item| if let Item::Text(text) = item { Some(&**text) } else { None });
                Ok(vec![Item::Text(texts.collect::<Vec<_>>().join(separator).into())])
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
        let passed = match text {
            Cow::Borrowed(text) => Cow::Borrowed(check.pass(text)?),
            Cow::Owned(text) => Cow::Owned(check.pass(&text)?.to_owned()),
        };
        Ok(Item::Text(self.pseudonyms.as_ref().map_or_else(|| passed.clone(), |key| key.pseudonym(&passed).into())))
    }
}

/// An empty string joins no items.
fn split<'a>(text: &'a [u8], separator: &'a str) -> Result<impl Iterator<Item = &'a str>, Fault> {
    let text = str::from_utf8(text).map_err(|_| Fault::NotAllowed)?;
    Ok(text.split(separator).filter(|_| !text.is_empty()))
}

enum Values {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(Strings),
}

pub(super) struct Column {
    values: Values,
    is_time: bool,
    /// For a list: where each row's items end, and which rows are not null.
    rows: Option<(Vec<i32>, NullBufferBuilder)>,
}

impl Column {
    pub fn new(field: &Field) -> Self {
        let values = match field.kind {
            Kind::Bool => Values::Bool(BooleanBuilder::with_capacity(0)),
            Kind::Float { .. } => Values::Float(Float64Builder::with_capacity(0)),
            Kind::Int { .. } | Kind::Count | Kind::Duration { .. } | Kind::Timestamp { .. } => {
                Values::Int(Int64Builder::with_capacity(0))
            }
            Kind::Enum { .. } | Kind::Uuid | Kind::Sha256 | Kind::Ip | Kind::Pattern { .. } => Values::Text(Strings::new()),
        };
        let rows = field.is_list_column().then(|| (vec![0], NullBufferBuilder::new(0)));
        Self { values, is_time: matches!(field.kind, Kind::Timestamp { .. }), rows }
    }

    #[inline]
    pub fn push(&mut self, check: &Check, value: Option<Json<'_>>) -> Result<(), Fault> {
        let Some(value) = value else {
            self.push_null();
            return Ok(());
        };
        let is_stored_as_written = value.kind == Type::Plain && self.rows.is_none() && check.pseudonyms.is_none();
        let outcome = match (&mut self.values, &check.text, &check.field.list) {
            // The usual cases, which need no allocation.
            (Values::Text(strings), Some(text), list) if is_stored_as_written => {
                strings.push_if(&value.raw[1..value.raw.len() - 1], |written| match list {
                    None => text.pass(written),
                    Some(_) => check.items(value).and_then(|_| str::from_utf8(written).map_err(|_| Fault::NotAllowed)),
                })
            }
            (values, None, None) => value::number(&check.field.kind, value).map(|n| values.push(&Item::Number(n))),
            _ => check.items(value).map(|items| self.push_items(&items)),
        };
        outcome.inspect_err(|_| self.push_null())
    }

    /// For items that have passed, or that the agent made.
    pub fn push_items(&mut self, items: &[Item<'_>]) {
        items.iter().for_each(|item| self.values.push(item));
        if let Some((ends, valid)) = &mut self.rows {
            ends.push(self.values.len() as i32);
            valid.append_non_null();
        }
    }

    pub fn push_null(&mut self) {
        match (&mut self.rows, &mut self.values) {
            (Some((ends, valid)), values) => {
                ends.push(values.len() as i32);
                valid.append_null();
            }
            (None, Values::Bool(builder)) => builder.append_null(),
            (None, Values::Int(builder)) => builder.append_null(),
            (None, Values::Float(builder)) => builder.append_null(),
            (None, Values::Text(strings)) => strings.push_null(),
        }
    }

    pub fn bytes(&self) -> usize {
        let values = if let Values::Text(strings) = &self.values { strings.bytes() } else { 8 * self.values.len() };
        values + self.rows.as_ref().map_or(0, |(ends, _)| 4 * ends.len())
    }

    pub fn finish(self) -> ArrayRef {
        let values: ArrayRef = match self.values {
            Values::Bool(mut builder) => Arc::new(builder.finish()),
            Values::Int(mut builder) if self.is_time => {
                Arc::new(builder.finish().reinterpret_cast::<TimestampMicrosecondType>().with_timezone("UTC"))
            }
            Values::Int(mut builder) => Arc::new(builder.finish()),
            Values::Float(mut builder) => Arc::new(builder.finish()),
            Values::Text(strings) => strings.finish(),
        };
        let Some((ends, mut valid)) = self.rows else { return values };
        let item = arrow_schema::Field::new("element", values.data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), OffsetBuffer::new(ends.into()), values, valid.finish()))
    }
}

impl Values {
    #[inline]
    fn push(&mut self, item: &Item<'_>) {
        match (self, item) {
            (Self::Bool(builder), Item::Number(Number::Bool(value))) => builder.append_value(*value),
            (Self::Int(builder), Item::Number(Number::Int(value))) => builder.append_value(*value),
            (Self::Float(builder), Item::Number(Number::Float(value))) => builder.append_value(*value),
            (Self::Text(strings), Item::Text(text)) => strings.push(text),
            _ => unreachable!("a column and its check are made from one field"),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Bool(builder) => builder.len(),
            Self::Int(builder) => builder.len(),
            Self::Float(builder) => builder.len(),
            Self::Text(strings) => strings.len(),
        }
    }
}
