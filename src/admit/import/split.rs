//! Cuts an import into its records.
//!
//! `framing` finds the input's documents. The schema's `records` path leads from a document to its
//! records, through objects and arrays of objects. If the path is empty, each document is itself a
//! record.

use jiter::{Jiter, JiterError, Peek};

use crate::admit::verdict::Rejection;
use crate::framing::{DocumentCursor, NextDocument, find_document};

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

/// Takes a record's offset and its bytes.
type VisitRecord<'a> = dyn FnMut(usize, &[u8]) -> Result<(), SplitStop> + 'a;

/// Calls `visit` with each record of `input`, in order.
pub(super) fn for_each_record(
    input: &[u8],
    path: &[String],
    visit: &mut VisitRecord<'_>,
) -> Result<(), SplitStop> {
    // Empty JSON Lines are no records. But a schema with a path expects a reply, and no reply at
    // all means that the request failed.
    if !path.is_empty() && input.trim_ascii().is_empty() {
        return Err(SplitStop::NoRecords { at: 0 });
    }

    let mut cursor = DocumentCursor::default();
    loop {
        match find_document(input, cursor) {
            NextDocument::Found { range, next } => {
                if path.is_empty() {
                    visit(range.start, &input[range])?;
                } else {
                    DocumentWalk::new(input, range.start).split_value(path, visit)?;
                }
                cursor = next;
            }
            NextDocument::End => return Ok(()),
            NextDocument::Broken { document, at } => {
                let document = document.ok_or(SplitStop::Malformed { at })?;
                // The walk visits the records before the fault, so that the error can say which is
                // broken. It counts depth from each record, and so may find no fault at all.
                let mut walk = DocumentWalk::new(input, document.start);
                walk.split_value(path, visit)?;
                cursor = document.cursor_after(walk.parser.current_index());
            }
        }
    }
}

/// Follows a path through one document.
struct DocumentWalk<'a> {
    parser: Jiter<'a>,
    /// Where the document starts in the input. The parser's offsets count from there.
    start: usize,
}

impl<'a> DocumentWalk<'a> {
    fn new(input: &'a [u8], start: usize) -> Self {
        Self {
            parser: Jiter::new(&input[start..]),
            start,
        }
    }

    /// Follows `path` from each item of the next value if it is an array, and from the value if
    /// not.
    fn split_value_or_items(
        &mut self,
        path: &[String],
        visit: &mut VisitRecord<'_>,
    ) -> Result<(), SplitStop> {
        let malformed = malformed_after(self.start);
        if self.parser.peek().map_err(malformed)? != Peek::Array {
            return self.split_value(path, visit);
        }

        let mut next_item = self.parser.known_array().map_err(malformed)?;
        while next_item.is_some() {
            self.split_value(path, visit)?;
            next_item = self.parser.array_step().map_err(malformed)?;
        }
        Ok(())
    }

    /// Follows `path` from the next value.
    fn split_value(
        &mut self,
        path: &[String],
        visit: &mut VisitRecord<'_>,
    ) -> Result<(), SplitStop> {
        let malformed = malformed_after(self.start);
        let peek = self.parser.peek().map_err(malformed)?;
        let index = self.parser.current_index();
        let at = self.start + index;

        let Some((wanted, rest_of_path)) = path.split_first() else {
            self.parser.known_skip(peek).map_err(malformed)?;
            return visit(at, self.parser.slice_to_current(index));
        };
        if peek != Peek::Object {
            // The value is read all the same, so that one that is not JSON is reported as that.
            self.parser.known_skip(peek).map_err(malformed)?;
            return Err(SplitStop::NoRecords { at });
        }

        let mut has_records = false;
        let mut next_key = self.parser.known_object().map_err(malformed)?;
        while let Some(name) = next_key {
            let is_wanted = name == wanted;
            let value = self.parser.peek().map_err(malformed)?;
            if is_wanted && matches!(value, Peek::Object | Peek::Array) {
                has_records = true;
                self.split_value_or_items(rest_of_path, visit)?;
            } else {
                self.parser.known_skip(value).map_err(malformed)?;
            }
            next_key = self.parser.next_key().map_err(malformed)?;
        }

        if !has_records {
            return Err(SplitStop::NoRecords { at });
        }
        Ok(())
    }
}

/// Converts the errors of a parser that began at `start`. Only the offset is kept, since an error
/// could quote the input.
fn malformed_after(start: usize) -> impl Fn(JiterError) -> SplitStop + Copy {
    move |error| SplitStop::Malformed {
        at: start + error.index,
    }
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
    fn a_records_depth_does_not_count_the_document_around_it() {
        let record = format!(r#"{{"b":{}{}}}"#, "[".repeat(199), "]".repeat(199));
        let input = format!(r#"[{{"a":[{record}]}},{{"a":[1]}}]"#);

        assert_eq!(split(&input, &["a"]), format!("{record} 1"));
    }

    #[test]
    fn a_document_without_its_path_is_not_an_empty_one() {
        assert_eq!(split("", &[]), "");
        assert_eq!(split("", &["a"]), "no records at 0");
        assert_eq!(split(r#"{"a":[]} {"a":null}"#, &["a"]), "no records at 9");
        assert_eq!(split("<html>", &["a"]), "malformed");
    }
}
