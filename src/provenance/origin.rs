//! The names of a source, of one of its logs, and of one line in that log.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The name of a source: one container, followed file or imported schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Whatever this node reads, for a gap that can't be narrowed down.
    Node,
    /// A container of a pod, as the kubelet's log folders name it.
    Pod {
        /// The pod's namespace.
        namespace: String,
        /// The pod's name, which a later pod may have again.
        pod: String,
        /// The ID that only this pod has.
        uid: String,
        /// It is `None` for a pod that vanished before its containers were seen.
        container: Option<String>,
    },
    /// A followed file.
    File {
        /// The path at which it is followed.
        path: String,
    },
    /// The records that are imported under one schema.
    Import {
        /// The schema's name.
        schema: String,
    },
}

impl Origin {
    /// For a container, the origin that stands for its whole pod.
    pub fn whole_pod(&self) -> Option<Self> {
        let mut origin = self.clone();
        let Self::Pod { container, .. } = &mut origin else {
            return None;
        };
        *container = None;
        Some(origin)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => f.write_str("every source"),
            Self::Pod {
                namespace,
                pod,
                container,
                ..
            } => {
                let container = container.as_deref().unwrap_or("*");
                write!(f, "{namespace}/{pod}/{container}")
            }
            Self::File { path } => f.write_str(path),
            Self::Import { schema } => write!(f, "import of {schema}"),
        }
    }
}

/// One log of a source.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct LogId {
    /// The source that it belongs to.
    pub origin: Origin,
    /// What the `sink_file` column holds. It is `None` where the lines come from no log, as in an
    /// import.
    pub file: Option<String>,
}

/// Where and when a line began.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The log that it is in.
    pub log: &'a Arc<LogId>,
    /// What the `sink_offset` column holds: the line's first byte, or an imported record's number.
    pub offset: u64,
    /// What the `sink_time` column holds.
    pub time: Timestamp,
}
