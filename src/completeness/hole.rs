//! An interval from which records may be missing, and the reasons that there can be for one.
//!
//! A hole starts out as bad as it can be: it affects any table, and is never tolerated. The code
//! that finds one narrows it only as far as there is evidence.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::question::Tolerance;
use crate::clock::Window;
use crate::display::printable;
use crate::provenance::{GapReason, Tally};

/// The node of a hole that is no single node's.
pub const EVERY_NODE: &str = "every node";

/// The end of a hole that is still going on.
pub(super) const ONGOING: Timestamp = Timestamp::MAX;

/// Why records may be missing. It is displayed under the name that it has in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoleReason {
    /// An agent stopped cleanly, and one started again.
    Restart,
    /// An agent started, and the one before it had not reported a stop.
    Crash,
    /// There was a restart or a crash, in which some pod came and went.
    MissedPod,
    /// A report was sealed after its deadline.
    MissedHeartbeat,
    /// The agent's process was frozen, or its disk was.
    Stalled,
    /// The agent paused, since its spool had no room.
    SpoolFull,
    /// An agent stopped while containers ran, and none followed.
    StoppedWithOpenSources,
    /// A node that was expected stopped its agent, and none followed.
    Stopped,
    /// An agent's reports ended with no stop, and none followed.
    NoStopManifest,
    /// A running agent has not caught up with a source.
    Behind,
    /// A running agent can't list or open a source.
    UnreadableSource,
    /// The next report is not due yet.
    NotYetReported,
    /// The period starts in the future, or after its own end.
    NoSuchPeriod,
    /// The node's clock was wrong, so its reports vouch for no time.
    WrongClock,
    /// The period starts before the first report of the archive, or of a node that was expected.
    BeforeFirstManifest,
    /// Every agent had stopped, and a new one started later.
    BetweenChains,
    /// Every agent has stopped, or the archive has only imports and the last of them is over.
    AfterLastManifest,
    /// No agent has ever reported, in the archive or on a node that was expected.
    NoChain,
    /// The policy in force did not bind the table.
    NotCollected,
    /// The reports on this time have expired.
    ManifestsExpired,
    /// The last manifest of a chain names rows that are not stored.
    UnfinishedUpload,
    /// A maintainer has acknowledged that rows or manifests are gone.
    AcknowledgedLoss,
    /// Lines that may have been records gave no row.
    Rejected,
    /// A writer recorded a gap.
    #[serde(untagged)]
    #[strum(transparent)]
    Recorded(GapReason),
}

/// A gap, a silence or a run of rejections. Holes sort by node, and then by start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Hole {
    /// The node's name, or [`EVERY_NODE`].
    pub node: String,
    /// Its start. This is `None` if nothing earlier is known.
    pub from: Option<Timestamp>,
    /// Its end. While it goes on this is `Timestamp::MAX`, until a question gives it an end.
    pub to: Timestamp,
    /// Why records may be missing.
    pub reason: HoleReason,
    /// This is true only for a short silence in which nothing is known to have gone unread.
    pub tolerated: bool,
    /// The sources that it is known to concern. It may concern others too.
    pub sources: BTreeSet<String>,
    /// The tables that it affects. If there are none, it may affect any.
    pub tables: BTreeSet<String>,
    /// For a run of rejections, how many lines were rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    /// For a restart or a crash, whether the node fails to show that no log came and went in it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_hide_logs: bool,
    /// Whether it can be tolerated if it is short enough.
    #[serde(skip)]
    pub(super) is_tolerable: bool,
}

impl Hole {
    /// A hole that may affect any source and table, and is never tolerated.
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
            may_hide_logs: false,
            is_tolerable: false,
        }
    }

    /// Lets it pass if it is short enough.
    pub(super) fn tolerable(self) -> Self {
        self.tolerable_if(true)
    }

    /// Sets whether it passes if it is short enough.
    pub(super) fn tolerable_if(mut self, is_tolerable: bool) -> Self {
        self.is_tolerable = is_tolerable;
        self
    }

    /// Narrows it to one table.
    pub(super) fn of_table(mut self, table: &str) -> Self {
        self.tables = BTreeSet::from([table.to_owned()]);
        self
    }

    /// Narrows it to one source, and the tables that are bound to that.
    pub(super) fn of_source(mut self, tally: &Tally) -> Self {
        self.sources = BTreeSet::from([tally.origin.to_string()]);
        self.tables = tally.tables.iter().cloned().collect();
        self
    }

    /// Decides whether it is tolerated. One whose start is unknown never is.
    pub(super) fn apply_tolerance(&mut self, tolerance: Tolerance) {
        let length = self.from.map(|from| self.to.duration_since(from));
        let is_short = length.is_some_and(|length| length <= tolerance.longest());
        let is_accepted = !self.may_hide_logs || matches!(tolerance, Tolerance::UpTo(_));
        self.tolerated = self.is_tolerable && is_short && is_accepted;
    }

    /// Whether it shares a moment with the window, the ends of both included.
    pub fn overlaps(&self, window: Window) -> bool {
        window.overlaps(self.from, self.to)
    }

    /// Whether it ends just as the window starts, or starts just as it ends. Such a silence does
    /// not count: an agent was still reading at its first moment, and again at its last.
    pub(super) fn only_borders_on(&self, window: Window) -> bool {
        let ends_at_its_start = window.from == Some(self.to);
        let starts_at_its_end = self.from.is_some() && self.from == window.to;
        ends_at_its_start || starts_at_its_end
    }

    /// Whether it may have cost this table a record.
    pub fn affects(&self, table: &str) -> bool {
        self.tables.is_empty() || self.tables.contains(table)
    }

    /// Its sources, or failing those its tables, for a person to read.
    fn describe_subject(&self) -> String {
        let names = if self.sources.is_empty() {
            &self.tables
        } else {
            &self.sources
        };
        if names.is_empty() {
            return "any source".to_owned();
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        names.join(", ")
    }
}

impl fmt::Display for Hole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.lines {
            Some(1) => "1 line".to_owned(),
            Some(lines) => format!("{lines} lines"),
            None if self.may_hide_logs => {
                format!("{}, in which logs may have come and gone,", self.reason)
            }
            None => self.reason.to_string(),
        };
        let from = match self.from {
            Some(from) => format!("{from:.3}"),
            None => "an unknown time".to_owned(),
        };
        let Self { to, node, .. } = self;
        let subject = self.describe_subject();

        let text = format!("{what} from {from} to {to:.3} on {node}: {subject}");
        f.write_str(&printable(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::testing::{TABLE, at, pod};

    fn restart(from: Option<i64>, to: i64) -> Hole {
        Hole::new("node", HoleReason::Restart, from.map(at), at(to))
    }

    fn is_tolerated(mut hole: Hole) -> bool {
        hole.apply_tolerance(Tolerance::Default);
        hole.tolerated
    }

    #[test]
    fn only_a_tolerable_hole_that_is_known_to_be_short_is_tolerated() {
        assert!(is_tolerated(restart(Some(0), 30).tolerable()));
        assert!(!is_tolerated(restart(Some(0), 31).tolerable()));
        assert!(!is_tolerated(restart(None, 1).tolerable()));
        assert!(!is_tolerated(restart(Some(0), 1)));
    }

    #[test]
    fn a_restart_that_may_hide_logs_is_tolerated_only_on_request() {
        let mut hole = restart(Some(0), 3).tolerable();
        hole.may_hide_logs = true;
        assert!(!is_tolerated(hole.clone()));

        hole.apply_tolerance(Tolerance::UpTo(jiff::SignedDuration::from_secs(3)));
        assert!(hole.tolerated);
    }

    #[test]
    fn a_hole_affects_every_table_until_it_is_narrowed() {
        assert!(restart(None, 1).affects("another"));

        let narrowed = restart(None, 1).of_source(&pod("a"));
        assert!(narrowed.affects(TABLE));
        assert!(!narrowed.affects("another"));
    }

    #[test]
    fn an_unknown_start_does_not_border_on_an_open_end() {
        assert!(!restart(None, 1).only_borders_on(Window::default()));
    }

    #[test]
    fn a_reason_is_displayed_as_it_is_in_json() {
        for reason in [
            HoleReason::StoppedWithOpenSources,
            HoleReason::Recorded(GapReason::NulRun),
        ] {
            assert_eq!(serde_json::json!(reason), reason.to_string());
        }
    }
}
