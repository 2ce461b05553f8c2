//! The review that keeps content and secrets from being approved by accident.

use std::collections::HashMap;

use super::capacity::PatternDfa;
use super::document::Diagnostic;
use super::load::Pipeline;
use super::model::{Field, FieldType};
use super::names::{naming_key, says_content, secret_name};
use super::prose::Freedom;
use super::shape::{MAX_LEN, StringPattern};

/// By pattern, since named ones recur. `None` for one that is too large.
type Judged<'a> = HashMap<&'a str, Option<Freedom>>;

impl Pipeline {
    /// Everything that stands between this policy and its approval.
    pub fn review(&self) -> Vec<Diagnostic> {
        let mut problems = Vec::new();
        let mut judged = Judged::new();
        for (name, schema) in &self.policy.schemas {
            let file = &self.files[name].0;
            if schema.purpose.is_empty() {
                problems.push(file.problem(
                    &["purpose"],
                    "add a `purpose` that says what one record stands for",
                ));
            }
            for field in &schema.fields {
                for fix in field_faults(field)
                    .into_iter()
                    .chain(pattern_faults(field, &mut judged))
                {
                    problems.push(
                        file.problem(&["fields", &field.name], format!("{}: {fix}", field.name)),
                    );
                }
            }
        }
        problems
    }
}

fn field_faults(field: &Field) -> Vec<String> {
    let mut faults = Vec::new();
    if field.why.is_empty() {
        faults.push("add a `why` that tells a reviewer why the field is kept".to_owned());
    }
    if let Some(name) = secret_name(field)
        && !field.pseudonym
        && field.not_secret.is_none()
    {
        faults.push(format!(
            "the name `{name}` says secret; move it to `forbid`, store it as a pseudonym, or add `not_secret` with \
             the reason why its value is safe to keep"
        ));
    }
    faults
}

fn pattern_faults<'a>(field: &'a Field, judged: &mut Judged<'a>) -> Vec<String> {
    let mut faults = Vec::new();
    let (FieldType::Pattern { pattern, max_len }, Some(shape)) =
        (&field.kind, StringPattern::of(&field.kind))
    else {
        return faults;
    };
    if !(1..=MAX_LEN).contains(max_len) {
        faults.push(format!(
            "bound the pattern with a `max_len` from 1 to {MAX_LEN}"
        ));
    }

    let freedom = judged
        .entry(pattern)
        .or_insert_with(|| PatternDfa::of(&shape).as_ref().map(Freedom::of));
    let Some(freedom) = freedom else {
        faults.push(
            "the pattern is too large; replace counted repeats with `+`, and rely on `max_len`"
                .to_owned(),
        );
        return faults;
    };

    let separator = field
        .list
        .as_ref()
        .and_then(|list| list.separator.as_deref())
        .unwrap_or_default();
    if freedom.can_hold_prose {
        faults.push(
            "the pattern can hold prose; list the characters allowed, as in [A-Za-z0-9_-]+, with no white space, \
             `.` or negated class, or use an enum"
                .to_owned(),
        );
    } else if freedom.has_free_letters && separator.contains(char::is_whitespace) {
        faults.push(
            "free words separated by white space are prose; use an enum for the items".to_owned(),
        );
    }

    let mut names = naming_key(&field.from.0).into_iter().chain([&field.name]);
    if let Some(name) = names.find(|name| freedom.can_spell && says_content(name)) {
        faults.push(format!(
            "the name `{name}` says content, and the pattern can hold text; move it to `forbid`, or give it a type \
             that can't, such as enum, sha256 or int"
        ));
    }
    faults
}
