//! The review that keeps content from being approved by accident.

use std::collections::HashMap;

use super::capacity::Language;
use super::document::Problem;
use super::load::Pipeline;
use super::model::{Field, Kind};
use super::shape::{MAX_LEN, Shape};

/// A name with one of these words says content.
const CONTENT_WORDS: &[&str] = &[
    "answer",
    "apikey",
    "arg",
    "argument",
    "authorization",
    "bearer",
    "body",
    "comment",
    "completion",
    "content",
    "cookie",
    "credential",
    "description",
    "excerpt",
    "header",
    "message",
    "msg",
    "note",
    "parameter",
    "passphrase",
    "passwd",
    "password",
    "payload",
    "prompt",
    "pwd",
    "query",
    "question",
    "secret",
    "snippet",
    "sql",
    "stacktrace",
    "statement",
    "summary",
    "text",
    "token",
    "transcript",
];

/// These say content as a whole name, but not as a part of one: `error_code`, `response_model`.
const CONTENT_NAMES: &[&str] =
    &["data", "detail", "err", "error", "exception", "input", "output", "request", "response", "result", "title"];

/// Whether a key's name suggests content. A name that ends in `id` refers to content without holding it.
pub fn says_content(name: &str) -> bool {
    let words = words(name);
    let is_in = |list: &[&str], word: &str| list.contains(&word) || list.contains(&word.trim_end_matches('s'));
    match &words[..] {
        [.., last] if last == "id" || last == "ids" => false,
        [only] if is_in(CONTENT_NAMES, only) => true,
        [.., kind, last] if last == "key" && ["api", "access", "private"].contains(&kind.as_str()) => true,
        _ => words.iter().any(|word| is_in(CONTENT_WORDS, word)),
    }
}

/// Splits snake_case, dotted.names and camelCase.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (c, previous) in name.chars().zip(std::iter::once(' ').chain(name.chars())) {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

impl Pipeline {
    /// Everything that stands between this policy and its approval.
    pub fn review(&self) -> Vec<Problem> {
        let (mut problems, mut fits) = (Vec::new(), HashMap::new());
        for (name, schema) in &self.policy.schemas {
            let file = &self.files[name].0;
            if schema.purpose.is_empty() {
                problems.push(file.problem(&["purpose"], "add a `purpose` that says what one record stands for"));
            }
            for field in &schema.fields {
                let found = faults(field, &mut fits).into_iter();
                problems
                    .extend(found.map(|fix| file.problem(&["fields", &field.name], format!("{}: {fix}", field.name))));
            }
        }
        problems
    }
}

/// `fits` remembers which patterns are small enough, since named ones recur.
fn faults<'a>(field: &'a Field, fits: &mut HashMap<&'a str, bool>) -> Vec<String> {
    let mut faults = Vec::new();
    if field.why.is_empty() {
        faults.push("add a `why` that tells a reviewer why the field is kept".to_owned());
    }
    let (Kind::Pattern { pattern, max_len }, Some(shape)) = (&field.kind, Shape::of(&field.kind)) else {
        return faults;
    };
    if !(1..=MAX_LEN).contains(max_len) {
        faults.push(format!("bound the pattern with a `max_len` from 1 to {MAX_LEN}"));
    }
    let separator = field.list.as_ref().and_then(|list| list.separator.as_deref()).unwrap_or_default();
    if shape.can_hold_prose() {
        faults.push(
            "the pattern can hold prose; list the characters allowed, as in [A-Za-z0-9_-]+, with no white space, \
             `.` or negated class, or use an enum"
                .to_owned(),
        );
    } else if shape.can_spell() && separator.contains(char::is_whitespace) {
        faults.push("free words separated by white space are prose; use an enum for the items".to_owned());
    }
    let mut names = field.from.0.iter().rev().take(1).chain([&field.name]);
    if let Some(name) = names.find(|name| shape.can_spell() && says_content(name)) {
        faults.push(format!(
            "the name `{name}` says content, and the pattern can hold text; move it to `forbid`, or give it a type \
             that can't, such as enum, sha256 or int"
        ));
    }
    if !*fits.entry(pattern).or_insert_with(|| Language::of(&shape).is_some()) {
        faults.push("the pattern is too large; replace counted repeats with `+`, and rely on `max_len`".to_owned());
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in ["prompt", "userPrompt", "request.body", "db_password", "messages", "error", "api_key", "SQL"] {
            assert!(says_content(name), "{name}");
        }
        for name in ["context_id", "contextId", "error_code", "message_id", "response_model", "antibody", "keyId"] {
            assert!(!says_content(name), "{name}");
        }
    }
}
