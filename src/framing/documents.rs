//! JSON Lines as tools export them: any number of JSON values, with any white space in and between
//! them. Each value is a document, or an array of documents.
//!
//! [`find_document`] copies nothing, and only says where the next document is. [`DocumentDecoder`]
//! wraps it as a tokio-util [`Decoder`].

use std::io;
use std::ops::Range;

use bytes::BytesMut;
use jiter::Jiter;
use tokio_util::codec::Decoder;

use super::decoder::RawText;

/// A place between two documents, and what may come next there.
#[derive(Clone, Copy, Default)]
pub struct DocumentCursor {
    offset: usize,
    expected: Expected,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    /// No array is open.
    #[default]
    ValueOrEnd,
    ItemOrBracket,
    CommaOrBracket,
    Item,
}

/// What follows a cursor.
pub enum NextDocument {
    /// A whole document, and the place after it.
    Found {
        range: Range<usize>,
        next: DocumentCursor,
    },
    /// There is nothing but white space and empty arrays.
    End,
    /// JSON's grammar is broken at the offset `at`, which is the input's length if it is only cut
    /// short, or the nesting there is deeper than the parser goes.
    Broken {
        /// The document in which that happens, if it is in one.
        document: Option<BegunDocument>,
        at: usize,
    },
}

/// A document whose end has not been found.
#[derive(Clone, Copy)]
pub struct BegunDocument {
    /// The offset of its first byte.
    pub start: usize,
    expected_after: Expected,
}

impl BegunDocument {
    /// The place after it, once it is known to be this long.
    pub fn cursor_after(self, length: usize) -> DocumentCursor {
        DocumentCursor {
            offset: self.start + length,
            expected: self.expected_after,
        }
    }
}

/// Finds the first document of `input` after `cursor`.
pub fn find_document(input: &[u8], cursor: DocumentCursor) -> NextDocument {
    let mut expected = cursor.expected;
    for (offset, byte) in input.iter().enumerate().skip(cursor.offset) {
        expected = match (expected, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => expected,
            (Expected::ValueOrEnd, b'[') => Expected::ItemOrBracket,
            (Expected::ItemOrBracket | Expected::CommaOrBracket, b']') => Expected::ValueOrEnd,
            (Expected::CommaOrBracket, b',') => Expected::Item,
            (Expected::CommaOrBracket, _) => return broken_between_documents(offset),
            (Expected::ValueOrEnd, _) => return document_at(input, offset, Expected::ValueOrEnd),
            (Expected::ItemOrBracket | Expected::Item, _) => {
                return document_at(input, offset, Expected::CommaOrBracket);
            }
        };
    }

    if expected != Expected::ValueOrEnd {
        return broken_between_documents(input.len());
    }
    NextDocument::End
}

fn broken_between_documents(at: usize) -> NextDocument {
    NextDocument::Broken { document: None, at }
}

fn document_at(input: &[u8], start: usize, expected_after: Expected) -> NextDocument {
    let document = BegunDocument {
        start,
        expected_after,
    };
    let mut parser = Jiter::new(&input[start..]);
    // Only the offset is kept, since the parser's error could quote the input.
    if let Err(error) = parser.next_skip() {
        return NextDocument::Broken {
            document: Some(document),
            at: start + error.index,
        };
    }

    let length = parser.current_index();
    NextDocument::Found {
        range: start..start + length,
        next: document.cursor_after(length),
    }
}

/// Decodes the documents of a stream. Text that is not JSON ends the stream with an error, since
/// nothing shows where the next document would start.
#[derive(Default)]
pub struct DocumentDecoder {
    /// What may come at the start of the buffer.
    expected: Expected,
    /// The buffer is not searched again until it is this long. So a large document that arrives in
    /// small pieces costs linear time.
    wanted_bytes: usize,
}

impl DocumentDecoder {
    fn find(&self, buffer: &[u8]) -> NextDocument {
        let cursor = DocumentCursor {
            offset: 0,
            expected: self.expected,
        };
        find_document(buffer, cursor)
    }

    fn take(&mut self, found: NextDocument, buffer: &mut BytesMut) -> io::Result<Option<RawText>> {
        match found {
            NextDocument::Found { range, next } => {
                self.expected = next.expected;
                self.wanted_bytes = 0;
                let text = buffer.split_to(range.end).freeze().slice(range);
                Ok(Some(RawText(text)))
            }
            NextDocument::End => {
                self.expected = Expected::ValueOrEnd;
                buffer.clear();
                Ok(None)
            }
            NextDocument::Broken { .. } => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

impl Decoder for DocumentDecoder {
    type Item = RawText;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<RawText>> {
        if buffer.len() < self.wanted_bytes {
            return Ok(None);
        }

        let found = self.find(buffer);
        let may_go_on = match &found {
            // A number can have more digits.
            NextDocument::Found { range, .. } => range.end == buffer.len(),
            NextDocument::Broken { at, .. } => *at >= buffer.len(),
            NextDocument::End => false,
        };
        if may_go_on {
            self.wanted_bytes = 2 * buffer.len();
            return Ok(None);
        }
        self.take(found, buffer)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<RawText>> {
        let found = self.find(buffer);
        self.take(found, buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The documents with `|` between them, when the input arrives in pieces of this size.
    fn decode_in_pieces(input: &str, size: usize) -> io::Result<String> {
        let mut decoder = DocumentDecoder::default();
        let mut buffer = BytesMut::new();
        let mut documents = Vec::new();
        for piece in input.as_bytes().chunks(size) {
            buffer.extend_from_slice(piece);
            while let Some(document) = decoder.decode(&mut buffer)? {
                documents.push(document.0);
            }
        }
        while let Some(document) = decoder.decode_eof(&mut buffer)? {
            documents.push(document.0);
        }
        Ok(String::from_utf8(documents.join(&b'|')).unwrap())
    }

    #[test]
    fn the_documents_are_the_same_however_the_input_is_cut() {
        let document = r#"{"é\u00e9\ud83d\ude00\n":[-1.5e+3,true,null]}"#;
        let input = format!("{document}\r\n[ ]\n[{document},\n [2] ,-12.5e3]123 \"a\"");
        let expected = format!("{document}|{document}|[2]|-12.5e3|123|\"a\"");

        for size in 1..=input.len() {
            assert_eq!(decode_in_pieces(&input, size).unwrap(), expected, "{size}");
        }
    }

    #[test]
    fn broken_punctuation_is_never_passed_over() {
        for input in [
            "[", "[1", "[1,", "[1,]", "[,1]", "[1 2]", "]", "1,2", "{", "<a>",
        ] {
            for size in 1..=input.len() {
                assert!(decode_in_pieces(input, size).is_err(), "{input}");
            }
        }
    }
}
