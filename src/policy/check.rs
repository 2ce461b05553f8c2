//! The review that keeps content and secrets from being approved by accident.
//!
//! It judges each field by its name (`names`) and by what its pattern can hold (`prose`). Unlike
//! loading, it goes on after a problem, so that an author sees all of them at once.

use std::collections::HashMap;

use super::document::Diagnostic;
use super::field::{Field, FieldType};
use super::load::Pipeline;
use super::names::{naming_key, says_content, secret_name};
use super::pattern_dfa::PatternDfa;
use super::prose::Freedom;
use super::string_pattern::StringPattern;

/// The highest `max_len` that a pattern may have.
const MAX_LEN: usize = 1024;

impl Pipeline {
    /// Everything that stands between this policy and its approval.
    pub fn review(&self) -> Vec<Diagnostic> {
        let mut problems = Vec::new();
        let mut patterns = JudgedPatterns::default();

        for (name, schema) in &self.policy.schemas {
            let file = &self.files[name].file;
            if schema.purpose.is_empty() {
                let fix = "add a `purpose` that says what one record stands for";
                problems.push(file.problem(&["purpose"], fix));
            }

            for field in &schema.fields {
                let name = &field.name;
                for fix in fixes_for_field(field, &mut patterns) {
                    problems.push(file.problem(&["fields", name], format!("{name}: {fix}")));
                }
            }
        }
        problems
    }

    /// Fails at the first pattern that lacks a bound. Nothing can count the values of such a field.
    pub fn require_bounds(&self) -> Result<(), Diagnostic> {
        for (name, schema) in &self.policy.schemas {
            for field in &schema.fields {
                if let Some(fix) = fix_for_length(field) {
                    let file = &self.files[name].file;
                    let name = &field.name;
                    return Err(file.problem(&["fields", name], format!("{name}: {fix}")));
                }
            }
        }
        Ok(())
    }
}

/// The patterns that have been judged so far. Named ones recur, and judging one is slow.
#[derive(Default)]
struct JudgedPatterns<'a>(HashMap<&'a str, Option<Freedom>>);

impl<'a> JudgedPatterns<'a> {
    /// `None` if the pattern is too large to judge. The answer doesn't depend on `max_len`.
    fn freedom_of(&mut self, pattern: &'a str, kind: &FieldType) -> Option<Freedom> {
        *self.0.entry(pattern).or_insert_with(|| {
            let dfa = PatternDfa::of(&StringPattern::of(kind)?)?;
            Some(Freedom::of(&dfa))
        })
    }
}

fn fixes_for_field<'a>(field: &'a Field, patterns: &mut JudgedPatterns<'a>) -> Vec<String> {
    let mut fixes = Vec::new();
    if field.why.is_empty() {
        fixes.push("add a `why` that tells a reviewer why the field is kept".to_owned());
    }
    fixes.extend(fix_for_secret(field));

    let FieldType::Pattern { pattern, .. } = &field.kind else {
        return fixes;
    };
    fixes.extend(fix_for_length(field));

    if let Some(freedom) = patterns.freedom_of(pattern, &field.kind) {
        fixes.extend(fix_for_prose(field, freedom));
        fixes.extend(fix_for_content(field, freedom));
    } else {
        let fix = "the pattern is too large; \
                   replace counted repeats with `+`, and rely on `max_len`";
        fixes.push(fix.to_owned());
    }
    fixes
}

/// Every pattern needs a bound.
fn fix_for_length(field: &Field) -> Option<String> {
    match field.kind {
        FieldType::Pattern { max_len, .. } if !(1..=MAX_LEN).contains(&max_len) => Some(format!(
            "bound the pattern with a `max_len` from 1 to {MAX_LEN}"
        )),
        _ => None,
    }
}

/// A field whose name says secret must be a pseudonym, or say why it is safe.
fn fix_for_secret(field: &Field) -> Option<String> {
    if field.pseudonym || field.not_secret.is_some() {
        return None;
    }
    let name = secret_name(field)?;
    Some(format!(
        "the name `{name}` says secret; move it to `forbid`, store it as a pseudonym, \
         or add `not_secret` with the reason why its value is safe to keep"
    ))
}

/// No field may hold prose, either in one value or as the items of a list.
fn fix_for_prose(field: &Field, freedom: Freedom) -> Option<String> {
    if freedom.can_hold_prose {
        let fix = "the pattern can hold prose; list the characters allowed, as in [A-Za-z0-9_-]+, \
                   with no white space, `.` or negated class, or use an enum";
        return Some(fix.to_owned());
    }

    if freedom.has_free_letters && field.separator()?.contains(char::is_whitespace) {
        let fix = "free words separated by white space are prose; use an enum for the items";
        return Some(fix.to_owned());
    }
    None
}

/// A field whose key or name says content must not be able to hold even one chosen word.
fn fix_for_content(field: &Field, freedom: Freedom) -> Option<String> {
    if !freedom.can_spell {
        return None;
    }

    let name = match naming_key(&field.from.0) {
        Some(key) if says_content(key) => key,
        _ if says_content(&field.name) => &field.name,
        _ => return None,
    };
    Some(format!(
        "the name `{name}` says content, and the pattern can hold text; move it to `forbid`, \
         or give it a type that can't, such as enum, sha256 or int"
    ))
}
