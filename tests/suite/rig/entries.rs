//! Fixture lines, each with the source that prints it.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::logs::append_to;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Source {
    Pod {
        namespace: String,
        pod: String,
        container: String,
        stream: Option<String>,
    },
    File {
        file: String,
    },
    Import {
        import: String,
    },
}

#[derive(Deserialize)]
pub struct Entry {
    pub from: Source,
    pub time: Option<String>,
    pub line: String,
}

impl Entry {
    /// Appends it to its log under `root`, and returns its offset. An import has no log.
    pub fn print(&self, root: &Path) -> Option<u64> {
        let (path, text): (PathBuf, _) = match &self.from {
            Source::Pod {
                namespace,
                pod,
                container,
                stream,
            } => {
                let (time, stream) = (
                    self.time.as_deref().unwrap_or("2026-09-08T12:00:00Z"),
                    stream.as_deref().unwrap_or("stdout"),
                );
                (
                    root.join(format!(
                        "pods/{namespace}_{pod}_uid-{pod}/{container}/0.log"
                    )),
                    format!("{time} {stream} F {}", self.line),
                )
            }
            Source::File { file } => (root.join(&file[1..]), self.line.clone()),
            Source::Import { .. } => return None,
        };
        let mut log = append_to(&path);
        let offset = log.metadata().unwrap().len();
        writeln!(log, "{text}").unwrap();
        Some(offset)
    }
}
