//! A line that the runtime has split into frames, of which the last has not been read.
//!
//! The frames may lie in several files, with the other stream's frames between them. A partial
//! line always knows where they are. It holds their text only while that is cheap, and otherwise
//! the text is read again when the line ends.

use jiff::Timestamp;

use super::checkpoint::PartialLineCheckpoint;

/// The frames of one line that have been read so far.
pub(super) struct PartialLine {
    /// The time of its first frame.
    pub time: Timestamp,
    /// The length of the text of all its frames.
    pub length: usize,
    /// One for each log that holds its frames, oldest first. There is always at least one.
    pub spans: Vec<FrameSpan>,
    /// All its text, unless this is shorter than `length`.
    pub text: Vec<u8>,
}

/// The part of one log that holds frames of a partial line.
pub(super) struct FrameSpan {
    pub log_id: String,
    /// Where the first frame starts.
    pub from: u64,
    /// Where the last frame ends.
    pub to: u64,
}

impl PartialLine {
    /// Starts a line, to which the first frame must be added next.
    pub fn new(time: Timestamp) -> Self {
        Self {
            time,
            length: 0,
            spans: Vec::new(),
            text: Vec::new(),
        }
    }

    /// Restores a line without its text.
    pub fn restore(checkpoint: PartialLineCheckpoint) -> Self {
        let spans = checkpoint.spans.into_iter();
        let spans = spans.map(|(log_id, from, to)| FrameSpan { log_id, from, to });
        Self {
            time: checkpoint.time,
            length: checkpoint.length,
            spans: spans.collect(),
            text: Vec::new(),
        }
    }

    /// What is stored of it.
    pub fn checkpoint(&self) -> PartialLineCheckpoint {
        let spans = self.spans.iter();
        let spans = spans.map(|span| (span.log_id.clone(), span.from, span.to));
        PartialLineCheckpoint {
            time: self.time,
            length: self.length,
            spans: spans.collect(),
        }
    }

    /// Whether `text` lacks nothing.
    pub fn has_all_text(&self) -> bool {
        self.text.len() == self.length
    }

    /// Adds the text of the next frame.
    pub fn add_text(&mut self, text: &[u8], longest_line: usize) {
        let had_all_text = self.has_all_text();
        self.length = self.length.saturating_add(text.len());

        if self.length > longest_line {
            // Only the place of its start is still needed, for the rejection.
            self.text = Vec::new();
            self.spans.truncate(1);
        } else if had_all_text {
            self.text.extend_from_slice(text);
        }
    }

    /// Adds the place of the next frame.
    pub fn add_span(&mut self, log_id: &str, from: u64, to: u64) {
        match self.spans.last_mut() {
            Some(last) if last.log_id == log_id => last.to = to,
            _ => self.spans.push(FrameSpan {
                log_id: log_id.to_owned(),
                from,
                to,
            }),
        }
    }
}
