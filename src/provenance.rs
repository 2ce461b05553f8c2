//! Where lines come from and what became of them. Nothing here holds a byte that a pod printed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// One container, followed file or imported schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Whatever this node reads, for a gap that can't be narrowed down.
    Node,
    /// `container` is `None` for a pod that vanished before its containers were seen.
    Pod {
        namespace: String,
        pod: String,
        uid: String,
        container: Option<String>,
    },
    File {
        path: String,
    },
    Import {
        schema: String,
    },
}

impl Origin {
    /// For a container, its whole pod.
    pub fn whole_pod(&self) -> Option<Self> {
        let Self::Pod {
            namespace,
            pod,
            uid,
            ..
        } = self.clone()
        else {
            return None;
        };
        Some(Self::Pod {
            namespace,
            pod,
            uid,
            container: None,
        })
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
                write!(
                    f,
                    "{namespace}/{pod}/{}",
                    container.as_deref().unwrap_or("*")
                )
            }
            Self::File { path } => f.write_str(path),
            Self::Import { schema } => write!(f, "import of {schema}"),
        }
    }
}

/// One file of an origin, under the identity that `sink_file` holds.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct LogId {
    pub origin: Origin,
    pub file: Option<String>,
}

/// Where and when a line began.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub log: &'a Arc<LogId>,
    pub offset: u64,
    pub time: Timestamp,
}

pub fn day_of(time: Timestamp) -> Date {
    jiff::tz::Offset::UTC.to_datetime(time).date()
}

/// Why records may be missing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
pub enum GapReason {
    /// A file, or a whole container, went away while nothing held it open.
    DeletedUnread,
    /// None of the rotated files is known, and there are so many that older ones may have been deleted.
    RotatedAway,
    Truncated,
    /// Another file took the place of a followed one, and starts with all that was read. That was not read again.
    Replaced,
    /// A run of NULs where a line should start, as a power cut leaves.
    NulRun,
    /// A file could not be read to its end, such as a cut or corrupt `.gz`.
    Unreadable,
    /// Changes to the log folders came faster than they could be noted.
    EventsLost,
    /// The agent's state was damaged, with whatever it had not yet uploaded.
    StateDamaged,
    /// Deleted files were let go unread, so that they would not fill the node's disk.
    Abandoned,
    /// Batches that an agent published never reached the archiver.
    BatchesLost,
    /// An operator had the archiver pass over batches that an untrusted key signed.
    BatchesSkipped,
    /// Two agents published under one writer's name, as after a state directory was copied or restored.
    StateCloned,
}

impl fmt::Display for GapReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: GapReason,
    /// `None` when nothing earlier is known.
    pub from: Option<Timestamp>,
    pub to: Timestamp,
}

/// Lines that were rejected at about the same time, and for the same table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejected {
    /// `None` if they matched no schema, and so may have been meant for any table of their source.
    pub table: Option<String>,
    pub from: Timestamp,
    pub to: Timestamp,
    pub lines: u64,
}

impl Rejected {
    /// Rejections that are closer than this are recorded as one interval.
    const NEAR: SignedDuration = SignedDuration::from_mins(2);

    fn is_near(&self, from: Timestamp, to: Timestamp) -> bool {
        from.duration_since(self.to) <= Self::NEAR && self.from.duration_since(to) <= Self::NEAR
    }

    fn widen(&mut self, from: Timestamp, to: Timestamp, lines: u64) {
        self.from = self.from.min(from);
        self.to = self.to.max(to);
        self.lines += lines;
    }
}

/// What was read from one origin since the last manifest. `lines` is `noise` + `admitted` + `rejected`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub origin: Origin,
    /// The tables that it is bound to.
    pub tables: Vec<String>,
    /// False once it has gone. Until then, more may be printed.
    pub open: bool,
    /// The time of the last line read.
    pub read_to: Option<Timestamp>,
    /// The time of the last row admitted, in this period or before.
    pub last_row: Option<Timestamp>,
    /// Bytes on disk that are still to be read.
    pub unread: u64,
    pub lines: u64,
    pub noise: u64,
    pub rejected: u64,
    /// Rows by table.
    pub admitted: BTreeMap<String, u64>,
    /// Of those, the rows with a withheld field or an unknown key.
    pub withheld: BTreeMap<String, u64>,
    /// By `sink_file`, the first byte read and the one after the last.
    pub ranges: BTreeMap<String, (u64, u64)>,
    pub gaps: Vec<Gap>,
    /// When the `rejected` lines were printed. The first release did not record this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejections: Vec<Rejected>,
    /// Whether it is there, and can't be listed or opened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
}

/// How far an origin has been read. It is committed together with the rows that came from it.
#[derive(Serialize, Deserialize)]
pub struct Position {
    pub tally: Tally,
    /// Only `tail` looks inside. `None` once the origin has ended.
    pub cursor: Option<Box<serde_json::value::RawValue>>,
}

impl Tally {
    pub fn new(origin: Origin, tables: Vec<String>) -> Self {
        Self {
            origin,
            tables,
            open: true,
            read_to: None,
            last_row: None,
            unread: 0,
            lines: 0,
            noise: 0,
            rejected: 0,
            admitted: BTreeMap::new(),
            withheld: BTreeMap::new(),
            ranges: BTreeMap::new(),
            gaps: Vec::new(),
            rejections: Vec::new(),
            unreadable: false,
        }
    }

    /// Starts the next period, and returns the one that ended.
    pub fn next_period(&mut self) -> Self {
        let Self {
            open,
            read_to,
            last_row,
            unread,
            unreadable,
            ..
        } = *self;
        let next = Self {
            open,
            read_to,
            last_row,
            unread,
            unreadable,
            ..Self::new(self.origin.clone(), self.tables.clone())
        };
        std::mem::replace(self, next)
    }

    pub fn is_blank(&self) -> bool {
        self.lines == 0 && self.ranges.is_empty() && self.gaps.is_empty()
    }

    /// Adds a later period of the same origin.
    pub fn absorb(&mut self, later: &Self) {
        self.open = later.open;
        self.unread = later.unread;
        self.unreadable = later.unreadable;
        (self.read_to, self.last_row) = (
            later.read_to.or(self.read_to),
            later.last_row.or(self.last_row),
        );
        self.tables.extend(later.tables.iter().cloned());
        self.tables.sort();
        self.tables.dedup();
        self.lines += later.lines;
        self.noise += later.noise;
        self.rejected += later.rejected;
        for (ours, theirs) in [
            (&mut self.admitted, &later.admitted),
            (&mut self.withheld, &later.withheld),
        ] {
            theirs
                .iter()
                .for_each(|(table, count)| *ours.entry(table.clone()).or_default() += count);
        }
        later
            .ranges
            .iter()
            .for_each(|(file, (from, to))| self.add_range(file, *from, *to));
        self.gaps.extend(later.gaps.iter().cloned());
        for rejected in &later.rejections {
            match self
                .rejections
                .iter_mut()
                .rfind(|last| last.table == rejected.table)
            {
                Some(last) if last.is_near(rejected.from, rejected.to) => {
                    last.widen(rejected.from, rejected.to, rejected.lines);
                }
                _ => self.rejections.push(rejected.clone()),
            }
        }
    }

    pub fn add_rejection(&mut self, table: Option<&str>, time: Timestamp) {
        /// Past this many, an interval is widened however far, so that a manifest stays small.
        const MOST_INTERVALS: usize = 16;

        self.rejected += 1;
        let is_full = self.rejections.len() >= MOST_INTERVALS;
        match self
            .rejections
            .iter_mut()
            .rfind(|last| last.table.as_deref() == table)
        {
            Some(last) if is_full || last.is_near(time, time) => last.widen(time, time, 1),
            _ => self.rejections.push(Rejected {
                table: table.map(str::to_owned),
                from: time,
                to: time,
                lines: 1,
            }),
        }
    }

    #[inline]
    pub fn add_noise(&mut self, lines: u64) {
        self.lines += lines;
        self.noise += lines;
    }

    pub fn add_range(&mut self, file: &str, from: u64, to: u64) {
        match self.ranges.get_mut(file) {
            Some(range) => *range = (range.0.min(from), range.1.max(to)),
            None => drop(self.ranges.insert(file.to_owned(), (from, to))),
        }
    }

    pub fn add_row(&mut self, table: &str, clean: bool) {
        let bump = |counts: &mut BTreeMap<String, u64>| match counts.get_mut(table) {
            Some(count) => *count += 1,
            None => drop(counts.insert(table.to_owned(), 1)),
        };
        bump(&mut self.admitted);
        if !clean {
            bump(&mut self.withheld);
        }
    }
}
