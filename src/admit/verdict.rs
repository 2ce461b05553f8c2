//! What can become of a line, in words that come from the policy or from this file.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineVerdict {
    Noise,
    /// `schema` is a place among the policy's schemas. A clean row has nothing withheld and no unknown key.
    Admitted {
        schema: usize,
        clean: bool,
    },
    Rejected(Rejection),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Rejection {
    pub reason: Reason,
    pub schema: Option<usize>,
    /// A place among the schema's fields followed by its forbidden keys.
    pub field: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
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

impl Reason {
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
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a value was withheld.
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
