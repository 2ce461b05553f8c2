//! Empties the outbox, oldest sealed batch first, on a thread of its own: tailing never waits for the store.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::AgentError;
use crate::clock::{Clock, days};
use crate::digest::Digest;
use crate::format::chain::{Chain, SealedBatch, SignedManifest};
use crate::format::keys::{Role, Signer};
use crate::metrics::Metrics;
use crate::policy::{LockMode, Policy};
use crate::spool::Spool;
use crate::store::{Retention, Store, StoreError};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const PARALLEL_OBJECTS: usize = 4;

/// Where sealed batches go: an archive, or Kafka.
#[async_trait]
pub trait Delivery: Send {
    /// Stores the outbox's oldest sealed batch and removes it. If it fails, it can be called again.
    async fn deliver(
        &mut self,
        spool: &Spool,
        id: u64,
        sealed_batch: SealedBatch,
        link: Option<SignedManifest>,
    ) -> Result<(), AgentError>;
}

/// Reads its key again for each use, so that a rotated Secret takes effect without a restart.
#[derive(Clone)]
pub struct KeyFile {
    path: PathBuf,
    signer: Signer,
}

impl KeyFile {
    pub fn read(path: PathBuf) -> Result<Self, AgentError> {
        Ok(Self {
            signer: Signer::read(&path, Role::Writer)?,
            path,
        })
    }

    pub fn current(&mut self) -> &Signer {
        match Signer::read(&self.path, Role::Writer) {
            Ok(signer) => self.signer = signer,
            Err(error) => tracing::error!(%error, "keeping the last good signing key"),
        }
        &self.signer
    }
}

pub struct ArchiveDelivery {
    store: Arc<dyn Store>,
    chain: Chain,
    key: KeyFile,
    clock: Arc<dyn Clock>,
    limit: Option<DefaultDirectRateLimiter>,
    /// The lock that the store last proved that it can give. Any failure clears it.
    checked: Option<(LockMode, u32)>,
    policy: Option<(Digest, Arc<Policy>)>,
    stored_policies: HashSet<String>,
}

impl ArchiveDelivery {
    pub fn new(
        store: Arc<dyn Store>,
        chain: Chain,
        key: KeyFile,
        clock: Arc<dyn Clock>,
        rate: usize,
    ) -> Self {
        let rate = (rate as u32).try_into().ok().filter(|_| store.is_remote());
        let limit = rate.map(|rate| RateLimiter::direct(Quota::per_second(rate)));
        Self {
            store,
            chain,
            key,
            clock,
            limit,
            checked: None,
            policy: None,
            stored_policies: HashSet::new(),
        }
    }

    fn policy(&mut self, spool: &Spool, digest: Digest) -> Result<Arc<Policy>, AgentError> {
        let known = self
            .policy
            .take()
            .filter(|(known, _)| *known == digest)
            .map(|(_, policy)| Ok(policy));
        let policy = known.unwrap_or_else(|| spool.policy(digest).map(Arc::new))?;
        Ok(self.policy.insert((digest, policy)).1.clone())
    }

    async fn put(
        &self,
        path: &str,
        bytes: Bytes,
        digest: Digest,
        mode: LockMode,
        until: Timestamp,
    ) -> Result<(), AgentError> {
        if let Some(limit) = &self.limit {
            limit.until_ready().await;
        }
        // Each name holds a digest of its bytes, so one that exists is this object, stored by an earlier attempt.
        Ok(self
            .store
            .create(path, bytes, digest, Retention { mode, until })
            .await
            .map(drop)?)
    }
}

#[async_trait]
impl Delivery for ArchiveDelivery {
    async fn deliver(
        &mut self,
        spool: &Spool,
        id: u64,
        sealed_batch: SealedBatch,
        link: Option<SignedManifest>,
    ) -> Result<(), AgentError> {
        let policy = self.policy(spool, sealed_batch.report.policy)?;
        // The lock that is approved now, or a refused bucket would stay refused after `lock: none` was approved.
        let mode = match spool
            .period()?
            .filter(|period| period.report.policy != sealed_batch.report.policy)
        {
            Some(period) => spool.policy(period.report.policy)?.lock,
            None => policy.lock,
        };
        let lock = (mode, policy.longest_retention_days());
        // After a jump of this node's clock, the skew from the last reply is stale.
        let is_late = self
            .clock
            .now()
            .wall
            .duration_since(sealed_batch.report.since)
            .abs()
            > jiff::SignedDuration::from_hours(2);
        if self.checked.take() != Some(lock) || is_late {
            self.store.check_lock(mode, days(lock.1)).await?;
        }
        let objects = sealed_batch.objects.clone();
        let SignedManifest {
            path,
            file,
            manifest,
        } = match link {
            Some(link) => link,
            None => {
                let mut chain = self.chain.clone();
                let (now, skew) = (self.clock.now().wall, self.store.skew());
                let link =
                    chain.append(sealed_batch, (&policy, mode), self.key.current(), now, skew);
                spool.commit(|change| change.set_chain(&chain, Some(&link)))?;
                self.chain = chain;
                link
            }
        };
        self.put(
            &path,
            file.clone().into(),
            Digest::of(file.as_bytes()),
            mode,
            manifest.expires,
        )
        .await?;
        for object in &manifest.policies {
            if !self.stored_policies.contains(&object.path) {
                self.put(
                    &object.path,
                    policy.canonical().into(),
                    object.sha256,
                    mode,
                    object.expires,
                )
                .await?;
                self.stored_policies.insert(object.path.clone());
            }
        }
        let delivery = &*self;
        let uploads = futures::stream::iter(0..objects.len()).map(Ok);
        let upload = async |index: usize| {
            let object = &manifest.objects[index];
            delivery
                .put(
                    &object.path,
                    spool.object(id, index, &objects[index])?,
                    object.sha256,
                    mode,
                    object.expires,
                )
                .await
        };
        uploads
            .try_for_each_concurrent(PARALLEL_OBJECTS, &upload)
            .await?;
        self.checked = Some(lock);
        Ok(spool.remove(id, None)?)
    }
}

#[derive(Default)]
struct Status {
    /// Since when every attempt has failed, and the last cause.
    failing: Option<(Instant, String)>,
    fatal: Option<AgentError>,
}

pub struct Uploader {
    spool: Arc<Spool>,
    /// True once the agent is waiting to exit, which shortens the backoff.
    bell: watch::Sender<bool>,
    status: Arc<Mutex<Status>>,
    /// Uploading begins at the first ring, once the spool knows the policy in force.
    begin: Option<Box<dyn FnOnce() -> JoinHandle<()>>>,
    task: Option<JoinHandle<()>>,
}

impl Uploader {
    /// `wake` is called after each attempt.
    pub fn new(
        runtime: tokio::runtime::Handle,
        spool: Arc<Spool>,
        mut delivery: Box<dyn Delivery>,
        metrics: Arc<Metrics>,
        wake: impl Fn() + Send + 'static,
    ) -> Self {
        let (bell, mut rung) = watch::channel(false);
        let mut uploader = Self {
            spool: spool.clone(),
            bell,
            status: Arc::default(),
            begin: None,
            task: None,
        };
        let status = uploader.status.clone();
        let task = async move {
            let mut backoff = FIRST_RETRY;
            loop {
                rung.mark_unchanged();
                let outcome = match spool.next_sealed_batch() {
                    Ok(Some((id, sealed_batch, link))) => {
                        delivery.deliver(&spool, id, sealed_batch, link).await
                    }
                    Ok(None) if rung.changed().await.is_ok() => continue,
                    Ok(None) => return,
                    Err(error) => Err(error.into()),
                };
                let may_retry = status
                    .lock()
                    .expect("no holder panics")
                    .note(outcome, backoff, &metrics);
                wake();
                match may_retry {
                    Some(false) => return,
                    None => backoff = FIRST_RETRY,
                    Some(true) => {
                        let is_hurried = *rung.borrow();
                        // The jitter keeps a fleet from returning all at once after an outage.
                        let wait = backoff
                            .mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0) % 512) / 1024.0);
                        let _ =
                            tokio::time::timeout(wait, rung.wait_for(|hurry| *hurry != is_hurried))
                                .await;
                        backoff = (backoff * 2).min(if *rung.borrow() {
                            Duration::from_secs(1)
                        } else {
                            LONGEST_RETRY
                        });
                    }
                }
            }
        };
        uploader.begin = Some(Box::new(move || runtime.spawn(task)));
        uploader
    }

    /// Call after anything may have been sealed.
    pub fn ring(&mut self) {
        if let Some(begin) = self.begin.take() {
            self.task = Some(begin());
        }
        self.bell
            .send_if_modified(|_| self.spool.outbox_bytes() > 0);
    }

    pub fn hurry(&mut self) {
        self.ring();
        self.bell.send_replace(true);
    }

    /// Fails if uploading has ended for good, or every attempt has failed for longer than `patience`.
    pub fn check(&self, patience: Option<Duration>) -> Result<(), AgentError> {
        // Before the status is read, since a task that ends by itself has left its error there.
        let has_ended = self.task.as_ref().is_some_and(JoinHandle::is_finished);
        let mut status = self.status.lock().expect("no holder panics");
        match (status.fatal.take(), &status.failing) {
            (Some(error), _) => Err(error),
            _ if has_ended => Err(AgentError::NotStored(
                "the uploader has failed; please report this as a bug".into(),
            )),
            (_, Some((since, cause))) if patience.is_some_and(|most| since.elapsed() > most) => {
                Err(AgentError::NotStored(cause.clone()))
            }
            _ => Ok(()),
        }
    }
}

impl Status {
    /// `None` on success, and otherwise whether to try again.
    fn note(
        &mut self,
        outcome: Result<(), AgentError>,
        backoff: Duration,
        metrics: &Metrics,
    ) -> Option<bool> {
        match outcome {
            Ok(()) => {
                metrics.note_manifest();
                self.failing
                    .take()
                    .inspect(|_| tracing::info!("uploads work again"));
                None
            }
            Err(AgentError::Store(
                error @ (StoreError::Unavailable(_) | StoreError::Denied(_)),
            )) => {
                metrics.upload_errors.inc();
                tracing::warn!(%error, retry_within = ?backoff, "upload failed; the records wait in the spool");
                self.failing = Some((
                    self.failing
                        .take()
                        .map_or_else(Instant::now, |(since, _)| since),
                    error.to_string(),
                ));
                Some(true)
            }
            Err(error) => {
                self.fatal = Some(error);
                Some(false)
            }
        }
    }
}
