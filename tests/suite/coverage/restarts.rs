//! A short restart passes only if the node shows that it hid no log.

use std::io::Write;
use std::time::Duration;

use auditsink::completeness::Tolerance;
use auditsink::coverage::{Coverage, CoverageOptions};
use jiff::Timestamp;
use rustix::process::Signal;

use super::{MINUTE, failing};
use crate::rig::logs::append_to;
use crate::rig::{Node, REFUNDS, Site, refund, refund_with, wait_for_next_file_time};

/// Which tolerance it takes for a period to be covered.
#[derive(Debug, PartialEq)]
enum Covered {
    ByDefault,
    OnRequest,
    Never,
}

fn how_covered(node: &Node) -> Covered {
    let is_covered = |tolerate| {
        let options = CoverageOptions {
            tolerate,
            ..CoverageOptions::default()
        };
        Coverage::of(&node.catalog(), &options).ok
    };

    if is_covered(Tolerance::Default) {
        Covered::ByDefault
    } else if is_covered(Tolerance::UpTo(MINUTE)) {
        Covered::OnRequest
    } else {
        Covered::Never
    }
}

/// Runs an agent after `before`, ends it, and runs another 3 s later, after `meanwhile`. A stop and
/// a kill must both give the expected answer.
#[track_caller]
fn check_restart(before: impl Fn(&mut Node), meanwhile: impl Fn(&mut Node), expected: &Covered) {
    for end_agent in [Node::stop, Node::kill] {
        let mut node = Node::new();
        node.container("a").refunds(0..1);
        node.start();
        before(&mut node);
        node.settle();
        node.reload();
        end_agent(&mut node);
        wait_for_next_file_time();

        meanwhile(&mut node);
        node.seconds_pass(3);
        node.once();
        // A later restart must not judge the same break again.
        node.once();

        assert_eq!(how_covered(&node), *expected);
        let silences = failing(&node.coverage().completeness);
        match expected {
            Covered::ByDefault => assert_eq!(silences, [""; 0]),
            Covered::OnRequest => assert_eq!(silences.len(), 1),
            Covered::Never => assert_eq!(silences, ["node-1: missed_pod"]),
        }
    }
}

fn nothing(_: &mut Node) {}

fn a_job_comes_and_goes(node: &mut Node) {
    let mut job = node.container("job");
    job.refunds(1..2);
    job.delete();
}

/// Makes the folder of a pod that no policy binds, such as a new agent's own.
fn an_unbound_pod_comes(node: &mut Node) {
    std::fs::create_dir(node.config.settings.pod_logs.join("other_b_uid")).unwrap();
}

fn an_unbound_pod_goes(node: &mut Node) {
    std::fs::remove_dir(node.config.settings.pod_logs.join("other_b_uid")).unwrap();
}

#[test]
fn a_restart_in_which_no_pod_came_or_went_is_covered() {
    let prints = |node: &mut Node| node.container("a").refunds(1..2);
    check_restart(nothing, prints, &Covered::ByDefault);
}

#[test]
fn a_restart_that_is_known_to_have_missed_a_pod_is_never_covered() {
    check_restart(nothing, a_job_comes_and_goes, &Covered::Never);
}

#[test]
fn a_restart_in_which_another_pod_may_hide_a_lost_one_is_covered_only_on_request() {
    let then_one_comes = |node: &mut Node| {
        a_job_comes_and_goes(node);
        an_unbound_pod_comes(node);
    };
    check_restart(nothing, then_one_comes, &Covered::OnRequest);

    let then_one_goes = |node: &mut Node| {
        a_job_comes_and_goes(node);
        an_unbound_pod_goes(node);
    };
    check_restart(an_unbound_pod_comes, then_one_goes, &Covered::OnRequest);
}

#[test]
fn a_pod_that_came_just_after_the_last_look_hides_no_other() {
    for (milliseconds, expected) in [(100, Covered::ByDefault), (300, Covered::OnRequest)] {
        let comes = |node: &mut Node| {
            node.clock.advance(Duration::from_millis(milliseconds));
            an_unbound_pod_comes(node);
            node.date_log_root();
        };
        check_restart(nothing, comes, &expected);
    }
}

#[test]
fn a_process_that_stood_by_knows_whether_a_bound_pod_went() {
    check_restart(Node::stand_by, an_unbound_pod_comes, &Covered::ByDefault);

    let hidden_job = |node: &mut Node| {
        a_job_comes_and_goes(node);
        an_unbound_pod_comes(node);
    };
    check_restart(Node::stand_by, hidden_job, &Covered::OnRequest);

    let stands_by_too_late = |node: &mut Node| {
        hidden_job(node);
        node.stand_by();
    };
    check_restart(nothing, stands_by_too_late, &Covered::OnRequest);
}

fn print_to_followed_file(node: &Node, number: u64) {
    writeln!(append_to(&node.followed_file()), "{}", refund(number)).unwrap();
}

#[test]
fn a_followed_file_that_held_nothing_must_not_have_changed() {
    let is_empty = |node: &mut Node| drop(append_to(&node.followed_file()));
    check_restart(is_empty, nothing, &Covered::ByDefault);

    let is_truncated_between_two_lines = |node: &mut Node| {
        print_to_followed_file(node, 1);
        std::fs::write(node.followed_file(), "").unwrap();
        print_to_followed_file(node, 2);
    };
    check_restart(
        is_empty,
        is_truncated_between_two_lines,
        &Covered::OnRequest,
    );

    let comes_and_goes = |node: &mut Node| {
        print_to_followed_file(node, 1);
        std::fs::remove_file(node.followed_file()).unwrap();
    };
    check_restart(nothing, comes_and_goes, &Covered::OnRequest);
}

#[test]
fn a_followed_file_whose_first_lines_were_not_read_must_not_have_changed() {
    let mut node = Node::new();
    drop(append_to(&node.followed_file()));
    node.config.settings.spool_size = 1;
    node.start();
    // The start waits in the outbox, so the agent is paused and only looks.
    print_to_followed_file(&node, 1);
    node.step();
    node.reload();
    node.kill();
    wait_for_next_file_time();

    std::fs::write(node.followed_file(), refund(2) + "\n").unwrap();
    node.once();

    assert!(!node.coverage().ok);
}

#[test]
fn a_truncation_that_has_its_gap_does_not_count_against_the_next_restart() {
    let mut node = Node::new();
    print_to_followed_file(&node, 1);
    node.start();
    node.settle();
    std::fs::write(node.followed_file(), refund(22) + "\n").unwrap();
    node.settle();
    node.stop();

    node.once();

    assert_eq!(failing(&node.coverage().completeness), [""; 0]);
}

#[test]
fn a_rotated_file_that_could_still_grow_must_not_have_gone() {
    let rotated = |node: &Node| node.followed_file().with_added_extension("1");
    let rotates = |node: &mut Node| {
        print_to_followed_file(node, 1);
        node.reload();
        node.settle();
        std::fs::rename(node.followed_file(), rotated(node)).unwrap();
        print_to_followed_file(node, 2);
    };
    check_restart(rotates, nothing, &Covered::ByDefault);

    let grows_and_goes = |node: &mut Node| {
        writeln!(append_to(&rotated(node)), "{}", refund(3)).unwrap();
        std::fs::remove_file(rotated(node)).unwrap();
    };
    check_restart(rotates, grows_and_goes, &Covered::OnRequest);
}

const STANDBY: &str = "run shop.yaml --standby --flush-interval 100ms --listen 127.0.0.1:0";

#[test]
fn a_rollout_through_a_standby_is_covered_and_stores_each_record_once() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(0..1);
    let old = site.spawn(STANDBY);
    site.wait_for_log("following logs");

    let new = site.spawn(STANDBY);
    site.wait_for_log("standing by");
    assert!(site.metrics().contains("auditsink_standing_by 1"));
    assert!(site.get("/readyz").contains("200 OK"));

    // The new process is frozen, so that the root changes long after the old one's last look.
    new.signal(Signal::STOP);
    assert_eq!(old.stop(), Some(0));
    std::thread::sleep(Duration::from_millis(400));
    pod.refunds(1..2);
    site.container("b").refunds(2..3);
    new.signal(Signal::CONT);

    site.wait_for(|| site.rows(REFUNDS).len() >= 3);
    assert!(site.metrics().contains("auditsink_standing_by 0"));
    assert_eq!(new.stop(), Some(0));
    assert_eq!(site.rows(REFUNDS).len(), 3);
    site.run("coverage")
        .exits(0)
        .says("tolerated  restart from");
}

#[test]
fn a_standby_takes_over_under_the_policy_that_is_approved_by_then() {
    let site = Site::new();
    let mut pod = site.container("a");
    let old = site.spawn(STANDBY);
    site.wait_for_log("following logs");
    let new = site.spawn(STANDBY);
    site.wait_for_log("standing by");

    let with_till = "fields:\n  till: {type: int, why: Where it was paid out.}";
    site.edit("schemas/shop.refund.v1.yaml", "fields:", with_till);
    site.approve();
    assert_eq!(old.stop(), Some(0));
    pod.print(refund_with(1, r#","till":7"#));

    site.wait_for(|| !site.rows(REFUNDS).is_empty());
    assert_eq!(new.stop(), Some(0));
    assert_eq!(site.rows(REFUNDS)[0]["till"], 7);
}

#[test]
fn a_standby_that_could_not_run_fails_before_it_is_ready_and_a_signal_ends_any_other() {
    let site = Site::new();
    site.container("a").refunds(0..1);
    let _old = site.spawn(STANDBY);
    site.wait_for_log("following logs");

    for (flag, cause) in [
        ("--signing-key absent.key", "absent.key"),
        ("--archive ftp://audit", "is no archive"),
    ] {
        site.run(&format!("{STANDBY} {flag}")).exits(2).says(cause);
    }

    let waiting = site.spawn(STANDBY);
    site.wait_for_log("standing by");
    assert_eq!(waiting.stop(), Some(0));

    site.edit("schemas/shop.refund.v1.yaml", "purpose: ", "purpose: New. ");
    site.run(STANDBY).exits(2).says("approve");
}

#[test]
fn a_restart_that_may_hide_logs_says_so_in_every_format() {
    let site = Site::new();
    site.container("a").refunds(0..1);
    site.once();
    std::thread::sleep(Duration::from_millis(300));
    site.container("b").refunds(1..2);
    site.once();

    site.run("coverage").exits(1).says("may have come and gone");
    site.run("coverage --format html")
        .exits(1)
        .says("may have come and gone");
    let coverage = site.run("coverage --format json --tolerate 10m").exits(0);
    assert_eq!(coverage.json()["silences"][0]["may_hide_logs"], true);
}

#[test]
fn a_single_run_that_waits_for_its_store_misses_no_pod() {
    // The smaller backlog fills the spool with its last round, and the larger with an earlier one.
    for backlog in [2000, 20_000] {
        let site = Site::new();
        site.container("a").refunds(0..backlog);
        // With a file in its way, the archive takes nothing from the spool.
        site.write("archive", "");
        let run = site.spawn("run shop.yaml --once --spool-size 4KiB");
        site.wait_for_log("archive");
        std::thread::sleep(Duration::from_secs(1));

        let began = Timestamp::now();
        let mut job = site.container("job");
        job.refunds(backlog..backlog + 1);
        std::thread::sleep(Duration::from_millis(300));
        job.delete();
        std::fs::remove_file(site.path("archive")).unwrap();
        assert_eq!(run.wait(), Some(0));
        site.once();

        let is_stored = site.rows(REFUNDS).len() as u64 == backlog + 1;
        let coverage = site.run(&format!("coverage --from {began}"));
        assert!(is_stored || coverage.code == 1, "{}", coverage.output());
    }
}
