//! Sums up the strings, numbers and booleans of one key, in a size that doesn't grow with them.
//!
//! Every value is tried on each type that all the earlier ones have passed. So a type that is left
//! at the end fits the whole sample.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::admit::Fault;
use crate::admit::sample::{SampleKind, SampleValue, TypeTrial, has_credential};
use crate::policy::{FieldType, PatternDfa, StringPattern, Unit};

pub(super) const MAX_ENUM_VALUES: usize = 12;
/// A longer text is taken for content, and not for a name or an identifier.
pub(super) const LONGEST_NAME: usize = 256;
const SHORTEST_RANDOM_TEXT: usize = 16;
const MIXED_IN_A_VALUE: usize = 2;
const MIXED_IN_A_KEY: usize = 4;
/// What emitters write where they have no value.
const PLACEHOLDERS: [&str; 2] = ["-", "null"];

/// The built-in types that are tried.
#[derive(Clone, Copy, PartialEq, strum::EnumIter)]
pub(super) enum Candidate {
    Bool,
    Int,
    QuotedInt,
    Uint64,
    Float,
    Uuid,
    Sha256,
    Ip,
    Timestamp,
    TimestampWithoutZone,
    Duration,
    Email,
    Name,
}

impl Candidate {
    pub fn field_type(self) -> FieldType {
        let int = |quoted| FieldType::Int {
            min: i64::MIN,
            max: i64::MAX,
            quoted,
        };
        match self {
            Self::Bool => FieldType::Bool,
            Self::Int => int(false),
            Self::QuotedInt => int(true),
            Self::Uint64 => FieldType::Uint64,
            Self::Float => FieldType::Float { quoted: false },
            Self::Uuid => FieldType::Uuid,
            Self::Sha256 => FieldType::Sha256,
            Self::Ip => FieldType::Ip,
            Self::Timestamp => FieldType::TIMESTAMP,
            Self::TimestampWithoutZone => FieldType::Timestamp {
                unit: None,
                zone: Some("UTC".to_owned()),
            },
            Self::Duration => FieldType::Duration { unit: Unit::Ns },
            Self::Email => FieldType::Email,
            Self::Name => FieldType::Name {
                max_len: LONGEST_NAME,
            },
        }
    }
}

/// The types to try: each [`Candidate`] in order, and then the named patterns.
pub(super) struct CandidateTypes {
    trials: Vec<TypeTrial>,
    /// The tightest comes first.
    named: Vec<(String, FieldType)>,
}

impl CandidateTypes {
    pub fn new(mut named: Vec<(String, FieldType)>) -> Self {
        named.retain(|(_, kind)| is_telling(kind));
        named.sort_by_key(|(_, kind)| StringPattern::of(kind).map(|pattern| pattern.max_len));

        let built_in = <Candidate as strum::IntoEnumIterator>::iter().map(Candidate::field_type);
        let kinds = built_in.chain(named.iter().map(|(_, kind)| kind.clone()));
        Self {
            trials: kinds.map(TypeTrial::new).collect(),
            named,
        }
    }

    /// The tightest named pattern that all the values pass.
    pub fn named_for(&self, values: &SeenValues) -> Option<&(String, FieldType)> {
        let first = self.trials.len() - self.named.len();
        let index = values.has_failed[first..]
            .iter()
            .position(|has_failed| !has_failed)?;
        Some(&self.named[index])
    }
}

/// A named pattern that a plain word fits says little, and its name would mislead.
fn is_telling(kind: &FieldType) -> bool {
    let Some(dfa) = StringPattern::of(kind).and_then(|pattern| PatternDfa::of(&pattern)) else {
        return false;
    };
    let words = ["word", "WORD", "Word"];
    !words.iter().any(|word| dfa.admits(word.as_bytes()))
}

/// What is known of one key's values. Empty strings and placeholders are no values.
#[derive(Default)]
pub(super) struct SeenValues {
    pub count: usize,
    /// How many of them were JSON numbers or booleans.
    pub literals: usize,
    /// For each of the [`CandidateTypes`], whether a value has failed it.
    has_failed: Vec<bool>,
    /// The first short texts. If there are more than [`MAX_ENUM_VALUES`], there may be any number.
    pub distinct: BTreeSet<String>,
    pub placeholders: BTreeSet<&'static str>,
    pub longest: usize,
    /// Every byte that any of them has.
    pub bytes: BTreeSet<u8>,
    /// The least and the greatest, if any was a number.
    pub range: Option<(f64, f64)>,
    /// Whether a number had a zero in front, which a numeric type would drop.
    pub has_leading_zero: bool,
    pub has_credential: bool,
    pub has_query_string: bool,
    /// Whether one has a stretch that [looks random](looks_random).
    pub has_random_text: bool,
}

impl SeenValues {
    /// `text` is the value decoded, or as it is written if it is no string.
    pub fn add(&mut self, value: SampleValue<'_>, text: &[u8], types: &CandidateTypes) {
        let placeholder = PLACEHOLDERS.iter().find(|none| none.as_bytes() == text);
        self.placeholders.extend(placeholder);
        if text.is_empty() || placeholder.is_some() {
            return;
        }

        self.count += 1;
        self.literals += usize::from(matches!(value.kind(), SampleKind::Literal(_)));
        self.has_failed.resize(types.trials.len(), false);
        for (trial, has_failed) in types.trials.iter().zip(&mut self.has_failed) {
            // A time is still a time if its zone needs declaring.
            *has_failed = *has_failed
                || trial
                    .pass(value)
                    .is_err_and(|fault| fault != Fault::AmbiguousTime);
        }

        let text = String::from_utf8_lossy(text);
        if !self.distinct.contains(&*text) {
            self.add_text(&text);
        }
    }

    fn add_text(&mut self, text: &str) {
        self.longest = self.longest.max(text.len());
        self.has_credential |= has_credential(text.as_bytes());
        self.has_query_string |= is_query_string(text);
        self.has_random_text |= looks_random(text);
        if text.len() > LONGEST_NAME {
            return;
        }

        self.bytes.extend(text.bytes());
        if self.distinct.len() <= MAX_ENUM_VALUES {
            self.distinct.insert(text.to_owned());
        }
        if let Ok(number) = text.parse::<f64>() {
            let (least, greatest) = self.range.unwrap_or((number, number));
            self.range = Some((least.min(number), greatest.max(number)));
            self.has_leading_zero |=
                matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        }
    }

    /// Whether there are values, and all of them pass this type.
    pub fn fit(&self, candidate: Candidate) -> bool {
        self.count > 0 && !self.has_failed[candidate as usize]
    }
}

/// Whether the text is like `a=1`, `a=1&b=2` or `page?a=1`. A directory's `CN=Admins,DC=corp` is
/// not, and neither is base64 with its padding.
fn is_query_string(text: &str) -> bool {
    static QUERY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[?&;#])[[:word:].%\[\]-]+=[^=]|\?[[:word:]%]").expect("it is valid")
    });
    static DIRECTORY_NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u)^(cn|uid|ou|dc)=").expect("it is valid"));
    QUERY.is_match(text) && !DIRECTORY_NAME.is_match(text)
}

/// Whether the text has a random stretch, other than one of the kinds that are known to be no
/// secret: the hash in a file's name, an image's digest, or MongoDB's ID in a path.
pub(super) fn looks_random(text: &str) -> bool {
    static KNOWN_ID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\b[0-9a-f]{16,}\.[a-z]|sha256[:-][0-9a-f]+|/[0-9a-f]{24}\b")
            .expect("it is valid")
    });

    let mut rest_start = 0;
    for id in KNOWN_ID.find_iter(text) {
        if has_random_run(&text[rest_start..id.start()], MIXED_IN_A_VALUE) {
            return true;
        }
        rest_start = id.end();
    }
    has_random_run(&text[rest_start..], MIXED_IN_A_VALUE)
}

/// The same for a key's name, which often has a few digits in it, as `oauth2clientv2id` does.
pub(super) fn is_random_key(name: &str) -> bool {
    has_random_run(name, MIXED_IN_A_KEY)
}

/// Whether a long run of letters and digits has a letter after a digit at least this many times.
fn has_random_run(text: &str, times: usize) -> bool {
    let is_letter_after_digit =
        |pair: &&[u8]| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic();
    let mut runs = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    runs.any(|run| {
        run.len() >= SHORTEST_RANDOM_TEXT
            && run.windows(2).filter(is_letter_after_digit).count() >= times
    })
}
