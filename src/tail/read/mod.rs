//! Reads one log from its offset on, and hands its lines to the sink.
//!
//! This module fills a buffer from the file. `split` cuts the buffer into frames and passes over
//! the noise, and `join` puts together the lines that the runtime wrote in several frames. Every
//! byte that the agent reads goes through here, so nothing is allocated for an ordinary line.

mod join;
mod split;

use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;

use super::log::{Log, PausedGzip};
use super::sink::LineSink;
use crate::framing::PerStream;
use crate::provenance::{LogId, Tally};

/// Small enough to stay in a core's cache between the copy and the searches.
const READ_BYTES: usize = 64 << 10;
/// What a runtime's wrapping may add to a line.
const FRAME_BYTES: usize = 128 << 10;

/// No buffer stays larger than this between reads, whatever the longest line was.
const KEPT_BYTES: usize = 1 << 20;

/// One thread's buffers, shared by every log that it reads.
#[derive(Default)]
pub(super) struct ReadBuffers {
    /// Grows to hold one frame, and no further than the longest line allows.
    input: Vec<u8>,
    /// Holds the text of one Docker frame.
    unescaped: Vec<u8>,
}

/// What may follow the present end of a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileEnd {
    /// More may be written, so a last line with no newline waits for the rest.
    Open,
    /// The agent is about to stop, so such a line is taken if it is a whole record.
    LastLook,
    /// The file can't grow, so such a line is judged as it stands.
    Final,
}

/// How far to read.
#[derive(Clone, Copy)]
pub(super) struct ReadExtent {
    /// The file's size when it was measured.
    pub size: u64,
    pub end: FileEnd,
    /// Reading stops at the end of the buffer in which the log's offset reaches this.
    pub stop_at: u64,
}

/// Why reading stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadStop {
    AtEnd,
    /// It has read as much as it may, or the file was truncated meanwhile.
    BeforeEnd,
}

/// One stretch of reading in one log.
pub(super) struct FileRead<'a, S: LineSink> {
    pub sink: &'a mut S,
    pub tally: &'a mut Tally,
    pub log: &'a mut Log,
    /// The logs before it, in which an unfinished line may start.
    pub earlier_logs: &'a [Log],
    /// `None` for a stream that no source names, all of whose lines are noise.
    pub selections: PerStream<Option<S::Selection>>,
    pub shared_id: Arc<LogId>,
    /// Whether the lines are in a runtime's frames.
    pub is_container: bool,
    pub now: Timestamp,
}

impl<S: LineSink> FileRead<'_, S> {
    /// Reads the log and moves its offset on. What was read before a failure stays read.
    pub fn read(&mut self, extent: ReadExtent, buffers: &mut ReadBuffers) -> io::Result<ReadStop> {
        let start = self.log.offset;
        let stop = self.read_buffers(extent, buffers);
        if self.log.offset > start {
            self.tally.add_range(&self.log.id, start, self.log.offset);
        }

        // Thousands of containers may each have an unfinished line, so its text is not kept. Only
        // gzip makes reading it again dear.
        for line in self.log.partial_lines.0.iter_mut().flatten() {
            if self.log.paused_gzip.is_none() || line.text.len() > KEPT_BYTES {
                line.text = Vec::new();
            }
        }
        for buffer in [&mut buffers.input, &mut buffers.unescaped] {
            buffer.truncate(KEPT_BYTES);
            buffer.shrink_to(KEPT_BYTES);
        }
        stop
    }

    fn read_buffers(
        &mut self,
        extent: ReadExtent,
        buffers: &mut ReadBuffers,
    ) -> io::Result<ReadStop> {
        let file = self.log.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let is_gz = file.name.is_gz;
        let may_be_truncated = file.name.is_live && !self.is_container;

        // The first `filled` bytes of `input` are always those at the log's offset.
        let input = &mut buffers.input;
        let mut filled = 0;
        let mut reader = match self.log.paused_gzip.take() {
            Some(PausedGzip { decoder, unused }) => {
                filled = unused.len();
                grow_to(input, filled);
                input[..filled].copy_from_slice(&unused);
                decoder
            }
            None => file.read_from(self.log.offset)?,
        };

        loop {
            grow_to(input, filled + READ_BYTES);
            let count = reader.read(&mut input[filled..filled + READ_BYTES])?;
            // These bytes may have been written after a truncation. The next turn deals with that.
            if may_be_truncated && !self.log.verify_and_extend_fingerprint() {
                return Ok(ReadStop::BeforeEnd);
            }
            filled += count;

            let has_reached_size = !is_gz && self.log.offset + filled as u64 >= extent.size;
            let is_at_end = count == 0 || has_reached_size;
            let end = if is_at_end { extent.end } else { FileEnd::Open };
            let used = self.split(&input[..filled], &mut buffers.unescaped, end);
            self.log.offset += used as u64;
            input.copy_within(used..filled, 0);
            filled -= used;

            if is_at_end {
                return Ok(ReadStop::AtEnd);
            }
            // A paused gzip keeps what it has not used, so it is not paused inside a long line.
            if self.log.offset >= extent.stop_at && filled <= KEPT_BYTES {
                if is_gz {
                    self.log.paused_gzip = Some(PausedGzip {
                        decoder: reader,
                        unused: input[..filled].to_vec(),
                    });
                }
                return Ok(ReadStop::BeforeEnd);
            }
        }
    }

    fn longest_frame(&self) -> usize {
        self.sink.longest_line() + FRAME_BYTES
    }
}

fn grow_to(buffer: &mut Vec<u8>, length: usize) {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
}
