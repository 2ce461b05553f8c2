//! Accounts for whatever an archiver reads, or should have read, and doesn't store.
//!
//! A rejected message or a lost batch becomes a row in a built-in table, and an entry in a report
//! of the archiver's own. Those and the repeats are also logged and counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::admit::{AdmittedRows, Admitter, RejectionReason};
use crate::agent::AgentConfig;
use crate::format::ids::WriterId;
use crate::format::manifest::{ManifestKind, Report};
use crate::metrics::Metrics;
use crate::policy::Policy;
use crate::provenance::{Gap, GapReason, LogId, Origin, Place, Tally};

/// A rejection or a gap that the archiver itself must record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ArchiverNote {
    Rejected {
        reason: RejectionReason,
        offset: i64,
    },
    /// Either end is `None` where it isn't known.
    Lost {
        reason: GapReason,
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    },
}

/// Why something that an agent may have published is not stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DropCause {
    Rejected(RejectionReason),
    Lost(GapReason),
    /// It has been stored before.
    Repeated,
}

/// The drops in one range of offsets. Each is under the node that it concerns, or under `None` if
/// only the partition is known.
#[derive(Default)]
pub(super) struct RangeDrops {
    notes: BTreeMap<Option<String>, Vec<ArchiverNote>>,
    counts: BTreeMap<(Option<String>, DropCause), u64>,
}

/// The terms under which a range is stored. A claim fixes them, so that whoever finishes it makes
/// the same rows.
pub(super) struct RangeTerms<'a> {
    /// The partition's chain.
    pub writer: &'a WriterId,
    /// When the claim was written.
    pub claimed_at: Timestamp,
    /// The policy for the archiver's own rows.
    pub policy: &'a Policy,
}

/// What an archiver adds to a range about its drops.
#[derive(Default)]
pub(super) struct DropRecords {
    pub rows: Vec<AdmittedRows>,
    /// There is one for each node that has a note.
    pub reports: Vec<Report>,
}

impl RangeDrops {
    /// Adds a note. A run of equal gaps is recorded once, though each is counted.
    pub fn note(&mut self, node: Option<&str>, note: ArchiverNote) {
        let cause = match note {
            ArchiverNote::Rejected { reason, .. } => DropCause::Rejected(reason),
            ArchiverNote::Lost { reason, .. } => DropCause::Lost(reason),
        };
        self.count(node, cause);

        let notes = self.notes.entry(node.map(str::to_owned)).or_default();
        if notes.last() != Some(&note) {
            notes.push(note);
        }
    }

    /// Counts a batch that has been stored before. It is no loss, so the archive isn't told.
    pub fn count_repeat(&mut self, node: &str) {
        self.count(Some(node), DropCause::Repeated);
    }

    fn count(&mut self, node: Option<&str>, cause: DropCause) {
        let key = (node.map(str::to_owned), cause);
        *self.counts.entry(key).or_default() += 1;
    }

    /// Turns the notes into rows and reports. A gap's row is placed at `end_offset`, which is the
    /// offset after the range.
    pub fn records(
        &self,
        terms: &RangeTerms<'_>,
        end_offset: i64,
        config: &AgentConfig,
    ) -> DropRecords {
        let mut records = DropRecords::default();
        if self.notes.is_empty() {
            return records;
        }

        let mut admitter = Admitter::for_own_rows(terms.policy, &config.settings);
        for (node, notes) in &self.notes {
            let node = node.as_deref().unwrap_or(terms.writer.as_str());
            admitter.set_node(node);
            let tally = admit_notes(&mut admitter, notes, terms, end_offset);

            records.rows.extend(admitter.take_rows());
            records.reports.push(own_report(node, tally, terms, config));
        }
        records
    }

    /// Puts the drops in the log and the metrics. Call it once the range is stored, so that a range
    /// that is read twice is counted once.
    pub fn log_and_count(self, partition: i32, metrics: &Metrics) {
        for ((node, cause), count) in self.counts {
            match cause {
                DropCause::Rejected(reason) => {
                    let labels = [("reason", reason.to_string())];
                    metrics.rejected.get_or_create(&labels).inc_by(count);
                    tracing::warn!(
                        partition,
                        node,
                        count,
                        %reason,
                        "rejected messages: {}",
                        reason.explanation()
                    );
                }
                DropCause::Lost(reason) => {
                    let labels = [("reason", reason.to_string())];
                    metrics.gaps.get_or_create(&labels).inc_by(count);
                    tracing::warn!(
                        partition,
                        node,
                        count,
                        %reason,
                        "records may have been missed; recorded a gap"
                    );
                }
                DropCause::Repeated => {
                    metrics.archiver_repeats.inc_by(count);
                    tracing::info!(
                        partition,
                        node,
                        count,
                        "passed over batches that had been stored before"
                    );
                }
            }
        }
    }

    #[cfg(test)]
    pub fn all_notes(&self) -> Vec<ArchiverNote> {
        self.notes.values().flatten().copied().collect()
    }
}

/// Gives the admitter a row for each of one node's notes, and tallies them.
fn admit_notes(
    admitter: &mut Admitter,
    notes: &[ArchiverNote],
    terms: &RangeTerms<'_>,
    end_offset: i64,
) -> Tally {
    let time = terms.claimed_at;
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: Some(terms.writer.to_string()),
    });

    let mut tally = Tally::new(Origin::Node, Vec::new());
    for &note in notes {
        match note {
            ArchiverNote::Rejected { reason, offset } => {
                let place = Place {
                    log: &log,
                    offset: offset as u64,
                    time,
                };
                let verdict = admitter.reject(reason, place);
                admitter.count(verdict, time, &mut tally);
            }
            ArchiverNote::Lost { reason, from, to } => {
                let gap = Gap {
                    reason,
                    from,
                    to: to.unwrap_or(time),
                };
                admitter.add_gap(&log, end_offset as u64, &gap);
                tally.gaps.push(gap);
            }
        }
    }

    tally.open = false;
    tally
}

/// The archiver's report about one node.
fn own_report(node: &str, tally: Tally, terms: &RangeTerms<'_>, config: &AgentConfig) -> Report {
    // It has the kind of an import, since it says nothing of whether the node was listening.
    let mut report = config.report(ManifestKind::Import, terms.claimed_at);
    report.writer = terms.writer.clone();
    report.node = node.to_owned();
    report.sources = vec![tally];

    // The claim may have been made under another policy, which this archiver's approval isn't for.
    let claimed_policy = terms.policy.digest();
    if report.policy != claimed_policy {
        report.policy = claimed_policy;
        report.approval = None;
    }
    report
}
