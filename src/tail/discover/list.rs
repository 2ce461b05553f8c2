//! Lists the root, a pod or a followed path, opens its files, and reports what has changed.
//!
//! A folder is watched before it is listed, so that no change falls between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::history::{ListingAccess, ListingHistory};
use super::inotify::FolderKind;
use super::{Discovery, DiscoveryEvent, Obstacle, WatchPurpose, WatchTarget, pod_origin};
use crate::provenance::{GapReason, Origin};
use crate::tail::binding::{FollowedPath, folder_of, is_container};
use crate::tail::listing::{self, EmptyFolder, LogFileName};
use crate::tail::open_file::{OpenedListing, open_all};

/// What came of trying to read a path.
enum PathRead<T> {
    Done(T),
    /// The path does not exist.
    Absent,
    /// The failure is among the faults, and the path will be tried again.
    Failed,
}

/// Whether a container's folder is there, readable or not.
#[derive(PartialEq)]
enum FolderPresence {
    Present,
    Absent,
}

/// Where one origin's files are.
struct LogLocation<'a> {
    origin: &'a Origin,
    target: &'a WatchTarget,
    /// A container's folder, or a followed file.
    path: &'a Path,
    /// `None` for a container.
    followed: Option<&'a FollowedPath>,
}

impl LogLocation<'_> {
    fn list(&self) -> io::Result<Vec<LogFileName>> {
        match self.followed {
            Some(followed) => listing::list_followed(followed),
            None => listing::list_container(self.path),
        }
    }

    /// Opens the listed files. It fails if what should be the live log is no file.
    fn open(&self, names: Vec<LogFileName>, history: &ListingHistory) -> io::Result<OpenedListing> {
        let opened = open_all(names, || self.list())?;
        // Docker leaves its link behind for a while, so one that was followed to its end blocks
        // nothing.
        if !opened.files.is_empty() || history.has_opened_any() {
            return Ok(opened);
        }

        let non_file = match self.followed {
            Some(_) => listing::non_file_at(self.path),
            None => listing::non_file_in_container(self.path),
        };
        match non_file {
            Some(name) => Err(io::Error::other(format!(
                "{} is not a file; if it is a link, mount the folder that it leads to",
                name.display()
            ))),
            None => Ok(opened),
        }
    }
}

fn entry_names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

impl Discovery {
    /// Returns the pods that are there, and those that were.
    pub(super) fn list_root(&mut self) -> Vec<WatchTarget> {
        let root = self.bindings.pod_logs.clone();
        let mut pods = Vec::new();
        let mut obstacle = None;
        match self.list_folders(&root, &WatchTarget::Root) {
            PathRead::Done(names) => pods.extend(names.into_iter().map(WatchTarget::Pod)),
            PathRead::Absent => {}
            PathRead::Failed => obstacle = Some(Obstacle::Unreadable),
        }
        self.set_obstacle(&WatchTarget::Root, Origin::Node, &root, obstacle);

        for target in self.histories.keys() {
            if matches!(target, WatchTarget::Pod(_)) {
                pods.push(target.clone());
            }
        }
        pods
    }

    /// Lists the pod with this folder name, if it is bound.
    pub(super) fn list_pod(&mut self, pod: &str) {
        let Some(whole_pod) = self.bound_pod_origin(pod, None) else {
            return;
        };
        let target = WatchTarget::Pod(pod.to_owned());
        let folder = self.bindings.pod_logs.join(pod);

        match self.list_folders(&folder, &target) {
            PathRead::Done(containers) => {
                let has_shown_containers =
                    self.histories.contains_key(&target) && !self.obstacles.contains_key(&target);
                let is_still_empty = containers.is_empty() && !has_shown_containers;
                let obstacle = is_still_empty.then_some(Obstacle::Empty);
                self.set_obstacle(&target, whole_pod, &folder, obstacle);
                self.list_containers(pod, &folder, &containers);
            }
            PathRead::Absent => self.forget_pod(&target, whole_pod),
            PathRead::Failed => {
                self.set_obstacle(&target, whole_pod, &folder, Some(Obstacle::Unreadable));
                // Each known container is tried too, so that it is reported as unreadable itself.
                let containers = self.known_containers(&target);
                self.list_containers(pod, &folder, &containers);
            }
        }
    }

    fn known_containers(&self, pod: &WatchTarget) -> Vec<String> {
        let mut names = Vec::new();
        for origin in self.histories.get(pod).into_iter().flat_map(BTreeMap::keys) {
            if let Origin::Pod {
                container: Some(name),
                ..
            } = origin
            {
                names.push(name.clone());
            }
        }
        names
    }

    fn bound_pod_origin(&self, pod: &str, container: Option<&str>) -> Option<Origin> {
        pod_origin(pod, container).filter(|origin| self.bindings.binds(origin))
    }

    fn list_containers(&mut self, pod: &str, pod_folder: &Path, containers: &[String]) {
        let target = WatchTarget::Pod(pod.to_owned());
        let mut earlier = self.histories.remove(&target).unwrap_or_default();
        let mut present = BTreeMap::new();

        for container in containers {
            let Some(origin) = self.bound_pod_origin(pod, Some(container)) else {
                continue;
            };
            let was_present = earlier.contains_key(&origin);
            let mut history = earlier.remove(&origin).unwrap_or_default();

            let folder = pod_folder.join(container);
            self.watch(&folder, &target, Some(container), FolderKind::ContainerLogs);
            let location = LogLocation {
                origin: &origin,
                target: &target,
                path: &folder,
                followed: None,
            };
            if self.list_logs(&location, &mut history) == FolderPresence::Present {
                present.insert(origin, history);
            } else if was_present {
                self.events.push(DiscoveryEvent::Gone(origin));
            }
        }

        self.events
            .extend(earlier.into_keys().map(DiscoveryEvent::Gone));
        self.histories.insert(target, present);
    }

    fn forget_pod(&mut self, target: &WatchTarget, whole_pod: Origin) {
        let containers = self.histories.remove(target).unwrap_or_default();
        self.events
            .extend(containers.into_keys().map(DiscoveryEvent::Gone));
        if self.obstacles.remove(target).is_some() {
            self.events.push(DiscoveryEvent::Gone(whole_pod));
        }
        self.unwatched.remove(target);
    }

    /// Lists the followed path with this index among the bindings' files.
    pub(super) fn list_followed_path(&mut self, index: usize) {
        let bindings = self.bindings.clone();
        let followed = &bindings.files[index];
        let target = WatchTarget::File(index);

        let folder = folder_of(&followed.path);
        self.watch(folder, &target, None, FolderKind::Logs);
        for other in followed.rotated.keys().filter(|other| *other != folder) {
            self.watch(other, &target, None, FolderKind::Logs);
        }

        let mut histories = self.histories.remove(&target).unwrap_or_default();
        let history = histories.entry(followed.origin.clone()).or_default();
        if history.is_unreadable() || folder.try_exists().unwrap_or(true) {
            let location = LogLocation {
                origin: &followed.origin,
                target: &target,
                path: &followed.path,
                followed: Some(followed),
            };
            self.list_logs(&location, history);
        }
        self.histories.insert(target, histories);
    }

    /// Lists an origin's files, and opens and reports them if they have changed.
    fn list_logs(
        &mut self,
        location: &LogLocation<'_>,
        history: &mut ListingHistory,
    ) -> FolderPresence {
        let listed = location.list();
        let mut access_on_failure = ListingAccess::Unlistable;
        if let Ok(names) = &listed {
            self.watch_folders_of(names, location);
            let is_unchanged = history.names.as_ref() == Some(names) && !history.is_unreadable();
            if is_unchanged && !names.is_empty() {
                for name in names {
                    history.note_opened(name);
                }
                return FolderPresence::Present;
            }
            let inodes = names.iter().map(|name| name.inode).collect();
            access_on_failure = ListingAccess::Unopenable(inodes);
        }

        let opened = listed.and_then(|names| location.open(names, history));
        match self.note_fault(location.path, location.target, opened) {
            PathRead::Absent => return FolderPresence::Absent,
            PathRead::Done(opened) => self.report_files(location, history, opened),
            PathRead::Failed if history.is_unreadable() => {}
            PathRead::Failed => {
                history.access = access_on_failure;
                self.events
                    .push(DiscoveryEvent::Unreadable(location.origin.clone()));
            }
        }
        FolderPresence::Present
    }

    fn report_files(
        &mut self,
        location: &LogLocation<'_>,
        history: &mut ListingHistory,
        opened: OpenedListing,
    ) {
        let OpenedListing { files, names } = opened;
        let origin = location.origin.clone();

        // A container's files are missed by their names, and a followed path's names say nothing.
        if !is_container(&origin) && history.may_have_lost_a_file(&names) {
            let missed = DiscoveryEvent::Missed(origin.clone(), GapReason::DeletedUnread);
            self.events.push(missed);
        }

        let was_unreadable = history.is_unreadable();
        let was_empty = history.names.as_ref().is_some_and(Vec::is_empty);
        let has_had_a_log = history.has_opened_any();
        history.access = ListingAccess::Readable;
        history.names = Some(names);
        for file in &files {
            history.note_opened(&file.name);
        }
        if files.is_empty() && was_empty && !was_unreadable {
            return;
        }

        let event = if !is_container(&origin) || !files.is_empty() {
            DiscoveryEvent::Files(origin, files)
        } else if has_had_a_log || was_unreadable {
            DiscoveryEvent::Gone(origin)
        } else {
            DiscoveryEvent::Empty(origin, EmptyFolder::examine(location.path))
        };
        self.events.push(event);
    }

    /// Reports a change in what keeps the root or a pod's folder from showing containers.
    fn set_obstacle(
        &mut self,
        target: &WatchTarget,
        origin: Origin,
        folder: &Path,
        obstacle: Option<Obstacle>,
    ) {
        let before = match obstacle {
            Some(obstacle) => self.obstacles.insert(target.clone(), obstacle),
            None => self.obstacles.remove(target),
        };
        if before == obstacle {
            return;
        }

        self.events.push(match obstacle {
            Some(Obstacle::Unreadable) => DiscoveryEvent::Unreadable(origin),
            Some(Obstacle::Empty) => DiscoveryEvent::Empty(origin, EmptyFolder::examine(folder)),
            None => DiscoveryEvent::Listable(origin),
        });
    }

    /// Watches and lists the root or a pod's folder.
    fn list_folders(&mut self, folder: &Path, target: &WatchTarget) -> PathRead<Vec<String>> {
        self.watch(folder, target, None, FolderKind::Folders);
        self.note_fault(folder, target, entry_names(folder))
    }

    /// Watches the folders that the files are really in, which for Docker are not the container's.
    fn watch_folders_of(&mut self, names: &[LogFileName], location: &LogLocation<'_>) {
        let folders: BTreeSet<&Path> = names.iter().map(|name| folder_of(&name.path)).collect();
        for folder in folders {
            if folder != location.path {
                self.watch(folder, location.target, None, FolderKind::Logs);
            }
        }
    }

    /// Watches a folder, or else has its target polled.
    fn watch(
        &mut self,
        folder: &Path,
        target: &WatchTarget,
        container: Option<&str>,
        kind: FolderKind,
    ) {
        let Some(watch) = self.inotify.watch(folder, kind) else {
            self.unwatched.insert(target.clone());
            return;
        };
        self.watches.entry(watch).or_default().insert(WatchPurpose {
            target: target.clone(),
            container: container.map(str::to_owned),
        });
    }

    /// Keeps the faults up to date. A failure is logged once, and tried again until it ends.
    fn note_fault<T>(
        &mut self,
        path: &Path,
        target: &WatchTarget,
        result: io::Result<T>,
    ) -> PathRead<T> {
        let earlier_fault = self.faults.remove(path);
        let error = match result {
            Ok(value) => return PathRead::Done(value),
            Err(error) => error,
        };
        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            return PathRead::Absent;
        }

        if earlier_fault.is_none() {
            tracing::error!(path = %path.display(), %error, "cannot read logs; will keep trying");
        }
        self.faults.insert(path.to_owned(), error);
        self.unwatched.insert(target.clone());
        PathRead::Failed
    }
}
