//! What the tailer feeds: a sink for lines and gaps.
//!
//! The tailer knows nothing of schemas or rows. Most lines are noise, so it first asks the sink's
//! [`NoiseFilter`], which can rule out a line or a long stretch of lines without parsing them. It
//! counts those itself, and pushes every other line to the [`LineSink`].

use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use crate::provenance::{Gap, GapReason, LogId, Place, Tally};

/// Tells cheaply which lines are surely noise.
///
/// The `wants` methods may say yes to noise. They must say yes to every record, and to every line
/// that is longer than [`Self::longest_line`].
pub trait NoiseFilter {
    /// Stands for the schemas that one stream is bound to.
    type Selection: Copy + PartialEq;
    /// The state of a search through one buffer for one selection, so that no byte is searched
    /// twice. The places that it is asked about never go backwards.
    type Search: Default;

    /// Prepares to look for records of these schemas. Equal names give equal selections.
    fn select_schemas(&mut self, names: &[String]) -> Self::Selection;

    /// The length in bytes of the longest line that the sink takes.
    fn longest_line(&self) -> usize;

    /// A line of `buffer` that lies wholly between `from` and the result is surely noise, unless
    /// it is too long. The result may be past the buffer's end.
    fn end_of_noise(
        &self,
        selection: Self::Selection,
        search: &mut Self::Search,
        buffer: &[u8],
        from: usize,
    ) -> usize;

    /// Whether the line at `line` in `buffer` may be a record.
    fn wants_line_in(
        &self,
        selection: Self::Selection,
        search: &mut Self::Search,
        buffer: &[u8],
        line: Range<usize>,
    ) -> bool;

    /// Whether a line that is in no buffer with others may be a record.
    fn wants_line(&self, selection: Self::Selection, line: &[u8]) -> bool;

    /// Whether a line that may still be inside a JSON string may be a record.
    fn wants_quoted_line(&self, selection: Self::Selection, quoted: &[u8]) -> bool;
}

/// Takes the lines that may be records, and the gaps. Each reading thread has a sink of its own.
pub trait LineSink: NoiseFilter {
    /// Takes a whole line, and counts it in `tally`.
    fn push_line(
        &mut self,
        selection: Self::Selection,
        line: &[u8],
        place: Place<'_>,
        tally: &mut Tally,
    );

    /// Takes the place of a line that can't be handed over, and counts it in `tally`.
    fn push_defect(&mut self, defect: LineDefect, place: Place<'_>, tally: &mut Tally);

    /// Takes a gap. `offset` is how far `log` had been read.
    fn push_gap(&mut self, log: &Arc<LogId>, offset: u64, gap: &Gap);

    /// Whether a line that has no newline yet is whole, so that no further byte could add to it.
    fn is_whole_record(&self, line: &[u8]) -> bool;

    /// The memory that the sink holds for what was pushed. Reading stops when this is too much.
    fn buffered_bytes(&self) -> usize;
}

/// Why a line that may be a record can't be handed to the sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineDefect {
    /// It is longer than [`NoiseFilter::longest_line`].
    TooLong,
    /// It is in a container's log, and lacks the runtime's wrapping.
    Unframed,
}

/// A byte of a log.
#[derive(Clone, Copy)]
pub(super) struct LogOffset<'a> {
    pub log_id: &'a str,
    pub offset: u64,
}

/// Records a gap from the last line read until `to`, in both the sink and the tally. `at` is
/// `None` for a gap that belongs to no one log.
pub(super) fn record_gap(
    sink: &mut impl LineSink,
    tally: &mut Tally,
    at: Option<LogOffset<'_>>,
    reason: GapReason,
    to: Timestamp,
) {
    tracing::warn!(
        source = %tally.origin,
        %reason,
        "records may have been missed; recording a gap"
    );

    // Clocks differ, so the last line read may be later than `to`.
    let gap = Gap {
        reason,
        from: tally.read_to.map(|read_to| read_to.min(to)),
        to: tally.read_to.map_or(to, |read_to| read_to.max(to)),
    };
    let log = Arc::new(LogId {
        origin: tally.origin.clone(),
        file: at.map(|at| at.log_id.to_owned()),
    });
    sink.push_gap(&log, at.map_or(0, |at| at.offset), &gap);
    tally.gaps.push(gap);
}
