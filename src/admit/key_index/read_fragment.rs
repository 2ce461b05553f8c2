//! Looks for `"key": value` anywhere in a line that has no format.
//!
//! Such a line may be a record behind a prefix, or one line of a record that is spread over
//! several. It may as well be a diagnostic that quotes a user. So what is found here can only lead
//! to a rejection, and never to a row.

use super::{Fit, KeyIndex};
use crate::admit::json;
use crate::admit::key_tree::KeyId;
use crate::admit::raw_value::{ValueKind, ValueSpan};

impl KeyIndex {
    /// Indexes a line again, and notes each of `keys` wherever its own name has a value.
    pub fn parse_fragment(&mut self, line: &[u8], keys: &[KeyId]) {
        self.found.start_line();
        self.fit = Fit::Unfit;

        // Nothing shows which quotes open a string, so each is tried as the start of a name.
        let mut at = 0;
        while let Some(name) = between_next_quotes(line, at) {
            at = name.end;
            let Some(value) = value_after(line, name.end + 1) else {
                continue;
            };

            let name = json::decode_name(&line[name]);
            for &key in keys {
                if self.found.tree.name(key) == &*name {
                    self.found.note_text_value(key, value, line);
                }
            }
            at = value.end_in_json();
        }
        self.parse_strings(line);
    }
}

fn between_next_quotes(line: &[u8], at: usize) -> Option<std::ops::Range<usize>> {
    let mut quotes = memchr::memchr_iter(b'"', &line[at..]);
    Some(at + quotes.next()? + 1..at + quotes.next()?)
}

/// The value, if a colon comes next. A list or an object is not passed over, since the keys inside
/// it count too.
fn value_after(line: &[u8], at: usize) -> Option<ValueSpan> {
    let colon = skip_space_and_colours(line, at);
    if line.get(colon) != Some(&b':') {
        return None;
    }

    let start = skip_space_and_colours(line, colon + 1);
    match line.get(start)? {
        b'{' | b'[' => Some(ValueSpan::new(ValueKind::Object, start..start)),
        _ => json::read_value(line, start).ok(),
    }
}

/// A terminal's colour code is an escape, `[`, numbers and `m`.
fn skip_space_and_colours(line: &[u8], mut at: usize) -> usize {
    loop {
        at = json::skip_space(line, at);
        let Some(code) = line[at..].strip_prefix(b"\x1b[") else {
            return at;
        };
        let numbers = code
            .iter()
            .take_while(|byte| b"0123456789;".contains(byte))
            .count();
        if code.get(numbers) != Some(&b'm') {
            return at;
        }
        at += "\x1b[m".len() + numbers;
    }
}
