//! Log files that are renamed, compressed, deleted and linked.

use serde_json::json;

use super::running;
use crate::rig::logs::gzip;
use crate::rig::{Node, REFUNDS, REJECTIONS, noise, refund, texts};

#[test]
fn a_backlog_is_read_in_order_through_gzip() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    for start in [0, 10, 20] {
        pod.refunds(start..start + 10);
        pod.rotate();
    }
    pod.refunds(30..40);

    node.once();

    node.expect(0..40, &[]);
    let rows = node.store.rows(REFUNDS);
    assert!(rows.is_sorted_by_key(|row| row["n"].as_u64()));
}

#[test]
fn a_file_and_its_gzip_copy_are_read_once() {
    for keeps_running in [false, true] {
        let mut node = Node::new();
        let mut pod = node.container("a");
        if keeps_running {
            node.start();
        }

        pod.refunds(0..5);
        pod.rotate();
        let plain = pod.compress().unwrap();
        if keeps_running {
            node.settle();
        } else {
            node.once();
        }

        std::fs::remove_file(plain).unwrap();
        pod.refunds(5..8);
        if !keeps_running {
            node.start();
        }

        node.expect(0..8, &[]);
    }
}

#[test]
fn a_file_that_is_renamed_and_compressed_between_two_looks_leaves_no_gap() {
    let (mut node, mut pod) = running();

    for n in 0..3 {
        pod.refunds(n..n + 1);
        pod.rotate();
    }

    node.expect(0..3, &[]);
}

#[test]
fn a_half_read_file_is_finished_from_its_gzip_copy() {
    let (mut node, mut pod) = running();
    pod.refunds(0..5);
    node.stop();

    pod.refunds(5..9);
    pod.rotate();
    pod.refunds(9..12);
    pod.rotate();
    node.start();

    node.expect(0..12, &[]);
}

#[test]
fn the_renamed_file_still_grows() {
    let (mut node, mut pod) = running();
    pod.refunds(0..2);
    pod.rename();
    node.settle();

    pod.refunds(2..4);
    node.settle();
    pod.refunds(4..6);
    pod.reopen();
    pod.refunds(6..8);

    node.expect(0..8, &[]);
}

#[test]
fn a_failed_reopen_renames_the_file_back() {
    let (mut node, mut pod) = running();
    pod.refunds(0..2);
    let renamed = pod.rename();
    node.settle();

    std::fs::rename(renamed, pod.live()).unwrap();
    pod.refunds(2..4);
    node.settle();
    pod.rotate();
    pod.refunds(4..6);

    node.expect(0..6, &[]);
}

#[test]
fn a_file_that_is_rotated_again_after_a_failed_reopen_is_still_one_file() {
    let (mut node, mut pod) = running();
    pod.refunds(0..2);
    let renamed = pod.rename();
    node.stop();

    std::fs::rename(renamed, pod.live()).unwrap();
    for n in 2..4 {
        pod.refunds(n..n + 1);
        pod.rotate();
    }
    node.start();

    node.expect(0..4, &[]);
}

#[test]
fn a_reused_inode_is_a_new_file() {
    let (mut node, mut pod) = running();
    pod.refunds(0..3);
    node.stop();

    // The first file lives on as a copy, and its inode holds the next.
    let copy = pod.live().with_added_extension("20270101-000000.gz");
    std::fs::write(copy, gzip(&std::fs::read(pod.live()).unwrap())).unwrap();
    std::fs::write(pod.live(), "").unwrap();
    pod.refunds(3..9);
    node.start();

    node.expect(0..9, &[]);
}

#[test]
fn a_deleted_pod_is_read_from_its_open_descriptor() {
    let (mut node, mut pod) = running();

    pod.refunds(0..50);
    pod.delete();

    node.expect(0..50, &[]);
}

#[test]
fn a_pod_whose_folders_outlast_its_files_leaves_no_gap() {
    let (mut node, mut pod) = running();
    pod.refunds(0..3);
    node.step();

    std::fs::remove_file(pod.live()).unwrap();
    node.stop();
    node.once();
    pod.delete();
    node.once();

    node.expect(0..3, &[]);
}

/// A frame of Docker's `json-file` driver. `text` ends in a newline unless its line goes on.
fn docker_frame(text: &str, second: u32) -> String {
    let time = format!("2027-01-01T12:00:0{second}Z");
    let frame = json!({"log": text, "stream": "stdout", "time": time});
    format!("{frame}\n")
}

#[test]
fn dockers_files_behind_symlinks_give_the_same_rows() {
    let mut node = Node::new();
    let pod = node.container("a");
    let live = node.folder.path().join("abc-json.log");
    let rotated = live.with_added_extension("1");

    // Refund 1 starts in the rotated file and ends in the live one.
    let split = refund(1) + "\n";
    let older = [
        docker_frame(&(refund(0) + "\n"), 0),
        docker_frame(&split[..20], 1),
    ];
    let newer = [
        docker_frame(&split[20..], 2),
        docker_frame(&(noise() + "\n"), 3),
    ];
    std::fs::write(&rotated, older.concat()).unwrap();
    std::fs::write(&live, newer.concat()).unwrap();
    std::fs::remove_file(pod.live()).unwrap();
    std::os::unix::fs::symlink(&live, pod.live()).unwrap();
    node.start();
    node.settle();

    // After a rotation, refund 2 has an escape in its marker, and refund 3 follows a torn frame.
    std::fs::rename(&rotated, live.with_added_extension("2")).unwrap();
    std::fs::rename(&live, &rotated).unwrap();
    let escaped = refund(2).replace("audit_schema", r"audit\u005fschema") + "\n";
    let whole = docker_frame(&(refund(3) + "\n"), 5);
    let torn = &whole[..20];
    std::fs::write(&live, docker_frame(&escaped, 4) + torn + &whole).unwrap();

    node.expect(0..3, &[]);
    assert_eq!(texts(&node.store.rows(REJECTIONS), "reason"), ["unframed"]);
}
