//! The gaps that manifests leave when their loss is acknowledged.
//!
//! Nothing is left to say what times they were about, so the reports around them have to. Where
//! those can't, the gap is on every node, and reaches from an unknown time to the acknowledgement.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::hole::{EVERY_NODE, Hole, HoleReason};
use super::watch::read_through;
use crate::catalog::{ChainPart, LostManifests};
use crate::format::manifest::{ManifestKind, Report};

/// The gaps of all the losses. `reports` are sorted by writer, and then by time.
pub(super) fn gaps(losses: &[LostManifests], reports: &[Report]) -> BTreeSet<Hole> {
    let mut gaps = BTreeSet::new();
    for lost in losses {
        // An archiver's chain holds the reports of any agent.
        let is_archiver = lost.writer.is_archiver();
        let around: Vec<&Report> = reports
            .iter()
            .filter(|report| is_archiver || report.writer == lost.writer)
            .collect();

        match (lost.part, around.as_slice()) {
            (ChainPart::Middle, _) => gaps.extend(gaps_between(&around)),
            (ChainPart::Start, [first, ..]) if !is_archiver => {
                gaps.insert(gap(&first.node, None, first.since));
            }
            (ChainPart::End, [.., last]) if !is_archiver => {
                let to = last.sealed.max(lost.acknowledged);
                gaps.insert(gap(&last.node, start_of_loss_after(last), to));
            }
            (ChainPart::Start | ChainPart::End, _) => {
                gaps.insert(gap(EVERY_NODE, None, lost.acknowledged));
            }
        }
    }
    gaps
}

/// A gap for each break between one writer's reports, since the lost ones may have lain in any.
fn gaps_between(reports: &[&Report]) -> Vec<Hole> {
    let mut gaps = Vec::new();
    for [earlier, later] in reports.array_windows() {
        if earlier.writer == later.writer && later.since > earlier.sealed {
            gaps.push(gap(&later.node, start_of_loss_after(earlier), later.since));
        }
    }
    gaps
}

fn gap(node: &str, from: Option<Timestamp>, to: Timestamp) -> Hole {
    Hole::new(node, HoleReason::AcknowledgedLoss, from, to)
}

/// The earliest time that the writer's next rows can be about, or `None` if that may be any.
fn start_of_loss_after(report: &Report) -> Option<Timestamp> {
    match report.kind {
        // A backlog or another import may follow.
        ManifestKind::Start | ManifestKind::Import => None,
        _ => read_through(report),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ids::WriterId;
    use crate::format::manifest::ManifestKind::Data;
    use crate::format::manifest::testing::{at, report};

    fn gaps_of(writer: WriterId, part: ChainPart) -> Vec<Hole> {
        let lost = LostManifests {
            writer,
            part,
            acknowledged: at(999),
        };
        let reports = [report(Data, 0, 60), report(Data, 120, 180)];
        gaps(&[lost], &reports).into_iter().collect()
    }

    #[test]
    fn an_agents_remaining_reports_bound_its_loss() {
        let agent = |part| gaps_of("node_1".into(), part);

        assert_eq!(agent(ChainPart::Start), [gap("node", None, at(0))]);
        assert_eq!(
            agent(ChainPart::Middle),
            [gap("node", Some(at(60)), at(120))]
        );
        assert_eq!(agent(ChainPart::End), [gap("node", Some(at(180)), at(999))]);
    }

    #[test]
    fn a_loss_that_no_report_bounds_is_on_every_node() {
        for writer in [WriterId::for_partition("audit", 0), "other_1".into()] {
            let gaps = gaps_of(writer, ChainPart::End);

            assert_eq!(gaps, [gap(EVERY_NODE, None, at(999))]);
        }
    }
}
