//! Serves `/metrics`, `/healthz` and `/readyz` over HTTP.
//!
//! Neither probe depends on the store. A restart would not end an outage, and reading goes on
//! during one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use super::Metrics;
use crate::admit::RejectionReason;
use crate::provenance::GapReason;

/// The main loop turns every few seconds, so after this long it has hung.
const LONGEST_STEP: Duration = Duration::from_secs(120);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Starts to listen, and leaves the server running on `runtime`.
pub fn serve(runtime: &Handle, address: SocketAddr, metrics: Arc<Metrics>) -> std::io::Result<()> {
    // `increase()` sees nothing in a series that starts at 1, so the first gap would raise no
    // alert.
    for reason in GapReason::iter() {
        metrics.note_gaps(reason, 0);
    }
    for reason in RejectionReason::iter() {
        metrics.note_rejections(reason, 0);
    }
    // Until there is a manifest, the time without one counts from the start.
    metrics.note_manifest();

    let registry = Arc::new(metrics.registry());
    let routes = Router::new()
        .route("/metrics", get(expose).with_state(registry))
        .route("/healthz", get(is_healthy))
        .route("/readyz", get(is_ready))
        .with_state(metrics);

    let listener = runtime.block_on(TcpListener::bind(address))?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    runtime.spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn expose(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("writing to a string can't fail");
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
}

async fn is_healthy(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    let elapsed = metrics.time_since_last_step();
    probe_reply(elapsed.is_none_or(|elapsed| elapsed < LONGEST_STEP))
}

/// A process that stands by is ready, since a rollout ends the agent before it only then.
async fn is_ready(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    let is_standing_by = metrics.standing_by.get() > 0;
    probe_reply(is_standing_by || metrics.time_since_last_step().is_some())
}

fn probe_reply(passes: bool) -> (StatusCode, &'static str) {
    if passes {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no\n")
    }
}
