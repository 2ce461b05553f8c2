//! Checks the store with the agent's own credentials: that it locks, that it never overwrites, and
//! that the agent can do no more there than it needs to.
//!
//! The only file that this stores is the probe, which `verify` knows.

use std::sync::Arc;

use jiff::Timestamp;

use super::check::{CheckStatus, DoctorCheck};
use crate::agent::AgentConfig;
use crate::clock::{CLOCK_SLACK, days};
use crate::digest::Digest;
use crate::format::layout;
use crate::policy::{LockMode, Policy};
use crate::store::{self, Created, Retention, Store, StoreError, Version, VersionKind};
use crate::verify::PROBE_BYTES;

/// Runs the checks of the store. It stops early if the store can't be reached, or can't lock.
pub(super) async fn examine(config: &AgentConfig) -> Vec<DoctorCheck> {
    let url = config.settings.archive.as_deref().unwrap_or_default();
    let store = match store::open(url).await {
        Ok(store) => store,
        Err(error) => {
            let fix = "correct --archive, or the endpoint's variables";
            return vec![DoctorCheck::problem("archive", error, fix)];
        }
    };
    let store = store.as_ref();
    let policy = &config.approved.policy;

    let lock = check_lock(store, policy).await;
    if lock.status == CheckStatus::Problem {
        return vec![lock];
    }

    let mut checks = vec![lock, check_create_only(store, policy.lock).await];
    if let Some(warning) = check_clock(store) {
        checks.push(warning);
    }
    if store.is_remote() {
        checks.push(check_rights(store, url).await);
    }
    checks.extend(check_bucket_rules(store).await);
    checks
}

async fn check_lock(store: &dyn Store, policy: &Policy) -> DoctorCheck {
    const NAME: &str = "lock";

    let retention = days(policy.longest_retention_days());
    if let Err(error) = store.check_lock(policy.lock, retention).await {
        let fix = match error {
            StoreError::CannotLock(_) => "a bucket's locking is best enabled when it is made",
            _ => "the agent must reach the bucket and read its lock settings",
        };
        return DoctorCheck::problem(NAME, error, fix);
    }

    if !store.is_remote() {
        return DoctorCheck::warning(
            NAME,
            "a directory shows tampering, but can't prevent it",
            "use a bucket that can lock",
        );
    }
    if policy.lock != LockMode::Compliance {
        return DoctorCheck::warning(
            NAME,
            format!("the lock mode is {}", policy.lock),
            "after the pilot, approve `lock: compliance`",
        );
    }
    DoctorCheck::ok(NAME, "the bucket can lock in compliance mode")
}

/// Creates the probe twice. The first may find it there from an earlier run, and the second must.
async fn check_create_only(store: &dyn Store, mode: LockMode) -> DoctorCheck {
    const NAME: &str = "create_only";

    // A time that has passed gives the shortest lock there is.
    let retention = Retention {
        mode,
        until: Timestamp::UNIX_EPOCH,
    };
    let digest = Digest::of(PROBE_BYTES);
    let create = || store.create(layout::PROBE, PROBE_BYTES.into(), digest, retention);
    let first = create().await;
    let second = create().await;

    match first.and(second) {
        Ok(Created::Exists) => DoctorCheck::ok(NAME, "a second create of one name fails"),
        Ok(Created::New) => DoctorCheck::problem(
            NAME,
            "a second create of one name succeeded",
            "use a store that honours conditional writes",
        ),
        Err(error) => DoctorCheck::problem(
            NAME,
            error,
            "allow this identity to put objects and their retention",
        ),
    }
}

/// Warns if the store's replies so far have shown the node's clock to be wrong.
fn check_clock(store: &dyn Store) -> Option<DoctorCheck> {
    let skew = store.skew();
    if skew.abs() <= CLOCK_SLACK {
        return None;
    }
    Some(DoctorCheck::warning(
        "clock",
        format!("the store's clock is {skew:#} ahead of this node's"),
        "synchronise the node's clock",
    ))
}

/// Tries each request that an agent has no need to be allowed.
async fn check_rights(store: &dyn Store, url: &str) -> DoctorCheck {
    const NAME: &str = "rights";

    let probe = Version {
        path: layout::PROBE.into(),
        id: None,
        size: 1,
        is_current: true,
        kind: VersionKind::Object,
    };
    // No such version can exist, so deleting it shows the right without using it. Its ID must still
    // have a form that the store accepts.
    let absent_id = if url.starts_with("gs://") {
        "1"
    } else {
        "null"
    };
    let absent = Version {
        path: "probes/absent".into(),
        id: Some(absent_id.into()),
        ..probe.clone()
    };

    let mut needless = Vec::new();
    if store.list("probes/", Arc::new(|_| false)).await.is_ok() {
        needless.push("list");
    }
    if store.read(&probe, 0..1).await.is_ok() {
        needless.push("read");
    }
    if store.delete(&absent).await.is_ok() {
        needless.push("delete");
    }

    if needless.is_empty() {
        return DoctorCheck::ok(NAME, "this identity can't list, read or delete");
    }
    DoctorCheck::warning(
        NAME,
        format!("this identity can also {}", needless.join(", ")),
        "an agent needs only to put objects and retention, and read the lock settings",
    )
}

async fn check_bucket_rules(store: &dyn Store) -> Vec<DoctorCheck> {
    const NAME: &str = "bucket_rules";

    let hazards = match store.hazards().await {
        Ok(hazards) => hazards,
        Err(error) => {
            return vec![DoctorCheck::warning(
                NAME,
                format!("not checked: {error}"),
                "run doctor once as an identity that can read the bucket's settings",
            )];
        }
    };

    if hazards.is_empty() {
        let detail = "no rule hides objects or outlasts their expiry";
        return vec![DoctorCheck::ok(NAME, detail)];
    }
    hazards
        .into_iter()
        .map(|hazard| DoctorCheck::problem(NAME, hazard.problem, hazard.fix))
        .collect()
}
