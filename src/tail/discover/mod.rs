//! Finds bound containers and files, and opens their logs before the kubelet can delete them.
//!
//! inotify only says where to look. Every look lists a whole pod or followed path, and reports how
//! it differs from the listing before. So a lost notification costs time, and nothing else, unless
//! a file came and went meanwhile.
//!
//! - `changes` reads the notifications, and notices what came and went between two listings.
//! - `list` lists and opens.
//! - `removals` is the little that a process watches while another agent still runs.

mod changes;
mod event;
mod history;
mod inotify;
mod list;
mod removals;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, PipeReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::event::DiscoveryEvent;
use self::history::ListingHistory;
use self::inotify::{Inotify, Wakeup, WatchId};
pub use self::removals::RemovalWatch;
use super::binding::Bindings;
use crate::provenance::Origin;

/// What is listed as a whole when any part of it changes. The root sorts first, since listing it
/// adds pods to list.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum WatchTarget {
    /// The pod log root.
    Root,
    /// A pod, by the name of its folder.
    Pod(String),
    /// A followed path, by its index among the bindings' files.
    File(usize),
}

/// One reason for which a folder is watched. Followed paths can share a folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct WatchPurpose {
    target: WatchTarget,
    /// Set if the folder is a container's own.
    container: Option<String>,
}

/// Why the root, or a pod's folder, shows no container.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Unreadable,
    Empty,
}

/// Finds and opens the files that a policy binds.
pub struct Discovery {
    bindings: Arc<Bindings>,
    inotify: Inotify,
    watches: HashMap<WatchId, BTreeSet<WatchPurpose>>,
    /// The targets that must be polled, because they lack a watch or could not be read.
    unwatched: BTreeSet<WatchTarget>,
    /// The bound origins that were in each pod and followed path when it was last listed.
    histories: BTreeMap<WatchTarget, BTreeMap<Origin, ListingHistory>>,
    /// The obstacles that have been reported, and have not ended.
    obstacles: BTreeMap<WatchTarget, Obstacle>,
    /// What the current look has found. It is empty between looks.
    events: Vec<DiscoveryEvent>,
    /// Why something could not be read, by path.
    pub faults: BTreeMap<PathBuf, io::Error>,
}

/// The origin of a pod or one of its containers, if its folder is named `NAMESPACE_POD_UID`.
fn pod_origin(folder: &str, container: Option<&str>) -> Option<Origin> {
    let (namespace, rest) = folder.split_once('_')?;
    let (pod, uid) = rest.split_once('_')?;
    Some(Origin::Pod {
        namespace: namespace.to_owned(),
        pod: pod.to_owned(),
        uid: uid.to_owned(),
        container: container.map(str::to_owned),
    })
}

/// Every container that has a folder under the pod log root, whether or not it is bound.
pub fn containers_in(pod_logs: &std::path::Path) -> Vec<Origin> {
    let mut containers = Vec::new();
    let folders = walkdir::WalkDir::new(pod_logs)
        .follow_links(true)
        .min_depth(2)
        .max_depth(2);
    for folder in folders.into_iter().flatten() {
        let pod = folder
            .path()
            .parent()
            .and_then(|pod| pod.file_name()?.to_str());
        if let (Some(pod), Some(container)) = (pod, folder.file_name().to_str()) {
            containers.extend(pod_origin(pod, Some(container)));
        }
    }
    containers
}

impl Discovery {
    /// Makes a discovery that has seen nothing yet, and watches each folder that it lists.
    pub fn new(bindings: Arc<Bindings>) -> Self {
        Self::with_inotify(bindings, Inotify::new())
    }

    /// Makes one that uses no inotify, for a single survey.
    pub fn without_watches(bindings: Arc<Bindings>) -> Self {
        Self::with_inotify(bindings, Inotify::default())
    }

    fn with_inotify(bindings: Arc<Bindings>, inotify: Inotify) -> Self {
        Self {
            bindings,
            inotify,
            watches: HashMap::new(),
            unwatched: BTreeSet::new(),
            histories: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            events: Vec::new(),
            faults: BTreeMap::new(),
        }
    }

    /// Starts over, so that the next survey reports everything that `bindings` names.
    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        self.bindings = bindings;
        self.histories.clear();
        self.obstacles.clear();
        self.unwatched.clear();
        self.faults.clear();
        self.watches.clear();
    }

    /// Lists everything, whatever the watches say.
    pub fn survey(&mut self) -> Vec<DiscoveryEvent> {
        let files = 0..self.bindings.files.len();
        let mut targets: BTreeSet<_> = files.map(WatchTarget::File).collect();
        if self.bindings.pod_root().is_some() {
            targets.insert(WatchTarget::Root);
        }

        let mut events = self.look(targets);
        events.push(DiscoveryEvent::Surveyed(self.bindings.clone()));
        events
    }

    /// Lists what the watches say has changed, and what has no watch.
    pub fn changes(&mut self) -> Vec<DiscoveryEvent> {
        self.look(self.unwatched.clone())
    }

    /// Why the pod log root can't be listed, if it can't.
    pub fn root_fault(&self) -> Option<&io::Error> {
        self.faults.get(&self.bindings.pod_logs)
    }

    /// Whether something could change with no notification.
    pub(super) fn must_poll(&self) -> bool {
        !self.unwatched.is_empty()
    }

    /// Waits for a change in a folder, `pipe`, the timeout or, if wanted, for a log to grow.
    pub(super) fn wait(&self, pipe: &PipeReader, timeout: Duration, wants_growth: bool) -> Wakeup {
        self.inotify.wait(pipe, timeout, wants_growth)
    }

    /// Lists the given targets, and those that have changed.
    fn look(&mut self, mut targets: BTreeSet<WatchTarget>) -> Vec<DiscoveryEvent> {
        let mut changes = self.read_changes();
        targets.append(&mut changes.targets);

        while let Some(target) = targets.pop_first() {
            self.unwatched.remove(&target);
            match &target {
                WatchTarget::Root => targets.extend(self.list_root()),
                WatchTarget::Pod(pod) => self.list_pod(pod),
                WatchTarget::File(index) => self.list_followed_path(*index),
            }
        }

        self.report_unlisted_changes(changes);
        std::mem::take(&mut self.events)
    }
}
