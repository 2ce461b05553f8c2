//! How much a field can carry, in bits: the logarithm of the number of values that it admits.
//!
//! The report sorts fields by this, so that a reviewer first sees where content could be hidden.

use super::field::{Field, FieldType};
use super::pattern_dfa::PatternDfa;
use super::string_pattern::StringPattern;

const PSEUDONYM_BITS: f64 = 128.0;
/// A timestamp is one of the microseconds in the years 1 to 9999.
const TIMESTAMP_BITS: f64 = 58.2;
/// This keeps a rounding error from turning a whole number of bits into the next one.
const ROUNDING_SLACK: f64 = 1e-9;

/// The most bits that an emitter can put into one row through this field.
pub fn bits(field: &Field) -> u64 {
    let mut bits = bits_of_one_value(&field.kind);
    if field.pseudonym {
        bits = bits.min(PSEUDONYM_BITS);
    }
    if let Some(list) = &field.list {
        // Shorter lists are further values, though never more than one bit's worth.
        bits = bits * list.max_items as f64 + 1.0;
    }
    (bits - ROUNDING_SLACK).ceil() as u64
}

fn bits_of_one_value(kind: &FieldType) -> f64 {
    match kind {
        FieldType::Bool => 1.0,
        FieldType::Int { min, max, .. } => {
            let values = i128::from(*max) - i128::from(*min) + 1;
            (values as f64).log2()
        }
        FieldType::Timestamp { .. } => TIMESTAMP_BITS,
        FieldType::Count => 32.0,
        FieldType::Float { .. } | FieldType::Duration { .. } => 64.0,
        text => bits_of_a_string(text),
    }
}

fn bits_of_a_string(kind: &FieldType) -> f64 {
    let Some(pattern) = StringPattern::of(kind) else {
        return 0.0;
    };
    match PatternDfa::of(&pattern) {
        Some(dfa) => dfa.bits(),
        // Such a pattern is too large to count its strings, so every byte counts in full.
        None => 8.0 * pattern.max_len as f64,
    }
}
