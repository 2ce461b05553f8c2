//! A pipeline as people write it, and the translation of its sources into a policy's.
//!
//! The doc comments on the types that derive `JsonSchema` are what editors show. After changing
//! one, write `schemas/editor/pipeline.json` again.

use std::path::{Path, PathBuf};

use globset::Glob;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::{Diagnostic, Document};
use super::globs::{glob_matches, split_folder};
use super::model::{Emitter, LockMode, Source};
use super::overrides::Overrides;

/// One pipeline file, without those that it extends.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(
    title = "auditsink pipeline",
    description = "Which schemas are admitted from where, and where they are kept. \
                   Paths are relative to this file."
)]
pub struct PipelineFile {
    /// Another pipeline. This one adds to its sources, and replaces any setting that it repeats.
    pub(super) extends: Option<PathBuf>,
    /// The folder of schemas and named patterns.
    pub(super) schemas: Option<PathBuf>,
    #[serde(default)]
    pub(super) sources: Vec<SourceEntry>,
    #[serde(default)]
    pub(super) archive: ArchiveEntry,
    #[serde(default)]
    pub(super) agent: Overrides,
}

/// One emitter (`pods`, `files` or `import`) and the schemas admitted from it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceEntry {
    pods: Option<PodsEntry>,
    files: Option<FilesEntry>,
    /// Records arrive through `auditsink import`.
    #[serde(default)]
    import: bool,
    /// Schema names. A line belongs to the first one that it matches.
    admit: Vec<String>,
}

/// Containers, known by the kubelet's path. Each value is a glob.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PodsEntry {
    namespace: String,
    /// By default, every pod.
    pod: Option<String>,
    /// By default, every container.
    container: Option<String>,
    /// stdout (the default), stderr, or "*" for both.
    stream: Option<String>,
}

/// A JSON Lines file on the node.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FilesEntry {
    /// The file being written.
    path: String,
    #[schemars(
        description = "Globs for its rotated names. One may start with a folder, as in \
                       old/a.log.*. By default for a.log: a.log.*, a.log-* and a-[0-9]*.log*."
    )]
    rotated: Option<Vec<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ArchiveEntry {
    /// A directory, s3://bucket/prefix or gs://bucket/prefix. Not part of the policy.
    pub url: Option<String>,
    /// compliance (the default), governance or none.
    pub lock: Option<LockMode>,
    /// 90 by default.
    pub retention_days: Option<u32>,
}

impl SourceEntry {
    /// Checks the source and fills in its defaults. `index` is its place under `sources` in `file`.
    pub(super) fn resolve(&self, file: &Document, index: usize) -> Result<Source, Diagnostic> {
        let index = index.to_string();
        let problem = |key: &str, fix: &str| file.problem(&["sources", &index, key], fix);

        let emitter = match (&self.pods, &self.files) {
            (Some(pods), None) if !self.import => {
                pods.resolve().map_err(|fix| problem("pods", &fix))?
            }
            (None, Some(files)) if !self.import => {
                files.resolve().map_err(|fix| problem("files", &fix))?
            }
            (None, None) if self.import => Emitter::Import,
            _ => {
                let fix = "give a source exactly one of `pods`, `files` and `import: true`";
                return Err(file.problem(&["sources", &index], fix));
            }
        };

        if self.admit.is_empty() {
            let fix = "name at least one schema, or remove the source";
            return Err(problem("admit", fix));
        }
        Ok(Source {
            emitter,
            admit: self.admit.clone(),
        })
    }
}

impl PodsEntry {
    fn resolve(&self) -> Result<Emitter, String> {
        let stream = self.stream.as_deref().unwrap_or("stdout");
        check_name_glob(stream)?;
        if !glob_matches(stream, "stdout") && !glob_matches(stream, "stderr") {
            return Err("set `stream` to stdout, stderr, or \"*\" for both".into());
        }

        let pod = self.pod.as_deref().unwrap_or("*");
        let container = self.container.as_deref().unwrap_or("*");
        check_kubernetes_glob(&self.namespace)?;
        check_kubernetes_glob(pod)?;
        check_kubernetes_glob(container)?;

        Ok(Emitter::Pods {
            namespace: self.namespace.clone(),
            pod: pod.to_owned(),
            container: container.to_owned(),
            stream: stream.to_owned(),
        })
    }
}

impl FilesEntry {
    fn resolve(&self) -> Result<Emitter, String> {
        let is_one_file = !self.path.contains(['*', '?']) && !self.path.ends_with('/');
        let name = match Path::new(&self.path).file_name() {
            Some(name) if is_one_file => name.to_string_lossy(),
            _ => {
                let fix = "`path` names the one file being written; \
                           put globs for its older names in `rotated`";
                return Err(fix.into());
            }
        };

        let rotated = match &self.rotated {
            Some(globs) => {
                for glob in globs {
                    check_rotated_glob(glob)?;
                }
                globs.clone()
            }
            None => default_rotated_globs(&name),
        };
        Ok(Emitter::Files {
            path: self.path.clone(),
            rotated,
        })
    }
}

/// Globs for logrotate's numbered and dated names, and for those of lumberjack, which the
/// Kubernetes API server uses.
fn default_rotated_globs(file_name: &str) -> Vec<String> {
    let name = globset::escape(file_name);
    let mut globs = vec![format!("{name}.*"), format!("{name}-*")];
    if let Some((stem, extension)) = name.rsplit_once('.') {
        globs.push(format!("{stem}-[0-9]*.{extension}*"));
    }
    globs
}

/// Checks a glob for one name, as opposed to a path.
fn check_name_glob(glob: &str) -> Result<(), String> {
    if let Err(error) = Glob::new(glob) {
        return Err(format!("correct the glob `{glob}`: {}", error.kind()));
    }
    if glob.is_empty() || glob.contains('/') {
        return Err(format!("`{glob}` can match nothing; give one name or glob"));
    }
    Ok(())
}

fn check_kubernetes_glob(glob: &str) -> Result<(), String> {
    let is_in_no_name = |c: &char| c.is_ascii_uppercase() || *c == '_' || c.is_whitespace();
    if let Some(c) = glob.chars().find(is_in_no_name) {
        return Err(format!(
            "`{glob}` can match nothing, because Kubernetes names have no {c:?}; correct it"
        ));
    }
    check_name_glob(glob)
}

fn check_rotated_glob(glob: &str) -> Result<(), String> {
    let (folder, names) = split_folder(glob);
    if folder.contains(['*', '?', '[', '{']) {
        return Err(format!(
            "`{glob}` has a glob in its folder; name one folder, as in old/audit.log.*"
        ));
    }
    check_name_glob(names)
}
