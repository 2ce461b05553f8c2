//! What can be wrong with an archive.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::ids::{Sequence, WriterId};
use crate::format::layout;
use crate::format::ledger_entry::ChainSegment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Empty,
    Untrusted,
    BrokenChain,
    Missing,
    Changed,
    Unnamed,
    /// A newer version or a delete marker hides the file.
    #[serde(rename = "covered")]
    Shadowed,
    WrongIndex,
    WrongRollup,
    EarlyExpiry,
    Overdue,
    FalseApproval,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub path: String,
    pub problem: Problem,
    pub version: Option<String>,
    pub detail: String,
    /// The chain that is at fault, where no one file is.
    #[serde(skip)]
    pub chain: Option<WriterId>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::display::printable(&format!(
            "{}: {}",
            self.path, self.detail
        )))
    }
}

impl Finding {
    pub fn new(problem: Problem, path: &str, detail: impl fmt::Display) -> Self {
        Self {
            path: path.to_owned(),
            problem,
            version: None,
            chain: None,
            detail: detail.to_string(),
        }
    }

    /// Its day is not known, and `*` stands for it.
    pub fn in_chain(
        problem: Problem,
        writer: &WriterId,
        sequence: Sequence,
        detail: impl fmt::Display,
    ) -> Self {
        Self {
            chain: Some(writer.clone()),
            ..Self::new(
                problem,
                &layout::manifest_of_any_day(writer, sequence),
                detail,
            )
        }
    }

    /// A break at `sequence`. It holds where the break ends, so that its acknowledgement doesn't excuse a longer one.
    pub(super) fn break_before(
        span: &ChainSegment,
        sequence: Sequence,
        detail: impl fmt::Display,
    ) -> Self {
        let version = Some(span.first.to_string());
        Self {
            version,
            ..Self::in_chain(Problem::BrokenChain, &span.writer, sequence, detail)
        }
    }

    pub fn is_untrusted(&self) -> bool {
        self.problem == Problem::Untrusted
    }

    /// The finding that an acknowledgement names, without its detail.
    pub(super) fn from_id(id: &str) -> Option<Self> {
        let mut parts = id.splitn(3, ' ');
        let problem = serde_json::from_value(parts.next()?.into()).ok()?;
        let version = parts
            .next()
            .filter(|version| *version != "-")
            .map(str::to_owned);
        Some(Self {
            version,
            ..Self::new(problem, parts.next()?, "")
        })
    }

    /// What an acknowledgement names, so that it excuses no other problem of the same path.
    pub fn id(&self) -> String {
        format!(
            "{} {} {}",
            self.problem,
            self.version.as_deref().unwrap_or("-"),
            self.path
        )
    }
}
