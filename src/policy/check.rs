//! The review that keeps content and secrets from being approved by accident.
//!
//! It judges each field by its name (`names`), by what its type can hold (`prose`), and by whether
//! its path leads anywhere (`reachability`). Unlike loading, it goes on after a problem, so that an
//! author sees all of them at once.

use std::collections::HashMap;

use super::document::{Diagnostic, Document};
use super::field::{Field, FieldType};
use super::load::Pipeline;
use super::names::{naming_key, says_content, secret_name};
use super::parsing::TextFormat;
use super::pattern_dfa::PatternDfa;
use super::prose::Freedom;
use super::reachability::{fix_for_field_path, fix_for_path};
use super::schema::Schema;
use super::string_pattern::StringPattern;

/// The highest `max_len` that a type may have.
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

            problems.extend(unreachable_keys(schema, file));

            for field in &schema.fields {
                let name = &field.name;
                let mut fixes = fixes_for_field(schema, field, &mut patterns);
                fixes.extend(fix_for_field_path(schema, field));
                for fix in fixes {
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

/// The keys under `match` and `parse` that no record can have.
fn unreachable_keys(schema: &Schema, file: &Document) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for condition in &schema.conditions {
        if let Some(fix) = fix_for_path(schema, &condition.key) {
            problems.push(file.problem(&["match", &condition.key.0[0]], fix));
        }
    }
    for (index, parsing) in schema.parse.iter().enumerate() {
        if let Some(fix) = fix_for_path(schema, &parsing.key) {
            problems.push(file.problem(&["parse", &index.to_string(), "key"], fix));
        }
    }
    problems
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

fn fixes_for_field<'a>(
    schema: &Schema,
    field: &'a Field,
    patterns: &mut JudgedPatterns<'a>,
) -> Vec<String> {
    let mut fixes = Vec::new();
    if field.why.is_empty() {
        fixes.push("add a `why` that tells a reviewer why the field is kept".to_owned());
    }
    fixes.extend(fix_for_secret(field));

    fixes.extend(fix_for_length(field));

    let freedom = match &field.kind {
        FieldType::Name { .. } | FieldType::Email | FieldType::Pseudonym { .. } => {
            Some(Freedom::OF_A_NAME)
        }
        FieldType::Pattern { pattern, .. } => patterns.freedom_of(pattern, &field.kind),
        _ => return fixes,
    };

    if let Some(freedom) = freedom {
        fixes.extend(fix_for_prose(field, freedom));
        fixes.extend(fix_for_content(field, freedom));
        fixes.extend(fix_for_parsed_content(schema, field, freedom));
    } else {
        let fix = "the pattern is too large; \
                   replace counted repeats with `+`, and rely on `max_len`";
        fixes.push(fix.to_owned());
    }
    fixes
}

/// Every string needs a bound.
fn fix_for_length(field: &Field) -> Option<String> {
    if (1..=MAX_LEN).contains(&field.kind.chosen_max_len()?) {
        return None;
    }
    Some(format!(
        "bound the value with a `max_len` from 1 to {MAX_LEN}"
    ))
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

/// No field may hold prose, either in one value or as the items of a list. A pseudonym of one
/// value shows nothing of it, but those of its words would show their frequencies.
fn fix_for_prose(field: &Field, freedom: Freedom) -> Option<String> {
    if freedom.can_hold_prose && !field.pseudonym {
        let fix = "the pattern can hold prose; list the characters allowed, as in [A-Za-z0-9_-]+, \
                   with no white space, `.` or negated class, or use an enum or `type: name`";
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

    let keys = field.keys();
    let fallback_key = field.fallback.as_ref().and_then(|path| naming_key(&path.0));
    let names = [naming_key(&keys), fallback_key, Some(&field.name)];
    let name = names
        .into_iter()
        .flatten()
        .find(|name| says_content(name))?;
    Some(format!(
        "the name `{name}` says content, and the type can hold text; move it to `forbid`, \
         or give it a type that can't, such as present, enum, sha256 or int"
    ))
}

/// A pattern or CSV gives a part of a string any name that the author likes. If the string's own
/// key says content, its format must name a fixed text that tells the emitter's records from that.
fn fix_for_parsed_content(schema: &Schema, field: &Field, freedom: Freedom) -> Option<String> {
    if !freedom.can_spell {
        return None;
    }

    for parsing in &schema.parse {
        let names_its_parts = matches!(
            parsing.format,
            TextFormat::Pattern { .. } | TextFormat::Csv { .. }
        );
        let has_fixed_text = parsing.contains.is_some() || parsing.prefix.is_some();
        if names_its_parts
            && !has_fixed_text
            && field.paths().any(|path| parsing.key.contains(path))
            && let Some(name) = naming_key(&parsing.key.0)
            && says_content(name)
        {
            return Some(format!(
                "it is cut out of `{name}`, which says content, and the type can hold text; \
                 if the emitter writes that string in a fixed form, give its `contains` or `prefix`"
            ));
        }
    }
    None
}
