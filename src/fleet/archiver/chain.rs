//! Appends to one partition's chain. Its manifests are named by sequence alone, so a create-only
//! write settles which of two archivers goes on.
//!
//! A range of offsets is stored in three steps:
//!
//! 1. A claim names the offsets, and the paths of the objects.
//! 2. The objects are stored, unless they are there.
//! 3. A second manifest confirms them with their digests, and moves the partition's offset.
//!
//! Whoever finds a claim at the end of the chain reads that range again, and takes the last two
//! steps. An archiver that wakes late can only repeat that work.

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use super::context::ArchiverContext;
use super::error::WorkerStop;
use super::gather::{OffsetRange, RangeObject, SealedRange};
use super::head::{PartitionHead, find_head, path_after, position_after};
use super::policies::PolicyCache;
use crate::agent::upload::{CreateFile, ManifestStore};
use crate::catalog::ArchiveClient;
use crate::clock::{after, days};
use crate::digest::Digest;
use crate::format::chain::{ManifestDraft, rows_object};
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::manifest::{Claim, ManifestKind, Object, Partition, Report};
use crate::format::rowset::RowSet;
use crate::policy::{LockMode, Policy};
use crate::store::{Created, Retention, StoreError};

/// How many hex digits of its policy's digest an object's name has.
const POLICY_DIGITS: usize = 12;

pub(super) struct PartitionChain<'a> {
    context: &'a ArchiverContext,
    partition: i32,
    writer: WriterId,
    manifests: ManifestStore,
}

/// What a claim fixes, beside its offsets, so that whoever finishes it makes the same objects.
struct ClaimTerms {
    /// The claim's own number, which its objects are named after.
    sequence: Sequence,
    written: Timestamp,
    /// The policy for the archiver's own rows.
    policy: Digest,
}

impl<'a> PartitionChain<'a> {
    pub fn new(context: &'a ArchiverContext, partition: i32) -> Self {
        Self {
            context,
            partition,
            writer: WriterId::for_partition(context.connection.topic(), partition),
            manifests: ManifestStore::default(),
        }
    }

    /// Checks that the store can lock, and gives the chain's head. If there is no chain, it begins
    /// one.
    pub fn resume(&mut self, policies: &mut PolicyCache<'_>) -> Result<PartitionHead, WorkerStop> {
        let context = self.context;
        let archive = context.archive();
        let approved = context.config().approved.policy;

        let retention = days(approved.longest_retention_days());
        context.block_on(archive.store.check_lock(approved.lock, retention))?;

        // The cache keeps this policy known to the worker even after a reload has replaced it.
        let own = policies.get(approved.digest())?;

        let Some(head) = context.block_on(find_head(&archive, &self.writer))? else {
            let policies = [own.policy()];
            let start = empty_draft(ManifestKind::Start, archive.now(), approved.lock, &policies);
            return self.append(None, start);
        };

        // The head's writer may have stopped before it had stored the head's policies.
        for copy in &head.manifest.policies {
            let validator = policies.get(copy.sha256)?;
            let lock = head.manifest.lock;
            let request = self
                .manifests
                .store_policy(&archive, copy, validator.policy(), lock);
            context.block_on(request)?;
        }
        Ok(head)
    }

    /// Claims the range unless `head` does, stores its objects, and confirms them. It gives the new
    /// head.
    pub fn store(
        &mut self,
        mut head: PartitionHead,
        range: OffsetRange,
        policies: &mut PolicyCache<'_>,
    ) -> Result<PartitionHead, WorkerStop> {
        let config = self.context.config();
        let approved = &config.approved.policy;
        let terms = self.claim_terms(&head, approved);

        let own = policies.get(terms.policy)?;
        let range = range.seal(&self.writer, terms.written, own, &config)?;
        let named = self.name_objects(&range, &terms);
        let validators = range.policies.values();
        let named_policies: Vec<_> = validators.map(|each| each.policy()).collect();
        let draft = |kind| empty_draft(kind, terms.written, approved.lock, &named_policies);

        if head.progress.claim.is_none() {
            let mut progress = head.progress.clone();
            progress.claim = Some(Claim {
                offsets: (range.first_offset, range.progress.offset),
                since: head.last_stored(),
                policy: terms.policy,
                paths: named.iter().map(|object| object.path.clone()).collect(),
            });

            let mut claim = draft(ManifestKind::Claim);
            claim.partition = Some(progress);
            head = self.append(Some(&head), claim)?;
        }

        let mut confirmation = draft(ManifestKind::Data);
        let archive = self.context.archive();
        for (object, RangeObject { file, .. }) in named.into_iter().zip(range.objects) {
            let request = store_object(&archive, object, file, head.manifest.lock);
            confirmation.objects.push(self.context.block_on(request)?);
        }

        let mut progress = range.progress;
        let retention = days(approved.longest_retention_days());
        forget_silent_writers(
            &mut progress,
            &range.reports,
            after(terms.written, -retention),
        );
        confirmation.partition = Some(progress);
        confirmation.reports = range.reports;
        let head = self.append(Some(&head), confirmation)?;

        range
            .drops
            .log_and_count(self.partition, &self.context.metrics);
        Ok(head)
    }

    /// The terms of the claim that `head` is, or else those for a new claim after it.
    fn claim_terms(&self, head: &PartitionHead, approved: &Policy) -> ClaimTerms {
        match &head.progress.claim {
            Some(claim) => ClaimTerms {
                sequence: head.manifest.sequence,
                written: head.manifest.written,
                policy: claim.policy,
            },
            None => ClaimTerms {
                sequence: head.manifest.sequence.next(),
                written: self.context.archive().now().max(head.manifest.written),
                policy: approved.digest(),
            },
        }
    }

    /// Gives each of the range's objects its path. That holds no digest of the bytes, since another
    /// release may encode the same rows differently.
    fn name_objects(&self, range: &SealedRange, terms: &ClaimTerms) -> Vec<Object> {
        let mut named = Vec::with_capacity(range.objects.len());
        for object in &range.objects {
            let paths = object.sealed.rows.object_path(&self.writer, terms.sequence);
            let path = paths.named(&object.policy.short()[..POLICY_DIGITS]);
            let policy = range.policies[&object.policy].policy();
            named.push(rows_object(&object.sealed, path, policy, terms.written));
        }
        named
    }

    /// Signs and stores the manifest after `head`, and then its policies.
    fn append(
        &mut self,
        head: Option<&PartitionHead>,
        draft: ManifestDraft<'_>,
    ) -> Result<PartitionHead, WorkerStop> {
        let policies = draft.policies;
        let signer = self.context.keys().signer();
        let position = position_after(head, &self.writer);
        let signed = draft.sign(position, &signer, |_| path_after(head, &self.writer));

        let archive = self.context.archive();
        let lock = signed.manifest.lock;
        let request = self.manifests.store(&archive, &signed, policies, lock);
        if self.context.block_on(request)? == Created::Exists {
            return Err(WorkerStop::Overtaken);
        }
        self.context.metrics.note_manifest();

        let digest = signed.digest();
        Ok(PartitionHead::new(signed.manifest, digest))
    }
}

#[async_trait]
impl CreateFile for ArchiveClient {
    async fn create_file(
        &self,
        path: &str,
        bytes: Bytes,
        _: Digest,
        retention: Retention,
    ) -> Result<Created, StoreError> {
        self.create(path, bytes, retention).await
    }
}

/// An archiver's manifest with no objects and no reports, at the start of a partition.
fn empty_draft<'a>(
    kind: ManifestKind,
    written: Timestamp,
    lock: LockMode,
    policies: &'a [&'a Policy],
) -> ManifestDraft<'a> {
    ManifestDraft {
        kind,
        written,
        retained_from: written,
        lock,
        policies,
        objects: Vec::new(),
        reports: Vec::new(),
        partition: Some(Partition::default()),
    }
}

/// Forgets each writer whose last batch was sealed before `retained_since`. One that has been
/// silent for a whole retention has no rows left to repeat. One that has a report in this very
/// range is not silent, however old its times are.
fn forget_silent_writers(progress: &mut Partition, reports: &[Report], retained_since: Timestamp) {
    progress.marks.retain(|_, mark| {
        mark.sealed >= retained_since || reports.iter().any(|report| report.sealed == mark.sealed)
    });
}

/// Stores a claimed object, and gives it as the archive then has it.
async fn store_object(
    archive: &ArchiveClient,
    mut object: Object,
    file: Bytes,
    mode: LockMode,
) -> Result<Object, StoreError> {
    if archive.store(&object, file.clone(), mode).await? == Created::New {
        return Ok(object);
    }

    // Another release may have stored the same rows as other bytes, and then those are the object.
    // A file that is far larger can't be that, and is not read.
    let rows = RowSet::of(file.clone()).ok();
    let too_large = 4 * object.size + (1 << 20);
    for version in archive.versions(&object.path).await?.iter().rev() {
        if version.size >= too_large {
            continue;
        }

        let found = archive.read(version, 0..version.size).await?;
        let found = found.unwrap_or_default();
        if found == file || RowSet::of(found.clone()).ok() == rows {
            object.size = version.size;
            object.sha256 = Digest::of(&found);
            return Ok(object);
        }
    }

    // Something else has taken the path, which `verify` will report.
    object.path = layout::second_choice(&object.path, object.sha256);
    archive.store(&object, file, mode).await?;
    Ok(object)
}
