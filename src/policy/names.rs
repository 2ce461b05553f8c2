//! What a key's name says about its value: that it is content, or that it is a secret.

use super::model::{Field, FieldType};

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

/// These say secret only at the end of a name, and only of a string. `pass` can also be a verdict, and `auth` a method.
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

/// Whether a key's name suggests content. A name that ends in `id` refers to content without holding it.
pub(super) fn says_content(name: &str) -> bool {
    let words = words(name);
    match &words[..] {
        [.., last] if is_in(&["id"], last) => false,
        [only] if is_in(CONTENT_NAMES, only) => true,
        _ => words.iter().any(|word| is_in(CONTENT_WORDS, word)),
    }
}

/// The key of a path that says what its value is. In `prompt.value` that is `prompt`.
pub(super) fn naming_key(path: &[String]) -> Option<&String> {
    let says_something = |key: &&String| !is_in(WRAPPER_NAMES, &key.to_lowercase());
    path.iter().rfind(says_something).or(path.last())
}

/// Whether text under this key should not be kept, going by its name alone.
pub fn says_content_or_secret(name: &str) -> bool {
    says_content(name) || last_secret_word(&words(name)).is_some()
}

/// The field's name or path, if it says that the value is a secret.
pub(super) fn secret_name(field: &Field) -> Option<String> {
    [field.name.clone(), field.from.to_string()]
        .into_iter()
        .find(|name| says_secret(name, &field.kind))
}

fn says_secret(name: &str, kind: &FieldType) -> bool {
    let words = words(name);
    let is_string = matches!(
        kind,
        FieldType::Uuid | FieldType::Sha256 | FieldType::Ip | FieldType::Pattern { .. }
    );
    let Some(place) = last_secret_word(&words) else {
        return is_string
            && words
                .last()
                .is_some_and(|last| SECRET_STRINGS.contains(&last.as_str()));
    };

    let has_word = |list| words.iter().any(|word| is_in(list, word));
    let counts_tokens =
        words[place] == "tokens" || (words[place] == "token" && has_word(TOKEN_MEASURES));
    let is_measure = counts_tokens || has_word(MEASURES);
    // `token_type` and `password_changed_at` are about a secret, and their types have no room for one.
    let is_about_it =
        place + 1 < words.len() || is_measure || has_word(&["has", "is", "need", "require"]);
    match kind {
        FieldType::Count => false,
        FieldType::Bool
        | FieldType::Enum { .. }
        | FieldType::Timestamp { .. }
        | FieldType::Duration { .. } => !is_about_it,
        FieldType::Int { .. } | FieldType::Float { .. } => !is_measure,
        FieldType::Uuid | FieldType::Sha256 | FieldType::Ip | FieldType::Pattern { .. } => true,
    }
}

fn last_secret_word(words: &[String]) -> Option<usize> {
    (0..words.len()).rfind(|place| {
        let word = &words[*place];
        let singular = word.strip_suffix('s').unwrap_or(word);
        let stem = SECRET_SUFFIXES
            .iter()
            .find_map(|suffix| singular.strip_suffix(suffix))
            .unwrap_or(singular);
        let is_of_a_secret_kind =
            |(noun, kinds): &(&str, &[&str])| match singular.strip_suffix(noun) {
                Some("") => *place > 0 && kinds.contains(&words[place - 1].as_str()),
                Some(kind) => kinds.contains(&kind),
                None => false,
            };
        SECRET_ENDINGS.iter().any(|ending| stem.ends_with(ending))
            || is_in(SECRET_WORDS, word)
            || SECRET_KINDS.iter().any(is_of_a_secret_kind)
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
        spaced.push(if character.is_ascii_alphabetic() {
            character.to_ascii_lowercase()
        } else {
            ' '
        });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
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
