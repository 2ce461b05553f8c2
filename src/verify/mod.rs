//! Checks every byte under an archive against what its chains have signed.

mod expiry;
mod rollup;

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::TryStreamExt;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Serialize;

use crate::archive::manifest::{Manifest, Object, place_of};
use crate::archive::record::{FOLDER, Index, MAINTAINER, Span};
use crate::archive::signed::Signed;
use crate::catalog::{Archive, Finding, Head, Heads, Ledger, Listing, Opened, Problem, breaks};
use crate::digest::Digest;
use crate::store::{Result, Version, VersionKind};

/// `doctor` stores this, and nothing else, to test a bucket.
pub const PROBE: (&str, &[u8]) = ("probes/doctor", b"auditsink doctor\n");

#[derive(Default, Serialize)]
pub struct Outcome {
    pub ok: bool,
    pub writers: usize,
    pub manifests: usize,
    pub objects: usize,
    pub rows: u64,
    pub bytes: u64,
    /// Objects whose absence an expiry record explains.
    pub expired: usize,
    /// Named by the last manifest of a chain, and not stored: an upload in flight, or a node that died.
    pub unfinished: Vec<String>,
    pub findings: Vec<Finding>,
    pub acknowledged: Vec<Acknowledged>,
}

#[derive(Serialize)]
pub struct Acknowledged {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
}

/// A manifest without its reports, which are most of its size.
pub struct Link {
    pub manifest: Signed<Manifest>,
    /// The first and last moment that its reports cover.
    pub window: (Timestamp, Timestamp),
}

/// An archive as verification found it.
pub struct Survey {
    pub archive: Archive,
    pub ledger: Ledger,
    pub listing: Listing,
    pub indexes: BTreeMap<u64, Index>,
    /// In chain order.
    pub links: Vec<Link>,
    pub now: Timestamp,
    pub outcome: Outcome,
    /// For each path that is as it was signed, the version that is.
    sound: HashMap<String, Option<String>>,
    /// Every path that something vouches for, or that already has its finding.
    known: HashSet<String>,
}

impl Survey {
    pub async fn take(archive: Archive, progress: &ProgressBar) -> Result<Self> {
        let mut listing = archive.list("").await?;
        // A manifest is stored before its objects, so a second look finds the manifest of each object that was seen.
        let mut days = archive.folders("manifests/").await?;
        days.retain(|day| day.parse::<jiff::civil::Date>().is_ok());
        let mut recent = archive.list_all(days.iter().rev().take(2).map(|day| format!("manifests/{day}/")).collect::<Vec<_>>()).await?;
        recent.retain(|path, _| !listing.contains_key(path));
        let latecomers: HashSet<_> = recent.keys().cloned().collect();
        listing.extend(recent);
        let (ledger, now) = (Ledger::read(&archive).await?, archive.now());
        let indexes = crate::catalog::indexes(&archive, &ledger, &listing, now).await?;
        progress.set_length(listing.values().flatten().map(|version| version.size).sum());
        let (links, outcome, sound, known) = Default::default();
        let mut survey = Self { archive, ledger, listing, indexes, links, now, outcome, sound, known };
        survey.check_manifests(progress).await?;
        survey.check_chains(&latecomers);
        survey.check_objects(progress).await?;
        survey.check_rollups().await?;
        survey.check_expiry().await?;
        survey.check_strays().await?;
        survey.conclude();
        Ok(survey)
    }

    fn find(&mut self, problem: Problem, path: &str, detail: impl std::fmt::Display) {
        self.outcome.findings.push(Finding::new(problem, path, detail));
    }

    /// One day at a time, since an index is checked against whole manifests.
    async fn check_manifests(&mut self, progress: &ProgressBar) -> Result<()> {
        let mut days = BTreeMap::<String, Listing>::new();
        for (path, versions) in self.listing.iter().filter(|(path, _)| !path.starts_with(FOLDER)) {
            place_of(path).and_then(|(day, ..)| days.entry(day.to_owned()).or_default().insert(path.clone(), versions.clone()));
        }
        for (day, listing) in days {
            let mut manifests = Vec::new();
            for Opened { path, valid } in self.archive.manifests(listing).await? {
                match valid {
                    Ok((manifest, version)) => {
                        progress.inc(version.size);
                        self.sound.insert(path.clone(), version.id);
                        manifests.push(manifest);
                    }
                    Err(distrust) => self.find(Problem::Untrusted, &path, distrust),
                }
                self.known.insert(path);
            }
            manifests.sort_by(|a, b| (&a.body.writer, a.body.sequence).cmp(&(&b.body.writer, b.body.sequence)));
            self.check_indexes(&day, &manifests);
            self.links.extend(manifests.into_iter().map(|mut manifest| {
                let (reports, written) = (std::mem::take(&mut manifest.body.reports), manifest.body.written);
                let (from, to) = (reports.iter().map(|r| r.since).min(), reports.iter().map(|r| r.sealed).max());
                manifest.body.partition.iter_mut().for_each(|partition| partition.marks.clear());
                Link { manifest, window: (from.unwrap_or(written), to.unwrap_or(written)) }
            }));
        }
        self.links.sort_by(|a, b| a.place().cmp(&b.place()));
        Ok(())
    }

    fn check_chains(&mut self, latecomers: &HashSet<String>) {
        let spans = |links: &[Link]| links.iter().map(|link| Span::of(&link.manifest)).collect::<Vec<_>>();
        // The second look can itself pass a manifest just before it is stored, and then see the next.
        for (writer, after, _) in breaks(&mut spans(&self.links), &self.ledger.expired) {
            let is_beyond = |link: &Link| link.place() >= (&writer, after) && link.manifest.body.writer == writer;
            if self.links.iter().filter(|link| is_beyond(link)).all(|link| latecomers.contains(&link.manifest.path)) {
                self.links.retain(|link| !is_beyond(link));
            }
        }
        self.outcome.findings.extend(breaks(&mut spans(&self.links), &self.ledger.expired).into_iter().map(|(.., found)| found));
        if self.links.is_empty() && self.ledger.expired.is_empty() {
            self.find(Problem::Empty, "manifests/", "no manifest is signed by a trusted key; check --archive and --key");
        }
        for (writer, head) in &self.archive.heads.heads {
            let is_there = match writer.as_str() {
                MAINTAINER => self.ledger.records.iter().any(|record| record.digest == head.digest),
                _ => self.chain(writer).iter().any(|link| link.manifest.digest == head.digest),
            };
            if !is_there && self.ledger.expired.get(writer).is_none_or(|through| *through < head.sequence) {
                let detail = "this saved head is not in the archive: its chain was cut short or replaced";
                self.outcome.findings.push(Finding::in_chain(Problem::Missing, writer, head.sequence, detail));
            }
        }
    }

    pub fn chain(&self, writer: &str) -> &[Link] {
        let start = self.links.partition_point(|link| link.place().0 < writer);
        &self.links[start..self.links.partition_point(|link| link.place().0 <= writer)]
    }

    pub fn chains(&self) -> impl Iterator<Item = &[Link]> {
        self.links.chunk_by(|a, b| a.place().0 == b.place().0)
    }

    /// Each object that is named, once, and whether it has to be there.
    fn named(&self) -> Vec<(Object, bool)> {
        let mut named = BTreeMap::<(&str, Digest), (&Object, bool)>::new();
        let from_chains = self.chains().flat_map(|chain| {
            let links = chain.iter().enumerate();
            links.flat_map(move |(index, link)| link.manifest.body.named().map(move |object| (object, index + 1 < chain.len())))
        });
        let from_plans = self.ledger.plans.values().flat_map(|(plan, is_committed)| plan.named().map(|object| (object, *is_committed)));
        for (object, is_confirmed) in from_chains.chain(from_plans) {
            named.entry((&object.path, object.sha256)).or_insert((object, false)).1 |= is_confirmed;
        }
        named.into_values().map(|(object, is_confirmed)| (object.clone(), is_confirmed)).collect()
    }

    async fn check_objects(&mut self, progress: &ProgressBar) -> Result<()> {
        let tasks = self.named().into_iter().map(|(object, is_confirmed)| {
            let (archive, listed, progress) = (self.archive.clone(), self.listing.get(&object.path).cloned(), progress.clone());
            let is_expired = self.ledger.excuses(&object, self.now);
            async move {
                let versions = match listed {
                    None if !is_expired => archive.versions(&object.path).await?,
                    listed => listed.unwrap_or_default(),
                };
                let version = archive.find(&object, &versions).await?.map(|(version, _)| version);
                progress.inc(version.as_ref().map_or(0, |version| version.size));
                Ok((object, is_confirmed, version))
            }
        });
        let checked: Vec<(Object, bool, Option<Version>)> = self.archive.each(tasks.collect()).try_collect().await?;
        // An expiry that began meanwhile wrote its record first.
        self.ledger.refresh(&self.archive).await?;
        self.now = self.archive.now();
        for (object, is_confirmed, version) in checked {
            let path = object.path.as_str();
            self.known.insert(path.to_owned());
            if let Some(version) = version {
                let rows = object.rows.as_ref().filter(|_| path.starts_with("tables/")).map_or(0, |rows| rows.count);
                let Outcome { objects, bytes, rows: total, .. } = &mut self.outcome;
                (*objects, *bytes, *total) = (*objects + 1, *bytes + object.size, *total + rows);
                self.sound.insert(path.to_owned(), version.id);
            } else if self.listing.contains_key(path) && self.archive.versions(path).await?.iter().any(|v| v.kind != VersionKind::DeleteMarker) {
                self.find(Problem::Changed, path, "its bytes do not match the digest that was signed");
            } else if self.ledger.excuses(&object, self.now) {
                self.outcome.expired += 1;
            } else if is_confirmed {
                self.find(Problem::Missing, path, "it was stored, is gone, and no expiry record explains that");
            } else if !path.starts_with("rollups/") {
                self.outcome.unfinished.push(path.to_owned());
            }
        }
        Ok(())
    }

    async fn check_strays(&mut self) -> Result<()> {
        for (record, version) in self.ledger.records.iter().zip(&self.ledger.versions) {
            self.sound.insert(record.path.clone(), version.id.clone());
        }
        let claims = self.chains().filter_map(|chain| chain.last()?.manifest.body.partition.as_ref()?.claim.as_ref());
        let claimed: HashSet<_> = claims.flat_map(|claim| &claim.paths).cloned().collect();
        let probe = Object { path: PROBE.0.into(), size: PROBE.1.len() as u64, sha256: Digest::of(PROBE.1), expires: self.now, rows: None };
        let mut findings = self.ledger.findings.clone();
        for (path, versions) in &self.listing {
            for version in versions {
                let (problem, detail) = match (self.sound.get(path), version.kind) {
                    (Some(id), _) if *id == version.id => continue,
                    (Some(_), VersionKind::DeleteMarker) => (Problem::Covered, "a delete marker hides it from plain readers"),
                    (Some(_), _) => (Problem::Covered, "it has another version than the one that was signed"),
                    _ if self.known.contains(path) || path.starts_with(FOLDER) => continue,
                    _ if claimed.contains(path) => {
                        self.outcome.unfinished.push(path.clone());
                        continue;
                    }
                    (_, VersionKind::DeleteMarker) if *path == probe.path => continue,
                    _ if *path == probe.path && self.archive.find(&probe, std::slice::from_ref(version)).await?.is_some() => continue,
                    _ => (Problem::Unnamed, "no trusted manifest names it"),
                };
                findings.push(Finding { version: version.id.clone(), ..Finding::new(problem, path, detail) });
            }
        }
        self.outcome.findings.extend(findings);
        Ok(())
    }

    fn conclude(&mut self) {
        (self.outcome.writers, self.outcome.manifests) = (self.chains().count(), self.links.len() + self.ledger.records.len());
        let mut findings = std::mem::take(&mut self.outcome.findings);
        findings.sort();
        findings.dedup();
        for finding in findings {
            match self.ledger.acknowledged.get(&finding.id()) {
                Some(reason) => self.outcome.acknowledged.push(Acknowledged { finding, reason: reason.clone() }),
                None => self.outcome.findings.push(finding),
            }
        }
        self.outcome.ok = self.outcome.findings.is_empty();
    }

    pub fn is_sound(&self, path: &str) -> bool {
        self.sound.contains_key(path)
    }

    pub fn heads(&self) -> Heads {
        let mut heads = Heads::default();
        let tips = self.chains().filter_map(<[Link]>::last).map(|link| (link.place(), link.manifest.digest));
        let record = self.ledger.records.last().map(|record| ((MAINTAINER, record.body.sequence), record.digest));
        heads.heads.extend(tips.chain(record).map(|((writer, sequence), digest)| (writer.to_owned(), Head { sequence, digest })));
        heads
    }
}

impl Link {
    pub fn place(&self) -> (&str, u64) {
        (&self.manifest.body.writer, self.manifest.body.sequence)
    }
}
