//! Checks what an agent needs on its own node: logs that it can read, a disk for its state, and
//! its keys. These checks leave nothing behind.

use std::io;
use std::path::Path;

use rustix::fs::StatFs;

use super::check::DoctorCheck;
use crate::agent::AgentConfig;
use crate::agent::binding_mistakes::BindingMistakes;
use crate::format::keys::{PRIVATE_FILE, Role, Signer};
use crate::tail::{Discovery, DiscoveryEvent};

/// The type that Linux reports for a file system that is in memory.
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
/// With less room than this, the state's disk gets a warning.
const LEAST_FREE_MIB: u64 = 256;

/// Runs the checks that need no network.
pub(super) fn examine(config: &AgentConfig) -> Vec<DoctorCheck> {
    let policy = config.approved.policy.digest();
    let mut checks = vec![
        DoctorCheck::ok("policy", format!("{policy} is approved")),
        check_logs(config),
    ];
    checks.extend(check_bindings(config));
    checks.push(check_state(&config.settings.state));
    checks.push(check_signing_key(config));

    // Making an admitter fails only for want of a usable pseudonym key.
    if let Err(error) = config.admitter() {
        let fix = "make a key with `openssl rand -hex 32`";
        checks.push(DoctorCheck::problem("pseudonym_key", error, fix));
    }
    checks
}

fn check_logs(config: &AgentConfig) -> DoctorCheck {
    const NAME: &str = "logs";

    let mut discovery = Discovery::without_watches(config.bindings());
    let found_a_source = discovery
        .survey()
        .iter()
        .any(|event| !matches!(event, DiscoveryEvent::Surveyed(_)));

    if let Some((path, error)) = discovery.faults.first_key_value() {
        return DoctorCheck::problem(
            NAME,
            format!("{}: {error}", path.display()),
            "run with group 0, which can read the kubelet's logs",
        );
    }
    let root = &config.settings.pod_logs;
    if !root.is_dir() {
        return DoctorCheck::warning(
            NAME,
            format!("{} does not exist", root.display()),
            "mount the node's pod logs there, or give --pod-logs",
        );
    }
    if !found_a_source {
        return DoctorCheck::warning(
            NAME,
            format!("nothing in {} is bound", root.display()),
            "if an emitter runs on this node, compare its names with `sources`",
        );
    }
    DoctorCheck::ok(NAME, "every bound source on this node can be read")
}

/// One check for each mistake. If logs can't be read or a key is missing, another check says so.
fn check_bindings(config: &AgentConfig) -> Vec<DoctorCheck> {
    let Ok(mistakes) = BindingMistakes::find(config) else {
        return Vec::new();
    };

    let mut checks = Vec::new();
    for source in mistakes.unmatched_sources {
        let fix = "if its emitter runs on this node, correct the source's names";
        checks.push(DoctorCheck::warning("source", source, fix));
    }
    for stream in mistakes.unbound_streams {
        let fix = "if these are its records, give the source that `stream`, or \"*\" for both";
        checks.push(DoctorCheck::warning("stream", stream, fix));
    }
    checks
}

fn check_state(folder: &Path) -> DoctorCheck {
    const NAME: &str = "state";

    // The agent makes its own folder, so the nearest one that exists is what it must write to.
    let nearest = folder
        .ancestors()
        .find(|ancestor| ancestor.exists())
        .unwrap_or(Path::new("."));
    let disk = match try_writing_in(nearest) {
        Ok(disk) => disk,
        Err(error) => {
            return DoctorCheck::problem(
                NAME,
                format!("{}: {error}", nearest.display()),
                "let this user write there, or give another --state",
            );
        }
    };

    if disk.f_type == TMPFS_MAGIC {
        return DoctorCheck::warning(
            NAME,
            "it is in memory, so a reboot loses what was not uploaded",
            "put --state on the node's disk",
        );
    }
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_bsize as u64);
    if free_bytes < LEAST_FREE_MIB << 20 {
        return DoctorCheck::warning(
            NAME,
            format!("its disk has under {LEAST_FREE_MIB} MiB free"),
            "free some space, or move --state",
        );
    }
    DoctorCheck::ok(NAME, format!("{} can be written", folder.display()))
}

/// Makes an unnamed file in `folder`, and describes the file system that it is on.
fn try_writing_in(folder: &Path) -> io::Result<StatFs> {
    let file = tempfile::tempfile_in(folder)?;
    Ok(rustix::fs::fstatfs(&file)?)
}

fn check_signing_key(config: &AgentConfig) -> DoctorCheck {
    const NAME: &str = "signing_key";

    let Some(path) = &config.settings.signing_key else {
        let own_key = config.settings.state.join(PRIVATE_FILE);
        return DoctorCheck::warning(
            NAME,
            format!("this node signs with its own {}", own_key.display()),
            "give --signing-key, so that auditors need one public key",
        );
    };
    match Signer::read(path, Role::Writer) {
        Ok(_) => DoctorCheck::ok(NAME, "it is a writer's key"),
        Err(error) => DoctorCheck::problem(NAME, error, "make one with `auditsink keygen DIR`"),
    }
}
