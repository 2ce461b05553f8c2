//! The wrapping that a container runtime puts around each piece of a line.

use std::ops::Range;

use jiff::Timestamp;
use jiter::Jiter;

pub(super) struct Frame {
    /// 0 for stdout, 1 for stderr.
    pub stream: usize,
    /// Whether the line goes on in the stream's next frame.
    pub is_partial: bool,
    pub time: Range<usize>,
    /// Where the text starts in the line. `None` if it had to be decoded.
    pub text: Option<usize>,
}

/// Reads containerd's and CRI-O's format, or Docker's, whose text goes to `decoded`.
#[inline(always)]
pub(super) fn parse(line: &[u8], decoded: &mut Vec<u8>) -> Option<Frame> {
    if line.first() == Some(&b'{') { docker(line, decoded) } else { cri(line) }
}

/// `TIME STREAM TAGS TEXT`
#[inline(always)]
fn cri(line: &[u8]) -> Option<Frame> {
    // Nine times in ten a time has all nine fraction digits. A shorter one would put a space or its zone at 19 to 28,
    // so text can't pose as the header.
    let is_usual = line.get(19..31).is_some_and(|end| end[10..] == *b"Z " && end[..10].iter().fold(true, |all, c| all & (*c > b' ')));
    let space = if is_usual { 30 } else { line.iter().take(48).position(|c| *c == b' ')? };
    let (stream, tags) = match line[space..].split_first_chunk()? {
        (b" stdout ", tags) => (0, tags),
        (b" stderr ", tags) => (1, tags),
        _ => return None,
    };
    let length = match tags {
        [b'F' | b'P', b' ', ..] => 2,
        [b'F' | b'P'] | [b'F' | b'P', b':', ..] => memchr::memchr(b' ', tags).map_or(tags.len(), |end| end + 1),
        _ => return None,
    };
    Some(Frame { stream, is_partial: tags[0] == b'P', time: 0..space, text: Some(space + 8 + length) })
}

/// `{"log":"TEXT\n","stream":"stdout","time":"TIME"}`, where a partial line has no `\n`.
#[inline(never)]
fn docker(line: &[u8], decoded: &mut Vec<u8>) -> Option<Frame> {
    let (mut parser, mut frame) = (Jiter::new(line), Frame { stream: 0, is_partial: false, time: 0..0, text: None });
    let mut has_text = false;
    let mut key = parser.next_object_bytes().ok()?;
    while let Some(name) = key {
        match name {
            b"log" => {
                let text = parser.next_str().ok()?.as_bytes();
                (has_text, frame.is_partial) = (true, !text.ends_with(b"\n"));
                decoded.clear();
                decoded.extend_from_slice(text.strip_suffix(b"\n").unwrap_or(text));
            }
            b"stream" => frame.stream = usize::from(parser.next_bytes().ok()? == b"stderr"),
            b"time" => {
                let length = parser.next_bytes().ok()?.len();
                frame.time = parser.current_index() - 1 - length..parser.current_index() - 1;
            }
            _ => parser.next_skip().ok()?,
        }
        key = parser.next_key_bytes().ok()?;
    }
    (has_text && parser.finish().is_ok()).then_some(frame)
}

/// `None` for a time that no runtime would write, which must not pick a row's folder.
pub(super) fn time(text: &[u8]) -> Option<Timestamp> {
    crate::admit::timestamp(text).filter(|time| time.as_second() >= 0)
}

impl Frame {
    pub fn text<'a>(&self, line: &'a [u8], decoded: &'a [u8]) -> &'a [u8] {
        self.text.map_or(decoded, |start| &line[start..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Option<(usize, bool, Option<String>, String)> {
        let (line, mut decoded) = (line.as_bytes(), Vec::new());
        let frame = parse(line, &mut decoded)?;
        let text = String::from_utf8_lossy(frame.text(line, &decoded)).into_owned();
        Some((frame.stream, frame.is_partial, time(&line[frame.time]).map(|time| time.to_string()), text))
    }

    #[test]
    fn every_runtime_gives_the_same_frame() {
        let expected = Some((1, true, Some("2027-01-01T07:18:48.5Z".to_owned()), "a \"b\"".to_owned()));
        assert_eq!(parts("2027-01-01T07:18:48.500000000Z stderr P a \"b\""), expected);
        assert_eq!(parts("2027-01-01T07:18:48.5Z stderr P:x a \"b\""), expected);
        assert_eq!(parts("2027-01-01T09:18:48.500000000+02:00 stderr P a \"b\""), expected);
        assert_eq!(parts(r#"{"log":"a \"b\"","stream":"stderr","attrs":{},"time":"2027-01-01T07:18:48.5Z"}"#), expected);
    }

    #[test]
    fn an_empty_line_is_framed() {
        for line in ["2027-01-01T07:18:48Z stdout F ", "2027-01-01T07:18:48Z stdout F"] {
            assert_eq!(parts(line), Some((0, false, Some("2027-01-01T07:18:48Z".to_owned()), String::new())));
        }
    }

    #[test]
    fn text_cannot_pose_as_the_header() {
        let (stream, _, _, text) = parts("2027-01-01T07:18:48Z stderr FZ stdout F x").unwrap_or_default();
        assert_eq!((stream, text.as_str()), (0, ""));
        assert_eq!(parts("2027-01-01T07:18:4 stderr F  Z stdout F x").unwrap().0, 1);
    }
}
