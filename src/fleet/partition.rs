//! One partition's chain. Its manifests are named by sequence alone, so a create-only write settles who goes on.
//!
//! A claim names a range of offsets and the paths of its objects. Whoever finds a claim at the end of the chain stores
//! those objects, unless they are there, and confirms them. An archiver that wakes late can only repeat that work.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::archiver::Shared;
use super::envelope::{self, Refusal};
use super::gather::{Dropped, Drops, Gathered, Gathering, Known, Message};
use super::{unavailable, unusable};
use crate::agent::{AgentConfig, AgentError};
use crate::catalog::{Listing, Opened};
use crate::clock::{after, days};
use crate::digest::Digest;
use crate::format::chain::policy_object;
use crate::format::ids::{Sequence, WriterId};
use crate::format::keys::SignatureError;
use crate::format::layout;
use crate::format::manifest::{Claim, Manifest, ManifestKind, Object, Partition};
use crate::format::rowset::RowSet;
use crate::format::signed::{self, FORMAT, Signed};
use crate::provenance::day_of;
use crate::store::{Created, Retention, StoreError};

/// Decoded rows are held in memory until they are stored. The workers of one process share the second figure.
const GATHER_BYTES: usize = 64 << 20;
const SHARED_GATHER_BYTES: usize = 512 << 20;
const POLL: Duration = Duration::from_millis(100);

pub(super) enum Halt {
    /// Another archiver has moved the chain on.
    Overtaken,
    /// Until the archiver is upgraded, or given a key or a policy.
    Paused(String),
    Failed(AgentError),
}

impl<E: Into<AgentError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    partition: i32,
    writer: WriterId,
    stop: Arc<AtomicBool>,
    known: HashMap<Digest, Arc<Known>>,
    stored_policies: std::collections::HashSet<String>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, partition: i32, stop: Arc<AtomicBool>) -> Self {
        let writer = WriterId::for_partition(&shared.connection.topic, partition);
        Self {
            shared,
            partition,
            writer,
            stop,
            known: HashMap::new(),
            stored_policies: Default::default(),
        }
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, StoreError>>) -> Result<T, Halt> {
        Ok(self.shared.runtime.block_on(work)?)
    }

    fn tip(&self) -> Result<Option<Signed<Manifest>>, Halt> {
        let archive = &self.shared.archive();
        let mut folders = self.wait(archive.folders(layout::MANIFESTS))?;
        folders.retain(|day| day.parse::<jiff::civil::Date>().is_ok());
        let (mut tip, mut untrusted) = (None, HashMap::new());
        let paused = |(path, signature_error): (String, SignatureError)| {
            Halt::Paused(format!(
                "{path}: {signature_error}; give every archiver's --key"
            ))
        };
        'folders: for folder in folders
            .iter()
            .rev()
            .map(String::as_str)
            .chain([layout::FIRST_DAY_OF_ARCHIVERS])
        {
            for entry in self
                .wait(archive.list(&layout::writer_folder(folder, &self.writer)))?
                .into_iter()
                .rev()
            {
                let Some(Opened { path, valid }) =
                    self.wait(archive.manifests(Listing::from([entry])))?.pop()
                else {
                    continue;
                };
                match valid {
                    Ok((manifest, _)) => tip = Some(manifest),
                    // Another archiver's, as far as can be told, so the chain may go further than it can be trusted.
                    Err(
                        signature_error @ (SignatureError::UnknownKey | SignatureError::Format),
                    ) => return Err(paused((path, signature_error))),
                    Err(signature_error) => drop(untrusted.insert(path, signature_error)),
                }
                if tip.is_some() {
                    break 'folders;
                }
            }
        }
        // Any other stray matters only where the next manifest belongs.
        untrusted
            .remove_entry(&self.path_after(tip.as_ref()))
            .map_or(Ok(tip), |stray| Err(paused(stray)))
    }

    fn path_after(&self, tip: Option<&Signed<Manifest>>) -> String {
        let (folder, sequence) = tip.map_or(
            (layout::FIRST_DAY_OF_ARCHIVERS.to_owned(), Sequence::FIRST),
            |tip| {
                (
                    day_of(tip.body.written).to_string(),
                    tip.body.sequence.next(),
                )
            },
        );
        layout::archiver_manifest(folder, &self.writer, sequence)
    }

    /// Signs and stores the manifest after `tip`, and then its policies.
    fn append(
        &mut self,
        tip: Option<&Signed<Manifest>>,
        mut manifest: Manifest,
        policies: &[Arc<Known>],
    ) -> Result<Signed<Manifest>, Halt> {
        let longest = policies
            .iter()
            .map(|known| known.policy.longest_retention_days())
            .max()
            .unwrap_or_default();
        manifest.expires = after(manifest.written, days(longest));
        if let Some(tip) = tip {
            (manifest.sequence, manifest.previous) = (tip.body.sequence.next(), Some(tip.digest));
            manifest.expires = manifest.expires.max(tip.body.expires);
        }
        manifest.policies = policies
            .iter()
            .map(|known| policy_object(&known.policy, manifest.written))
            .collect();
        let path = self.path_after(tip);
        let body = serde_json::to_vec(&manifest).expect("a manifest has only string keys");
        let file = signed::sign(
            &path,
            &body,
            self.shared.key.lock().expect("no holder panics").current(),
        );
        let digest = Digest::of(&file);
        if self.put(&path, file.into(), &manifest, manifest.expires)? == Created::Exists {
            return Err(Halt::Overtaken);
        }
        self.store_policies(&manifest)?;
        self.shared.metrics.note_manifest();
        Ok(Signed {
            path,
            digest,
            is_retired: false,
            body: manifest,
        })
    }

    fn put(
        &self,
        path: &str,
        file: Bytes,
        manifest: &Manifest,
        until: Timestamp,
    ) -> Result<Created, Halt> {
        self.wait(self.shared.archive().create(
            path,
            file,
            Retention {
                mode: manifest.lock,
                until,
            },
        ))
    }

    fn store_policies(&mut self, manifest: &Manifest) -> Result<(), Halt> {
        for copy in &manifest.policies {
            if !self.stored_policies.contains(&copy.path) {
                let file = self.policy(copy.sha256)?.policy.canonical();
                self.put(&copy.path, file.into(), manifest, copy.expires)?;
                self.stored_policies.insert(copy.path.clone());
            }
        }
        Ok(())
    }

    /// The approved policy, or one that an archiver approved earlier and so stored.
    fn policy(&mut self, digest: Digest) -> Result<Arc<Known>, Halt> {
        if let Some(known) = self.known.get(&digest) {
            return Ok(known.clone());
        }
        let (archive, approved) = (&self.shared.archive(), self.shared.config().approved.policy);
        let mut policy = Some(approved).filter(|policy| policy.digest() == digest);
        let mut days = if policy.is_some() {
            Vec::new()
        } else {
            self.wait(archive.folders(layout::POLICIES))?
        };
        while let (None, Some(day)) = (&policy, days.pop()) {
            for version in self
                .wait(archive.versions(&layout::policy(&day, digest)))?
                .iter()
                .filter(|v| v.size < 16 << 20)
            {
                let file = self
                    .wait(archive.read(version, 0..version.size))?
                    .filter(|file| Digest::of(file) == digest);
                policy = policy.or(file.and_then(|file| serde_json::from_slice(&file).ok()));
            }
        }
        let unknown = || {
            Halt::Paused(format!(
                "an agent runs policy {digest}; give the archiver that approved pipeline"
            ))
        };
        let known = Arc::new(Known::new(policy.ok_or_else(unknown)?));
        Ok(self.known.entry(digest).or_insert(known).clone())
    }

    fn blank(
        &self,
        kind: ManifestKind,
        config: &AgentConfig,
        written: Timestamp,
        state: Partition,
    ) -> Manifest {
        let (writer, lock, partition) = (
            self.writer.clone(),
            config.approved.policy.lock,
            Some(state),
        );
        let (policies, objects, reports) = Default::default();
        Manifest {
            format: FORMAT,
            kind,
            writer,
            sequence: Sequence::FIRST,
            previous: None,
            written,
            expires: written,
            lock,
            policies,
            objects,
            reports,
            partition,
        }
    }

    /// Stores what the partition holds until told to stop, or with `once` up to its present end.
    pub fn run(&mut self, once: bool) -> Result<(), Halt> {
        let (shared, config) = (self.shared.clone(), self.shared.config());
        let (policy, topic) = (&config.approved.policy, &shared.connection.topic);
        self.wait(
            shared
                .archive()
                .store
                .check_lock(policy.lock, days(policy.longest_retention_days())),
        )?;
        let own = self.policy(policy.digest())?;
        let mut tip = match self.tip()? {
            Some(tip) => tip,
            None => self.append(
                None,
                self.blank(
                    ManifestKind::Start,
                    &config,
                    shared.archive().now(),
                    Partition::default(),
                ),
                &[own],
            )?,
        };
        self.store_policies(&tip.body)?;
        let defaults = [
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let fixed = [
            ("group.id", "auditsink"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
        ];
        let group = shared.group();
        let consumer: BaseConsumer = shared
            .connection
            .client(&defaults, &fixed)
            .set("group.id", group)
            .create()
            .map_err(unusable)?;
        let (low, high) = consumer
            .fetch_watermarks(topic, self.partition, Duration::from_secs(3))
            .map_err(unavailable)?;
        let state = tip.body.partition.clone().unwrap_or_default();
        let start = Some(
            state
                .claim
                .as_ref()
                .map_or(state.offset, |claim| claim.offsets.0),
        )
        .filter(|start| *start <= high)
        .unwrap_or(low)
        .max(low);
        let mut place = TopicPartitionList::new();
        place
            .add_partition_offset(topic, self.partition, Offset::Offset(start))
            .and_then(|()| consumer.assign(&place))
            .map_err(unavailable)?;
        let mut next = start;
        loop {
            let state = tip.body.partition.clone().unwrap_or_default();
            let end = state.claim.as_ref().map(|claim| claim.offsets.1.min(high));
            let since = state
                .claim
                .as_ref()
                .map_or((state.offset > 0).then_some(tip.body.written), |claim| {
                    claim.since
                });
            let mut gathering = Gathering::new(state.clone(), since);
            if next != state.offset {
                gathering.reach(next);
            }
            let outcome = self.gather(&consumer, &mut gathering, end, once.then_some(high));
            let is_whole = end.is_none_or(|end| gathering.state.offset >= end);
            next = gathering.state.offset;
            if is_whole && gathering.first.is_some() {
                tip = self.store(tip, gathering)?;
            }
            outcome?;
            self.gauge(&shared.metrics.archiver_paused).set(0);
            if self.stop.load(Ordering::Relaxed) || (once && next >= high) {
                return Ok(());
            }
        }
    }

    pub fn gauge(
        &self,
        family: &crate::metrics::By<1, prometheus_client::metrics::gauge::Gauge>,
    ) -> prometheus_client::metrics::gauge::Gauge {
        family
            .get_or_create(&[("partition", self.partition.to_string())])
            .clone()
    }

    /// Reads to the end of an open claim, or else until it is time to store or `goal` is reached.
    fn gather(
        &mut self,
        consumer: &BaseConsumer,
        gathering: &mut Gathering,
        claim_end: Option<i64>,
        goal: Option<i64>,
    ) -> Result<(), Halt> {
        let (shared, began, stored) = (self.shared.clone(), Instant::now(), gathering.state.offset);
        let (topic, interval, lag) = (
            &shared.connection.topic,
            shared.config().settings.flush_interval,
            self.gauge(&shared.metrics.archiver_lag_messages),
        );
        let (mut heard_at, mut measured_at) = (began, began);
        loop {
            let most = GATHER_BYTES
                .min(SHARED_GATHER_BYTES / shared.workers.load(Ordering::Relaxed).max(1));
            let is_due = claim_end.is_none()
                && (gathering.bytes >= most || (goal.is_none() && began.elapsed() >= interval));
            if is_due
                || self.stop.load(Ordering::Relaxed)
                || claim_end
                    .or(goal)
                    .is_some_and(|end| gathering.state.offset >= end)
            {
                return Ok(());
            }
            if measured_at.elapsed() > Duration::from_secs(5) {
                let marks =
                    consumer.fetch_watermarks(topic, self.partition, Duration::from_secs(1));
                marks
                    .into_iter()
                    .for_each(|(_, high)| _ = lag.set((high - stored).max(0)));
                measured_at = Instant::now();
            }
            let message = match consumer.poll(POLL) {
                Some(Ok(message)) => message,
                _ if claim_end.or(goal).is_some()
                    && heard_at.elapsed() > Duration::from_secs(10) =>
                {
                    return Err(unavailable("no reply").into());
                }
                Some(Err(error)) => {
                    tracing::warn!(%error, partition = self.partition, "Kafka reports a fault");
                    continue;
                }
                _ => continue,
            };
            heard_at = Instant::now();
            gathering.add(
                message.offset(),
                self.open(message.payload().unwrap_or_default())?,
            );
        }
    }

    /// Pauses at a message that may be an agent's and can't be stored yet.
    fn open(&mut self, value: &[u8]) -> Result<Message, Halt> {
        let place = (self.shared.connection.topic.as_str(), self.partition);
        match envelope::open(place, value, &self.shared.archive().keys) {
            Ok(batch) if batch.format > FORMAT => Err(Halt::Paused(format!(
                "an agent sends format {}; upgrade the archiver",
                batch.format
            ))),
            Ok(batch) => match batch.policy[..].try_into() {
                Ok(digest) => Ok(Message::Batch(
                    batch,
                    self.policy(Digest::from_bytes(digest))?,
                )),
                Err(_) => Ok(Message::Undecodable),
            },
            Err(Refusal::Forged) => Ok(Message::Forged),
            Err(Refusal::UntrustedKey(key)) if self.shared.skipped_keys.contains(&key) => {
                Ok(Message::Skipped)
            }
            Err(Refusal::UntrustedKey(key)) => Err(Halt::Paused(format!(
                "a batch is signed by the unknown key {0}; give its public key with --key, or give --skip-key {0} to \
                 pass over its batches as a gap",
                hex::encode(key)
            ))),
        }
    }

    fn report_drops(&self, drops: Drops) {
        let metrics = &self.shared.metrics;
        let partition = self.partition;
        for ((node, dropped), count) in drops {
            match dropped {
                Dropped::Rejected(reason) => {
                    metrics
                        .rejected
                        .get_or_create(&[("reason", reason.to_string())])
                        .inc_by(count);
                    tracing::warn!(partition, node, count, %reason, "rejected messages: {}", reason.explanation());
                }
                Dropped::Lost(reason) => {
                    metrics
                        .gaps
                        .get_or_create(&[("reason", reason.to_string())])
                        .inc_by(count);
                    tracing::warn!(partition, node, count, %reason, "records may have been missed; recorded a gap");
                }
                Dropped::Repeated => {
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

    /// Claims the range unless `tip` has, stores its objects, and confirms them.
    fn store(
        &mut self,
        mut tip: Signed<Manifest>,
        gathering: Gathering,
    ) -> Result<Signed<Manifest>, Halt> {
        let (config, before) = (
            self.shared.config(),
            tip.body.partition.clone().unwrap_or_default(),
        );
        let (is_claimed, first) = (before.claim.is_some(), gathering.first.unwrap_or_default());
        let (at, claim) = if is_claimed {
            (tip.body.written, tip.body.sequence)
        } else {
            (
                self.shared.archive().now().max(tip.body.written),
                tip.body.sequence.next(),
            )
        };
        let (since, policy) = (
            gathering.since,
            before
                .claim
                .as_ref()
                .map_or_else(|| config.approved.policy.digest(), |claim| claim.policy),
        );
        let own = self.policy(policy)?;
        let Gathered {
            objects,
            reports,
            mut state,
            policies,
            drops,
        } = gathering.finish(&self.writer, at, &config, own)?;
        let objects = objects.into_iter().map(|(sealed, file, policy)| {
            let path = sealed
                .rows
                .object_path(&self.writer, claim)
                .named(&policy.short()[..12]);
            let policy = &policies[&policy].policy;
            let expires = after(at, days(policy.retention_days_of(&sealed.rows.table)));
            let rows = Some(sealed.rows_under(policy, at));
            (
                Object {
                    path,
                    size: sealed.size,
                    sha256: sealed.sha256,
                    expires,
                    rows,
                },
                file,
            )
        });
        let (objects, policies): (Vec<_>, Vec<_>) =
            (objects.collect(), policies.values().cloned().collect());
        if !is_claimed {
            let claim = Claim {
                offsets: (first, state.offset),
                since,
                policy,
                paths: objects
                    .iter()
                    .map(|(object, _)| object.path.clone())
                    .collect(),
            };
            let manifest = self.blank(
                ManifestKind::Claim,
                &config,
                at,
                Partition {
                    claim: Some(claim),
                    ..before
                },
            );
            tip = self.append(Some(&tip), manifest, &policies)?;
        }
        let objects = objects
            .into_iter()
            .map(|(object, file)| self.store_object(object, file, &tip.body))
            .collect::<Result<_, _>>()?;
        // A writer that has been silent for a whole retention has no rows left to repeat.
        let forgotten = after(at, -days(config.approved.policy.longest_retention_days()));
        state.marks.retain(|_, mark| {
            mark.sealed >= forgotten || reports.iter().any(|report| report.sealed == mark.sealed)
        });
        let manifest = Manifest {
            objects,
            reports,
            ..self.blank(ManifestKind::Data, &config, at, state)
        };
        let tip = self.append(Some(&tip), manifest, &policies)?;
        self.report_drops(drops);
        Ok(tip)
    }

    /// Another version of auditsink may have stored the same rows as other bytes, and then those are the object.
    fn store_object(&self, object: Object, file: Bytes, claim: &Manifest) -> Result<Object, Halt> {
        if self.wait(
            self.shared
                .archive()
                .store(&object, file.clone(), claim.lock),
        )? == Created::New
        {
            return Ok(object);
        }
        let (archive, rows) = (&self.shared.archive(), RowSet::of(file.clone()).ok());
        for version in self
            .wait(archive.versions(&object.path))?
            .iter()
            .rev()
            .filter(|version| version.size < 4 * object.size + (1 << 20))
        {
            let found = self
                .wait(archive.read(version, 0..version.size))?
                .unwrap_or_default();
            if found == file || RowSet::of(found.clone()).ok() == rows {
                return Ok(Object {
                    size: version.size,
                    sha256: Digest::of(&found),
                    ..object
                });
            }
        }
        // Something else has taken the name. `verify` will report it.
        let path = layout::second_choice(&object.path, object.sha256);
        self.put(&path, file, claim, object.expires)?;
        Ok(Object { path, ..object })
    }
}
