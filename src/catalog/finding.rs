//! What can be wrong with an archive.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::archive::record::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Empty,
    Untrusted,
    BrokenChain,
    Missing,
    Changed,
    Unnamed,
    Covered,
    WrongIndex,
    WrongRollup,
    EarlyExpiry,
    Overdue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub path: String,
    pub problem: Problem,
    pub version: Option<String>,
    pub detail: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::rows::printable(&format!("{}: {}", self.path, self.detail)))
    }
}

impl Finding {
    pub fn new(problem: Problem, path: &str, detail: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), problem, version: None, detail: detail.to_string() }
    }

    /// Its day is not known, and `*` stands for it.
    pub fn in_chain(problem: Problem, writer: &str, sequence: u64, detail: impl fmt::Display) -> Self {
        Self::new(problem, &format!("manifests/*/{writer}/{sequence:012}"), detail)
    }

    /// What an acknowledgement names, so that it excuses no other problem of the same path.
    pub fn id(&self) -> String {
        format!("{} {} {}", self.problem, self.version.as_deref().unwrap_or("-"), self.path)
    }
}

/// Where chains don't hold together, each with its writer and the sequence after the break.
///
/// `expired` gives the sequence through which a chain may be gone.
pub fn breaks(spans: &mut [Span], expired: &BTreeMap<String, u64>) -> Vec<(String, u64, Finding)> {
    spans.sort_by(|a, b| (&a.writer, a.first).cmp(&(&b.writer, b.first)));
    let mut found = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        let before = spans[..index].last().filter(|before| before.writer == span.writer);
        let due = before.map_or(0, |before| before.last.saturating_add(1));
        let kept_from = expired.get(&span.writer).map_or(0, |through| through.saturating_add(1)).max(due);
        let (sequence, detail) = match before {
            _ if span.first > kept_from => {
                (kept_from, format!("manifests {kept_from} to {} of this chain are missing", span.first - 1))
            }
            _ if span.first < due => (span.first, "two different manifests have this sequence".to_owned()),
            Some(before) if span.first == due && !before.is_followed_by(span) => {
                (span.first, "it does not hold the digest of the manifest before it".to_owned())
            }
            _ => continue,
        };
        // With where it ends, so that its acknowledgement doesn't excuse a longer break.
        let finding = Finding {
            version: Some(span.first.to_string()),
            ..Finding::in_chain(Problem::BrokenChain, &span.writer, sequence, detail)
        };
        found.push((span.writer.clone(), span.first, finding));
    }
    found
}
