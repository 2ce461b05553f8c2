//! The model's own account of what each source printed, and of which lines the agent may have had no chance to keep.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

/// The source that is a followed file. Every other is named after its pod.
pub const FILE: &str = "file";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A refund. Its number is the line's place in the account.
    Record,
    Malformed,
    Noise,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Its last chunk has not been printed.
    Unfinished,
    Printed,
    /// Its file may be gone, and only the running agent holds it open.
    AtRisk,
    /// Its file may have gone while no agent held it. Only such a line may be lost.
    Exposed,
    /// The agent has been at rest since it was printed.
    Committed,
}

pub struct Line {
    pub source: String,
    pub kind: Kind,
    /// Of its first and last chunk.
    pub times: (Timestamp, Timestamp),
    pub fate: Fate,
    is_finished: bool,
}

#[derive(Default)]
pub struct Account {
    pub lines: Vec<Line>,
    /// By source, the last time at which the agent had reason to think that it may have missed something.
    pub doubts: BTreeMap<String, Timestamp>,
    /// The same, for what becomes a reason if the agent ends before it is next at rest.
    pending_doubts: BTreeMap<String, Timestamp>,
    /// Pods that may have come and gone with no agent to see them, while another pod's folder came or went too. The
    /// node is then just as it would be without them.
    pub traceless_pods: BTreeSet<String>,
    /// The pods whose folders were made, and those whose folders were deleted, since the agent was last at rest.
    pub made_pods: BTreeSet<String>,
    pub deleted_pods: BTreeSet<String>,
    has_exited_since_rest: bool,
}

impl Account {
    /// Returns the line's number.
    pub fn begin(&mut self, source: &str, kind: Kind, time: Timestamp) -> usize {
        let line = Line {
            source: source.to_owned(),
            kind,
            times: (time, time),
            fate: Fate::Unfinished,
            is_finished: false,
        };
        self.lines.push(line);
        self.lines.len() - 1
    }

    pub fn finish(&mut self, number: usize, time: Timestamp) {
        let line = &mut self.lines[number];
        line.times.1 = time;
        line.is_finished = true;
        if line.fate == Fate::Unfinished {
            line.fate = Fate::Printed;
        }
    }

    /// A file of the source is deleted. `is_held` says whether a running agent has all of its files open.
    pub fn note_deletion(&mut self, source: &str, is_held: bool, time: Timestamp) {
        for line in self.lines.iter_mut().filter(|line| line.source == source) {
            if !matches!(line.fate, Fate::Committed | Fate::Exposed) {
                line.fate = if is_held { Fate::AtRisk } else { Fate::Exposed };
            }
        }
        self.note_doubt(source, is_held, time);
    }

    /// Nothing is deleted, but the agent may be unable to tell.
    pub fn note_doubt(&mut self, source: &str, is_held: bool, time: Timestamp) {
        let doubts = if is_held {
            &mut self.pending_doubts
        } else {
            &mut self.doubts
        };
        doubts.insert(source.to_owned(), time);
    }

    /// The agent has read and committed everything. The start of an unfinished line is kept only as a position.
    pub fn note_rest(&mut self, is_bound: impl Fn(&str) -> bool) {
        for line in self
            .lines
            .iter_mut()
            .filter(|line| line.is_finished && is_bound(&line.source))
        {
            if line.fate != Fate::Exposed {
                line.fate = Fate::Committed;
            }
        }
        let made = std::mem::take(&mut self.made_pods);
        let deleted = std::mem::take(&mut self.deleted_pods);
        if std::mem::take(&mut self.has_exited_since_rest) && made.union(&deleted).count() > 1 {
            self.traceless_pods
                .extend(made.intersection(&deleted).cloned());
        }

        let lines = &self.lines;
        self.pending_doubts.retain(|source, _| {
            lines
                .iter()
                .any(|line| line.source == *source && line.fate == Fate::AtRisk)
        });
    }

    /// The agent's descriptors are closed.
    pub fn note_exit(&mut self) {
        self.has_exited_since_rest = true;
        for line in self
            .lines
            .iter_mut()
            .filter(|line| line.fate == Fate::AtRisk)
        {
            line.fate = Fate::Exposed;
        }
        for (source, time) in std::mem::take(&mut self.pending_doubts) {
            let last = self.doubts.entry(source).or_insert(time);
            *last = time.max(*last);
        }
    }
}
