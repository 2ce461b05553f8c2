//! `/metrics`, `/healthz` and `/readyz`. A label holds a name from the policy or a fixed reason, and nothing else.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use axum::routing::get;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use crate::admit::{AdmittedRows, Reason};
use crate::provenance::GapReason;
use crate::spool::Spool;
use crate::tail::Backlog;

/// The main loop turns every few seconds, whatever the store does.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub type By<const N: usize, M = Counter> = Family<[(&'static str, String); N], M>;

macro_rules! metrics {
    ($($name:ident: $kind:ty = $help:literal,)*) => {
        #[derive(Default)]
        pub struct Metrics {
            $(#[doc = $help] pub $name: $kind,)*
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
    unread_age_seconds: Gauge = "How long ago the last line read was printed, in the source that is furthest behind",
    deleted_bytes: Gauge = "Bytes in deleted logs that are held open",
    spool_bytes: Gauge = "Bytes that wait in the spool",
    spool_limit_bytes: Gauge = "The spool size at which reading pauses",
    paused: Gauge = "1 while reading is paused because the spool or its disk is full",
    upload_errors: Counter = "Failed attempts to store or publish",
    last_manifest_timestamp_seconds: Gauge = "When a manifest was last stored or published, or else when the process began",
    policy_refused: Gauge = "1 while the policy on disk is invalid or unapproved, and an earlier one is in force",
    restart_needed: Gauge = "1 while a setting on disk differs from the one in force, and only a restart applies it",
    archiver_repeats: Counter = "Batches that were passed over because they had been stored before",
    archiver_lag_messages: By<1, Gauge> = "Messages not yet in the archive, by partition",
    archiver_paused: By<1, Gauge> = "1 while a partition waits for a key, a policy or a version that the archiver doesn't know",
}

impl Metrics {
    pub fn note_alive(&self) {
        *self.stepped_at.lock().expect("no holder panics") = Some(Instant::now());
    }

    pub fn note_step(&self, spool: &Spool, limit: u64, is_paused: bool) {
        self.spool_bytes
            .set((spool.unsealed_bytes() + spool.outbox_bytes()) as i64);
        self.spool_limit_bytes.set(limit as i64);
        self.paused.set(is_paused.into());
        self.note_alive();
    }

    pub fn note_rows(&self, batches: &[AdmittedRows], lines: u64) {
        self.lines.inc_by(lines);
        for batch in batches
            .iter()
            .filter(|batch| !batch.table().starts_with("auditsink_"))
        {
            self.admitted
                .get_or_create(&[("table", batch.table().to_owned())])
                .inc_by(batch.rows().num_rows() as u64);
        }
    }

    pub fn note_backlog(&self, backlog: &Backlog, now: Timestamp) {
        self.sources.set(backlog.sources as i64);
        self.unreadable_sources.set(backlog.unreadable as i64);
        self.unread_bytes.set(backlog.unread as i64);
        self.unread_age_seconds.set(
            backlog
                .read_to
                .map_or(0, |time| now.duration_since(time).as_secs().max(0)),
        );
        self.deleted_bytes.set(backlog.deleted as i64);
    }

    pub fn note_manifest(&self) {
        self.last_manifest_timestamp_seconds
            .set(Timestamp::now().as_second());
    }

    pub fn is_behind(&self) -> bool {
        self.unread_bytes.get() > 0 || self.deleted_bytes.get() > 0
    }

    fn silence(&self) -> Option<Duration> {
        self.stepped_at
            .lock()
            .expect("no holder panics")
            .map(|at| at.elapsed())
    }
}

pub fn serve(
    runtime: &tokio::runtime::Handle,
    address: SocketAddr,
    metrics: Arc<Metrics>,
) -> std::io::Result<()> {
    // `increase()` sees nothing in a series that is born at 1, so the first gap would raise no alert.
    GapReason::iter().for_each(|reason| {
        drop(
            metrics
                .gaps
                .get_or_create(&[("reason", reason.to_string())]),
        )
    });
    Reason::iter().for_each(|reason| {
        drop(
            metrics
                .rejected
                .get_or_create(&[("reason", reason.to_string())]),
        )
    });
    metrics.note_manifest();
    let registry = Arc::new(metrics.registry());
    let expose = async move || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("writing to a string can't fail");
        (
            [(
                header::CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            text,
        )
    };
    let probe = |passes: fn(Option<Duration>) -> bool| {
        let metrics = metrics.clone();
        get(async move || {
            if passes(metrics.silence()) {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "no\n")
            }
        })
    };
    let routes = axum::Router::new()
        .route("/metrics", get(expose))
        .route(
            "/healthz",
            probe(|silence| silence.is_none_or(|silence| silence < LONGEST_SILENCE)),
        )
        .route("/readyz", probe(|silence| silence.is_some()));
    let listener = runtime.block_on(tokio::net::TcpListener::bind(address))?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    runtime.spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
