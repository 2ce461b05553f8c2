//! Checks that rollups hold exactly their sources' rows, and last exactly as long.
//!
//! Queries read a rollup in place of its sources. Without this check, a maintainer's key could add,
//! change or hide rows that a writer signed.

use std::collections::HashMap;

use bytes::Bytes;
use jiff::Timestamp;

use super::verifier::Verifier;
use crate::catalog::{Inventory, Problem, RollupGroup};
use crate::format::manifest::Object;
use crate::format::rowset::RowSet;

/// The objects of one day that are as they were signed.
#[derive(Default)]
pub(super) struct IntactObjects<'a> {
    /// For an object in a rollup group, the value is what [`true_rows_in`] found.
    rows_by_path: HashMap<&'a str, Option<RowSet>>,
}

impl<'a> IntactObjects<'a> {
    pub fn insert(&mut self, object: &'a Object, rows: Option<RowSet>) {
        self.rows_by_path.insert(&object.path, rows);
    }

    pub fn contains(&self, object: &Object) -> bool {
        self.rows_by_path.contains_key(object.path.as_str())
    }

    /// The rows of all the objects together, or `None` if those of any are not known.
    fn rows_of(&self, objects: &[&Object]) -> Option<RowSet> {
        let mut all = RowSet::default();
        for object in objects {
            let rows = self.rows_by_path.get(object.path.as_str())?;
            all = all + (*rows)?;
        }
        Some(all)
    }
}

/// The rows in an object's file. Returns `None` if the file is not Parquet, or if the signed count
/// or times are false. Queries skip objects by those times, so false ones would hide rows.
pub(super) fn true_rows_in(object: &Object, file: Bytes) -> Option<RowSet> {
    let signed = object.rows.as_ref()?;
    let found = RowSet::of(file).ok()?;
    if found.fits(signed) {
        Some(found)
    } else {
        None
    }
}

impl Verifier {
    pub fn check_rollups(&mut self, inventory: &Inventory, intact: &IntactObjects<'_>) {
        for group in inventory.rollup_groups() {
            self.check_no_rollup_went_early(&group, inventory, intact);

            // An object that is missing or changed has its own finding, or has expired.
            let is_whole = group.objects().all(|object| intact.contains(object));
            if is_whole && !rollups_match_sources(&group, intact) {
                let at_fault = group.rollups.first().copied().unwrap_or(&group.plan.index);
                let detail = "its rows or its expiry differ from its sources'";
                self.add_finding(Problem::WrongRollup, &at_fault.path, detail);
            }
        }
    }

    /// An expiry must not explain a rollup while any of its sources is still kept.
    fn check_no_rollup_went_early(
        &mut self,
        group: &RollupGroup<'_>,
        inventory: &Inventory,
        intact: &IntactObjects<'_>,
    ) {
        let is_kept = |source: &&Object| intact.contains(source) && !self.expiry_explains(source);
        if !group.sources.iter().any(is_kept) {
            return;
        }

        for rollup in &group.rollups {
            if !inventory.is_stored(&rollup.path) && self.expiry_explains(rollup) {
                let detail = "it is gone before its sources have expired, \
                              and readers would take it for them";
                self.add_finding(Problem::Missing, &rollup.path, detail);
            }
        }
    }
}

fn rollups_match_sources(group: &RollupGroup<'_>, intact: &IntactObjects<'_>) -> bool {
    let Some(source_rows) = intact.rows_of(&group.sources) else {
        return false;
    };
    intact.rows_of(&group.rollups) == Some(source_rows)
        && last_expiry(&group.rollups) == last_expiry(&group.sources)
}

fn last_expiry(objects: &[&Object]) -> Option<Timestamp> {
    objects.iter().map(|object| object.expires).max()
}
