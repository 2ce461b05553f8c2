//! The answer of the `coverage` command: when each node was watched, and what was read on it.
//!
//! It comes from the signed reports alone, and opens no Parquet file. `completeness` gives the
//! verdict and the holes. This module adds the counts, by source and by table.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::catalog::Catalog;
use crate::clock::Window;
use crate::completeness::{
    Completeness, CompletenessVerdict, EVERY_NODE, Hole, Question, Scope, Tolerance,
};
use crate::format::manifest::{Report, TimeRange};
use crate::provenance::{Origin, Tally};

/// What `coverage` is asked.
#[derive(Clone)]
pub struct CoverageOptions {
    /// The period to judge. An open end stands for the archive's own.
    pub window: Window,
    /// The tables to judge. If there are none, it is whichever the policies bound at each time.
    pub tables: Vec<String>,
    /// Which silences pass. Those are listed all the same.
    pub tolerate: Tolerance,
    /// A source that has logged for longer than this with no record is flagged as quiet.
    pub quiet_after: Option<SignedDuration>,
    /// The nodes that must have been watched.
    pub expected_nodes: Vec<String>,
}

impl Default for CoverageOptions {
    fn default() -> Self {
        Self {
            window: Window::default(),
            tables: Vec::new(),
            tolerate: Tolerance::Default,
            quiet_after: None,
            expected_nodes: Vec::new(),
        }
    }
}

impl CoverageOptions {
    fn question(&self) -> Question {
        let scope = |table| Scope {
            table,
            window: self.window,
        };
        let mut scopes = Vec::new();
        for table in &self.tables {
            scopes.push(scope(Some(table.clone())));
        }
        if scopes.is_empty() {
            scopes.push(scope(None));
        }

        Question {
            scopes,
            tolerate: self.tolerate,
            expected_nodes: self.expected_nodes.clone(),
        }
    }
}

/// Whether a period is covered, and the evidence. Its counts are of whole reports, so they can take
/// in some time just outside the period.
#[derive(Serialize)]
pub struct Coverage {
    /// Whether the period is covered.
    pub ok: bool,
    /// The start of the period, which is never after its end.
    pub from: Timestamp,
    /// The end of the period.
    pub to: Timestamp,
    /// Reports up to this time may have expired.
    pub expired_through: Option<Timestamp>,
    /// Each node that has a report or a silence in the period, sorted by name.
    pub nodes: Vec<NodeCoverage>,
    /// By name, each table that a source was bound to, or that has had rows expire.
    pub tables: BTreeMap<String, TableCoverage>,
    /// The holes, and all else that the verdict rests on.
    #[serde(flatten)]
    pub completeness: Completeness,
}

/// What was read on one node.
#[derive(Serialize)]
pub struct NodeCoverage {
    /// The node's name.
    pub node: String,
    /// The parts of the period in which an agent was reading.
    pub watched: Vec<TimeRange>,
    /// The sources that its reports name.
    pub sources: Vec<SourceCoverage>,
}

/// What was read from one source.
#[derive(Serialize)]
pub struct SourceCoverage {
    /// The source's name, for a person to read.
    pub source: String,
    /// The start of the first report that names it.
    pub from: Timestamp,
    /// The end of the last report that names it.
    pub to: Timestamp,
    /// Whether it still logs, but no audit records.
    pub quiet: bool,
    /// The sum of its tallies, without their byte ranges.
    #[serde(flatten)]
    pub tally: Tally,
}

/// What was admitted to one table.
#[derive(Default, Serialize)]
pub struct TableCoverage {
    /// How many rows were admitted.
    pub admitted: u64,
    /// How many of those are partial.
    pub withheld: u64,
    /// Rows up to this time may have expired.
    pub expired_through: Option<Timestamp>,
}

impl Coverage {
    /// Judges a period, and sums up the reports on it.
    pub fn of(catalog: &Catalog, options: &CoverageOptions) -> Self {
        let window = options.window;
        let completeness = Completeness::of(catalog, &options.question());
        let expired_through = catalog.ledger.reports_expired_through(window);
        let period = close_window(window, completeness.period, expired_through, catalog.now);

        let nodes = summarise_nodes(&catalog.reports, &completeness, options, period);
        let tables = summarise_tables(catalog, &nodes, window);
        Self {
            ok: completeness.verdict() == CompletenessVerdict::Whole,
            from: period.start(),
            to: period.end(),
            expired_through,
            nodes,
            tables,
            completeness,
        }
    }
}

/// The period that a window stands for. An open end is taken from the `archive`'s own period, less
/// what has expired, and never crosses the other end.
fn close_window(
    window: Window,
    archive: Option<TimeRange>,
    expired_through: Option<Timestamp>,
    now: Timestamp,
) -> TimeRange {
    // `None` is less than any time, so this is the later of those that are known.
    let earliest_kept = archive.map(TimeRange::start).max(expired_through);
    let from = window.from.or(earliest_kept);

    let archive_end = archive.map_or(now, TimeRange::end);
    let to = match window.to {
        Some(to) => to,
        None => from.map_or(archive_end, |from| from.max(archive_end)),
    };
    TimeRange(from.map_or(to, |from| from.min(to)), to)
}

/// What there is to say of one node in the period.
#[derive(Default)]
struct NodeEvidence<'a> {
    reports: Vec<&'a Report>,
    /// They are in order of their start.
    silences: Vec<&'a Hole>,
}

fn summarise_nodes(
    reports: &[Report],
    completeness: &Completeness,
    options: &CoverageOptions,
    period: TimeRange,
) -> Vec<NodeCoverage> {
    let mut by_node = BTreeMap::<&str, NodeEvidence<'_>>::new();
    for report in reports {
        if options.window.overlaps(Some(report.since), report.sealed) {
            let evidence = by_node.entry(&report.node).or_default();
            evidence.reports.push(report);
        }
    }
    for silence in &completeness.silences {
        if silence.node != EVERY_NODE {
            let evidence = by_node.entry(&silence.node).or_default();
            evidence.silences.push(silence);
        }
    }

    let mut nodes = Vec::new();
    for (
        node,
        NodeEvidence {
            mut reports,
            silences,
        },
    ) in by_node
    {
        let mut watched = Vec::new();
        for reported in completeness.reported.get(node).into_iter().flatten() {
            let silent = silences.iter().map(|silence| (silence.from, silence.to));
            watched.extend(without_silences(reported.intersection(period), silent));
        }

        reports.sort_by_key(|report| (report.since, report.sealed));
        nodes.push(NodeCoverage {
            node: node.to_owned(),
            watched,
            sources: summarise_sources(&reports, options.quiet_after),
        });
    }
    nodes
}

/// The parts of a range that are in no silence. Each silence is its start, if known, and its end,
/// and they are in order of their start.
fn without_silences(
    TimeRange(mut start, end): TimeRange,
    silences: impl IntoIterator<Item = (Option<Timestamp>, Timestamp)>,
) -> Vec<TimeRange> {
    let mut parts = Vec::new();
    for (from, to) in silences {
        if let Some(from) = from {
            parts.push(TimeRange(start, from.min(end)));
        }
        start = start.max(to);
    }
    parts.push(TimeRange(start, end));

    parts.retain(|part| part.has_length());
    parts
}

/// Adds up each source's tallies. `reports` are in order of time.
fn summarise_sources(
    reports: &[&Report],
    quiet_after: Option<SignedDuration>,
) -> Vec<SourceCoverage> {
    let mut sources = BTreeMap::<&Origin, SourceCoverage>::new();
    for report in reports {
        for tally in &report.sources {
            let source = sources
                .entry(&tally.origin)
                .or_insert_with(|| SourceCoverage::new(&tally.origin, report));
            source.add(report, tally);
        }
    }

    if let Some(quiet_after) = quiet_after {
        for source in sources.values_mut() {
            source.quiet = source.has_logged_without_records_for(quiet_after);
        }
    }
    sources.into_values().collect()
}

impl SourceCoverage {
    /// A source with nothing counted yet, which `report` is the first to name.
    fn new(origin: &Origin, report: &Report) -> Self {
        Self {
            source: origin.to_string(),
            from: report.since,
            to: report.sealed,
            quiet: false,
            tally: Tally::new(origin.clone(), Vec::new()),
        }
    }

    fn add(&mut self, report: &Report, tally: &Tally) {
        self.to = self.to.max(report.sealed);
        self.tally.absorb(tally);
        self.tally.ranges.clear();
    }

    /// Whether it is open, and its last line came over `duration` after its last record. If it
    /// never had a record, that is counted from its first report.
    fn has_logged_without_records_for(&self, duration: SignedDuration) -> bool {
        let tally = &self.tally;
        let Some(last_line) = tally.read_to else {
            return false;
        };
        let last_record = tally.last_row.unwrap_or(self.from);
        tally.open && tally.lines > 0 && last_line.duration_since(last_record) > duration
    }
}

fn summarise_tables(
    catalog: &Catalog,
    nodes: &[NodeCoverage],
    window: Window,
) -> BTreeMap<String, TableCoverage> {
    let mut tables = BTreeMap::<String, TableCoverage>::new();
    for source in nodes.iter().flat_map(|node| &node.sources) {
        for name in &source.tally.tables {
            let table = tables.entry(name.clone()).or_default();
            table.admitted += source.tally.admitted.get(name).unwrap_or(&0);
            table.withheld += source.tally.withheld.get(name).unwrap_or(&0);
        }
    }

    // A table whose rows have expired is listed even if no report that is left names it.
    for recorded in &catalog.ledger.expiries {
        for name in recorded.expiry.tables.keys() {
            tables.entry(name.clone()).or_default();
        }
    }
    for (name, table) in &mut tables {
        table.expired_through = catalog.ledger.rows_expired_through(name, window);
    }
    tables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::manifest::ManifestKind::Data;
    use crate::format::manifest::testing::{at, pod, range, report, with_source};

    #[test]
    fn an_open_end_is_the_archives_and_never_crosses_the_other() {
        let close = |from: Option<i64>, to: Option<i64>, expired_through: Option<i64>| {
            let window = Window {
                from: from.map(at),
                to: to.map(at),
            };
            close_window(
                window,
                Some(range(0, 100)),
                expired_through.map(at),
                at(130),
            )
        };

        assert_eq!(close(None, None, None), range(0, 100));
        assert_eq!(close(None, None, Some(40)), range(40, 100));
        assert_eq!(close(Some(-5), Some(200), Some(40)), range(-5, 200));
        assert_eq!(close(Some(120), None, None), range(120, 120));
        assert_eq!(close(None, Some(-5), None), range(-5, -5));
    }

    #[test]
    fn an_empty_archive_has_only_the_present() {
        let period = close_window(Window::default(), None, None, at(7));

        assert_eq!(period, range(7, 7));
    }

    #[test]
    fn watched_time_leaves_out_every_silence() {
        let silences = [
            (None, at(10)),
            (Some(at(30)), at(60)),
            (Some(at(40)), at(50)),
            (Some(at(120)), at(130)),
        ];

        let watched = without_silences(range(0, 100), silences);

        assert_eq!(watched, [range(10, 30), range(60, 100)]);
    }

    #[test]
    fn a_source_is_quiet_if_it_is_open_and_logs_only_noise_for_too_long() {
        let is_quiet = |change: fn(&mut Tally)| {
            let mut tally = pod("a");
            tally.add_noise(5);
            tally.read_to = Some(at(61));
            change(&mut tally);
            let report = with_source(report(Data, 0, 100), tally);
            summarise_sources(&[&report], Some(SignedDuration::from_mins(1)))[0].quiet
        };

        assert!(is_quiet(|_| {}));
        assert!(!is_quiet(|tally| tally.last_row = Some(at(1))));
        assert!(!is_quiet(|tally| tally.open = false));
        assert!(!is_quiet(|tally| tally.lines = 0));
    }
}
