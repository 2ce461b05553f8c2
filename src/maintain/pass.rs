//! Chooses the days that one pass of expiry works on.
//!
//! Deciding what is due takes all those days' manifests in memory at once, so their number is
//! bounded. A day in which nothing is due, or for which there is no room, is only summarised. If
//! such a day has rows that are due, another pass starts from it.

use jiff::Timestamp;
use jiff::civil::Date;

use super::due::OtherDays;
use crate::catalog::{Day, Inventory};
use crate::format::ledger_entry::Hold;
use crate::format::manifest::Object;

/// A pass takes whole days until it has this many manifests, in each of its two allowances.
const MAX_MANIFESTS: usize = 200_000;

/// The days of one pass, as they are handed over by verification.
#[derive(Default)]
pub(super) struct ExpiryPass {
    /// The days that have been taken on.
    pub inventory: Inventory,
    /// What the other days need.
    pub other_days: OtherDays,
    /// How many objects are due and stay for a hold, in all days.
    pub held_objects: usize,
    /// The first day whose rows are due and were left for another pass.
    pub resume_from: Option<Date>,
    /// An earlier pass has seen to the rows of the days before this one.
    first_day: Option<Date>,
    /// How many manifests were taken on with days that have rows to delete.
    manifests_for_rows: usize,
    /// How many were taken on with days in which only manifests or indexes are due. A hold can keep
    /// such days for years. They have an allowance of their own, so that they can't crowd out rows.
    manifests_for_chains: usize,
}

impl ExpiryPass {
    /// `first_day` is the `resume_from` of the pass before, if there was one.
    pub fn starting_at(first_day: Option<Date>) -> Self {
        Self {
            first_day,
            ..Self::default()
        }
    }

    /// Takes on a day, or summarises it. Days come oldest first.
    pub fn add_day(&mut self, day: Day, holds: &[Hold], now: Timestamp) {
        let due_objects = count_due_objects(&day.inventory, holds, now);
        self.held_objects += due_objects.held;

        let has_rows_to_delete = due_objects.unheld > 0 && day.date >= self.first_day;
        let has_work = has_rows_to_delete || has_due_manifest_or_index(&day.inventory, now);
        let taken = if has_rows_to_delete {
            &mut self.manifests_for_rows
        } else {
            &mut self.manifests_for_chains
        };

        if has_work && *taken < MAX_MANIFESTS {
            *taken += day.inventory.manifests.len();
            self.inventory.absorb(day.inventory);
            return;
        }

        if has_rows_to_delete && self.resume_from.is_none() {
            self.resume_from = day.date;
        }
        self.other_days.add(&day.inventory);
    }
}

/// How many stored objects with rows are past their retention.
#[derive(Default)]
struct DueObjectCounts {
    held: usize,
    unheld: usize,
}

fn count_due_objects(inventory: &Inventory, holds: &[Hold], now: Timestamp) -> DueObjectCounts {
    let held_paths = inventory.held_rows(holds);

    let mut counts = DueObjectCounts::default();
    for object in inventory.objects_with_rows() {
        if !is_due_and_stored(object, inventory, now) {
            continue;
        }
        if held_paths.contains(object.path.as_str()) {
            counts.held += 1;
        } else {
            counts.unheld += 1;
        }
    }
    counts
}

fn has_due_manifest_or_index(inventory: &Inventory, now: Timestamp) -> bool {
    let mut manifests = inventory.manifests.iter();
    let mut plans = inventory.plans.values();
    manifests.any(|manifest| manifest.body().expires <= now)
        || plans.any(|recorded| is_due_and_stored(&recorded.plan.index, inventory, now))
}

fn is_due_and_stored(object: &Object, inventory: &Inventory, now: Timestamp) -> bool {
    object.expires <= now && inventory.is_stored(&object.path)
}
