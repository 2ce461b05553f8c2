//! Legal holds, and acknowledged findings. The signed record is what counts, and the store's own holds follow it.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use indicatif::ProgressBar;

use super::{MaintainError, Maintainer, Result};
use crate::archive::manifest::Object;
use crate::archive::record::{Action, Hold};
use crate::catalog::{Finding, Ledger};
use crate::store::VersionKind;
use crate::verify::Survey;

/// The rows that `holds` cover, and whatever is needed to trust and read them.
pub(super) fn paths_under(survey: &Survey, holds: &[Hold]) -> BTreeSet<String> {
    let is_held = |object: &&Object| holds.iter().any(|hold| hold.covers(object));
    let mut paths: BTreeSet<_> = survey.data().filter(is_held).map(|object| object.path.clone()).collect();
    for link in &survey.links {
        let manifest = &link.manifest;
        if manifest.body.objects.iter().any(|object| is_held(&object)) || holds.iter().any(|hold| hold.overlaps(link.window.0, link.window.1)) {
            paths.extend(manifest.body.policies.iter().map(|policy| policy.path.clone()).chain([manifest.path.clone()]));
        }
    }
    paths
}

impl Maintainer {
    /// Returns how many files it covers so far. Placing the same hold again finishes one that was cut short.
    pub async fn place(&self, hold: Hold, progress: &ProgressBar) -> Result<usize> {
        let decide = |ledger: &Ledger| Ok((!ledger.holds.contains(&hold)).then(|| Action::Hold(hold.clone())));
        self.append(&mut Ledger::default(), decide).await?;
        let survey = Survey::take(self.archive.clone(), progress).await?;
        self.set_holds(&survey, paths_under(&survey, &[hold]), true).await
    }

    /// Returns how many files no other hold covers.
    pub async fn release(&self, name: &str, progress: &ProgressBar) -> Result<usize> {
        let named = |ledger: &Ledger| -> Vec<Hold> {
            let holds = ledger.records.iter().filter_map(|record| if let Action::Hold(hold) = &record.body.action { Some(hold) } else { None });
            holds.filter(|hold| hold.name == name).cloned().collect()
        };
        let decide = |ledger: &Ledger| match ledger.holds.iter().any(|hold| hold.name == name) {
            false if named(ledger).is_empty() => Err(MaintainError::Refused(format!("no hold is named {name}; `auditsink hold list` shows them"))),
            is_in_force => Ok(is_in_force.then(|| Action::Release { name: name.to_owned() })),
        };
        let mut ledger = Ledger::read(&self.archive).await?;
        super::require_sound(&ledger)?;
        self.append(&mut ledger, decide).await?;
        let survey = Survey::take(self.archive.clone(), progress).await?;
        let freed = &paths_under(&survey, &named(&survey.ledger)) - &paths_under(&survey, &survey.ledger.holds);
        self.set_holds(&survey, freed, false).await
    }

    pub(super) async fn set_holds(&self, survey: &Survey, paths: BTreeSet<String>, is_on: bool) -> Result<usize> {
        let stored: Vec<_> = paths.iter().filter_map(|path| survey.listing.get(path)).collect();
        // A bucket that does not lock has no holds of its own.
        let can_hold = self.retention.mode != crate::policy::LockMode::None;
        let versions = stored.iter().copied().flatten().filter(|version| can_hold && version.kind == VersionKind::Object);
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
            return Err(MaintainError::Refused(format!("`verify` has no open finding at {path}; give the path as it prints it")));
        }
        let findings: Vec<_> = outcome.findings.into_iter().filter(|finding| paths.contains(&finding.path)).collect();
        let action = Action::Acknowledge { findings: findings.iter().map(Finding::id).collect(), reason: reason.to_owned() };
        self.append(&mut ledger, |_| Ok(Some(action.clone()))).await?;
        Ok(findings)
    }
}
