//! Works out what may expire.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::civil::Date;

use crate::catalog::{Day, Finding, ManifestSummary};
use crate::format::ids::{Sequence, WriterId};
use crate::format::manifest::Object;
use crate::verify::Verification;

/// One pass takes on whole days up to this many manifests, once for their rows and once for the manifests themselves,
/// so that chains which a hold keeps can't crowd out rows that are due.
const MOST_MANIFESTS: usize = 200_000;

/// The days in which something may be due, and what the other days rule out.
#[derive(Default)]
pub(super) struct Candidates {
    pub days: Day,
    /// For each chain, its first sequence in another day.
    bounds: BTreeMap<WriterId, Sequence>,
    needed_policies: HashSet<String>,
    taken: [usize; 2],
    /// Objects that are due, and stay for a hold.
    pub held: usize,
    /// Rows of earlier days were seen to in an earlier pass.
    from: Option<Date>,
    /// The first day with rows that are due and were left for another pass.
    pub rest: Option<Date>,
}

/// What may go.
pub(super) struct Due<'a> {
    pub data: Vec<&'a Object>,
    /// Indexes and policies.
    pub others: Vec<&'a Object>,
    /// The start of each chain.
    pub chains: Vec<&'a [ManifestSummary]>,
}

impl Candidates {
    pub fn since(from: Option<Date>) -> Self {
        Self {
            from,
            ..Self::default()
        }
    }

    pub fn add(&mut self, day: Day, verification: &Verification) {
        let (held, is_due) = (day.held(&verification.ledger.holds), |object: &&Object| {
            object.expires <= verification.now && day.listing.contains_key(&object.path)
        });
        let (staying, going): (Vec<_>, Vec<_>) = day
            .data()
            .filter(is_due)
            .partition(|object| held.contains(&*object.path));
        let has_others = day
            .manifests
            .iter()
            .any(|link| link.manifest.body.expires <= verification.now)
            || day.plans.values().any(|(plan, _)| is_due(&&plan.index));
        self.held += staying.len();
        let has_rows = !going.is_empty() && day.date >= self.from;
        let taken = &mut self.taken[usize::from(has_rows)];
        if (has_others || has_rows) && *taken < MOST_MANIFESTS {
            *taken += day.manifests.len();
            return self.days.absorb(day);
        }
        self.rest = self.rest.or(day.date.filter(|_| has_rows));
        for (writer, sequence) in day.chains().map(|chain| chain[0].place()) {
            let bound = self.bounds.entry(writer.to_owned()).or_insert(sequence);
            *bound = sequence.min(*bound);
        }
        self.needed_policies.extend(
            day.named()
                .filter(|object| object.rows.is_none())
                .map(|policy| policy.path.clone()),
        );
    }

    /// `skipped` is what failed verification.
    pub fn due<'a>(&'a self, verification: &Verification, skipped: &[Finding]) -> Due<'a> {
        let (days, holds) = (&self.days, &verification.ledger.holds);
        let is_suspect: HashSet<_> = skipped
            .iter()
            .map(|finding| finding.path.as_str())
            .collect();
        let is_stored = |object: &&Object| days.listing.contains_key(&object.path);
        let must_stay = |object: &Object| {
            object.expires > verification.now
                || holds.iter().any(|hold| hold.covers(object))
                || is_suspect.contains(&*object.path)
        };
        let (staying, under_hold) = (
            days.with_groups(must_stay),
            days.paths_needed_by_holds(holds),
        );
        let broken: HashSet<_> = skipped
            .iter()
            .filter_map(|finding| finding.chain.as_ref())
            .collect();
        let can_go = |link: &ManifestSummary| {
            let (manifest, (writer, sequence)) = (&link.manifest, link.place());
            let is_needed = under_hold.contains(&*manifest.path)
                || manifest
                    .body
                    .objects
                    .iter()
                    .any(|object| staying.contains(&*object.path));
            let is_sound = !broken.contains(writer) && !is_suspect.contains(&*manifest.path);
            manifest.body.expires <= verification.now
                && is_sound
                && !is_needed
                && self
                    .bounds
                    .get(writer)
                    .is_none_or(|bound| sequence < *bound)
        };
        // An archiver resumes from its partition's last manifest, however old.
        let is_resumed_from = |link: &ManifestSummary| {
            link.manifest.body.partition.is_some() && verification.chains.is_tip(link.place())
        };
        let start = |chain: &'a [ManifestSummary]| {
            &chain[..chain
                .iter()
                .take_while(|link| can_go(link) && !is_resumed_from(link))
                .count()]
        };
        let mut starts = Starts(
            days.chains()
                .map(|chain| (chain[0].place().0, start(chain)))
                .collect(),
        );
        // An index is checked against its manifests, so they go together. But an idle partition must not keep its
        // index, which would keep every later one.
        let mut kept = BTreeSet::new();
        while let Some((plan, index)) = days.indexes.iter().find(|(plan, index)| {
            let is_free = |link| starts.has(link) || (is_resumed_from(link) && can_go(link));
            !kept.contains(*plan)
                && (must_stay(&days.plans[*plan].0.index) || !days.covered(index).all(is_free))
        }) {
            kept.insert(*plan);
            index
                .spans
                .iter()
                .for_each(|span| starts.cut((&span.writer, span.first)));
        }
        let needed = |starts: &Starts<'_>| -> HashSet<_> {
            let policies = days
                .manifests
                .iter()
                .filter(|link| !starts.has(link))
                .flat_map(|link| &link.manifest.body.policies);
            policies
                .chain(kept.iter().map(|plan| &days.plans[plan].0.index))
                .map(|object| &object.path)
                .chain(&self.needed_policies)
                .collect()
        };
        // A policy outlives its day's manifests by up to two days. They stay with it, or nothing would name it.
        let named = needed(&starts);
        let is_last_to_name = |link: &&ManifestSummary| {
            link.manifest
                .body
                .policies
                .iter()
                .any(|policy| must_stay(policy) && !named.contains(&policy.path))
        };
        days.manifests
            .iter()
            .filter(is_last_to_name)
            .for_each(|link| starts.cut(link.place()));
        let needed = needed(&starts);
        let (data, others) = days
            .named()
            .filter(is_stored)
            .filter(|object| {
                !must_stay(object)
                    && !staying.contains(&*object.path)
                    && !needed.contains(&object.path)
            })
            .partition(|object| object.rows.is_some());
        Due {
            data,
            others,
            chains: starts
                .0
                .into_values()
                .filter(|start| !start.is_empty())
                .collect(),
        }
    }
}

/// By writer, the manifests that go.
struct Starts<'a>(BTreeMap<&'a WriterId, &'a [ManifestSummary]>);

impl Starts<'_> {
    fn has(&self, link: &ManifestSummary) -> bool {
        self.0[link.place().0]
            .last()
            .is_some_and(|last| link.place() <= last.place())
    }

    /// Keeps a chain from this manifest on.
    fn cut(&mut self, (writer, sequence): (&WriterId, Sequence)) {
        self.0.get_mut(writer).into_iter().for_each(|start| {
            *start = &start[..start.partition_point(|link| link.place().1 < sequence)]
        });
    }
}
