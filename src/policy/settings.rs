//! How the agent runs: the part of a pipeline that needs no approval.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::document::{Diagnostic, Document};
use super::pipeline_file::PipelineFile;

/// The JSON parser skips no value nested deeper than this.
pub const DEEPEST: usize = 200;

/// An agent keeps a copy in its state directory, so a key that is added needs a default.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Settings {
    pub archive: Option<String>,
    pub pod_logs: PathBuf,
    pub state: PathBuf,
    pub node: String,
    pub signing_key: Option<PathBuf>,
    pub pseudonym_key: Option<PathBuf>,
    pub flush_interval: Duration,
    pub flush_size: usize,
    pub spool_size: u64,
    pub max_line: usize,
    pub max_depth: usize,
    pub kubelet_max_files: usize,
    /// Bytes a second, for each source.
    pub read_rate: u64,
    /// Requests a second to a bucket.
    pub upload_rate: usize,
    pub max_deleted: u64,
    /// Whether a sealed batch that was half delivered before a change of mode is sent anew.
    #[serde(skip)]
    pub resend: bool,
    /// For reading a backlog.
    #[serde(skip, default = "crate::parallel::threads")]
    pub threads: usize,
    /// Where each `files` source is, by its path as written.
    pub files: BTreeMap<String, PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            archive: None,
            pod_logs: "/var/log/pods".into(),
            state: "/var/lib/auditsink".into(),
            node: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            signing_key: None,
            pseudonym_key: None,
            flush_interval: Duration::from_secs(60),
            flush_size: 5 << 20,
            spool_size: 1 << 30,
            max_line: 1 << 20,
            max_depth: 64,
            kubelet_max_files: 5,
            read_rate: 64 << 20,
            upload_rate: 100,
            max_deleted: 1 << 30,
            resend: false,
            threads: crate::parallel::threads(),
            files: BTreeMap::new(),
        }
    }
}

pub fn parse_flush_interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    let interval = humantime::parse_duration(text)
        .ok()
        .filter(|interval| allowed.contains(interval));
    interval.ok_or_else(|| "give a duration from 10ms to 1h with its unit, such as 60s".into())
}

pub fn parse_flush_size(text: &str) -> Result<usize, String> {
    parse_size(text, 1 << 10, 32 << 20).map(|size| size as usize)
}

pub fn parse_spool_size(text: &str) -> Result<u64, String> {
    parse_size(text, 1 << 10, 1 << 40)
}

pub fn parse_max_line(text: &str) -> Result<usize, String> {
    parse_size(text, 1 << 10, 16 << 20).map(|size| size as usize)
}

pub fn parse_max_depth(text: &str) -> Result<usize, String> {
    parse_count(text, 1, DEEPEST)
}

pub fn parse_kubelet_max_files(text: &str) -> Result<usize, String> {
    parse_count(text, 2, 100_000)
}

pub fn parse_read_rate(text: &str) -> Result<u64, String> {
    parse_size(text, 1 << 10, 1 << 36)
}

pub fn parse_upload_rate(text: &str) -> Result<usize, String> {
    parse_count(text, 1, 100_000)
}

pub fn parse_max_deleted(text: &str) -> Result<u64, String> {
    parse_size(text, 1 << 10, 1 << 40)
}

fn parse_size(text: &str, least: u64, most: u64) -> Result<u64, String> {
    let size = text
        .parse::<bytesize::ByteSize>()
        .ok()
        .map(|size| size.0)
        .filter(|size| (least..=most).contains(size));
    size.ok_or_else(|| {
        format!(
            "give a size from {} to {}",
            bytesize::ByteSize(least),
            bytesize::ByteSize(most)
        )
    })
}

fn parse_count(text: &str, least: usize, most: usize) -> Result<usize, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (least..=most).contains(count));
    count.ok_or_else(|| format!("give a whole number from {least} to {most}"))
}

impl Settings {
    /// Takes over whatever the pipeline sets.
    pub(super) fn apply(
        &mut self,
        pipeline: &PipelineFile,
        file: &Document,
    ) -> Result<(), Diagnostic> {
        let agent = &pipeline.agent;
        if let Some(url) = &pipeline.archive.url {
            self.archive = Some(if url.contains("://") {
                url.clone()
            } else {
                file.resolve(url).display().to_string()
            });
        }
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| file.resolve(path));
        self.pod_logs = path(&agent.pod_logs).unwrap_or_else(|| self.pod_logs.clone());
        self.state = path(&agent.state).unwrap_or_else(|| self.state.clone());
        self.node = agent.node.clone().unwrap_or_else(|| self.node.clone());
        self.signing_key = path(&agent.signing_key).or(self.signing_key.take());
        self.pseudonym_key = path(&agent.pseudonym_key).or(self.pseudonym_key.take());
        macro_rules! parse {
            ($($key:ident: $parser:ident),*) => {$(
                if let Some(value) = &agent.$key {
                    let key = stringify!($key);
                    self.$key = $parser(&value.to_string())
                        .map_err(|fix| file.problem(&["agent", key], format!("{key}: {fix}")))?;
                }
            )*};
        }
        parse!(
            flush_interval: parse_flush_interval,
            flush_size: parse_flush_size,
            spool_size: parse_spool_size,
            max_line: parse_max_line,
            max_depth: parse_max_depth,
            kubelet_max_files: parse_kubelet_max_files,
            read_rate: parse_read_rate,
            upload_rate: parse_upload_rate,
            max_deleted: parse_max_deleted
        );
        Ok(())
    }
}
