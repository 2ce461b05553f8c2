//! Writes an index and rollups for each closed day, so that readers open few files.
//!
//! A day is compacted in three durable steps. A plan in the ledger names the files, the files are
//! stored, and a commit in the ledger puts them in use. So a run that is cut short leaves no file
//! that nothing names, and readers never see half a compaction.
//!
//! Compaction deletes nothing. A manifest that arrives late gets a further index for its day.

use std::collections::BTreeSet;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::error::Result;
use super::maintainer::{Maintainer, require_sound};
use super::rollup::{RollUpOutcome, StagedRollups, roll_up};
use crate::catalog::{Indexes, Ledger, Listing, usable_indexes};
use crate::clock::{after, day_of};
use crate::digest::Digest;
use crate::format::ids::Sequence;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Action, CompactionPlan, Index};
use crate::format::manifest::{Manifest, Object, Rows};
use crate::format::signed::Signed;
use crate::progress::SharedMeter;

/// A day is closed once its last uploads have had this long to arrive.
const TIME_FOR_LAST_UPLOADS: SignedDuration = SignedDuration::from_hours(1);

/// What `compact` did for one day. Its JSON is a documented format.
#[derive(Serialize)]
pub struct CompactedDay {
    /// The day on which the manifests were written.
    pub day: Date,
    /// How many manifests the new index covers.
    pub manifests: usize,
    /// How many objects those name.
    pub objects: usize,
    /// How many rollups now stand for those objects.
    pub rollups: usize,
    /// How many rows the rollups hold.
    pub rows: u64,
    /// The manifests that are untrusted, or lack an object. `verify` says which.
    pub left_out: Vec<String>,
}

/// What had been compacted when this run began.
struct EarlierCompactions {
    /// The sequence of every committed plan.
    committed: BTreeSet<Sequence>,
    /// The indexes of those that readers can use.
    usable_indexes: Indexes,
}

/// A day that needs an index.
struct UnindexedDay {
    date: Date,
    /// Whether no more manifests are expected for it.
    is_closed: bool,
    /// Whether it is closed and no plan says so yet. It then gets one even without new manifests.
    needs_closing: bool,
    /// The files in its folder that no usable index covers, and that have not expired.
    listing: Listing,
}

/// The manifests that a new index covers, and those that it can't.
#[derive(Default)]
struct ManifestsToIndex {
    /// In chain order.
    included: Vec<Signed<Manifest>>,
    /// The index names these paths, so that readers know to look at them.
    left_out: Vec<String>,
}

impl Maintainer {
    /// Compacts whatever no index covers, in the closed days or else in those up to `through`.
    /// `progress` counts days.
    pub async fn compact(
        &self,
        through: Option<Date>,
        progress: &SharedMeter,
    ) -> Result<Vec<CompactedDay>> {
        let mut ledger = Ledger::read(&self.archive).await?;
        let first_open_day = day_of(after(self.archive.now(), -TIME_FOR_LAST_UPLOADS));
        require_sound(&ledger)?;

        let rollups = self.archive.list(layout::ROLLUPS).await?;
        let earlier = EarlierCompactions {
            committed: ledger.committed().map(|(sequence, _)| sequence).collect(),
            usable_indexes: usable_indexes(&self.archive, &ledger, &rollups).await?,
        };

        let folders = self.archive.day_folders().await?;
        let mut dates: Vec<Date> = folders.iter().filter_map(|day| day.parse().ok()).collect();
        match through {
            Some(through) => dates.retain(|date| *date <= through),
            None => dates.retain(|date| *date < first_open_day),
        }
        progress.add_total(dates.len() as u64);

        let mut compacted = Vec::new();
        for date in dates {
            let is_closed = date < first_open_day;
            let listing = self.archive.list(&layout::day_folder(date)).await?;
            if let Some(day) = earlier.what_is_left(date, is_closed, listing, &ledger) {
                compacted.extend(self.compact_day(day, &mut ledger, &earlier).await?);
            }
            progress.add_done(1);
        }
        Ok(compacted)
    }

    /// Returns `None` if the day turns out to need nothing, or if another run compacts it first.
    async fn compact_day(
        &self,
        day: UnindexedDay,
        ledger: &mut Ledger,
        earlier: &EarlierCompactions,
    ) -> Result<Option<CompactedDay>> {
        let mut manifests = self.read_manifests(day.listing).await?;

        // What is left of an expired day stays for a hold, or as the end of a partition's chain.
        if manifests.have_all_expired(self.archive.now()) {
            return Ok(None);
        }

        let rollups = self.roll_up_intact(day.date, &mut manifests).await?;
        if manifests.included.is_empty() && !day.needs_closing {
            return Ok(None);
        }

        let index = Index::of(&manifests.included, manifests.left_out.clone());
        let index_file = serde_json::to_vec(&index).expect("an index has only string keys");
        let index_expires = self.index_expiry(day.date, &manifests, ledger);
        let plan = CompactionPlan {
            day: day.date,
            is_closed: day.is_closed,
            index: describe_index(day.date, &index_file, index_expires),
            rollups: rollups.objects().to_vec(),
        };

        // A name that once held something false is taken for good, so readers stay with the day's
        // sources.
        if ledger.knows_to_be_false(&plan) {
            return Ok(None);
        }

        let planning = Action::Plan(plan.clone());
        let decide = |ledger: &Ledger| Ok(earlier.unless_overtaken(&planning, day.date, ledger));
        let Some(sequence) = self.append(ledger, decide).await? else {
            return Ok(None);
        };

        let lock = self.retention.mode;
        self.archive
            .store(&plan.index, index_file.into(), lock)
            .await?;
        rollups.store(&self.archive, lock).await?;

        let commit = Action::Commit { plan: sequence };
        let decide = |ledger: &Ledger| Ok(earlier.unless_overtaken(&commit, day.date, ledger));
        if self.append(ledger, decide).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(CompactedDay::new(&plan, manifests)))
    }

    /// Reads the listed manifests, and leaves out those that are not trusted.
    async fn read_manifests(&self, listing: Listing) -> Result<ManifestsToIndex> {
        let mut manifests = ManifestsToIndex::default();
        for file in self.archive.manifests(listing).await? {
            match file.valid {
                Ok((manifest, _)) => manifests.included.push(manifest),
                Err(_) => manifests.left_out.push(file.path),
            }
        }

        let included = &mut manifests.included;
        included.sort_by(|a, b| a.body.place().cmp(&b.body.place()));
        Ok(manifests)
    }

    /// Leaves out each manifest with an object that is missing or changed, and rolls up the rest.
    async fn roll_up_intact(
        &self,
        date: Date,
        manifests: &mut ManifestsToIndex,
    ) -> Result<StagedRollups> {
        let folders: BTreeSet<_> = manifests
            .objects()
            .filter_map(|object| object.rows.as_ref())
            .map(Rows::folder)
            .collect();
        let stored = self.archive.list_all(folders).await?;
        manifests.leave_out_those_naming(|object| !stored.contains_key(&object.path));

        // That an object has changed shows only when it is read. Its manifest's other objects may
        // be in rollups by then, so the work starts over. Each round leaves out a manifest.
        loop {
            match roll_up(&self.archive, date, &manifests.included, &stored).await? {
                RollUpOutcome::Staged(rollups) => return Ok(rollups),
                RollUpOutcome::UnreadableSource { path } => {
                    manifests.leave_out_those_naming(|object| object.path == path);
                }
            }
        }
    }

    /// An index expires with the last of its manifests. One that only closes its day has none, and
    /// expires with the day's other indexes.
    fn index_expiry(&self, date: Date, manifests: &ManifestsToIndex, ledger: &Ledger) -> Timestamp {
        let of_manifests = manifests.included.iter().map(|each| each.body.expires);
        let other_plans = ledger.committed_for(date);
        let of_other_indexes = other_plans.map(|(_, plan)| plan.index.expires);

        of_manifests
            .max()
            .or(of_other_indexes.max())
            .unwrap_or(self.retention.until)
    }
}

impl EarlierCompactions {
    /// What is left to do for a day, if anything. `listing` is of its whole folder.
    fn what_is_left(
        &self,
        date: Date,
        is_closed: bool,
        mut listing: Listing,
        ledger: &Ledger,
    ) -> Option<UnindexedDay> {
        let mut indexes = Vec::new();
        let mut has_closing_plan = false;
        for (sequence, plan) in ledger.committed_for(date) {
            if let Some(index) = self.usable_indexes.get(&sequence) {
                indexes.push(index);
                has_closing_plan |= plan.is_closed;
            }
        }

        let needs_no_index = |path: ManifestPath| {
            let (writer, sequence) = path.place();
            ledger.has_expired(writer, sequence)
                || indexes.iter().any(|index| index.includes(writer, sequence))
        };
        listing.retain(|path, _| !ManifestPath::parse(path).is_some_and(needs_no_index));

        let needs_closing = is_closed && !has_closing_plan;
        let was_indexed_while_open = needs_closing && !indexes.is_empty();
        if listing.is_empty() && !was_indexed_while_open {
            return None;
        }

        Some(UnindexedDay {
            date,
            is_closed,
            needs_closing,
            listing,
        })
    }

    /// Returns `action`, unless another run has committed a plan for the day since this one began.
    /// The two plans would cover the same manifests.
    fn unless_overtaken(&self, action: &Action, date: Date, ledger: &Ledger) -> Option<Action> {
        for (sequence, _) in ledger.committed_for(date) {
            if !self.committed.contains(&sequence) {
                return None;
            }
        }
        Some(action.clone())
    }
}

impl ManifestsToIndex {
    fn objects(&self) -> impl Iterator<Item = &Object> {
        let manifests = self.included.iter();
        manifests.flat_map(|manifest| &manifest.body.objects)
    }

    fn have_all_expired(&self, now: Timestamp) -> bool {
        let has_expired = |manifest: &Signed<Manifest>| manifest.body.expires <= now;
        !self.included.is_empty() && self.included.iter().all(has_expired)
    }

    fn leave_out_those_naming(&mut self, is_bad: impl Fn(&Object) -> bool) {
        let names_a_bad_object =
            |manifest: &mut Signed<Manifest>| manifest.body.objects.iter().any(&is_bad);
        for manifest in self.included.extract_if(.., names_a_bad_object) {
            self.left_out.push(manifest.path);
        }
    }
}

impl CompactedDay {
    fn new(plan: &CompactionPlan, manifests: ManifestsToIndex) -> Self {
        let rollup_rows = plan.rollups.iter().filter_map(|each| each.rows.as_ref());
        Self {
            day: plan.day,
            manifests: manifests.included.len(),
            objects: manifests.objects().count(),
            rollups: plan.rollups.len(),
            rows: rollup_rows.map(|rows| rows.count).sum(),
            left_out: manifests.left_out,
        }
    }
}

fn describe_index(date: Date, file: &[u8], expires: Timestamp) -> Object {
    let sha256 = Digest::of(file);
    Object {
        path: layout::index(date, sha256),
        size: file.len() as u64,
        sha256,
        expires,
        rows: None,
    }
}
