//! Cuts an import into its records.
//!
//! The input is any number of JSON values, each of which is a document or an array of documents.
//! The schema's `records` path leads from a document to its records, through objects and arrays of
//! objects. If the path is empty, each document is itself a record.

use jiter::{Jiter, JiterError, Peek};

use crate::admit::verdict::Rejection;

/// Why the input was not read to its end. `at` is an offset into the input.
pub(super) enum SplitStop {
    Malformed {
        at: usize,
    },
    /// The value that starts here has no object or array under the path's next key.
    NoRecords {
        at: usize,
    },
    /// The caller would not go on after the record that starts here.
    Rejected {
        at: usize,
        rejection: Rejection,
    },
}

impl From<JiterError> for SplitStop {
    /// Only the offset is kept, since the parser's error could quote the input.
    fn from(error: JiterError) -> Self {
        Self::Malformed { at: error.index }
    }
}

/// Takes a record's offset and its bytes.
type VisitRecord<'a> = dyn FnMut(usize, &[u8]) -> Result<(), SplitStop> + 'a;

/// Calls `visit` with each record of `input`, in order.
pub(super) fn for_each_record(
    input: &[u8],
    path: &[String],
    visit: &mut VisitRecord<'_>,
) -> Result<(), SplitStop> {
    let mut parser = Jiter::new(input);

    // Empty JSON Lines are no records. But a schema with a path expects a reply, and no reply at
    // all means that the request failed.
    if !path.is_empty() && is_at_end(&mut parser) {
        return Err(SplitStop::NoRecords { at: 0 });
    }
    while !is_at_end(&mut parser) {
        split_value_or_items(&mut parser, path, visit)?;
    }
    Ok(())
}

fn is_at_end(parser: &mut Jiter<'_>) -> bool {
    parser.finish().is_ok()
}

/// Follows `path` from each item of the next value if it is an array, and from the value if not.
fn split_value_or_items(
    parser: &mut Jiter<'_>,
    path: &[String],
    visit: &mut VisitRecord<'_>,
) -> Result<(), SplitStop> {
    let peek = parser.peek()?;
    if peek != Peek::Array {
        return split_value(parser, peek, path, visit);
    }

    let mut next_item = parser.known_array()?;
    while let Some(peek) = next_item {
        split_value(parser, peek, path, visit)?;
        next_item = parser.array_step()?;
    }
    Ok(())
}

/// Follows `path` from the value that `peek` starts.
fn split_value(
    parser: &mut Jiter<'_>,
    peek: Peek,
    path: &[String],
    visit: &mut VisitRecord<'_>,
) -> Result<(), SplitStop> {
    let start = parser.current_index();
    let Some((wanted, rest_of_path)) = path.split_first() else {
        parser.known_skip(peek)?;
        return visit(start, parser.slice_to_current(start));
    };
    if peek != Peek::Object {
        // The value is read all the same, so that one that is not JSON is reported as that.
        parser.known_skip(peek)?;
        return Err(SplitStop::NoRecords { at: start });
    }

    let mut has_records = false;
    let mut next_key = parser.known_object()?;
    while let Some(name) = next_key {
        if name == wanted && matches!(parser.peek()?, Peek::Object | Peek::Array) {
            has_records = true;
            split_value_or_items(parser, rest_of_path, visit)?;
        } else {
            parser.next_skip()?;
        }
        next_key = parser.next_key()?;
    }

    if !has_records {
        return Err(SplitStop::NoRecords { at: start });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The records with spaces between them, or why there are none.
    fn split(input: &str, path: &[&str]) -> String {
        let path: Vec<_> = path.iter().map(ToString::to_string).collect();
        let mut records = Vec::new();
        let outcome = for_each_record(input.as_bytes(), &path, &mut |_, record| {
            records.push(String::from_utf8_lossy(record).into_owned());
            Ok(())
        });
        match outcome {
            Ok(()) => records.join(" "),
            Err(SplitStop::NoRecords { at }) => format!("no records at {at}"),
            Err(_) => "malformed".to_owned(),
        }
    }

    #[test]
    fn a_path_leads_through_objects_and_arrays() {
        assert_eq!(split("1\n[2,3]\n", &[]), "1 2 3");
        let pages = r#"[{"a":[{"b":[1,2]},{"x":0,"b":{}}]}] {"a":[]}"#;
        assert_eq!(split(pages, &["a", "b"]), "1 2 {}");
    }

    #[test]
    fn a_document_without_its_path_is_not_an_empty_one() {
        assert_eq!(split("", &[]), "");
        assert_eq!(split("", &["a"]), "no records at 0");
        assert_eq!(split(r#"{"a":[]} {"a":null}"#, &["a"]), "no records at 9");
        assert_eq!(split("<html>", &["a"]), "malformed");
    }
}
