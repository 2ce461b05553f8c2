//! Each rule of expiry, on the smallest archive that shows it. The present is day 100.

use super::*;
use crate::catalog::fixtures::{compact, day, file, hold, inventory, manifest, plan, rows};
use crate::catalog::{Heads, Problem};
use crate::format::ledger_entry::ChainSegment;
use crate::format::manifest::{Manifest, Partition, TimeRange};
use crate::format::signed::Signed;

const TODAY: u32 = 100;
const PAST: u32 = 50;
const FUTURE: u32 = 150;
const NOTHING: [&str; 0] = [];

#[derive(Default)]
struct ExpiryCase {
    inventory: Inventory,
    other_days: Inventory,
    holds: Vec<Hold>,
    findings: Vec<Finding>,
}

impl ExpiryCase {
    fn new(manifests: impl IntoIterator<Item = Signed<Manifest>>) -> Self {
        Self {
            inventory: inventory(manifests),
            ..Self::default()
        }
    }

    fn add_index(&mut self, path: &str, expires: u32, manifests: &[&str]) {
        let plan = plan(file(path, expires), Vec::new());
        compact(&mut self.inventory, manifests, plan);
    }

    /// The paths that go: rows, then indexes and policies, then manifests.
    fn deleted(&self) -> Vec<String> {
        let mut chains = Chains::default();
        for inventory in [&self.inventory, &self.other_days] {
            for manifest in &inventory.manifests {
                chains.add(ChainSegment::of(&manifest.signed), &Heads::default());
            }
        }
        let mut other_days = OtherDays::default();
        other_days.add(&self.other_days);

        let due = decide(ExpiryInputs {
            inventory: &self.inventory,
            other_days: &other_days,
            chains: &chains,
            holds: &self.holds,
            findings: &self.findings,
            now: day(TODAY),
        });

        let mut paths = Vec::new();
        for object in [due.objects_with_rows, due.indexes_and_policies].concat() {
            paths.push(object.path.clone());
        }
        for manifest in due.chain_prefixes.into_iter().flatten() {
            paths.push(manifest.path().to_owned());
        }
        paths
    }
}

/// A manifest that is due, and names nothing.
fn due_manifest(writer: &str, sequence: u64) -> Signed<Manifest> {
    manifest(writer, sequence, 0, PAST)
}

/// A manifest with one object, such as `a0.rows`. Both are from the day `written`.
fn with_rows(writer: &str, sequence: u64, written: u32, expires: u32) -> Signed<Manifest> {
    let mut manifest = manifest(writer, sequence, written, expires);
    let object = rows(&format!("{}.rows", manifest.path), written, expires);
    manifest.body.objects.push(object);
    manifest
}

fn with_policy(mut manifest: Signed<Manifest>, expires: u32) -> Signed<Manifest> {
    manifest.body.policies.push(file("policy", expires));
    manifest
}

fn by_archiver(mut manifest: Signed<Manifest>) -> Signed<Manifest> {
    manifest.body.partition = Some(Partition::default());
    manifest
}

fn changed(path: &str) -> Finding {
    Finding::new(Problem::Changed, path, "")
}

/// Three manifests of one chain with their rows, from days 0, 1 and 2. All are due.
fn three_days() -> ExpiryCase {
    ExpiryCase::new([0, 1, 2].map(|number| with_rows("a", number.into(), number, PAST)))
}

/// The rows of `a0` and `b0` share the rollup `shared`, and those of `c0` have the rollup `own`.
fn two_rollup_groups() -> ExpiryCase {
    let mut case = ExpiryCase::new([
        with_rows("a", 0, 0, PAST),
        with_rows("b", 0, 0, PAST),
        with_rows("c", 0, 1, PAST),
    ]);
    let rollups = vec![rows("shared", 0, PAST), rows("own", 1, PAST)];
    let plan = plan(file("index", PAST), rollups);
    compact(&mut case.inventory, &["a0", "b0", "c0"], plan);
    case
}

#[test]
fn a_file_goes_from_the_moment_at_which_it_expires() {
    let case = ExpiryCase::new([with_rows("a", 0, 0, TODAY), with_rows("a", 1, 0, TODAY + 1)]);

    assert_eq!(case.deleted(), ["a0.rows", "a0"]);
}

#[test]
fn rows_with_a_short_retention_go_before_their_manifest() {
    let mut manifest = with_rows("a", 0, 0, FUTURE);
    manifest.body.objects.push(rows("short", 0, PAST));

    assert_eq!(ExpiryCase::new([manifest]).deleted(), ["short"]);
}

#[test]
fn rows_that_are_already_gone_are_not_deleted_again() {
    let mut case = ExpiryCase::new([with_rows("a", 0, 0, PAST)]);
    case.inventory.listing.remove("a0.rows");

    assert_eq!(case.deleted(), ["a0"]);
}

#[test]
fn a_hold_keeps_its_rows_and_the_rest_of_their_chain_but_not_later_rows() {
    let mut case = three_days();
    case.holds.push(hold("claim", 1, 1));

    assert_eq!(case.deleted(), ["a0.rows", "a2.rows", "a0"]);
}

#[test]
fn a_hold_on_another_table_keeps_only_the_manifests_of_its_period() {
    let mut case = three_days();
    case.holds.push(Hold {
        tables: vec!["refunds".into()],
        ..hold("claim", 1, 1)
    });

    assert_eq!(case.deleted(), ["a0.rows", "a1.rows", "a2.rows", "a0"]);
}

#[test]
fn a_file_that_failed_verification_stays_with_the_rest_of_its_chain() {
    let mut case = three_days();

    case.findings = vec![changed("a1.rows")];
    assert_eq!(case.deleted(), ["a0.rows", "a2.rows", "a0"]);

    case.findings = vec![changed("a1")];
    assert_eq!(case.deleted(), ["a0.rows", "a1.rows", "a2.rows", "a0"]);
}

#[test]
fn a_broken_chain_loses_its_rows_but_no_manifest() {
    let mut case = ExpiryCase::new([
        with_rows("a", 0, 0, PAST),
        due_manifest("a", 2),
        due_manifest("b", 0),
    ]);
    let finding = Finding::in_chain(Problem::BrokenChain, &"a".into(), Sequence(1), "");
    case.findings.push(finding);

    assert_eq!(case.deleted(), ["a0.rows", "b0"]);
}

#[test]
fn a_chain_stays_from_its_first_manifest_in_another_day() {
    let mut case = ExpiryCase::new([due_manifest("a", 0), due_manifest("a", 2)]);
    case.other_days = inventory([due_manifest("a", 1)]);

    assert_eq!(case.deleted(), ["a0"]);
}

#[test]
fn a_compacted_day_goes_whole() {
    let rows = ["a0.rows", "b0.rows", "c0.rows", "shared", "own"];
    let others = ["index", "a0", "b0", "c0"];

    assert_eq!(two_rollup_groups().deleted(), [&rows[..], &others].concat());
}

#[test]
fn a_hold_on_the_events_of_one_source_keeps_all_that_share_its_rollup() {
    let mut case = two_rollup_groups();
    let source = &mut case.inventory.manifests[0].signed.body.objects[0];
    source.rows.as_mut().unwrap().events = Some(TimeRange(day(20), day(20)));
    case.holds.push(hold("claim", 20, 20));

    assert_eq!(case.deleted(), ["c0.rows", "own"]);
}

#[test]
fn a_rollup_that_failed_verification_keeps_its_sources() {
    let mut case = two_rollup_groups();
    case.findings.push(changed("shared"));

    assert_eq!(case.deleted(), ["c0.rows", "own"]);
}

#[test]
fn an_index_that_stays_keeps_its_manifests() {
    let mut case = ExpiryCase::new([due_manifest("a", 0), due_manifest("a", 1)]);
    case.add_index("index", FUTURE, &["a1"]);

    assert_eq!(case.deleted(), ["a0"]);
}

#[test]
fn one_manifest_that_stays_keeps_each_index_that_depends_on_it_in_any_order() {
    let indexes = [("first", ["a0", "b0"]), ("second", ["b1", "c0"])];

    for order in [[0, 1], [1, 0]] {
        let mut case = ExpiryCase::new([
            manifest("a", 0, 0, FUTURE),
            due_manifest("b", 0),
            due_manifest("b", 1),
            due_manifest("c", 0),
            due_manifest("d", 0),
        ]);
        for (path, manifests) in order.map(|position| indexes[position]) {
            case.add_index(path, PAST, &manifests);
        }

        assert_eq!(case.deleted(), ["d0"], "{order:?}");
    }
}

#[test]
fn an_archivers_last_manifest_stays_without_its_rows_or_its_index() {
    let mut case = ExpiryCase::new([
        due_manifest("a", 0),
        by_archiver(due_manifest("k", 0)),
        by_archiver(with_rows("k", 1, 0, PAST)),
    ]);
    case.add_index("index", PAST, &["a0", "k0", "k1"]);

    assert_eq!(case.deleted(), ["k1.rows", "index", "a0", "k0"]);
}

#[test]
fn an_archivers_last_manifest_keeps_its_index_if_it_is_held() {
    let mut case = ExpiryCase::new([due_manifest("a", 0), by_archiver(manifest("k", 0, 1, PAST))]);
    case.add_index("index", PAST, &["a0", "k0"]);
    case.holds.push(hold("claim", 1, 1));

    assert_eq!(case.deleted(), NOTHING);
}

#[test]
fn an_archivers_manifest_goes_once_a_later_day_has_another() {
    let mut case = ExpiryCase::new([by_archiver(due_manifest("k", 0))]);
    case.other_days = inventory([by_archiver(manifest("k", 1, 60, FUTURE))]);

    assert_eq!(case.deleted(), ["k0"]);
}

#[test]
fn a_policy_goes_only_with_the_last_manifest_that_names_it() {
    let going = || with_policy(due_manifest("a", 0), PAST);
    let staying = || with_policy(manifest("b", 0, 0, FUTURE), PAST);
    assert_eq!(ExpiryCase::new([going()]).deleted(), ["policy", "a0"]);
    assert_eq!(ExpiryCase::new([going(), staying()]).deleted(), ["a0"]);

    let mut case = ExpiryCase::new([going()]);
    case.other_days = inventory([staying()]);
    assert_eq!(case.deleted(), ["a0"]);
}

#[test]
fn a_policy_that_outlives_its_manifests_keeps_them_unless_another_names_it() {
    let outlived = || with_policy(with_rows("a", 0, 0, PAST), FUTURE);
    let staying = with_policy(manifest("b", 0, 0, FUTURE), FUTURE);

    assert_eq!(ExpiryCase::new([outlived()]).deleted(), ["a0.rows"]);
    assert_eq!(
        ExpiryCase::new([outlived(), staying]).deleted(),
        ["a0.rows", "a0"]
    );
}

#[test]
fn a_manifest_that_stays_for_one_policy_keeps_its_other_policies() {
    let mut manifest = with_policy(due_manifest("a", 0), FUTURE);
    manifest.body.policies.push(file("older policy", PAST));

    assert_eq!(ExpiryCase::new([manifest]).deleted(), NOTHING);
}

#[test]
fn an_untrusted_manifest_keeps_the_policies_of_its_day_and_no_rows() {
    let mut policy = file("policy", PAST);
    policy.path = layout::policy("2027-01-01", policy.sha256);
    let mut manifest = with_rows("a", 0, 0, PAST);
    manifest.body.policies.push(policy.clone());
    let mut case = ExpiryCase::new([manifest]);
    let untrusted_on = |day: &str| {
        let path = layout::archiver_manifest(day, &"b_1".into(), Sequence::FIRST);
        vec![Finding::new(Problem::Untrusted, &path, "")]
    };

    case.findings = untrusted_on("2027-01-02");
    assert_eq!(case.deleted(), ["a0.rows", &policy.path, "a0"]);

    case.findings = untrusted_on("2027-01-01");
    assert_eq!(case.deleted(), ["a0.rows"]);
}
