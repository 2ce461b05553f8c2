//! Values as views into a line, whichever format they were written in.
//!
//! A parser only says where a value is and how it is written. It is decoded when a field or a
//! condition asks for it, so a value that is dropped is never copied.

use std::borrow::Cow;
use std::ops::Range;

use super::escapes::Encoding;
use super::verdict::Fault;

/// What sort of value a [`RawValue`] is. Its tag and what it holds are each 32 bits, so that a
/// value has no padding, which is slow to copy.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum ValueKind {
    #[default]
    Null,
    Bool,
    Number,
    /// A JSON string with no escape in it.
    String,
    EscapedString,
    Array,
    Object,
    /// A value of a text format, with no escape in it. It may spell a number or a boolean.
    Text,
    EscapedText(Encoding),
    /// There may be a value, but what it is can't be told. No type admits this.
    Unreadable(Fault),
}

/// A value as it was written. It is content, so it has no `Debug`.
#[derive(Clone, Copy)]
pub(super) struct RawValue<'a> {
    pub kind: ValueKind,
    /// It need not be UTF-8. A string's quotes are no part of it.
    pub raw: &'a [u8],
}

impl<'a> RawValue<'a> {
    /// Stands where a value can't be read, for this reason.
    pub fn unreadable(fault: Fault) -> Self {
        Self {
            kind: ValueKind::Unreadable(fault),
            raw: b"",
        }
    }

    /// A boolean that no line spells.
    pub fn from_bool(value: bool) -> Self {
        Self {
            kind: ValueKind::Bool,
            raw: if value { b"true" } else { b"false" },
        }
    }

    /// A string whose escapes have been decoded.
    pub fn of_decoded(text: &'a [u8]) -> Self {
        Self {
            kind: ValueKind::String,
            raw: text,
        }
    }

    /// A string's bytes, if they need no decoding.
    #[inline(always)]
    pub fn plain_text(self) -> Option<&'a [u8]> {
        matches!(self.kind, ValueKind::String | ValueKind::Text).then_some(self.raw)
    }

    /// A string's decoded bytes. They need not be UTF-8, and never are if an escape is broken.
    #[inline(always)]
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        match self.encoding() {
            Some(encoding) => Some(encoding.decode(self.raw)),
            None => self.plain_text().map(Cow::Borrowed),
        }
    }

    /// Whether it is a string that starts with `prefix`.
    #[inline]
    pub fn starts_with(self, prefix: &[u8]) -> bool {
        // A long string need not be decoded if its start has no escape.
        if let Some(encoding) = self.encoding()
            && let Some(start) = self.raw.get(..prefix.len())
            && !encoding.has_escape(start)
        {
            return start == prefix;
        }
        self.text().is_some_and(|text| text.starts_with(prefix))
    }

    /// How the value's escapes are written, if it has any.
    #[inline]
    pub fn encoding(self) -> Option<Encoding> {
        match self.kind {
            ValueKind::EscapedString => Some(Encoding::Json),
            ValueKind::EscapedText(encoding) => Some(encoding),
            _ => None,
        }
    }

    /// The text of a value that can be a number: a JSON number, or any value of a text format.
    #[inline]
    pub fn unquoted_text(self) -> Option<Cow<'a, [u8]>> {
        match self.kind {
            ValueKind::Number | ValueKind::Text => Some(Cow::Borrowed(self.raw)),
            ValueKind::EscapedText(_) => self.text(),
            _ => None,
        }
    }

    /// The value of `true` or `false`.
    #[inline]
    pub fn boolean(self) -> Option<bool> {
        match (self.kind, self.raw) {
            (ValueKind::Bool | ValueKind::Text, b"true") => Some(true),
            (ValueKind::Bool | ValueKind::Text, b"false") => Some(false),
            _ => None,
        }
    }

    /// What a path finds if it has more keys to follow from this value.
    pub fn in_place_of_an_object(self) -> Self {
        match self.kind {
            ValueKind::Unreadable(_) | ValueKind::Array => Self::unreadable(self.wrong_kind()),
            _ => Self::unreadable(Fault::NotAnObject),
        }
    }

    /// Why a type that wants another kind of value refuses this one.
    pub fn wrong_kind(self) -> Fault {
        match self.kind {
            ValueKind::Unreadable(fault) => fault,
            ValueKind::Array => Fault::UnexpectedList,
            _ => Fault::WrongType,
        }
    }
}

/// Where a value is in its text.
#[derive(Clone, Copy, Default)]
pub(super) struct ValueSpan {
    pub kind: ValueKind,
    start: u32,
    end: u32,
}

impl ValueSpan {
    /// `max_line` keeps every offset within 32 bits.
    #[inline(always)]
    pub fn new(kind: ValueKind, range: Range<usize>) -> Self {
        Self {
            kind,
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    /// A value of a text format, which may have escapes if it has an `encoding`.
    #[inline]
    pub fn of_text(text: &[u8], range: Range<usize>, encoding: Option<Encoding>) -> Self {
        match encoding {
            Some(encoding) if encoding.has_escape(&text[range.clone()]) => {
                Self::new(ValueKind::EscapedText(encoding), range)
            }
            _ => Self::new(ValueKind::Text, range),
        }
    }

    /// Stands where a value can't be read, for this reason.
    pub fn unreadable(fault: Fault) -> Self {
        Self::new(ValueKind::Unreadable(fault), 0..0)
    }

    /// The offset just after a JSON value, and after its closing quote if it is a string.
    #[inline(always)]
    pub fn end_in_json(self) -> usize {
        let is_string = matches!(self.kind, ValueKind::String | ValueKind::EscapedString);
        self.end as usize + usize::from(is_string)
    }

    /// The value, given the text in which it was found.
    #[inline(always)]
    pub fn within(self, text: &[u8]) -> RawValue<'_> {
        RawValue {
            kind: self.kind,
            raw: &text[self.start as usize..self.end as usize],
        }
    }
}
