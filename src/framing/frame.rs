//! What every format has in common: a frame, and the stream that it was printed to.

use std::ops::{Index, IndexMut, Range};

use jiff::Timestamp;
use jiter::Jiter;

/// One of a container's two outputs. A followed file's lines count as stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both streams, stdout first.
    pub const ALL: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// The name that runtimes and policies use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// One value for each stream, in the order of [`Stream::ALL`].
#[derive(Default)]
pub struct PerStream<T>(pub [T; 2]);

impl<T> Index<Stream> for PerStream<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, stream: Stream) -> &T {
        &self.0[stream as usize]
    }
}

impl<T> IndexMut<Stream> for PerStream<T> {
    #[inline(always)]
    fn index_mut(&mut self, stream: Stream) -> &mut T {
        &mut self.0[stream as usize]
    }
}

/// Where the parts of a frame are. The ranges index the line that it was parsed from.
pub struct Frame {
    /// The stream that the text was printed to.
    pub stream: Stream,
    /// Whether the emitter's line goes on in the stream's next frame.
    pub is_partial: bool,
    /// The runtime's time. The range is empty if the frame has none.
    pub time: Range<usize>,
    /// What the emitter printed.
    pub text: Range<usize>,
    /// Whether the text is a JSON string, with its quotes.
    pub is_quoted: bool,
}

impl Frame {
    /// The frame of a JSON Lines file, which is the whole line with nothing around it.
    #[inline(always)]
    pub fn bare(line: &[u8]) -> Self {
        Self {
            stream: Stream::Stdout,
            is_partial: false,
            time: 0..0,
            text: 0..line.len(),
            is_quoted: false,
        }
    }

    /// The runtime's time for this frame of `line`, if it has a valid one.
    #[inline]
    pub fn timestamp(&self, line: &[u8]) -> Option<Timestamp> {
        parse_time(&line[self.time.clone()])
    }

    /// What the emitter printed in this frame of `line`. Quoted text is unescaped into `scratch`.
    ///
    /// Returns `None` for a string that can't be decoded, as when a torn line runs into the next.
    #[inline]
    pub fn text<'a>(&self, line: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let text = &line[self.text.clone()];
        if !self.is_quoted {
            return Some(text);
        }

        let mut parser = Jiter::with_tape(text, Vec::with_capacity(text.len()));
        let unescaped = parser.next_str().ok()?.as_bytes();
        let without_newline = unescaped.strip_suffix(b"\n").unwrap_or(unescaped);
        without_newline.clone_into(scratch);
        parser.finish().ok()?;
        Some(scratch)
    }
}

/// Parses a frame's time. One that no runtime would write gives `None`, because it must not pick
/// a row's folder.
#[inline]
pub fn parse_time(text: &[u8]) -> Option<Timestamp> {
    if text.is_empty() {
        return None;
    }
    crate::time_text::timestamp(text).filter(|time| *time >= Timestamp::UNIX_EPOCH)
}
