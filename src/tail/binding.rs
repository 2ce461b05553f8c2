//! Which containers and files a policy names, and which schemas it admits from each.
//!
//! [`Bindings`] is the policy's `sources` with their globs compiled and their paths resolved.
//! Discovery asks it what to open, and the tailer asks it for each source's [`Binding`].

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use globset::GlobSet;

use crate::framing::{PerStream, Stream};
use crate::policy::{Emitter, Policy, Settings, compile_glob, split_folder, table_name};
use crate::provenance::Origin;

/// Every source that a policy names on this node.
pub struct Bindings {
    pub(super) pod_logs: PathBuf,
    pods: Vec<PodSelector>,
    /// No two of these have the same origin.
    pub(super) files: Vec<FollowedPath>,
}

/// One `pods` source of the policy.
struct PodSelector {
    namespace: GlobSet,
    pod: GlobSet,
    container: GlobSet,
    stream: GlobSet,
    schemas: Vec<String>,
}

/// A followed file, with all that the policy's sources say about it.
pub(super) struct FollowedPath {
    pub origin: Origin,
    /// Where the file is on this node, which the settings may have changed from the policy's path.
    pub path: PathBuf,
    /// By folder, the globs for its rotated names there.
    pub rotated: BTreeMap<PathBuf, Vec<GlobSet>>,
    schemas: Vec<String>,
}

/// The names of the schemas that are admitted from each stream of one source.
#[derive(Default)]
pub(super) struct Binding(PerStream<Vec<String>>);

/// Whether a runtime writes the origin's logs in frames, and the kubelet rotates them.
pub(super) fn is_container(origin: &Origin) -> bool {
    matches!(origin, Origin::Pod { .. })
}

/// The folder that holds a file, which is `.` for a bare name.
pub(super) fn folder_of(file: &Path) -> &Path {
    match file.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

impl Bindings {
    /// Compiles the policy's sources. The settings say where their files are on this node.
    pub fn new(policy: &Policy, settings: &Settings) -> Self {
        let mut bindings = Self {
            pod_logs: settings.pod_logs.clone(),
            pods: Vec::new(),
            files: Vec::new(),
        };

        for source in &policy.sources {
            let schemas = source.admit.clone();
            match &source.emitter {
                Emitter::Pods {
                    namespace,
                    pod,
                    container,
                    stream,
                } => bindings.pods.push(PodSelector {
                    namespace: compile_glob(namespace),
                    pod: compile_glob(pod),
                    container: compile_glob(container),
                    stream: compile_glob(stream),
                    schemas,
                }),
                Emitter::Files { path, rotated } => {
                    let followed = bindings.find_or_add_path(path, settings);
                    followed.schemas.extend(schemas);
                    for glob in rotated {
                        followed.add_rotated(glob);
                    }
                }
                Emitter::Import => {}
            }
        }
        bindings
    }

    /// Several sources can name one path, which is still followed only once.
    fn find_or_add_path(&mut self, path: &str, settings: &Settings) -> &mut FollowedPath {
        let origin = Origin::File {
            path: path.to_owned(),
        };
        if let Some(index) = self.files.iter().position(|file| file.origin == origin) {
            return &mut self.files[index];
        }

        let path_on_node = settings.files.get(path).cloned();
        self.files.push_mut(FollowedPath {
            origin,
            path: path_on_node.unwrap_or_else(|| path.into()),
            rotated: BTreeMap::new(),
            schemas: Vec::new(),
        })
    }

    /// The pod log root, if any pod is bound.
    pub fn pod_root(&self) -> Option<&Path> {
        if self.pods.is_empty() {
            return None;
        }
        Some(&self.pod_logs)
    }

    /// What is admitted from an origin, or `None` if no source names it.
    ///
    /// A pod without a container stands for any of its containers, and the node for every source.
    pub(super) fn binding_for(&self, origin: &Origin) -> Option<Binding> {
        let mut binding = Binding::default();
        for selector in self.pods.iter().filter(|selector| selector.selects(origin)) {
            for stream in Stream::ALL {
                if selector.stream.is_match(stream.name()) {
                    binding.add(stream, &selector.schemas);
                }
            }
        }
        for file in &self.files {
            if file.origin == *origin || *origin == Origin::Node {
                binding.add(Stream::Stdout, &file.schemas);
            }
        }

        if binding.is_empty() {
            return None;
        }
        Some(binding)
    }

    /// Whether any source names the origin.
    pub fn binds(&self, origin: &Origin) -> bool {
        self.binding_for(origin).is_some()
    }

    /// Whether a stream of the origin is admitted into this table.
    pub fn fills(&self, table: &str, origin: &Origin, stream: Stream) -> bool {
        let binding = self.binding_for(origin).unwrap_or_default();
        binding
            .schemas(stream)
            .iter()
            .any(|schema| table_name(schema) == table)
    }

    /// Whether any of a container's logs, a pod's folder or a followed file may be on the disk.
    /// What can't be looked at may be there.
    pub fn may_exist(&self, origin: &Origin) -> bool {
        match origin {
            Origin::Pod {
                namespace,
                pod,
                uid,
                container,
            } => {
                let pod_folder = self.pod_logs.join(format!("{namespace}_{pod}_{uid}"));
                let folder = pod_folder.join(container.as_deref().unwrap_or_default());
                match folder.read_dir() {
                    Ok(mut entries) => container.is_none() || entries.next().is_some(),
                    Err(error) => error.kind() != ErrorKind::NotFound,
                }
            }
            Origin::File { .. } => {
                let followed = self.files.iter().find(|file| file.origin == *origin);
                followed.is_some_and(|file| file.path.try_exists().unwrap_or(true))
            }
            Origin::Node | Origin::Import { .. } => false,
        }
    }
}

impl FollowedPath {
    /// A path with one glob for its rotated names.
    #[cfg(test)]
    pub fn for_test(path: PathBuf, rotated: &str) -> Self {
        let mut followed = Self {
            origin: Origin::File {
                path: path.display().to_string(),
            },
            path,
            rotated: BTreeMap::new(),
            schemas: Vec::new(),
        };
        followed.add_rotated(rotated);
        followed
    }

    /// The glob may start with a folder, which is absolute or is found from the file's own.
    fn add_rotated(&mut self, glob: &str) {
        let (folder, names) = split_folder(glob);
        let folder = folder_of(&self.path).join(folder);
        let globs = self.rotated.entry(folder).or_default();
        globs.push(compile_glob(names));
    }
}

impl PodSelector {
    fn selects(&self, origin: &Origin) -> bool {
        let Origin::Pod {
            namespace,
            pod,
            container,
            ..
        } = origin
        else {
            return *origin == Origin::Node;
        };

        let is_selected = |container: &String| self.container.is_match(container);
        self.namespace.is_match(namespace)
            && self.pod.is_match(pod)
            && container.as_ref().is_none_or(is_selected)
    }
}

impl Binding {
    /// Admits more schemas from a stream, after those that it already has.
    pub fn add(&mut self, stream: Stream, schemas: &[String]) {
        let admitted = &mut self.0[stream];
        let new_names = schemas.iter().filter(|name| !admitted.contains(name));
        let new_names: Vec<String> = new_names.cloned().collect();
        admitted.extend(new_names);
    }

    /// The schemas that are admitted from a stream, in the policy's order.
    pub fn schemas(&self, stream: Stream) -> &[String] {
        &self.0[stream]
    }

    /// The tables that the source's rows can go to, sorted.
    pub fn tables(&self) -> Vec<String> {
        let schemas = Stream::ALL.iter().flat_map(|stream| self.schemas(*stream));
        let tables: BTreeSet<String> = schemas.map(|name| table_name(name)).collect();
        tables.into_iter().collect()
    }

    fn is_empty(&self) -> bool {
        self.0[Stream::Stdout].is_empty() && self.0[Stream::Stderr].is_empty()
    }
}
