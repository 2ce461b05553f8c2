//! The three formats as a tokio-util [`Decoder`].
//!
//! The decoder splits its input at newlines, and parses each line as the agent does. It joins
//! partial frames. A line that is no frame is an item and not an error, because an error
//! would end the stream, and one torn line must not hide those after it.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::frame::{Frame, PerStream};
use super::{cri, docker};

/// The format of a log file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// What containerd and CRI-O write.
    Cri,
    /// What Docker's `json-file` driver writes.
    Docker,
    /// Lines with nothing around them.
    JsonLines,
}

impl Framing {
    /// Tells a file's format from its first line.
    pub fn detect(first_line: &[u8]) -> Self {
        if docker::find_text_without_parsing(first_line).is_some() {
            Self::Docker
        } else if !first_line.starts_with(b"{") && cri::parse(first_line).is_some() {
            Self::Cri
        } else {
            Self::JsonLines
        }
    }

    fn parse(self, line: &[u8]) -> Option<Frame> {
        match self {
            Self::Cri => cri::parse(line),
            Self::Docker => docker::parse(line),
            Self::JsonLines => Some(Frame::bare(line)),
        }
    }
}

/// Bytes that an emitter printed. They are content, so this has no `Debug` or `Display`.
pub struct RawText(pub(super) Bytes);

impl RawText {
    /// The bytes, which need not be UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// What one line of a log file turned out to be.
pub enum DecodedLine {
    /// It is a frame of the expected format, or several that make one line. This is its text,
    /// unescaped and without its newline.
    Frame(RawText),
    /// It is something else, and this is the whole of it.
    Unframed(RawText),
    /// It is longer than the decoder allows, and was discarded.
    TooLong,
}

/// Decodes a log file of one [`Framing`], a line at a time.
pub struct FrameDecoder {
    framing: Framing,
    longest_line: usize,
    /// How many bytes at the start of the buffer are known to hold no newline.
    searched: usize,
    /// Whether the start of the current line was discarded for its length.
    is_discarding: bool,
    /// The text of the partial frames so far. It stops growing once it is too long.
    unfinished: PerStream<Vec<u8>>,
}

impl FrameDecoder {
    /// Makes a decoder that keeps no more than `longest_line` bytes of an unfinished line.
    pub fn new(framing: Framing, longest_line: usize) -> Self {
        Self {
            framing,
            longest_line,
            searched: 0,
            is_discarding: false,
            unfinished: PerStream::default(),
        }
    }

    /// Returns `None` for a partial frame.
    fn finish_line(&mut self, line: Bytes) -> Option<DecodedLine> {
        self.searched = 0;
        let was_discarding = std::mem::take(&mut self.is_discarding);
        if was_discarding || line.len() > self.longest_line {
            return Some(DecodedLine::TooLong);
        }

        if let Some(frame) = self.framing.parse(&line)
            && let Some(text) = text_of(&frame, &line)
        {
            return self.join(&frame, text);
        }
        Some(DecodedLine::Unframed(RawText(line)))
    }

    fn join(&mut self, frame: &Frame, text: Bytes) -> Option<DecodedLine> {
        let unfinished = &mut self.unfinished[frame.stream];
        if unfinished.is_empty() && !frame.is_partial {
            return Some(DecodedLine::Frame(RawText(text)));
        }

        if unfinished.len() <= self.longest_line {
            unfinished.extend_from_slice(&text);
        }
        if frame.is_partial {
            return None;
        }

        let whole = std::mem::take(unfinished);
        if whole.len() > self.longest_line {
            return Some(DecodedLine::TooLong);
        }
        Some(DecodedLine::Frame(RawText(whole.into())))
    }
}

fn text_of(frame: &Frame, line: &Bytes) -> Option<Bytes> {
    if !frame.is_quoted {
        return Some(line.slice(frame.text.clone()));
    }
    let mut unescaped = Vec::new();
    frame.text(line, &mut unescaped)?;
    Some(unescaped.into())
}

impl Decoder for FrameDecoder {
    type Item = DecodedLine;
    /// Only the reader under the decoder can fail.
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<DecodedLine>> {
        while let Some(newline) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            let line = buffer.split_to(self.searched + newline).freeze();
            buffer.advance(1);
            if let Some(line) = self.finish_line(line) {
                return Ok(Some(line));
            }
        }

        if buffer.len() > self.longest_line {
            self.is_discarding = true;
            buffer.clear();
        }
        self.searched = buffer.len();
        Ok(None)
    }

    /// A last line counts even if it has no newline.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<DecodedLine>> {
        if let Some(line) = self.decode(buffer)? {
            return Ok(Some(line));
        }
        if buffer.is_empty() && !self.is_discarding {
            return Ok(None);
        }
        Ok(self.finish_line(buffer.split().freeze()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(line: DecodedLine) -> String {
        let show = |text: RawText| String::from_utf8_lossy(text.as_bytes()).into_owned();
        match line {
            DecodedLine::Frame(text) => format!("frame: {}", show(text)),
            DecodedLine::Unframed(text) => format!("unframed: {}", show(text)),
            DecodedLine::TooLong => "too long".to_owned(),
        }
    }

    /// Checks the lines for every size of piece in which the input could arrive.
    fn assert_decodes(framing: Framing, longest_line: usize, input: &str, expected: &[&str]) {
        for size in 1..=input.len() {
            let mut decoder = FrameDecoder::new(framing, longest_line);
            let mut buffer = BytesMut::new();
            let mut lines = Vec::new();
            for piece in input.as_bytes().chunks(size) {
                buffer.extend_from_slice(piece);
                while let Some(line) = decoder.decode(&mut buffer).unwrap() {
                    lines.push(describe(line));
                }
            }
            while let Some(line) = decoder.decode_eof(&mut buffer).unwrap() {
                lines.push(describe(line));
            }
            assert_eq!(lines, expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_torn_line_hides_no_frame_after_it() {
        let expected = ["frame: a", "unframed: torn", "frame: b"];
        let cri = "2027-01-01T07:18:48Z stdout F a\ntorn\n2027-01-01T07:18:49Z stderr F b";
        assert_decodes(Framing::Cri, 100, cri, &expected);

        let docker = r#"{"log":"a\n","stream":"stdout"}|torn|{"log":"b\n","stream":"stderr"}|"#;
        assert_decodes(Framing::Docker, 100, &docker.replace('|', "\n"), &expected);
    }

    #[test]
    fn partial_frames_are_joined_within_their_stream() {
        let long = format!("stdout P {}", "x".repeat(20));
        let frames = [
            "stdout P a",
            "stderr F b",
            "stdout F c",
            &long,
            &long,
            &long,
            "stdout F d",
        ];
        let log = frames
            .map(|frame| format!("2027-01-01T07:18:48Z {frame}\n"))
            .concat();
        assert_decodes(
            Framing::Cri,
            50,
            &log,
            &["frame: b", "frame: ac", "too long"],
        );
    }

    #[test]
    fn a_line_that_is_too_long_is_one_item() {
        let expected = ["frame: 1234", "too long", "frame: {}", "too long"];
        assert_decodes(
            Framing::JsonLines,
            4,
            "1234\n12345678901\n{}\n12345",
            &expected,
        );
    }

    #[test]
    fn the_first_line_tells_the_format() {
        let detect = |line: &str| Framing::detect(line.as_bytes());
        assert_eq!(detect("2027-01-01T07:18:48Z stdout F {}"), Framing::Cri);
        assert_eq!(
            detect(r#"{"log":"a\n","stream":"stdout"}"#),
            Framing::Docker
        );
        assert_eq!(detect(r#"{"log":"audit"}"#), Framing::JsonLines);
        assert_eq!(detect(r#"{"a":"b stdout F c"}"#), Framing::JsonLines);
    }
}
