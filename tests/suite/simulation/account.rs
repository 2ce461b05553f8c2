//! The model's own account of what each source printed, and of which lines the agent may have had
//! no chance to keep.
//!
//! The agent is "at rest" when it has read and committed everything that there is.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// The source that is a followed file. Every other is named after its pod.
pub const FILE: &str = "file";

/// What the agent should make of a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    /// A refund. Its number is the line's place in the account.
    Record,
    /// A record that is not valid JSON, and so a rejection.
    Malformed,
    Noise,
}

/// How sure it is that the agent could keep a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineSafety {
    /// Its last chunk has not been printed.
    Unfinished,
    /// It is whole, in a file that is still there.
    Printed,
    /// Its file may be gone, and only the running agent holds it open.
    AtRisk,
    /// Its file may have gone while no agent held it. Only such a line may be lost.
    Exposed,
    /// The agent has been at rest since it was printed.
    Committed,
}

/// A line that a source has begun to print.
pub struct PrintedLine {
    pub source: String,
    pub kind: LineKind,
    /// No later than its first chunk.
    pub began: Timestamp,
    /// The time of its last chunk, once it has one.
    pub ended: Timestamp,
    pub safety: LineSafety,
    /// A deletion changes `safety` even in the middle of a line, so this is kept apart from it.
    is_finished: bool,
}

/// Everything that the oracle knows beside the archive.
#[derive(Default)]
pub struct Account {
    /// Every line, by its number.
    pub lines: Vec<PrintedLine>,
    /// By source, the last time at which the agent had reason to think that it may have missed
    /// something.
    pub doubts: BTreeMap<String, Timestamp>,
    /// The same, for what becomes a reason if the agent ends before it is next at rest.
    pending_doubts: BTreeMap<String, Timestamp>,
}

impl Account {
    /// How many of the lines are records.
    pub fn records(&self) -> usize {
        let is_record = |line: &&PrintedLine| line.kind == LineKind::Record;
        self.lines.iter().filter(is_record).count()
    }

    /// Notes that a source begins a line, and returns the line's number.
    pub fn begin(&mut self, source: &str, kind: LineKind, time: Timestamp) -> usize {
        self.lines.push(PrintedLine {
            source: source.to_owned(),
            kind,
            began: time,
            ended: time,
            safety: LineSafety::Unfinished,
            is_finished: false,
        });
        self.lines.len() - 1
    }

    /// Notes that a line's last chunk has been printed.
    pub fn finish(&mut self, number: usize, time: Timestamp) {
        let line = &mut self.lines[number];
        line.ended = time;
        line.is_finished = true;
        if line.safety == LineSafety::Unfinished {
            line.safety = LineSafety::Printed;
        }
    }

    /// Notes that a file of the source is deleted. `is_held` says whether a running agent has all
    /// of its files open.
    pub fn note_deletion(&mut self, source: &str, is_held: bool, time: Timestamp) {
        let safety = if is_held {
            LineSafety::AtRisk
        } else {
            LineSafety::Exposed
        };
        for line in &mut self.lines {
            let is_decided = matches!(line.safety, LineSafety::Committed | LineSafety::Exposed);
            if line.source == source && !is_decided {
                line.safety = safety;
            }
        }

        self.note_doubt(source, is_held, time);
    }

    /// Notes that the agent may be unable to tell whether a file of the source was deleted.
    pub fn note_doubt(&mut self, source: &str, is_held: bool, time: Timestamp) {
        if is_held {
            self.pending_doubts.insert(source.to_owned(), time);
        } else {
            self.doubts.insert(source.to_owned(), time);
        }
    }

    /// Notes that the agent is at rest. The start of an unfinished line is kept only as a position,
    /// so that line is no safer than it was.
    pub fn note_rest(&mut self, is_file_bound: bool) {
        for line in &mut self.lines {
            let is_bound = line.source != FILE || is_file_bound;
            if line.is_finished && is_bound && line.safety != LineSafety::Exposed {
                line.safety = LineSafety::Committed;
            }
        }

        self.pending_doubts.retain(|source, _| {
            let mut lines = self.lines.iter();
            lines.any(|line| line.source == *source && line.safety == LineSafety::AtRisk)
        });
    }

    /// Notes that the agent has ended, which closes its descriptors.
    pub fn note_exit(&mut self) {
        for line in &mut self.lines {
            if line.safety == LineSafety::AtRisk {
                line.safety = LineSafety::Exposed;
            }
        }

        for (source, time) in std::mem::take(&mut self.pending_doubts) {
            let last = self.doubts.entry(source).or_insert(time);
            *last = time.max(*last);
        }
    }
}
