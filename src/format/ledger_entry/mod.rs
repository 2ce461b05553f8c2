//! What a maintainer signs: a [`LedgerEntry`] for each [`Action`], and the [`Index`] of a day.
//!
//! These types are stored formats, which docs/format.md describes. A key may be added, and none
//! may be renamed, moved or removed: entries are hashed, and can't be rewritten.

mod index;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

pub use self::index::{ChainSegment, Index, IndexDraft};
use super::ids::{Sequence, WriterId};
use super::manifest::{Manifest, Object, TimeRange};
use crate::clock::day_of;
use crate::digest::Digest;
use crate::policy::{GAPS, REJECTIONS};

/// The body of one signed file in the ledger, which all maintainers share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The format's version. It must be the first key, which a reader checks before it parses.
    pub format: u32,
    /// Its place in the ledger, as its path also says.
    pub sequence: Sequence,
    /// The digest of the last entry that its author trusted. That need not be the file before it,
    /// so a stray file does not end the ledger.
    pub previous: Option<Digest>,
    /// When it was signed, by the store's clock.
    pub written: Timestamp,
    /// What the maintainer did.
    #[serde(flatten)]
    pub action: Action,
}

/// One thing that a maintainer did to the archive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// These objects are about to be stored. Readers don't use them before their commit.
    Plan(CompactionPlan),
    /// A plan's objects are all stored, and readers may use them.
    Commit {
        /// The sequence of the plan's entry.
        plan: Sequence,
    },
    /// What is past its retention is about to be deleted.
    Expiry(Expiry),
    /// Some rows are to be kept past their retention.
    Hold(Hold),
    /// Every hold of one name has ended.
    Release {
        /// The name that the holds were given.
        name: String,
    },
    /// Some findings are known, and no longer fail `verify`.
    Acknowledge {
        /// Each finding, as `PROBLEM VERSION PATH`.
        findings: Vec<String>,
        /// The maintainer's explanation.
        reason: String,
    },
}

/// The index and the rollups that stand for some manifests of one day.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactionPlan {
    /// The day under which those manifests are stored.
    pub day: Date,
    /// Whether the day had ended. A manifest that was delayed can still arrive in it.
    pub is_closed: bool,
    /// The file that holds the [`Index`].
    pub index: Object,
    /// The files that together hold exactly the rows of those manifests.
    pub rollups: Vec<Object>,
}

impl CompactionPlan {
    /// Every file that it names: the index, and then the rollups.
    pub fn named(&self) -> impl Iterator<Item = &Object> {
        std::iter::once(&self.index).chain(&self.rollups)
    }
}

/// A rollup mixes only objects that agree in all of these.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// The table of their rows.
    pub table: String,
    /// The `sink_day` of their rows.
    pub sink_day: Date,
    /// The day on which they expire.
    pub expiry_day: Date,
}

/// The group of a Parquet file. Any other file has none.
pub fn group_of(object: &Object) -> Option<Group> {
    let rows = object.rows.as_ref()?;
    Some(Group {
        table: rows.table.clone(),
        sink_day: rows.day,
        expiry_day: day_of(object.expires),
    })
}

/// Says that whatever had expired when its entry was written, and was not held, may be gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    /// The paths whose absence it does not explain, since they failed verification.
    pub except: Vec<String>,
    /// For each chain that it shortens, the last sequence that it removes.
    pub chains: BTreeMap<WriterId, Sequence>,
    /// The file that holds the [`ExpiryProof`] for those chains. There is none if it shortens no
    /// chain.
    pub proof: Option<Object>,
    /// For each table, the latest `sink_time` that it removes.
    pub tables: BTreeMap<String, Timestamp>,
    /// The end of the latest report that it removes.
    pub reports: Option<Timestamp>,
}

/// By path, the signed text of the last manifest that an expiry removes from each chain. It is
/// their writers' own word that they had expired.
pub type ExpiryProof = BTreeMap<String, String>;

/// An order to keep a period's rows past their retention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The name by which it is released. Several holds can share one.
    pub name: String,
    /// The first moment of the period.
    pub from: Timestamp,
    /// The last moment of the period.
    pub to: Timestamp,
    /// The tables whose rows it keeps. If there are none, it keeps every table's.
    pub tables: Vec<String>,
    /// The maintainer's explanation.
    pub reason: String,
}

impl Hold {
    /// Whether its period shares a moment with the one from `from` to `to`.
    pub fn overlaps(&self, from: Timestamp, to: Timestamp) -> bool {
        from <= self.to && to >= self.from
    }

    /// Whether it keeps rows of this table. Rejections and gaps qualify every other table, so
    /// every hold keeps those.
    pub fn keeps_table(&self, table: &str) -> bool {
        [REJECTIONS, GAPS].contains(&table)
            || self.tables.is_empty()
            || self.tables.iter().any(|name| name == table)
    }

    /// Whether it keeps a Parquet file, by when its rows were received or their events happened.
    pub fn keeps_object(&self, object: &Object) -> bool {
        let Some(rows) = &object.rows else {
            return false;
        };
        let overlaps = |TimeRange(from, to)| self.overlaps(from, to);
        self.keeps_table(&rows.table) && rows.times().any(overlaps)
    }

    /// Whether it keeps a manifest, for the rows that it names or the `window` that it reports on.
    pub fn keeps_manifest(&self, manifest: &Manifest, window: TimeRange) -> bool {
        self.overlaps(window.start(), window.end())
            || manifest
                .objects
                .iter()
                .any(|object| self.keeps_object(object))
    }
}
