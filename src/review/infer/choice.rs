//! Decides what becomes of a key that holds strings, numbers or booleans, and says why.

use std::collections::BTreeSet;

use serde_json::json;

use super::hints;
use super::values::{Candidate, CandidateTypes, LONGEST_NAME, MAX_ENUM_VALUES, SeenValues};
use crate::policy::{FieldType, Unit, naming_key, says_content, says_secret};

/// The years 2000 to 2100, in seconds since 1970. No two units overlap in that range.
const EPOCH_SECONDS: std::ops::Range<f64> = 946_684_800.0..4_102_444_800.0;
/// A float has every whole number up to this, and only some above it.
const LARGEST_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;
/// Numbers this large are random IDs, of which the next may need all 64 bits.
const LEAST_RANDOM_ID: f64 = (1_u64 << 60) as f64;

const OUTCOMES: &[&str] = &[
    "accepted",
    "allow",
    "allowed",
    "challenge",
    "denied",
    "deny",
    "error",
    "fail",
    "failed",
    "failure",
    "ok",
    "rejected",
    "skipped",
    "succeeded",
    "success",
    "unknown",
];

/// What a draft does with a key. Each reason is a clause for its comment.
pub(super) enum Choice {
    Keep(ChosenType),
    /// It is harmless, and of no use.
    Useless(&'static str),
    /// It must not be stored.
    Unsafe(&'static str),
}

pub(super) struct ChosenType {
    pub kind: FieldType,
    /// The type and its options, as a field's entry writes them.
    pub yaml: String,
    pub reason: &'static str,
}

fn chosen(kind: FieldType, yaml: impl Into<String>, reason: &'static str) -> ChosenType {
    ChosenType {
        kind,
        yaml: yaml.into(),
        reason,
    }
}

/// Keeps one bit of an error, whatever it holds.
pub(super) fn keep_presence() -> Choice {
    let reason = "an error's text is content, so only whether there is one is kept";
    Choice::Keep(chosen(FieldType::Present, "type: present", reason))
}

/// Chooses among the types that fit a key's values.
pub(super) struct Chooser<'a> {
    pub types: &'a CandidateTypes,
    pub shows_values: bool,
}

impl Chooser<'_> {
    /// `keys` lead from the top of the record to the values.
    pub fn choose(&self, keys: &[String], values: &SeenValues) -> Choice {
        let name = naming_key(keys).map_or("", String::as_str);
        if values.has_credential {
            return Choice::Unsafe("a value is shaped like a credential");
        }
        if values.count == 0 {
            return Choice::Useless("it never has a value");
        }

        let choice = match fixed_format(name, values) {
            Some(choice) => choice,
            None => self.choose_for_text(name, values),
        };
        let kind = match &choice {
            Choice::Keep(chosen) => &chosen.kind,
            _ => &Candidate::Name.field_type(),
        };
        if says_secret(&keys.join("."), kind) {
            return Choice::Unsafe("its name says secret");
        }
        match (&choice, doubt_about(keys, name, kind, values)) {
            (Choice::Keep(_), Some(doubt)) => Choice::Useless(doubt),
            _ => choice,
        }
    }

    fn choose_for_text(&self, name: &str, values: &SeenValues) -> Choice {
        let is_one_ascii_word =
            values.longest <= LONGEST_NAME && values.bytes.iter().all(u8::is_ascii_graphic);

        if hints::says_error(name) && (says_content(name) || !is_one_ascii_word) {
            return keep_presence();
        }
        if says_content(name)
            && let Some(chosen) = outcomes(values)
        {
            return Choice::Keep(chosen);
        }
        if says_content(name) || hints::says_callers_data(name) {
            return Choice::Unsafe("its name says content");
        }
        if values.has_query_string {
            return Choice::Unsafe("a value has a query string");
        }
        if values.literals > 0 {
            return Choice::Useless("no one type fits all its values");
        }
        if values.fit(Candidate::Email) && !hints::says_name(name) {
            return Choice::Keep(chosen(FieldType::Email, "type: email", "email addresses"));
        }

        // Only its key can tell a name with spaces from the start of a sentence.
        let may_be_name = hints::says_name(name) || !values.bytes.contains(&b' ');
        let is_name = may_be_name && values.fit(Candidate::Name);
        if is_one_ascii_word && let Some(chosen) = self.listed_or_named(values) {
            return Choice::Keep(chosen);
        }
        if is_name && (hints::says_name(name) || !is_one_ascii_word) {
            let reason = "names, which may come in any script";
            return Choice::Keep(chosen(Candidate::Name.field_type(), "type: name", reason));
        }
        if is_one_ascii_word {
            return Choice::Keep(pattern_type(values));
        }
        Choice::Unsafe("its values look like prose")
    }

    fn listed_or_named(&self, values: &SeenValues) -> Option<ChosenType> {
        let has_few_values = values.distinct.len() <= MAX_ENUM_VALUES;
        let do_values_repeat = values.count >= 3 * values.distinct.len();
        if self.shows_values && has_few_values && do_values_repeat {
            return Some(enum_type(values, "a few values that repeat"));
        }

        let (name, kind) = self.types.named_for(values)?;
        Some(chosen(
            kind.clone(),
            format!("type: {name}"),
            "its values fit this named pattern",
        ))
    }
}

/// Why a value that would be kept as this type could be a secret, although its name doesn't say so.
fn doubt_about(
    keys: &[String],
    name: &str,
    kind: &FieldType,
    values: &SeenValues,
) -> Option<&'static str> {
    let is_free_text = matches!(
        kind,
        FieldType::Pattern { .. } | FieldType::Name { .. } | FieldType::Enum { .. }
    );
    let is_fixed_text = matches!(kind, FieldType::Uuid | FieldType::Sha256);

    if hints::says_private_number(name) && *kind != FieldType::Bool {
        return Some("its name says that it is a private number, so keep at most its pseudonym");
    }
    if hints::says_session(keys) && (is_free_text || is_fixed_text) {
        return Some("a session's ID may be what logs it in, so keep at most its pseudonym");
    }

    let is_random = is_free_text && values.has_random_text && !hints::may_be_random_id(name);
    if is_random || (is_fixed_text && hints::may_say_secret(name)) {
        return Some("a value looks random, so it could be a secret");
    }
    None
}

/// An enum, if every value is a usual word for an outcome. That shows nothing of the sample.
fn outcomes(values: &SeenValues) -> Option<ChosenType> {
    let is_outcome = |value: &String| OUTCOMES.contains(&value.to_lowercase().as_str());
    let are_all_known = values.distinct.len() <= MAX_ENUM_VALUES && values.longest <= LONGEST_NAME;
    (are_all_known && values.distinct.iter().all(is_outcome))
        .then(|| enum_type(values, "words for an outcome"))
}

fn enum_type(values: &SeenValues, reason: &'static str) -> ChosenType {
    let kind = FieldType::Enum {
        values: values.distinct.iter().cloned().collect(),
        other: None,
    };
    let yaml = format!(
        "type: enum, values: {}, other: other",
        json!(values.distinct)
    );
    chosen(kind, yaml, reason)
}

/// The choice for values that all have one fixed format. Those are no content, whatever their key.
fn fixed_format(name: &str, values: &SeenValues) -> Option<Choice> {
    let is_number = [Candidate::QuotedInt, Candidate::Uint64, Candidate::Float];
    if is_number.iter().any(|candidate| values.fit(*candidate)) && !values.has_leading_zero {
        return Some(choose_for_numbers(name, values));
    }

    let formats = [
        (Candidate::Bool, "type: bool", "true or false"),
        (Candidate::Uuid, "type: uuid", "UUIDs"),
        (Candidate::Sha256, "type: sha256", "SHA-256 digests"),
        (Candidate::Ip, "type: ip", "IP addresses"),
        (Candidate::Timestamp, "type: timestamp", "times"),
        (
            Candidate::TimestampWithoutZone,
            "type: timestamp, zone: UTC",
            "times that name no zone, so check that the emitter's is UTC",
        ),
        (Candidate::Duration, "type: duration, unit: ns", "durations"),
    ];
    let (candidate, yaml, reason) = formats
        .into_iter()
        .find(|(candidate, ..)| values.fit(*candidate))?;
    if candidate == Candidate::Duration && values.range.is_some() {
        return None;
    }
    Some(Choice::Keep(chosen(candidate.field_type(), yaml, reason)))
}

fn choose_for_numbers(name: &str, values: &SeenValues) -> Choice {
    let (least, greatest) = values.range.unwrap_or_default();
    if hints::says_time(name) {
        for (unit, written) in [
            (Unit::S, "s"),
            (Unit::Ms, "ms"),
            (Unit::Us, "us"),
            (Unit::Ns, "ns"),
        ] {
            let is_time =
                |number: f64| EPOCH_SECONDS.contains(&(number * unit.nanoseconds() as f64 / 1e9));
            if is_time(least) && is_time(greatest) {
                let yaml = format!("type: timestamp, unit: {written}");
                return Choice::Keep(chosen(
                    FieldType::TIMESTAMP,
                    yaml,
                    "times counted from 1970",
                ));
            }
        }
    }

    let is_large = greatest.max(-least) >= LARGEST_EXACT_FLOAT;
    let may_have_fractions = values.bytes.contains(&b'.');
    if is_large && may_have_fractions {
        return Choice::Useless("its large numbers are written as floats, so they may be rounded");
    }

    let (candidate, yaml, reason) = if values.fit(Candidate::Uint64) && greatest >= LEAST_RANDOM_ID
    {
        (
            Candidate::Uint64,
            "type: uint64",
            "IDs that need all 64 bits",
        )
    } else if values.fit(Candidate::Float) && may_have_fractions {
        (Candidate::Float, "type: float", "numbers with fractions")
    } else if values.fit(Candidate::Int) && least >= 0.0 {
        (Candidate::Int, "type: int, min: 0", "whole numbers")
    } else if values.fit(Candidate::Int) {
        (Candidate::Int, "type: int", "whole numbers")
    } else if values.fit(Candidate::QuotedInt) {
        (
            Candidate::Int,
            "type: int, quoted: true",
            "whole numbers in strings",
        )
    } else if !is_large {
        (Candidate::Float, "type: float", "numbers")
    } else if values.literals == 0 {
        return Choice::Keep(pattern_type(values));
    } else {
        return Choice::Useless("its numbers are too large to keep without rounding");
    };
    Choice::Keep(chosen(candidate.field_type(), yaml, reason))
}

/// A pattern of the kinds of character that the values have, which must all be ASCII.
fn pattern_type(values: &SeenValues) -> ChosenType {
    let classes: BTreeSet<String> = values
        .bytes
        .iter()
        .map(|byte| character_class(char::from(*byte)))
        .collect();
    let pattern = format!("[{}]+", classes.into_iter().collect::<String>());
    let max_len = (2 * values.longest)
        .next_power_of_two()
        .clamp(16, LONGEST_NAME);

    let yaml = format!(
        "type: pattern, pattern: {}, max_len: {max_len}",
        json!(pattern)
    );
    let reason = "single words, so widen the pattern if the sample lacks some";
    chosen(FieldType::Pattern { pattern, max_len }, yaml, reason)
}

fn character_class(character: char) -> String {
    match character {
        'a'..='z' => "a-z".to_owned(),
        'A'..='Z' => "A-Z".to_owned(),
        '0'..='9' => "0-9".to_owned(),
        _ => regex_syntax::escape(&character.to_string()),
    }
}
