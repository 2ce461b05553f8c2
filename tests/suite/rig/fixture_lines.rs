//! The lines of the fixture files, each with the source that prints it.

use std::io::Write;
use std::path::Path;

use serde::Deserialize;

use super::logs::append_to;

/// Where a fixture line comes from.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum FixtureSource {
    /// A container, on stdout unless `stream` says otherwise.
    Pod {
        namespace: String,
        pod: String,
        container: String,
        stream: Option<String>,
    },
    /// A followed file, by its absolute path in the policy.
    File { file: String },
    /// An import, by its schema's name.
    Import { import: String },
}

/// One line as its emitter prints it.
#[derive(Deserialize)]
pub struct FixtureLine {
    pub from: FixtureSource,
    /// The time of its frame, where that matters.
    pub time: Option<String>,
    pub line: String,
}

impl FixtureLine {
    /// Appends it to its log under `root`, and returns its offset. An import has no log.
    pub fn print(&self, root: &Path) -> Option<u64> {
        match &self.from {
            FixtureSource::Pod {
                namespace,
                pod,
                container,
                stream,
            } => {
                let time = self.time.as_deref().unwrap_or("2026-09-08T12:00:00Z");
                let stream = stream.as_deref().unwrap_or("stdout");
                let log = format!("pods/{namespace}_{pod}_uid-{pod}/{container}/0.log");
                let frame = format!("{time} {stream} F {}", self.line);
                Some(append_line(&root.join(log), &frame))
            }
            FixtureSource::File { file } => Some(append_line(&root.join(&file[1..]), &self.line)),
            FixtureSource::Import { .. } => None,
        }
    }
}

/// Returns the offset at which the line starts.
fn append_line(path: &Path, line: &str) -> u64 {
    let mut log = append_to(path);
    let offset = log.metadata().unwrap().len();
    writeln!(log, "{line}").unwrap();
    offset
}
