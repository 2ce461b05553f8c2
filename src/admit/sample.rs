//! Shows `schema infer` what admission would find in a sample, and which types it would pass.
//!
//! A draft is then made with the very parsers and checks that will run it. These functions take
//! only bytes that the caller can read already, and never a [`RawLine`](super::RawLine).

use std::borrow::Cow;

use super::field_check::FieldCheck;
use super::formats::{CompiledFormat, NextPair, Parser};
use super::raw_value::{RawValue, ValueKind};
use super::verdict::Fault;
use super::{credential, json};
use crate::policy::{Field, FieldType, Parsing};

/// A value in a sample.
#[derive(Clone, Copy)]
pub struct SampleValue<'a>(RawValue<'a>);

/// A key's name and its value.
pub type SampleMember<'a> = (String, SampleValue<'a>);

/// What a [`SampleValue`] is.
pub enum SampleKind<'a> {
    Null,
    /// A JSON number or boolean, as it is written.
    Literal(&'a [u8]),
    /// A JSON string, decoded.
    String(Cow<'a, [u8]>),
    /// A value of a text format, decoded.
    Text(Cow<'a, [u8]>),
    List(Box<dyn Iterator<Item = SampleValue<'a>> + 'a>),
    Object,
}

impl<'a> SampleValue<'a> {
    /// The JSON value that is all of `text`.
    pub fn of_json(text: &'a [u8]) -> Option<Self> {
        json::whole_value(text).map(Self)
    }

    pub fn kind(self) -> SampleKind<'a> {
        if let Some(items) = json::items(self.0) {
            return SampleKind::List(Box::new(items.map(Self)));
        }
        match (self.0.kind, self.0.text()) {
            (ValueKind::String | ValueKind::EscapedString, Some(text)) => SampleKind::String(text),
            (_, Some(text)) => SampleKind::Text(text),
            (ValueKind::Number | ValueKind::Bool, _) => SampleKind::Literal(self.0.raw),
            (ValueKind::Object, _) => SampleKind::Object,
            _ => SampleKind::Null,
        }
    }

    /// An object's members, or `None` for any other value.
    pub fn members(self) -> Option<Vec<SampleMember<'a>>> {
        if self.0.kind != ValueKind::Object {
            return None;
        }
        let mut members = Vec::new();
        let add = |name: &[u8], value| members.push(member(name, value));
        json::for_each_member(self.0.raw, 0, add).ok()?;
        Some(members)
    }
}

fn member<'a>(name: &[u8], value: RawValue<'a>) -> SampleMember<'a> {
    (
        String::from_utf8_lossy(name).into_owned(),
        SampleValue(value),
    )
}

/// One format, to try on a sample's texts.
pub struct FormatTrial {
    parser: Parser,
    names: Vec<String>,
}

impl FormatTrial {
    pub fn new(parsing: &Parsing) -> Self {
        Self {
            parser: Parser::new(parsing),
            names: parsing.format.value_names().unwrap_or_default(),
        }
    }

    /// The text's values, if all of it has the format.
    pub fn members<'a>(&mut self, text: &'a [u8]) -> Option<Vec<SampleMember<'a>>> {
        let mut at = self.parser.after_prefix(text)?;
        let mut members = Vec::new();
        match &mut self.parser.format {
            CompiledFormat::Json => return SampleValue::of_json(&text[at..])?.members(),
            CompiledFormat::Pairs(format) => loop {
                match format.next_pair(text, at) {
                    NextPair::Pair { key, value, end } => {
                        members.push(member(&key, value.within(text)));
                        at = end;
                    }
                    NextPair::End => break,
                    NextPair::Broken => return None,
                }
            },
            CompiledFormat::Positional(format) => {
                let mut values = vec![None; self.names.len()];
                if !format.cut(text, at, &mut values) {
                    return None;
                }
                for (name, value) in self.names.iter().zip(values) {
                    members.extend(value.map(|value| member(name.as_bytes(), value.within(text))));
                }
            }
        }
        Some(members)
    }
}

/// One type, to try on a sample's values.
pub struct TypeTrial(FieldCheck);

impl TypeTrial {
    /// `kind` must not be the type `pseudonym`.
    pub fn new(kind: FieldType) -> Self {
        let field = Field::built_in("", kind, "");
        Self(FieldCheck::new(&field, false, None).expect("the field needs no key"))
    }

    pub fn pass(&self, value: SampleValue<'_>) -> Result<(), Fault> {
        self.0.pass(value.0)
    }
}

/// Whether the text holds a well-known shape of credential.
pub fn has_credential(text: &[u8]) -> bool {
    credential::is_in(text)
}
