//! Deletes what is past its retention and not held, after a signed record that says so.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::StreamExt;
use indicatif::ProgressBar;
use serde::Serialize;

use super::hold::paths_under;
use super::{MaintainError, Maintainer, Result, require_sound};
use crate::archive::manifest::Object;
use crate::archive::record::{Action, Expiry, Proof};
use crate::catalog::{Finding, Ledger, Problem};
use crate::digest::Digest;
use crate::store::{StoreError, VersionKind};
use crate::verify::{Link, Survey};

#[derive(Default, Serialize)]
pub struct Expired {
    /// False for a plan.
    pub deleted: bool,
    /// Rows by table.
    pub rows: BTreeMap<String, u64>,
    /// Rows, then indexes and policies, then manifests: nothing goes before what depends on it.
    pub paths: Vec<String>,
    /// Objects that are due, and stay for a hold.
    pub held: usize,
    /// What failed verification, and stays.
    pub skipped: Vec<Finding>,
    /// What the store would not delete.
    pub failed: Vec<String>,
}

/// What may go.
struct Due<'a> {
    data: Vec<&'a Object>,
    /// Indexes and policies.
    others: Vec<&'a Object>,
    /// The start of each chain.
    chains: Vec<&'a [Link]>,
    held: usize,
}

fn due<'a>(survey: &'a Survey, skipped: &[Finding]) -> Due<'a> {
    let (held, under_hold) = (survey.held(), paths_under(survey, &survey.ledger.holds));
    let is_suspect: HashSet<_> = skipped.iter().map(|finding| finding.path.as_str()).collect();
    let is_stored = |object: &&Object| survey.listing.contains_key(&object.path);
    let must_stay = |object: &&Object| object.expires > survey.now || held.contains(&*object.path) || is_suspect.contains(&*object.path);
    let mut staying: HashSet<_> = survey.data().filter(must_stay).map(|object| object.path.as_str()).collect();
    let groups = survey.indexes.keys().flat_map(|plan| survey.groups(*plan).into_values()).map(|group| group.concat());
    staying.extend(groups.filter(|group| group.iter().any(must_stay)).flatten().map(|object| object.path.as_str()));

    let can_go = |link: &Link| {
        let (manifest, writer) = (&link.manifest, link.place().0);
        let is_broken = skipped.iter().any(|finding| finding.path.starts_with("manifests/*/") && finding.path.split('/').nth(2) == Some(writer));
        let is_needed = under_hold.contains(&manifest.path) || manifest.body.objects.iter().any(|object| staying.contains(&*object.path));
        manifest.body.expires <= survey.now && !is_broken && !is_needed && !is_suspect.contains(&*manifest.path)
    };
    // An archiver resumes from its partition's last manifest, however old.
    let whole = |chain: &'a [Link]| &chain[..chain.len() - usize::from(chain[0].manifest.body.partition.is_some())];
    let starts = survey.chains().map(|chain| (chain[0].place().0, &chain[..whole(chain).iter().take_while(|link| can_go(link)).count()]));
    let mut chains: BTreeMap<_, _> = starts.collect();
    // An index is checked against its manifests, so they go together or not at all.
    let goes = |chains: &BTreeMap<&str, &[Link]>, link: &Link| chains[link.place().0].last().is_some_and(|last| link.place() <= last.place());
    let mut kept = BTreeSet::new();
    while let Some((plan, index)) = survey.indexes.iter().find(|(plan, index)| {
        !kept.contains(*plan) && (must_stay(&&survey.ledger.plans[*plan].0.index) || !survey.covered(index).all(|link| goes(&chains, link)))
    }) {
        kept.insert(*plan);
        for span in &index.spans {
            chains.entry(&span.writer).and_modify(|start| *start = &start[..start.partition_point(|link| link.place().1 < span.first)]);
        }
    }
    let (going, left): (Vec<_>, Vec<_>) = survey.links.iter().partition(|link| goes(&chains, link));
    let mut needed: HashSet<_> = left.iter().flat_map(|link| &link.manifest.body.policies).map(|policy| &policy.path).collect();
    needed.extend(kept.iter().map(|plan| &survey.ledger.plans[plan].0.index.path));
    // A policy outlives its day's manifests by up to two days. Its last manifest stays with it, or nothing would name it.
    for link in going.iter().filter(|link| link.manifest.body.policies.iter().any(|policy| must_stay(&policy) && !needed.contains(&policy.path))) {
        let (writer, sequence) = link.place();
        chains.entry(writer).and_modify(|start| *start = &start[..start.partition_point(|link| link.place().1 < sequence)]);
    }
    let (going, left): (Vec<_>, Vec<_>) = survey.links.iter().partition(|link| goes(&chains, link));
    needed.extend(left.iter().flat_map(|link| &link.manifest.body.policies).map(|policy| &policy.path));
    let indexes = survey.ledger.plans.values().map(|(plan, _)| &plan.index);
    let others = going.iter().flat_map(|link| &link.manifest.body.policies).chain(indexes);
    let others = others.filter(|object| is_stored(object) && !must_stay(object) && !needed.contains(&object.path));
    let once = |objects: Vec<&'a Object>| objects.into_iter().map(|object| (&object.path, object)).collect::<BTreeMap<_, _>>().into_values().collect();
    Due {
        others: once(others.collect()),
        data: once(survey.data().filter(|object| is_stored(object) && !staying.contains(&*object.path)).collect()),
        held: survey.data().filter(|object| is_stored(object) && object.expires <= survey.now && held.contains(&*object.path)).count(),
        chains: chains.into_values().filter(|start| !start.is_empty()).collect(),
    }
}

impl Maintainer {
    /// Changes nothing unless `deletes`.
    pub async fn expire(&self, deletes: bool, progress: &ProgressBar) -> Result<Expired> {
        let survey = Survey::take(self.archive.clone(), progress).await?;
        require_sound(&survey.ledger)?;
        let skipped: Vec<_> = survey.outcome.findings.iter().filter(|finding| finding.problem != Problem::Overdue).cloned().collect();
        let due = due(&survey, &skipped);
        let paths = |objects: &[&Object]| objects.iter().map(|object| object.path.clone()).collect::<Vec<_>>();
        let manifests = due.chains.iter().copied().flatten().map(|link| link.manifest.path.clone()).collect();
        let stages = [paths(&due.data), paths(&due.others), manifests];
        let mut expired = Expired { deleted: deletes, paths: stages.concat(), held: due.held, skipped, ..Expired::default() };
        for rows in due.data.iter().filter(|object| object.path.starts_with("tables/")).filter_map(|object| object.rows.as_ref()) {
            *expired.rows.entry(rows.table.clone()).or_default() += rows.count;
        }
        if deletes {
            // Rows that arrived after a hold was placed get the store's hold here.
            self.set_holds(&survey, paths_under(&survey, &survey.ledger.holds), true).await?;
        }
        if deletes && !expired.paths.is_empty() {
            self.record(&survey, &due, &expired.skipped).await?;
            for stage in stages {
                if expired.failed.is_empty() {
                    expired.failed = self.delete(&survey, &stage).await?;
                }
            }
        }
        Ok(expired)
    }

    async fn record(&self, survey: &Survey, due: &Due<'_>, skipped: &[Finding]) -> Result<()> {
        let (mut proof, mut tables) = (Proof::new(), BTreeMap::new());
        let ends = due.chains.iter().filter_map(|start| start.last());
        let ends: Vec<_> = ends.filter(|end| survey.ledger.expired.get(end.place().0).is_none_or(|through| *through <= end.place().1)).collect();
        for end in &ends {
            for version in &survey.listing[&end.manifest.path] {
                let file = self.archive.read(version, 0..version.size).await?.filter(|file| Digest::of(file) == end.manifest.digest);
                proof.extend(file.map(|file| (end.manifest.path.clone(), String::from_utf8_lossy(&file).into_owned())));
            }
        }
        for rows in due.data.iter().filter_map(|object| object.rows.as_ref()) {
            let last = tables.entry(rows.table.clone()).or_insert(rows.last);
            *last = rows.last.max(*last);
        }
        let file = serde_json::to_vec(&proof).expect("a proof has only string keys");
        let (sha256, size, expires) = (Digest::of(&file), file.len() as u64, jiff::Timestamp::MAX);
        let object = Object { path: format!("rollups/expiry/{}.json", sha256.short()), size, sha256, expires, rows: None };
        let expiry = Expiry {
            except: skipped.iter().map(|finding| finding.path.clone()).collect(),
            chains: ends.iter().map(|end| (end.place().0.to_owned(), end.place().1)).collect(),
            proof: (!ends.is_empty()).then(|| object.clone()),
            reports: ends.iter().map(|end| end.window.1).max(),
            tables,
        };
        let decide = |ledger: &Ledger| match ledger.next == survey.ledger.next && proof.len() == ends.len() {
            true => Ok(Some(Action::Expiry(expiry.clone()))),
            false => Err(MaintainError::Refused("another maintainer changed the archive meanwhile; nothing was deleted, so run it again".into())),
        };
        self.append(&mut Ledger::default(), decide).await?;
        if expiry.proof.is_some() {
            self.archive.create(&object.path, file.into(), self.retention).await?;
        }
        Ok(())
    }

    /// Returns what the store refused, as under a lock that a late upload has stretched.
    async fn delete(&self, survey: &Survey, paths: &[String]) -> Result<Vec<String>> {
        let tasks = paths.iter().filter_map(|path| survey.listing.get(path).cloned()).map(|mut versions| {
            let archive = self.archive.clone();
            versions.sort_by_key(|version| version.kind != VersionKind::DeleteMarker);
            async move {
                for version in &versions {
                    archive.delete(version).await.map_err(|error| StoreError::Setup(format!("{}: {error}", version.path)))?;
                }
                Ok(())
            }
        });
        let outcomes: Vec<_> = self.archive.each(tasks.collect()).collect().await;
        Ok(outcomes.into_iter().filter_map(|outcome| outcome.err().map(|error| error.to_string())).collect())
    }
}
