//! What an agent or an archiver tells Prometheus, and `server` to expose it.
//!
//! A label holds a name from the policy, a fixed reason or a partition's number, and nothing else.
//! So no text from a log can leave the node this way.

mod server;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub use self::server::serve;
use crate::admit::{AdmittedRows, RejectionReason};
use crate::policy::{GAPS, REJECTIONS};
use crate::provenance::GapReason;
use crate::spool::Spool;
use crate::tail::Backlog;

/// A metric with `N` labels, each given as its name and its value.
pub type By<const N: usize, M = Counter> = Family<[(&'static str, String); N], M>;

/// Declares each metric once, as a field and as a registered name with its help text.
macro_rules! metrics {
    ($($name:ident: $kind:ty = $help:literal,)*) => {
        /// Every metric. Each is exposed as `auditsink_` and its field's name.
        #[derive(Default)]
        pub struct Metrics {
            $(#[doc = $help] pub $name: $kind,)*
            /// When the main loop last turned. It is `None` until the process is ready.
            stepped_at: Mutex<Option<Instant>>,
        }

        impl Metrics {
            fn registry(&self) -> Registry {
                let mut registry = Registry::with_prefix("auditsink");
                $(registry.register(stringify!($name), $help, self.$name.clone());)*
                registry
            }
        }
    };
}

metrics! {
    read_bytes: Counter = "Bytes read from logs",
    lines: Counter = "Lines read, whatever became of them",
    admitted: By<1> = "Rows admitted, by table",
    withheld: By<2> = "Values withheld, by table and field",
    unknown_keys: By<1> = "Undeclared keys dropped, by table",
    rejected: By<1> = "Lines rejected, by reason",
    gaps: By<1> = "Gaps recorded, by reason",
    sources: Gauge = "Containers and files being followed",
    unreadable_sources: Gauge = "Bound containers and files that can't be opened",
    unread_bytes: Gauge = "Bytes in logs that have not been read yet",
    unread_age_seconds: Gauge =
        "How long ago the last line read was printed, in the source that is furthest behind",
    deleted_bytes: Gauge = "Bytes in deleted logs that are held open",
    spool_bytes: Gauge = "Bytes that wait in the spool",
    spool_limit_bytes: Gauge = "The spool size at which reading pauses",
    paused: Gauge = "1 while reading is paused because the spool or its disk is full",
    upload_errors: Counter = "Failed attempts to store or publish",
    last_manifest_timestamp_seconds: Gauge =
        "When a manifest was last stored or published, or else when the process began",
    policy_refused: Gauge =
        "1 while the policy on disk is invalid or unapproved, and an earlier one is in force",
    standing_by: Gauge = "1 while the process waits for another agent to give up the node's state",
    restart_needed: Gauge =
        "1 while a setting on disk differs from the one in force, and only a restart applies it",
    archiver_repeats: Counter = "Batches that were passed over because they had been stored before",
    archiver_lag_messages: By<1, Gauge> = "Messages not yet in the archive, by partition",
    archiver_paused: By<1, Gauge> =
        "1 while a partition waits for a key, a policy or a version that the archiver \
         doesn't know",
}

impl Metrics {
    /// The main loop has turned, which is what the health probes ask.
    pub fn note_alive(&self) {
        *self.stepped_at.lock().expect("no holder panics") = Some(Instant::now());
    }

    /// An agent has taken a step. `spool_limit` is the size at which it pauses.
    pub fn note_step(&self, spool: &Spool, spool_limit: u64, is_paused: bool) {
        let spool_bytes = spool.unsealed_bytes() + spool.outbox_bytes();
        self.spool_bytes.set(spool_bytes as i64);
        self.spool_limit_bytes.set(spool_limit as i64);
        self.paused.set(is_paused.into());
        self.note_alive();
    }

    /// Counts lines, and the rows that they gave.
    pub fn note_rows(&self, admitted: &[AdmittedRows], lines: u64) {
        self.lines.inc_by(lines);

        for rows in admitted {
            // Gaps and rejections are counted by their reasons.
            if ![GAPS, REJECTIONS].contains(&rows.table()) {
                let labels = [("table", rows.table().to_owned())];
                self.admitted
                    .get_or_create(&labels)
                    .inc_by(rows.rows().num_rows() as u64);
            }
        }
    }

    /// Counts rejected lines or messages.
    pub fn note_rejections(&self, reason: RejectionReason, count: u64) {
        let labels = [("reason", reason.to_string())];
        self.rejected.get_or_create(&labels).inc_by(count);
    }

    /// Counts recorded gaps.
    pub fn note_gaps(&self, reason: GapReason, count: u64) {
        let labels = [("reason", reason.to_string())];
        self.gaps.get_or_create(&labels).inc_by(count);
    }

    /// Shows what waits on the node's disk.
    pub fn note_backlog(&self, backlog: &Backlog, now: Timestamp) {
        self.sources.set(backlog.sources as i64);
        self.unreadable_sources.set(backlog.unreadable as i64);
        self.unread_bytes.set(backlog.unread as i64);
        self.deleted_bytes.set(backlog.deleted as i64);

        let age = now.duration_since(backlog.read_to.unwrap_or(now));
        self.unread_age_seconds.set(age.as_secs().max(0));
    }

    /// A manifest has just been stored or published.
    pub fn note_manifest(&self) {
        self.last_manifest_timestamp_seconds
            .set(Timestamp::now().as_second());
    }

    /// Whether the last backlog that was noted had anything in it.
    pub fn is_behind(&self) -> bool {
        self.unread_bytes.get() > 0 || self.deleted_bytes.get() > 0
    }

    /// `None` before the first step.
    fn time_since_last_step(&self) -> Option<Duration> {
        let stepped_at = self.stepped_at.lock().expect("no holder panics");
        stepped_at.map(|time| time.elapsed())
    }
}
