//! Checks every byte under an archive against what its chains have signed. It holds one day's manifests at a time,
//! and eight bytes for each other file.

mod approvals;
mod expiry;
mod objects;

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::Serialize;

pub use self::approvals::Approvals;
use self::objects::Absent;
use crate::catalog::{
    ArchiveClient, Chains, Day, Days, ExpiredEnds, Finding, Heads, Ledger, ManifestSummary,
    Problem, Trust,
};
use crate::digest::Digest;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::ledger_entry::ChainSegment;
use crate::format::manifest::Object;
use crate::policy::signers::AllowedSigners;
use crate::progress::SharedMeter;
use crate::store::{Result, Version, VersionKind};

/// `doctor` stores this, and nothing else, to test a bucket.
pub const PROBE: (&str, &[u8]) = (layout::PROBE, b"auditsink doctor\n");

#[derive(Default, Serialize)]
pub struct VerificationReport {
    pub ok: bool,
    pub writers: usize,
    pub manifests: usize,
    pub objects: usize,
    pub rows: u64,
    pub bytes: u64,
    /// Objects whose absence an expiry record explains.
    pub expired: usize,
    /// Named by the last manifest of a chain, and not stored: an upload in flight, or a node that died.
    pub unfinished: Vec<String>,
    #[serde(flatten)]
    pub approvals: Approvals,
    #[serde(flatten)]
    pub trust: Trust,
    pub findings: Vec<Finding>,
    pub acknowledged: Vec<Acknowledged>,
}

#[derive(Serialize)]
pub struct Acknowledged {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
}

/// The versions that were there at the start and that nothing has accounted for yet. The hash's key is random, so no
/// name can be chosen to collide.
#[derive(Default)]
struct Unexplained {
    key: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

impl Unexplained {
    fn with<T>(
        &self,
        path: &str,
        id: &Option<String>,
        work: impl FnOnce(&mut HashSet<u64>, u64) -> T,
    ) -> T {
        work(
            &mut self.hashes.lock().expect("no holder panics"),
            self.key.hash_one((path, id)),
        )
    }

    fn has(&self, path: &str, id: &Option<String>) -> bool {
        self.with(path, id, |hashes, hash| hashes.contains(&hash))
    }
}

/// An archive as verification found it.
pub struct Verification {
    pub archive: ArchiveClient,
    pub ledger: Ledger,
    pub now: Timestamp,
    pub outcome: VerificationReport,
    pub chains: Chains,
    expired_ends: ExpiredEnds,
    /// By writer, what the open claim at the end of an archiver's chain names.
    claimed: BTreeMap<WriterId, Vec<String>>,
    unexplained: Arc<Unexplained>,
    /// By path and writer.
    absent: BTreeMap<(String, WriterId), Absent>,
    /// For each index that differs from its manifests: its path, and the writer and first sequence of each span.
    index_starts: Vec<(String, WriterId, Sequence)>,
    progress: SharedMeter,
}

impl Verification {
    /// With `reviewers`, an approval counts only if one of them signed it.
    pub async fn run(
        archive: ArchiveClient,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
    ) -> Result<Self> {
        Self::run_with(archive, reviewers, progress, async |_, _| Ok(())).await
    }

    /// `visit` is given each day once it has been checked, oldest first.
    pub async fn run_with(
        archive: ArchiveClient,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
        mut visit: impl AsyncFnMut(Day, &Self) -> Result<()>,
    ) -> Result<Self> {
        // A manifest is stored before its objects, so whatever this finds is named by something that is read later.
        let unexplained = Arc::<Unexplained>::default();
        let (all, bar) = (unexplained.clone(), progress.clone());
        let note = move |version: &Version| {
            bar.add_total(
                version.size * u64::from(all.with(&version.path, &version.id, HashSet::insert)),
            );
            false
        };
        archive.list_where("", Arc::new(note)).await?;
        let ledger = Ledger::read(&archive).await?;
        let mut days = Days::of(&archive, &ledger).await?;
        let mut verification = Self {
            now: archive.now(),
            outcome: VerificationReport {
                trust: archive.trust(),
                ..VerificationReport::default()
            },
            archive,
            ledger,
            chains: Chains::default(),
            expired_ends: ExpiredEnds::new(),
            claimed: BTreeMap::new(),
            unexplained,
            absent: BTreeMap::new(),
            index_starts: Vec::new(),
            progress: progress.clone(),
        };
        while let Some(mut day) = days
            .next(&verification.ledger, &verification.ledger.holds)
            .await?
        {
            day.manifests.retain(|link| verification.add_link(link));
            for link in &day.manifests {
                verification.explain(&day.listing[&link.manifest.path], Some(&link.version));
            }
            day.findings
                .iter()
                .filter(|finding| finding.problem == Problem::Untrusted)
                .for_each(|finding| verification.explain(&day.listing[&finding.path], None));
            for (plan, index) in &day.indexes {
                let wrong = day
                    .findings
                    .iter()
                    .filter(|finding| finding.path == day.plans[plan].0.index.path);
                verification.index_starts.extend(wrong.flat_map(|finding| {
                    index
                        .spans
                        .iter()
                        .map(|span| (finding.path.clone(), span.writer.clone(), span.first))
                }));
            }
            verification.outcome.findings.append(&mut day.findings);
            let false_approvals = verification
                .outcome
                .approvals
                .check(&verification.archive, &day, reviewers)
                .await?;
            verification.outcome.findings.extend(false_approvals);
            verification.check_objects(&day).await?;
            verification.check_retention(&day);
            visit(day, &verification).await?;
        }
        // An expiry that began meanwhile wrote its record first.
        verification.ledger.refresh(&verification.archive).await?;
        verification.now = verification.archive.now();
        verification.check_absent().await?;
        verification.check_proofs().await?;
        verification.check_strays().await?;
        verification.conclude();
        Ok(verification)
    }

    fn find(&mut self, problem: Problem, path: &str, detail: impl std::fmt::Display) {
        self.outcome
            .findings
            .push(Finding::new(problem, path, detail));
    }

    /// Accounts for the versions of one path. `signed` is the one that is as it was signed, if any is.
    fn explain(&mut self, versions: &[Version], signed: Option<&Option<String>>) {
        for version in versions {
            if self
                .unexplained
                .with(&version.path, &version.id, |hashes, hash| {
                    hashes.remove(&hash)
                })
            {
                self.progress.add_done(version.size);
            }
            let detail = match signed {
                None => continue,
                Some(id)
                    if *id == version.id && versions.iter().any(|version| version.is_current) =>
                {
                    continue;
                }
                // GCS has no delete markers.
                Some(id) if *id == version.id => {
                    "it has no live version, which hides it from plain readers"
                }
                _ if version.kind == VersionKind::DeleteMarker => {
                    "a delete marker hides it from plain readers"
                }
                _ => "it has another version than the one that was signed",
            };
            self.outcome.findings.push(Finding {
                version: version.id.clone(),
                ..Finding::new(Problem::Shadowed, &version.path, detail)
            });
        }
    }

    /// False if it is left for the next run: a listing can pass a manifest just before it is stored, and see the next.
    fn add_link(
        &mut self,
        ManifestSummary {
            manifest, version, ..
        }: &ManifestSummary,
    ) -> bool {
        let span = ChainSegment::of(manifest);
        let due = self
            .chains
            .tip(&span.writer)
            .map_or(Sequence::FIRST, |tip| tip.sequence.next());
        if span.first > due
            && span
                .first
                .previous()
                .is_some_and(|before| !self.ledger.has_expired(&span.writer, before))
            && !self.unexplained.has(&manifest.path, version)
        {
            return false;
        }
        if span.first >= due {
            let claim = manifest
                .body
                .partition
                .as_ref()
                .and_then(|partition| partition.claim.as_ref());
            self.claimed.insert(
                span.writer.clone(),
                claim.map(|claim| claim.paths.clone()).unwrap_or_default(),
            );
        }
        self.chains.add(span, &self.archive.heads);
        self.outcome.manifests += 1;
        true
    }

    async fn check_strays(&mut self) -> Result<()> {
        let signed: BTreeMap<_, _> = self
            .ledger
            .versions
            .iter()
            .map(|version| (version.path.clone(), version.id.clone()))
            .collect();
        self.archive
            .list(layout::LEDGER)
            .await?
            .iter()
            .for_each(|(path, versions)| self.explain(versions, signed.get(path)));
        let left = self.unexplained.clone();
        if left.hashes.lock().expect("no holder panics").is_empty() {
            return Ok(());
        }
        let claimed: HashSet<_> = self.claimed.values().flatten().collect();
        let probe = Object {
            path: PROBE.0.into(),
            size: PROBE.1.len() as u64,
            sha256: Digest::of(PROBE.1),
            expires: self.now,
            rows: None,
        };
        for version in self
            .archive
            .list_where(
                "",
                Arc::new(move |version| left.has(&version.path, &version.id)),
            )
            .await?
        {
            let Version { path, id, kind, .. } = version.clone();
            if claimed.contains(&path) {
                self.outcome.unfinished.push(path);
            } else if path != probe.path
                || (kind != VersionKind::DeleteMarker
                    && self.archive.find(&probe, &[version]).await?.is_none())
            {
                self.outcome.findings.push(Finding {
                    version: id,
                    ..Finding::new(Problem::Unnamed, &path, "no trusted manifest names it")
                });
            }
        }
        Ok(())
    }

    fn conclude(&mut self) {
        self.outcome.writers = self.chains.writers();
        self.outcome.manifests += self.ledger.entries.len();
        let mut findings = std::mem::take(&mut self.outcome.findings);
        findings.extend(
            self.chains
                .findings(&self.archive, &self.ledger, &self.expired_ends),
        );
        // An index whose manifests are expiring may already have lost some. Readers don't use it.
        let expiring: HashSet<_> = self
            .index_starts
            .iter()
            .filter(|(_, writer, first)| self.ledger.has_expired(writer, *first))
            .map(|(path, ..)| path)
            .collect();
        findings.retain(|finding| {
            finding.problem != Problem::WrongIndex || !expiring.contains(&finding.path)
        });

        let sorted = self.ledger.sort_out(findings);
        let acknowledged = sorted
            .acknowledged
            .into_iter()
            .map(|(finding, reason)| Acknowledged { finding, reason });
        self.outcome.acknowledged = acknowledged.collect();
        self.outcome.findings = sorted.open;
        self.outcome.ok = self.outcome.findings.is_empty();
    }

    fn is_expiring(&self, object: &Object) -> bool {
        self.ledger.expiry_explains(object, self.now)
    }

    pub fn heads(&self) -> Heads {
        self.chains.heads(&self.ledger, &self.expired_ends)
    }
}
