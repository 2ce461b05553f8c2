//! What a ledger's entries add up to. The entries are replayed without a store or keys.

use super::*;
use crate::catalog::fixtures::{TABLE, day, file, hold, manifest, plan, rows, signed, version};
use crate::digest::Digest;
use crate::format::keys::SignatureError;
use crate::format::signed::FORMAT;

fn path_of(sequence: u64) -> String {
    layout::ledger_entry(Sequence(sequence))
}

/// An entry that follows the one at the sequence before it.
fn entry(sequence: u64, written: u32, action: Action) -> LedgerEntry {
    let previous = sequence.checked_sub(1).map(path_of);
    LedgerEntry {
        format: FORMAT,
        sequence: Sequence(sequence),
        previous: previous.map(|path| Digest::of(path.as_bytes())),
        written: day(written),
        action,
    }
}

fn trusted_at(path: String, entry: LedgerEntry) -> Opened<LedgerEntry> {
    let valid = Ok((signed(&path, entry), version(&path)));
    Opened { path, valid }
}

fn trusted(entry: LedgerEntry) -> Opened<LedgerEntry> {
    trusted_at(path_of(entry.sequence.0), entry)
}

fn untrusted(sequence: u64) -> Opened<LedgerEntry> {
    Opened {
        path: path_of(sequence),
        valid: Err(SignatureError::UnknownKey),
    }
}

fn replayed(files: Vec<Opened<LedgerEntry>>) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.replay(files);
    ledger
}

/// A sound ledger of these actions, each with the day on which it was written.
fn ledger_of(actions: impl IntoIterator<Item = (u32, Action)>) -> Ledger {
    let mut files = Vec::new();
    for (sequence, (written, action)) in (0..).zip(actions) {
        files.push(trusted(entry(sequence, written, action)));
    }

    let ledger = replayed(files);
    assert_eq!(ledger.findings, []);
    ledger
}

fn place(name: &str, from: u32, to: u32) -> Action {
    Action::Hold(hold(name, from, to))
}

fn release(name: &str) -> Action {
    let name = name.to_owned();
    Action::Release { name }
}

fn acknowledge(finding: &Finding) -> Action {
    Action::Acknowledge {
        findings: vec![finding.id()],
        reason: "Known".into(),
    }
}

/// An expiry of the rows through day 10, and of the chain `a` through `sequence`.
fn expire_through(sequence: u64) -> Action {
    Action::Expiry(Expiry {
        except: vec!["failed".into()],
        chains: BTreeMap::from([("a".into(), Sequence(sequence))]),
        proof: None,
        tables: BTreeMap::from([(TABLE.to_owned(), day(10))]),
        reports: Some(day(10)),
    })
}

fn window(from: u32, to: u32) -> Window {
    Window {
        from: Some(day(from)),
        to: Some(day(to)),
    }
}

fn problems(ledger: &Ledger) -> Vec<Problem> {
    let findings = ledger.open_findings();
    findings.map(|finding| finding.problem).collect()
}

#[test]
fn a_missing_entry_is_a_break_and_the_next_still_counts() {
    let ledger = replayed(vec![
        trusted(entry(0, 0, place("first", 0, 1))),
        trusted(entry(2, 0, place("third", 0, 1))),
    ]);

    assert_eq!(problems(&ledger), [Problem::BrokenChain]);
    assert_eq!(ledger.holds.len(), 2);
    assert_eq!(ledger.next_sequence, Sequence(3));
}

#[test]
fn a_replaced_entry_is_a_break() {
    let mut second = entry(1, 0, place("second", 0, 1));
    second.previous = Some(Digest::of(b"the entry that was there before"));
    let first = entry(0, 0, place("first", 0, 1));

    let ledger = replayed(vec![trusted(first), trusted(second)]);

    assert_eq!(problems(&ledger), [Problem::BrokenChain]);
}

#[test]
fn an_untrusted_file_takes_its_place_without_breaking_the_chain() {
    let mut ledger = replayed(vec![untrusted(0)]);
    assert_eq!(problems(&ledger), [Problem::Untrusted]);
    assert_eq!(ledger.next_sequence, Sequence(1));

    let mut next = entry(1, 0, acknowledge(&ledger.findings[0]));
    next.previous = None;
    ledger.replay(vec![trusted(next)]);
    assert_eq!(problems(&ledger), []);
}

#[test]
fn an_untrusted_file_far_ahead_does_not_move_the_next_sequence() {
    assert_eq!(replayed(vec![untrusted(7)]).next_sequence, Sequence::FIRST);
}

#[test]
fn an_entry_at_the_path_of_another_sequence_has_no_effect() {
    let misplaced = trusted_at(path_of(0), entry(1, 0, place("claim", 0, 1)));

    let ledger = replayed(vec![misplaced]);

    assert_eq!(problems(&ledger), [Problem::Untrusted]);
    assert_eq!(ledger.holds, []);
}

#[test]
fn only_a_committed_plan_is_in_use() {
    let planning = || Action::Plan(plan(file("index", 50), Vec::new()));
    let commit = Action::Commit { plan: Sequence(1) };

    let ledger = ledger_of([(0, planning()), (0, planning()), (0, commit)]);

    let committed: Vec<_> = ledger.committed().map(|(sequence, _)| sequence).collect();
    assert_eq!(committed, [Sequence(1)]);
}

#[test]
fn a_release_ends_every_hold_of_its_name_and_no_other() {
    let ledger = ledger_of([
        (0, place("claim", 0, 1)),
        (0, place("claim", 5, 6)),
        (0, place("audit", 0, 1)),
        (0, release("claim")),
    ]);

    assert_eq!(ledger.holds, [hold("audit", 0, 1)]);
    assert_eq!(ledger.holds_ever_named("claim").len(), 2);
}

#[test]
fn an_expiry_explains_only_what_was_due_when_written_and_is_due_now() {
    let ledger = ledger_of([(50, expire_through(0))]);

    assert!(ledger.expiry_explains(&rows("due", 0, 50), day(60)));
    assert!(!ledger.expiry_explains(&rows("due later", 0, 51), day(60)));
    assert!(!ledger.expiry_explains(&rows("not due yet", 0, 50), day(49)));
    assert!(!ledger.expiry_explains(&rows("failed", 0, 50), day(60)));
}

#[test]
fn an_expiry_is_bound_by_the_holds_of_its_own_time() {
    let ledger = ledger_of([
        (20, place("earlier", 1, 1)),
        (50, expire_through(0)),
        (60, release("earlier")),
        (60, place("later", 2, 2)),
    ]);

    assert!(!ledger.expiry_explains(&rows("held then", 1, 50), day(70)));
    assert!(ledger.expiry_explains(&rows("held too late", 2, 50), day(70)));
}

#[test]
fn an_expiry_that_is_dated_ahead_yields_to_a_later_hold() {
    let ledger = ledger_of([(90, expire_through(0)), (20, place("claim", 1, 1))]);

    assert!(!ledger.expiry_explains(&rows("held", 1, 50), day(100)));
    assert!(ledger.expiries[0].goes_against_a_hold(&manifest("a", 0, 5, 50).body));
    assert!(!ledger.expiries[0].goes_against_a_hold(&manifest("a", 0, 0, 50).body));
}

#[test]
fn the_expired_part_of_a_chain_never_shrinks() {
    let ledger = ledger_of([(50, expire_through(5)), (51, expire_through(3))]);

    assert!(ledger.has_expired(&"a".into(), Sequence(5)));
    assert!(!ledger.has_expired(&"a".into(), Sequence(6)));
    assert!(!ledger.has_expired(&"b".into(), Sequence(0)));
}

#[test]
fn an_expiry_does_not_hide_a_manifest_that_is_held_or_not_due() {
    let ledger = ledger_of([(50, expire_through(5)), (60, place("claim", 1, 1))]);
    let is_hidden = |written, expires| {
        ledger.has_wholly_expired(&manifest("a", 0, written, expires).body, day(70))
    };

    assert!(is_hidden(0, 50));
    assert!(!is_hidden(0, 71));
    assert!(!is_hidden(1, 50));
}

#[test]
fn a_window_has_lost_nothing_if_holds_kept_all_of_it_or_it_is_later() {
    let ledger = ledger_of([
        (20, place("second", 4, 6)),
        (20, place("first", 2, 4)),
        (50, expire_through(0)),
    ]);
    let expired_through = |from, to| ledger.rows_expired_through(TABLE, window(from, to));

    assert_eq!(expired_through(2, 6), None);
    assert_eq!(expired_through(11, 20), None);
    assert_eq!(expired_through(1, 6), Some(day(10)));
    assert_eq!(expired_through(2, 7), Some(day(10)));
    assert_eq!(ledger.reports_expired_through(window(2, 6)), None);
    assert_eq!(ledger.reports_expired_through(window(2, 7)), Some(day(10)));
}

#[test]
fn an_acknowledgement_excuses_one_problem_of_one_version() {
    let shadowed = Finding::new(Problem::Shadowed, "a path with spaces", "");
    let known = shadowed.clone().with_version(Some("1".into()));
    let other_version = shadowed.with_version(Some("2".into()));
    let other_problem = Finding {
        problem: Problem::Unnamed,
        ..known.clone()
    };
    let ledger = ledger_of([(0, acknowledge(&known))]);

    let found = [&known, &other_version, &other_problem, &known].map(Finding::clone);
    let sorted = ledger.sort_findings(found.into());

    assert_eq!(sorted.open, [other_problem, other_version]);
    assert_eq!(sorted.acknowledged.len(), 1);
    assert_eq!(sorted.acknowledged[0].finding, known);
}

#[test]
fn an_entry_with_the_largest_sequence_is_a_break() {
    let ledger = replayed(vec![trusted(entry(u64::MAX, 0, release("a")))]);

    assert_eq!(ledger.findings.len(), 1);
    assert_eq!(ledger.findings[0].problem, Problem::BrokenChain);
}
