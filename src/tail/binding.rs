//! Which containers and files a policy names, and what it admits from each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use globset::GlobSet;

use super::found::folder_of;
use crate::policy::{Emitter, Policy, Settings, compile_glob, split_folder, table_name};
use crate::provenance::Origin;

pub struct Bindings {
    pub(super) pod_logs: PathBuf,
    pods: Vec<Pods>,
    pub(super) files: Vec<Followed>,
}

struct Pods {
    namespace: GlobSet,
    pod: GlobSet,
    container: GlobSet,
    stream: GlobSet,
    admit: Vec<String>,
}

pub(super) struct Followed {
    pub origin: Origin,
    pub path: PathBuf,
    /// By folder, the globs for its rotated names there.
    pub rotated: BTreeMap<PathBuf, Vec<GlobSet>>,
    admit: Vec<String>,
}

/// Schema names for stdout, then for stderr. A plain file's lines count as stdout.
#[derive(Default)]
pub(super) struct Binding(pub [Vec<String>; 2]);

impl Bindings {
    pub fn new(policy: &Policy, settings: &Settings) -> Self {
        let mut bindings = Self {
            pod_logs: settings.pod_logs.clone(),
            pods: Vec::new(),
            files: Vec::new(),
        };
        for source in &policy.sources {
            let admit = source.admit.clone();
            match &source.emitter {
                Emitter::Pods {
                    namespace,
                    pod,
                    container,
                    stream,
                } => {
                    let [namespace, pod, container, stream] =
                        [namespace, pod, container, stream].map(|glob| compile_glob(glob));
                    bindings.pods.push(Pods {
                        namespace,
                        pod,
                        container,
                        stream,
                        admit,
                    });
                }
                Emitter::Files { path, rotated } => {
                    let followed = bindings.followed(path, settings);
                    followed.admit.extend(admit);
                    for glob in rotated {
                        followed.add_rotated(glob);
                    }
                }
                Emitter::Import => {}
            }
        }
        bindings
    }

    /// Several sources can name one path.
    fn followed(&mut self, path: &str, settings: &Settings) -> &mut Followed {
        let origin = Origin::File {
            path: path.to_owned(),
        };
        let index = self
            .files
            .iter()
            .position(|file| file.origin == origin)
            .unwrap_or(self.files.len());
        if index == self.files.len() {
            let path = settings
                .files
                .get(path)
                .cloned()
                .unwrap_or_else(|| path.into());
            self.files.push(Followed {
                origin,
                path,
                rotated: BTreeMap::new(),
                admit: Vec::new(),
            });
        }
        &mut self.files[index]
    }

    /// The pod log root, if any pod is bound.
    pub fn pod_root(&self) -> Option<&Path> {
        (!self.pods.is_empty()).then_some(&self.pod_logs)
    }

    /// `None` if no source names it. A pod without a container stands for any of its containers.
    pub(super) fn of(&self, origin: &Origin) -> Option<Binding> {
        let mut binding = Binding::default();
        let mut add = |stream: usize, admit: &[String]| {
            let fresh: Vec<_> = admit
                .iter()
                .filter(|name| !binding.0[stream].contains(name))
                .cloned()
                .collect();
            binding.0[stream].extend(fresh);
        };
        for source in self.pods.iter().filter(|source| source.names(origin)) {
            let streams = ["stdout", "stderr"].into_iter().enumerate();
            streams
                .filter(|(_, name)| source.stream.is_match(name))
                .for_each(|(stream, _)| add(stream, &source.admit));
        }
        for file in self
            .files
            .iter()
            .filter(|file| file.origin == *origin || *origin == Origin::Node)
        {
            add(0, &file.admit);
        }
        binding
            .0
            .iter()
            .any(|admit| !admit.is_empty())
            .then_some(binding)
    }

    pub(super) fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    /// Whether any of a container's logs, a pod's folder or a followed file may be there.
    pub(super) fn exists(&self, origin: &Origin) -> bool {
        match origin {
            Origin::Pod {
                namespace,
                pod,
                uid,
                container,
            } => {
                let folder = self.pod_logs.join(format!("{namespace}_{pod}_{uid}"));
                match folder
                    .join(container.as_deref().unwrap_or_default())
                    .read_dir()
                {
                    Ok(mut entries) => container.is_none() || entries.next().is_some(),
                    Err(error) => error.kind() != std::io::ErrorKind::NotFound,
                }
            }
            Origin::File { .. } => self
                .files
                .iter()
                .any(|file| file.origin == *origin && file.path.try_exists().unwrap_or(true)),
            Origin::Node | Origin::Import { .. } => false,
        }
    }
}

impl Followed {
    /// The glob may start with a folder, which is absolute or is found from the file's own.
    fn add_rotated(&mut self, glob: &str) {
        let (folder, names) = split_folder(glob);
        let folder = folder_of(&self.path).join(folder);
        self.rotated
            .entry(folder)
            .or_default()
            .push(compile_glob(names));
    }
}

impl Pods {
    fn names(&self, origin: &Origin) -> bool {
        match origin {
            Origin::Pod {
                namespace,
                pod,
                container,
                ..
            } => {
                self.namespace.is_match(namespace)
                    && self.pod.is_match(pod)
                    && container
                        .as_ref()
                        .is_none_or(|name| self.container.is_match(name))
            }
            other => *other == Origin::Node,
        }
    }
}

impl Binding {
    pub fn tables(&self) -> Vec<String> {
        self.0
            .iter()
            .flatten()
            .map(|name| table_name(name))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}
