//! Adds a day's manifests to the chains, and takes over what was found wrong as they were read.

use super::verifier::{Verifier, WrongIndex};
use crate::catalog::{Day, ManifestSummary};
use crate::format::ledger_entry::ChainSegment;

impl Verifier {
    /// Also takes out of the day any manifest that is left for the next verification.
    pub fn check_manifests(&mut self, day: &mut Day) {
        let inventory = &mut day.inventory;

        let found = std::mem::take(&mut inventory.manifests);
        inventory.manifests.reserve(found.len());
        for manifest in found {
            if !self.has_overtaken_the_listing(&manifest) {
                self.add_to_chain(&manifest);
                inventory.manifests.push(manifest);
            }
        }

        for manifest in &inventory.manifests {
            let versions = &inventory.listing[manifest.path()];
            self.account_for_signed(versions, manifest.version.as_deref());
        }

        // An untrusted file has its finding, and need not be reported as a stray too.
        for finding in &day.findings {
            if finding.is_untrusted() {
                let versions = &inventory.listing[&finding.path];
                self.unaccounted.account_for(versions);
            }
        }

        for (sequence, index) in &inventory.indexes {
            let path = &inventory.plan(*sequence).index.path;
            if day.findings.iter().any(|finding| finding.path == *path) {
                self.wrong_indexes.push(WrongIndex {
                    path: path.clone(),
                    segments: index.segments.clone(),
                });
            }
        }
        self.report.findings.append(&mut day.findings);
    }

    /// Whether the manifest follows a break that may only be apparent. A listing can pass a
    /// manifest just before it is stored, and see the next. That next one was not there when
    /// verification began, and so it can be left for the next run.
    fn has_overtaken_the_listing(&self, manifest: &ManifestSummary) -> bool {
        let Some(previous) = manifest.sequence().previous() else {
            return false;
        };
        let version = manifest.version.as_deref();

        let follows_a_break = manifest.sequence() > self.chains.next_sequence(manifest.writer())
            && !self.ledger.has_expired(manifest.writer(), previous);
        follows_a_break && !self.unaccounted.contains(manifest.path(), version)
    }

    fn add_to_chain(&mut self, manifest: &ManifestSummary) {
        // Only a claim at the end of its chain is open, so each new end replaces the one before.
        let is_new_head = manifest.sequence() >= self.chains.next_sequence(manifest.writer());
        if is_new_head {
            let writer = manifest.writer().clone();
            self.claimed_paths.insert(writer, claimed_by(manifest));
        }

        let segment = ChainSegment::of(&manifest.signed);
        self.chains.add(segment, &self.archive.heads);
        self.report.manifests += 1;
    }
}

/// The paths that an archiver is about to store, if the manifest is its claim.
fn claimed_by(manifest: &ManifestSummary) -> Vec<String> {
    if let Some(partition) = &manifest.body().partition
        && let Some(claim) = &partition.claim
    {
        claim.paths.clone()
    } else {
        Vec::new()
    }
}
