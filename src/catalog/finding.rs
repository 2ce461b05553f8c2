//! What can be wrong with an archive, and how an acknowledgement names it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::display::printable;
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::ledger_entry::ChainSegment;

/// Takes the place of the version in the ID of a finding that has none.
const NO_VERSION: &str = "-";

/// The kind of a finding. Acknowledgements store these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    /// No manifest is trusted, and none has expired.
    Empty,
    /// A manifest or a ledger entry is not signed as it must be.
    Untrusted,
    /// A chain skips or repeats a sequence, or a manifest does not follow the one before it.
    BrokenChain,
    /// A file that was stored is gone, and no expiry explains that.
    Missing,
    /// A file does not have the digest that was signed.
    Changed,
    /// No trusted manifest or ledger entry names the file.
    Unnamed,
    /// A newer version or a delete marker hides the file.
    #[serde(rename = "covered")]
    Shadowed,
    /// An index differs from the manifests that it covers.
    WrongIndex,
    /// A rollup differs from the objects that it was made from.
    WrongRollup,
    /// An expiry removes a manifest that it may not.
    EarlyExpiry,
    /// Rows are still stored well after their retention, and no hold keeps them.
    Overdue,
    /// A report claims an approval that no allowed reviewer signed.
    FalseApproval,
}

/// Shows the stored name.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that is wrong with an archive. Findings sort by their paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// The file that is at fault. Anyone who can write may have chosen this text.
    pub path: String,
    /// What kind of fault it is.
    pub problem: Problem,
    /// The version that is at fault. For a break in a writer's chain, this is the sequence at
    /// which the chain goes on.
    pub version: Option<String>,
    /// What is wrong, in words.
    pub detail: String,
    /// The chain that is at fault, where no one file is.
    #[serde(skip)]
    pub chain: Option<WriterId>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}: {}", self.path, self.detail);
        f.write_str(&printable(&text))
    }
}

impl Finding {
    /// A finding about a file.
    pub fn new(problem: Problem, path: &str, detail: impl fmt::Display) -> Self {
        Self {
            path: path.to_owned(),
            problem,
            version: None,
            detail: detail.to_string(),
            chain: None,
        }
    }

    /// A finding about a place in a chain. Its day is not known, so its path has `*` for that.
    pub(crate) fn in_chain(
        problem: Problem,
        writer: &WriterId,
        sequence: Sequence,
        detail: impl fmt::Display,
    ) -> Self {
        let path = layout::manifest_of_any_day(writer, sequence);
        Self {
            chain: Some(writer.clone()),
            ..Self::new(problem, &path, detail)
        }
    }

    /// A break that starts at `sequence` and ends at `segment`. The finding holds both ends, so
    /// that its acknowledgement does not explain a longer break.
    pub(super) fn break_before(
        segment: &ChainSegment,
        sequence: Sequence,
        detail: impl fmt::Display,
    ) -> Self {
        Self::in_chain(Problem::BrokenChain, &segment.writer, sequence, detail)
            .with_version(Some(segment.first.to_string()))
    }

    /// Narrows the finding to one version of its path.
    pub(crate) fn with_version(self, version: Option<String>) -> Self {
        Self { version, ..self }
    }

    /// Whether it is about a file that was left out for its signature.
    pub fn is_untrusted(&self) -> bool {
        self.problem == Problem::Untrusted
    }

    /// What an acknowledgement stores: `PROBLEM VERSION PATH`. It has all three, so that it
    /// explains no other problem of the same path.
    pub fn id(&self) -> String {
        let version = self.version.as_deref().unwrap_or(NO_VERSION);
        format!("{} {version} {}", self.problem, self.path)
    }

    /// The finding that an acknowledgement names, without its detail.
    pub(super) fn from_id(id: &str) -> Option<Self> {
        let (problem, rest) = id.split_once(' ')?;
        let (version, path) = rest.split_once(' ')?;
        let problem = serde_json::from_value(problem.into()).ok()?;

        let mut finding = Self::new(problem, path, "");
        if version != NO_VERSION {
            finding.version = Some(version.to_owned());
        }
        Some(finding)
    }
}
