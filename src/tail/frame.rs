//! The wrapping that a container runtime puts around each piece of a line.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::Timestamp;
use jiter::Jiter;
use memchr::memmem::Finder;

pub(super) struct Frame {
    /// 0 for stdout, 1 for stderr.
    pub stream: usize,
    /// Whether the line goes on in the stream's next frame.
    pub is_partial: bool,
    pub time: Range<usize>,
    pub text: Range<usize>,
    /// Whether the text is a JSON string, with its quotes.
    pub is_quoted: bool,
}

/// Reads containerd's and CRI-O's format, or Docker's.
#[inline(always)]
pub(super) fn parse(line: &[u8]) -> Option<Frame> {
    if line.first() == Some(&b'{') {
        docker(line)
    } else {
        cri(line)
    }
}

/// `TIME STREAM TAGS TEXT`
#[inline(always)]
fn cri(line: &[u8]) -> Option<Frame> {
    // Nine times in ten a time has all nine fraction digits. A shorter one would put a space or its zone at 19 to 28,
    // so text can't pose as the header.
    let is_usual = line.get(19..31).is_some_and(|end| {
        end[10..] == *b"Z " && end[..10].iter().fold(true, |all, c| all & (*c > b' '))
    });
    let space = if is_usual {
        30
    } else {
        line.iter().take(48).position(|c| *c == b' ')?
    };
    let (stream, tags) = match line[space..].split_first_chunk()? {
        (b" stdout ", tags) => (0, tags),
        (b" stderr ", tags) => (1, tags),
        _ => return None,
    };
    let length = match tags {
        [b'F' | b'P', b' ', ..] => 2,
        [b'F' | b'P'] | [b'F' | b'P', b':', ..] => {
            memchr::memchr(b' ', tags).map_or(tags.len(), |end| end + 1)
        }
        _ => return None,
    };
    Some(Frame {
        stream,
        is_partial: tags[0] == b'P',
        time: 0..space,
        text: space + 8 + length..line.len(),
        is_quoted: false,
    })
}

/// `{"log":"TEXT\n","stream":"stdout","time":"TIME"}`, where a partial line has no `\n`.
#[inline(never)]
fn docker(line: &[u8]) -> Option<Frame> {
    // Inside the text every quote is escaped, so this can only follow it. Most texts then need no parsing at all.
    static AFTER_TEXT: LazyLock<Finder<'static>> =
        LazyLock::new(|| Finder::new(br#"","stream":""#));
    let (text, rest) = match line
        .starts_with(br#"{"log":""#)
        .then(|| AFTER_TEXT.find(line))
        .flatten()
    {
        Some(end) => (Some(7..end + 1), end + 1),
        None => (None, 0),
    };
    let (mut parser, mut text, mut stream, mut time) = (Jiter::new(&line[rest..]), text, 0, 0..0);
    let mut key = if rest == 0 {
        parser.next_object_bytes()
    } else {
        parser.next_key_bytes()
    }
    .ok()?;
    while let Some(name) = key {
        let place = [&b"log"[..], b"stream", b"time"]
            .iter()
            .position(|known| *known == name);
        let start = parser.peek().map(|_| rest + parser.current_index()).ok()?;
        match place {
            Some(0) => text = Some(start..start + parser.next_bytes().ok()?.len() + 2),
            Some(1) => stream = usize::from(parser.next_bytes().ok()? == b"stderr"),
            Some(_) => time = start + 1..start + 1 + parser.next_bytes().ok()?.len(),
            None => parser.next_skip().ok()?,
        }
        key = parser.next_key_bytes().ok()?;
    }
    let text = text.filter(|_| parser.finish().is_ok())?;
    let backslashes = line[text.clone()].strip_suffix(b"n\"").map_or(0, |rest| {
        rest.iter().rev().take_while(|byte| **byte == b'\\').count()
    });
    Some(Frame {
        stream,
        is_partial: backslashes.is_multiple_of(2),
        time,
        text,
        is_quoted: true,
    })
}

/// `None` for a time that no runtime would write, which must not pick a row's folder.
pub(super) fn time(text: &[u8]) -> Option<Timestamp> {
    crate::admit::timestamp(text).filter(|time| time.as_second() >= 0)
}

impl Frame {
    /// `None` for a string that can't be decoded, as when a torn line runs into the next.
    #[inline]
    pub fn text<'a>(&self, line: &'a [u8], decoded: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let text = &line[self.text.clone()];
        if !self.is_quoted {
            return Some(text);
        }
        let mut parser = Jiter::with_tape(text, Vec::with_capacity(text.len()));
        let inner = parser.next_str().ok()?.as_bytes();
        inner
            .strip_suffix(b"\n")
            .unwrap_or(inner)
            .clone_into(decoded);
        parser.finish().ok().map(|()| &decoded[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Option<(usize, bool, Option<String>, String)> {
        let (line, mut decoded) = (line.as_bytes(), Vec::new());
        let frame = parse(line)?;
        let text = String::from_utf8_lossy(frame.text(line, &mut decoded)?).into_owned();
        Some((
            frame.stream,
            frame.is_partial,
            time(&line[frame.time]).map(|time| time.to_string()),
            text,
        ))
    }

    #[test]
    fn every_runtime_gives_the_same_frame() {
        let expected = Some((
            1,
            true,
            Some("2027-01-01T07:18:48.5Z".to_owned()),
            "a \"b\"".to_owned(),
        ));
        assert_eq!(
            parts("2027-01-01T07:18:48.500000000Z stderr P a \"b\""),
            expected
        );
        assert_eq!(parts("2027-01-01T07:18:48.5Z stderr P:x a \"b\""), expected);
        assert_eq!(
            parts("2027-01-01T09:18:48.500000000+02:00 stderr P a \"b\""),
            expected
        );
        assert_eq!(
            parts(
                r#"{"log":"a \"b\"","stream":"stderr","attrs":{},"time":"2027-01-01T07:18:48.5Z"}"#
            ),
            expected
        );
    }

    #[test]
    fn dockers_keys_may_come_in_any_order_and_its_text_may_end_in_any_escape() {
        for (text, is_partial, decoded) in [
            (r"a\n", false, "a"),
            (r"a\\n", true, r"a\n"),
            (r"a\\\n", false, r"a\"),
            (r#"\",\"stream\":\"\n"#, false, r#"","stream":""#),
        ] {
            for line in [
                format!(r#"{{"log":"{text}","stream":"stderr"}}"#),
                format!(r#"{{"stream": "stderr", "log": "{text}"}}"#),
            ] {
                assert_eq!(
                    parts(&line),
                    Some((1, is_partial, None, decoded.to_owned())),
                    "{line}"
                );
            }
        }
    }

    #[test]
    fn an_empty_line_is_framed() {
        for line in [
            "2027-01-01T07:18:48Z stdout F ",
            "2027-01-01T07:18:48Z stdout F",
        ] {
            assert_eq!(
                parts(line),
                Some((
                    0,
                    false,
                    Some("2027-01-01T07:18:48Z".to_owned()),
                    String::new()
                ))
            );
        }
    }

    #[test]
    fn text_cannot_pose_as_the_header() {
        let (stream, _, _, text) =
            parts("2027-01-01T07:18:48Z stderr FZ stdout F x").unwrap_or_default();
        assert_eq!((stream, text.as_str()), (0, ""));
        assert_eq!(
            parts("2027-01-01T07:18:4 stderr F  Z stdout F x")
                .unwrap()
                .0,
            1
        );
    }
}
