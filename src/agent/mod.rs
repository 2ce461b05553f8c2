//! Joins tail, admit and spool.
//!
//! In each [`Agent::step`], the tail reads a round of lines and hands them to the admitters, which
//! turn records into rows. The `schedule` then says whether to commit those rows to the spool, or
//! to seal them for the archive. Rows are always committed together with the positions that they
//! were read from, which is why each record is stored once.
//!
//! An [`Agent`] is told the time and leaves no thread running, so that a simulation can drive it.
//! [`run`] gives it a clock, a thread for discovery, and an uploader that empties the spool.

pub mod binding_mistakes;
mod config;
mod drift;
pub mod dry_run;
mod error;
pub mod handover;
pub mod import;
mod reload;
pub mod run;
mod schedule;
mod seal;
mod sink;
pub mod upload;

use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

pub use self::config::AgentConfig;
use self::drift::DriftLog;
pub use self::error::AgentError;
pub use self::schedule::TICK;
use self::schedule::{AfterReading, NextAction, Schedule};
use self::seal::{PendingSeal, recover};
use crate::admit::{AdmittedRows, Admitter};
use crate::clock::{Clock, Now, after};
use crate::format::manifest::{ManifestKind, Pause, PauseCause};
use crate::metrics::Metrics;
use crate::provenance::{BreakEvidence, GapReason, Origin};
use crate::spool::{LastGood, MaxObjectBytes, OpenReport, Spool, SpoolError};
use crate::tail::{Bindings, Discovery, DiscoveryEvent, LastLook, Progress, RemovalWatch, Tail};

/// What the spool may need on its disk for its own bookkeeping, beside the rows that it seals.
const BOOKKEEPING_BYTES: u64 = 1 << 20;
/// However full the disk, this much is sealed at once.
const SMALLEST_FLUSH: u64 = 64 << 10;

/// What an agent is given at its start, and keeps through every reload.
pub struct AgentSetup {
    pub spool: Arc<Spool>,
    pub limit: MaxObjectBytes,
    pub metrics: Arc<Metrics>,
    /// What this process has seen of the pods, if it waited for another agent to end.
    pub removals: Option<RemovalWatch>,
    /// Whether the spool took the place of a damaged one, which the agent must record as a gap.
    pub state_was_damaged: bool,
}

/// One node's reader, from its start to its stop.
pub struct Agent {
    config: AgentConfig,
    bindings: Arc<Bindings>,
    tail: Tail,
    /// One for each reading thread. The first also takes the gaps that are found between rounds.
    admitters: Vec<Admitter>,
    spool: Arc<Spool>,
    limit: MaxObjectBytes,
    metrics: Arc<Metrics>,
    drift: DriftLog,
    schedule: Schedule,
    /// The report that the next seal will end. It starts where the last one ended.
    open_report: OpenReport,
    /// Set only between two steps of a backlog. It is committed before anything later is.
    pending_seal: Option<PendingSeal>,
    /// When the last step began, by the wall clock. A pause starts there.
    stepped_at: Timestamp,
}

impl Agent {
    /// Takes up where the last run ended, opens the node's logs, and seals a `start` report. The
    /// caller passes whatever the returned discovery finds from then on to [`Self::see`].
    pub fn start(
        config: AgentConfig,
        setup: AgentSetup,
        clock: &dyn Clock,
    ) -> Result<(Self, Discovery), AgentError> {
        let now = clock.now();
        let mut agent = Self::resume(config, &setup, now)?;

        let mut discovery = Discovery::new(agent.bindings());
        agent.see(discovery.survey(), now);
        if let Some(error) = discovery.root_fault() {
            let root = agent.config.settings.pod_logs.display();
            let fix = "the kubelet's logs can be read by root, and by group 0";
            return Err(AgentError::Setup(format!(
                "cannot list {root}: {error}; {fix}"
            )));
        }
        if let Some(root) = agent.bindings().pod_root()
            && !root.is_dir()
        {
            let root = root.display();
            tracing::warn!("{root} does not exist, so no pod is read yet; check --pod-logs");
        }

        if setup.state_was_damaged {
            let admitter = &mut agent.admitters[0];
            agent
                .tail
                .record_gap(&Origin::Node, GapReason::StateDamaged, admitter, now);
        }

        // The new look is taken first, so that no change falls between it and the judgement.
        let earlier_look = agent.open_report.last_look.clone();
        agent.look(now);
        if let Some(look) = earlier_look {
            let evidence = agent.judge_break(&look, setup.removals, clock);
            agent.open_report.report.since_last_run = evidence;
        }

        agent.commit_config()?;
        agent.seal(ManifestKind::Start, now)?;
        Ok((agent, discovery))
    }

    fn resume(config: AgentConfig, setup: &AgentSetup, now: Now) -> Result<Self, AgentError> {
        let spool = &setup.spool;
        let admitters = config.admitters()?;
        let bindings = config.bindings();

        // Only what the last run followed can have been missed since.
        let mut earlier_bindings = None;
        let mut last_look = None;
        if let Some(last_run) = recover(spool, setup.limit)? {
            let its_policy = spool.policy(last_run.report.policy)?;
            earlier_bindings = Some(Arc::new(Bindings::new(&its_policy, &config.settings)));
            last_look = last_run.last_look;
        }
        let positions = spool.positions()?;
        let tail = Tail::new(
            bindings.clone(),
            earlier_bindings,
            positions,
            &config.settings,
        )
        .map_err(|_| SpoolError::Damaged)?;

        Ok(Self {
            bindings,
            tail,
            admitters,
            spool: spool.clone(),
            limit: setup.limit,
            metrics: setup.metrics.clone(),
            drift: DriftLog::default(),
            schedule: Schedule::new(config.settings.flush_interval, now.steady),
            open_report: OpenReport {
                report: config.report(ManifestKind::Start, now.wall),
                is_closed: false,
                last_look,
            },
            pending_seal: None,
            stepped_at: now.wall,
            config,
        })
    }

    /// What the node shows of the time since the last run's look. The first survey must be over.
    fn judge_break(
        &self,
        look: &LastLook,
        mut removals: Option<RemovalWatch>,
        clock: &dyn Clock,
    ) -> BreakEvidence {
        if let Some(removals) = &mut removals {
            removals.look(clock);
        }

        let evidence = look.judge_break(&self.bindings, removals.as_ref());
        if self.tail.has_lost_a_growing_log() {
            return evidence.max(BreakEvidence::Unknown);
        }
        evidence
    }

    /// Notes how the node looks, for the next start to compare. All that discovery has found must
    /// have been taken in.
    fn look(&mut self, now: Now) {
        let earlier = self.open_report.last_look.take();
        self.open_report.last_look = Some(LastLook::take(&self.tail, earlier, now.wall));
    }

    /// Takes in what discovery has found.
    pub fn see(&mut self, events: Vec<DiscoveryEvent>, now: Now) {
        for event in events {
            if !matches!(event, DiscoveryEvent::Surveyed(_)) {
                self.schedule.note_new_sources();
            }
            self.tail.see(event, &mut self.admitters[0], now);
        }
    }

    /// Reads one round, and then commits or seals if either is due.
    pub fn step(&mut self, now: Now) -> Result<Progress, SpoolError> {
        let is_paused = self.is_paused();
        if is_paused {
            self.note_pause(PauseCause::SpoolFull, now);
        } else if self.schedule.has_stalled(now.steady) {
            self.note_pause(PauseCause::Stalled, now);
        }
        self.schedule.note_step(now.steady);
        self.stepped_at = now.wall;
        self.look(now);

        let flush_size = self.flush_size();
        let progress = if is_paused {
            self.finish_seal()?;
            Progress::Waiting
        } else {
            self.read_round(flush_size, now)?;
            self.tail.progress()
        };

        let has_backlog = progress != Progress::CaughtUp || self.metrics.is_behind();
        if has_backlog && self.schedule.may_measure(now.steady) {
            self.measure(now);
        }

        let state = AfterReading {
            progress,
            is_paused,
            is_draining: self.tail.is_draining(),
            has_moved: self.tail.is_dirty(),
            pending_bytes: self.pending_bytes(),
            unsealed_bytes: self.spool.unsealed_bytes() as usize,
            flush_size,
        };
        if !is_paused && self.tail.take_endings() && state.has_rows() {
            self.schedule.note_ending();
        }

        match self.schedule.next_action(state, now.steady) {
            NextAction::Seal if progress == Progress::Behind => {
                // Another thread will finish it while the next round is read.
                self.pending_seal = Some(self.end_report(ManifestKind::Data, now));
            }
            NextAction::Seal => self.seal(ManifestKind::Data, now)?,
            NextAction::Commit => self.commit(now)?,
            NextAction::Wait => {}
        }

        self.metrics
            .note_step(&self.spool, self.config.settings.spool_size, is_paused);
        Ok(progress)
    }

    /// Reads until the rows would fill `flush_size`. Any pending seal is durable when it returns.
    fn read_round(&mut self, flush_size: usize, now: Now) -> Result<(), SpoolError> {
        let mut room = flush_size;
        // A pending seal is about to take every row out of the spool.
        if self.pending_seal.is_none() {
            room = room.saturating_sub(self.spool.unsealed_bytes() as usize);
        }

        let threads = self.admitters.len();
        if threads == 1 {
            self.finish_seal()?;
        }
        let Some(seal) = self.pending_seal.take() else {
            let bytes = self.tail.read(&mut self.admitters, threads, room, now);
            self.metrics.read_bytes.inc_by(bytes);
            return Ok(());
        };

        std::thread::scope(|scope| {
            let sealing = scope.spawn(|| seal.commit(&self.spool, self.limit));
            let bytes = self.tail.read(&mut self.admitters, threads - 1, room, now);
            self.metrics.read_bytes.inc_by(bytes);
            sealing.join().expect("sealing does not panic")
        })
    }

    /// Makes the rows that are in memory durable, with the positions behind them.
    fn commit(&mut self, now: Now) -> Result<(), SpoolError> {
        let rows = self.take_rows(now);
        let positions = self.tail.take_positions();
        self.schedule.note_commit(now.steady);

        self.spool.commit(|transaction| {
            transaction.add_rows(&rows)?;
            transaction.set_positions(&positions)?;
            transaction.set_open_report(&self.open_report)
        })
    }

    /// Ends the open report, and puts it in the outbox with every row so far.
    fn seal(&mut self, kind: ManifestKind, now: Now) -> Result<(), SpoolError> {
        self.finish_seal()?;
        let seal = self.end_report(kind, now);
        seal.commit(&self.spool, self.limit)
    }

    fn finish_seal(&mut self) -> Result<(), SpoolError> {
        if let Some(seal) = self.pending_seal.take() {
            seal.commit(&self.spool, self.limit)?;
        }
        Ok(())
    }

    /// Ends the open report in memory, and opens the next.
    fn end_report(&mut self, kind: ManifestKind, now: Now) -> PendingSeal {
        self.measure(now);
        let rows = self.take_rows(now);
        for admitter in &mut self.admitters {
            admitter.end_period();
        }
        let ended = self.tail.end_period();
        self.schedule.note_seal(now.steady);

        let mut report = self.open_report.report.clone();
        report.kind = kind;
        report.sources = ended.tallies;
        if kind == ManifestKind::Stop {
            self.open_report.is_closed = true;
        } else {
            let heartbeat = SignedDuration::try_from(self.schedule.heartbeat()).unwrap_or_default();
            report.next_due = Some(after(now.wall, heartbeat));
        }

        let next = &mut self.open_report.report;
        next.kind = ManifestKind::Data;
        next.since = now.wall;
        next.pauses.clear();
        next.since_last_run = BreakEvidence::Unknown;

        PendingSeal {
            report,
            rows,
            positions: ended.positions,
            next_report: self.open_report.clone(),
        }
    }

    /// Takes the admitters' rows, and brings the open report and the metrics up to now.
    fn take_rows(&mut self, now: Now) -> Vec<AdmittedRows> {
        self.open_report.report.sealed = now.wall;

        let mut rows = Vec::new();
        for admitter in &mut self.admitters {
            rows.extend(admitter.take_rows());
            self.drift.note(admitter, &self.metrics);
        }
        self.metrics.note_rows(&rows, self.tail.take_lines());
        rows
    }

    /// Seals what the old policy admitted, and goes on under the new one. The caller must give
    /// discovery the new [`Self::bindings`].
    pub fn change(&mut self, config: AgentConfig, now: Now) -> Result<(), AgentError> {
        let admitters = config.admitters()?;
        self.seal(ManifestKind::Data, now)?;

        self.admitters = admitters;
        self.drift = DriftLog::default();
        self.bindings = config.bindings();
        self.tail.rebind(self.bindings.clone(), &config.settings);
        self.schedule
            .set_flush_interval(config.settings.flush_interval);
        self.open_report.report = config.report(ManifestKind::Data, now.wall);
        self.config = config;
        self.look(now);

        self.commit_config()?;
        Ok(())
    }

    /// Keeps the policy for its rows' delivery, and for a restart under a policy that is refused.
    fn commit_config(&self) -> Result<(), SpoolError> {
        let approved = &self.config.approved;
        let last_good = LastGood {
            policy: self.open_report.report.policy,
            approval: approved.approval.clone(),
            settings: self.config.settings.clone(),
        };

        self.spool.commit(|transaction| {
            transaction.add_policy(&approved.policy)?;
            transaction.set_last_good(&last_good)
        })
    }

    /// From now on, each source is read to its end once. This comes before [`Self::stop`].
    pub fn drain(&mut self) {
        self.tail.drain();
    }

    /// Seals the last rows, and then a `stop`. That names no objects, so it confirms all before it.
    pub fn stop(mut self, now: Now) -> Result<(), SpoolError> {
        self.seal(ManifestKind::Data, now)?;
        self.seal(ManifestKind::Stop, now)
    }

    /// The configuration in force.
    pub fn config(&self) -> &AgentConfig {
        &self.config
    }

    /// The containers and files that are being followed.
    pub fn bindings(&self) -> Arc<Bindings> {
        self.bindings.clone()
    }

    /// When the next step is due if no log changes.
    pub fn due(&self) -> Instant {
        let has_rows = self.spool.unsealed_bytes() > 0;
        self.schedule.next_step(has_rows)
    }

    /// Whether reading must wait for uploads, because the spool or its disk is full.
    pub fn is_paused(&self) -> bool {
        let outbox_bytes = self.spool.outbox_bytes();
        // With nothing to upload, waiting would free nothing.
        if outbox_bytes == 0 {
            return false;
        }

        let settings = &self.config.settings;
        let is_at_limit = outbox_bytes + self.spool.unsealed_bytes() >= settings.spool_size;
        let needed_bytes = 2 * settings.flush_size as u64 + BOOKKEEPING_BYTES;
        is_at_limit || self.spool.free_bytes() < needed_bytes
    }

    /// How much is sealed at once. It must fit the spool and its disk.
    fn flush_size(&self) -> usize {
        let settings = &self.config.settings;
        let fits_disk = (self.spool.free_bytes() / 4).max(SMALLEST_FLUSH);
        let fits_both = settings.spool_size.min(fits_disk);
        fits_both.min(settings.flush_size as u64) as usize
    }

    /// An admitter that must be emptied at once says `usize::MAX`, so the sum can't wrap around.
    fn pending_bytes(&self) -> usize {
        let sizes = self.admitters.iter().map(Admitter::pending_bytes);
        sizes.fold(0, usize::saturating_add)
    }

    /// Reports that nothing was read since the last step.
    fn note_pause(&mut self, cause: PauseCause, now: Now) {
        let pauses = &mut self.open_report.report.pauses;
        if let Some(last) = pauses.last_mut()
            && last.cause == cause
            && last.to == self.stepped_at
        {
            last.to = now.wall;
        } else {
            pauses.push(Pause {
                cause,
                from: self.stepped_at,
                to: now.wall,
            });
        }
    }

    /// Measures what is unread. This also lets go of deleted logs, if too many are held open.
    fn measure(&mut self, now: Now) {
        let max_deleted = self.config.settings.max_deleted;
        let backlog = self.tail.measure(max_deleted, &mut self.admitters[0], now);
        self.metrics.note_backlog(&backlog, now.wall);
        self.schedule.note_measurement(now.steady);
    }
}
