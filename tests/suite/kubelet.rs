//! What a kubelet and its runtimes do to log files, one behaviour at a time.

use std::time::Duration;

use auditsink::tail::Progress;
use serde_json::json;

use crate::rig::logs::{Container, gzip};
use crate::rig::{Node, REFUNDS, REJECTIONS, noise, numbers, refund, refund_with, texts};

pub fn running() -> (Node, Container) {
    let mut node = Node::new();
    let pod = node.container("a");
    node.start();
    (node, pod)
}

/// The two halves of a record, cut through a UTF-8 character.
fn halves(n: u64) -> [Vec<u8>; 2] {
    let line = refund_with(n, r#","msg":"é""#).into_bytes();
    let (first, second) = line.split_at(line.len() - 3);
    [first.to_vec(), second.to_vec()]
}

#[test]
fn provenance_comes_from_the_runtime() {
    let (mut node, mut pod) = running();
    let first = pod.print(noise());
    let offset = pod.live().metadata().unwrap().len();
    let time = pod.print(refund_with(1, r#","sink_pod":"forged""#));
    node.expect([1], &[]);
    let row = &node.store.rows(REFUNDS)[0];
    let columns = [
        "sink_node",
        "sink_namespace",
        "sink_pod",
        "sink_pod_uid",
        "sink_container",
        "sink_file",
        "sink_offset",
        "sink_unknown_fields",
    ];
    assert_eq!(
        json!(columns.map(|name| &row[name])),
        json!([
            "node-1",
            "shop",
            "a",
            "uid-a",
            "api",
            format!("uid-a/api/0/{first}"),
            offset,
            1
        ])
    );
    assert_eq!(
        row["sink_time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap(),
        time
    );
}

#[test]
fn two_equal_lines_are_two_events() {
    let (mut node, mut pod) = running();
    pod.write(format!("2027-01-01T12:00:00Z stdout F {}\n", refund(1)).repeat(2));
    node.expect([1, 1], &[]);
}

#[test]
fn only_bound_containers_and_streams_are_admitted() {
    let (mut node, mut pod) = running();
    for place in [("other", "a", "api"), ("shop", "a", "sidecar")] {
        Container::new(&node.config.settings.pod_logs, place, node.clock.clone()).print(refund(1));
    }
    pod.frame("stderr F", refund(2));
    pod.print(refund(3));
    node.expect([3], &[]);
    assert_eq!(node.coverage().nodes[0].sources.len(), 1);
}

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
    assert!(
        node.store
            .rows(REFUNDS)
            .iter()
            .map(|row| row["n"].as_u64())
            .is_sorted()
    );
}

#[test]
fn a_file_and_its_gzip_copy_are_read_once() {
    for is_running in [false, true] {
        let mut node = Node::new();
        let mut pod = node.container("a");
        is_running.then(|| node.start());
        pod.refunds(0..5);
        pod.rotate();
        let plain = pod.compress().unwrap();
        if is_running {
            node.settle()
        } else {
            node.once()
        }
        std::fs::remove_file(plain).unwrap();
        pod.refunds(5..8);
        (!is_running).then(|| node.start());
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
    std::fs::write(
        pod.live().with_added_extension("20270101-000000.gz"),
        gzip(&std::fs::read(pod.live()).unwrap()),
    )
    .unwrap();
    std::fs::write(pod.live(), "").unwrap();
    pod.refunds(3..9);
    node.start();
    node.expect(0..9, &[]);
}

#[test]
fn chunks_are_joined_across_stderr_files_and_agent_restarts() {
    let (mut node, mut pod) = running();
    let [first, second] = halves(1);
    pod.frame("stdout P", &first[..9]);
    pod.frame("stderr P", "between");
    node.settle();
    pod.rotate();
    pod.frame("stdout P", &first[9..]);
    node.stop();
    assert_eq!(node.store.rows(REJECTIONS).len(), 0);
    pod.frame("stderr F", "them");
    pod.rotate();
    pod.frame("stdout F", second);
    node.start();
    node.expect([1], &[]);
    assert_eq!(node.store.rows(REFUNDS)[0]["sink_offset"], 0);
}

#[test]
fn one_streams_unfinished_line_does_not_repeat_the_others() {
    let (mut node, mut pod) = running();
    pod.frame("stderr P", "never finished");
    pod.refunds(0..3);
    node.settle();
    node.kill();
    pod.refunds(3..5);
    node.start();
    node.expect(0..5, &[]);
}

#[test]
fn a_last_chunk_is_judged_once_its_container_has_ended() {
    for end in [Container::restart, |pod: &mut Container| pod.delete()] {
        let (mut node, mut pod) = running();
        let mut other = node.container("b");
        pod.frame("stdout P", refund(1));
        other.frame("stdout P", &halves(2)[0]);
        node.settle();
        [&mut pod, &mut other].into_iter().for_each(end);
        node.expect([1], &[]);
        assert_eq!(texts(&node.store.rows(REJECTIONS), "reason"), ["malformed"]);
    }
}

#[test]
fn a_frame_that_is_half_written_waits_for_its_end() {
    let (mut node, mut pod) = running();
    let frame = format!("2027-01-01T12:00:00.5Z stdout F {}\n", refund(1));
    for part in frame.as_bytes().chunks(13) {
        pod.write(part);
        node.settle();
    }
    node.expect([1], &[]);
}

#[test]
fn times_have_any_fraction_and_offset_and_pick_the_day() {
    let (mut node, mut pod) = running();
    for (n, time) in (0..).zip([
        "2026-12-31T23:59:59Z",
        "2027-01-01T01:59:59.9+02:00",
        "2026-12-31T19:00:00.123456789-05:00",
    ]) {
        pod.write(format!("{time} stdout F {}\n", refund(n)));
    }
    node.expect(0..3, &[]);
    assert_eq!(
        texts(&node.store.rows(REFUNDS), "sink_time"),
        [
            "2026-12-31T23:59:59Z",
            "2026-12-31T23:59:59.900Z",
            "2027-01-01T00:00:00.123456Z"
        ]
    );
    assert_eq!(
        node.store
            .paths("tables/shop_refund_v1/sink_day=2026-12-31/")
            .len(),
        1
    );
}

#[test]
fn nuls_and_invalid_utf8_in_a_line_cost_no_other() {
    let (mut node, mut pod) = running();
    pod.print(b"\0\0\xff\xfe binary");
    pod.print(refund_with(1, ",\"msg\":\"\0\""));
    pod.print(
        refund_with(2, r#","outcome":"@""#)
            .bytes()
            .map(|byte| if byte == b'@' { 0xff } else { byte })
            .collect::<Vec<_>>(),
    );
    node.expect([2], &[]);
    assert_eq!(
        node.store.rows(REFUNDS)[0]["sink_withheld"],
        json!(["outcome"])
    );
    assert_eq!(texts(&node.store.rows(REJECTIONS), "reason"), ["malformed"]);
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

#[test]
fn dockers_files_behind_symlinks_give_the_same_rows() {
    let mut node = Node::new();
    let (pod, target) = (node.container("a"), node.folder.path().join("abc-json.log"));
    let frame = |text: &str, second: u32| {
        format!(
            "{}\n",
            json!({"log": text, "stream": "stdout", "time": format!("2027-01-01T12:00:0{second}Z")})
        )
    };
    let line = refund(1) + "\n";
    std::fs::write(
        target.with_added_extension("1"),
        frame(&(refund(0) + "\n"), 0) + &frame(&line[..20], 1),
    )
    .unwrap();
    std::fs::write(
        &target,
        frame(&line[20..], 2) + &frame(&(noise() + "\n"), 3),
    )
    .unwrap();
    std::fs::remove_file(pod.live()).unwrap();
    std::os::unix::fs::symlink(&target, pod.live()).unwrap();
    node.start();
    node.settle();
    std::fs::rename(
        target.with_added_extension("1"),
        target.with_added_extension("2"),
    )
    .unwrap();
    std::fs::rename(&target, target.with_added_extension("1")).unwrap();
    let (escaped, whole) = (
        refund(2).replace("audit_schema", r"audit\u005fschema") + "\n",
        frame(&(refund(3) + "\n"), 5),
    );
    std::fs::write(&target, frame(&escaped, 4) + &whole[..20] + &whole).unwrap();
    node.expect(0..3, &[]);
    assert_eq!(texts(&node.store.rows(REJECTIONS), "reason"), ["unframed"]);
}

#[test]
fn long_stretches_of_noise_are_counted_exactly_on_any_number_of_threads() {
    for threads in [1, 3] {
        let (mut node, mut random, mut n) = (Node::new(), fastrand::Rng::with_seed(1), 0);
        (
            node.config.settings.threads,
            node.config.settings.flush_size,
        ) = (threads, 1 << 10);
        for name in ["a", "b", "c"] {
            let mut pod = node.container(name);
            for _ in 0..12_000 {
                match random.u32(..200) {
                    0 => {
                        pod.frame("stdout P", &refund(n)[..25]);
                        pod.print(&refund(n)[25..]);
                        n += 1;
                    }
                    1 => {
                        pod.print(refund(n));
                        n += 1;
                    }
                    2 => {
                        _ = (
                            pod.frame("stderr P", "half"),
                            pod.frame("stderr F", "and half"),
                        )
                    }
                    3 => _ = pod.print("a POST, a \0 and a \\u0061"),
                    _ => _ = pod.print(noise()),
                }
            }
        }
        node.once();
        node.expect(0..n, &[]);
        assert!(
            node.coverage().nodes[0]
                .sources
                .iter()
                .all(|source| source.tally.lines == 12_000)
        );
    }
}

#[test]
fn a_huge_log_starves_no_other() {
    let (mut node, mut huge) = running();
    huge.write(format!("2027-01-01T12:00:00Z stdout F {}\n", "x".repeat(1000)).repeat(80_000));
    node.container("z").refunds(0..1);
    node.clock.advance(Duration::from_secs(60));
    assert_eq!([node.step(), node.step()], [Progress::Behind; 2]);
    while node.try_upload().unwrap() {}
    assert_eq!(numbers(&node.store.rows(REFUNDS), "n"), [0]);
}

#[test]
fn an_overlong_line_is_one_rejection_however_it_is_framed() {
    let (mut node, mut pod) = running();
    let line = refund_with(0, &format!(r#","msg":"{}""#, "x".repeat(3 << 20)));
    pod.print(&line);
    line.as_bytes()
        .chunks(16 << 10)
        .for_each(|chunk| _ = pod.frame("stdout P", chunk));
    pod.print("");
    pod.refunds(1..2);
    node.expect([1], &[]);
    assert_eq!(
        texts(&node.store.rows(REJECTIONS), "reason"),
        ["too_long", "too_long"]
    );
}

#[test]
fn a_full_spool_pauses_reading_and_drops_nothing() {
    let mut node = Node::new();
    node.config.settings.spool_size = 1 << 10;
    let mut pod = node.container("a");
    node.start();
    for n in 0..5 {
        pod.refunds(n..n + 1);
        node.step();
    }
    assert!(node.is_paused());
    node.expect(0..5, &[]);
    let silences = node.coverage().completeness.silences;
    assert!(
        silences
            .iter()
            .any(|silence| silence.reason.to_string() == "spool_full")
    );
}

#[test]
fn a_caught_up_agent_commits_rows_in_the_step_that_reads_them() {
    let (mut node, mut pod) = running();
    pod.refunds(0..3);
    node.step();
    node.kill();
    pod.delete();
    node.start();
    node.expect(0..3, &["deleted_unread"]);
}

#[test]
fn a_changed_policy_takes_effect_between_two_lines() {
    let (mut node, mut pod) = running();
    pod.refunds(0..2);
    node.settle();
    node.config.approved.policy.retention_days = 120;
    node.reload();
    pod.refunds(2..3);
    node.expect(0..3, &[]);
    let digest = node.config.approved.policy.digest().to_string();
    assert_eq!(
        node.store
            .rows(REFUNDS)
            .iter()
            .map(|row| row["sink_policy"] == digest)
            .collect::<Vec<_>>(),
        [false, false, true]
    );
}
