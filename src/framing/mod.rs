//! The formats of log files: CRI, Docker and JSON Lines.
//!
//! In each format a frame is one line of the file. A container runtime wraps what the emitter
//! printed in a time and a stream, and splits a long line into several frames. In JSON Lines a
//! frame is the emitter's line itself.
//!
//! There are two ways in. [`parse_container_frame`] and [`Frame::bare`] copy nothing and only say
//! where a frame's parts are, which suits the agent's hot path. [`FrameDecoder`] wraps the same
//! functions as a tokio-util `Decoder`, for callers that want only the texts.
//!
//! An export or a sample may spread one JSON value over many lines. [`DocumentDecoder`] frames
//! those for `import` and `schema infer`, which feed either decoder from an [`Input`].
//!
//! A frame's text is content, so no type that holds it has `Debug` or `Display`.

mod cri;
mod decoder;
mod docker;
mod documents;
mod frame;
mod input;
mod value_end;

pub use self::decoder::{DecodedLine, FrameDecoder, Framing, RawText};
pub use self::documents::{DocumentDecoder, DocumentError};
pub use self::frame::{Frame, PerStream, Stream, parse_time};
pub use self::input::Input;

/// Finds the parts of a frame that any container runtime wrote. `line` has no newline.
#[inline(always)]
pub fn parse_container_frame(line: &[u8]) -> Option<Frame> {
    if line.first() == Some(&b'{') {
        docker::parse(line)
    } else {
        cri::parse(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    struct FrameParts {
        stream: Stream,
        is_partial: bool,
        time: Option<String>,
        text: String,
    }

    fn parts(line: &str) -> Option<FrameParts> {
        let line = line.as_bytes();
        let frame = parse_container_frame(line)?;
        let text = String::from_utf8_lossy(frame.text(line, &mut Vec::new())?).into_owned();
        Some(FrameParts {
            stream: frame.stream,
            is_partial: frame.is_partial,
            time: frame.timestamp(line).map(|time| time.to_string()),
            text,
        })
    }

    #[test]
    fn every_runtime_gives_the_same_frame() {
        let expected = Some(FrameParts {
            stream: Stream::Stderr,
            is_partial: true,
            time: Some("2027-01-01T07:18:48.5Z".to_owned()),
            text: "a \"b\"".to_owned(),
        });
        for line in [
            "2027-01-01T07:18:48.500000000Z stderr P a \"b\"",
            "2027-01-01T07:18:48.5Z stderr P:x a \"b\"",
            "2027-01-01T09:18:48.500000000+02:00 stderr P a \"b\"",
            r#"{"log":"a \"b\"","stream":"stderr","attrs":{},"time":"2027-01-01T07:18:48.5Z"}"#,
        ] {
            assert_eq!(parts(line), expected, "{line}");
        }
    }

    #[test]
    fn dockers_keys_may_come_in_any_order_and_its_text_may_end_in_any_escape() {
        for (text, is_partial, decoded) in [
            (r"a\n", false, "a"),
            (r"a\\n", true, r"a\n"),
            (r"a\\\n", false, r"a\"),
            (r#"\",\"stream\":\"\n"#, false, r#"","stream":""#),
        ] {
            let expected = Some(FrameParts {
                stream: Stream::Stderr,
                is_partial,
                time: None,
                text: decoded.to_owned(),
            });
            for line in [
                format!(r#"{{"log":"{text}","stream":"stderr"}}"#),
                format!(r#"{{"stream": "stderr", "log": "{text}"}}"#),
                format!(r#"{{"log":"{text}","tag":"a","stream":"stderr"}}"#),
            ] {
                assert_eq!(parts(&line), expected, "{line}");
            }
        }
    }

    #[test]
    fn an_empty_line_is_framed() {
        let expected = Some(FrameParts {
            stream: Stream::Stdout,
            is_partial: false,
            time: Some("2027-01-01T07:18:48Z".to_owned()),
            text: String::new(),
        });
        assert_eq!(parts("2027-01-01T07:18:48Z stdout F "), expected);
        assert_eq!(parts("2027-01-01T07:18:48Z stdout F"), expected);
    }

    #[test]
    fn text_cannot_pose_as_the_header() {
        assert_eq!(parts("2027-01-01T07:18:48Z stderr FZ stdout F x"), None);

        let frame = parts("2027-01-01T07:18:4 stderr F  Z stdout F x").unwrap();
        assert_eq!(frame.stream, Stream::Stderr);
    }
}
