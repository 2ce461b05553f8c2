//! Shows whether logs can have come and gone while no agent ran.
//!
//! A source that the agent knew has a position, and its follower accounts for it after a restart.
//! That leaves the places where a log may appear: the pod log root, and a followed path of
//! which nothing has been read, such as an absent or an empty one. A [`LastLook`] keeps their times
//! of change, and the next agent compares them.
//!
//! Such a time tells only of the last change. So a pod that was made and is still there hides any
//! that came and went before it, and the evidence is then [`BreakEvidence::Unknown`].

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Tail;
use super::binding::{Bindings, folder_of};
use super::discover::RemovalWatch;
use super::follower::Follower;
use super::watcher::POLL_EVERY;
use crate::digest::Digest;
use crate::provenance::BreakEvidence;

/// How long after its birth a folder may have been put in its place.
const PLACED_WITHIN: Duration = Duration::from_secs(1);
/// The kernel dates a change by a clock that lags by up to this much.
const KERNEL_TICK: SignedDuration = SignedDuration::from_millis(10);

/// The places where a log may appear, as a running agent last saw them. It is stored in the spool.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastLook {
    /// The agent had been told of every earlier change by this time.
    at: Timestamp,
    /// `None` if no pod is bound, or the root could not be listed.
    pods: Option<PodFolders>,
    /// For each followed path whose file was no log yet, the time that a write would change.
    unknown_files: BTreeMap<String, SystemTime>,
}

impl LastLook {
    /// Looks at the node. The root is listed only if it has changed since the `earlier` look.
    pub fn take(tail: &Tail, earlier: Option<Self>, now: Timestamp) -> Self {
        let bindings = &tail.bindings;
        let known_pods = earlier.and_then(|look| look.pods);
        let pods = match bindings.pod_root() {
            Some(root) => PodFolders::list(root, known_pods).ok(),
            None => None,
        };

        let mut unknown_files = BTreeMap::new();
        for followed in &bindings.files {
            let follower = tail.followers.get(&followed.origin);
            if !follower.is_some_and(Follower::has_live_log) {
                let modified = time_of_change(&followed.path);
                unknown_files.insert(followed.origin.to_string(), modified);
            }
        }

        Self {
            at: now,
            pods,
            unknown_files,
        }
    }

    /// What the node shows of the time since. Discovery must be watching it again by now.
    ///
    /// `removals` is what this process saw of the root while it waited for the state.
    pub fn judge_break(
        &self,
        bindings: &Bindings,
        removals: Option<&RemovalWatch>,
    ) -> BreakEvidence {
        let of_pods = if removals.is_some_and(|watch| watch.has_seen_none_since(self.at)) {
            BreakEvidence::NothingMissed
        } else {
            self.judge_pods(bindings)
        };
        of_pods.max(self.judge_unknown_files(bindings))
    }

    fn judge_pods(&self, bindings: &Bindings) -> BreakEvidence {
        match &self.pods {
            Some(pods) => pods.judge(&bindings.pod_logs, self.at).unwrap_or_default(),
            None if bindings.pod_root().is_some() => BreakEvidence::Unknown,
            None => BreakEvidence::NothingMissed,
        }
    }

    /// A file that is no log yet has no fingerprint by which a truncation would show.
    fn judge_unknown_files(&self, bindings: &Bindings) -> BreakEvidence {
        for followed in &bindings.files {
            let Some(earlier) = self.unknown_files.get(&followed.origin.to_string()) else {
                continue;
            };
            if time_of_change(&followed.path) != *earlier {
                return BreakEvidence::Unknown;
            }
        }
        BreakEvidence::NothingMissed
    }
}

/// A file's time of change, or its folder's if it is absent. Where that is absent too, the start of
/// 1970 stands for it.
fn time_of_change(file: &Path) -> SystemTime {
    let of_either = modified(file).or_else(|_| modified(folder_of(file)));
    of_either.unwrap_or(SystemTime::UNIX_EPOCH)
}

fn modified(path: &Path) -> io::Result<SystemTime> {
    path.metadata()?.modified()
}

/// The pod log root at one moment.
#[derive(Clone, Serialize, Deserialize)]
struct PodFolders {
    /// The root's time of change. No name is newer than it.
    modified: SystemTime,
    /// Checksums of the folders' names, since most are of pods that no policy binds.
    names: BTreeSet<u32>,
}

fn checksum(name: &OsStr) -> u32 {
    Digest::of(name.as_encoded_bytes()).checksum()
}

impl PodFolders {
    /// Lists the root, or returns `known` if the root has not changed since that was read.
    fn list(root: &Path, known: Option<Self>) -> io::Result<Self> {
        if let Some(known) = known
            && known.modified == modified(root)?
        {
            return Ok(known);
        }

        let mut names = BTreeSet::new();
        for entry in root.read_dir()? {
            names.insert(checksum(&entry?.file_name()));
        }
        // The time is taken again, in case a folder was made during the listing.
        let modified = modified(root)?;
        Ok(Self { modified, names })
    }

    /// Compares the root with what it was at `looked_at`.
    fn judge(&self, root: &Path, looked_at: Timestamp) -> io::Result<BreakEvidence> {
        let modified = modified(root)?;
        if modified == self.modified {
            return Ok(BreakEvidence::NothingMissed);
        }

        let mut vanished = self.names.clone();
        let mut new_folders = Vec::new();
        for entry in root.read_dir()? {
            let entry = entry?;
            if !vanished.remove(&checksum(&entry.file_name())) {
                new_folders.push(entry.path());
            }
        }

        if !vanished.is_empty() {
            return Ok(BreakEvidence::Unknown);
        }
        if !is_explained_by(modified, &new_folders)? {
            return Ok(BreakEvidence::MissedPod);
        }
        if is_too_soon_for_a_pod_to_go(looked_at, modified) {
            return Ok(BreakEvidence::NothingMissed);
        }
        Ok(BreakEvidence::Unknown)
    }
}

/// Whether the root's last change may have been the making of one of these folders.
fn is_explained_by(modified: SystemTime, new_folders: &[PathBuf]) -> io::Result<bool> {
    for folder in new_folders {
        // Not every file system keeps a birth time.
        let birth = folder.metadata()?.created().unwrap_or(modified);
        if modified <= birth + PLACED_WITHIN {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the root's last change came so soon after a look that the next look of a polling agent
/// would have been no sooner. No pod comes and goes in so short a time.
fn is_too_soon_for_a_pod_to_go(looked_at: Timestamp, modified: SystemTime) -> bool {
    let Ok(modified) = Timestamp::try_from(modified) else {
        return false;
    };
    let delay = modified.duration_since(looked_at);
    delay >= -KERNEL_TICK && delay.unsigned_abs() < POLL_EVERY
}
