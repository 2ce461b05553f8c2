//! Cuts a buffer into frames, and gives the sink the lines that may be records.
//!
//! There are three speeds. A long stretch of noise is counted by its newlines alone. Any other
//! frame has its header parsed and is shown to the sink's filter. Only a line that the filter wants
//! has its time parsed and its text unescaped.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;

use super::{FileEnd, FileRead};
use crate::clock::is_plausible;
use crate::framing::{self, Frame, PerStream, Stream};
use crate::provenance::{GapReason, Place};
use crate::tail::sink::{LineDefect, LineSink, LogOffset, record_gap};

/// A shorter stretch of noise is quicker to take a line at a time.
const SHORTEST_STRETCH: usize = 1024;
/// Every partial CRI frame has this in its header.
static PARTIAL_TAG: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(" P"));

/// How far the splitting of one buffer has come. The offsets index `buffer`.
struct SplitCursor<'a, Search> {
    buffer: &'a [u8],
    /// The start of the first frame that has not been taken.
    next: usize,
    /// The last frame that was taken, without its newline. It is empty at first.
    last_frame: Range<usize>,
    /// No stretch of noise is looked for before this.
    next_stretch_from: usize,
    searches: PerStream<Search>,
}

impl<S: LineSink> FileRead<'_, S> {
    /// Takes every whole frame of a buffer that starts at the log's offset. Returns how many bytes
    /// that was.
    pub(super) fn split(&mut self, buffer: &[u8], unescaped: &mut Vec<u8>, end: FileEnd) -> usize {
        let mut cursor = SplitCursor {
            buffer,
            next: self.skip_rejected_line(buffer),
            last_frame: 0..0,
            next_stretch_from: 0,
            searches: PerStream::default(),
        };

        loop {
            if self.is_container {
                self.skip_noise(&mut cursor);
            }
            let Some(length) = memchr::memchr(b'\n', &buffer[cursor.next..]) else {
                break;
            };
            let newline = cursor.next + length;
            if buffer[cursor.next] == 0 {
                self.skip_nuls(&mut cursor, newline);
            }
            self.take_frame(&mut cursor, newline, unescaped);
            cursor.next = newline + 1;
        }

        self.take_rest(&mut cursor, unescaped, end);
        self.note_time(&buffer[cursor.last_frame]);
        cursor.next
    }

    /// Passes over the rest of a line that was rejected as too long, and returns where that ends.
    fn skip_rejected_line(&mut self, buffer: &[u8]) -> usize {
        if !self.log.is_skipping {
            return 0;
        }
        let Some(newline) = memchr::memchr(b'\n', buffer) else {
            return buffer.len();
        };
        self.log.is_skipping = false;
        newline + 1
    }

    /// Takes what follows the buffer's last newline, unless it should wait for more.
    fn take_rest(
        &mut self,
        cursor: &mut SplitCursor<'_, S::Search>,
        unescaped: &mut Vec<u8>,
        end: FileEnd,
    ) {
        let buffer = cursor.buffer;
        if buffer.get(cursor.next) == Some(&0) {
            self.skip_nuls(cursor, buffer.len());
        }

        let rest = &buffer[cursor.next..];
        let is_too_long = rest.len() > self.longest_frame();
        let is_finished = match end {
            FileEnd::Open => false,
            FileEnd::LastLook => self.lacks_only_newline(rest, unescaped),
            FileEnd::Final => !rest.is_empty(),
        };
        if is_too_long || is_finished {
            self.take_frame(cursor, buffer.len(), unescaped);
            self.log.is_skipping = is_too_long;
            cursor.next = buffer.len();
        }
    }

    fn lacks_only_newline(&self, line: &[u8], unescaped: &mut Vec<u8>) -> bool {
        let Some(frame) = self.parse_frame(line) else {
            return false;
        };
        if self.is_part_of_longer_line(&frame) {
            return false;
        }
        let text = frame.text(line, unescaped);
        text.is_some_and(|text| self.sink.is_whole_record(text))
    }

    /// Counts a stretch of CRI frames as noise without looking at each, if it holds nothing that
    /// the sink wants, no partial frame and no NUL.
    #[inline]
    fn skip_noise(&mut self, cursor: &mut SplitCursor<'_, S::Search>) {
        let start = cursor.next;
        if start < cursor.next_stretch_from
            || !cursor.buffer.get(start).is_some_and(u8::is_ascii_digit)
            || self.log.has_partial_line()
        {
            return;
        }

        let end = self.end_of_noise(cursor);
        if end < start + SHORTEST_STRETCH {
            return;
        }
        let mut stretch = &cursor.buffer[start..end];
        if let Some(tag) = PARTIAL_TAG.find(stretch) {
            stretch = &stretch[..tag];
        }
        if let Some(nul) = memchr::memchr(0, stretch) {
            stretch = &stretch[..nul];
        }
        if stretch.len() < SHORTEST_STRETCH {
            // Text can be full of either, and then trying again at each line would cost more than
            // it saves.
            cursor.next_stretch_from = start + 8 * SHORTEST_STRETCH;
        }

        let Some(last_newline) = memchr::memrchr(b'\n', stretch) else {
            return;
        };
        let before_last = &stretch[..last_newline];
        let last_start = memchr::memrchr(b'\n', before_last).map_or(0, |newline| newline + 1);
        let earlier_lines = memchr::memchr_iter(b'\n', &stretch[..last_start]).count();
        self.tally.add_noise(earlier_lines as u64 + 1);
        cursor.last_frame = start + last_start..start + last_newline;
        cursor.next = start + last_newline + 1;
    }

    /// How far from the cursor on neither stream has anything that the sink wants. The stretch is
    /// no longer than one line may be, so that it can't hide a line that is too long.
    #[inline]
    fn end_of_noise(&self, cursor: &mut SplitCursor<'_, S::Search>) -> usize {
        let buffer = cursor.buffer;
        let mut end = buffer.len().min(cursor.next + self.sink.longest_line());
        for stream in Stream::ALL {
            if let Some(selection) = self.selections[stream] {
                let search = &mut cursor.searches[self.search_of(stream)];
                end = end.min(
                    self.sink
                        .end_of_noise(selection, search, buffer, cursor.next),
                );
            }
        }
        end
    }

    /// Streams that admit the same schemas share stdout's search.
    #[inline(always)]
    fn search_of(&self, stream: Stream) -> Stream {
        if self.selections[stream] == self.selections[Stream::Stdout] {
            Stream::Stdout
        } else {
            Stream::Stderr
        }
    }

    /// Passes over the NULs at the cursor, in a line that ends at `line_end`, and records a gap.
    #[cold]
    fn skip_nuls(&mut self, cursor: &mut SplitCursor<'_, S::Search>, line_end: usize) {
        let line = &cursor.buffer[cursor.next..line_end];
        let nuls = line.iter().take_while(|byte| **byte == 0).count();
        let offset = self.log.offset + cursor.next as u64;
        cursor.next += nuls;

        let is_recorded = self.log.nuls_end == Some(offset);
        self.log.nuls_end = Some(offset + nuls as u64);
        if is_recorded {
            return;
        }

        self.end_partial_lines();
        self.note_time(&cursor.buffer[cursor.last_frame.clone()]);
        let to = self.plausible_time(&line[nuls..]).unwrap_or(self.now);
        let at = LogOffset {
            log_id: &self.log.id,
            offset,
        };
        record_gap(self.sink, self.tally, Some(at), GapReason::NulRun, to);
    }

    /// Takes the frame from the cursor to `end`. The caller moves the cursor on.
    #[inline(always)]
    fn take_frame(
        &mut self,
        cursor: &mut SplitCursor<'_, S::Search>,
        end: usize,
        unescaped: &mut Vec<u8>,
    ) {
        let start = cursor.next;
        let line = &cursor.buffer[start..end];
        let offset = self.log.offset + start as u64;
        cursor.last_frame = start..end;

        let Some(frame) = self.parse_frame(line) else {
            self.take_unframed(line, offset);
            return;
        };
        let Some(selection) = self.selections[frame.stream] else {
            // A line is counted once, at its last frame.
            self.tally.add_noise(u64::from(!frame.is_partial));
            return;
        };
        if self.is_part_of_longer_line(&frame) {
            self.join_frame(frame, line, unescaped, offset);
            return;
        }

        let is_wanted = if frame.is_quoted {
            let quoted = &line[frame.text.clone()];
            self.sink.wants_quoted_line(selection, quoted)
        } else {
            let search = &mut cursor.searches[self.search_of(frame.stream)];
            let text = start + frame.text.start..end;
            self.sink
                .wants_line_in(selection, search, cursor.buffer, text)
        };
        if !is_wanted {
            self.tally.add_noise(1);
            return;
        }

        match frame.text(line, unescaped) {
            Some(text) => self.push_line(selection, &line[frame.time], text, offset),
            None => self.take_unframed(line, offset),
        }
    }

    #[inline(always)]
    fn parse_frame(&self, line: &[u8]) -> Option<Frame> {
        if self.is_container {
            framing::parse_container_frame(line)
        } else {
            Some(Frame::bare(line))
        }
    }

    #[inline(always)]
    fn is_part_of_longer_line(&self, frame: &Frame) -> bool {
        frame.is_partial || self.log.partial_lines[frame.stream].is_some()
    }

    /// This stays out of line, so that the loop over noise is small.
    #[inline(never)]
    fn push_line(&mut self, selection: S::Selection, time: &[u8], text: &[u8], offset: u64) {
        let place = Place {
            log: &self.shared_id,
            offset,
            time: framing::parse_time(time).unwrap_or(self.now),
        };
        self.sink.push_line(selection, text, place, self.tally);
    }

    /// Takes a line of a container's log that is no frame. Its stream is unknown, so it is noise
    /// only if neither stream would want it.
    #[cold]
    pub(super) fn take_unframed(&mut self, line: &[u8], offset: u64) {
        let mut selections = self.selections.0.iter().flatten();
        if !selections.any(|selection| self.sink.wants_quoted_line(*selection, line)) {
            self.tally.add_noise(1);
            return;
        }

        let defect = if line.len() > self.sink.longest_line() {
            LineDefect::TooLong
        } else {
            LineDefect::Unframed
        };
        let place = Place {
            log: &self.shared_id,
            offset,
            time: self.tally.read_to.unwrap_or(self.now),
        };
        self.sink.push_defect(defect, place, self.tally);
    }

    /// The runtime's time for a frame, unless no working clock could have given it.
    fn plausible_time(&self, line: &[u8]) -> Option<Timestamp> {
        let time = self.parse_frame(line)?.timestamp(line);
        time.filter(|time| is_plausible(*time, self.now))
    }

    /// Notes that the source has been read up to this frame's time.
    fn note_time(&mut self, line: &[u8]) {
        if let Some(time) = self.plausible_time(line) {
            self.tally.read_to = Some(time);
        }
    }
}
