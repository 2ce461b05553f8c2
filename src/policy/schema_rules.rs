//! The rules that hold between the parts of a schema.
//!
//! Each field and key is checked alone when it is resolved. These checks come after, and establish
//! the invariants that [`Schema`] states. A schema that breaks one can't be loaded at all.

use std::collections::BTreeSet;

use super::document::{Diagnostic, Document, suggest};
use super::field::FieldType;
use super::key_path::KeyPath;
use super::schema::Schema;

/// Each string that is parsed is copied, so this bounds the memory for one line.
const MAX_PARSED_DEPTH: usize = 4;

/// Fails at the first rule that the schema breaks. `file` is where the schema was written.
pub(super) fn check_consistency(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    check_names_differ(schema, file)?;
    check_fields_exist(schema, file, "unique", &schema.unique)?;
    check_fields_exist(schema, file, "lookup", &schema.lookup)?;
    check_unique_fields_are_required(schema, file)?;
    check_event_time(schema, file)?;
    check_parsings(schema, file)?;

    if schema.snapshot && schema.unique.is_empty() {
        let fix = "a snapshot needs `unique`, to say what it is a snapshot of";
        return Err(file.problem(&["snapshot"], fix));
    }

    // A key is kept, ignored or forbidden, and only one of these. Only an ignored object may have
    // fields or forbidden keys inside it.
    check_forbidden_keys_are_unused(schema, file)?;
    check_fields_do_not_overlap(schema, file)
}

fn field_names(schema: &Schema) -> impl Iterator<Item = &str> {
    schema.fields.iter().map(|field| field.name.as_str())
}

fn check_names_differ(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    for (index, name) in field_names(schema).enumerate() {
        let mut earlier = field_names(schema).take(index);
        if let Some(other) = earlier.find(|other| other.eq_ignore_ascii_case(name)) {
            let fix = format!(
                "SQL engines can't tell {name} from {other}; rename one, and give its key in `from`"
            );
            return Err(file.problem(&["fields", name], fix));
        }
    }
    Ok(())
}

/// `section` is the top-level key under which `file` lists the names.
fn check_fields_exist(
    schema: &Schema,
    file: &Document,
    section: &str,
    names: &[String],
) -> Result<(), Diagnostic> {
    for name in names {
        if !field_names(schema).any(|field| field == name) {
            let suggestion = suggest(name, field_names(schema));
            let fix = format!("`{name}` is not in `fields`{suggestion}");
            return Err(file.problem(&[section], fix));
        }
    }
    Ok(())
}

fn check_unique_fields_are_required(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    for field in &schema.fields {
        let name = &field.name;
        if schema.unique.contains(name) && !field.required {
            let fix = format!("{name} identifies a record, so give it `required: true`");
            return Err(file.problem(&["unique"], fix));
        }
    }
    Ok(())
}

fn check_event_time(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    let Some(name) = &schema.event_time else {
        return Ok(());
    };
    if schema.event_time_fields().any(|field| field.list.is_none()) {
        return Ok(());
    }

    let suggestion = suggest(name, field_names(schema).filter(|other| other != name));
    let fix = format!("`{name}` is not a field that holds one timestamp{suggestion}");
    Err(file.problem(&["event_time"], fix))
}

fn check_parsings(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    if !schema.records.0.is_empty() && !schema.has_only_json_lines() {
        let fix =
            "`records` is for JSON documents, but `parse` says that a record is a line of text";
        return Err(file.problem(&["records"], fix));
    }

    let keys = schema.parse.iter().map(|parsing| &parsing.key);
    let strings: BTreeSet<_> = keys.filter(|key| !key.0.is_empty()).collect();
    for string in &strings {
        let depth = strings
            .iter()
            .filter(|outer| outer.contains(string))
            .count();
        if depth > MAX_PARSED_DEPTH {
            let fix = format!("parse no more than {MAX_PARSED_DEPTH} strings inside one another");
            return Err(file.problem(&["parse"], fix));
        }
    }
    Ok(())
}

fn check_forbidden_keys_are_unused(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    for path in schema.fields.iter().flat_map(|field| field.paths()) {
        check_not_forbidden(schema, file, path, "a field")?;
    }
    for parsing in &schema.parse {
        check_not_forbidden(schema, file, &parsing.key, "parsed")?;
    }
    for condition in &schema.conditions {
        check_not_forbidden(schema, file, &condition.key, "a `match` key")?;
    }
    for path in &schema.ignore {
        check_not_forbidden(schema, file, path, "ignored")?;
    }
    Ok(())
}

/// `role` says what the schema does with `path`.
fn check_not_forbidden(
    schema: &Schema,
    file: &Document,
    path: &KeyPath,
    role: &str,
) -> Result<(), Diagnostic> {
    for (index, forbidden) in schema.forbid.iter().enumerate() {
        if forbidden.contains(path) {
            let fix = format!("{forbidden} is forbidden, but {path} is {role}; remove one of them");
            return Err(file.problem(&["forbid", &index.to_string()], fix));
        }
    }
    Ok(())
}

fn check_fields_do_not_overlap(schema: &Schema, file: &Document) -> Result<(), Diagnostic> {
    for field in &schema.fields {
        let path = &field.from;
        if let Some(index) = schema.ignore.iter().position(|ignored| ignored == path) {
            let fix = format!("{path} is both ignored and a field; remove one of them");
            return Err(file.problem(&["ignore", &index.to_string()], fix));
        }

        for other in &schema.fields {
            let outer = &other.from;
            // A string that is parsed can be stored whole too, and `present` stores nothing of it.
            let may_hold_fields =
                other.kind == FieldType::Present || !schema.parsings_of(outer).is_empty();
            if outer != path && outer.contains(path) && !may_hold_fields {
                let fix = format!(
                    "{path} lies inside {outer}, which is a field itself; remove one of them"
                );
                return Err(file.problem(&["fields", &field.name], fix));
            }
        }
    }
    Ok(())
}
