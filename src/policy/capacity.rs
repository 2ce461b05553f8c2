//! How much a field can carry, in bits: the logarithm of the number of values that it admits.
//!
//! The report sorts fields by this, so that a reviewer first sees where content could be hidden.

use super::field::{Field, FieldType, MAX_EMAIL_LEN};
use super::pattern_dfa::PatternDfa;
use super::string_pattern::StringPattern;

const PSEUDONYM_BITS: f64 = 128.0;
/// A timestamp is one of the microseconds in the years 1 to 9999.
const TIMESTAMP_BITS: f64 = 58.2;
/// Names have fewer than 128 ways to go on for each further byte.
const BITS_IN_A_BYTE_OF_A_NAME: f64 = 7.0;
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

/// Whether a value that is stored for this field can have a space in it.
pub fn can_hold_space(field: &Field) -> bool {
    if field.pseudonym {
        return false;
    }
    if matches!(field.kind, FieldType::Name { .. }) {
        return true;
    }

    let is_kept_joined = field.list.is_some() && !field.is_list_column();
    if is_kept_joined && field.separator().is_some_and(|text| text.contains(' ')) {
        return true;
    }
    let dfa = StringPattern::of(&field.kind).and_then(|pattern| PatternDfa::of(&pattern));
    dfa.is_some_and(|dfa| dfa.admits_a_string_with(' '))
}

fn bits_of_one_value(kind: &FieldType) -> f64 {
    match kind {
        FieldType::Bool | FieldType::Present => 1.0,
        FieldType::Int { min, max, .. } => {
            let values = i128::from(*max) - i128::from(*min) + 1;
            (values as f64).log2()
        }
        FieldType::Timestamp { .. } => TIMESTAMP_BITS,
        FieldType::Count => 32.0,
        FieldType::Float { .. } | FieldType::Duration { .. } | FieldType::Uint64 => 64.0,
        FieldType::Name { max_len } => BITS_IN_A_BYTE_OF_A_NAME * *max_len as f64,
        FieldType::Email => BITS_IN_A_BYTE_OF_A_NAME * MAX_EMAIL_LEN as f64,
        FieldType::Pseudonym { max_len } => 8.0 * *max_len as f64,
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
