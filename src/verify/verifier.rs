//! The state of a verification that is under way, and its first and last steps.
//!
//! The checks in between are methods of [`Verifier`] too, each in the file of what it checks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::report::VerificationReport;
use super::unaccounted::UnaccountedVersions;
use crate::catalog::{ArchiveClient, Chains, Day, ExpiredEnds, Finding, Ledger, Problem};
use crate::format::ids::{Sequence, WriterId};
use crate::format::ledger_entry::ChainSegment;
use crate::format::manifest::Object;
use crate::policy::signers::AllowedSigners;
use crate::progress::SharedMeter;
use crate::store::{Result, Version, VersionKind};

pub(super) struct Verifier {
    pub archive: ArchiveClient,
    pub ledger: Ledger,
    /// When `ledger` was last read, by the store's clock.
    pub now: Timestamp,
    /// Until [`Self::conclude`], its `findings` are unsorted and include the acknowledged ones.
    pub report: VerificationReport,
    /// The manifests of the days that have been checked.
    pub chains: Chains,
    pub unaccounted: Arc<UnaccountedVersions>,
    /// By writer, the paths that an archiver has claimed in the last manifest of its chain. It may
    /// have stored them, and no manifest has their digests yet.
    pub claimed_paths: BTreeMap<WriterId, Vec<String>>,
    /// By their path and the writer that names them.
    pub absent_objects: BTreeMap<(String, WriterId), AbsentObject>,
    pub wrong_indexes: Vec<WrongIndex>,
}

/// An object that was not found as it was signed. Whether it has to be there is known only once its
/// chain has been read to the end.
pub(super) struct AbsentObject {
    pub object: Object,
    /// The first of its writer's manifests that names it. Many can name one policy.
    pub first_named: Sequence,
    /// The last of them.
    pub last_named: Sequence,
    /// Whether it is known to have been stored, even if no manifest follows the one that names it.
    pub was_stored: bool,
}

/// An index that differs from the manifests that were found.
pub(super) struct WrongIndex {
    pub path: String,
    /// The manifests that it says it covers.
    pub segments: Vec<ChainSegment>,
}

impl Verifier {
    pub async fn start(archive: ArchiveClient, progress: &SharedMeter) -> Result<Self> {
        // The listing comes first. A file is stored only after the manifest, claim or ledger entry
        // that names it, so whatever this finds is named by something that is read later.
        let unaccounted = UnaccountedVersions::list(&archive, progress).await?;
        let ledger = Ledger::read(&archive).await?;

        Ok(Self {
            now: archive.now(),
            report: VerificationReport {
                trust: archive.trust(),
                ..VerificationReport::default()
            },
            archive,
            ledger,
            chains: Chains::default(),
            unaccounted,
            claimed_paths: BTreeMap::new(),
            absent_objects: BTreeMap::new(),
            wrong_indexes: Vec::new(),
        })
    }

    pub fn add_finding(&mut self, problem: Problem, path: &str, detail: &str) {
        let finding = Finding::new(problem, path, detail);
        self.report.findings.push(finding);
    }

    pub fn expiry_explains(&self, object: &Object) -> bool {
        self.ledger.expiry_explains(object, self.now)
    }

    /// Accounts for all the versions of one path, of which the one with `signed_id` is as it was
    /// signed. Reports whatever would make a plain reader see anything else.
    pub fn account_for_signed(&mut self, versions: &[Version], signed_id: Option<&str>) {
        self.unaccounted.account_for(versions);

        for version in versions {
            let detail = if version.id.as_deref() == signed_id {
                if versions.iter().any(|version| version.is_current) {
                    continue;
                }
                // This is how a deletion shows on GCS, which has no delete markers.
                "it has no live version, which hides it from plain readers"
            } else if version.kind == VersionKind::DeleteMarker {
                "a delete marker hides it from plain readers"
            } else {
                "it has another version than the one that was signed"
            };

            let finding = Finding::new(Problem::Shadowed, &version.path, detail);
            let finding = finding.with_version(version.id.clone());
            self.report.findings.push(finding);
        }
    }

    pub async fn check_approvals(
        &mut self,
        day: &Day,
        reviewers: Option<&AllowedSigners>,
    ) -> Result<()> {
        let approvals = &mut self.report.approvals;
        let false_claims = approvals.check(&self.archive, day, reviewers).await?;
        self.report.findings.extend(false_claims);
        Ok(())
    }

    /// An expiry that began during the verification added its ledger entry before it deleted
    /// anything. So once this has been called, the ledger explains all that was seen to be gone.
    pub async fn refresh_ledger(&mut self) -> Result<()> {
        self.ledger.refresh(&self.archive).await?;
        self.now = self.archive.now();
        Ok(())
    }

    /// Adds what is wrong with the chains, and gives the verdict.
    pub fn conclude(&mut self, expired_ends: &ExpiredEnds) {
        self.report.writers = self.chains.writer_count();
        self.report.manifests += self.ledger.entries.len();

        let mut findings = std::mem::take(&mut self.report.findings);
        let chain_findings = self
            .chains
            .findings(&self.archive, &self.ledger, expired_ends);
        findings.extend(chain_findings);
        self.excuse_expiring_indexes(&mut findings);

        let sorted = self.ledger.sort_findings(findings);
        self.report.ok = sorted.open.is_empty();
        self.report.findings = sorted.open;
        self.report.acknowledged = sorted.acknowledged;
    }

    /// An index whose manifests are expiring may already have lost some. Readers don't use it.
    fn excuse_expiring_indexes(&self, findings: &mut Vec<Finding>) {
        let mut expiring = HashSet::new();
        for index in &self.wrong_indexes {
            if self.ledger.has_begun_to_expire(&index.segments) {
                expiring.insert(&index.path);
            }
        }

        findings.retain(|finding| {
            finding.problem != Problem::WrongIndex || !expiring.contains(&finding.path)
        });
    }
}
