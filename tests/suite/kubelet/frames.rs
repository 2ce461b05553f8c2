//! What a runtime's frames may hold, and how it cuts lines into them.

use fastrand::Rng;
use serde_json::json;

use super::running;
use crate::rig::logs::Container;
use crate::rig::{Node, REFUNDS, REJECTIONS, noise, refund, refund_with, texts};

/// The two halves of a record, cut through a UTF-8 character.
fn halves(n: u64) -> [Vec<u8>; 2] {
    let line = refund_with(n, r#","msg":"é""#).into_bytes();
    let (first, second) = line.split_at(line.len() - 3);
    [first.to_vec(), second.to_vec()]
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
    let ways_to_end: [fn(&mut Container); 2] = [Container::restart, |pod| pod.delete()];
    for end in ways_to_end {
        let (mut node, mut whole) = running();
        let mut cut = node.container("b");
        whole.frame("stdout P", refund(1));
        cut.frame("stdout P", &halves(2)[0]);
        node.settle();

        end(&mut whole);
        end(&mut cut);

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
    let printed = [
        "2026-12-31T23:59:59Z",
        "2027-01-01T01:59:59.9+02:00",
        "2026-12-31T19:00:00.123456789-05:00",
    ];

    for (n, time) in (0..).zip(printed) {
        pod.write(format!("{time} stdout F {}\n", refund(n)));
    }

    node.expect(0..3, &[]);
    let stored = [
        "2026-12-31T23:59:59Z",
        "2026-12-31T23:59:59.900Z",
        "2027-01-01T00:00:00.123456Z",
    ];
    assert_eq!(texts(&node.store.rows(REFUNDS), "sink_time"), stored);
    let first_day = "tables/shop_refund_v1/sink_day=2026-12-31/";
    assert_eq!(node.store.paths(first_day).len(), 1);
}

#[test]
fn nuls_and_invalid_utf8_in_a_line_cost_no_other() {
    let (mut node, mut pod) = running();
    let mut invalid_utf8 = refund_with(2, r#","outcome":"@""#).into_bytes();
    let placeholder = memchr::memchr(b'@', &invalid_utf8).unwrap();
    invalid_utf8[placeholder] = 0xff;

    pod.print(b"\0\0\xff\xfe binary");
    pod.print(refund_with(1, ",\"msg\":\"\0\""));
    pod.print(invalid_utf8);

    node.expect([2], &[]);
    let row = &node.store.rows(REFUNDS)[0];
    assert_eq!(row["sink_withheld"], json!(["outcome"]));
    assert_eq!(texts(&node.store.rows(REJECTIONS), "reason"), ["malformed"]);
}

#[test]
fn an_overlong_line_is_one_rejection_however_it_is_framed() {
    let (mut node, mut pod) = running();
    let line = refund_with(0, &format!(r#","msg":"{}""#, "x".repeat(9 << 20)));

    pod.print(&line);
    for chunk in line.as_bytes().chunks(16 << 10) {
        pod.frame("stdout P", chunk);
    }
    pod.print("");
    pod.refunds(1..2);

    node.expect([1], &[]);
    let rejections = node.store.rows(REJECTIONS);
    assert_eq!(texts(&rejections, "reason"), ["too_long", "too_long"]);
}

/// Prints one line, which is nearly always noise. `refunds` counts those that are not.
fn print_mostly_noise(pod: &mut Container, refunds: &mut u64, random: &mut Rng) {
    match random.u32(..200) {
        0 => {
            let line = refund(*refunds);
            pod.frame("stdout P", &line[..25]);
            pod.print(&line[25..]);
            *refunds += 1;
        }
        1 => {
            pod.print(refund(*refunds));
            *refunds += 1;
        }
        2 => {
            pod.frame("stderr P", "half");
            pod.frame("stderr F", "and half");
        }
        3 => {
            pod.print("a POST, a \0 and a \\u0061");
        }
        _ => {
            pod.print(noise());
        }
    }
}

#[test]
fn long_stretches_of_noise_are_counted_exactly_on_any_number_of_threads() {
    const LINES: u64 = 12_000;
    for threads in [1, 3] {
        let mut node = Node::new();
        node.config.settings.threads = threads;
        node.config.settings.flush_size = 1 << 10;
        let mut random = Rng::with_seed(1);
        let mut refunds = 0;
        for name in ["a", "b", "c"] {
            let mut pod = node.container(name);
            for _ in 0..LINES {
                print_mostly_noise(&mut pod, &mut refunds, &mut random);
            }
        }

        node.once();

        node.expect(0..refunds, &[]);
        for source in &node.coverage().nodes[0].sources {
            assert_eq!(source.tally.lines, LINES);
        }
    }
}
