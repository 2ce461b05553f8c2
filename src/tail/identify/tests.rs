//! Whether each line is read once, and each loss is a gap, as files change between listings.

use super::Absence;
use crate::provenance::GapReason;
use crate::tail::testing::{AGENT_WAS_DOWN, LogFolder, TestSource, cri_line};

/// A container whose one line, "one", was read before the agent stopped.
fn container_after_restart() -> TestSource {
    let mut source = TestSource::new(LogFolder::container());
    source.folder.write("0.log", &cri_line(1, "one"));
    source.list_and_read(Absence::WatchedOrUnbound);
    source.restart();
    source
}

/// A followed file whose one line, "one", has been read.
fn followed_file() -> TestSource {
    let mut source = TestSource::new(LogFolder::followed());
    source.folder.write("audit.log", "one\n");
    source.list_and_read(Absence::WatchedOrUnbound);
    source
}

#[test]
fn a_log_that_was_rotated_and_compressed_unseen_goes_on_where_it_stopped() {
    let mut source = container_after_restart();
    let rotated = cri_line(1, "one") + &cri_line(2, "two");
    source.folder.write("0.log.20260101-000003.gz", &rotated);
    source.folder.remove("0.log");
    source.folder.write("0.log", &cri_line(3, "three"));

    source.list_and_read(AGENT_WAS_DOWN);
    assert_eq!(source.sink.lines, ["one", "two", "three"]);
    assert_eq!(source.sink.gaps, []);
}

#[test]
fn a_reused_inode_is_a_new_log_and_the_old_one_is_a_gap() {
    let mut source = container_after_restart();
    source.folder.write("0.log", &cri_line(2, "two"));

    source.list_and_read(AGENT_WAS_DOWN);
    assert_eq!(source.sink.lines, ["one", "two"]);
    assert_eq!(source.sink.gaps, [GapReason::DeletedUnread]);
}

#[test]
fn a_skipped_restart_count_is_a_gap() {
    let mut source = container_after_restart();
    source.folder.write("2.log", &cri_line(3, "three"));

    source.list_and_read(AGENT_WAS_DOWN);
    assert_eq!(source.sink.lines, ["one", "three"]);
    assert_eq!(source.sink.gaps, [GapReason::DeletedUnread]);
}

#[test]
fn a_full_set_of_unknown_files_is_a_gap_only_after_an_absence() {
    for (absence, gaps) in [
        (Absence::WatchedOrUnbound, &[][..]),
        (AGENT_WAS_DOWN, &[GapReason::RotatedAway]),
    ] {
        let mut source = TestSource::new(LogFolder::container());
        for second in 1..=3 {
            let name = format!("0.log.20260101-00000{second}");
            source.folder.write(&name, &cri_line(second, "line"));
        }

        source.list_and_read(absence);
        assert_eq!(source.sink.lines.len(), 3);
        assert_eq!(source.sink.gaps, gaps);
    }
}

#[test]
fn a_truncated_log_goes_on_in_its_copy() {
    let mut source = followed_file();
    source.folder.write("audit.log.1", "one\ntwo\n");
    source.folder.write("audit.log", "three\n");

    source.list_and_read(Absence::WatchedOrUnbound);
    assert_eq!(source.sink.lines, ["one", "two", "three"]);
    assert_eq!(source.sink.gaps, [GapReason::Truncated]);
}

#[test]
fn a_new_generation_with_the_same_line_is_read_again() {
    let mut source = followed_file();
    source.folder.rename("audit.log", "audit.log.1");
    source.folder.write("audit.log", "one\n");

    source.list_and_read(Absence::WatchedOrUnbound);
    assert_eq!(source.sink.lines, ["one", "one"]);
    assert_eq!(source.sink.gaps, []);
}

#[test]
fn a_replaced_file_is_not_read_again_and_a_gap_says_so() {
    let mut source = followed_file();
    source.folder.write("audit.log.new", "one\ntwo\n");
    source.folder.rename("audit.log.new", "audit.log");

    source.list_and_read(Absence::WatchedOrUnbound);
    assert_eq!(source.sink.lines, ["one", "two"]);
    assert_eq!(source.sink.gaps, [GapReason::Replaced]);
}
