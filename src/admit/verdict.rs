//! What can become of a line or a value.
//!
//! These types hold only numbers and enums. Every word that describes them comes from the policy or
//! from this file, so they are safe to log and to store.

use std::fmt;

use serde::Serialize;

/// What became of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineVerdict {
    /// It is no record.
    Noise,
    /// It gave a row.
    Admitted {
        /// The schema's index among the policy's.
        schema: usize,
        /// False for a partial row: a value was withheld, or a key was undeclared.
        clean: bool,
    },
    /// It looked like a record, and gave no row.
    Rejected(Rejection),
}

/// Why a line gave no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Rejection {
    /// What was wrong.
    pub reason: RejectionReason,
    /// The schema's index among the policy's, if the line could be tied to one.
    pub schema: Option<usize>,
    /// The field or forbidden key at fault. The index counts through the schema's fields and then
    /// on through its forbidden keys. It is present only if `schema` is.
    pub field: Option<usize>,
}

impl Rejection {
    /// For a line that can't be tied to a schema.
    pub(super) fn of_line(reason: RejectionReason) -> Self {
        Self {
            reason,
            schema: None,
            field: None,
        }
    }

    /// For a record in which no one field or forbidden key is at fault.
    pub(super) fn of_record(reason: RejectionReason, schema: usize) -> Self {
        Self {
            reason,
            schema: Some(schema),
            field: None,
        }
    }

    /// For a record in which a field or a forbidden key is at fault.
    pub(super) fn of_field(reason: RejectionReason, schema: usize, name_index: usize) -> Self {
        Self {
            reason,
            schema: Some(schema),
            field: Some(name_index),
        }
    }
}

/// What was wrong with a rejected line. [`Self::explanation`] says what each reason means, and its
/// name in snake case is stored in the rejections table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum RejectionReason {
    UnknownSchema,
    Mismatch,
    Malformed,
    Prefixed,
    Multiline,
    WrongFormat,
    RepeatedKey,
    MissingField,
    InvalidField,
    ForbiddenKey,
    UnknownKey,
    TooLong,
    TooDeep,
    Unframed,
    /// In Kafka, a message with no valid signature.
    Forged,
    /// In Kafka, a signed batch that does not fit its policy.
    BadBatch,
}

impl RejectionReason {
    /// A clause that tells an operator what the reason means.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::UnknownSchema => {
                "it has a marker, but no schema of that name is admitted from this source"
            }
            Self::Mismatch => "its marker names the schema, but another `match` key differs",
            Self::Malformed => "it is not one valid JSON object",
            Self::Prefixed => {
                "a record is in it, but what comes before that is not the schema's `prefix`"
            }
            Self::Multiline => "it is a part of a record that is spread over several lines",
            Self::WrongFormat => {
                "it looks like a record, but has none of the formats under `parse`"
            }
            Self::RepeatedKey => "a declared key appears twice, with different values",
            Self::MissingField => "a required field is absent or null",
            Self::InvalidField => "a value fails its type, in a required field or a closed record",
            Self::ForbiddenKey => "a closed record has a forbidden key",
            Self::UnknownKey => "a closed record has an undeclared key",
            Self::TooLong => "it is longer than `max_line`",
            Self::TooDeep => "an undeclared outermost key in it is nested deeper than `max_depth`",
            Self::Unframed => "it lacks the container runtime's header",
            Self::Forged => "it is a message with no valid signature",
            Self::BadBatch => "it is a signed batch that does not fit its policy",
        }
    }

    /// Describes a rejection for this reason, given the policy's names for its schema and field.
    pub(super) fn describe(self, schema: Option<&str>, field: Option<&str>) -> String {
        let line = match schema {
            Some(schema) => format!("a {schema} line"),
            None => "a line".to_owned(),
        };
        let why = self.explanation();
        match field {
            Some(field) => format!("{line} ({self}: {field}): {why}"),
            None => format!("{line} ({self}): {why}"),
        }
    }
}

impl fmt::Display for RejectionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a value was withheld. [`Self::explanation`] says what each fault means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Fault {
    Forbidden,
    WrongType,
    Quoted,
    Fraction,
    OutOfRange,
    NoUnit,
    NoZone,
    AmbiguousTime,
    TooLong,
    NotUtf8,
    NoMatch,
    NotListed,
    NotAName,
    TooManyWords,
    NotAnEmail,
    Credential,
    TooManyItems,
    HasSeparator,
    NotAList,
    UnexpectedList,
    NotAnObject,
    WrongFormat,
    CutShort,
    Repeated,
}

impl Fault {
    /// A clause that tells an operator what the fault means.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Forbidden => "the schema forbids this key",
            Self::WrongType => "the value is not of the declared type",
            Self::Quoted => "the number is in a string, and the field lacks `quoted: true`",
            Self::Fraction => "the number has a fraction, and the type takes whole numbers",
            Self::OutOfRange => "the value is out of range",
            Self::NoUnit => "the time is a number, and the field declares no `unit`",
            Self::NoZone => "the time names no zone, and the field declares no `zone`",
            Self::AmbiguousTime => {
                "the time's zone is an abbreviation that `zone` does not settle, \
                 or the clocks changed at that hour"
            }
            Self::TooLong => "the value is longer than its type allows",
            Self::NotUtf8 => "the value is not UTF-8, or has a broken escape",
            Self::NoMatch => "the value does not match the pattern",
            Self::NotListed => "the value is not among the enum's `values`",
            Self::NotAName => "the value has a character that no name has, or a stray space",
            Self::TooManyWords => "the value has more than the four words of a name",
            Self::NotAnEmail => "the value is not an email address",
            Self::Credential => "the value is shaped like a credential",
            Self::TooManyItems => "the list has more than `max_items`, so the rest was left out",
            Self::HasSeparator => "an item has the `separator` that is to join it to the others",
            Self::NotAList => "the field expects a list, and the value is not one",
            Self::UnexpectedList => {
                "the path meets a list, which needs `list`, or [each], [first] or [last] in `from`"
            }
            Self::NotAnObject => "the path goes on into a value that is not an object",
            Self::WrongFormat => "the string that holds it has none of the formats under `parse`",
            Self::CutShort => "the text that holds it breaks off before the value ends",
            Self::Repeated => "the key appears twice, with different values",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_names_the_schema_and_field_if_there_are_any() {
        assert_eq!(
            RejectionReason::MissingField.describe(Some("shop.refund.v1"), Some("time")),
            "a shop.refund.v1 line (missing_field: time): a required field is absent or null"
        );
        assert_eq!(
            RejectionReason::TooLong.describe(None, None),
            "a line (too_long): it is longer than `max_line`"
        );
    }
}
