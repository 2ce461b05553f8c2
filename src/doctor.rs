//! Checks a pipeline against its real surroundings, and says how to fix what is wrong.

use std::path::Path;

use serde::Serialize;

use crate::agent::AgentConfig;
use crate::clock::days;
use crate::digest::Digest;
use crate::format::keys::{PRIVATE_FILE, Role, Signer};
use crate::policy::LockMode;
use crate::store::{self, Created, Retention, Store, StoreError, Version, VersionKind};
use crate::tail::{Discovery, DiscoveryEvent};
use crate::verify::PROBE;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<&'static str>,
}

fn ok(name: &'static str, detail: impl ToString) -> Check {
    Check {
        name,
        status: Status::Ok,
        detail: detail.to_string(),
        fix: None,
    }
}

fn warning(name: &'static str, detail: impl ToString, fix: &'static str) -> Check {
    Check {
        status: Status::Warning,
        fix: Some(fix),
        ..ok(name, detail)
    }
}

fn problem(name: &'static str, detail: impl ToString, fix: &'static str) -> Check {
    Check {
        status: Status::Problem,
        ..warning(name, detail, fix)
    }
}

/// In fleet mode, `relay` is how many replicas each of the topic's partitions has, and no archive is tried.
pub async fn examine(
    config: &AgentConfig,
    relay: Option<Result<Vec<usize>, crate::agent::AgentError>>,
) -> Vec<Check> {
    let mut checks = vec![
        ok(
            "policy",
            format!("{} is approved", config.approved.policy.digest()),
        ),
        logs(config),
        state(&config.settings.state),
        key(config),
    ];
    checks.extend(config.admitter().err().map(|error| {
        problem(
            "pseudonym_key",
            error,
            "make a key with `openssl rand -hex 32`",
        )
    }));
    if let Some(replicas) = relay {
        match replicas {
            Ok(replicas) => checks.extend(topic(&replicas)),
            Err(error) => checks.push(problem(
                "kafka",
                error,
                "check --kafka and --kafka-config, and that the topic exists",
            )),
        }
        return checks;
    }
    match store::open(config.settings.archive.as_deref().unwrap_or_default()).await {
        Ok(store) => archive(&*store, config, &mut checks).await,
        Err(error) => checks.push(problem(
            "archive",
            error,
            "correct --archive, or the endpoint's variables",
        )),
    }
    checks
}

fn topic(replicas: &[usize]) -> [Check; 2] {
    let fewest = replicas.iter().min().copied().unwrap_or(0);
    let replication = if fewest < 2 {
        let fix = "give the topic 3 replicas, and a min.insync.replicas of 2";
        warning(
            "replicas",
            "a partition has no second replica, so one broker's loss would lose records",
            fix,
        )
    } else {
        ok("replicas", format!("each partition has at least {fewest}"))
    };
    [
        ok(
            "kafka",
            format!("the topic's partitions: {}", replicas.len()),
        ),
        replication,
    ]
}

fn logs(config: &AgentConfig) -> Check {
    let (mut discovery, root) = (
        Discovery::new(config.bindings(), false),
        config.settings.pod_logs.display(),
    );
    let sources = discovery
        .survey()
        .iter()
        .filter(|sighting| !matches!(sighting, DiscoveryEvent::Surveyed(_)))
        .count();
    match discovery.faults.first_key_value() {
        Some((path, error)) => problem(
            "logs",
            format!("{}: {error}", path.display()),
            "run with group 0, which can read the kubelet's logs",
        ),
        None if !config.settings.pod_logs.is_dir() => warning(
            "logs",
            format!("{root} does not exist"),
            "mount the node's pod logs there, or give --pod-logs",
        ),
        None if sources == 0 => warning(
            "logs",
            format!("nothing in {root} is bound"),
            "if an emitter runs on this node, compare its names with `sources`",
        ),
        None => ok("logs", "every bound source on this node can be read"),
    }
}

fn state(folder: &Path) -> Check {
    let nearest = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    let probe = tempfile::tempfile_in(nearest).and_then(|file| Ok(rustix::fs::fstatfs(&file)?));
    match probe {
        Err(error) => problem(
            "state",
            format!("{}: {error}", nearest.display()),
            "let this user write there, or give another --state",
        ),
        // TMPFS_MAGIC
        Ok(disk) if disk.f_type == 0x0102_1994 => warning(
            "state",
            "it is in memory, so a reboot loses what was not uploaded",
            "put --state on the node's disk",
        ),
        Ok(disk) if disk.f_bavail.saturating_mul(disk.f_bsize as u64) < 256 << 20 => warning(
            "state",
            "its disk has under 256 MiB free",
            "free some space, or move --state",
        ),
        Ok(_) => ok("state", format!("{} can be written", folder.display())),
    }
}

fn key(config: &AgentConfig) -> Check {
    let own = config.settings.state.join(PRIVATE_FILE);
    match config
        .settings
        .signing_key
        .as_ref()
        .map(|path| Signer::read(path, Role::Writer))
    {
        Some(Ok(_)) => ok("signing_key", "it is a writer's key"),
        Some(Err(error)) => problem("signing_key", error, "make one with `auditsink keygen DIR`"),
        None => warning(
            "signing_key",
            format!("this node signs with its own {}", own.display()),
            "give --signing-key, so that auditors need one public key",
        ),
    }
}

async fn archive(store: &dyn Store, config: &AgentConfig, checks: &mut Vec<Check>) {
    let policy = &config.approved.policy;
    checks.push(
        match store
            .check_lock(policy.lock, days(policy.longest_retention_days()))
            .await
        {
            Err(error @ StoreError::CannotLock(_)) => {
                return checks.push(problem(
                    "lock",
                    error,
                    "a bucket's locking is best enabled when it is made",
                ));
            }
            Err(error) => {
                return checks.push(problem(
                    "lock",
                    error,
                    "the agent must reach the bucket and read its lock settings",
                ));
            }
            Ok(()) if !store.is_remote() => warning(
                "lock",
                "a directory shows tampering, but can't prevent it",
                "use a bucket that can lock",
            ),
            Ok(()) if policy.lock == LockMode::Compliance => {
                ok("lock", "the bucket can lock in compliance mode")
            }
            Ok(()) => warning(
                "lock",
                format!("the lock mode is {}", policy.lock),
                "after the pilot, approve `lock: compliance`",
            ),
        },
    );
    let (path, file) = PROBE;
    let create = || {
        store.create(
            path,
            file.into(),
            Digest::of(file),
            Retention {
                mode: policy.lock,
                until: jiff::Timestamp::UNIX_EPOCH,
            },
        )
    };
    checks.push(match (create().await, create().await) {
        (Err(error), _) | (_, Err(error)) => problem(
            "create_only",
            error,
            "allow this identity to put objects and their retention",
        ),
        (_, Ok(Created::New)) => problem(
            "create_only",
            "a second create of one name succeeded",
            "use a store that honours conditional writes",
        ),
        (_, Ok(Created::Exists)) => ok("create_only", "a second create of one name fails"),
    });
    if store.skew().as_secs().abs() > 60 {
        checks.push(warning(
            "clock",
            format!(
                "the store's clock is {:#} ahead of this node's",
                store.skew()
            ),
            "synchronise the node's clock",
        ));
    }
    if store.is_remote() {
        // No such version can exist, so the request shows the right without using it.
        let id = if config
            .settings
            .archive
            .as_ref()
            .is_some_and(|url| url.starts_with("gs://"))
        {
            "1"
        } else {
            "null"
        };
        let absent = Version {
            path: "probes/absent".into(),
            id: Some(id.into()),
            size: 1,
            is_current: true,
            kind: VersionKind::Object,
        };
        let stored = Version {
            path: path.into(),
            id: None,
            ..absent.clone()
        };
        let rights = [
            (
                "list",
                store
                    .list("probes/", std::sync::Arc::new(|_| false))
                    .await
                    .is_ok(),
            ),
            ("read", store.read(&stored, 0..1).await.is_ok()),
            ("delete", store.delete(&absent).await.is_ok()),
        ];
        let needless: Vec<_> = rights
            .iter()
            .filter(|(_, is_held)| *is_held)
            .map(|(right, _)| *right)
            .collect();
        checks.push(match needless.is_empty() {
            true => ok("rights", "this identity can't list, read or delete"),
            false => warning(
                "rights",
                format!("this identity can also {}", needless.join(", ")),
                "an agent needs only to put objects and retention, and read the lock settings",
            ),
        });
    }
    match store.hazards().await {
        Ok(hazards) if hazards.is_empty() => checks.push(ok(
            "bucket_rules",
            "no rule hides objects or outlasts their expiry",
        )),
        Ok(hazards) => checks.extend(
            hazards
                .into_iter()
                .map(|hazard| problem("bucket_rules", hazard.problem, hazard.fix)),
        ),
        Err(error) => checks.push(warning(
            "bucket_rules",
            format!("not checked: {error}"),
            "run doctor once as an identity that can read the bucket's settings",
        )),
    }
}
