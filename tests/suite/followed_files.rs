//! A `files:` source: plain JSON Lines that something else rotates.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::rig::logs::{append_to, gzip};
use crate::rig::{Node, refund};

fn print(path: &Path, numbers: std::ops::Range<u64>) {
    append_to(path).write_all(numbers.map(|n| refund(n) + "\n").collect::<String>().as_bytes()).unwrap();
}

fn following(numbers: std::ops::Range<u64>) -> (Node, PathBuf) {
    let mut node = Node::new();
    let path = node.folder.path().join("till/till.log");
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
fn a_file_is_followed_through_rename_and_gzip_once_only() {
    for stops in [false, true] {
        let (mut node, path) = following(0..3);
        stops.then(|| node.stop());
        let renamed = path.with_added_extension("1");
        std::fs::rename(&path, &renamed).unwrap();
        print(&renamed, 3..5);
        print(&path, 5..7);
        if stops {
            node.once()
        } else {
            node.settle()
        }
        std::fs::write(path.with_added_extension("2.gz"), gzip(&std::fs::read(&renamed).unwrap())).unwrap();
        std::fs::remove_file(renamed).unwrap();
        stops.then(|| node.start());
        node.expect(0..7, &[]);
    }
}

#[test]
fn truncation_is_a_gap_and_a_new_generation() {
    for stops in [false, true] {
        let (mut node, path) = following(0..3);
        stops.then(|| node.stop());
        std::fs::write(&path, "").unwrap();
        print(&path, 3..9);
        stops.then(|| node.start());
        node.expect(0..9, &["truncated"]);
    }
}

#[test]
fn a_file_saved_on_windows_gives_the_same_rows() {
    let (mut node, path) = following(0..0);
    std::fs::write(path, format!("\u{feff}{}\r\n\r\n{}\r\n", refund(0), refund(1))).unwrap();
    node.expect(0..2, &[]);
}
