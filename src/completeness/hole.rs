//! An interval from which records may be missing.

use std::collections::BTreeSet;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::clock::Window;
use crate::provenance::{GapReason, Tally};

/// The node of a hole that is no single node's.
pub const EVERY_NODE: &str = "every node";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HoleReason {
    /// Between a clean stop and the next start.
    Restart,
    /// Between an agent's last report and the next start, with no stop.
    Crash,
    /// Either of those, in which some pod came and went.
    MissedPod,
    MissedHeartbeat,
    Stalled,
    SpoolFull,
    /// An agent stopped while containers ran, and none followed.
    StoppedWithOpenSources,
    /// A node that was expected stopped its agent, and none followed.
    Stopped,
    NoStopManifest,
    /// A running agent has not caught up with a source.
    Behind,
    UnreadableSource,
    /// The next report is not due yet.
    NotYetReported,
    /// The period starts in the future, or after its own end.
    NoSuchPeriod,
    WrongClock,
    BeforeFirstManifest,
    BetweenChains,
    AfterLastManifest,
    NoChain,
    /// The policy in force did not bind the table.
    NotCollected,
    ManifestsExpired,
    UnfinishedUpload,
    AcknowledgedLoss,
    Rejected,
    /// A gap that a writer recorded.
    #[serde(untagged)]
    Recorded(GapReason),
}

impl fmt::Display for HoleReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A gap, a silence or a run of rejections.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Hole {
    pub node: String,
    /// `None` when nothing earlier is known.
    pub from: Option<Timestamp>,
    /// `Timestamp::MAX` while it goes on, until a question gives it an end.
    pub to: Timestamp,
    pub reason: HoleReason,
    /// True only for a short silence in which nothing is known to have gone unread.
    pub tolerated: bool,
    pub sources: BTreeSet<String>,
    /// Empty when any may be affected.
    pub tables: BTreeSet<String>,
    /// How many lines were rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    /// Whether it is tolerated if it is short enough.
    #[serde(skip)]
    pub(super) is_tolerable: bool,
}

impl Hole {
    /// For any source and table, and never tolerated.
    pub(super) fn new(
        node: &str,
        reason: HoleReason,
        from: Option<Timestamp>,
        to: Timestamp,
    ) -> Self {
        Self {
            node: node.to_owned(),
            from,
            to,
            reason,
            tolerated: false,
            sources: BTreeSet::new(),
            tables: BTreeSet::new(),
            lines: None,
            is_tolerable: false,
        }
    }

    pub(super) fn tolerable_if(self, is_tolerable: bool) -> Self {
        Self {
            is_tolerable,
            ..self
        }
    }

    pub(super) fn of_table(self, table: &str) -> Self {
        Self {
            tables: BTreeSet::from([table.to_owned()]),
            ..self
        }
    }

    /// Narrows it to one source and the tables that are bound to that.
    pub(super) fn of_source(self, tally: &Tally) -> Self {
        let sources = BTreeSet::from([tally.origin.to_string()]);
        Self {
            sources,
            tables: tally.tables.iter().cloned().collect(),
            ..self
        }
    }

    pub fn overlaps(&self, window: Window) -> bool {
        window.overlaps(self.from, self.to)
    }

    /// An agent was still reading at the first moment of a silence, and again at its last.
    pub(super) fn only_borders_on(&self, window: Window) -> bool {
        Some(self.to) == window.from || (self.from.is_some() && self.from == window.to)
    }

    pub fn affects(&self, table: &str) -> bool {
        self.tables.is_empty() || self.tables.contains(table)
    }

    pub(super) fn is_within(&self, length: SignedDuration) -> bool {
        self.from
            .is_some_and(|from| self.to.duration_since(from) <= length)
    }
}

impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.lines {
            Some(1) => "1 line".to_owned(),
            Some(lines) => format!("{lines} lines"),
            None => self.reason.to_string(),
        };
        let from = self
            .from
            .map_or("an unknown time".to_owned(), |from| format!("{from:.3}"));
        let names = if self.sources.is_empty() {
            &self.tables
        } else {
            &self.sources
        };
        let names = if names.is_empty() {
            "any source".to_owned()
        } else {
            Vec::from_iter(names.clone()).join(", ")
        };
        let text = format!(
            "{what} from {from} to {:.3} on {}: {names}",
            self.to, self.node
        );
        f.write_str(&crate::display::printable(&text))
    }
}
