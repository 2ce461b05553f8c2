//! A `files:` source: plain JSON Lines that something else rotates.

mod copies;
mod rotation;

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::rig::logs::append_to;
use crate::rig::{Node, refund};

/// Appends these refunds to a file in one write. With none, it only creates the file.
fn print(path: &Path, numbers: Range<u64>) {
    let lines: String = numbers.map(|n| refund(n) + "\n").collect();
    append_to(path).write_all(lines.as_bytes()).unwrap();
}

/// A running agent that has read these refunds from its followed file, and that file's path.
fn following(numbers: Range<u64>) -> (Node, PathBuf) {
    let mut node = Node::new();
    let path = node.followed_file();
    node.start();
    print(&path, numbers);
    node.settle();
    (node, path)
}

#[test]
fn a_path_that_does_not_exist_is_idle() {
    let mut node = Node::new();

    node.once();
    node.once();

    node.expect([], &[]);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_rows() {
    let (mut node, path) = following(0..0);

    let text = format!("\u{feff}{}\r\n\r\n{}\r\n", refund(0), refund(1));
    std::fs::write(path, text).unwrap();

    node.expect(0..2, &[]);
}

#[test]
fn a_file_that_was_unbound_or_unmounted_for_a_while_is_not_read_again() {
    let (mut node, path) = following(0..3);
    node.stop();

    // For six days the policy does not bind it.
    let bound = node.config.clone();
    node.config.approved.policy.sources.remove(1);
    node.config.settings.files.clear();
    for _ in 0..3 {
        node.days_pass(2);
        node.once();
    }
    node.config = bound;
    print(&path, 3..4);
    node.once();

    node.expect(0..4, &[]);

    // For one run it is not there.
    let elsewhere = node.folder.path().join("elsewhere");
    std::fs::rename(&path, &elsewhere).unwrap();
    node.once();
    std::fs::rename(&elsewhere, &path).unwrap();
    print(&path, 4..5);
    node.once();

    node.expect(0..5, &["deleted_unread"]);
}

#[test]
fn a_last_line_that_lacks_only_its_newline_is_read_once_and_half_a_line_waits() {
    let mut node = Node::new();
    let mut file = append_to(&node.followed_file());
    let mut pod = node.container("a");

    write!(file, "{}", refund(0)).unwrap();
    pod.write(format!("{} stdout F {}", node.now(), refund(1)));
    node.once();

    node.expect(0..2, &[]);

    // The half ends in a brace, as a whole record would.
    let line = refund(2);
    let (start, rest) = line.split_at(line.find("},").unwrap() + 1);
    write!(file, "\n{start}").unwrap();
    pod.write("\n");
    node.once();

    node.expect(0..2, &[]);

    writeln!(file, "{rest}").unwrap();
    node.once();

    node.expect(0..3, &[]);
    assert!(node.coverage().ok);
}
