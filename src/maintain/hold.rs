//! Legal holds, and acknowledged findings. The signed record is what counts, and the store's own holds follow it.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use indicatif::ProgressBar;

use super::{MaintainError, Maintainer, Result};
use crate::archive::record::{Action, Hold};
use crate::catalog::{Days, Finding, Ledger, Listing};
use crate::store::{StoreError, VersionKind};
use crate::verify::Survey;

impl Maintainer {
    /// Returns how many files it covers so far. Placing the same hold again finishes one that was cut short.
    pub async fn place(&self, hold: Hold, progress: &ProgressBar) -> Result<usize> {
        let decide = |ledger: &Ledger| Ok((!ledger.holds.contains(&hold)).then(|| Action::Hold(hold.clone())));
        let mut ledger = Ledger::default();
        self.append(&mut ledger, decide).await?;
        self.change_holds(&ledger, &[hold], &[], true, progress).await
    }

    /// Returns how many files no other hold covers.
    pub async fn release(&self, name: &str, progress: &ProgressBar) -> Result<usize> {
        let named = |ledger: &Ledger| -> Vec<Hold> {
            let holds = ledger
                .records
                .iter()
                .filter_map(|record| if let Action::Hold(hold) = &record.body.action { Some(hold) } else { None });
            holds.filter(|hold| hold.name == name).cloned().collect()
        };
        let decide = |ledger: &Ledger| match ledger.holds.iter().any(|hold| hold.name == name) {
            false if named(ledger).is_empty() => {
                Err(MaintainError::Refused(format!("no hold is named {name}; `auditsink hold list` shows them")))
            }
            is_in_force => Ok(is_in_force.then(|| Action::Release { name: name.to_owned() })),
        };
        let mut ledger = Ledger::read(&self.archive).await?;
        super::require_sound(&ledger)?;
        self.append(&mut ledger, decide).await?;
        self.change_holds(&ledger, &named(&ledger), &ledger.holds, false, progress).await
    }

    /// Sets or clears the store's hold on what lies under `holds` and not under `others`.
    async fn change_holds(
        &self,
        ledger: &Ledger,
        holds: &[Hold],
        others: &[Hold],
        is_on: bool,
        progress: &ProgressBar,
    ) -> Result<usize> {
        let (mut days, mut count) = (Days::of(&self.archive, ledger).await?, 0);
        // Two days can share a policy, so those wait until all have been seen.
        let (mut policies, mut spared) = (Listing::new(), BTreeSet::new());
        while let Some(day) = days.next(ledger).await? {
            let (ours, theirs, is_policy) =
                (day.under(holds), day.under(others), |path: &&str| path.starts_with("policies/"));
            let (shared, own): (BTreeSet<_>, _) = ours.difference(&theirs).copied().partition(is_policy);
            policies
                .extend(shared.into_iter().filter_map(|path| Some((path.to_owned(), day.listing.get(path)?.clone()))));
            spared.extend(theirs.into_iter().filter(is_policy).map(str::to_owned));
            count += self.set_holds(&day.listing, own, is_on).await?;
            progress.inc(1);
        }
        Ok(count
            + self
                .set_holds(
                    &policies,
                    policies.keys().filter(|path| !spared.contains(*path)).map(String::as_str).collect(),
                    is_on,
                )
                .await?)
    }

    pub(super) async fn set_holds(
        &self,
        listing: &Listing,
        paths: BTreeSet<&str>,
        is_on: bool,
    ) -> Result<usize, StoreError> {
        let stored: Vec<_> = paths.iter().filter_map(|path| listing.get(*path)).collect();
        // A bucket that does not lock has no holds of its own.
        let can_hold = self.retention.mode != crate::policy::LockMode::None;
        let versions =
            stored.iter().copied().flatten().filter(|version| can_hold && version.kind == VersionKind::Object);
        let tasks = versions.cloned().map(|version| {
            let archive = self.archive.clone();
            async move { archive.hold(&version, is_on).await }
        });
        self.archive.each(tasks.collect()).try_collect::<Vec<_>>().await?;
        Ok(stored.len())
    }

    /// Acknowledges what `verify` now finds at each path.
    pub async fn acknowledge(&self, paths: &[String], reason: &str, progress: &ProgressBar) -> Result<Vec<Finding>> {
        let Survey { mut ledger, outcome, .. } = Survey::take(self.archive.clone(), progress).await?;
        if let Some(path) = paths.iter().find(|path| !outcome.findings.iter().any(|finding| finding.path == **path)) {
            return Err(MaintainError::Refused(format!(
                "`verify` has no open finding at {path}; give the path as it prints it"
            )));
        }
        let findings: Vec<_> = outcome.findings.into_iter().filter(|finding| paths.contains(&finding.path)).collect();
        let action =
            Action::Acknowledge { findings: findings.iter().map(Finding::id).collect(), reason: reason.to_owned() };
        self.append(&mut ledger, |_| Ok(Some(action.clone()))).await?;
        Ok(findings)
    }
}
