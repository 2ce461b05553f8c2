//! Places and releases holds.
//!
//! The ledger entry is what counts: `expire` obeys every hold that comes before its own entry, and
//! stops deleting when it sees a later one. The store's own legal holds follow the
//! entry, so that nobody else can delete those files either.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;

use super::error::{MaintainError, Result};
use super::maintainer::{Maintainer, require_sound};
use crate::catalog::{self, Catalog, DayReader, Inventory, Ledger};
use crate::format::ledger_entry::{Action, Hold};
use crate::policy::suggest;
use crate::progress::SharedMeter;
use crate::store::{StoreError, Version, VersionKind};

/// What to do with the store's own legal hold on a file.
#[derive(Clone, Copy, PartialEq)]
enum StoreHold {
    Set,
    Clear,
}

impl Maintainer {
    /// Places a hold, and returns how many files it keeps so far. Placing the same hold again
    /// finishes one that was cut short. `progress` counts days.
    pub async fn place(&self, hold: Hold, progress: &SharedMeter) -> Result<usize> {
        self.require_known_tables(&hold.tables).await?;

        let decide = |ledger: &Ledger| {
            if ledger.holds.contains(&hold) {
                return Ok(None);
            }
            Ok(Some(Action::Hold(hold.clone())))
        };
        let mut ledger = Ledger::default();
        self.append(&mut ledger, decide).await?;

        self.change_store_holds(StoreHold::Set, &ledger, &[hold], &[], progress)
            .await
    }

    /// Releases the holds of this name, and returns how many of their files no other hold keeps.
    /// Releasing them again finishes a release that was cut short. `progress` counts days.
    pub async fn release(&self, name: &str, progress: &SharedMeter) -> Result<usize> {
        let mut ledger = Ledger::read(&self.archive).await?;
        require_sound(&ledger)?;

        let decide = |ledger: &Ledger| {
            if ledger.holds.iter().any(|hold| hold.name == name) {
                let name = name.to_owned();
                Ok(Some(Action::Release { name }))
            } else if ledger.holds_ever_named(name).is_empty() {
                Err(MaintainError::UnknownHold(name.to_owned()))
            } else {
                Ok(None)
            }
        };
        self.append(&mut ledger, decide).await?;

        let released = ledger.holds_ever_named(name);
        let in_force = &ledger.holds;
        self.change_store_holds(StoreHold::Clear, &ledger, &released, in_force, progress)
            .await
    }

    /// Sets the store's hold on all that `holds` keep of one day.
    pub(super) async fn set_store_holds(
        &self,
        inventory: &Inventory,
        holds: &[Hold],
    ) -> Result<(), StoreError> {
        let paths = inventory.paths_needed_by_holds(holds);
        let versions = locked_versions(inventory, paths);
        self.apply_store_hold(StoreHold::Set, versions).await
    }

    /// A hold on a misspelt table would keep nothing, and look as if it did.
    async fn require_known_tables(&self, tables: &[String]) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }

        let catalog = Catalog::read(self.archive.clone(), &[]).await?;
        let known = catalog::tables(&catalog.policies_by_age());
        for table in tables {
            if !known.contains_key(table) {
                return Err(MaintainError::UnknownTable {
                    table: table.clone(),
                    suggestion: suggest(table, known.keys().map(String::as_str)),
                });
            }
        }
        Ok(())
    }

    /// Changes the store's hold on each stored file that `holds` keep and `other_holds` don't.
    /// Returns how many such files there are, whether or not they can take the store's hold.
    async fn change_store_holds(
        &self,
        change: StoreHold,
        ledger: &Ledger,
        holds: &[Hold],
        other_holds: &[Hold],
        progress: &SharedMeter,
    ) -> Result<usize> {
        let all_holds = [holds, other_holds].concat();
        let mut count = 0;

        // Two days can share a policy, so the policies wait until all days have been seen.
        let mut policies = BTreeMap::<String, Vec<Version>>::new();
        let mut spared_policies = BTreeSet::new();

        let mut days = DayReader::open(&self.archive, ledger).await?;
        while let Some(day) = days.next(ledger, &all_holds).await? {
            let inventory = &day.inventory;
            let spared = inventory.paths_needed_by_holds(other_holds);
            let mut paths = inventory.paths_needed_by_holds(holds);
            paths.retain(|path| !spared.contains(path) && inventory.is_stored(path));

            for policy in inventory.named().filter(|object| object.is_policy()) {
                let path = policy.path.as_str();
                if spared.contains(path) {
                    spared_policies.insert(path.to_owned());
                } else if paths.remove(path) {
                    let versions = policies.entry(path.to_owned()).or_default();
                    versions.extend(locked_versions(inventory, [path]));
                }
            }

            count += paths.len();
            let versions = locked_versions(inventory, paths);
            self.apply_store_hold(change, versions).await?;
            progress.add_done(1);
        }

        policies.retain(|path, _| !spared_policies.contains(path));
        count += policies.len();
        let versions = policies.into_values().flatten().collect();
        self.apply_store_hold(change, versions).await?;
        Ok(count)
    }

    async fn apply_store_hold(
        &self,
        change: StoreHold,
        versions: Vec<Version>,
    ) -> Result<(), StoreError> {
        let is_on = change == StoreHold::Set;
        let mut tasks = Vec::new();
        for version in versions {
            let archive = self.archive.clone();
            tasks.push(async move { archive.hold(&version, is_on).await });
        }
        self.archive.run_all(tasks).try_collect().await
    }
}

/// The versions of `paths` that can take the store's hold, which are those that were stored under
/// an object lock.
fn locked_versions<'a>(
    inventory: &Inventory,
    paths: impl IntoIterator<Item = &'a str>,
) -> Vec<Version> {
    let locked_paths = inventory.locked_paths();

    let mut locked = Vec::new();
    for path in paths {
        if locked_paths.contains(path)
            && let Some(versions) = inventory.listing.get(path)
        {
            let is_object = |version: &&Version| version.kind == VersionKind::Object;
            locked.extend(versions.iter().filter(is_object).cloned());
        }
    }
    locked
}
