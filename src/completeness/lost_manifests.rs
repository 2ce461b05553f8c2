//! The gaps that manifests leave when their loss is acknowledged. Only the reports around them say where those lie.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::hole::{EVERY_NODE, Hole, HoleReason};
use super::watch::read_through;
use crate::catalog::{Catalog, ChainPart, LostManifests};
use crate::format::manifest::{ManifestKind, Report};

pub(super) fn gaps(catalog: &Catalog) -> BTreeSet<Hole> {
    let mut gaps = BTreeSet::new();
    for LostManifests {
        writer,
        part,
        acknowledged,
    } in &catalog.lost_manifests
    {
        // An archiver's chain holds the reports of any agent.
        let is_relay = writer.is_archiver();
        let reports: Vec<_> = catalog
            .reports
            .iter()
            .filter(|report| is_relay || report.writer == *writer)
            .collect();
        match (part, reports.first().zip(reports.last())) {
            (ChainPart::Middle, _) => {
                for pair in reports.windows(2) {
                    if pair[0].writer == pair[1].writer && pair[1].since > pair[0].sealed {
                        gaps.insert(gap(&pair[1].node, start_after(pair[0]), pair[1].since));
                    }
                }
            }
            (ChainPart::Start, Some((first, _))) if !is_relay => {
                gaps.insert(gap(&first.node, None, first.since));
            }
            (ChainPart::End, Some((_, last))) if !is_relay => {
                gaps.insert(gap(
                    &last.node,
                    start_after(last),
                    last.sealed.max(*acknowledged),
                ));
            }
            _ => {
                gaps.insert(gap(EVERY_NODE, None, *acknowledged));
            }
        }
    }
    gaps
}

fn gap(node: &str, from: Option<Timestamp>, to: Timestamp) -> Hole {
    Hole::new(node, HoleReason::AcknowledgedLoss, from, to)
}

/// The earliest time that the writer's next rows can be about. `None` if that may be any.
fn start_after(report: &Report) -> Option<Timestamp> {
    match report.kind {
        // A backlog or another import may follow.
        ManifestKind::Start | ManifestKind::Import => None,
        _ => read_through(report),
    }
}
