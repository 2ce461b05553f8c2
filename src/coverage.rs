//! When each node was listening and what it heard, from the signed reports alone. `completeness` gives the verdict.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::catalog::Catalog;
use crate::clock::Window;
use crate::completeness::{
    Completeness, DEFAULT_TOLERANCE, EVERY_NODE, Hole, Question, Scope, Verdict,
};
use crate::format::manifest::{Report, TimeRange};
use crate::provenance::{Origin, Tally};

#[derive(Clone)]
pub struct CoverageOptions {
    pub window: Window,
    /// Empty for whichever tables the policies bound at each time.
    pub tables: Vec<String>,
    /// A silence up to this long is listed, and passes.
    pub tolerate: SignedDuration,
    /// A source that has logged for this long with no record is flagged.
    pub quiet_after: Option<SignedDuration>,
    pub expected_nodes: Vec<String>,
}

impl Default for CoverageOptions {
    fn default() -> Self {
        Self {
            window: Window::default(),
            tables: Vec::new(),
            tolerate: DEFAULT_TOLERANCE,
            quiet_after: None,
            expected_nodes: Vec::new(),
        }
    }
}

#[derive(Serialize)]
pub struct Coverage {
    pub ok: bool,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Reports up to this time may have expired.
    pub expired_through: Option<Timestamp>,
    pub nodes: Vec<Node>,
    pub tables: BTreeMap<String, Table>,
    #[serde(flatten)]
    pub completeness: Completeness,
}

#[derive(Serialize)]
pub struct Node {
    pub node: String,
    /// When an agent was reading.
    pub watched: Vec<TimeRange>,
    pub sources: Vec<Source>,
}

/// `lines` is `noise` + `rejected` + all of `admitted`.
#[derive(Serialize)]
pub struct Source {
    pub source: String,
    pub from: Timestamp,
    pub to: Timestamp,
    /// It still logs, but no audit records.
    pub quiet: bool,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Default, Serialize)]
pub struct Table {
    pub admitted: u64,
    pub withheld: u64,
    /// Rows up to this time may have expired.
    pub expired_through: Option<Timestamp>,
}

impl CoverageOptions {
    fn question(&self) -> Question {
        let mut scopes: Vec<_> = self
            .tables
            .iter()
            .map(|table| Scope {
                table: Some(table.clone()),
                window: self.window,
            })
            .collect();
        if scopes.is_empty() {
            scopes.push(Scope {
                table: None,
                window: self.window,
            });
        }
        Question {
            scopes,
            tolerate: self.tolerate,
            expected_nodes: self.expected_nodes.clone(),
        }
    }
}

impl Coverage {
    pub fn of(catalog: &Catalog, options: &CoverageOptions) -> Self {
        let window = options.window;
        let completeness = Completeness::of(catalog, &options.question());
        let expired_through = catalog.ledger.reports_expired_through(window);
        let to = window
            .to
            .or(completeness.period.map(|period| period.1))
            .unwrap_or(catalog.now);
        let from = window
            .from
            .or(completeness
                .period
                .map(|period| period.0)
                .max(expired_through))
            .unwrap_or(to);
        let to = if window.to.is_none() {
            to.max(from)
        } else {
            to
        };

        let nodes = nodes(catalog, &completeness, options, TimeRange(from, to));
        let mut tables = BTreeMap::<String, Table>::new();
        for Source { tally, .. } in nodes.iter().flat_map(|node| &node.sources) {
            for name in &tally.tables {
                let table = tables.entry(name.clone()).or_default();
                table.admitted += tally.admitted.get(name).unwrap_or(&0);
                table.withheld += tally.withheld.get(name).unwrap_or(&0);
            }
        }
        for name in catalog
            .ledger
            .expiries
            .iter()
            .flat_map(|record| record.expiry.tables.keys())
        {
            tables.entry(name.clone()).or_default();
        }
        for (name, table) in &mut tables {
            table.expired_through = catalog.ledger.rows_expired_through(name, window);
        }

        let ok = completeness.verdict() == Verdict::Whole;
        Self {
            ok,
            from: from.min(to),
            to,
            expired_through,
            nodes,
            tables,
            completeness,
        }
    }
}

/// Each node that has a report or a silence in the window.
fn nodes(
    catalog: &Catalog,
    completeness: &Completeness,
    options: &CoverageOptions,
    period: TimeRange,
) -> Vec<Node> {
    let mut by_node = BTreeMap::<&str, (Vec<&Report>, Vec<&Hole>)>::new();
    for report in catalog
        .reports
        .iter()
        .filter(|report| options.window.overlaps(Some(report.since), report.sealed))
    {
        by_node.entry(&report.node).or_default().0.push(report);
    }
    for silence in completeness
        .silences
        .iter()
        .filter(|silence| silence.node != EVERY_NODE)
    {
        by_node.entry(&silence.node).or_default().1.push(silence);
    }

    let mut nodes = Vec::new();
    for (node, (mut reports, silences)) in by_node {
        reports.sort_by_key(|report| (report.since, report.sealed));
        let reported = completeness.reported.get(node).into_iter().flatten();
        let within_period =
            reported.map(|range| TimeRange(range.0.max(period.0), range.1.min(period.1)));
        nodes.push(Node {
            node: node.to_owned(),
            watched: within_period
                .flat_map(|range| without_silences(range, &silences))
                .collect(),
            sources: sources(&reports, options.quiet_after),
        });
    }
    nodes
}

/// `silences` are in order of their start.
fn without_silences(TimeRange(mut start, end): TimeRange, silences: &[&Hole]) -> Vec<TimeRange> {
    let mut parts = Vec::new();
    for silence in silences {
        parts.push(TimeRange(start, silence.from.unwrap_or(start).min(end)));
        start = start.max(silence.to);
    }
    parts.push(TimeRange(start, end));
    parts.retain(|part| part.0 < part.1);
    parts
}

fn sources(reports: &[&Report], quiet_after: Option<SignedDuration>) -> Vec<Source> {
    let mut sources = BTreeMap::<&Origin, Source>::new();
    for report in reports {
        for tally in &report.sources {
            let source = sources.entry(&tally.origin).or_insert_with(|| Source {
                source: tally.origin.to_string(),
                from: report.since,
                to: report.sealed,
                quiet: false,
                tally: Tally::new(tally.origin.clone(), Vec::new()),
            });
            source.to = source.to.max(report.sealed);
            source.tally.absorb(tally);
            source.tally.ranges.clear();
        }
    }

    for Source {
        from, tally, quiet, ..
    } in sources.values_mut()
    {
        let without_rows = tally
            .read_to
            .map(|read_to| read_to.duration_since(tally.last_row.unwrap_or(*from)));
        *quiet =
            tally.open && tally.lines > 0 && quiet_after.is_some() && without_rows > quiet_after;
    }
    sources.into_values().collect()
}
