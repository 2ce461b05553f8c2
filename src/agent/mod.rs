//! Tail, admit and spool, joined. [`Agent`] takes one step at a time and leaves no thread running, so that a simulation can
//! drive it; `run` gives it discovery, an uploader and a clock.

mod drift;
pub mod dry_run;
pub mod handover;
pub mod import;
mod reload;
pub mod run;
mod sink;
pub mod upload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use self::drift::DriftLog;
use crate::admit::{AdmittedRows, Admitter, NeedsPseudonymKey, PseudonymKey};
use crate::clock::{Now, after};
use crate::format::keys::KeyError;
use crate::format::manifest::{ManifestKind, Pause, PauseCause, Report};
use crate::metrics::Metrics;
use crate::policy::{Approved, Settings};
use crate::provenance::{GapReason, Origin, Position};
use crate::spool::{LastGood, MaxObjectBytes, OpenReport, Spool, SpoolError};
use crate::store::StoreError;
use crate::tail::{Bindings, DiscoveryEvent, EndedPeriod, PodFolders, Progress, Tail, WatcherDied};

/// Rows are committed this long after the last commit at the latest, unless a backlog is being read.
pub const TICK: Duration = Duration::from_millis(250);
/// Positions with no rows behind them can wait: losing them costs only a little reading.
const IDLE_COMMIT: Duration = Duration::from_secs(2);
/// The agent steps at least this often, so a much longer wait means that it was frozen.
const LONGEST_REST: Duration = Duration::from_secs(4);
const STALL: Duration = Duration::from_secs(10);
/// However short the flush interval, an idle agent writes no more than one manifest in this time.
const SHORTEST_HEARTBEAT: Duration = Duration::from_secs(1);
/// When a container ends, its node may be next, so rows wait no longer than this since the last seal.
const SEAL_AFTER_ENDING: Duration = Duration::from_secs(2);
/// What the spool may need for its own bookkeeping, beside the rows that are being sealed.
const BOOKKEEPING_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Pseudonyms(#[from] NeedsPseudonymKey),
    #[error(transparent)]
    Watcher(#[from] WatcherDied),
    #[error("{0}")]
    Setup(String),
    #[error("{0}; nothing is lost: what was read waits in the state directory for the next run")]
    NotStored(String),
}

/// What an agent enforces, and how it runs.
#[derive(Clone, PartialEq)]
pub struct AgentConfig {
    pub approved: Approved,
    pub settings: Settings,
    pub pseudonyms: Option<PseudonymKey>,
}

impl AgentConfig {
    pub fn admitter(&self) -> Result<Admitter, NeedsPseudonymKey> {
        Admitter::new(
            &self.approved.policy,
            &self.settings,
            self.pseudonyms.as_ref(),
        )
    }

    fn admitters(&self) -> Result<Vec<Admitter>, NeedsPseudonymKey> {
        (0..self.settings.threads)
            .map(|_| self.admitter())
            .collect()
    }

    pub fn bindings(&self) -> Arc<Bindings> {
        Arc::new(Bindings::new(&self.approved.policy, &self.settings))
    }

    fn heartbeat(&self) -> Duration {
        self.settings.flush_interval.max(SHORTEST_HEARTBEAT)
    }

    /// An empty report. The uploader fills in the writer.
    pub fn report(&self, kind: ManifestKind, now: Timestamp) -> Report {
        Report {
            kind,
            writer: Default::default(),
            node: self.settings.node.clone(),
            since: now,
            sealed: now,
            first_sealed: None,
            next_due: None,
            policy: self.approved.policy.digest(),
            approval: self.approved.approval.clone(),
            sources: Vec::new(),
            pauses: Vec::new(),
            clock_error: None,
            missed_a_pod: false,
        }
    }
}

pub struct Agent {
    config: AgentConfig,
    bindings: Arc<Bindings>,
    tail: Tail,
    /// One for each reading thread.
    admitters: Vec<Admitter>,
    spool: Arc<Spool>,
    limit: MaxObjectBytes,
    metrics: Arc<Metrics>,
    drift: DriftLog,
    period: OpenReport,
    /// Only between two steps of a backlog.
    sealing: Option<Seal>,
    /// Sources were found or lost since the last commit, which a restart must know to tell what it missed.
    has_news: bool,
    /// A container has ended since the last seal, and rows were waiting then.
    has_ending: bool,
    last_step: Now,
    committed_at: Instant,
    measured_at: Instant,
    sealed_at: Instant,
}

/// A period that has ended, and is not yet durable.
struct Seal {
    kind: Option<ManifestKind>,
    report: Report,
    batches: Vec<AdmittedRows>,
    positions: Vec<Position>,
    next: OpenReport,
}

impl Seal {
    fn commit(self, spool: &Spool, limit: MaxObjectBytes) -> Result<(), SpoolError> {
        spool.commit(|change| {
            change.set_positions(&self.positions)?;
            change.set_period(&self.next)?;
            let kind = |objects| {
                self.kind.unwrap_or(if objects > 0 {
                    ManifestKind::Data
                } else {
                    ManifestKind::Heartbeat
                })
            };
            change.seal(self.batches, limit, |objects| Report {
                kind: kind(objects),
                ..self.report
            })
        })
    }
}

/// Seals what a crash left, under the policy that admitted it. Returns what the last run followed.
fn recover(
    spool: &Spool,
    settings: &Settings,
    limit: MaxObjectBytes,
) -> Result<Option<Arc<Bindings>>, SpoolError> {
    let Some(OpenReport {
        report,
        is_closed,
        pod_folders,
    }) = spool.period()?
    else {
        return Ok(None);
    };
    let earlier = Arc::new(Bindings::new(&spool.policy(report.policy)?, settings));
    if !is_closed {
        let mut positions = spool.positions()?;
        let sources = positions
            .iter_mut()
            .map(|position: &mut Position| position.tally.next_period());
        let sources = sources
            .filter(|tally| tally.open || !tally.is_blank())
            .collect();
        spool.commit(|change| {
            change.set_positions(&positions)?;
            change.set_period(&OpenReport {
                report: report.clone(),
                is_closed: true,
                pod_folders,
            })?;
            change.seal(Vec::new(), limit, |_| Report {
                kind: ManifestKind::Data,
                sources,
                ..report
            })
        })?;
    }
    Ok(Some(earlier))
}

impl Agent {
    /// Discovery must be given [`Self::bindings`]. Its first survey goes to [`Self::see`] before [`Self::start`].
    pub fn new(
        config: AgentConfig,
        spool: Arc<Spool>,
        limit: MaxObjectBytes,
        metrics: Arc<Metrics>,
        now: Now,
    ) -> Result<Self, AgentError> {
        let (admitters, bindings) = (config.admitters()?, config.bindings());
        let earlier = recover(&spool, &config.settings, limit)?;
        let tail = Tail::new(
            bindings.clone(),
            earlier,
            spool.positions()?,
            &config.settings,
        );
        let pod_folders = spool.period()?.and_then(|period| period.pod_folders);
        Ok(Self {
            tail: tail.map_err(|_| SpoolError::Damaged)?,
            period: OpenReport {
                report: config.report(ManifestKind::Start, now.wall),
                is_closed: false,
                pod_folders,
            },
            drift: DriftLog::default(),
            sealing: None,
            has_news: false,
            has_ending: false,
            last_step: now,
            committed_at: now.steady,
            measured_at: now.steady,
            sealed_at: now.steady,
            config,
            bindings,
            admitters,
            spool,
            limit,
            metrics,
        })
    }

    pub fn bindings(&self) -> Arc<Bindings> {
        self.bindings.clone()
    }

    pub fn start(&mut self, state_was_damaged: bool, now: Now) -> Result<(), SpoolError> {
        if state_was_damaged {
            self.tail.record_gap(
                &Origin::Node,
                GapReason::StateDamaged,
                &mut self.admitters[0],
                now,
            );
        }
        if let (Some(root), Some(earlier)) = (self.bindings.pod_root(), &self.period.pod_folders) {
            // A root that can't be read is reported as that.
            self.period.report.missed_a_pod = earlier.has_unexplained_change(root).unwrap_or(false);
        }
        self.commit_config()?;
        self.seal(Some(ManifestKind::Start), now)
    }

    fn commit_config(&self) -> Result<(), SpoolError> {
        let AgentConfig {
            approved, settings, ..
        } = &self.config;
        let policy = self.period.report.policy;
        self.spool.commit(|change| {
            change.add_policy(&approved.policy)?;
            change.set_last_good(&LastGood {
                policy,
                approval: approved.approval.clone(),
                settings: settings.clone(),
            })
        })
    }

    pub fn config(&self) -> &AgentConfig {
        &self.config
    }

    pub fn see(&mut self, sightings: Vec<DiscoveryEvent>, now: Now) {
        for sighting in sightings {
            self.has_news |= !matches!(sighting, DiscoveryEvent::Surveyed(_));
            self.tail.see(sighting, &mut self.admitters[0], now);
        }
    }

    /// From now on, each source is read to its end once.
    pub fn drain(&mut self) {
        self.tail.drain();
    }

    /// The spool is full at its limit, or when its disk is. Uploading needs a little room too.
    pub fn is_paused(&self) -> bool {
        let outbox = self.spool.outbox_bytes();
        if outbox == 0 {
            return false;
        }
        let settings = &self.config.settings;
        let needed = 2 * settings.flush_size as u64 + BOOKKEEPING_BYTES;
        outbox + self.spool.unsealed_bytes() >= settings.spool_size
            || self.spool.free_bytes() < needed
    }

    /// How much is sealed at once. It must fit the spool and its disk.
    fn flush_size(&self) -> usize {
        let settings = &self.config.settings;
        let fits_disk = (self.spool.free_bytes() / 4).max(64 << 10);
        (settings.flush_size as u64)
            .min(settings.spool_size)
            .min(fits_disk) as usize
    }

    /// How long after the last seal the next one is due.
    fn seal_interval(&self, has_rows: bool) -> Duration {
        let flush_interval = self.config.settings.flush_interval;
        if !has_rows {
            self.config.heartbeat()
        } else if self.has_ending {
            flush_interval.min(SEAL_AFTER_ENDING)
        } else {
            flush_interval
        }
    }

    /// Reads one round, and commits or seals if either is due.
    pub fn step(&mut self, now: Now) -> Result<Progress, SpoolError> {
        let is_paused = self.is_paused();
        let is_stalled = now.steady.duration_since(self.last_step.steady) > STALL;
        if is_paused || is_stalled {
            self.note_pause(
                if is_paused {
                    PauseCause::SpoolFull
                } else {
                    PauseCause::Stalled
                },
                now,
            );
        }
        self.last_step = now;
        let flush_size = self.flush_size();
        let room = flush_size.saturating_sub(self.spool.unsealed_bytes() as usize);
        if is_paused {
            self.finish_seal()
        } else {
            self.read(
                if self.sealing.is_some() {
                    flush_size
                } else {
                    room
                },
                now,
            )
        }?;
        let room = flush_size.saturating_sub(self.spool.unsealed_bytes() as usize);
        let progress = if is_paused {
            Progress::Waiting
        } else {
            self.tail.progress()
        };
        if now.steady >= self.measured_at + Duration::from_secs(1)
            && (progress != Progress::CaughtUp || self.metrics.is_behind())
        {
            self.measure(now);
        }
        let pending = self
            .admitters
            .iter()
            .map(Admitter::pending_bytes)
            .fold(0, usize::saturating_add);
        let has_rows = pending > 0 || self.spool.unsealed_bytes() > 0;
        if !is_paused && self.tail.take_endings() && has_rows {
            self.has_ending = true;
        }
        let interval = self.seal_interval(has_rows);
        // A full spool takes no heartbeats, or it would grow without bound. The pause says why they are missing.
        let is_due = now.steady >= self.sealed_at + interval && (has_rows || !is_paused);
        let since_commit = now.steady.duration_since(self.committed_at);
        // On a backlog, rows are better sealed straight from memory, unless they are few and slow to come.
        let is_urgent = progress != Progress::Behind
            && !self.tail.is_draining()
            && (pending > 0 || self.has_news);
        let is_light = pending < flush_size / 8;
        if is_due || (has_rows && pending >= room) {
            self.sealing = Some(self.end_period(None, now));
            (progress != Progress::Behind)
                .then(|| self.finish_seal())
                .transpose()?;
        } else if is_urgent || (is_light && since_commit >= IDLE_COMMIT && self.tail.is_dirty()) {
            self.commit(now)?;
        }
        self.metrics
            .note_step(&self.spool, self.config.settings.spool_size, is_paused);
        Ok(progress)
    }

    /// Meanwhile another thread seals what the step before read. That commit is durable before any later one begins.
    fn read(&mut self, room: usize, now: Now) -> Result<(), SpoolError> {
        let threads = self.admitters.len();
        if threads == 1 {
            self.finish_seal()?;
        }
        std::thread::scope(|scope| {
            let sealing = self
                .sealing
                .take()
                .map(|seal| scope.spawn(|| seal.commit(&self.spool, self.limit)));
            self.metrics.read_bytes.inc_by(self.tail.read(
                &mut self.admitters,
                threads - usize::from(sealing.is_some()),
                room,
                now,
            ));
            sealing.map_or(Ok(()), |thread| {
                thread.join().expect("sealing does not panic")
            })
        })
    }

    /// When the next step is due if nothing happens.
    pub fn due(&self) -> Instant {
        let interval = self.seal_interval(self.spool.unsealed_bytes() > 0);
        (self.sealed_at + interval).min(self.last_step.steady + LONGEST_REST)
    }

    fn note_pause(&mut self, cause: PauseCause, now: Now) {
        let from = self.last_step.wall;
        match self.period.report.pauses.last_mut() {
            Some(last) if last.cause == cause && last.to == from => last.to = now.wall,
            _ => self.period.report.pauses.push(Pause {
                cause,
                from,
                to: now.wall,
            }),
        }
    }

    fn measure(&mut self, now: Now) {
        let backlog = self.tail.measure(
            self.config.settings.max_deleted,
            &mut self.admitters[0],
            now,
        );
        self.metrics.note_backlog(&backlog, now.wall);
        self.measured_at = now.steady;
    }

    fn take_rows(&mut self, now: Now) -> Vec<AdmittedRows> {
        (self.committed_at, self.has_news, self.period.report.sealed) =
            (now.steady, false, now.wall);
        let known_folders = self.period.pod_folders.take();
        self.period.pod_folders = self
            .bindings
            .pod_root()
            .and_then(|root| PodFolders::read(root, known_folders).ok());

        let mut batches = Vec::new();
        for admitter in &mut self.admitters {
            batches.extend(admitter.take());
            self.drift.note(admitter, &self.metrics);
        }
        self.metrics.note_rows(&batches, self.tail.take_lines());
        batches
    }

    fn commit(&mut self, now: Now) -> Result<(), SpoolError> {
        let (batches, positions) = (self.take_rows(now), self.tail.take_positions());
        self.spool.commit(|change| {
            change.add_rows(&batches)?;
            change.set_positions(&positions)?;
            change.set_period(&self.period)
        })
    }

    fn seal(&mut self, kind: Option<ManifestKind>, now: Now) -> Result<(), SpoolError> {
        self.finish_seal()?;
        self.end_period(kind, now).commit(&self.spool, self.limit)
    }

    fn finish_seal(&mut self) -> Result<(), SpoolError> {
        self.sealing
            .take()
            .map_or(Ok(()), |seal| seal.commit(&self.spool, self.limit))
    }

    /// Ends the period with a sealed batch of the given kind, or else data or a heartbeat.
    fn end_period(&mut self, kind: Option<ManifestKind>, now: Now) -> Seal {
        self.measure(now);
        let batches = self.take_rows(now);
        for admitter in &mut self.admitters {
            admitter.end_period();
        }
        let EndedPeriod { tallies, positions } = self.tail.end_period();
        let is_closed = kind == Some(ManifestKind::Stop);
        let heartbeat = SignedDuration::try_from(self.config.heartbeat()).unwrap_or_default();
        let next_due = (!is_closed).then(|| after(now.wall, heartbeat));
        let next = Report {
            kind: ManifestKind::Data,
            since: now.wall,
            pauses: Vec::new(),
            missed_a_pod: false,
            ..self.period.report.clone()
        };
        let next = OpenReport {
            report: next,
            is_closed,
            pod_folders: self.period.pod_folders.clone(),
        };
        let ended = std::mem::replace(&mut self.period, next).report;
        self.sealed_at = now.steady;
        self.has_ending = false;
        Seal {
            kind,
            report: Report {
                sources: tallies,
                next_due,
                ..ended
            },
            batches,
            positions,
            next: self.period.clone(),
        }
    }

    /// Seals what the old policy admitted, and goes on under the new. Discovery must be given the new bindings.
    pub fn change(&mut self, config: AgentConfig, now: Now) -> Result<(), AgentError> {
        let admitters = config.admitters()?;
        self.seal(None, now)?;
        (self.bindings, self.admitters, self.drift) =
            (config.bindings(), admitters, DriftLog::default());
        (self.period.report, self.config) = (config.report(ManifestKind::Data, now.wall), config);
        self.tail
            .rebind(self.bindings.clone(), &self.config.settings);
        Ok(self.commit_config()?)
    }

    /// The stop names no objects, so that it confirms every one before it.
    pub fn stop(mut self, now: Now) -> Result<(), SpoolError> {
        self.seal(None, now)?;
        self.seal(Some(ManifestKind::Stop), now)
    }
}
