//! Finds bound containers and files, and opens their logs before the kubelet can delete them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::binding::Bindings;
use super::found::{self, EmptyFolder, Found, Name};
use super::notify::{Change, Holds, Notify};
use crate::provenance::{GapReason, Origin};

pub enum DiscoveryEvent {
    /// All its files, oldest first.
    Files(Origin, Vec<Found>),
    /// It is there, but can't be listed or opened.
    Blind(Origin),
    /// A pod's or container's folder that has had nothing in it since it was first seen. Its log may be about to be
    /// made, or may have been deleted: the kubelet deletes a pod's files at once, and its folders up to a minute later.
    Empty(Origin, EmptyFolder),
    /// The root, or a pod's folder, is no longer blind or empty.
    Listed(Origin),
    /// The runtime has closed the container's live log.
    Closed(Origin),
    Gone(Origin),
    /// Something came and went before it could be opened.
    Missed(Origin, GapReason),
    /// Everything that these bindings name has been reported once.
    Surveyed(Arc<Bindings>),
}

/// What is listed as a whole when any part of it changes.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Spot {
    Root,
    Pod(String),
    /// By its place among the bindings' files.
    File(usize),
}

#[derive(Default)]
struct Seen {
    /// `None` until it has been listed and opened.
    names: Option<Vec<Name>>,
    is_blind: bool,
    /// The inodes that were listed while it was blind. `None` if it could not even be listed.
    unopened: Option<Vec<u64>>,
    /// Restart counts and stamps whose deletion is no loss, because they were opened.
    opened: IndexSet<(u32, Option<String>)>,
}

impl Seen {
    /// The oldest are forgotten, long after the kubelet has deleted them.
    fn open_name(&mut self, name: (u32, Option<String>)) {
        let surplus = self
            .opened
            .len()
            .saturating_sub(2 * self.names.as_ref().map_or(0, Vec::len) + 32);
        self.opened.drain(..surplus);
        self.opened.shift_remove(&name);
        self.opened.insert(name);
    }
}

/// Why the root, or a pod's folder, shows no container.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Blind,
    Empty,
}

pub struct Discovery {
    bindings: Arc<Bindings>,
    pub(super) notify: Notify,
    /// Each watch's spots, with the container if the folder is one's own.
    watches: HashMap<i32, BTreeSet<(Spot, Option<String>)>>,
    /// Spots that no watch covers in full, and must be polled.
    unwatched: BTreeSet<Spot>,
    seen: BTreeMap<Spot, BTreeMap<Origin, Seen>>,
    /// Those that have been reported and not yet lifted.
    obstacles: BTreeMap<Spot, Obstacle>,
    sightings: Vec<DiscoveryEvent>,
    /// Why something could not be read, by path.
    pub faults: BTreeMap<PathBuf, io::Error>,
}

fn pod_origin(folder: &str, container: Option<&str>) -> Option<Origin> {
    let mut parts = folder.splitn(3, '_').map(str::to_owned);
    let (namespace, pod, uid) = (parts.next()?, parts.next()?, parts.next()?);
    Some(Origin::Pod {
        namespace,
        pod,
        uid,
        container: container.map(str::to_owned),
    })
}

impl Discovery {
    /// Unless it `watches`, it sees changes only in a survey.
    pub fn new(bindings: Arc<Bindings>, watches: bool) -> Self {
        Self {
            bindings,
            notify: Notify::new(watches),
            watches: HashMap::new(),
            unwatched: BTreeSet::new(),
            seen: BTreeMap::new(),
            obstacles: BTreeMap::new(),
            sightings: Vec::new(),
            faults: BTreeMap::new(),
        }
    }

    /// Starts over, so that the next survey reports everything that `bindings` names.
    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        self.bindings = bindings;
        self.seen.clear();
        self.obstacles.clear();
        self.unwatched.clear();
        self.faults.clear();
        self.watches.clear();
    }

    /// Lists everything, whatever the watches say.
    pub fn survey(&mut self) -> Vec<DiscoveryEvent> {
        let files = (0..self.bindings.files.len()).map(Spot::File);
        let mut sightings = self.look(
            files
                .chain(self.bindings.has_pods().then_some(Spot::Root))
                .collect(),
        );
        sightings.push(DiscoveryEvent::Surveyed(self.bindings.clone()));
        sightings
    }

    /// Lists what the watches say has changed, and what they don't cover.
    pub fn changes(&mut self) -> Vec<DiscoveryEvent> {
        self.look(self.unwatched.clone())
    }

    pub fn root_fault(&self) -> Option<String> {
        self.faults
            .get(&self.bindings.pod_logs)
            .map(|error| format!("cannot list {}: {error}", self.bindings.pod_logs.display()))
    }

    pub(super) fn must_poll(&self) -> bool {
        !self.unwatched.is_empty()
    }

    fn look(&mut self, mut spots: BTreeSet<Spot>) -> Vec<DiscoveryEvent> {
        let (mut created, mut deleted) = (Vec::new(), Vec::new());
        let mut created_files = BTreeMap::new();
        let mut closed = BTreeSet::new();
        for change in self.notify.changes() {
            match change {
                Change::Overflow => {
                    self.sightings
                        .push(DiscoveryEvent::Missed(Origin::Node, GapReason::EventsLost));
                    spots.extend(
                        self.watches
                            .values()
                            .flatten()
                            .map(|(spot, _)| spot.clone()),
                    );
                }
                Change::Ended(watch) => spots.extend(
                    self.watches
                        .remove(&watch)
                        .into_iter()
                        .flatten()
                        .map(|w| w.0),
                ),
                Change::Closed { watch, name } => {
                    closed.extend(self.containers_closed_by(watch, &name))
                }
                Change::Entry {
                    watch,
                    name,
                    is_new,
                    is_folder,
                    is_deleted,
                } => {
                    let is_new_folder = is_new && is_folder;
                    for (spot, container) in self.watches.get(&watch).into_iter().flatten() {
                        let spot = match (spot, container) {
                            (Spot::Root, _) if !name.is_empty() => {
                                created.extend(is_new_folder.then(|| (name.clone(), None)));
                                Spot::Pod(name.clone())
                            }
                            (Spot::Pod(pod), None) if is_new_folder => {
                                created.push((pod.clone(), Some(name.clone())));
                                spot.clone()
                            }
                            // A new file has the name of one that was opened and then rotated.
                            (Spot::Pod(pod), Some(container)) if is_new => {
                                let seen = self
                                    .seen
                                    .get_mut(spot)
                                    .zip(pod_origin(pod, Some(container)))
                                    .and_then(|(all, origin)| all.get_mut(&origin));
                                if let Some((seen, (restart, None))) =
                                    seen.zip(found::parse_name(&name))
                                {
                                    seen.opened.shift_remove(&(restart, None));
                                }
                                spot.clone()
                            }
                            (Spot::Pod(pod), Some(container)) if is_deleted => {
                                deleted.push((pod.clone(), container.clone(), name.clone()));
                                spot.clone()
                            }
                            (Spot::File(index), _)
                                if is_new && self.bindings.files[*index].path.ends_with(&name) =>
                            {
                                created_files.insert(*index, self.followed_names(*index).to_vec());
                                spot.clone()
                            }
                            _ => spot.clone(),
                        };
                        spots.insert(spot);
                    }
                }
            }
        }
        deleted
            .retain(|(pod, container, name)| self.was_opened(pod, container, name) == Some(false));
        created.retain(|(pod, container)| !self.knows(pod, container.as_deref()));
        while let Some(spot) = spots.pop_first() {
            self.unwatched.remove(&spot);
            match &spot {
                Spot::Root => spots.extend(self.list_root()),
                Spot::Pod(pod) => self.list_pod(pod),
                Spot::File(index) => self.list_file(*index),
            }
        }
        // The listing may have found its compressed copy.
        deleted
            .retain(|(pod, container, name)| self.was_opened(pod, container, name) != Some(true));
        let missed: BTreeSet<_> = deleted
            .iter()
            .filter_map(|(pod, container, _)| pod_origin(pod, Some(container)))
            .collect();
        self.sightings.splice(
            ..0,
            missed
                .into_iter()
                .map(|origin| DiscoveryEvent::Missed(origin, GapReason::DeletedUnread)),
        );
        for (pod, container) in created {
            let origin = pod_origin(&pod, container.as_deref())
                .filter(|origin| self.bindings.of(origin).is_some());
            let missed = origin.filter(|_| !self.knows(&pod, container.as_deref()));
            self.sightings.extend(
                missed.map(|origin| DiscoveryEvent::Missed(origin, GapReason::DeletedUnread)),
            );
        }
        for (index, before) in created_files {
            // One that can't be opened has been reported as that.
            let is_blind = self.faults.contains_key(&self.bindings.files[index].path);
            if !is_blind
                && self
                    .followed_names(index)
                    .iter()
                    .all(|name| !name.is_live && before.contains(name))
            {
                let origin = self.bindings.files[index].origin.clone();
                self.sightings
                    .push(DiscoveryEvent::Missed(origin, GapReason::DeletedUnread));
            }
        }
        self.sightings
            .extend(closed.into_iter().map(DiscoveryEvent::Closed));
        std::mem::take(&mut self.sightings)
    }

    /// A rotated file is closed under its new name, and that ends nothing.
    fn containers_closed_by(&self, watch: i32, name: &str) -> Vec<Origin> {
        let is_live = matches!(found::parse_name(name), Some((_, None)));
        let places = self
            .watches
            .get(&watch)
            .into_iter()
            .flatten()
            .filter(|_| is_live);
        let origin = |(spot, container): &(Spot, Option<String>)| match spot {
            Spot::Pod(pod) => pod_origin(pod, Some(container.as_deref()?)),
            Spot::Root | Spot::File(_) => None,
        };
        places.filter_map(origin).collect()
    }

    /// As they were last opened.
    fn followed_names(&self, index: usize) -> &[Name] {
        let seen = self
            .seen
            .get(&Spot::File(index))
            .and_then(|one| one.values().next());
        seen.and_then(|seen| seen.names.as_deref())
            .unwrap_or_default()
    }

    fn knows(&self, pod: &str, container: Option<&str>) -> bool {
        self.seen
            .get(&Spot::Pod(pod.to_owned()))
            .is_some_and(|containers| {
                container.is_none()
                    || pod_origin(pod, container)
                        .is_some_and(|origin| containers.contains_key(&origin))
            })
    }

    /// Whether a log of this name was ever opened. `None` if its container is not known, or it is no log's name.
    fn was_opened(&self, pod: &str, container: &str, name: &str) -> Option<bool> {
        let (restart, stamp) = found::parse_name(name)?;
        let seen = self
            .seen
            .get(&Spot::Pod(pod.to_owned()))?
            .get(&pod_origin(pod, Some(container))?)?;
        Some(seen.opened.contains(&(restart, stamp.map(str::to_owned))))
    }

    fn watch(&mut self, folder: &Path, spot: &Spot, container: Option<&str>, holds: Holds) {
        match self.notify.watch(folder, holds) {
            Some(watch) => {
                _ = self
                    .watches
                    .entry(watch)
                    .or_default()
                    .insert((spot.clone(), container.map(Into::into)))
            }
            None => drop(self.unwatched.insert(spot.clone())),
        }
    }

    /// `Ok(None)` if the path does not exist. Any other failure is logged once, and tried again until it ends.
    fn attempt<T>(
        &mut self,
        path: &Path,
        spot: &Spot,
        outcome: io::Result<T>,
    ) -> Result<Option<T>, ()> {
        match outcome {
            Err(error)
                if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                if !self.faults.contains_key(path) {
                    tracing::error!(path = %path.display(), %error, "cannot read logs; will keep trying");
                }
                self.faults.insert(path.to_owned(), error);
                self.unwatched.insert(spot.clone());
                Err(())
            }
            outcome => {
                self.faults.remove(path);
                Ok(outcome.ok())
            }
        }
    }

    fn entries(&mut self, folder: &Path, spot: &Spot) -> Result<Option<Vec<String>>, ()> {
        self.watch(folder, spot, None, Holds::Folders);
        let name = |entry: io::Result<std::fs::DirEntry>| {
            Ok(entry?.file_name().to_string_lossy().into_owned())
        };
        self.attempt(
            folder,
            spot,
            std::fs::read_dir(folder).and_then(|entries| entries.map(name).collect()),
        )
    }

    /// Reports a change in what keeps the root or a pod's folder from showing containers.
    fn set_obstacle(
        &mut self,
        spot: &Spot,
        origin: Origin,
        folder: &Path,
        obstacle: Option<Obstacle>,
    ) {
        let before = match obstacle {
            Some(obstacle) => self.obstacles.insert(spot.clone(), obstacle),
            None => self.obstacles.remove(spot),
        };
        if before != obstacle {
            self.sightings.push(match obstacle {
                Some(Obstacle::Blind) => DiscoveryEvent::Blind(origin),
                Some(Obstacle::Empty) => {
                    DiscoveryEvent::Empty(origin, found::examine_empty(folder))
                }
                None => DiscoveryEvent::Listed(origin),
            });
        }
    }

    /// The pods that are there, and those that were.
    fn list_root(&mut self) -> Vec<Spot> {
        let root = self.bindings.pod_logs.clone();
        let entries = self.entries(&root, &Spot::Root);
        self.set_obstacle(
            &Spot::Root,
            Origin::Node,
            &root,
            entries.is_err().then_some(Obstacle::Blind),
        );
        let known = self
            .seen
            .keys()
            .filter(|spot| matches!(spot, Spot::Pod(_)))
            .cloned();
        entries
            .ok()
            .flatten()
            .into_iter()
            .flatten()
            .map(Spot::Pod)
            .chain(known)
            .collect()
    }

    fn list_pod(&mut self, pod: &str) {
        let Some(whole_pod) =
            pod_origin(pod, None).filter(|origin| self.bindings.of(origin).is_some())
        else {
            return;
        };
        let spot = Spot::Pod(pod.to_owned());
        let folder = self.bindings.pod_logs.join(pod);
        let containers = match self.entries(&folder, &spot) {
            Ok(Some(containers)) => containers,
            Ok(None) => return self.forget_pod(&spot, whole_pod),
            Err(()) => {
                self.set_obstacle(&spot, whole_pod, &folder, Some(Obstacle::Blind));
                self.seen.entry(spot).or_default();
                return;
            }
        };

        let has_shown_containers =
            self.seen.contains_key(&spot) && !self.obstacles.contains_key(&spot);
        let obstacle = (containers.is_empty() && !has_shown_containers).then_some(Obstacle::Empty);
        self.set_obstacle(&spot, whole_pod, &folder, obstacle);

        let mut before = self.seen.remove(&spot).unwrap_or_default();
        let mut now = BTreeMap::new();
        for container in &containers {
            let Some(origin) = pod_origin(pod, Some(container)) else {
                continue;
            };
            if self.bindings.of(&origin).is_none() {
                continue;
            }
            let folder = folder.join(container);
            let is_known = before.contains_key(&origin);
            let mut seen = before.remove(&origin).unwrap_or_default();
            self.watch(&folder, &spot, Some(container), Holds::ContainerLogs);
            if self.list_origin(&origin, &folder, &spot, &mut seen, || {
                found::list_container(&folder)
            }) {
                now.insert(origin, seen);
            } else if is_known {
                self.sightings.push(DiscoveryEvent::Gone(origin));
            }
        }
        self.sightings
            .extend(before.into_keys().map(DiscoveryEvent::Gone));
        self.seen.insert(spot, now);
    }

    fn forget_pod(&mut self, spot: &Spot, whole_pod: Origin) {
        let containers = self.seen.remove(spot).unwrap_or_default();
        self.sightings
            .extend(containers.into_keys().map(DiscoveryEvent::Gone));
        if self.obstacles.remove(spot).is_some() {
            self.sightings.push(DiscoveryEvent::Gone(whole_pod));
        }
        self.unwatched.remove(spot);
    }

    fn list_file(&mut self, index: usize) {
        let bindings = self.bindings.clone();
        let followed = &bindings.files[index];
        let spot = Spot::File(index);
        let mut seen = self
            .seen
            .remove(&spot)
            .and_then(|mut one| one.remove(&followed.origin))
            .unwrap_or_default();
        let folder = found::folder_of(&followed.path);
        self.watch(folder, &spot, None, Holds::Logs);
        for other in followed.rotated.keys().filter(|other| *other != folder) {
            self.watch(other, &spot, None, Holds::Logs);
        }
        if seen.is_blind || folder.try_exists().unwrap_or(true) {
            self.list_origin(&followed.origin, &followed.path, &spot, &mut seen, || {
                found::list_followed(followed)
            });
        }
        self.seen
            .insert(spot, BTreeMap::from([(followed.origin.clone(), seen)]));
    }

    /// Reports its files if they have changed. False if it is not there.
    fn list_origin(
        &mut self,
        origin: &Origin,
        path: &Path,
        spot: &Spot,
        seen: &mut Seen,
        list: impl Fn() -> io::Result<Vec<Name>>,
    ) -> bool {
        let listed = list();
        if let Ok(names) = &listed {
            let folders: BTreeSet<_> = names
                .iter()
                .map(|name| found::folder_of(&name.path))
                .collect();
            for elsewhere in folders.into_iter().filter(|folder| *folder != path) {
                self.watch(elsewhere, spot, None, Holds::Logs);
            }
            if seen.names.as_ref() == Some(names) && !seen.is_blind && !names.is_empty() {
                for name in names {
                    seen.open_name((name.restart, name.stamp.clone()));
                }
                return true;
            }
        }

        let is_container = matches!(origin, Origin::Pod { .. });
        let inodes: Option<Vec<u64>> = listed
            .as_ref()
            .ok()
            .map(|names| names.iter().map(|name| name.inode).collect());
        let opened = listed.and_then(|mut names| {
            let files = found::open_all(&mut names, &list)?;
            // Docker leaves its link behind for a while, so one that was followed to its end blocks nothing.
            if files.is_empty()
                && seen.opened.is_empty()
                && let Some(name) = found::false_log(path, is_container)
            {
                let fix = "if it is a link, mount the folder that it leads to";
                return Err(io::Error::other(format!(
                    "{} is not a file; {fix}",
                    name.display()
                )));
            }
            Ok((files, names))
        });
        match self.attempt(path, spot, opened) {
            Ok(None) => return false,
            Ok(Some((files, names))) => self.report_files(origin, path, seen, files, names),
            Err(()) if seen.is_blind => {}
            Err(()) => {
                seen.is_blind = true;
                seen.unopened = inodes;
                self.sightings.push(DiscoveryEvent::Blind(origin.clone()));
            }
        }
        true
    }

    fn report_files(
        &mut self,
        origin: &Origin,
        path: &Path,
        seen: &mut Seen,
        files: Vec<Found>,
        names: Vec<Name>,
    ) {
        let is_container = matches!(origin, Origin::Pod { .. });
        let was_blind = std::mem::take(&mut seen.is_blind);
        // A container's files are missed by their names, and a followed path's names say nothing.
        let has_lost_a_file = match &seen.unopened {
            Some(inodes) => inodes
                .iter()
                .any(|inode| names.iter().all(|name| name.inode != *inode)),
            None => names.is_empty(),
        };
        if was_blind && !is_container && has_lost_a_file {
            self.sightings.push(DiscoveryEvent::Missed(
                origin.clone(),
                GapReason::DeletedUnread,
            ));
        }

        let was_empty = seen
            .names
            .replace(names)
            .is_some_and(|before| before.is_empty());
        if files.is_empty() && was_empty && !was_blind {
            return;
        }
        let has_had_a_log = !seen.opened.is_empty();
        for file in &files {
            seen.open_name((file.name.restart, file.name.stamp.clone()));
        }
        self.sightings.push(if !is_container || !files.is_empty() {
            DiscoveryEvent::Files(origin.clone(), files)
        } else if has_had_a_log || was_blind {
            DiscoveryEvent::Gone(origin.clone())
        } else {
            DiscoveryEvent::Empty(origin.clone(), found::examine_empty(path))
        });
    }
}
