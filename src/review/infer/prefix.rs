//! Drafts the pattern for what comes before a record in its line.
//!
//! Numbers and the level may vary. The words stay as they are, so that a diagnostic which quotes a
//! record doesn't fit. An approved pattern is stored for good, so a word that could be a secret is
//! left open.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::values::looks_random;
use crate::admit::sample::has_credential;
use crate::policy::{FieldType, says_secret};

/// Stands for a word that is left open, until the pattern is written.
const OPEN_WORD: &str = "\0";

/// Each is a part of a prefix, and the pattern that stands for it.
const PARTS: [(&str, &str); 5] = [
    // `kubectl logs --timestamps` adds such a time, so the emitter may not have.
    (
        r"^[0-9-]{10}T[0-9:.]+(?:Z|[+-][0-9:]{5}) ",
        r"(?:[0-9-]{10}T[^ ]+ )?",
    ),
    (
        r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL)\b",
        "[A-Z]+",
    ),
    ("[0-9]+", "[0-9]+"),
    (" +", " +"),
    (OPEN_WORD, r"[^ \t{]+"),
];

/// The pattern for this prefix, unless it is empty.
pub(super) fn prefix_pattern(prefix: &[u8]) -> Option<String> {
    static ANY_PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new_many(&PARTS.map(|(part, _)| part)).expect("the parts are valid")
    });

    if prefix.is_empty() {
        return None;
    }
    let prefix = without_secrets(&String::from_utf8_lossy(prefix));

    let mut pattern = String::new();
    let mut end = 0;
    for part in ANY_PART.find_iter(&prefix) {
        pattern += &regex_syntax::escape(&prefix[end..part.start()]);
        pattern += PARTS[part.pattern().as_usize()].1;
        end = part.end();
    }
    Some(pattern + &regex_syntax::escape(&prefix[end..]))
}

fn without_secrets(prefix: &str) -> String {
    const SPACES: [char; 2] = [' ', '\t'];

    let mut kept = String::new();
    let mut follows_secret_name = false;
    for word_and_space in prefix.split_inclusive(SPACES) {
        let word = word_and_space.trim_end_matches(SPACES);
        if !word.is_empty() {
            let is_open = follows_secret_name || may_be_secret(word);
            kept += if is_open { OPEN_WORD } else { word };
            follows_secret_name = says_secret(word, &FieldType::Email);
        }
        kept += &word_and_space[word.len()..];
    }
    kept
}

/// Whether the word is like `key=value`, a URL, `user:password@host` or a token. A tag such as
/// `@cee:` or `audit=` is none of those.
fn may_be_secret(word: &str) -> bool {
    let has_inside = |mark: &str| word.trim_matches(['=', '@']).contains(mark);
    ["=", "://", "@"].into_iter().any(has_inside)
        || word
            .split_once(':')
            .is_some_and(|(name, value)| !value.is_empty() && says_secret(name, &FieldType::Email))
        || has_credential(word.as_bytes())
        || looks_random(word)
}
