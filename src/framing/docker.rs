//! Docker's `json-file` format: `{"log":"TEXT\n","stream":"stdout","time":"TIME"}`.
//!
//! The text of a partial frame has no `\n` at its end.

use std::ops::Range;
use std::sync::LazyLock;

use jiter::Jiter;
use memchr::memmem::Finder;

use super::frame::{Frame, Stream};

/// How Docker starts a frame, up to and with the text's opening quote.
const BEFORE_TEXT: &[u8] = br#"{"log":""#;
/// Inside the text every quote is escaped, so this can only follow it.
static AFTER_TEXT: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#"","stream":""#));

enum DockerKey {
    Log,
    Stream,
    Time,
    Other,
}

impl DockerKey {
    fn named(name: &[u8]) -> Self {
        match name {
            b"log" => Self::Log,
            b"stream" => Self::Stream,
            b"time" => Self::Time,
            _ => Self::Other,
        }
    }
}

/// Finds the parts of a frame. `line` has no newline.
#[inline(never)]
pub(super) fn parse(line: &[u8]) -> Option<Frame> {
    // If another key comes before `stream`, the search takes that in too. What it finds then ends
    // in no newline, as only the rare partial frame does.
    let mut text = find_text_without_parsing(line);
    text.take_if(|text| !ends_in_newline(&line[text.clone()]));
    let mut stream = Stream::Stdout;
    let mut time = 0..0;

    let skipped = text.as_ref().map_or(0, |text| text.end);
    let mut parser = Jiter::new(&line[skipped..]);
    let mut next_name = if text.is_some() {
        parser.next_key_bytes().ok()?
    } else {
        parser.next_object_bytes().ok()?
    };

    while let Some(name) = next_name {
        let key = DockerKey::named(name);
        // Peeking moves the parser past any spaces, to the value's first byte.
        parser.peek().ok()?;
        let start = skipped + parser.current_index();

        match key {
            DockerKey::Log => {
                let length_with_quotes = parser.next_bytes().ok()?.len() + 2;
                text = Some(start..start + length_with_quotes);
            }
            DockerKey::Stream => {
                stream = match parser.next_bytes().ok()? {
                    b"stderr" => Stream::Stderr,
                    _ => Stream::Stdout,
                };
            }
            DockerKey::Time => {
                let length = parser.next_bytes().ok()?.len();
                time = start + 1..start + 1 + length;
            }
            DockerKey::Other => parser.next_skip().ok()?,
        }
        next_name = parser.next_key_bytes().ok()?;
    }
    parser.finish().ok()?;

    let text = text?;
    Some(Frame {
        stream,
        is_partial: !ends_in_newline(&line[text.clone()]),
        time,
        text,
        is_quoted: true,
    })
}

/// Finds the quoted text of a frame whose keys are in Docker's own order, as nearly all are.
pub(super) fn find_text_without_parsing(line: &[u8]) -> Option<Range<usize>> {
    if !line.starts_with(BEFORE_TEXT) {
        return None;
    }
    let opening_quote = BEFORE_TEXT.len() - 1;
    let closing_quote = AFTER_TEXT.find(line)?;
    Some(opening_quote..closing_quote + 1)
}

/// Whether a JSON string ends in the escape `\n`, and not in an escaped backslash and an `n`.
fn ends_in_newline(quoted: &[u8]) -> bool {
    let Some(before) = quoted.strip_suffix(b"n\"") else {
        return false;
    };
    let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\');
    !backslashes.count().is_multiple_of(2)
}
