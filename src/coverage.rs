//! When each node was listening and what it heard, from the signed reports alone.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::archive::manifest::{Kind, PauseCause, Report};
use crate::catalog::{Catalog, Entry, Finding, Problem};
use crate::clock::after;
use crate::provenance::{Origin, Tally};

const TOLERATE: SignedDuration = SignedDuration::from_secs(30);
/// How long a report may wait for its archiver, beyond its agent's own interval.
const RELAY: SignedDuration = SignedDuration::from_secs(60);
const EVERY_NODE: &str = "every node";

#[derive(Clone, Default)]
pub struct Question {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// A silence up to this long is listed, and passes.
    pub tolerate: SignedDuration,
    /// A source that has logged for this long with no record is flagged.
    pub quiet_after: Option<SignedDuration>,
    pub expected_nodes: Vec<String>,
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
    pub gaps: Vec<Hole>,
    pub silences: Vec<Hole>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Node {
    pub node: String,
    /// When an agent was reading.
    pub watched: Vec<(Timestamp, Timestamp)>,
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

/// A gap, or a silence.
#[derive(Clone, Serialize)]
pub struct Hole {
    pub node: String,
    pub reason: String,
    /// `None` when nothing earlier is known.
    pub from: Option<Timestamp>,
    pub to: Timestamp,
    pub tolerated: bool,
    pub sources: BTreeSet<String>,
    /// Empty when any may be affected.
    pub tables: BTreeSet<String>,
}

impl Hole {
    fn new<'a>(
        node: &str,
        reason: &str,
        from: Option<Timestamp>,
        to: Timestamp,
        sources: impl Iterator<Item = &'a Tally> + Clone,
    ) -> Self {
        let tables = sources.clone().flat_map(|tally| tally.tables.iter().cloned()).collect();
        let sources = sources.map(|tally| tally.origin.to_string()).collect();
        Self { node: node.to_owned(), reason: reason.to_owned(), from, to, tolerated: false, sources, tables }
    }

    pub fn overlaps(&self, from: Option<Timestamp>, to: Option<Timestamp>) -> bool {
        Some(self.to) >= from && to.is_none_or(|to| self.from <= Some(to))
    }

    pub fn affects(&self, table: &str) -> bool {
        self.tables.is_empty() || self.tables.contains(table)
    }
}

impl std::fmt::Display for Hole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let from = self.from.map_or("an unknown time".to_owned(), |from| format!("{from:.3}"));
        let sources = if self.sources.is_empty() {
            "any source".into()
        } else {
            Vec::from_iter(self.sources.iter().cloned()).join(", ")
        };
        f.write_str(&crate::rows::printable(&format!(
            "{} from {from} to {:.3} on {}: {sources}",
            self.reason, self.to, self.node
        )))
    }
}

/// Every interval after a node's first report in which nothing read. `reports` are in order of their start.
fn silences(node: &str, reports: &[&Report], end: Timestamp, is_relayed: bool, is_expected: bool) -> Vec<Hole> {
    let silence = |reason, from, to, around: &[&Report]| {
        let sources = around.iter().flat_map(|report| &report.sources);
        Hole::new(node, reason, Some(from), to, sources.filter(|tally| tally.open))
    };
    let (mut found, mut last) = (Vec::new(), reports[0]);
    for report in reports {
        let first_sealed = report.first_sealed.unwrap_or(report.sealed);
        if report.since > last.sealed {
            let reason = if last.kind == Kind::Stop { "restart" } else { "crash" };
            found.push(silence(reason, last.sealed, report.since, &[last, report]));
        } else if report.pauses.is_empty()
            && report.since == last.sealed
            && last.deadline().is_some_and(|deadline| first_sealed > deadline)
        {
            found.extend(last.next_due.map(|due| silence("missed_heartbeat", due, first_sealed, &[report])));
        }
        for pause in &report.pauses {
            found.push(silence(
                if pause.cause == PauseCause::SpoolFull { "spool_full" } else { "stalled" },
                pause.from,
                pause.to,
                &[report],
            ));
        }
        last = if report.sealed >= last.sealed { report } else { last };
    }
    let interval = last.next_due.map_or(SignedDuration::ZERO, |due| due.duration_since(last.sealed));
    let deadline =
        last.deadline().map(|deadline| if is_relayed { after(deadline, interval.max(RELAY)) } else { deadline });
    match last.kind {
        Kind::Stop if last.sources.iter().any(|tally| tally.open) => {
            found.push(silence("stopped_with_open_sources", last.sealed, end, &[last]))
        }
        Kind::Stop => found.extend(is_expected.then(|| silence("stopped", last.sealed, end, &[]))),
        _ if deadline.is_none_or(|deadline| deadline < end) => {
            found.push(silence("no_stop_manifest", last.sealed, end, &[last]))
        }
        _ => {}
    }
    found
}

fn sources(reports: &[&Report], question: &Question) -> Vec<Source> {
    let mut sources = BTreeMap::<&Origin, Source>::new();
    for (report, tally) in reports.iter().flat_map(|report| report.sources.iter().map(move |tally| (report, tally))) {
        let source = sources.entry(&tally.origin).or_insert_with(|| {
            let blank = Tally::new(tally.origin.clone(), Vec::new());
            Source {
                source: tally.origin.to_string(),
                from: report.since,
                to: report.sealed,
                quiet: false,
                tally: blank,
            }
        });
        source.to = source.to.max(report.sealed);
        source.tally.absorb(tally);
        source.tally.ranges.clear();
    }
    let is_quiet = |Source { from, tally, .. }: &Source| {
        let without_rows = tally.read_to.map(|read_to| read_to.duration_since(tally.last_row.unwrap_or(*from)));
        tally.open && tally.lines > 0 && question.quiet_after.is_some() && without_rows > question.quiet_after
    };
    sources.into_values().map(|source| Source { quiet: is_quiet(&source), ..source }).collect()
}

/// What is left of `from..to` without the silences, which are in order.
fn watched(from: Timestamp, to: Timestamp, silences: &[Hole]) -> Vec<(Timestamp, Timestamp)> {
    let (mut intervals, mut start) = (Vec::new(), from);
    for silence in silences {
        intervals.push((start, silence.from.unwrap_or(from).min(to)));
        start = start.max(silence.to);
    }
    intervals.into_iter().chain([(start, to)]).filter(|(from, to)| from < to).collect()
}

/// The gaps and silences for a reader who asks about times from `earliest` to `latest`. None is cut to fit, so a long
/// silence that barely touches a window is still not tolerated.
pub fn holes(catalog: &Catalog, earliest: Option<Timestamp>, latest: Option<Timestamp>) -> (Vec<Hole>, Vec<Hole>) {
    let newest = catalog.reports.iter().map(|report| report.sealed).max();
    let to = latest.map(|latest| latest.min(catalog.now)).filter(|latest| Some(*latest) > newest);
    let Coverage { from, gaps, mut silences, expired_through, .. } =
        Coverage::of(catalog, &Question { to, tolerate: TOLERATE, ..Question::default() });
    // A first start reads the backlog, so it has heard from its oldest row on.
    let heard =
        catalog.entries.iter().filter_map(|entry| Some(entry.object.rows.as_ref()?.first)).fold(from, Timestamp::min);
    if let Some(earliest) = earliest.filter(|earliest| *earliest < heard && expired_through.is_none()) {
        let tolerated = heard.duration_since(earliest) <= TOLERATE;
        silences.push(Hole {
            tolerated,
            ..Hole::new(EVERY_NODE, "before_first_manifest", Some(earliest), heard, [].iter())
        });
    }
    (gaps, silences)
}

impl Coverage {
    pub fn of(catalog: &Catalog, question: &Question) -> Self {
        let reports = &catalog.reports;
        let expired_through = catalog.ledger.expiries.iter().filter_map(|(expiry, ..)| expiry.reports).max();
        let first = reports.iter().map(|report| report.since).min();
        let to = question.to.or(reports.iter().map(|report| report.sealed).max()).unwrap_or(catalog.now);
        let from = question.from.or(first).unwrap_or(to);
        let (nodes, tables, gaps, silences) = Default::default();
        let mut coverage = Self {
            ok: false,
            from,
            to,
            expired_through,
            nodes,
            tables,
            gaps,
            silences,
            findings: catalog.findings.clone(),
        };
        let mut by_node: BTreeMap<&str, Vec<&Report>> =
            question.expected_nodes.iter().map(|node| (node.as_str(), Vec::new())).collect();
        reports.iter().for_each(|report| by_node.entry(&report.node).or_default().push(report));
        let expected: HashSet<_> = question.expected_nodes.iter().map(String::as_str).collect();
        let kept_from = expired_through.map_or(from, |through| through.max(from));
        for (node, mut reports) in by_node {
            reports.sort_by_key(|report| (report.since, report.sealed));
            coverage.add_node(
                node,
                &reports,
                question,
                expected.contains(node).then_some(kept_from),
                catalog.is_relayed,
            );
        }
        let first_watch =
            reports.iter().filter(|report| report.kind != Kind::Import).map(|report| report.since).min().unwrap_or(to);
        if question.from.is_some() && kept_from < first_watch.min(to) {
            coverage.silences.push(Hole::new(
                EVERY_NODE,
                "before_first_manifest",
                Some(kept_from),
                first_watch.min(to),
                [].iter(),
            ));
        }
        let last_watch = reports.iter().filter(|report| report.kind != Kind::Import).max_by_key(|report| report.sealed);
        if let Some(last) = last_watch.filter(|last| {
            question.to > Some(last.sealed) && last.kind == Kind::Stop && !last.sources.iter().any(|tally| tally.open)
        }) {
            coverage.silences.push(Hole::new(
                EVERY_NODE,
                "after_last_manifest",
                Some(last.sealed.max(from)),
                to,
                [].iter(),
            ));
        }
        for Entry { object, .. } in &catalog.entries {
            let is_lost = [Problem::Missing, Problem::Changed]
                .iter()
                .any(|problem| catalog.ledger.acknowledges(*problem, &object.path));
            coverage.gaps.extend(object.rows.as_ref().filter(|_| is_lost).map(|rows| Hole {
                tables: [rows.table.clone()].into(),
                ..Hole::new(EVERY_NODE, "acknowledged_loss", Some(rows.first), rows.last, [].iter())
            }));
        }
        for report in &catalog.unfinished {
            let sources = report.sources.iter().filter(|tally| !tally.is_blank());
            coverage.gaps.push(Hole::new(
                &report.node,
                "unfinished_upload",
                Some(report.since),
                report.sealed,
                sources,
            ));
        }
        coverage.gaps.retain(|gap| gap.overlaps(question.from, question.to));
        for silence in &mut coverage.silences {
            silence.tolerated = silence.to.duration_since(silence.from.unwrap_or(from)) <= question.tolerate
                && silence.reason != "no_chain";
        }
        for table in catalog.ledger.expiries.iter().flat_map(|(expiry, ..)| expiry.tables.keys()) {
            coverage.tables.entry(table.clone()).or_default().expired_through = catalog.ledger.expired_through(table);
        }
        coverage.ok = coverage.gaps.is_empty()
            && coverage.findings.is_empty()
            && coverage.silences.iter().all(|silence| silence.tolerated);
        coverage
    }

    /// `expected` is the time from which the node should have been watched, if it was named.
    fn add_node(
        &mut self,
        node: &str,
        reports: &[&Report],
        question: &Question,
        expected: Option<Timestamp>,
        is_relayed: bool,
    ) {
        let agents: Vec<_> = reports.iter().copied().filter(|report| report.kind != Kind::Import).collect();
        let mut found = if agents.is_empty() {
            Vec::new()
        } else {
            silences(node, &agents, self.to, is_relayed, expected.is_some())
        };
        match (expected, agents.first()) {
            (Some(from), None) => found.push(Hole::new(node, "no_chain", Some(from), self.to, [].iter())),
            (Some(from), Some(first)) if question.from.is_some() => {
                found.push(Hole::new(node, "before_first_manifest", Some(from), first.since, first.sources.iter()));
            }
            _ => {}
        }
        for silence in &mut found {
            (silence.from, silence.to) = (silence.from.max(Some(self.from)), silence.to.min(self.to));
        }
        found.retain(|silence| silence.from < Some(silence.to) || silence.reason == "no_chain");
        found.sort_by_key(|silence| silence.from);
        // A gap is found after it happened, so a report from outside the window can hold one that lies inside.
        for tally in reports.iter().flat_map(|report| &report.sources) {
            self.gaps.extend(
                tally
                    .gaps
                    .iter()
                    .map(|gap| Hole::new(node, &gap.reason.to_string(), gap.from, gap.to, [tally].into_iter())),
            );
        }
        let inside: Vec<_> =
            reports.iter().copied().filter(|report| report.sealed >= self.from && report.since <= self.to).collect();
        let sources = sources(&inside, question);
        for Source { tally, .. } in &sources {
            for name in tally.tables.iter() {
                let table = self.tables.entry(name.clone()).or_default();
                table.admitted += tally.admitted.get(name).unwrap_or(&0);
                table.withheld += tally.withheld.get(name).unwrap_or(&0);
            }
        }
        let ends = agents.first().zip(agents.iter().map(|report| report.sealed).max());
        let watched =
            ends.map_or_else(Vec::new, |(first, last)| watched(first.since.max(self.from), last.min(self.to), &found));
        if !inside.is_empty() || !found.is_empty() {
            self.nodes.push(Node { node: node.to_owned(), watched, sources });
        }
        self.silences.extend(found);
    }
}
