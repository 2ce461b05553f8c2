//! What a key's name says about its value: that it is content, or that it is a secret.
//!
//! A name is split into lower-case words, which are looked up in the lists below. So `userPrompt`
//! says content, and `antibody` doesn't. A plural counts as its singular.

use super::field::{Field, FieldType};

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
const CONTENT_NAMES: &[&str] = &[
    "data",
    "detail",
    "err",
    "error",
    "exception",
    "input",
    "output",
    "request",
    "response",
    "result",
    "title",
];

/// These only wrap what the key above them names.
const WRAPPER_NAMES: &[&str] = &[
    "item",
    "original",
    "part",
    "raw",
    "str",
    "string",
    "stringvalue",
    "val",
    "value",
];

/// A word that ends in one of these says secret, so that `accesstoken` does too.
const SECRET_ENDINGS: &[&str] = &[
    "cookie",
    "credential",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];

/// One of these may follow in the same word, as in `passwordhash`.
const SECRET_SUFFIXES: &[&str] = &["digest", "hash", "id", "string", "value"];

/// These say secret only as whole words.
const SECRET_WORDS: &[&str] = &[
    "authorization",
    "bearer",
    "cred",
    "cvc",
    "cvv",
    "jwt",
    "otp",
    "pin",
    "psk",
    "pw",
    "pwd",
    "totp",
];

/// These say secret only at the end of a name, and only of a string. `pass` can also be a verdict,
/// and `auth` a method.
const SECRET_STRINGS: &[&str] = &["auth", "pass"];

/// A noun says secret after one of its kinds, in one word or in two.
const SECRET_KINDS: &[(&str, &[&str])] = &[
    (
        "key",
        &[
            "access",
            "account",
            "api",
            "app",
            "auth",
            "client",
            "encryption",
            "hmac",
            "license",
            "master",
            "priv",
            "private",
            "secret",
            "secretaccess",
            "session",
            "shared",
            "signing",
            "ssh",
            "subscription",
        ],
    ),
    (
        "code",
        &[
            "access",
            "auth",
            "backup",
            "mfa",
            "pin",
            "recovery",
            "reset",
            "verification",
        ],
    ),
    ("phrase", &["pass", "recovery", "seed"]),
    ("string", &["connection"]),
];

/// A number under a name with one of these words measures secrets, and is not one.
const MEASURES: &[&str] = &[
    "age", "attempt", "budget", "cost", "count", "expire", "latency", "len", "length", "limit",
    "max", "ms", "second", "size", "time", "total", "ttl", "usage",
];

/// These measure a model's tokens, but `pin_num` and `otp_used` are secrets.
const TOKEN_MEASURES: &[&str] = &["num", "used"];

/// A name with one of these words states a fact about a secret, as in `has_password`.
const FACT_WORDS: &[&str] = &["has", "is", "need", "require"];

/// Whether a key's name suggests content.
pub fn says_content(name: &str) -> bool {
    let words = split_words(name);
    match &words[..] {
        // A name that ends in `id` refers to content without holding it.
        [.., last] if is_in(&["id"], last) => false,
        [only] if is_in(CONTENT_NAMES, only) => true,
        _ => has_any_of(CONTENT_WORDS, &words),
    }
}

/// The key of a path that says what its value is. In `prompt.value` that is `prompt`.
pub fn naming_key(path: &[String]) -> Option<&String> {
    path.iter()
        .rfind(|key| !is_in(WRAPPER_NAMES, &key.to_lowercase()))
        .or(path.last())
}

/// The field's name or path, if it says that the value is a secret.
pub(super) fn secret_name(field: &Field) -> Option<String> {
    let mut names = vec![field.name.clone(), field.keys().join(".")];
    names.extend(field.fallback.as_ref().map(ToString::to_string));
    names
        .into_iter()
        .find(|name| says_secret(name, &field.kind))
}

/// Whether a value of this type under this name is likely to be a secret.
pub fn says_secret(name: &str, kind: &FieldType) -> bool {
    let words = split_words(name);
    let Some(place) = last_secret_word(&words) else {
        // An enum's strings are all written in the policy.
        let is_open_string = kind.is_text() && !matches!(kind, FieldType::Enum { .. });
        let last_word = words.last().map_or("", String::as_str);
        return is_open_string && SECRET_STRINGS.contains(&last_word);
    };

    let secret_word = &words[place];
    let counts_tokens =
        secret_word == "tokens" || (secret_word == "token" && has_any_of(TOKEN_MEASURES, &words));
    let is_measure = counts_tokens || has_any_of(MEASURES, &words);

    match kind {
        FieldType::Count | FieldType::Present => false,
        // `token_type` and `password_changed_at` are about a secret, and their types have no room
        // for one.
        FieldType::Bool
        | FieldType::Enum { .. }
        | FieldType::Timestamp { .. }
        | FieldType::Duration { .. } => {
            let has_later_word = place + 1 < words.len();
            let is_about_it = has_later_word || is_measure || has_any_of(FACT_WORDS, &words);
            !is_about_it
        }
        FieldType::Int { .. } | FieldType::Float { .. } => !is_measure,
        FieldType::Uuid
        | FieldType::Sha256
        | FieldType::Ip
        | FieldType::Pattern { .. }
        | FieldType::Name { .. }
        | FieldType::Email
        | FieldType::Uint64
        | FieldType::Pseudonym { .. } => true,
    }
}

/// The index of the last word that says secret.
fn last_secret_word(words: &[String]) -> Option<usize> {
    (0..words.len()).rfind(|&place| {
        let previous = words[..place].last().map(String::as_str);
        is_secret_word(&words[place], previous)
    })
}

fn is_secret_word(word: &str, previous: Option<&str>) -> bool {
    let singular = word.strip_suffix('s').unwrap_or(word);
    is_in(SECRET_WORDS, word) || has_secret_ending(singular) || is_secret_kind(singular, previous)
}

/// Whether the word is like `accesstoken` or `passwordhash`.
fn has_secret_ending(word: &str) -> bool {
    let stem = SECRET_SUFFIXES
        .iter()
        .find_map(|suffix| word.strip_suffix(suffix))
        .unwrap_or(word);
    SECRET_ENDINGS.iter().any(|ending| stem.ends_with(ending))
}

/// Whether the word is like `apikey`, or like `key` after `api`.
fn is_secret_kind(word: &str, previous: Option<&str>) -> bool {
    for (noun, kinds) in SECRET_KINDS {
        let kind = if word == *noun {
            previous
        } else {
            word.strip_suffix(noun)
        };
        if kind.is_some_and(|kind| kinds.contains(&kind)) {
            return true;
        }
    }
    false
}

fn has_any_of(list: &[&str], words: &[String]) -> bool {
    words.iter().any(|word| is_in(list, word))
}

/// Whether the list has the word, or its singular.
fn is_in(list: &[&str], word: &str) -> bool {
    list.contains(&word) || list.contains(&word.trim_end_matches('s'))
}

/// Splits snake_case, dotted.names, camelCase and HTTPHeader into lower-case words. Anything but an
/// ASCII letter only separates words.
pub fn split_words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();

    let mut spaced = String::new();
    for (place, character) in characters.iter().enumerate() {
        if is_capital_that_starts_a_word(&characters, place) {
            spaced.push(' ');
        }
        if character.is_ascii_alphabetic() {
            spaced.push(character.to_ascii_lowercase());
        } else {
            spaced.push(' ');
        }
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn is_capital_that_starts_a_word(characters: &[char], place: usize) -> bool {
    let follows_lower_case = place > 0 && characters[place - 1].is_ascii_lowercase();
    // Two letters are needed, so that the plural in `IDs` starts no word.
    let precedes_lower_case = characters
        .get(place + 1..place + 3)
        .is_some_and(|next_two| next_two.iter().all(char::is_ascii_lowercase));

    characters[place].is_ascii_uppercase() && (follows_lower_case || precedes_lower_case)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INT: FieldType = FieldType::Int {
        min: 0,
        max: i64::MAX,
        quoted: false,
    };

    #[test]
    fn content_is_judged_by_the_words_of_its_name() {
        for name in [
            "prompt",
            "userPrompt",
            "request.body",
            "messages",
            "error",
            "SQL",
        ] {
            assert!(says_content(name), "{name}");
        }
        for name in [
            "context_id",
            "contextId",
            "error_code",
            "message_id",
            "response_model",
            "antibody",
            "keyId",
        ] {
            assert!(!says_content(name), "{name}");
        }
    }

    #[test]
    fn a_secret_is_one_whatever_its_type() {
        let names = [
            "client_token",
            "password",
            "api_key",
            "APIKey",
            "X-Api-Key",
            "accesstoken",
            "JWTSecret",
            "pin",
        ];
        for name in names {
            for kind in [
                INT,
                FieldType::Uuid,
                FieldType::Sha256,
                FieldType::Bool,
                FieldType::Enum {
                    values: vec!["a".into()],
                    other: None,
                },
            ] {
                assert!(says_secret(name, &kind), "{name}: {kind}");
            }
        }
        for name in [
            "secret_id",
            "token_hash",
            "auth.password.value",
            "session_key_hex",
            "secretaccesskey",
            "passwordhash",
            "tokenvalue",
            "privkey",
            "ssh_key",
            "pincode",
            "recovery_code",
            "seed_phrase",
            "connection_string",
            "pin_num",
            "otp_used",
        ] {
            assert!(
                says_secret(name, &FieldType::Uuid) && says_secret(name, &INT),
                "{name}"
            );
        }
    }

    #[test]
    fn pass_and_auth_say_secret_only_of_a_string() {
        for name in ["db_pass", "basic_auth"] {
            assert!(
                says_secret(name, &FieldType::Uuid) && !says_secret(name, &FieldType::Bool),
                "{name}"
            );
        }
    }

    #[test]
    fn counts_of_secrets_and_facts_about_them_are_not_secrets() {
        for name in [
            "promptTokenCount",
            "input_tokens",
            "token_budget",
            "secret_match_count",
            "key_id",
            "mapping",
            "time_to_first_token",
            "token_expires_in",
            "password_attempts",
            "error_code",
        ] {
            assert!(!says_secret(name, &INT), "{name}");
        }
        for name in [
            "has_password",
            "user_has_password",
            "requires_otp",
            "token_expired",
            "authorization_decision",
        ] {
            assert!(!says_secret(name, &FieldType::Bool), "{name}");
        }
    }
}
