//! Each way in which a container's records can be lost leaves a gap.

use crate::kubelet::running;
use crate::rig::logs::{Container, gzip};
use crate::rig::{Node, REFUNDS, noise};

#[test]
fn a_run_of_nuls_where_a_line_should_start_is_one_gap() {
    let (mut node, mut pod) = running();

    pod.refunds(0..1);
    pod.write(vec![0; 300_000]);
    pod.refunds(1..2);

    node.expect(0..2, &["nul_run"]);
}

#[test]
fn a_pod_that_goes_unseen_is_a_gap() {
    let (mut node, _pod) = running();

    let mut brief = node.container("brief");
    brief.refunds(0..1);
    brief.delete();

    node.expect([], &["deleted_unread"]);
}

#[test]
fn a_file_that_comes_and_goes_between_two_looks_is_a_gap() {
    let (mut node, mut pod) = running();
    pod.refunds(0..1);
    pod.rename();
    node.settle();

    // One file follows a rotation, and goes with its pod.
    pod.reopen();
    pod.refunds(1..2);
    pod.delete();

    // The other is a new container's first, and goes after a restart.
    let mut restarted = node.container("b");
    restarted.refunds(2..3);
    let first = restarted.live();
    restarted.restart();
    std::fs::remove_file(first).unwrap();

    node.expect(0..1, &["deleted_unread"; 2]);
}

#[test]
fn a_pod_or_file_deleted_while_the_agent_is_down_is_a_gap() {
    let deletions: [fn(&mut Container); 3] = [
        |pod| {
            pod.rotate();
            std::fs::remove_file(&pod.rotated()[0]).unwrap();
        },
        |pod| pod.delete(),
        |pod| std::fs::remove_file(pod.live()).unwrap(),
    ];
    for delete in deletions {
        let (mut node, mut pod) = running();
        pod.refunds(0..2);
        node.stop();

        pod.refunds(2..4);
        delete(&mut pod);
        node.start();

        node.expect(0..2, &["deleted_unread"]);
    }
}

#[test]
fn a_file_that_was_empty_at_the_stop_and_is_gone_at_the_start_is_a_gap() {
    let (mut node, mut pod) = running();
    node.stop();

    pod.refunds(0..1);
    let first = pod.live();
    pod.restart();
    std::fs::remove_file(first).unwrap();
    node.start();

    node.expect([], &["deleted_unread"]);
}

#[test]
fn a_cut_gzip_file_is_a_gap_and_the_rest_is_read() {
    let mut node = Node::new();
    let mut pod = node.container("a");
    let frame = format!("2027-01-01T11:00:00Z stdout F {}\n", noise());
    let whole = gzip(frame.repeat(5000).as_bytes());
    let rotated = pod.live().with_added_extension("20270101-000000.gz");
    std::fs::write(rotated, &whole[..whole.len() / 2]).unwrap();
    pod.refunds(0..2);

    node.once();
    node.once();

    node.expect(0..2, &["unreadable"]);
}

#[test]
fn deleted_files_beyond_the_cap_are_abandoned_as_a_gap() {
    let mut node = Node::new();
    node.config.settings.max_deleted = 1 << 10;
    let mut pod = node.container("a");
    node.start();

    let frame = format!("2027-01-01T12:00:00Z stdout F {}\n", "x".repeat(1000));
    pod.write(frame.repeat(40_000));
    pod.refunds(0..1);
    pod.delete();
    node.seconds_pass(1);

    node.expect([], &["abandoned"]);
}

/// Makes a pod that prints a refund and loses its log, and whose own folder stays.
fn pod_without_its_log(node: &Node, keeps_container_folder: bool) -> Container {
    let mut brief = node.container("brief");
    brief.refunds(0..1);
    std::fs::remove_file(brief.live()).unwrap();
    if !keeps_container_folder {
        std::fs::remove_dir(&brief.folder).unwrap();
    }
    brief
}

#[test]
fn a_log_that_was_deleted_before_it_was_opened_is_a_gap_while_its_folders_linger() {
    for keeps_container_folder in [true, false] {
        let (mut node, _pod) = running();

        let brief = pod_without_its_log(&node, keeps_container_folder);
        node.settle();
        brief.delete();

        node.expect([], &["deleted_unread"]);
    }
}

#[test]
fn a_log_that_came_and_went_while_no_agent_ran_is_a_gap_while_its_folders_linger() {
    for keeps_container_folder in [true, false] {
        let (mut node, _pod) = running();
        node.stop();

        let brief = pod_without_its_log(&node, keeps_container_folder);
        node.once();

        assert!(!node.coverage().ok);

        brief.delete();
        node.start();

        node.expect([], &["deleted_unread"]);
    }
}

#[test]
fn a_pod_that_is_slow_to_start_or_never_does_is_no_gap() {
    let (mut node, _pod) = running();
    let slow = node.config.settings.pod_logs.join("shop_slow_uid-slow");
    let never = node.config.settings.pod_logs.join("shop_never_uid-never");

    std::fs::create_dir(&slow).unwrap();
    std::fs::create_dir(&never).unwrap();
    node.settle();
    std::fs::create_dir(slow.join("api")).unwrap();
    node.settle();
    node.container("slow").refunds(0..1);
    node.run_for(100);
    std::fs::remove_dir(&never).unwrap();

    node.expect(0..1, &[]);
    assert!(node.coverage().ok);
}

#[test]
fn the_lingering_folders_of_a_pod_that_was_read_are_no_gap_after_a_restart() {
    let (mut node, mut pod) = running();
    pod.refunds(0..1);
    std::fs::remove_file(pod.live()).unwrap();
    node.settle();
    node.stop();

    node.once();
    std::fs::remove_dir(&pod.folder).unwrap();
    node.start();
    pod.delete();

    node.expect(0..1, &[]);
}

#[test]
fn a_rotation_that_may_have_deleted_a_file_unseen_is_a_gap() {
    // The agent is told that the kubelet keeps five files. With three rotated ones, the kubelet may
    // be in the middle of a rotation.
    let cases: [(u64, &[&str]); 4] = [
        (2, &[]),
        (3, &["rotated_away"]),
        (4, &["rotated_away"]),
        (9, &["rotated_away"]),
    ];
    for (rotations, gaps) in cases {
        let mut node = Node::new();
        node.once();

        let mut pod = node.container("a");
        for n in 0..rotations {
            pod.refunds(n..n + 1);
            pod.rotate();
        }
        node.once();

        node.expect(0..rotations, gaps);
    }
}

#[test]
fn a_link_that_leads_nowhere_is_never_covered() {
    let (mut node, _pod) = running();
    let pod_folder = node.config.settings.pod_logs.join("shop_b_uid-b");
    std::fs::create_dir_all(pod_folder.join("api")).unwrap();

    std::os::unix::fs::symlink("/not/mounted/b-json.log", pod_folder.join("api/0.log")).unwrap();
    node.run_for(200);

    let completeness = node.coverage().completeness;
    let silence = completeness.failing_silences().next().unwrap();
    assert_eq!(silence.reason.to_string(), "unreadable_source");

    std::fs::remove_dir_all(pod_folder).unwrap();

    node.expect([], &["deleted_unread"]);
}

#[test]
fn rows_are_sealed_within_seconds_of_their_containers_end() {
    for is_deleted in [false, true] {
        let (mut node, mut pod) = running();
        pod.refunds(0..1);
        pod.rotate();
        node.run_for(5);
        assert_eq!(node.store.rows(REFUNDS).len(), 0);

        if is_deleted {
            pod.delete();
        } else {
            drop(pod);
        }
        node.run_for(3);

        assert_eq!(node.store.rows(REFUNDS).len(), 1);
    }
}
