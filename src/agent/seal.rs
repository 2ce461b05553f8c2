//! Ends a report in the spool: as an agent goes, or for one that crashed.

use crate::admit::AdmittedRows;
use crate::format::manifest::{ManifestKind, Report};
use crate::provenance::Position;
use crate::spool::{MaxObjectBytes, OpenReport, Spool, SpoolError};

/// A report that has ended, with everything that must become durable together with it.
pub(super) struct PendingSeal {
    /// If its kind is `Data` and there turn out to be no rows, it is sealed as a heartbeat.
    pub report: Report,
    /// The rows that were only in memory. Those in the spool are sealed with them.
    pub rows: Vec<AdmittedRows>,
    pub positions: Vec<Position>,
    pub next_report: OpenReport,
}

impl PendingSeal {
    /// Encodes the rows, and puts them in the outbox. This is the slow part of a seal.
    pub fn commit(self, spool: &Spool, limit: MaxObjectBytes) -> Result<(), SpoolError> {
        let mut report = self.report;
        spool.commit(|transaction| {
            transaction.set_positions(&self.positions)?;
            transaction.set_open_report(&self.next_report)?;
            transaction.seal(self.rows, limit, |objects| {
                if report.kind == ManifestKind::Data && objects == 0 {
                    report.kind = ManifestKind::Heartbeat;
                }
                report
            })
        })
    }
}

/// Seals what a crash left in the spool, under the policy that admitted it. Returns the last run's
/// report, if there was a run.
pub(super) fn recover(
    spool: &Spool,
    limit: MaxObjectBytes,
) -> Result<Option<OpenReport>, SpoolError> {
    let Some(mut last_run) = spool.open_report()? else {
        return Ok(None);
    };
    if last_run.is_closed {
        return Ok(Some(last_run));
    }

    let mut report = last_run.report.clone();
    report.kind = ManifestKind::Data;
    let mut positions = spool.positions()?;
    for position in &mut positions {
        let tally = position.tally.next_period();
        if tally.open || !tally.is_blank() {
            report.sources.push(tally);
        }
    }

    last_run.is_closed = true;
    spool.commit(|transaction| {
        transaction.set_positions(&positions)?;
        transaction.set_open_report(&last_run)?;
        transaction.seal(Vec::new(), limit, |_| report)
    })?;
    Ok(Some(last_run))
}
