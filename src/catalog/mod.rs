//! What an archive holds, by its own signed word: closed days from their indexes, and the rest from manifests.

mod day;
mod definitions;
mod finding;
mod heads;
mod ledger;
mod reader;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::TryStreamExt;
use jiff::Timestamp;

pub use self::day::{Day, Days, Link};
pub use self::definitions::{Engine, tables};
pub use self::finding::{Finding, Problem, breaks};
pub use self::heads::{Head, Heads};
pub use self::ledger::Ledger;
pub use self::reader::{Archive, Listing, Opened, candidates};
use crate::archive::manifest::{Kind, Manifest, Object, Report, place_of};
use crate::archive::record::{Index, MAINTAINER, Plan, Record, Span};
use crate::archive::signed::Signed;
use crate::clock::after;
use crate::digest::Digest;
use crate::policy::Policy;
use crate::store::Result;

/// A Parquet object, and the manifest or maintainer's record that names it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub object: Object,
    pub manifest: String,
}

pub struct Catalog {
    pub archive: Archive,
    pub ledger: Ledger,
    /// By the store's clock.
    pub now: Timestamp,
    pub entries: Vec<Entry>,
    /// Each writer's are in order.
    pub reports: Vec<Report>,
    /// The reports of manifests that end a chain and lack an object: an upload in flight, or a node that died.
    pub unfinished: Vec<Report>,
    /// Files that were left out. Anyone who can write could have put them there.
    pub ignored: Vec<Finding>,
    /// Signs that rows are missing, unless they have been acknowledged.
    pub findings: Vec<Finding>,
    /// Whether recent reports came through Kafka, and so are stored some time after they are sealed.
    pub is_relayed: bool,
    /// Of `rollups/`.
    pub listing: Listing,
    policies: Vec<Object>,
    spans: Vec<Span>,
}

/// Those of the plans' indexes that are there, by sequence.
pub async fn indexes(
    archive: &Archive,
    plans: impl Iterator<Item = (u64, &Plan)>,
    listing: &Listing,
) -> Result<BTreeMap<u64, Index>> {
    let plans: Vec<_> = plans.filter(|(_, plan)| listing.contains_key(&plan.index.path)).collect();
    let files: Vec<_> = archive.fetch_all(plans.iter().map(|(_, plan)| &plan.index), listing).try_collect().await?;
    let parsed = crate::parallel::map(&mut vec![(); crate::parallel::threads()], files.into_iter(), |(), file| {
        serde_json::from_slice(&file?).ok()
    });
    Ok(plans.iter().zip(parsed).filter_map(|((sequence, _), index)| Some((*sequence, index?))).collect())
}

/// Those that readers take in place of manifests: each has its rollups, and covers nothing that an earlier one does.
pub fn in_use(
    mut indexes: BTreeMap<u64, Index>,
    ledger: &Ledger,
    listing: &Listing,
    now: Timestamp,
) -> BTreeMap<u64, Index> {
    let is_usable = |rollup: &Object| match listing.contains_key(&rollup.path) {
        true => !ledger.acknowledges(Problem::Changed, &rollup.path),
        false => ledger.excuses(rollup, now),
    };
    let mut taken = BTreeMap::<_, Vec<Span>>::new();
    indexes.retain(|sequence, index| {
        let plan = &ledger.plans[sequence].0;
        let earlier = taken.entry(plan.day).or_default();
        let is_expiring = index.spans.iter().any(|span| ledger.has_expired(&span.writer, span.first));
        let is_used =
            !is_expiring && plan.rollups.iter().all(is_usable) && !earlier.iter().any(|span| index.overlaps(span));
        earlier.extend(index.spans.iter().filter(|_| is_used).cloned());
        is_used
    });
    indexes
}

impl Archive {
    pub fn now(&self) -> Timestamp {
        after(Timestamp::now(), self.store.skew())
    }

    /// By digest. Those that can't be found are left out.
    pub async fn policies(&self, copies: &[Object]) -> Result<BTreeMap<Digest, Policy>> {
        let mut policies = BTreeMap::new();
        for copy in copies.iter().rev() {
            if !policies.contains_key(&copy.sha256) {
                let policy = self.fetch(copy).await?.and_then(|file| serde_json::from_slice(&file).ok());
                policies.extend(policy.map(|policy| (copy.sha256, policy)));
            }
        }
        Ok(policies)
    }
}

impl Catalog {
    /// An index merges a day's reports, so those that span any of `edges` give way to their manifests.
    pub async fn read(archive: Archive, edges: &[Timestamp]) -> Result<Self> {
        let ledger = Ledger::read(&archive).await?;
        let (listing, days) = futures::try_join!(archive.list("rollups/"), archive.folders("manifests/"))?;
        let now = archive.now();
        let mut indexes = in_use(indexes(&archive, ledger.committed(), &listing).await?, &ledger, &listing, now);
        let spans_an_edge = |report: &Report| edges.iter().any(|edge| (report.since..report.sealed).contains(edge));
        indexes.retain(|_, index| !index.reports.iter().any(spans_an_edge));
        let mut closed: HashSet<_> =
            ledger.committed().filter(|(_, plan)| plan.is_closed).map(|(_, plan)| plan.day.to_string()).collect();
        for (_, plan) in ledger.committed().filter(|(sequence, _)| !indexes.contains_key(sequence)) {
            closed.remove(&plan.day.to_string());
        }
        let (closed, open): (Vec<_>, Vec<_>) =
            days.into_iter().filter(|day| day != MAINTAINER).partition(|day| closed.contains(day));
        let mut prefixes: BTreeSet<_> = open.iter().map(|day| format!("manifests/{day}/")).collect();
        prefixes.extend(indexes.values().flat_map(|index| index.pending.iter().cloned()));

        let mut catalog = Self {
            archive,
            ledger,
            now,
            listing,
            entries: Vec::new(),
            reports: Vec::new(),
            unfinished: Vec::new(),
            ignored: Vec::new(),
            findings: Vec::new(),
            is_relayed: false,
            policies: Vec::new(),
            spans: indexes.values().flat_map(|index| index.spans.iter().cloned()).collect(),
        };
        let mut manifests = BTreeMap::new();
        catalog.read_manifests(prefixes, &indexes, &mut manifests).await?;
        // A manifest that waited out an outage lands in a day that may be closed, and its successor gives it away.
        // A listing can also pass a manifest just before it is stored.
        let broken: BTreeSet<_> =
            breaks(&mut catalog.spans, &catalog.ledger.expired).into_iter().map(|(writer, ..)| writer).collect();
        let again = broken
            .iter()
            .flat_map(|writer| closed.iter().chain(&open).map(move |day| format!("manifests/{day}/{writer}/")));
        catalog.read_manifests(again.collect(), &indexes, &mut manifests).await?;
        indexes.into_iter().for_each(|(sequence, index)| catalog.add_index(sequence, index));
        catalog.add_manifests(manifests.into_values().collect()).await?;
        catalog.finish();
        Ok(catalog)
    }

    async fn read_manifests(
        &mut self,
        prefixes: BTreeSet<String>,
        indexes: &BTreeMap<u64, Index>,
        manifests: &mut BTreeMap<String, Signed<Manifest>>,
    ) -> Result<()> {
        let mut listing = self.archive.list_all(prefixes).await?;
        let is_needless = |(_, writer, sequence): (&str, &str, u64)| {
            self.ledger.has_expired(writer, sequence) || indexes.values().any(|index| index.covers(writer, sequence))
        };
        listing.retain(|path, _| !manifests.contains_key(path) && !place_of(path).is_some_and(is_needless));
        for Opened { path, valid } in self.archive.manifests(listing).await? {
            match valid {
                Ok((manifest, _)) => {
                    self.spans.push(Span::of(&manifest));
                    manifests.insert(path, manifest);
                }
                Err(distrust) => self.ignored.push(Finding::new(Problem::Untrusted, &path, distrust)),
            }
        }
        Ok(())
    }

    fn add_index(&mut self, sequence: u64, index: Index) {
        let rollups = self.ledger.plans[&sequence].0.rollups.iter().cloned();
        self.entries.extend(rollups.map(|object| Entry { object, manifest: Record::path(sequence) }));
        self.policies.extend(index.policies);
        self.reports.extend(index.reports);
    }

    async fn add_manifests(&mut self, mut manifests: Vec<Signed<Manifest>>) -> Result<()> {
        manifests.sort_by(|a, b| (&a.body.writer, a.body.sequence).cmp(&(&b.body.writer, b.body.sequence)));
        self.spans.sort_by_key(|span| span.last);
        let tips: BTreeMap<_, _> = self.spans.iter().map(|span| (span.writer.clone(), span.last)).collect();
        self.is_relayed = manifests.iter().any(|manifest| manifest.body.partition.is_some());
        let is_tip =
            |manifest: &Manifest| tips[&manifest.writer] == manifest.sequence && !manifest.follows_its_objects();
        let unconfirmed =
            manifests.iter().filter(|manifest| is_tip(&manifest.body)).flat_map(|manifest| &manifest.body.objects);
        let stored = self.archive.list_all(unconfirmed.map(|object| object.path.clone()).collect::<Vec<_>>()).await?;
        for Signed { path, body, .. } in manifests {
            let is_tip = is_tip(&body);
            let is_there =
                |object: &Object| !is_tip || stored.contains_key(&object.path) || self.ledger.excuses(object, self.now);
            let (there, absent): (Vec<_>, Vec<_>) = body.objects.into_iter().partition(is_there);
            if !absent.is_empty() {
                self.unfinished.extend(body.reports.iter().cloned());
            }
            self.entries.extend(there.into_iter().map(|object| Entry { object, manifest: path.clone() }));
            self.policies.extend(body.policies);
            self.reports.extend(body.reports);
        }
        Ok(())
    }

    fn finish(&mut self) {
        let (untrusted, broken): (Vec<_>, _) =
            self.ledger.findings.iter().cloned().partition(|f| f.problem == Problem::Untrusted);
        self.ignored.extend(untrusted);
        self.findings = broken;
        self.findings.extend(breaks(&mut self.spans, &self.ledger.expired).into_iter().map(|(.., finding)| finding));
        let ends: BTreeMap<_, _> = self.spans.iter().map(|span| (span.writer.as_str(), span.last)).collect();
        for (writer, head) in &self.archive.heads.heads {
            let end = if writer == MAINTAINER {
                self.ledger.records.last().map(|r| r.body.sequence)
            } else {
                ends.get(writer.as_str()).copied()
            };
            let is_other =
                |span: &Span| span.writer == *writer && span.last == head.sequence && span.digest != head.digest;
            if end.max(self.ledger.expired.get(writer).copied()) < Some(head.sequence)
                || self.spans.iter().any(is_other)
            {
                self.findings.push(Finding::in_chain(
                    Problem::Missing,
                    writer,
                    head.sequence,
                    "this saved head is not in the archive",
                ));
            }
        }
        if self.spans.is_empty() && self.ledger.expired.is_empty() {
            self.findings.push(Finding::new(
                Problem::Empty,
                "manifests/",
                "no manifest is signed by a trusted key; check --archive and --key",
            ));
        }
        for findings in [&mut self.findings, &mut self.ignored] {
            findings.retain(|finding| !self.ledger.is_acknowledged(finding));
            findings.sort();
            findings.dedup();
        }
        self.reports.sort_by(|a, b| (&a.writer, a.since, a.sealed).cmp(&(&b.writer, b.since, b.sealed)));
        self.policies.sort_by(|a, b| a.path.cmp(&b.path));
        self.policies.dedup();
    }

    /// When a source was first bound to the table.
    pub fn collected_since(&self, table: &str) -> Option<Timestamp> {
        let is_bound =
            |report: &&Report| report.sources.iter().any(|tally| tally.tables.iter().any(|name| name == table));
        self.reports.iter().filter(is_bound).map(|report| report.since).min()
    }

    /// Oldest first, by when each was last in force. One that is gone or changed is a finding.
    pub async fn policies(&mut self) -> Result<Vec<Policy>> {
        let found = self.archive.policies(&self.policies).await?;
        let is_needed = |copy: &&Object| {
            self.reports.iter().any(|report| report.policy == copy.sha256 && report.kind != Kind::Start)
        };
        let lost = self.policies.iter().filter(|copy| !found.contains_key(&copy.sha256)).filter(is_needed);
        let lost = lost.map(|copy| {
            Finding::new(Problem::Missing, &copy.path, "this policy is gone or changed, so its tables are unknown")
        });
        self.findings.extend(lost.filter(|finding| !self.ledger.is_acknowledged(finding)));
        let last_used = |digest: &Digest| {
            self.reports.iter().filter(|report| report.policy == *digest).map(|report| report.sealed).max()
        };
        let mut policies: Vec<_> = found.into_iter().collect();
        policies.sort_by_cached_key(|(digest, _)| last_used(digest));
        Ok(policies.into_iter().map(|(_, policy)| policy).collect())
    }
}
