//! Whether a path can ever lead to a value.
//!
//! JSON can have any key, so a path through it is believed. A declared format says more: a CSV
//! record has only its columns, and what a text format yields is text, with nothing inside it.

use super::document::suggest;
use super::field::{Field, FieldType};
use super::key_path::KeyPath;
use super::parsing::TextFormat;
use super::schema::{ConditionTest, Schema};

/// What may lie at the end of a path.
#[derive(Clone, Copy, PartialEq)]
enum Reached {
    AnyValue,
    OnlyText,
}

/// Why no record can have a value at `path`, and what to do about that.
pub(super) fn fix_for_path(schema: &Schema, path: &KeyPath) -> Option<String> {
    follow(schema, path).err()
}

/// The same for a field, which may need a list at the end of its path.
pub(super) fn fix_for_field_path(schema: &Schema, field: &Field) -> Option<String> {
    let needs_json_list = !field.items.is_empty()
        || field.kind == FieldType::Count
        || (field.list.is_some() && field.separator().is_none());

    for path in field.paths() {
        match follow(schema, path) {
            Err(fix) => return Some(fix),
            Ok(Reached::OnlyText) if needs_json_list => {
                return Some(format!(
                    "{path} is text, and never a list; to split it, give `list` a `separator`"
                ));
            }
            Ok(_) => {}
        }
    }

    if let Some(unless) = &field.unless {
        if unless.contains(&field.from) {
            return Some(format!(
                "`unless: {unless}` rules out every value; name another key"
            ));
        }
        if let Err(fix) = follow(schema, unless) {
            return Some(fix);
        }
    }

    let key = field
        .keys()
        .into_iter()
        .find(|key| looks_like_a_list_step(key))?;
    Some(format!(
        "`{key}` is taken as a key's literal name; to enter a list, write [each], [first] or \
         [last] in the path, as in [targets, [each], id]"
    ))
}

/// Whether a key is written as jq and JSONPath enter a list, as in `*`, `targets[]` or
/// `targets[0].id`.
pub fn looks_like_a_list_step(key: &str) -> bool {
    key == "*"
        || ["[]", "[*]", "[0]", "[-1]"]
            .iter()
            .any(|step| key.contains(step))
}

fn follow(schema: &Schema, path: &KeyPath) -> Result<Reached, String> {
    let mut reached = Reached::AnyValue;
    let mut place = KeyPath::default();
    for key in &path.0 {
        let parsings = schema.parsings_of(&place);
        let formats: Vec<_> = parsings.iter().map(|parsing| &parsing.format).collect();

        if !formats.is_empty() {
            reached = enter(&formats, key).map_err(|fix| format!("{path} has no value, {fix}"))?;
        } else if reached == Reached::OnlyText || is_matched_as_one_value(schema, &place) {
            return Err(format!(
                "{path} has no value, since {place} is not an object; \
                 if it is text in some format, declare that under `parse`"
            ));
        }
        place.0.push(key.clone());
    }
    Ok(reached)
}

/// What `key` leads to in a text that has one of these formats.
fn enter(formats: &[&TextFormat], key: &str) -> Result<Reached, String> {
    if formats.contains(&&TextFormat::Json) {
        return Ok(Reached::AnyValue);
    }

    let mut names = Vec::new();
    for format in formats {
        match format.value_names() {
            Some(its_names) => names.extend(its_names),
            None => return Ok(Reached::OnlyText),
        }
    }
    if names.iter().any(|name| name == key) {
        return Ok(Reached::OnlyText);
    }

    let suggestion = suggest(key, names.iter().map(String::as_str));
    Err(format!(
        "since the format yields no `{key}`{suggestion}; it yields {}",
        names.join(", ")
    ))
}

/// Whether `match` says that the value at `place` is a string, a number or a boolean.
fn is_matched_as_one_value(schema: &Schema, place: &KeyPath) -> bool {
    schema.conditions.iter().any(|condition| {
        condition.key == *place
            && matches!(
                condition.test,
                ConditionTest::OneOf(_) | ConditionTest::Prefix(_)
            )
    })
}
