//! Applies one field of a schema to a value.
//!
//! A value is one item, or a bounded list of items. Each item must pass the field's type, which
//! `value` decides. If one item fails, the whole value is withheld. A string that passes is then
//! replaced by its pseudonym, if the field asks for that.

use std::borrow::Cow;

use super::json::Json;
use super::pseudonym::PseudonymKey;
use super::value::{self, PassedNumber, TextCheck};
use super::verdict::Fault;
use crate::policy::{Field, FieldType, List};

/// A field, ready to check values.
pub(super) struct FieldCheck {
    kind: FieldType,
    list: Option<List>,
    /// Present if `kind` is a string type.
    text: Option<TextCheck>,
    /// Present if the field is stored as a pseudonym. A schema can ask for that only on a string.
    pseudonym_key: Option<PseudonymKey>,
    is_required: bool,
    is_decisive: bool,
    is_stored_as_written: bool,
}

/// An item that has passed its field's type, in the form in which it is stored.
pub(super) enum PassedItem<'a> {
    Number(PassedNumber),
    Text(Cow<'a, str>),
}

impl FieldCheck {
    /// Returns `None` if the field needs a pseudonym key and there is none.
    pub fn new(field: &Field, schema_is_closed: bool, key: Option<&PseudonymKey>) -> Option<Self> {
        let mut pseudonym_key = None;
        if field.pseudonym {
            pseudonym_key = Some(key?.clone());
        }
        Some(Self {
            kind: field.kind.clone(),
            list: field.list.clone(),
            text: TextCheck::new(&field.kind),
            pseudonym_key,
            is_required: field.required,
            is_decisive: field.required || schema_is_closed,
            is_stored_as_written: !field.pseudonym && !field.is_list_column(),
        })
    }

    /// Whether a record is rejected if it has no value for this field.
    #[inline]
    pub fn is_required(&self) -> bool {
        self.is_required
    }

    /// Whether a value that fails costs the whole record, and not only this field.
    #[inline]
    pub fn is_decisive(&self) -> bool {
        self.is_decisive
    }

    /// Whether a value that passes is stored as one item, with no pseudonym in its place.
    #[inline]
    pub fn is_stored_as_written(&self) -> bool {
        self.is_stored_as_written
    }

    /// Checks a value as [`Self::items`] does, without making what would be stored.
    pub fn pass(&self, value: Json<'_>) -> Result<(), Fault> {
        if self.list.is_some() {
            self.items(value)?;
        } else if let Some(check) = &self.text {
            let text = value.text().ok_or(Fault::WrongType)?;
            check.pass(&text)?;
        } else {
            self.number(value)?;
        }
        Ok(())
    }

    /// Checks one item of a type that is not a string.
    #[inline(always)]
    pub fn number(&self, value: Json<'_>) -> Result<PassedNumber, Fault> {
        value::pass_number(&self.kind, value)
    }

    /// Checks a value, and returns the items to store. There is one, except in a list column.
    pub fn items<'a>(&self, value: Json<'a>) -> Result<Vec<PassedItem<'a>>, Fault> {
        let Some(list) = &self.list else {
            return Ok(vec![self.item(value)?]);
        };

        let items = self.first_items(list, value)?;
        if items.len() > list.max_items {
            return Err(Fault::TooManyItems);
        }

        let (Some(separator), Some(check)) = (&list.separator, &self.text) else {
            return Ok(items);
        };
        if items.len() < 2 && !list.keep_joined {
            return Ok(items);
        }
        let joined = join(&items, separator);
        check.pass_joined(joined.as_bytes())?;

        if list.keep_joined {
            Ok(vec![PassedItem::Text(joined.into())])
        } else {
            Ok(items)
        }
    }

    /// Checks the items of an array, or of a string that joins them. It stops one item past
    /// `max_items`, which is enough to tell that the list is too long.
    fn first_items<'a>(&self, list: &List, value: Json<'a>) -> Result<Vec<PassedItem<'a>>, Fault> {
        let limit = list.max_items + 1;
        if let Some(items) = value.items() {
            return items.take(limit).map(|item| self.item(item)).collect();
        }

        let separator = list.separator.as_deref().ok_or(Fault::WrongType)?;
        let joined = value.text().ok_or(Fault::WrongType)?;
        let joined = str::from_utf8(&joined).map_err(|_| Fault::NotAllowed)?;
        // An empty string joins no items, though splitting it would give one.
        if joined.is_empty() {
            return Ok(Vec::new());
        }
        joined
            .split(separator)
            .take(limit)
            .map(|part| self.text_item(Cow::Owned(part.into())))
            .collect()
    }

    fn item<'a>(&self, value: Json<'a>) -> Result<PassedItem<'a>, Fault> {
        if self.text.is_some() {
            self.text_item(value.text().ok_or(Fault::WrongType)?)
        } else {
            self.number(value).map(PassedItem::Number)
        }
    }

    fn text_item<'a>(&self, text: Cow<'a, [u8]>) -> Result<PassedItem<'a>, Fault> {
        let check = self.text.as_ref().ok_or(Fault::WrongType)?;
        check.pass(&text)?;

        // Only UTF-8 passes, so nothing is lost here.
        let passed = match text {
            Cow::Borrowed(text) => String::from_utf8_lossy(text),
            Cow::Owned(text) => Cow::Owned(String::from_utf8_lossy(&text).into_owned()),
        };
        match &self.pseudonym_key {
            Some(key) => Ok(PassedItem::Text(key.pseudonym(&passed).into())),
            None => Ok(PassedItem::Text(passed)),
        }
    }
}

/// Joins strings that have passed, with the policy's separator between them.
fn join(items: &[PassedItem<'_>], separator: &str) -> String {
    let mut texts: Vec<&str> = Vec::new();
    for item in items {
        if let PassedItem::Text(text) = item {
            texts.push(text);
        }
    }
    texts.join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admit::testing::{json, list_of, word_field};

    fn stored(field: &Field, value: &str) -> Result<Vec<String>, Fault> {
        let key = PseudonymKey::new(&[b'k'; 32]).unwrap();
        let check = FieldCheck::new(field, false, Some(&key)).unwrap();
        let items = check.items(json(value));
        assert_eq!(check.pass(json(value)).err(), items.as_ref().err().copied());

        let show = |item: &PassedItem<'_>| match item {
            PassedItem::Text(text) => text.to_string(),
            PassedItem::Number(number) => number.bits().to_string(),
        };
        Ok(items?.iter().map(show).collect())
    }

    #[test]
    fn a_list_is_an_array_or_a_joined_string() {
        let field = list_of(word_field(), 2, Some(","));
        assert_eq!(stored(&field, r#"["a","b"]"#).unwrap(), ["a", "b"]);
        assert_eq!(stored(&field, r#""a,b""#).unwrap(), ["a", "b"]);
        assert!(stored(&field, r#""""#).unwrap().is_empty());
        assert_eq!(stored(&field, r#""a,b,c""#), Err(Fault::TooManyItems));
        assert_eq!(stored(&field, r#"["a",1]"#), Err(Fault::WrongType));
    }

    #[test]
    fn a_credential_that_spans_the_separator_is_withheld() {
        let mut field = list_of(word_field(), 3, Some("."));
        field.kind = FieldType::Pattern {
            pattern: "[A-Za-z0-9_-]+".into(),
            max_len: 64,
        };
        let token = format!(r#""eyJ{0}.eyJ{0}.{0}""#, "a1B2".repeat(5));

        for keep_joined in [false, true] {
            field.list.as_mut().unwrap().keep_joined = keep_joined;
            assert_eq!(stored(&field, &token), Err(Fault::Credential));
            assert!(stored(&field, r#""a.b.c""#).is_ok());
        }
    }

    #[test]
    fn a_list_without_a_separator_refuses_a_string() {
        let field = list_of(word_field(), 2, None);
        assert_eq!(stored(&field, r#""a""#), Err(Fault::WrongType));
    }

    #[test]
    fn only_a_value_that_passes_gets_a_pseudonym() {
        let mut field = word_field();
        field.pseudonym = true;
        assert!(FieldCheck::new(&field, false, None).is_none());
        assert!(stored(&field, r#""bob""#).unwrap()[0].starts_with("p1:"));
        assert_eq!(stored(&field, r#""Bob""#), Err(Fault::NotAllowed));
    }
}
