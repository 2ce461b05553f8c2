//! Applies one field of a schema to a value.
//!
//! A value is one item, or a bounded list of items. Each item must pass the field's type, which
//! `text_check` or `number_check` decides. An item that passes is then replaced by its pseudonym,
//! if the field asks for that.
//!
//! In a JSON list, an item that fails costs only itself. In a string that joins the items, it costs
//! them all, since the rest could be the words of a sentence.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::item_path::ItemPath;
use super::number;
use super::number_check::{NumberCheck, PassedNumber};
use super::pseudonym::PseudonymKey;
use super::raw_value::{RawValue, ValueKind};
use super::text_check::{Spelling, TextCheck};
use super::verdict::Fault;
use crate::policy::{Field, FieldType, List};

/// A field, ready to check values.
pub(super) struct FieldCheck {
    /// Present if the field's type is a string type.
    text: Option<TextCheck>,
    number: NumberCheck,
    list: Option<List>,
    item_path: ItemPath,
    /// Present if the field is stored as a pseudonym.
    pseudonym_key: Option<PseudonymKey>,
    is_required: bool,
    schema_is_closed: bool,
    is_one_plain_item: bool,
}

/// An item that has passed its field's type, in the form in which it is stored.
pub(super) enum PassedItem<'a> {
    Number(PassedNumber),
    Text(Cow<'a, str>),
}

/// What is stored for one value. There is one item, except in a list column.
pub(super) struct PassedItems<'a> {
    pub items: Vec<PassedItem<'a>>,
    /// Why the first item that was left out of a list was.
    pub loss: Option<Fault>,
}

impl FieldCheck {
    /// Returns `None` if the field needs a pseudonym key and there is none.
    pub fn new(field: &Field, schema_is_closed: bool, key: Option<&PseudonymKey>) -> Option<Self> {
        // Any text passes the type `pseudonym`, so this does not rely on the field's flag.
        let mut pseudonym_key = None;
        if field.pseudonym || matches!(field.kind, FieldType::Pseudonym { .. }) {
            pseudonym_key = Some(key?.clone());
        }
        Some(Self {
            text: TextCheck::new(&field.kind),
            number: NumberCheck::new(&field.kind),
            list: field.list.clone(),
            item_path: ItemPath::new(field),
            is_one_plain_item: pseudonym_key.is_none() && field.list.is_none(),
            pseudonym_key,
            is_required: field.required,
            schema_is_closed,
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
        self.is_required || self.schema_is_closed
    }

    /// Whether a value is one item, with no pseudonym in its place.
    #[inline]
    pub fn is_one_plain_item(&self) -> bool {
        self.is_one_plain_item
    }

    /// The way from the value at the field's key to its items.
    #[inline]
    pub fn item_path(&self) -> &ItemPath {
        &self.item_path
    }

    /// Checks a value as [`Self::items`] does. A list that has lost some of its items fails only in
    /// a closed schema.
    pub fn pass(&self, value: RawValue<'_>) -> Result<(), Fault> {
        if self.list.is_some() {
            return match self.items(value)?.loss {
                Some(fault) if self.schema_is_closed => Err(fault),
                _ => Ok(()),
            };
        }

        match &self.text {
            Some(check) => {
                check.pass(&text_of(value, check)?)?;
            }
            None => {
                self.number(value)?;
            }
        }
        Ok(())
    }

    /// Whether a string passes, and is stored just as it is written. `has_passed` says that
    /// [`Self::pass`] has already passed this very value.
    #[inline]
    pub fn keeps_as_written(&self, text: &[u8], has_passed: bool) -> bool {
        let Some(check) = &self.text else {
            return false;
        };
        (has_passed && !check.may_replace()) || check.pass(text) == Ok(Spelling::AsWritten)
    }

    /// Checks one item of a type that is not a string.
    #[inline(always)]
    pub fn number(&self, value: RawValue<'_>) -> Result<PassedNumber, Fault> {
        self.number.pass(value)
    }

    /// Checks a value, and returns what to store. It fails if nothing of the value is left.
    pub fn items<'a>(&self, value: RawValue<'a>) -> Result<PassedItems<'a>, Fault> {
        let Some(list) = &self.list else {
            return Ok(PassedItems {
                items: vec![self.item(value)?],
                loss: None,
            });
        };

        let mut passed = match (&list.separator, value.text()) {
            (Some(separator), Some(joined)) => self.joined_items(list, separator, &joined)?,
            _ => self.listed_items(list, value)?,
        };

        let (Some(separator), Some(check)) = (&list.separator, &self.text) else {
            return Ok(passed);
        };
        if passed.items.len() < 2 && !list.keep_joined {
            return Ok(passed);
        }
        let joined = join(&passed.items, separator);
        check.pass_joined(joined.as_bytes())?;

        if list.keep_joined {
            passed.items = vec![PassedItem::Text(joined.into())];
        }
        Ok(passed)
    }

    /// Keeps the first `max_items` that pass.
    fn listed_items<'a>(&self, list: &List, value: RawValue<'a>) -> Result<PassedItems<'a>, Fault> {
        let mut items = Vec::new();
        let mut loss = None;
        self.item_path.for_each_item(value, &mut |item| {
            match self.item(item).and_then(|item| list_item(list, item)) {
                Ok(_) if items.len() == list.max_items => {
                    loss.get_or_insert(Fault::TooManyItems);
                    return ControlFlow::Break(());
                }
                Ok(item) => items.push(item),
                Err(fault) => {
                    loss.get_or_insert(fault);
                }
            }
            ControlFlow::Continue(())
        });

        match loss {
            Some(fault) if items.is_empty() => Err(fault),
            _ => Ok(PassedItems { items, loss }),
        }
    }

    /// Keeps the first `max_items`, provided that every item passes.
    fn joined_items(
        &self,
        list: &List,
        separator: &str,
        joined: &[u8],
    ) -> Result<PassedItems<'static>, Fault> {
        let mut passed = PassedItems {
            items: Vec::new(),
            loss: None,
        };
        // An empty string joins no items, though splitting it would give one.
        if joined.is_empty() {
            return Ok(passed);
        }

        let check = self.text.as_ref().ok_or(Fault::WrongType)?;
        let joined = str::from_utf8(joined).map_err(|_| Fault::NotUtf8)?;
        for part in joined.split(separator) {
            if passed.items.len() < list.max_items {
                passed
                    .items
                    .push(self.text_item(check, Cow::Owned(part.into()))?);
            } else {
                check.pass(part.as_bytes())?;
                passed.loss = Some(Fault::TooManyItems);
            }
        }

        // The items that are kept could be the start of a credential.
        if passed.loss.is_some() {
            check.pass_joined(joined.as_bytes())?;
        }
        Ok(passed)
    }

    #[inline]
    fn item<'a>(&self, value: RawValue<'a>) -> Result<PassedItem<'a>, Fault> {
        if let Some(check) = &self.text {
            return self.text_item(check, text_of(value, check)?);
        }

        let number = self.number(value)?;
        match &self.pseudonym_key {
            Some(key) => Ok(PassedItem::Text(
                key.pseudonym(&self.number.spell(number)).into(),
            )),
            None => Ok(PassedItem::Number(number)),
        }
    }

    #[inline(always)]
    fn text_item<'a>(
        &self,
        check: &TextCheck,
        text: Cow<'a, [u8]>,
    ) -> Result<PassedItem<'a>, Fault> {
        let passed = match (check.pass(&text)?, text) {
            (Spelling::Replaced(text), _) => Cow::Owned(text),
            (Spelling::AsWritten, Cow::Borrowed(text)) => {
                Cow::Borrowed(str::from_utf8(text).map_err(|_| Fault::NotUtf8)?)
            }
            (Spelling::AsWritten, Cow::Owned(text)) => {
                Cow::Owned(String::from_utf8(text).map_err(|_| Fault::NotUtf8)?)
            }
        };
        match &self.pseudonym_key {
            Some(key) => Ok(PassedItem::Text(key.pseudonym(&passed).into())),
            None => Ok(PassedItem::Text(passed)),
        }
    }
}

/// The text that a string type judges. A whole number has one spelling, and so one pseudonym.
#[inline(always)]
fn text_of<'a>(value: RawValue<'a>, check: &TextCheck) -> Result<Cow<'a, [u8]>, Fault> {
    if value.kind == ValueKind::Number && check.takes_numbers() {
        return match number::whole(value.raw) {
            Ok(number) => Ok(Cow::Owned(number.to_string().into_bytes())),
            Err(_) => Ok(Cow::Borrowed(value.raw)),
        };
    }
    value.text().ok_or_else(|| value.wrong_kind())
}

/// An item that is to be joined can't have the separator in it, or it would be stored as two.
fn list_item<'a>(list: &List, item: PassedItem<'a>) -> Result<PassedItem<'a>, Fault> {
    match (&item, &list.separator) {
        (PassedItem::Text(text), Some(separator))
            if list.keep_joined && text.contains(separator) =>
        {
            Err(Fault::HasSeparator)
        }
        _ => Ok(item),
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

    /// The items with commas between them, and then why any were lost.
    fn stored(field: &Field, value: &str) -> Result<String, Fault> {
        let key = PseudonymKey::new(&[b'k'; 32]).unwrap();
        let check = FieldCheck::new(field, false, Some(&key)).unwrap();
        let passed = check.items(json(value));
        assert_eq!(
            check.pass(json(value)).err(),
            passed.as_ref().err().copied()
        );

        let passed = passed?;
        let items = join(&passed.items, ",");
        match passed.loss {
            Some(fault) => Ok(format!("{items} {fault:?}")),
            None => Ok(items),
        }
    }

    #[test]
    fn a_list_is_an_array_or_a_joined_string() {
        let field = list_of(word_field(), 2, Some(","));
        assert_eq!(stored(&field, r#"["a","b"]"#).unwrap(), "a,b");
        assert_eq!(stored(&field, r#""a,b""#).unwrap(), "a,b");
        assert_eq!(stored(&field, r#""""#).unwrap(), "");
    }

    #[test]
    fn a_bad_item_costs_itself_in_an_array_and_everything_in_a_string() {
        let field = list_of(word_field(), 2, Some(","));
        assert_eq!(
            stored(&field, r#"[1,"a","B","c"]"#).unwrap(),
            "a,c WrongType"
        );
        assert_eq!(stored(&field, r#"["B"]"#), Err(Fault::NoMatch));
        assert_eq!(stored(&field, r#""a,B""#), Err(Fault::NoMatch));
        assert_eq!(stored(&field, r#""a,b,c,D""#), Err(Fault::NoMatch));
    }

    #[test]
    fn a_list_that_is_too_long_keeps_its_start() {
        let field = list_of(word_field(), 2, Some(","));
        assert_eq!(
            stored(&field, r#"["a","b","c"]"#).unwrap(),
            "a,b TooManyItems"
        );
        assert_eq!(stored(&field, r#""a,b,c""#).unwrap(), "a,b TooManyItems");
    }

    #[test]
    fn a_closed_schema_takes_no_list_that_has_lost_an_item() {
        let check = FieldCheck::new(&list_of(word_field(), 2, None), true, None).unwrap();
        assert_eq!(check.pass(json(r#"["a","B"]"#)), Err(Fault::NoMatch));
    }

    #[test]
    fn a_credential_that_spans_the_separator_is_withheld() {
        let token = format!(r#""eyJ{0}.eyJ{0}.{0}""#, "a1B2".repeat(5));
        for (max_items, keep_joined) in [(3, false), (3, true), (2, false)] {
            let mut field = list_of(word_field(), max_items, Some("."));
            field.kind = FieldType::Pattern {
                pattern: "[A-Za-z0-9_-]+".into(),
                max_len: 64,
            };
            field.list.as_mut().unwrap().keep_joined = keep_joined;

            assert_eq!(stored(&field, &token), Err(Fault::Credential));
            assert!(stored(&field, r#""a.b.c""#).is_ok());
        }
    }

    #[test]
    fn an_item_that_is_joined_never_becomes_two() {
        let mut field = list_of(word_field(), 2, Some(","));
        field.kind = FieldType::Name { max_len: 64 };
        field.list.as_mut().unwrap().keep_joined = true;
        assert_eq!(
            stored(&field, r#"["a,admins","b"]"#).unwrap(),
            "b HasSeparator"
        );
    }

    #[test]
    fn a_list_without_a_separator_refuses_a_string() {
        let field = list_of(word_field(), 2, None);
        assert_eq!(stored(&field, r#""a""#), Err(Fault::NotAList));
    }

    #[test]
    fn only_a_value_that_passes_gets_a_pseudonym() {
        let mut field = word_field();
        field.pseudonym = true;
        assert!(FieldCheck::new(&field, false, None).is_none());
        assert!(stored(&field, r#""bob""#).unwrap().starts_with("p1:"));
        assert_eq!(stored(&field, r#""Bob""#), Err(Fault::NoMatch));
    }

    #[test]
    fn the_type_pseudonym_never_stores_its_text() {
        let mut field = word_field();
        field.kind = FieldType::Pseudonym { max_len: 64 };
        assert!(FieldCheck::new(&field, false, None).is_none());
        assert!(
            stored(&field, r#""any words at all""#)
                .unwrap()
                .starts_with("p1:")
        );
        assert_eq!(stored(&field, "42.0"), stored(&field, r#""42""#));
    }
}
