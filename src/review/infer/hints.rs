//! What a key's name suggests to a draft. What it says of content and secrets is in `policy`, since
//! `schema check` goes by that too.

use crate::policy::{FieldType, naming_key, says_content, says_secret, split_words};

/// These say content, but emitters also put an event's facts inside them.
const HOLDERS_OF_FACTS: &[&str] = &[
    "detail", "details", "err", "error", "message", "msg", "payload", "request", "response",
    "result",
];
/// A name that ends in one of these holds what a caller sent, as `stringData` does.
const HOLDERS_OF_CONTENT: &[&str] = &[
    "argv",
    "cmd",
    "cmdline",
    "data",
    "env",
    "environ",
    "form",
    "hdrs",
    "params",
    "variables",
];
/// A name that ends in one of these says that a random value stands for something, and unlocks
/// nothing.
const ID_WORDS: &[&str] = &[
    "commit", "digest", "etag", "guid", "hash", "id", "ids", "revision", "sha", "span", "trace",
    "uid", "uuid",
];
/// Under a name that ends in one of these, even a UUID or a digest may be a secret.
const DOUBTFUL_WORDS: &[&str] = &["code", "key", "nonce", "salt", "sig", "signature"];
/// Numbers that let their holder pose as their owner.
const PRIVATE_NUMBERS: &[&str] = &["card", "iban", "pan", "ssn"];
const TIME_WORDS: &[&str] = &[
    "at",
    "created",
    "date",
    "datetime",
    "epoch",
    "expires",
    "modified",
    "time",
    "timestamp",
    "ts",
    "updated",
];
const PERSON_WORDS: &[&str] = &[
    "account",
    "actor",
    "author",
    "by",
    "email",
    "login",
    "owner",
    "principal",
    "subject",
    "uname",
    "user",
    "username",
];
const NAMED_THINGS: &[&str] = &[
    "database", "db", "dbname", "file", "group", "groups", "name", "object", "path", "resource",
    "role", "roles", "table", "team", "teams",
];
const URL_WORDS: &[&str] = &["href", "location", "target", "uri", "url"];
const ERROR_WORDS: &[&str] = &["err", "error", "errors", "exception"];

fn ends_in(words: &[&str], name: &str) -> bool {
    split_words(name)
        .last()
        .is_some_and(|last| words.contains(&last.as_str()))
}

/// Whether the keys inside an object or an encoded string are worth drafting.
pub(super) fn may_look_inside(name: &str) -> bool {
    let is_a_body = matches!(
        &split_words(name)[..],
        [first, last] if ["request", "response"].contains(&first.as_str()) && last == "object"
    );
    let is_a_secret = says_secret(name, &FieldType::Float { quoted: false });
    if is_a_body || is_a_secret || ends_in(HOLDERS_OF_CONTENT, name) {
        return false;
    }
    !says_content(name) || ends_in(HOLDERS_OF_FACTS, name)
}

/// Whether the name says that its value is what a caller sent.
pub(super) fn says_callers_data(name: &str) -> bool {
    ends_in(HOLDERS_OF_CONTENT, name)
}

pub(super) fn says_time(name: &str) -> bool {
    split_words(name)
        .iter()
        .any(|word| TIME_WORDS.contains(&word.as_str()))
}

/// Whether the keys that lead to a value say that it is a person's name or ID, as `actor.id` does.
pub(super) fn says_person(keys: &[String]) -> bool {
    let words = split_words(&keys.join("."));
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        [.., "display" | "full", "name"] => true,
        [.., owner, "id" | "uid" | "name"] => PERSON_WORDS.contains(&owner),
        [.., last] => PERSON_WORDS.contains(&last),
        [] => false,
    }
}

/// Whether a random value under this name stands for someone or something. A path or a file's name
/// may have a token in it.
pub(super) fn may_be_random_id(name: &str) -> bool {
    ends_in(ID_WORDS, name) || (says_name(name) && !ends_in(&["file", "path"], name))
}

pub(super) fn may_say_secret(name: &str) -> bool {
    ends_in(DOUBTFUL_WORDS, name)
}

/// Whether the value is a session's ID, which a cookie often carries as the proof of a login.
pub(super) fn says_session(keys: &[String]) -> bool {
    let words = split_words(&keys.join("."));
    let joined = words.concat();
    words.last().is_some_and(|last| last == "sid")
        || ["session", "sessionid", "sessid"]
            .iter()
            .any(|ending| joined.ends_with(ending))
}

pub(super) fn says_private_number(name: &str) -> bool {
    let mut words = split_words(name);
    words.pop_if(|last| ["number", "no"].contains(&last.as_str()));
    words
        .last()
        .is_some_and(|last| PRIVATE_NUMBERS.contains(&last.as_str()))
}

/// Whether the last key is like `value`, so that only a key beside it could say what it holds.
pub(super) fn ends_in_wrapper(keys: &[String]) -> bool {
    naming_key(keys) != keys.last()
}

/// Whether the value is what someone or something is called, so that it may have any script.
pub(super) fn says_name(name: &str) -> bool {
    ends_in(NAMED_THINGS, name) || ends_in(PERSON_WORDS, name)
}

pub(super) fn says_url(name: &str) -> bool {
    ends_in(URL_WORDS, name)
}

pub(super) fn says_error(name: &str) -> bool {
    ends_in(ERROR_WORDS, name)
}

/// Whether the value is a header in which a client writes what it likes.
pub(super) fn says_clients_header(name: &str) -> bool {
    let joined = split_words(name).concat();
    ["useragent", "referer", "referrer"]
        .iter()
        .any(|header| joined.ends_with(header))
}
