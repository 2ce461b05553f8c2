//! Decides what expiry deletes. [`decide`] is a pure function: it reads no store and no clock.
//!
//! A file may go once its `expires` has passed, unless one of these rules keeps it. Each rule can
//! only keep more, and they are applied in this order.
//!
//! 1. **A file stays if a hold keeps it, or if it failed verification.** Deleting a file that
//!    failed would destroy the evidence of what happened to it.
//! 2. **A rollup and its sources go together.** Queries read the rollup, and only the sources prove
//!    it. If any of them stays, all do.
//! 3. **A manifest stays while any of its objects does**, since nothing else names them. It also
//!    stays if a hold keeps its period, since its reports show that an agent was reading then.
//! 4. **A chain loses only its start**, since a manifest that is missing from the middle looks like
//!    tampering. So a manifest that stays keeps all later ones, though not their rows. A chain that
//!    failed verification loses nothing.
//! 5. **An archiver's last manifest stays**, however old, since the archiver resumes from it.
//! 6. **An index and its manifests go together.** An index is checked against its manifests, so if
//!    it stays they all do. And it stays if rules 1 to 4 keep any of them, so that readers can go
//!    on using it.
//! 7. **A policy stays while a manifest that stays names it**, since rows can't be read without it.
//!    If only manifests that go name a policy that is not due, they stay too, since nothing would
//!    name it otherwise. What an untrusted manifest names is not known, so it keeps every policy of
//!    its day.
//!
//! Rules 2 and 6 need the plan's index. If that is gone or changed, readers use the sources, and
//! each file goes by its own time.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;

use crate::catalog::{Chains, Finding, Inventory, ManifestSummary};
use crate::format::ids::{Sequence, WriterId};
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Hold, Index};
use crate::format::manifest::Object;

/// Everything that the decision depends on.
#[derive(Clone, Copy)]
pub(super) struct ExpiryInputs<'a> {
    /// The days from which files may be deleted.
    pub inventory: &'a Inventory,
    /// What the archive's other days need of those.
    pub other_days: &'a OtherDays,
    /// The chains of the whole archive, which say where each one ends.
    pub chains: &'a Chains,
    /// The holds that are in force.
    pub holds: &'a [Hold],
    /// What failed verification, and has not been acknowledged.
    pub findings: &'a [Finding],
    /// The present, by the store's clock.
    pub now: Timestamp,
}

/// What is remembered of the days from which nothing is deleted. All their manifests stay.
#[derive(Default)]
pub(super) struct OtherDays {
    /// For each chain, the first of its manifests in those days.
    first_sequences: BTreeMap<WriterId, Sequence>,
    /// The policies and indexes that those days name.
    named_paths: HashSet<String>,
}

/// What may be deleted.
pub(super) struct Due<'a> {
    /// The writers' objects and the rollups. All of them are stored.
    pub objects_with_rows: Vec<&'a Object>,
    /// All of these are stored too.
    pub indexes_and_policies: Vec<&'a Object>,
    /// For each chain that loses any, the manifests at its start. No slice is empty.
    pub chain_prefixes: Vec<&'a [ManifestSummary]>,
}

/// Works out what may be deleted, by the rules at the top of this file.
pub(super) fn decide(inputs: ExpiryInputs<'_>) -> Due<'_> {
    // Rules 1 and 2.
    let rules = ExpiryRules::new(inputs);

    // Rules 3, 4 and 5.
    let mut prefixes = rules.longest_prefixes();

    // Rule 6.
    let staying_indexes = rules.keep_indexes_with_their_manifests(&mut prefixes);

    // Rule 7. The manifests that its second half keeps may name further policies.
    let needed = rules.needed_paths(&prefixes, &staying_indexes);
    rules.keep_manifests_of_outliving_policies(&mut prefixes, &needed);
    let needed = rules.needed_paths(&prefixes, &staying_indexes);

    let mut due = Due {
        objects_with_rows: Vec::new(),
        indexes_and_policies: Vec::new(),
        chain_prefixes: prefixes.into_nonempty(),
    };
    for object in inputs.inventory.named() {
        let path = object.path.as_str();
        let stays =
            rules.must_stay(object) || rules.staying_rows.contains(path) || needed.contains(path);
        if stays || !inputs.inventory.is_stored(path) {
            continue;
        }

        if object.rows.is_some() {
            due.objects_with_rows.push(object);
        } else {
            due.indexes_and_policies.push(object);
        }
    }
    due
}

impl OtherDays {
    /// Remembers what a day needs, so that its inventory can be dropped.
    pub fn add(&mut self, inventory: &Inventory) {
        for chain in inventory.chains() {
            let (writer, sequence) = chain[0].place();
            let first = self.first_sequences.entry(writer.clone());
            let first = first.or_insert(sequence);
            *first = sequence.min(*first);
        }

        for object in inventory.named() {
            if object.rows.is_none() {
                self.named_paths.insert(object.path.clone());
            }
        }
    }

    /// Whether those days have a manifest of the same chain that is no later than this one.
    fn have_manifest_at_or_before(&self, manifest: &ManifestSummary) -> bool {
        let first = self.first_sequences.get(manifest.writer());
        first.is_some_and(|first| *first <= manifest.sequence())
    }
}

/// The inputs, with the sets that the rules look things up in.
struct ExpiryRules<'a> {
    inputs: ExpiryInputs<'a>,
    /// The files that failed verification.
    failed_paths: HashSet<&'a str>,
    /// The chains that failed verification.
    failed_chains: HashSet<&'a WriterId>,
    /// The days that have a manifest which is not trusted.
    untrusted_days: BTreeSet<String>,
    /// The files that holds keep, manifests included.
    held_paths: BTreeSet<&'a str>,
    /// The objects with rows that stay, by rule 1 or 2 or because they are not due.
    staying_rows: HashSet<&'a str>,
}

impl<'a> ExpiryRules<'a> {
    fn new(inputs: ExpiryInputs<'a>) -> Self {
        let mut rules = Self {
            inputs,
            failed_paths: HashSet::new(),
            failed_chains: HashSet::new(),
            untrusted_days: BTreeSet::new(),
            held_paths: inputs.inventory.paths_needed_by_holds(inputs.holds),
            staying_rows: HashSet::new(),
        };
        for finding in inputs.findings {
            rules.failed_paths.insert(&finding.path);
            if let Some(writer) = &finding.chain {
                rules.failed_chains.insert(writer);
            }
            if finding.is_untrusted()
                && let Some(manifest) = ManifestPath::parse(&finding.path)
            {
                rules.untrusted_days.insert(manifest.day);
            }
        }

        let must_stay = |object: &Object| rules.must_stay(object);
        rules.staying_rows = inputs.inventory.paths_with_groups(must_stay);
        rules
    }

    /// Rule 1: whether an object stays for its own sake, whatever becomes of the others.
    fn must_stay(&self, object: &Object) -> bool {
        object.expires > self.inputs.now
            || self
                .inputs
                .holds
                .iter()
                .any(|hold| hold.keeps_object(object))
            || self.failed_paths.contains(object.path.as_str())
            || self.is_policy_of_untrusted_day(object)
    }

    /// Rule 7: whether an untrusted manifest may name this object as its policy.
    fn is_policy_of_untrusted_day(&self, object: &Object) -> bool {
        let mut days = self.untrusted_days.iter();
        object.is_policy() && days.any(|day| object.path == layout::policy(day, object.sha256))
    }

    /// Rules 1, 3 and 4: whether a manifest could go, if all before it in the inventory went.
    fn could_go_after_its_predecessors(&self, manifest: &ManifestSummary) -> bool {
        let is_due = manifest.body().expires <= self.inputs.now;
        let is_held = self.held_paths.contains(manifest.path());
        let has_failed = self.failed_paths.contains(manifest.path())
            || self.failed_chains.contains(manifest.writer());

        let mut objects = manifest.body().objects.iter();
        let names_staying_rows =
            objects.any(|object| self.staying_rows.contains(object.path.as_str()));
        let follows_other_days = self.inputs.other_days.have_manifest_at_or_before(manifest);

        is_due && !is_held && !has_failed && !names_staying_rows && !follows_other_days
    }

    /// Rule 5: whether it is the manifest from which an archiver resumes its partition.
    fn is_archivers_last(&self, manifest: &ManifestSummary) -> bool {
        manifest.body().partition.is_some() && self.inputs.chains.is_head(manifest.place())
    }

    /// Rule 4: each chain up to the first of its manifests that stays.
    fn longest_prefixes(&self) -> ExpiringPrefixes<'a> {
        let stays = |manifest| {
            !self.could_go_after_its_predecessors(manifest) || self.is_archivers_last(manifest)
        };

        let mut by_writer = BTreeMap::new();
        for chain in self.inputs.inventory.chains() {
            let first_staying = chain.iter().position(stays).unwrap_or(chain.len());
            by_writer.insert(chain[0].writer(), &chain[..first_staying]);
        }
        ExpiringPrefixes { by_writer }
    }

    /// Rule 6. Returns the indexes that stay, by the sequences of their plans.
    ///
    /// An index covers many chains. Keeping its manifests keeps the later ones of those chains,
    /// which can keep another index. So this goes on until no further index has to stay.
    fn keep_indexes_with_their_manifests(
        &self,
        prefixes: &mut ExpiringPrefixes<'_>,
    ) -> BTreeSet<Sequence> {
        let mut staying = BTreeSet::new();
        loop {
            let staying_before = staying.len();
            for (sequence, index) in &self.inputs.inventory.indexes {
                if staying.contains(sequence) || self.index_can_go(*sequence, index, prefixes) {
                    continue;
                }

                staying.insert(*sequence);
                for segment in &index.segments {
                    prefixes.keep_from(&segment.writer, segment.first);
                }
            }

            if staying.len() == staying_before {
                return staying;
            }
        }
    }

    fn index_can_go(
        &self,
        sequence: Sequence,
        index: &Index,
        prefixes: &ExpiringPrefixes<'_>,
    ) -> bool {
        let inventory = self.inputs.inventory;
        if self.must_stay(&inventory.plan(sequence).index) {
            return false;
        }

        inventory.indexed_by(index).all(|manifest| {
            // A manifest that stays only by rule 5 does not count. Otherwise one idle partition
            // would keep its index for good, and that would keep every later one.
            let is_otherwise_due_head =
                self.is_archivers_last(manifest) && self.could_go_after_its_predecessors(manifest);
            prefixes.contains(manifest) || is_otherwise_due_head
        })
    }

    /// The indexes that stay, and the policies that the manifests which stay name.
    fn needed_paths(
        &self,
        prefixes: &ExpiringPrefixes<'_>,
        staying_indexes: &BTreeSet<Sequence>,
    ) -> HashSet<&'a str> {
        let inventory = self.inputs.inventory;
        let named_by_other_days = &self.inputs.other_days.named_paths;
        let mut needed: HashSet<_> = named_by_other_days.iter().map(String::as_str).collect();

        for manifest in &inventory.manifests {
            if !prefixes.contains(manifest) {
                let policies = &manifest.body().policies;
                needed.extend(policies.iter().map(|policy| policy.path.as_str()));
            }
        }
        for sequence in staying_indexes {
            needed.insert(&inventory.plan(*sequence).index.path);
        }
        needed
    }

    /// The second half of rule 7. A policy expires up to two days after its day's manifests. If
    /// they all went first, it would be a stray file, and no later expiry would find it.
    fn keep_manifests_of_outliving_policies(
        &self,
        prefixes: &mut ExpiringPrefixes<'_>,
        needed: &HashSet<&str>,
    ) {
        let would_be_unnamed =
            |policy: &Object| self.must_stay(policy) && !needed.contains(policy.path.as_str());

        for manifest in &self.inputs.inventory.manifests {
            if manifest.body().policies.iter().any(would_be_unnamed) {
                prefixes.keep_from(manifest.writer(), manifest.sequence());
            }
        }
    }
}

/// The manifests that go. Once made, the prefixes only ever get shorter.
struct ExpiringPrefixes<'a> {
    /// Every writer of the inventory has one, which may be empty.
    by_writer: BTreeMap<&'a WriterId, &'a [ManifestSummary]>,
}

impl<'a> ExpiringPrefixes<'a> {
    fn contains(&self, manifest: &ManifestSummary) -> bool {
        let last = self.by_writer[manifest.writer()].last();
        last.is_some_and(|last| manifest.sequence() <= last.sequence())
    }

    /// Makes a chain stay from this sequence on.
    fn keep_from(&mut self, writer: &WriterId, sequence: Sequence) {
        if let Some(prefix) = self.by_writer.get_mut(writer) {
            let length = prefix.partition_point(|manifest| manifest.sequence() < sequence);
            *prefix = &prefix[..length];
        }
    }

    fn into_nonempty(self) -> Vec<&'a [ManifestSummary]> {
        let prefixes = self.by_writer.into_values();
        prefixes.filter(|prefix| !prefix.is_empty()).collect()
    }
}
