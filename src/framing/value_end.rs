//! Finds the end of a JSON value that arrives in pieces, by its quotes and brackets.
//!
//! No byte is looked at twice, and a value that grows too long is discarded as it comes.

use bytes::{Bytes, BytesMut};

/// How far the search for one value's end has come.
#[derive(Default)]
pub(super) struct ValueScan {
    /// How many bytes at the start of the buffer have been looked at.
    searched: usize,
    depth: usize,
    is_in_string: bool,
    follows_backslash: bool,
    newlines: u64,
    is_discarding: bool,
}

pub(super) enum ValueEnd {
    NotYet,
    /// The input ends inside the value, or a line ends inside one of its strings.
    Broken,
    /// The value has been taken from the buffer. `text` is `None` if it was too long.
    Found {
        text: Option<Bytes>,
        newlines: u64,
    },
}

enum Search {
    NotYet,
    Broken,
    EndsAt(usize),
}

impl ValueScan {
    /// Goes on through `buffer`, which starts with what is left of the value.
    pub fn advance(
        &mut self,
        buffer: &mut BytesMut,
        longest: usize,
        is_all_there: bool,
    ) -> ValueEnd {
        let length = match self.search(buffer) {
            Search::EndsAt(length) => length,
            Search::NotYet if !is_all_there => {
                if buffer.len() > longest {
                    self.is_discarding = true;
                    buffer.clear();
                }
                self.searched = buffer.len();
                return ValueEnd::NotYet;
            }
            // A number needs nothing after it.
            Search::NotYet if self.depth == 0 && !self.is_in_string => buffer.len(),
            Search::NotYet | Search::Broken => return ValueEnd::Broken,
        };

        let text = buffer.split_to(length).freeze();
        let is_whole = !self.is_discarding && length <= longest;
        ValueEnd::Found {
            text: is_whole.then_some(text),
            newlines: self.newlines,
        }
    }

    fn search(&mut self, buffer: &[u8]) -> Search {
        let mut at = self.searched;
        loop {
            if self.is_in_string && !self.follows_backslash {
                match memchr::memchr3(b'"', b'\\', b'\n', &buffer[at..]) {
                    Some(length) => at += length,
                    None => return Search::NotYet,
                }
            }
            let Some(&byte) = buffer.get(at) else {
                return Search::NotYet;
            };
            at += 1;

            match byte {
                b'\n' if self.is_in_string => return Search::Broken,
                _ if self.follows_backslash => self.follows_backslash = false,
                b'\\' if self.is_in_string => self.follows_backslash = true,
                b'"' if self.is_in_string && self.depth == 0 => return Search::EndsAt(at),
                b'"' => self.is_in_string = !self.is_in_string,
                b' ' | b'\t' | b'\r' | b'\n' | b',' | b']' | b'}' if self.depth == 0 => {
                    return Search::EndsAt(at - 1);
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Search::EndsAt(at),
                b'}' | b']' => self.depth -= 1,
                b'\n' => self.newlines += 1,
                _ => {}
            }
        }
    }
}
