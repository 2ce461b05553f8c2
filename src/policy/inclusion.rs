//! Whether one field, list of conditions or emitter lets in anything that another doesn't.
//!
//! Each answer errs on one side. Where two things can't be compared, the change between them counts
//! as a widening, so that a reviewer looks at it.

use super::field::{Field, FieldType, MAX_EMAIL_LEN};
use super::globs::{glob_matches, split_folder};
use super::model::Emitter;
use super::pattern_dfa::PatternDfa;
use super::schema::{Condition, ConditionTest};
use super::string_pattern::StringPattern;

/// Whether `new` admits a value that `old` refuses.
pub(super) fn field_admits_more(new: &Field, old: &Field) -> bool {
    let max_items = |field: &Field| field.list.as_ref().map_or(1, |list| list.max_items);
    let has_new_separator = new.separator().is_some() && new.separator() != old.separator();
    let stores_a_placeholder = old.null_if.iter().any(|text| !new.null_if.contains(text));

    admits_more(&new.kind, &old.kind)
        || max_items(new) > max_items(old)
        || has_new_separator
        || stores_a_placeholder
}

/// Whether the type `new` admits a value that `old` refuses.
fn admits_more(new: &FieldType, old: &FieldType) -> bool {
    if new == old {
        return false;
    }

    // Patterns say which strings are stored, and not what else is turned into those strings.
    let has_new_catch_all = catch_all(new).is_some() && catch_all(new) != catch_all(old);
    if has_new_catch_all || *new == FieldType::Uint64 {
        return true;
    }

    match (new, old) {
        (
            FieldType::Int { min, max, quoted },
            FieldType::Int {
                min: old_min,
                max: old_max,
                quoted: was_quoted,
            },
        ) => min < old_min || max > old_max || (*quoted && !was_quoted),
        (FieldType::Float { quoted }, FieldType::Float { quoted: was_quoted }) => {
            *quoted && !was_quoted
        }
        (FieldType::Timestamp { .. }, FieldType::Timestamp { .. }) => *new != FieldType::TIMESTAMP,
        (FieldType::Name { max_len }, FieldType::Name { max_len: old_len })
        | (FieldType::Pseudonym { max_len }, FieldType::Pseudonym { max_len: old_len }) => {
            max_len > old_len
        }
        (FieldType::Email, FieldType::Name { max_len }) => MAX_EMAIL_LEN > *max_len,
        _ => match (dfa_of(new), dfa_of(old)) {
            (Some(new), Some(old)) => new.admits_more_than(&old),
            _ => true,
        },
    }
}

fn catch_all(kind: &FieldType) -> Option<&String> {
    match kind {
        FieldType::Enum { other, .. } => other.as_ref(),
        _ => None,
    }
}

/// `None` if the type is not a string, or its pattern is too large.
fn dfa_of(kind: &FieldType) -> Option<PatternDfa> {
    PatternDfa::of(&StringPattern::of(kind)?)
}

/// Whether every record that meets the `given` conditions surely meets the `needed` ones too.
pub(super) fn conditions_imply(given: &[Condition], needed: &[Condition]) -> bool {
    needed.iter().all(|needed| {
        given
            .iter()
            .any(|given| given.key == needed.key && test_implies(&given.test, &needed.test))
    })
}

fn test_implies(given: &ConditionTest, needed: &ConditionTest) -> bool {
    match (given, needed) {
        (ConditionTest::Absent, needed) => *needed == ConditionTest::Absent,
        (_, ConditionTest::Present) => true,
        (ConditionTest::OneOf(given), ConditionTest::OneOf(needed)) => {
            given.iter().all(|value| needed.contains(value))
        }
        (ConditionTest::Prefix(given), ConditionTest::Prefix(needed)) => given.starts_with(needed),
        _ => false,
    }
}

/// Whether `wide` surely reads everything that `narrow` does.
pub(super) fn emitter_includes(wide: &Emitter, narrow: &Emitter) -> bool {
    match (wide, narrow) {
        (
            Emitter::Pods {
                namespace,
                pod,
                container,
                stream,
            },
            Emitter::Pods {
                namespace: narrow_namespace,
                pod: narrow_pod,
                container: narrow_container,
                stream: narrow_stream,
            },
        ) => {
            glob_includes(namespace, narrow_namespace)
                && glob_includes(pod, narrow_pod)
                && glob_includes(container, narrow_container)
                && glob_includes(stream, narrow_stream)
        }
        (
            Emitter::Files { path, rotated },
            Emitter::Files {
                path: narrow_path,
                rotated: narrow_rotated,
            },
        ) => {
            let is_included =
                |narrow: &String| rotated.iter().any(|wide| rotated_includes(wide, narrow));
            path == narrow_path && narrow_rotated.iter().all(is_included)
        }
        _ => wide == narrow,
    }
}

fn rotated_includes(wide: &str, narrow: &str) -> bool {
    let (wide_folder, wide_names) = split_folder(wide);
    let (narrow_folder, narrow_names) = split_folder(narrow);
    wide_folder == narrow_folder && glob_includes(wide_names, narrow_names)
}

/// Whether `wide` surely matches every name that `narrow` does.
fn glob_includes(wide: &str, narrow: &str) -> bool {
    if wide == narrow || wide == "*" {
        return true;
    }

    // `narrow` is matched as if it were a name. That is sound if it is one, or if only a star of
    // `wide` can match a star in it. `a?` matches the text `a*`, but doesn't include that glob.
    let has_only_stars = |glob: &str| !glob.contains(['?', '[', '{', '\\']);
    let is_comparable = has_only_stars(narrow) && (has_only_stars(wide) || !narrow.contains('*'));
    is_comparable && glob_matches(wide, narrow)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(pattern: &str, max_len: usize) -> FieldType {
        FieldType::Pattern {
            pattern: pattern.into(),
            max_len,
        }
    }

    #[test]
    fn patterns_are_compared_by_what_they_admit() {
        assert!(!admits_more(
            &pattern(r"\d+", 8),
            &pattern("[0-9]{1,9}", 12)
        ));
        assert!(admits_more(&pattern(r"\d+", 9), &pattern(r"\d+", 8)));
        assert!(!admits_more(&pattern(r"\d{4}", 9), &pattern(r"\d+", 8)));
        assert!(admits_more(&pattern("[0-9a]+", 8), &pattern(r"\d+", 8)));
        assert!(!admits_more(
            &FieldType::Enum {
                values: vec!["ok".into()],
                other: None,
            },
            &pattern("[a-z]+", 8)
        ));
        assert!(admits_more(&FieldType::Uuid, &FieldType::Count));
    }
}
