//! A pipeline as people write it.

use std::path::{Path, PathBuf};

use globset::Glob;
use schemars::JsonSchema;
use serde::Deserialize;

use super::document::{Diagnostic, Document};
use super::model::{Emitter, LockMode, Source};

pub const DEFAULT_RETENTION_DAYS: u32 = 90;

/// Which schemas are admitted from where, and where they are kept. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "auditsink pipeline")]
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
    pub(super) agent: AgentEntry,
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
    /// Globs for its rotated names. One may start with a folder, as in old/a.log.*. By default for a.log: a.log.*, a.log-* and a-[0-9]*.log*.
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

/// How the agent runs. These are not part of the policy, and flags override them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentEntry {
    /// The kubelet's pod log root: /var/log/pods.
    pub pod_logs: Option<PathBuf>,
    /// The state directory: /var/lib/auditsink.
    pub state: Option<PathBuf>,
    /// The node's name: its host name.
    pub node: Option<String>,
    /// The key that signs manifests: one made in the state directory.
    pub signing_key: Option<PathBuf>,
    /// The secret behind pseudonyms.
    pub pseudonym_key: Option<PathBuf>,
    /// The longest wait before rows are sealed into an object: 60s.
    pub flush_interval: Option<String>,
    /// Rows are sealed early once they take this much memory: 5MiB.
    pub flush_size: Option<String>,
    /// Reading pauses while the spool holds this much: 1GiB.
    pub spool_size: Option<String>,
    /// A longer line is rejected: 1MiB.
    pub max_line: Option<String>,
    /// A record nested deeper is rejected: 64.
    pub max_depth: Option<usize>,
    /// The kubelet's containerLogMaxFiles: 5.
    pub kubelet_max_files: Option<usize>,
    /// The most that is read from one container or file in a second: 64MiB.
    pub read_rate: Option<String>,
    /// The most requests to a bucket in a second: 100.
    pub upload_rate: Option<usize>,
    /// Deleted logs are held open until they are read, up to this much: 1GiB.
    pub max_deleted: Option<String>,
}

pub(super) fn check_retention(days: u32) -> Result<u32, &'static str> {
    if (1..=36_500).contains(&days) {
        Ok(days)
    } else {
        Err("set `retention_days` from 1 to 36500")
    }
}

impl SourceEntry {
    pub(super) fn resolve(&self, file: &Document, index: usize) -> Result<Source, Diagnostic> {
        let problem =
            |key: &str, fix: String| file.problem(&["sources", &index.to_string(), key], fix);
        let emitter = match (&self.pods, &self.files, self.import) {
            (Some(pods), None, false) => pods.resolve().map_err(|fix| problem("pods", fix))?,
            (None, Some(files), false) => files.resolve().map_err(|fix| problem("files", fix))?,
            (None, None, true) => Emitter::Import,
            _ => {
                return Err(problem(
                    "",
                    "give a source exactly one of `pods`, `files` and `import: true`".into(),
                ));
            }
        };
        if self.admit.is_empty() {
            return Err(problem(
                "admit",
                "name at least one schema, or remove the source".into(),
            ));
        }
        Ok(Source {
            emitter,
            admit: self.admit.clone(),
        })
    }
}

fn glob(text: &str) -> Result<String, String> {
    match Glob::new(text) {
        Ok(_) if text.is_empty() || text.contains('/') => {
            Err(format!("`{text}` can match nothing; give one name or glob"))
        }
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(format!("correct the glob `{text}`: {}", error.kind())),
    }
}

fn rotated_glob(text: &str) -> Result<String, String> {
    let (folder, names) = super::split_folder(text);
    if folder.contains(['*', '?', '[', '{']) {
        return Err(format!(
            "`{text}` has a glob in its folder; name one folder, as in old/audit.log.*"
        ));
    }
    glob(names)?;
    Ok(text.to_owned())
}

impl PodsEntry {
    fn resolve(&self) -> Result<Emitter, String> {
        let name = |text: &str| match text
            .chars()
            .find(|c| c.is_ascii_uppercase() || *c == '_' || c.is_whitespace())
        {
            Some(c) => Err(format!(
                "`{text}` can match nothing, because Kubernetes names have no {c:?}; correct it"
            )),
            None => glob(text),
        };
        let stream = glob(self.stream.as_deref().unwrap_or("stdout"))?;
        if !["stdout", "stderr"]
            .iter()
            .any(|known| super::glob_matches(&stream, known))
        {
            return Err("set `stream` to stdout, stderr, or \"*\" for both".into());
        }
        Ok(Emitter::Pods {
            namespace: name(&self.namespace)?,
            pod: name(self.pod.as_deref().unwrap_or("*"))?,
            container: name(self.container.as_deref().unwrap_or("*"))?,
            stream,
        })
    }
}

impl FilesEntry {
    fn resolve(&self) -> Result<Emitter, String> {
        let path = Path::new(&self.path);
        let name = path
            .file_name()
            .filter(|_| !self.path.contains(['*', '?']) && !self.path.ends_with('/'));
        let name = name.ok_or(
            "`path` names the one file being written; put globs for its older names in `rotated`",
        )?;
        let name = globset::escape(&name.to_string_lossy());
        let rotated = match &self.rotated {
            Some(globs) => globs
                .iter()
                .map(|text| rotated_glob(text))
                .collect::<Result<_, _>>()?,
            // logrotate's numbered and dated names, and lumberjack's, which the Kubernetes API server uses.
            None => [format!("{name}.*"), format!("{name}-*")]
                .into_iter()
                .chain(
                    name.rsplit_once('.')
                        .map(|(stem, extension)| format!("{stem}-[0-9]*.{extension}*")),
                )
                .collect(),
        };
        Ok(Emitter::Files {
            path: self.path.clone(),
            rotated,
        })
    }
}
