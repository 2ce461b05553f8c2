//! Delivers sealed batches straight to an archive.
//!
//! The order of the steps lets any of them be repeated after a crash:
//!
//! 1. The store proves that it can lock.
//! 2. The manifest is signed and committed to the spool, which fixes every path and every byte.
//! 3. The manifest is stored, then its policy, and then its objects.
//! 4. The batch is removed from the spool.
//!
//! Each path holds a digest of its bytes. A file that exists already is therefore the same file,
//! stored by an earlier attempt.

use std::num::NonZeroU32;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::SignedDuration;

use super::delivery::Delivery;
use super::key_file::KeyFile;
use super::manifest_store::{CreateFile, ManifestStore};
use crate::agent::AgentError;
use crate::clock::{Clock, days};
use crate::digest::Digest;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::encode::SealedObject;
use crate::format::manifest::{Object, Report};
use crate::policy::{LockMode, Policy};
use crate::spool::Spool;
use crate::spool::WaitingBatch;
use crate::store::{Created, Retention, Store, StoreError};

/// How many objects of one batch are uploaded at once.
const PARALLEL_OBJECTS: usize = 4;
/// If a report began further from the present than this, the node's clock may have jumped.
const LONGEST_USUAL_AGE: SignedDuration = SignedDuration::from_hours(2);

/// Appends sealed batches to one chain in an archive.
pub struct ArchiveDelivery {
    archive: RateLimitedStore,
    manifests: ManifestStore,
    /// It changes only after the spool has committed the same change.
    chain: Chain,
    key: KeyFile,
    clock: Arc<dyn Clock>,
    /// The lock that the store last proved that it can give. A failed upload clears it.
    proven_lock: Option<RequiredLock>,
    /// The policy of the last batch, which the next batch most likely has too.
    last_policy: Option<(Digest, Arc<Policy>)>,
}

/// The object lock that a batch needs from the store.
#[derive(Clone, Copy, PartialEq)]
struct RequiredLock {
    mode: LockMode,
    retention_days: u32,
}

impl ArchiveDelivery {
    /// `requests_per_second` applies only to a bucket, and 0 sets no limit.
    pub fn new(
        store: Arc<dyn Store>,
        chain: Chain,
        key: KeyFile,
        clock: Arc<dyn Clock>,
        requests_per_second: usize,
    ) -> Self {
        Self {
            archive: RateLimitedStore::new(store, requests_per_second),
            manifests: ManifestStore::default(),
            chain,
            key,
            clock,
            proven_lock: None,
            last_policy: None,
        }
    }

    fn policy(&mut self, spool: &Spool, digest: Digest) -> Result<Arc<Policy>, AgentError> {
        if let Some((last_digest, policy)) = &self.last_policy
            && *last_digest == digest
        {
            return Ok(policy.clone());
        }

        let policy = Arc::new(spool.policy(digest)?);
        self.last_policy = Some((digest, policy.clone()));
        Ok(policy)
    }

    /// Asks the store whether it can give the lock, unless its last answer still holds.
    async fn check_lock(&mut self, lock: RequiredLock, report: &Report) -> Result<(), StoreError> {
        let is_proven = self.proven_lock.take() == Some(lock);

        // After a jump of this node's clock, the skew from the store's last reply is stale. Any
        // request measures it again.
        let age = self.clock.now().wall.duration_since(report.since);
        let may_have_jumped = age.abs() > LONGEST_USUAL_AGE;

        if is_proven && !may_have_jumped {
            return Ok(());
        }
        let retention = days(lock.retention_days);
        self.archive.store.check_lock(lock.mode, retention).await
    }

    /// Signs the batch's manifest, and commits it to the spool with the chain's new position.
    fn sign(
        &mut self,
        spool: &Spool,
        batch: SealedBatch,
        policy: &Policy,
        mode: LockMode,
    ) -> Result<SignedManifest, AgentError> {
        let now = self.clock.now().wall;
        let skew = self.archive.store.skew();
        let mut chain = self.chain.clone();
        let signed = chain.append(batch, policy, mode, self.key.current(), now, skew);

        spool.commit(|change| change.set_chain(&chain, Some(&signed)))?;
        self.chain = chain;
        Ok(signed)
    }

    /// `sealed` and `named` are the same objects, as the spool and the manifest describe them.
    async fn store_objects(
        &self,
        spool: &Spool,
        id: u64,
        sealed: &[SealedObject],
        named: &[Object],
        mode: LockMode,
    ) -> Result<(), AgentError> {
        let store_object = async |index: usize| {
            let bytes = spool.object(id, index, &sealed[index])?;
            let object = &named[index];
            let retention = Retention {
                mode,
                until: object.expires,
            };
            self.archive
                .create_file(&object.path, bytes, object.sha256, retention)
                .await?;
            Ok(())
        };

        futures::stream::iter(0..sealed.len())
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_OBJECTS, &store_object)
            .await
    }
}

#[async_trait]
impl Delivery for ArchiveDelivery {
    async fn deliver(&mut self, spool: &Spool, waiting: WaitingBatch) -> Result<(), AgentError> {
        let WaitingBatch {
            number,
            batch,
            signed,
        } = waiting;
        let policy = self.policy(spool, batch.report.policy)?;
        let lock = RequiredLock {
            mode: approved_lock_mode(spool, &batch.report, &policy)?,
            retention_days: policy.longest_retention_days(),
        };
        self.check_lock(lock, &batch.report).await?;

        let objects = batch.objects.clone();
        let signed = match signed {
            Some(signed) => signed,
            None => self.sign(spool, batch, &policy, lock.mode)?,
        };

        self.manifests
            .store(&self.archive, &signed, &[&policy], lock.mode)
            .await?;
        self.store_objects(spool, number, &objects, &signed.manifest.objects, lock.mode)
            .await?;

        self.proven_lock = Some(lock);
        spool.remove(number, None)?;
        Ok(())
    }
}

/// The lock mode that is approved now, even for a report that was sealed under an earlier `policy`.
/// Otherwise a bucket that can't lock would stay refused after `lock: none` was approved.
fn approved_lock_mode(
    spool: &Spool,
    report: &Report,
    policy: &Policy,
) -> Result<LockMode, AgentError> {
    if let Some(open) = spool.open_report()?
        && open.report.policy != report.policy
    {
        return Ok(spool.policy(open.report.policy)?.lock);
    }
    Ok(policy.lock)
}

/// A store, with a limit on how often files are created in it.
struct RateLimitedStore {
    store: Arc<dyn Store>,
    limiter: Option<DefaultDirectRateLimiter>,
}

impl RateLimitedStore {
    fn new(store: Arc<dyn Store>, requests_per_second: usize) -> Self {
        let limiter = match NonZeroU32::new(requests_per_second as u32) {
            Some(rate) if store.is_remote() => Some(RateLimiter::direct(Quota::per_second(rate))),
            _ => None,
        };
        Self { store, limiter }
    }
}

#[async_trait]
impl CreateFile for RateLimitedStore {
    async fn create_file(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        retention: Retention,
    ) -> Result<Created, StoreError> {
        if let Some(limiter) = &self.limiter {
            limiter.until_ready().await;
        }
        self.store.create(path, bytes, digest, retention).await
    }
}
