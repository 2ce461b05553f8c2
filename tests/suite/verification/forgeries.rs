//! What someone can do who has a maintainer's key. A rollup or an index is checked against what
//! the writers signed, so a valid signature does not make a false one pass.

use auditsink::catalog::Problem;
use auditsink::digest::Digest;
use auditsink::format::ledger_entry::{CompactionPlan, Index};
use auditsink::format::manifest::Object;
use bytes::Bytes;
use jiff::SignedDuration;

use super::{compacted, findings_in, two_runs, write_two_runs};
use crate::rig::Node;
use crate::rig::upkeep::first_plan;

/// The writer that an index leaves out, by the name of its node.
const LEFT_OUT: &str = "node-2";

/// Two nodes that have each run twice, on a day that is due for compaction.
fn two_writers() -> Node {
    let node = two_runs();
    write_two_runs(&mut node.neighbour(LEFT_OUT));
    node.days_pass(2);
    node
}

/// Signs the ledger again with its plan changed, and returns that plan.
fn forge_plan(node: &Node, change: impl FnOnce(&mut CompactionPlan)) -> CompactionPlan {
    let mut entries = node.ledger_entries();
    let plan = first_plan(&mut entries);
    change(plan);

    let forged = plan.clone();
    node.forge_ledger(entries);
    forged
}

/// Stores other bytes at an object's path, and has the object describe them.
fn replace_file(node: &Node, object: &mut Object, file: Bytes) {
    object.size = file.len() as u64;
    object.sha256 = Digest::of(&file);
    node.store.overwrite(&object.path, file);
}

/// Changes the index and signs for it. Returns the plan that names it.
fn forge_index(node: &Node, change: impl FnOnce(&mut Index)) -> CompactionPlan {
    forge_plan(node, |plan| {
        let mut index = serde_json::from_slice(&node.store.file(&plan.index.path)).unwrap();
        change(&mut index);

        let file = serde_json::to_vec(&index).unwrap();
        replace_file(node, &mut plan.index, file.into());
    })
}

fn leave_out_reports(index: &mut Index) {
    index.reports.retain(|report| report.node != LEFT_OUT);
}

fn leave_out_manifests(index: &mut Index) {
    let spans = &mut index.segments;
    spans.retain(|span| !span.writer.to_string().starts_with(LEFT_OUT));
}

fn wrong_rollup(plan: &CompactionPlan) -> (Problem, String) {
    (Problem::WrongRollup, plan.rollups[0].path.clone())
}

fn wrong_index(plan: &CompactionPlan) -> (Problem, String) {
    (Problem::WrongIndex, plan.index.path.clone())
}

#[test]
fn a_rollup_whose_signed_times_leave_a_row_out_is_wrong() {
    let node = compacted();

    let plan = forge_plan(&node, |plan| {
        let rows = plan.rollups[0].rows.as_mut().unwrap();
        rows.last -= SignedDuration::from_micros(1);
    });

    assert_eq!(findings_in(node.archive()), [wrong_rollup(&plan)]);
}

#[test]
fn a_rollup_with_only_some_of_the_rows_is_wrong() {
    let node = compacted();
    let first_run = node.store.file(&node.store.paths("tables/")[0]);

    let plan = forge_plan(&node, |plan| {
        replace_file(&node, &mut plan.rollups[0], first_run);
    });

    assert_eq!(findings_in(node.archive()), [wrong_rollup(&plan)]);
}

#[test]
fn an_index_without_the_reports_is_wrong() {
    let node = compacted();

    let plan = forge_index(&node, |index| index.reports.clear());

    assert_eq!(findings_in(node.archive()), [wrong_index(&plan)]);
}

#[test]
fn an_index_that_leaves_out_one_writers_reports_is_wrong() {
    let node = two_writers();
    node.compact();

    let plan = forge_index(&node, leave_out_reports);

    assert_eq!(findings_in(node.archive()), [wrong_index(&plan)]);
}

#[test]
fn an_index_that_leaves_out_one_writers_manifests_is_wrong_and_so_is_its_rollup() {
    let node = two_writers();
    node.compact();

    let plan = forge_index(&node, leave_out_manifests);

    let expected = [wrong_index(&plan), wrong_rollup(&plan)];
    assert_eq!(findings_in(node.archive()), expected);
}

#[test]
fn a_rollup_with_the_rows_of_a_writer_that_its_index_leaves_out_is_wrong() {
    let node = two_writers();
    node.compact();

    let plan = forge_index(&node, |index| {
        leave_out_manifests(index);
        leave_out_reports(index);
    });

    // Readers would take that writer's rows from the rollup and from its own objects too.
    assert_eq!(findings_in(node.archive()), [wrong_rollup(&plan)]);
}

#[test]
fn a_compaction_that_leaves_a_writer_out_altogether_passes_and_hides_none_of_its_rows() {
    let node = two_writers();
    let mut left_out = node.store.paths("");
    left_out.retain(|path| path.contains(LEFT_OUT));

    let days = node.store.without(&left_out, || node.compact());

    // The archive is just as it would be if that writer had been late.
    assert_eq!(days, 1);
    assert_eq!(findings_in(node.archive()), []);
    let mut rows = 0;
    for entry in node.catalog().entries {
        rows += entry.object.rows.as_ref().unwrap().count;
    }
    assert_eq!(rows, 12);
}
