//! Joins the frames of a line that the runtime has split, and hands the line to the sink.
//!
//! The line's place and time are those of its first frame, which may be in an earlier log.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use super::{FileRead, READ_BYTES};
use crate::framing::{self, Frame, Stream};
use crate::provenance::{GapReason, LogId, Place};
use crate::tail::open_file::OpenFile;
use crate::tail::partial_line::{FrameSpan, PartialLine};
use crate::tail::sink::{LineDefect, LineSink, LogOffset, record_gap};

impl<S: LineSink> FileRead<'_, S> {
    /// Adds a frame to its stream's unfinished line, and ends that if the frame is its last.
    #[cold]
    pub(super) fn join_frame(
        &mut self,
        frame: Frame,
        line: &[u8],
        unescaped: &mut Vec<u8>,
        offset: u64,
    ) {
        let Some(text) = frame.text(line, unescaped) else {
            self.take_unframed(line, offset);
            return;
        };

        let partial = self.log.partial_lines[frame.stream]
            .get_or_insert_with(|| PartialLine::new(frame.timestamp(line).unwrap_or(self.now)));
        partial.add_text(text, self.sink.longest_line());
        partial.add_span(&self.log.id, offset, offset + line.len() as u64 + 1);

        if !frame.is_partial {
            self.end_partial_line(frame.stream);
        }
    }

    /// Has each unfinished line judged as it stands.
    pub fn end_partial_lines(&mut self) {
        for stream in Stream::ALL {
            self.end_partial_line(stream);
        }
    }

    fn end_partial_line(&mut self, stream: Stream) {
        let Some(mut line) = self.log.partial_lines[stream].take() else {
            return;
        };
        let Some(selection) = self.selections[stream] else {
            return;
        };

        let is_too_long = line.length > self.sink.longest_line();
        if !is_too_long && !line.has_all_text() {
            match self.read_text_again(&line, stream) {
                Some(text) => line.text = text,
                None => {
                    self.record_lost_line(&line);
                    return;
                }
            }
        }

        let first_span = &line.spans[0];
        let place = Place {
            log: &self.shared_id_of(&first_span.log_id),
            offset: first_span.from,
            time: line.time,
        };
        if is_too_long {
            self.sink
                .push_defect(LineDefect::TooLong, place, self.tally);
        } else if self.sink.wants_line(selection, &line.text) {
            self.sink
                .push_line(selection, &line.text, place, self.tally);
        } else {
            self.tally.add_noise(1);
        }
    }

    /// Counts a line whose start has been deleted as noise, with a gap from its time on.
    fn record_lost_line(&mut self, line: &PartialLine) {
        self.tally.add_noise(1);
        self.tally.read_to = Some(line.time);

        let at = LogOffset {
            log_id: &line.spans[0].log_id,
            offset: line.spans[0].from,
        };
        record_gap(
            self.sink,
            self.tally,
            Some(at),
            GapReason::DeletedUnread,
            self.now,
        );
    }

    fn shared_id_of(&self, log_id: &str) -> Arc<LogId> {
        if log_id == self.log.id {
            return self.shared_id.clone();
        }
        Arc::new(LogId {
            origin: self.shared_id.origin.clone(),
            file: Some(log_id.to_owned()),
        })
    }

    /// Reads a line's text from its files, or returns `None` if any of it is no longer there.
    fn read_text_again(&self, line: &PartialLine, stream: Stream) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for span in &line.spans {
            let mut logs = self.earlier_logs.iter().chain([&*self.log]);
            let file = logs.find(|log| log.id == span.log_id)?.file.as_ref()?;
            append_span(file, span, stream, self.longest_frame(), &mut text).ok()?;
        }

        if text.len() != line.length {
            return None;
        }
        Some(text)
    }
}

/// Appends the text of one stream's frames in a part of a file.
fn append_span(
    file: &OpenFile,
    span: &FrameSpan,
    stream: Stream,
    longest_frame: usize,
    text: &mut Vec<u8>,
) -> io::Result<()> {
    let bytes = file.read_from(span.from)?.take(span.to - span.from);
    let mut reader = io::BufReader::with_capacity(READ_BYTES, bytes);
    let mut line = Vec::new();
    let mut unescaped = Vec::new();

    loop {
        line.clear();
        let mut one_frame = reader.by_ref().take(longest_frame as u64);
        if one_frame.read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        if line.ends_with(b"\n") {
            line.pop();
        } else {
            reader.skip_until(b'\n')?;
        }

        if let Some(frame) = framing::parse_container_frame(&line)
            && frame.stream == stream
        {
            text.extend_from_slice(frame.text(&line, &mut unescaped).unwrap_or_default());
        }
    }
}
