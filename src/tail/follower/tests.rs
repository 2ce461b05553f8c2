//! A source's transitions, and the stored form of its checkpoint.

use serde_json::value::RawValue;

use super::*;
use crate::tail::testing::{AGENT_WAS_DOWN, LogFolder, TestSource, cri_line};

fn container() -> TestSource {
    TestSource::new(LogFolder::container())
}

fn find_empty(folder: EmptyFolder, absence: Absence) -> TestSource {
    let mut source = container();
    source
        .follower
        .on_empty_folder(folder, absence, &mut source.sink, source.now);
    source
}

#[test]
fn a_deleted_container_is_read_to_its_end_before_it_ends() {
    let mut source = container();
    source.folder.write("0.log", &cri_line(1, "one"));
    source.list_and_read(Absence::WatchedOrUnbound);
    assert_eq!(source.follower.state(), SourceState::Following);

    source
        .folder
        .write("0.log", &(cri_line(1, "one") + &cri_line(2, "two")));
    source.folder.remove("0.log");
    source.follower.on_gone(&mut source.sink, source.now);
    source.read_after(0);
    assert!(matches!(source.follower.state(), SourceState::Gone { .. }));
    assert!(!source.follower.take_ending());

    source.read_after(1);
    assert_eq!(source.follower.state(), SourceState::Ended);
    assert!(source.follower.take_ending());
    assert!(!source.follower.take_ending());
    assert_eq!(source.sink.lines, ["one", "two"]);
    assert_eq!(source.sink.gaps, []);
}

#[test]
fn a_source_that_goes_before_it_could_be_opened_is_a_gap() {
    let mut unreadable = container();
    unreadable.follower.on_unreadable(unreadable.now);
    assert!(unreadable.follower.tally().unreadable);

    for mut source in [unreadable, find_empty(EmptyFolder::Unknown, AGENT_WAS_DOWN)] {
        source.follower.on_gone(&mut source.sink, source.now);
        assert_eq!(source.sink.gaps, [GapReason::DeletedUnread]);
        assert!(!source.follower.tally().unreadable);
    }
}

#[test]
fn an_empty_folder_that_stays_ends_without_a_gap() {
    let mut source = find_empty(EmptyFolder::Untouched, AGENT_WAS_DOWN);
    source.read_after(UNTOUCHED_FOLDER_LINGERS.as_secs() - 1);
    assert!(source.follower.state().is_awaiting_log());

    source.read_after(1);
    source.follower.on_gone(&mut source.sink, source.now);
    assert_eq!(source.follower.state(), SourceState::Ended);
    assert_eq!(source.sink.gaps, []);
}

#[test]
fn an_emptied_folder_is_a_gap_unless_it_predates_the_binding() {
    let bound = find_empty(EmptyFolder::Emptied, AGENT_WAS_DOWN);
    assert_eq!(bound.follower.state(), SourceState::Ended);
    assert_eq!(bound.sink.gaps, [GapReason::DeletedUnread]);

    let newly_bound = find_empty(EmptyFolder::Emptied, Absence::WatchedOrUnbound);
    assert_eq!(newly_bound.follower.state(), SourceState::Ended);
    assert_eq!(newly_bound.sink.gaps, []);
}

#[test]
fn only_an_ending_survives_a_restart() {
    let mut ended = find_empty(EmptyFolder::Emptied, Absence::WatchedOrUnbound);
    ended.restart();
    assert_eq!(ended.follower.state(), SourceState::Ended);

    let mut unreadable = container();
    unreadable.follower.on_unreadable(unreadable.now);
    unreadable.restart();
    assert_eq!(unreadable.follower.state(), SourceState::REMEMBERED);
    assert!(unreadable.follower.tally().unreadable);
}

#[test]
fn a_position_is_given_only_when_it_has_changed() {
    let mut source = container();
    source.folder.write("0.log", &cri_line(1, "one"));
    source.list_and_read(Absence::WatchedOrUnbound);
    assert!(source.follower.take_position().is_some());

    source.read_after(1);
    assert!(source.follower.take_position().is_none());

    assert_eq!(source.follower.end_period().unwrap().lines, 1);
    assert_eq!(source.follower.take_position().unwrap().tally.lines, 0);
}

#[test]
fn a_stored_checkpoint_is_written_back_byte_for_byte() {
    let time = r#"{"secs_since_epoch":1,"nanos_since_epoch":2}"#;
    let inode = format!(r#"{{"number":7,"born":{time}}}"#);
    let mark = r#"{"start":1,"length":2,"checksum":3,"line_checksum":4,"first":null}"#;
    let log = format!(
        r#"{{"id":"a","restart":1,"stamp":"20260101-000000","inode":{inode},"mark":{mark},
        "last_read":{{"start":5,"checksum":6}},"offset":8,"is_skipping":false,"is_settled":true,
        "is_done":false,"was_live":true,
        "runs":[null,{{"time":"2026-01-01T00:00:00Z","length":9,"spans":[["a",3,8]]}}]}}"#
    );
    let remembered = format!(
        r#"{{"logs":[{log}],"last_restart":1,"idle_since":"2026-01-01T00:00:00Z","live":{inode},
        "emptied":{time},"copies":[{{"modified":{time},"mark":{mark}}}],"past":[{log}]}}"#
    );
    let ended = r#"{"logs":[],"last_restart":null,"idle_since":null,"has_ended":true}"#;

    for stored in [remembered.as_str(), ended] {
        let stored: String = stored.split_whitespace().collect();
        let position = Position {
            tally: Tally::new(Origin::Node, Vec::new()),
            cursor: Some(RawValue::from_string(stored.clone()).unwrap()),
        };
        let checkpoint = Follower::restore(position).unwrap().checkpoint();
        assert_eq!(serde_json::to_string(&checkpoint).unwrap(), stored);
    }
}

#[test]
fn files_that_were_rotated_away_while_a_known_log_was_held_open_are_a_gap() {
    let mut source = container();
    source.folder.write("0.log", &cri_line(1, "one"));
    source.list_and_read(Absence::WatchedOrUnbound);

    source.folder.remove("0.log");
    for second in 3..7 {
        let name = format!("0.log.20270101-00000{second}");
        source.folder.write(&name, &cri_line(second, "later"));
    }
    source.folder.write("0.log", &cri_line(7, "last"));
    source.list_and_read(AGENT_WAS_DOWN);

    assert_eq!(source.sink.gaps, [GapReason::RotatedAway]);
}

/// A container whose first line was read, and whose reads have failed since.
fn failed_at_its_second_line() -> TestSource {
    let mut source = container();
    source.folder.write("0.log", &cri_line(1, "one"));
    source.list_and_read(Absence::WatchedOrUnbound);

    let text = cri_line(1, "one") + &cri_line(2, "two");
    let failing = source.folder.write("0.log", &text).with_failing_reads();
    source.follower.known.logs[0].file = Some(failing);
    source.read_after(1);
    source
}

#[test]
fn a_log_that_keeps_failing_has_one_gap_at_first_and_another_at_its_end() {
    let mut source = failed_at_its_second_line();
    source.read_after(1);
    assert_eq!(source.sink.gaps, [GapReason::Unreadable]);

    source.follower.on_gone(&mut source.sink, source.now);
    source.read_after(1);

    assert_eq!(source.follower.state(), SourceState::Ended);
    assert_eq!(source.sink.gaps, [GapReason::Unreadable; 2]);
    let last_gap = source.follower.tally().gaps.last().unwrap();
    assert_eq!(last_gap.to, source.now.wall);
}

#[test]
fn a_log_that_can_be_read_again_goes_on_where_it_failed() {
    let mut source = failed_at_its_second_line();
    source.list_and_read(Absence::WatchedOrUnbound);

    assert_eq!(source.sink.lines, ["one", "two"]);
}

#[test]
fn a_new_file_that_cannot_be_read_is_unread_and_then_a_gap() {
    let mut source = container();
    let line = cri_line(1, "one");
    let failing = source.folder.write("0.log", &line).with_failing_reads();
    let absence = Absence::WatchedOrUnbound;
    source
        .follower
        .on_files(vec![failing], absence, &mut source.sink, source.now);
    source.read_after(1);

    let is_draining = false;
    source.follower.measure(is_draining);
    assert_eq!(source.follower.tally().unread, line.len() as u64);

    source.folder.remove("0.log");
    source.read_after(1);
    assert_eq!(source.sink.gaps, [GapReason::Unreadable]);
}
