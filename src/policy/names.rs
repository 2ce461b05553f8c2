//! What a key's name says about its value: that it is content, or that it is a secret.

use super::model::{Field, Kind};

/// A name with one of these words says content.
const CONTENT_WORDS: &[&str] = &[
    "answer",
    "arg",
    "argument",
    "body",
    "comment",
    "completion",
    "content",
    "description",
    "excerpt",
    "header",
    "message",
    "msg",
    "note",
    "parameter",
    "payload",
    "prompt",
    "query",
    "question",
    "snippet",
    "sql",
    "stacktrace",
    "statement",
    "summary",
    "text",
    "transcript",
];

/// These say content as a whole name, but not as a part of one: `error_code`, `response_model`.
const CONTENT_NAMES: &[&str] =
    &["data", "detail", "err", "error", "exception", "input", "output", "request", "response", "result", "title"];

/// A word that ends in one of these says secret, so that `accesstoken` does too.
const SECRET_ENDINGS: &[&str] =
    &["cookie", "credential", "passcode", "passphrase", "passwd", "password", "secret", "token"];

/// These say secret only as whole words.
const SECRET_WORDS: &[&str] = &["authorization", "bearer", "cred", "cvc", "cvv", "jwt", "otp", "pin", "pwd", "totp"];

/// A key of one of these kinds is a secret.
const SECRET_KEYS: &[&str] =
    &["access", "api", "auth", "encryption", "hmac", "license", "master", "private", "secret", "session", "signing"];

/// A number under a name with one of these words measures secrets, and is not one.
const MEASURES: &[&str] = &[
    "age", "budget", "cost", "count", "len", "length", "limit", "max", "num", "size", "total", "ttl", "usage", "used",
];

/// Whether a key's name suggests content. A name that ends in `id` refers to content without holding it.
pub(super) fn says_content(name: &str) -> bool {
    let words = words(name);
    match &words[..] {
        [.., last] if is_in(&["id"], last) => false,
        [only] if is_in(CONTENT_NAMES, only) => true,
        _ => words.iter().any(|word| is_in(CONTENT_WORDS, word)),
    }
}

/// Whether text under this key should not be kept, going by its name alone.
pub fn says_content_or_secret(name: &str) -> bool {
    says_content(name) || last_secret_word(&words(name)).is_some()
}

/// The field's name or path, if it says that the value is a secret.
pub(super) fn secret_name(field: &Field) -> Option<String> {
    [field.name.clone(), field.from.to_string()].into_iter().find(|name| says_secret(name, &field.kind))
}

fn says_secret(name: &str, kind: &Kind) -> bool {
    let words = words(name);
    let Some(place) = last_secret_word(&words) else { return false };

    // `token_type` and `password_changed_at` are about a secret, and their types have no room for one.
    let is_about_it = place + 1 < words.len() || is_in(&["has", "is"], &words[0]);
    let is_measure = words[place] == "tokens" || words.iter().any(|word| is_in(MEASURES, word));
    match kind {
        Kind::Count => false,
        Kind::Bool | Kind::Enum { .. } | Kind::Timestamp { .. } | Kind::Duration { .. } => !is_about_it,
        Kind::Int { .. } | Kind::Float { .. } => !is_measure,
        Kind::Uuid | Kind::Sha256 | Kind::Ip | Kind::Pattern { .. } => true,
    }
}

fn last_secret_word(words: &[String]) -> Option<usize> {
    (0..words.len()).rfind(|place| {
        let word = &words[*place];
        let singular = word.strip_suffix('s').unwrap_or(word);
        let kind_of_key = match singular.strip_suffix("key") {
            Some("") if *place > 0 => &words[place - 1],
            Some(prefix) => prefix,
            None => "",
        };
        SECRET_ENDINGS.iter().any(|ending| singular.ends_with(ending))
            || is_in(SECRET_WORDS, word)
            || SECRET_KEYS.contains(&kind_of_key)
    })
}

fn is_in(list: &[&str], word: &str) -> bool {
    list.contains(&word) || list.contains(&word.trim_end_matches('s'))
}

/// Splits snake_case, dotted.names, camelCase and HTTPHeader, into lower case.
fn words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (place, character) in characters.iter().enumerate() {
        let follows_lower_case = place > 0 && characters[place - 1].is_ascii_lowercase();
        let rest = &characters[place + 1..];
        // Two letters, so that the plural in `IDs` starts no word.
        let starts_lower_case = rest.len() >= 2 && rest[..2].iter().all(char::is_ascii_lowercase);
        if character.is_ascii_uppercase() && (follows_lower_case || starts_lower_case) {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const INT: Kind = Kind::Int { min: 0, max: i64::MAX, quoted: false };

    #[test]
    fn content_is_judged_by_the_words_of_its_name() {
        for name in ["prompt", "userPrompt", "request.body", "messages", "error", "SQL"] {
            assert!(says_content(name), "{name}");
        }
        for name in ["context_id", "contextId", "error_code", "message_id", "response_model", "antibody", "keyId"] {
            assert!(!says_content(name), "{name}");
        }
    }

    #[test]
    fn a_secret_is_one_whatever_its_type() {
        let names = ["client_token", "password", "api_key", "APIKey", "X-Api-Key", "accesstoken", "JWTSecret", "pin"];
        for name in names {
            for kind in [INT, Kind::Uuid, Kind::Sha256, Kind::Bool, Kind::Enum { values: vec!["a".into()] }] {
                assert!(says_secret(name, &kind), "{name}: {kind}");
            }
        }
        for name in ["secret_id", "token_hash", "auth.password.value", "session_key_hex"] {
            assert!(says_secret(name, &Kind::Uuid) && says_secret(name, &INT), "{name}");
        }
    }

    #[test]
    fn counts_of_secrets_and_facts_about_them_are_not_secrets() {
        for name in ["promptTokenCount", "input_tokens", "token_budget", "secret_match_count", "key_id", "mapping"] {
            assert!(!says_secret(name, &INT), "{name}");
        }
        for name in ["has_password", "token_expired", "authorization_decision"] {
            assert!(!says_secret(name, &Kind::Bool), "{name}");
        }
    }
}
