//! The format of containerd and CRI-O: `TIME STREAM TAGS TEXT`.
//!
//! The first tag is `F` for a line's last frame, and `P` for any other. More tags may follow it,
//! each after a colon.

use super::frame::{Frame, Stream};

/// The length of a time in UTC with all nine fraction digits.
const USUAL_TIME_BYTES: usize = 30;
/// Where a time's seconds end, and its fraction or zone begins.
const END_OF_SECONDS: usize = 19;
/// The space after a time is within this many bytes of the line's start.
const LONGEST_TIME_BYTES: usize = 48;
/// The length of a stream's name with a space on each side.
const STREAM_BYTES: usize = 8;

/// Finds the parts of a frame. `line` has no newline.
#[inline(always)]
pub(super) fn parse(line: &[u8]) -> Option<Frame> {
    let time_end = if has_usual_time(line) {
        USUAL_TIME_BYTES
    } else {
        let mut start = line.iter().take(LONGEST_TIME_BYTES);
        start.position(|byte| *byte == b' ')?
    };

    let (stream, rest) = match line[time_end..].split_first_chunk::<STREAM_BYTES>()? {
        (b" stdout ", rest) => (Stream::Stdout, rest),
        (b" stderr ", rest) => (Stream::Stderr, rest),
        _ => return None,
    };

    let tag_bytes = match rest {
        [b'F' | b'P', b' ', ..] => 2,
        [b'F' | b'P'] | [b'F' | b'P', b':', ..] => {
            memchr::memchr(b' ', rest).map_or(rest.len(), |space| space + 1)
        }
        _ => return None,
    };

    Some(Frame {
        stream,
        is_partial: rest[0] == b'P',
        time: 0..time_end,
        text: time_end + STREAM_BYTES + tag_bytes..line.len(),
        is_quoted: false,
    })
}

/// Nine times in ten a time has all nine fraction digits, and then its end needs no search.
///
/// A shorter time would be followed by a space where the fraction is expected. So text can't pose
/// as the header.
#[inline(always)]
fn has_usual_time(line: &[u8]) -> bool {
    let Some(end) = line.get(END_OF_SECONDS..USUAL_TIME_BYTES + 1) else {
        return false;
    };
    let (fraction, zone) = end.split_at(10);
    // Unlike `all`, the fold has no branch for each byte.
    zone == b"Z " && fraction.iter().fold(true, |all, byte| all & (*byte > b' '))
}
