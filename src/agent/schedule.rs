//! When an agent commits, seals and measures. Nothing here reads a clock or touches the spool.
//!
//! A commit makes rows durable on the node, and costs a sync. A seal also fixes them as objects
//! for the archive, and costs a manifest. So rows are committed within a tick, and sealed once in
//! each flush interval or when there are enough of them. With no rows, a seal is a heartbeat.

use std::time::{Duration, Instant};

use crate::tail::Progress;

/// How long lines gather between two steps. Unless a backlog is being read, it is also the longest
/// that a row waits for its commit.
pub const TICK: Duration = Duration::from_millis(250);
/// Positions with no rows behind them can wait this long, since losing them costs only some
/// reading.
const IDLE_COMMIT: Duration = Duration::from_secs(2);
/// The agent steps at least this often.
const LONGEST_REST: Duration = Duration::from_secs(4);
/// So after this long without a step, it must have been frozen.
const STALL: Duration = Duration::from_secs(10);
/// However short the flush interval, an idle agent writes no more than one manifest in this time.
const SHORTEST_HEARTBEAT: Duration = Duration::from_secs(1);
/// When a container ends, its node may be next. Rows are then sealed this long after the last seal.
const SEAL_AFTER_ENDING: Duration = Duration::from_secs(2);
/// Measuring the backlog takes a system call for each open file.
const MEASURE_EVERY: Duration = Duration::from_secs(1);

/// Where an agent stands after a round of reading.
#[derive(Clone, Copy, Default)]
pub(super) struct AfterReading {
    pub progress: Progress,
    /// The spool is full, so nothing was read.
    pub is_paused: bool,
    /// The agent is about to stop, and will seal everything then.
    pub is_draining: bool,
    /// Some source's position differs from the one in the spool.
    pub has_moved: bool,
    /// The size of the rows that are only in memory.
    pub pending_bytes: usize,
    /// The size of the rows that are committed and not yet sealed.
    pub unsealed_bytes: usize,
    /// How large those two may be together.
    pub flush_size: usize,
}

impl AfterReading {
    pub fn has_rows(&self) -> bool {
        self.pending_bytes > 0 || self.unsealed_bytes > 0
    }
}

/// What an agent does with what it has read.
#[derive(Debug, PartialEq)]
pub(super) enum NextAction {
    Seal,
    Commit,
    Wait,
}

/// When each thing was last done, by the steady clock.
pub(super) struct Schedule {
    flush_interval: Duration,
    stepped_at: Instant,
    committed_at: Instant,
    sealed_at: Instant,
    measured_at: Instant,
    /// Sources were found or lost since the last commit. A restart must know of them, to tell what
    /// it has missed.
    has_new_sources: bool,
    /// A container has ended since the last seal, and rows were waiting then.
    has_ending: bool,
}

impl Schedule {
    pub fn new(flush_interval: Duration, now: Instant) -> Self {
        Self {
            flush_interval,
            stepped_at: now,
            committed_at: now,
            sealed_at: now,
            measured_at: now,
            has_new_sources: false,
            has_ending: false,
        }
    }

    pub fn next_action(&self, state: AfterReading, now: Instant) -> NextAction {
        if self.is_seal_due(state, now) {
            NextAction::Seal
        } else if self.is_commit_due(state, now) {
            NextAction::Commit
        } else {
            NextAction::Wait
        }
    }

    fn is_seal_due(&self, state: AfterReading, now: Instant) -> bool {
        let is_time = now >= self.seal_deadline(state.has_rows());
        if !state.has_rows() {
            // A full spool takes no heartbeats, or it would grow without bound. The next report's
            // pause says why they are missing.
            return is_time && !state.is_paused;
        }

        let row_bytes = state.pending_bytes.saturating_add(state.unsealed_bytes);
        is_time || row_bytes >= state.flush_size
    }

    fn is_commit_due(&self, state: AfterReading, now: Instant) -> bool {
        let is_keeping_up = state.progress != Progress::Behind && !state.is_draining;
        if is_keeping_up && (state.pending_bytes > 0 || self.has_new_sources) {
            return true;
        }

        // On a backlog, rows are better sealed straight from memory, unless they are slow to come.
        let has_few_rows = state.pending_bytes < state.flush_size / 8;
        has_few_rows && state.has_moved && now >= self.committed_at + IDLE_COMMIT
    }

    fn seal_deadline(&self, has_rows: bool) -> Instant {
        let interval = if !has_rows {
            self.heartbeat()
        } else if self.has_ending {
            self.flush_interval.min(SEAL_AFTER_ENDING)
        } else {
            self.flush_interval
        };
        self.sealed_at + interval
    }

    /// The longest time between two seals. Each report promises the next within it.
    pub fn heartbeat(&self) -> Duration {
        self.flush_interval.max(SHORTEST_HEARTBEAT)
    }

    /// When the next step is due if no log changes.
    pub fn next_step(&self, has_rows: bool) -> Instant {
        self.seal_deadline(has_rows)
            .min(self.stepped_at + LONGEST_REST)
    }

    /// Whether a step that begins now is so late that the agent must have been frozen.
    pub fn has_stalled(&self, now: Instant) -> bool {
        now > self.stepped_at + STALL
    }

    pub fn may_measure(&self, now: Instant) -> bool {
        now >= self.measured_at + MEASURE_EVERY
    }

    pub fn set_flush_interval(&mut self, flush_interval: Duration) {
        self.flush_interval = flush_interval;
    }

    pub fn note_step(&mut self, now: Instant) {
        self.stepped_at = now;
    }

    pub fn note_measurement(&mut self, now: Instant) {
        self.measured_at = now;
    }

    pub fn note_new_sources(&mut self) {
        self.has_new_sources = true;
    }

    pub fn note_ending(&mut self) {
        self.has_ending = true;
    }

    pub fn note_commit(&mut self, now: Instant) {
        self.committed_at = now;
        self.has_new_sources = false;
    }

    /// A seal commits too.
    pub fn note_seal(&mut self, now: Instant) {
        self.note_commit(now);
        self.sealed_at = now;
        self.has_ending = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const FLUSH_SIZE: usize = 800;

    fn schedule() -> Schedule {
        Schedule::new(MINUTE, Instant::now())
    }

    fn with_rows(pending_bytes: usize, unsealed_bytes: usize) -> AfterReading {
        AfterReading {
            pending_bytes,
            unsealed_bytes,
            flush_size: FLUSH_SIZE,
            ..AfterReading::default()
        }
    }

    fn on_a_backlog(pending_bytes: usize) -> AfterReading {
        AfterReading {
            progress: Progress::Behind,
            has_moved: true,
            ..with_rows(pending_bytes, 0)
        }
    }

    fn action_after(wait: Duration, schedule: &Schedule, state: AfterReading) -> NextAction {
        schedule.next_action(state, schedule.sealed_at + wait)
    }

    #[test]
    fn rows_are_committed_at_once_and_sealed_after_the_flush_interval() {
        let schedule = schedule();

        assert_eq!(
            action_after(TICK, &schedule, with_rows(1, 0)),
            NextAction::Commit
        );
        assert_eq!(
            action_after(MINUTE - TICK, &schedule, with_rows(0, 1)),
            NextAction::Wait
        );
        assert_eq!(
            action_after(MINUTE, &schedule, with_rows(0, 1)),
            NextAction::Seal
        );
    }

    #[test]
    fn rows_in_memory_and_in_the_spool_together_reach_the_flush_size() {
        let schedule = schedule();

        assert_eq!(
            action_after(TICK, &schedule, with_rows(399, 400)),
            NextAction::Commit
        );
        assert_eq!(
            action_after(TICK, &schedule, with_rows(400, 400)),
            NextAction::Seal
        );
    }

    #[test]
    fn an_idle_agent_seals_a_heartbeat_unless_its_spool_is_full() {
        let schedule = schedule();
        let paused = AfterReading {
            is_paused: true,
            ..with_rows(0, 0)
        };

        assert_eq!(
            action_after(MINUTE, &schedule, with_rows(0, 0)),
            NextAction::Seal
        );
        assert_eq!(action_after(MINUTE, &schedule, paused), NextAction::Wait);
    }

    #[test]
    fn a_short_flush_interval_hurries_rows_and_not_heartbeats() {
        let schedule = Schedule::new(TICK, Instant::now());

        assert_eq!(
            action_after(TICK, &schedule, with_rows(1, 0)),
            NextAction::Seal
        );
        assert_eq!(
            action_after(TICK, &schedule, with_rows(0, 0)),
            NextAction::Wait
        );
    }

    #[test]
    fn on_a_backlog_only_rows_that_are_slow_to_come_are_committed() {
        let schedule = schedule();

        assert_eq!(
            action_after(TICK, &schedule, on_a_backlog(1)),
            NextAction::Wait
        );
        assert_eq!(
            action_after(IDLE_COMMIT, &schedule, on_a_backlog(1)),
            NextAction::Commit
        );
        assert_eq!(
            action_after(IDLE_COMMIT, &schedule, on_a_backlog(100)),
            NextAction::Wait
        );
    }

    #[test]
    fn a_new_source_is_committed_once_even_with_no_rows() {
        let mut schedule = schedule();

        schedule.note_new_sources();
        assert_eq!(
            action_after(TICK, &schedule, with_rows(0, 0)),
            NextAction::Commit
        );

        schedule.note_commit(schedule.sealed_at + TICK);
        assert_eq!(
            action_after(TICK, &schedule, with_rows(0, 0)),
            NextAction::Wait
        );
    }

    #[test]
    fn a_containers_end_hurries_the_next_seal_only() {
        let mut schedule = schedule();

        schedule.note_ending();
        assert_eq!(
            schedule.next_step(true),
            schedule.sealed_at + SEAL_AFTER_ENDING
        );
        assert_eq!(
            action_after(SEAL_AFTER_ENDING, &schedule, with_rows(0, 1)),
            NextAction::Seal
        );

        schedule.note_seal(schedule.sealed_at + SEAL_AFTER_ENDING);
        assert_eq!(
            action_after(SEAL_AFTER_ENDING, &schedule, with_rows(0, 1)),
            NextAction::Wait
        );
    }

    #[test]
    fn an_agent_that_steps_when_it_is_due_never_counts_as_stalled() {
        let schedule = schedule();

        assert!(!schedule.has_stalled(schedule.next_step(false)));
        assert!(schedule.has_stalled(schedule.stepped_at + STALL + TICK));
    }
}
