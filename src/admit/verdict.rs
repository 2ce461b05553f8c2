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
            Self::RepeatedKey => "a declared key appears twice",
            Self::MissingField => "a required field is absent or null",
            Self::InvalidField => "a value fails its type, in a required field or a closed record",
            Self::ForbiddenKey => "a closed record has a forbidden key",
            Self::UnknownKey => "a closed record has an undeclared key",
            Self::TooLong => "it is longer than `max_line`",
            Self::TooDeep => "it is nested deeper than `max_depth`",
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
pub enum Fault {
    Forbidden,
    WrongType,
    OutOfRange,
    TooLong,
    NotAllowed,
    Credential,
    TooManyItems,
}

impl Fault {
    /// A clause that tells an operator what the fault means.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Forbidden => "the schema forbids this key",
            Self::WrongType => "the value is not of the declared type",
            Self::OutOfRange => "the value is out of range",
            Self::TooLong => "the value is longer than its type allows",
            Self::NotAllowed => "the value does not match the pattern or the listed values",
            Self::Credential => "the value is shaped like a credential",
            Self::TooManyItems => "the list has more than `max_items`",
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
