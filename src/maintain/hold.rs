//! Legal holds, and acknowledged findings. The signed record is what counts, and the store's own holds follow it.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;

use super::{MaintainError, Maintainer, Result};
use crate::catalog::{Catalog, Day, Days, Finding, Ledger};
use crate::format::ledger_entry::{Action, Hold};
use crate::policy::signers::AllowedSigners;
use crate::policy::suggest;
use crate::progress::SharedMeter;
use crate::store::{StoreError, Version, VersionKind};
use crate::verify::Verification;

/// What can take the store's hold: the stored versions of those of `paths` that were written under a lock.
pub(super) fn locked_versions<'a>(
    day: &Day,
    paths: impl IntoIterator<Item = &'a str>,
) -> Vec<Version> {
    let locked = day.locked();
    let stored = paths
        .into_iter()
        .filter(|path| locked.contains(path))
        .filter_map(|path| day.listing.get(path));
    stored
        .flatten()
        .filter(|version| version.kind == VersionKind::Object)
        .cloned()
        .collect()
}

impl Maintainer {
    /// Returns how many files it covers so far. Placing the same hold again finishes one that was cut short.
    pub async fn place(&self, hold: Hold, progress: &SharedMeter) -> Result<usize> {
        self.require_known(&hold.tables).await?;
        let decide = |ledger: &Ledger| {
            Ok((!ledger.holds.contains(&hold)).then(|| Action::Hold(hold.clone())))
        };
        let mut ledger = Ledger::default();
        self.append(&mut ledger, decide).await?;
        self.change_holds(&ledger, &[hold], &[], true, progress)
            .await
    }

    /// A hold on a misspelt table would keep nothing, and look as if it did.
    async fn require_known(&self, tables: &[String]) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        let catalog = Catalog::read(self.archive.clone(), &[]).await?;
        let known = crate::catalog::tables(&catalog.policies_by_age());
        let Some(unknown) = tables.iter().find(|table| !known.contains_key(*table)) else {
            return Ok(());
        };
        let near = suggest(unknown, known.keys().map(String::as_str));
        Err(MaintainError::Refused(format!(
            "the archive has no table {unknown}{near}, so no hold was placed; without --table, a hold covers every table"
        )))
    }

    /// Returns how many files no other hold covers.
    pub async fn release(&self, name: &str, progress: &SharedMeter) -> Result<usize> {
        let named = |ledger: &Ledger| -> Vec<Hold> {
            let holds = ledger.entries.iter().filter_map(|record| {
                if let Action::Hold(hold) = &record.body.action {
                    Some(hold)
                } else {
                    None
                }
            });
            holds.filter(|hold| hold.name == name).cloned().collect()
        };
        let decide = |ledger: &Ledger| match ledger.holds.iter().any(|hold| hold.name == name) {
            false if named(ledger).is_empty() => Err(MaintainError::Refused(format!(
                "no hold is named {name}; `auditsink hold list` shows them"
            ))),
            is_in_force => Ok(is_in_force.then(|| Action::Release {
                name: name.to_owned(),
            })),
        };
        let mut ledger = Ledger::read(&self.archive).await?;
        super::require_sound(&ledger)?;
        self.append(&mut ledger, decide).await?;
        self.change_holds(&ledger, &named(&ledger), &ledger.holds, false, progress)
            .await
    }

    /// Sets or clears the store's hold on what lies under `holds` and not under `others`.
    async fn change_holds(
        &self,
        ledger: &Ledger,
        holds: &[Hold],
        others: &[Hold],
        is_on: bool,
        progress: &SharedMeter,
    ) -> Result<usize> {
        let mut days = Days::of(&self.archive, ledger).await?;
        let all_holds = [holds, others].concat();
        let mut count = 0;
        // Two days can share a policy, so those wait until all have been seen.
        let mut policies = BTreeMap::<String, Vec<Version>>::new();
        let mut spared_policies = BTreeSet::new();
        while let Some(day) = days.next(ledger, &all_holds).await? {
            let spared = day.paths_needed_by_holds(others);
            let mut paths = day.paths_needed_by_holds(holds);
            paths.retain(|path| !spared.contains(path) && day.listing.contains_key(*path));
            for policy in day.named().filter(|object| object.is_policy()) {
                let path = policy.path.as_str();
                if spared.contains(path) {
                    spared_policies.insert(path.to_owned());
                } else if paths.remove(path) {
                    policies
                        .entry(path.to_owned())
                        .or_default()
                        .extend(locked_versions(&day, [path]));
                }
            }
            count += paths.len();
            self.set_holds(locked_versions(&day, paths), is_on).await?;
            progress.add_done(1);
        }

        policies.retain(|path, _| !spared_policies.contains(path));
        count += policies.len();
        self.set_holds(policies.into_values().flatten().collect(), is_on)
            .await?;
        Ok(count)
    }

    pub(super) async fn set_holds(
        &self,
        versions: Vec<Version>,
        is_on: bool,
    ) -> Result<(), StoreError> {
        let tasks = versions.into_iter().map(|version| {
            let archive = self.archive.clone();
            async move { archive.hold(&version, is_on).await }
        });
        self.archive.each(tasks.collect()).try_collect().await
    }

    /// Acknowledges what `verify` now finds at each path.
    pub async fn acknowledge(
        &self,
        paths: &[String],
        reason: &str,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
    ) -> Result<Vec<Finding>> {
        let Verification {
            mut ledger,
            outcome,
            ..
        } = Verification::run(self.archive.clone(), reviewers, progress).await?;
        if let Some(path) = paths.iter().find(|path| {
            !outcome
                .findings
                .iter()
                .any(|finding| finding.path == **path)
        }) {
            return Err(MaintainError::Refused(format!(
                "`verify` has no open finding at {path}; give the path as it prints it"
            )));
        }
        let findings: Vec<_> = outcome
            .findings
            .into_iter()
            .filter(|finding| paths.contains(&finding.path))
            .collect();
        let action = Action::Acknowledge {
            findings: findings.iter().map(Finding::id).collect(),
            reason: reason.to_owned(),
        };
        self.append(&mut ledger, |_| Ok(Some(action.clone())))
            .await?;
        Ok(findings)
    }
}
