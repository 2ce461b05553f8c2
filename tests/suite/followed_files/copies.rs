//! Copies of a followed file, such as backups. A copy's lines are not stored again, and another
//! generation with the same lines is no copy.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{following, print};
use crate::rig::{Node, wait_for_next_file_time};

/// Runs a shell script in a folder. It must succeed.
#[track_caller]
fn shell(folder: &Path, script: &str) {
    let status = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .status()
        .unwrap();
    assert!(status.success(), "{script}");
}

/// An agent that looks at its followed file after each change.
struct WatchedFile {
    node: Node,
    path: PathBuf,
    /// Whether the agent is stopped for each change, or runs on through it.
    stops: bool,
}

impl WatchedFile {
    /// The agent has read refunds 0 to 2.
    fn new(stops: bool) -> Self {
        let (node, path) = following(0..3);
        Self { node, path, stops }
    }

    /// Makes a change, which is given the file's path, and lets the agent read what there is.
    fn change(&mut self, change: impl FnOnce(&Path)) {
        if self.stops {
            self.node.stop();
        }
        wait_for_next_file_time();

        change(&self.path);

        if self.stops {
            self.node.start();
        }
        self.node.settle();
    }

    fn print(&mut self, numbers: Range<u64>) {
        self.change(|path| print(path, numbers));
    }

    /// Runs a script in the file's folder.
    fn shell(&mut self, script: &str) {
        self.change(|path| shell(path.parent().unwrap(), script));
    }
}

#[test]
fn two_generations_with_the_same_lines_are_both_stored() {
    let mut node = Node::new();
    let path = node.followed_file();

    print(&path.with_added_extension("1"), 0..1);
    wait_for_next_file_time();
    print(&path, 0..1);
    node.once();

    node.expect([0, 0], &[]);
}

#[test]
fn copies_of_earlier_states_add_nothing_however_the_file_is_rotated_later() {
    let rotations: [(&str, &[&str]); 4] = [
        ("mv till.log till.log.c", &[]),
        ("mv till.log till.log.c; gzip till.log.*", &[]),
        ("cp till.log till.log.c; : > till.log", &["truncated"]),
        (": > till.log", &["truncated"]),
    ];
    for (rotation, gaps) in rotations {
        for stops in [false, true] {
            let mut file = WatchedFile::new(stops);
            file.shell("cp till.log till.log.a");
            file.print(3..30);
            file.shell("cp till.log till.log.b");
            file.print(30..33);

            file.shell(rotation);
            file.print(33..35);
            file.shell("rm -f till.log.b* till.log.c*");

            file.node.expect(0..35, gaps);
        }
    }
}

#[test]
fn a_truncated_file_goes_on_in_the_later_of_two_copies() {
    let (mut node, path) = following(0..3);
    let folder = path.parent().unwrap();
    wait_for_next_file_time();
    shell(folder, "cp till.log till.log.2");
    node.settle();
    wait_for_next_file_time();

    print(&path, 3..5);
    shell(folder, "cp till.log till.log.1; : > till.log");
    node.settle();
    node.stop();
    node.once();

    node.expect(0..5, &["truncated"; 2]);
}

#[test]
fn a_copy_that_no_agent_saw_beside_its_source_adds_nothing() {
    let mut node = Node::new();
    let path = node.followed_file();
    print(&path, 0..3);
    wait_for_next_file_time();
    std::fs::copy(&path, path.with_added_extension("2")).unwrap();
    wait_for_next_file_time();
    print(&path, 3..5);
    std::fs::rename(&path, path.with_added_extension("1")).unwrap();
    print(&path, 5..6);

    node.once();
    node.once();

    node.expect(0..6, &[]);
}

#[test]
fn a_rotated_file_that_is_unpacked_beside_its_archive_adds_nothing() {
    let ways_to_copy = [
        "gunzip -k till.log.1.gz",
        "zcat till.log.1.gz > till.log.1",
        "cp -p till.log.1.gz till.log.bak.gz",
    ];
    for copy in ways_to_copy {
        for stops in [false, true] {
            let mut file = WatchedFile::new(stops);
            file.shell("mv till.log till.log.1; gzip till.log.1");
            file.print(3..5);

            file.shell(copy);
            file.shell("rm till.log.1.gz");

            file.node.expect(0..5, &[]);
        }
    }
}

#[test]
fn a_folder_that_is_restored_from_a_copy_is_not_read_again_and_leaves_a_gap() {
    for stops in [false, true] {
        let mut file = WatchedFile::new(stops);
        let root = file.node.folder.path().to_owned();
        file.shell("mv till.log till.log.1");
        file.print(3..5);

        file.change(|path| {
            shell(&root, "cp -a till copy; rm -r till; mv copy till");
            print(path, 5..7);
        });

        file.node.expect(0..7, &["replaced"]);
    }
}
