//! Finds bound containers and files, and opens their logs before the kubelet can delete them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::binding::Bindings;
use super::found::{self, Found, Name};
use super::notify::{Change, Notify};
use crate::provenance::{GapReason, Origin};

pub enum Sighting {
    /// All its files, oldest first.
    Files(Origin, Vec<Found>),
    /// It is there, but can't be listed or opened.
    Blind(Origin),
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
    /// Restart counts and stamps whose deletion is no loss, because they were opened.
    opened: IndexSet<(u32, Option<String>)>,
}

impl Seen {
    /// The oldest are forgotten, long after the kubelet has deleted them.
    fn open_name(&mut self, name: (u32, Option<String>)) {
        let surplus = self.opened.len().saturating_sub(2 * self.names.as_ref().map_or(0, Vec::len) + 32);
        self.opened.drain(..surplus);
        self.opened.shift_remove(&name);
        self.opened.insert(name);
    }
}

pub struct Discovery {
    bindings: Arc<Bindings>,
    pub(super) notify: Notify,
    /// Each watch's spots, with the container if the folder is one's own.
    watches: HashMap<i32, BTreeSet<(Spot, Option<String>)>>,
    /// Spots that no watch covers in full, and must be polled.
    unwatched: BTreeSet<Spot>,
    seen: BTreeMap<Spot, BTreeMap<Origin, Seen>>,
    sightings: Vec<Sighting>,
    /// Why something could not be read, by path.
    pub faults: BTreeMap<PathBuf, io::Error>,
}

fn pod_origin(folder: &str, container: Option<&str>) -> Option<Origin> {
    let mut parts = folder.splitn(3, '_').map(str::to_owned);
    let (namespace, pod, uid) = (parts.next()?, parts.next()?, parts.next()?);
    Some(Origin::Pod { namespace, pod, uid, container: container.map(str::to_owned) })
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
            sightings: Vec::new(),
            faults: BTreeMap::new(),
        }
    }

    /// Starts over, so that the next survey reports everything that `bindings` names.
    pub fn rebind(&mut self, bindings: Arc<Bindings>) {
        self.bindings = bindings;
        self.seen.clear();
        self.unwatched.clear();
        self.faults.clear();
        self.watches.clear();
    }

    /// Lists everything, whatever the watches say.
    pub fn survey(&mut self) -> Vec<Sighting> {
        let files = (0..self.bindings.files.len()).map(Spot::File);
        let mut sightings = self.look(files.chain(self.bindings.has_pods().then_some(Spot::Root)).collect());
        sightings.push(Sighting::Surveyed(self.bindings.clone()));
        sightings
    }

    /// Lists what the watches say has changed, and what they don't cover.
    pub fn changes(&mut self) -> Vec<Sighting> {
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

    fn look(&mut self, mut spots: BTreeSet<Spot>) -> Vec<Sighting> {
        let (mut created, mut deleted) = (Vec::new(), Vec::new());
        for change in self.notify.changes() {
            match change {
                Change::Overflow => {
                    self.sightings.push(Sighting::Missed(Origin::Node, GapReason::EventsLost));
                    spots.extend(self.watches.values().flatten().map(|(spot, _)| spot.clone()));
                }
                Change::Ended(watch) => spots.extend(self.watches.remove(&watch).into_iter().flatten().map(|w| w.0)),
                Change::Entry { watch, name, is_new, is_folder, is_deleted } => {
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
                                if let Some((seen, (restart, None))) = seen.zip(found::parse_name(&name)) {
                                    seen.opened.shift_remove(&(restart, None));
                                }
                                spot.clone()
                            }
                            (Spot::Pod(pod), Some(container)) if is_deleted => {
                                deleted.push((pod.clone(), container.clone(), name.clone()));
                                spot.clone()
                            }
                            _ => spot.clone(),
                        };
                        spots.insert(spot);
                    }
                }
            }
        }
        deleted.retain(|(pod, container, name)| self.was_opened(pod, container, name) == Some(false));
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
        deleted.retain(|(pod, container, name)| self.was_opened(pod, container, name) != Some(true));
        let missed: BTreeSet<_> =
            deleted.iter().filter_map(|(pod, container, _)| pod_origin(pod, Some(container))).collect();
        self.sightings.splice(..0, missed.into_iter().map(|origin| Sighting::Missed(origin, GapReason::DeletedUnread)));
        for (pod, container) in created {
            let origin = pod_origin(&pod, container.as_deref()).filter(|origin| self.bindings.of(origin).is_some());
            let missed = origin.filter(|_| !self.knows(&pod, container.as_deref()));
            self.sightings.extend(missed.map(|origin| Sighting::Missed(origin, GapReason::DeletedUnread)));
        }
        std::mem::take(&mut self.sightings)
    }

    fn knows(&self, pod: &str, container: Option<&str>) -> bool {
        self.seen.get(&Spot::Pod(pod.to_owned())).is_some_and(|containers| {
            container.is_none() || pod_origin(pod, container).is_some_and(|origin| containers.contains_key(&origin))
        })
    }

    /// Whether a log of this name was ever opened. `None` if its container is not known, or it is no log's name.
    fn was_opened(&self, pod: &str, container: &str, name: &str) -> Option<bool> {
        let (restart, stamp) = found::parse_name(name)?;
        let seen = self.seen.get(&Spot::Pod(pod.to_owned()))?.get(&pod_origin(pod, Some(container))?)?;
        Some(seen.opened.contains(&(restart, stamp.map(str::to_owned))))
    }

    fn watch(&mut self, folder: &Path, spot: &Spot, container: Option<&str>, holds_logs: bool) {
        match self.notify.watch(folder, holds_logs) {
            Some(watch) => _ = self.watches.entry(watch).or_default().insert((spot.clone(), container.map(Into::into))),
            None => drop(self.unwatched.insert(spot.clone())),
        }
    }

    /// `Ok(None)` if the path does not exist. Any other failure is logged once, and tried again until it ends.
    fn attempt<T>(&mut self, path: &Path, spot: &Spot, outcome: io::Result<T>) -> Result<Option<T>, ()> {
        match outcome {
            Err(error) if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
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
        self.watch(folder, spot, None, false);
        let name = |entry: io::Result<std::fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        self.attempt(folder, spot, std::fs::read_dir(folder).and_then(|entries| entries.map(name).collect()))
    }

    /// The pods that are there, and those that were.
    fn list_root(&mut self) -> Vec<Spot> {
        let pods = self.entries(&self.bindings.pod_logs.clone(), &Spot::Root).ok().flatten().unwrap_or_default();
        let known = self.seen.keys().filter(|spot| matches!(spot, Spot::Pod(_))).cloned();
        pods.into_iter().map(Spot::Pod).chain(known).collect()
    }

    fn list_pod(&mut self, pod: &str) {
        if pod_origin(pod, None).and_then(|origin| self.bindings.of(&origin)).is_none() {
            return;
        }
        let (spot, folder) = (Spot::Pod(pod.to_owned()), self.bindings.pod_logs.join(pod));
        let Ok(entries) = self.entries(&folder, &spot) else {
            self.seen.entry(spot).or_default();
            return;
        };
        let mut before = self.seen.remove(&spot).unwrap_or_default();
        let mut containers = BTreeMap::new();
        for container in entries.iter().flatten() {
            let origin = pod_origin(pod, Some(container)).filter(|origin| self.bindings.of(origin).is_some());
            let (Some(origin), folder) = (origin, folder.join(container)) else { continue };
            let mut seen = before.get_mut(&origin).map(std::mem::take).unwrap_or_default();
            self.watch(&folder, &spot, Some(container), true);
            if self.list_origin(&origin, &folder, &spot, &mut seen, || found::list_container(&folder)) {
                before.remove(&origin);
                containers.insert(origin, seen);
            }
        }
        self.sightings.extend(before.into_keys().map(Sighting::Gone));
        match entries {
            Some(_) => drop(self.seen.insert(spot, containers)),
            None => drop(self.unwatched.remove(&spot)),
        }
    }

    fn list_file(&mut self, index: usize) {
        let (bindings, spot) = (self.bindings.clone(), Spot::File(index));
        let followed = &bindings.files[index];
        let mut seen = self.seen.remove(&spot).and_then(|mut one| one.remove(&followed.origin)).unwrap_or_default();
        let folder = found::folder_of(&followed.path);
        self.watch(folder, &spot, None, true);
        if folder.exists() {
            self.list_origin(&followed.origin, &followed.path, &spot, &mut seen, || found::list_followed(followed));
        }
        self.seen.insert(spot, BTreeMap::from([(followed.origin.clone(), seen)]));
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
        let outcome = list().and_then(|mut names| {
            let elsewhere: BTreeSet<_> = names.iter().map(|name| found::folder_of(&name.path)).collect();
            elsewhere
                .into_iter()
                .filter(|folder| *folder != path)
                .for_each(|folder| self.watch(folder, spot, None, true));
            let is_same = seen.names.as_ref() == Some(&names) && !seen.is_blind;
            Ok(if is_same { None } else { Some((found::open_all(&mut names, &list)?, names)) })
        });
        match self.attempt(path, spot, outcome) {
            Ok(None) => return false,
            Ok(Some(None)) => {
                seen.names.clone().into_iter().flatten().for_each(|name| seen.open_name((name.restart, name.stamp)))
            }
            Ok(Some(Some((files, names)))) => {
                (seen.names, seen.is_blind) = (Some(names), false);
                for file in &files {
                    seen.open_name((file.name.restart, file.name.stamp.clone()));
                }
                // The kubelet deletes a pod's files at once, and its folders up to a minute later.
                let has_ended = files.is_empty() && matches!(origin, Origin::Pod { .. });
                self.sightings.push(if has_ended {
                    Sighting::Gone(origin.clone())
                } else {
                    Sighting::Files(origin.clone(), files)
                });
            }
            Err(()) if seen.is_blind => {}
            Err(()) => {
                seen.is_blind = true;
                self.sightings.push(Sighting::Blind(origin.clone()));
            }
        }
        true
    }
}
