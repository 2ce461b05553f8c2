//! Cuts JSON as tools export it into records, without holding more than one in memory.
//!
//! The input is any number of JSON values, with any white space in and between them. Each is a
//! document, or an array of documents. A path leads from a document to its records, through objects
//! and arrays of objects. If the path is empty, each document is itself a record.
//!
//! The decoder checks the punctuation around the records. Inside a value it only follows quotes
//! and brackets, so whoever takes a record must still parse it.

use std::io;

use bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder;

use super::decoder::RawText;
use super::value_end::{ValueEnd, ValueScan};

/// One record, and the line of the input on which it starts. Lines count from 1.
pub struct DocumentRecord {
    /// It is `None` if the record was discarded for its length.
    pub text: Option<RawText>,
    pub line: u64,
}

/// Why the rest of the input can't be cut. None of these quotes it.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("line {line} is not valid JSON in UTF-8")]
    Malformed { line: u64 },
    /// The value that starts on this line has no object or array under the path's next key.
    #[error("the document at line {line} has no records")]
    NoRecords { line: u64 },
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// Decodes the records of a stream of documents.
pub struct DocumentDecoder {
    path: Vec<String>,
    longest_record: usize,
    /// The arrays and objects around the start of the buffer. The path bounds how many there are.
    open: Vec<OpenContainer>,
    expected: Expected,
    /// The value that starts the buffer, if its end has not come yet.
    scan: Option<(ValueScan, Purpose)>,
    /// The line of the buffer's first byte, or of that value's.
    line: u64,
    has_document: bool,
}

struct OpenContainer {
    /// How many of the path's keys lead to it.
    level: usize,
    is_array: bool,
    /// For an object, its line until the path's next key has led anywhere.
    line_without_records: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    /// A value. In an object, `is_on_path` says whether its key is the path's next.
    Value {
        is_on_path: bool,
    },
    ItemOrBracket,
    KeyOrBrace,
    Key,
    Colon {
        is_on_path: bool,
    },
    CommaOrClose,
}

/// Why a value is being read to its end.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Record,
    Key,
    Skip,
}

const ITEM: Expected = Expected::Value { is_on_path: true };

impl DocumentDecoder {
    /// Makes a decoder that keeps no more than `longest_record` bytes of an unfinished value.
    pub fn new(path: Vec<String>, longest_record: usize) -> Self {
        Self {
            path,
            longest_record,
            open: Vec::new(),
            expected: ITEM,
            scan: None,
            line: 1,
            has_document: false,
        }
    }

    fn next_record(
        &mut self,
        buffer: &mut BytesMut,
        is_all_there: bool,
    ) -> Result<Option<DocumentRecord>, DocumentError> {
        loop {
            let Some((scan, purpose)) = &mut self.scan else {
                let Some(&byte) = buffer.first() else {
                    return Ok(None);
                };
                self.take_byte(byte)?;
                if self.scan.is_none() {
                    buffer.advance(1);
                }
                continue;
            };

            let purpose = *purpose;
            match scan.advance(buffer, self.longest_record, is_all_there) {
                ValueEnd::NotYet => return Ok(None),
                ValueEnd::Broken => return Err(DocumentError::Malformed { line: self.line }),
                ValueEnd::Found { text, newlines } => {
                    let line = self.line;
                    self.line += newlines;
                    self.end_value(purpose, text.as_deref());
                    if purpose == Purpose::Record {
                        let text = text.map(RawText);
                        return Ok(Some(DocumentRecord { text, line }));
                    }
                }
            }
        }
    }

    /// Takes a byte between values. If it starts one that is not entered, a scan begins.
    fn take_byte(&mut self, byte: u8) -> Result<(), DocumentError> {
        let is_in_array = self.open.last().is_some_and(|open| open.is_array);
        match (self.expected, byte) {
            (_, b'\n') => self.line += 1,
            (_, b' ' | b'\t' | b'\r') => {}
            // These are the bytes of a byte-order mark, with which each joined file may start.
            (_, 0xef | 0xbb | 0xbf) if self.open.is_empty() => {}
            (Expected::ItemOrBracket | Expected::CommaOrClose, b']') if is_in_array => {
                self.close()?
            }
            (Expected::KeyOrBrace | Expected::CommaOrClose, b'}') if !is_in_array => {
                self.close()?
            }
            (Expected::CommaOrClose, b',') if is_in_array => self.expected = ITEM,
            (Expected::CommaOrClose, b',') => self.expected = Expected::Key,
            (Expected::KeyOrBrace | Expected::Key, b'"') => self.start_scan(Purpose::Key),
            (Expected::Colon { is_on_path }, b':') => {
                self.expected = Expected::Value { is_on_path }
            }
            (Expected::Value { is_on_path }, _) => self.start_value(byte, is_on_path)?,
            (Expected::ItemOrBracket, _) => self.start_value(byte, true)?,
            _ => return Err(DocumentError::Malformed { line: self.line }),
        }
        Ok(())
    }

    fn start_value(&mut self, byte: u8, is_on_path: bool) -> Result<(), DocumentError> {
        if !b"{[\"-0123456789tfnNI".contains(&byte) {
            return Err(DocumentError::Malformed { line: self.line });
        }
        self.has_document = true;

        let (level, may_enter_array) = match self.open.last_mut() {
            None => (0, true),
            Some(array) if array.is_array => (array.level, false),
            Some(object) if is_on_path && matches!(byte, b'{' | b'[') => {
                object.line_without_records = None;
                (object.level + 1, true)
            }
            Some(_) => {
                self.start_scan(Purpose::Skip);
                return Ok(());
            }
        };

        match byte {
            b'[' if may_enter_array => self.enter(level, true),
            _ if level == self.path.len() => self.start_scan(Purpose::Record),
            b'{' => self.enter(level, false),
            _ => return Err(DocumentError::NoRecords { line: self.line }),
        }
        Ok(())
    }

    fn enter(&mut self, level: usize, is_array: bool) {
        self.open.push(OpenContainer {
            level,
            is_array,
            line_without_records: (!is_array).then_some(self.line),
        });
        self.expected = if is_array {
            Expected::ItemOrBracket
        } else {
            Expected::KeyOrBrace
        };
    }

    fn close(&mut self) -> Result<(), DocumentError> {
        if let Some(line) = self.open.pop().and_then(|open| open.line_without_records) {
            return Err(DocumentError::NoRecords { line });
        }
        self.expect_what_follows_a_value();
        Ok(())
    }

    fn start_scan(&mut self, purpose: Purpose) {
        self.scan = Some((ValueScan::default(), purpose));
    }

    fn end_value(&mut self, purpose: Purpose, text: Option<&[u8]>) {
        self.scan = None;
        if purpose != Purpose::Key {
            self.expect_what_follows_a_value();
            return;
        }

        let name = text.and_then(|text| serde_json::from_slice::<String>(text).ok());
        let wanted = self.open.last().map(|object| &self.path[object.level]);
        self.expected = Expected::Colon {
            is_on_path: name.as_ref() == wanted,
        };
    }

    fn expect_what_follows_a_value(&mut self) {
        self.expected = if self.open.is_empty() {
            ITEM
        } else {
            Expected::CommaOrClose
        };
    }
}

impl Decoder for DocumentDecoder {
    type Item = DocumentRecord;
    type Error = DocumentError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<DocumentRecord>, DocumentError> {
        self.next_record(buffer, false)
    }

    fn decode_eof(
        &mut self,
        buffer: &mut BytesMut,
    ) -> Result<Option<DocumentRecord>, DocumentError> {
        if let Some(record) = self.next_record(buffer, true)? {
            return Ok(Some(record));
        }
        if !self.open.is_empty() {
            return Err(DocumentError::Malformed { line: self.line });
        }
        // Empty JSON Lines are no records. But a path expects a reply, and no reply at all means
        // that the request failed.
        if !self.path.is_empty() && !self.has_document {
            return Err(DocumentError::NoRecords { line: 1 });
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record after its line's number, or else the error. It must be the same however the
    /// input arrives.
    fn records(input: &str, path: &[&str]) -> String {
        let whole = decode_in_pieces(input, path, input.len().max(1));
        for size in 1..input.len().min(50) {
            assert_eq!(
                decode_in_pieces(input, path, size),
                whole,
                "pieces of {size}"
            );
        }
        whole.unwrap_or_else(|error| error)
    }

    fn decode_in_pieces(input: &str, path: &[&str], size: usize) -> Result<String, String> {
        let mut decoder = DocumentDecoder::new(path.iter().map(ToString::to_string).collect(), 500);
        let mut buffer = BytesMut::new();
        let mut found = Vec::new();
        for piece in input.as_bytes().chunks(size) {
            buffer.extend_from_slice(piece);
            while let Some(record) = decoder
                .decode(&mut buffer)
                .map_err(|error| error.to_string())?
            {
                found.push(record);
            }
            assert!(buffer.len() <= 500);
        }
        while let Some(record) = decoder
            .decode_eof(&mut buffer)
            .map_err(|error| error.to_string())?
        {
            found.push(record);
        }

        let show = |record: &DocumentRecord| {
            let text = record
                .text
                .as_ref()
                .map_or(&b"too long"[..], RawText::as_bytes);
            format!("{}:{}", record.line, String::from_utf8_lossy(text))
        };
        Ok(found.iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_value_and_each_item_of_an_array_is_a_record() {
        let document = "{\"é\\u00e9\\\"]\\\\\":\n[-1.5e+3,true,null]}";
        let input = format!("\u{feff}{document}\r\n[ ]\n[{document},\n [2] ,-12.5e3]123 \"a\"");
        let expected = format!("1:{document} 4:{document} 6:[2] 6:-12.5e3 6:123 6:\"a\"");
        assert_eq!(records(&input, &[]), expected);
    }

    #[test]
    fn a_path_leads_through_objects_and_arrays() {
        let pages = r#"[{"a":[{"b":[1,2]},{"x":{"b":[3]},"\u0062":{}}]}] {"a":[]}"#;
        assert_eq!(records(pages, &["a", "b"]), "1:1 1:2 1:{}");
    }

    #[test]
    fn a_long_value_is_never_held_whole() {
        let long = format!("[{}1]", "1,\n".repeat(200));
        let input = format!(r#"{{"x":{long},"a":[{long},2]}}"#);
        assert_eq!(records(&input, &["a"]), "201:too long 401:2");
    }

    #[test]
    fn a_document_without_its_path_is_not_an_empty_one() {
        assert_eq!(records("", &[]), "");
        assert_eq!(records("", &["a"]), "the document at line 1 has no records");
        let second_is_null = "{\"a\":[]}\n{\"a\":null}";
        assert_eq!(
            records(second_is_null, &["a"]),
            "the document at line 2 has no records"
        );
    }

    #[test]
    fn broken_punctuation_is_never_passed_over() {
        let malformed = "line 1 is not valid JSON in UTF-8";
        for input in [
            "[", "[1", "[1,", "[1,]", "[,1]", "[1 2]", "]", "1,2", "{", "<a>", "[1}", "\"a\n\"",
        ] {
            assert_eq!(records(input, &[]), malformed, "{input}");
        }
        for input in [
            "<html>",
            r#"{"a":[]"#,
            r#"{"a" []}"#,
            r#"{"a":[],}"#,
            r#"{"a":[]]"#,
        ] {
            assert_eq!(records(input, &["a"]), malformed, "{input}");
        }
    }
}
