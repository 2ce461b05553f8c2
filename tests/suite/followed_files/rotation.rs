//! A followed file that is renamed, compressed or truncated, by hand or by logrotate.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::{following, print};
use crate::rig::logrotate::{Directives, FollowedFile};
use crate::rig::logs::{append_to, gzip};
use crate::rig::{GAPS, Node, REFUNDS, Site, numbers, refund, wait_for_next_file_time};

#[test]
fn a_file_that_was_rotated_and_deleted_between_two_looks_is_read_to_its_end() {
    let (mut node, path) = following(0..1);

    for n in 1..3 {
        print(&path, n..n + 1);
        std::fs::rename(&path, path.with_added_extension("1")).unwrap();
    }
    print(&path, 3..3);
    node.settle();
    node.kill();
    node.once();

    // Nothing shows how many generations lay between the two, but none of what was opened is
    // unread.
    node.expect(0..3, &["rotated_away"]);
}

#[test]
fn generations_that_start_with_the_same_long_banner_are_told_apart() {
    for directives in Directives::all(2) {
        for stops in [false, true] {
            let mut node = Node::new();
            let mut file = FollowedFile::new(&node.followed_file(), directives);
            node.start();

            for generation in [0..2, 2..5, 5..9, 9..14] {
                if generation.start > 0 {
                    file.rotate();
                }
                file.print(&"#".repeat(1100));
                for n in generation {
                    file.print(&refund(n));
                }

                if !node.is_running() {
                    node.start();
                }
                node.settle();
                if stops {
                    node.stop();
                }
                wait_for_next_file_time();
            }

            let truncations = if directives.copytruncate { 3 } else { 0 };
            node.expect(0..14, &vec!["truncated"; truncations]);
        }
    }
}

#[test]
fn an_empty_file_that_is_rotated_out_of_sight_while_no_agent_runs_is_a_gap() {
    let (mut node, path) = following(0..0);
    node.stop();

    print(&path, 0..3);
    std::fs::rename(&path, path.with_file_name("elsewhere")).unwrap();
    print(&path, 3..4);
    node.once();

    node.expect([3], &["deleted_unread"]);
}

#[test]
fn a_file_that_comes_and_goes_between_two_looks_is_a_gap() {
    let (mut node, path) = following(0..1);
    std::fs::rename(&path, path.with_added_extension("1")).unwrap();
    node.settle();

    print(&path, 1..2);
    std::fs::remove_file(&path).unwrap();

    node.expect(0..1, &["deleted_unread"]);
}

#[test]
fn a_file_is_followed_through_rename_and_gzip_once_only() {
    for stops in [false, true] {
        let (mut node, path) = following(0..3);
        if stops {
            node.stop();
        }

        let renamed = path.with_added_extension("1");
        std::fs::rename(&path, &renamed).unwrap();
        print(&renamed, 3..5);
        print(&path, 5..7);
        if stops {
            node.once();
        } else {
            node.settle();
        }

        let compressed = gzip(&std::fs::read(&renamed).unwrap());
        std::fs::write(path.with_added_extension("2.gz"), compressed).unwrap();
        std::fs::remove_file(renamed).unwrap();
        if stops {
            node.start();
        }

        node.expect(0..7, &[]);
    }
}

#[test]
fn truncation_is_a_gap_and_a_new_generation() {
    for stops in [false, true] {
        let (mut node, path) = following(0..3);
        if stops {
            node.stop();
        }

        std::fs::write(&path, "").unwrap();
        print(&path, 3..9);
        if stops {
            node.start();
        }

        node.expect(0..9, &["truncated"]);
    }
}

#[test]
fn a_file_that_is_truncated_and_grows_to_the_same_size_is_read_again() {
    let (mut node, path) = following(1..2);

    std::fs::write(&path, refund(2) + "\n").unwrap();
    node.settle();
    node.stop();

    assert_eq!(node.stored_refunds(), [1, 2]);
}

#[test]
fn an_empty_file_that_was_written_and_truncated_unseen_is_a_gap() {
    let (mut node, path) = following(0..0);
    node.stop();
    wait_for_next_file_time();

    print(&path, 0..3);
    std::fs::write(&path, "").unwrap();
    node.once();
    node.once();

    node.expect([], &["truncated"]);
}

#[test]
fn a_writer_that_keeps_its_offset_through_truncations_has_each_line_stored_once() {
    let mut node = Node::new();
    let path = node.followed_file();
    append_to(&path);
    // This writer does not append, so after a truncation the file starts with NULs.
    let mut writer = std::fs::File::create(&path).unwrap();
    node.start();

    for round in 0..4 {
        for n in round * 20..round * 20 + 20 {
            writeln!(writer, "{}", refund(n)).unwrap();
        }
        node.settle();
        std::fs::copy(&path, path.with_added_extension(round.to_string())).unwrap();
        writer.set_len(0).unwrap();
    }
    node.settle();
    node.stop();

    assert_eq!(node.stored_refunds(), Vec::from_iter(0..80));
}

/// When the agent looks at the file during each rotation.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Looks {
    BeforeEveryStep,
    BeforeStep(usize),
    Never,
}

/// Prints 24 refunds over three rotations. If it `restarts`, the agent does so at each look.
fn rotate_three_times(directives: Directives, looks: Looks, restarts: bool) -> Node {
    let mut node = Node::new();
    let mut file = FollowedFile::new(&node.followed_file(), directives);
    node.start();

    // One generation is long enough for a fingerprint of full length, and the others are not.
    for generation in [0..2, 2..22, 22..24] {
        for n in generation {
            file.print(&refund(n));
        }
        for (place, step) in file.rotation().iter().enumerate() {
            if looks == Looks::BeforeEveryStep || looks == Looks::BeforeStep(place) {
                node.settle();
                if restarts {
                    node.stop();
                    node.start();
                }
            }
            file.take(step);
        }
    }

    node.settle();
    node.stop();
    node
}

#[test]
fn every_way_to_rotate_stores_each_line_once_wherever_the_agent_looks() {
    for directives in Directives::all(3) {
        let steps = FollowedFile::new(&Node::new().followed_file(), directives).rotation();
        let mut ways_to_look = vec![Looks::BeforeEveryStep, Looks::Never];
        ways_to_look.extend((0..steps.len()).map(Looks::BeforeStep));

        for looks in ways_to_look {
            for restarts in [false, true] {
                let node = rotate_three_times(directives, looks, restarts);

                let case = format!("{directives:?}, {looks:?}, restarts: {restarts}");
                assert_eq!(node.stored_refunds(), Vec::from_iter(0..24), "{case}");
                if looks == Looks::BeforeEveryStep {
                    // Lines can fall between a copy and a truncation, and nothing on the node
                    // shows that none did.
                    let has_gaps = !node.store.rows(GAPS).is_empty();
                    assert_eq!(has_gaps, directives.copytruncate, "{case}");
                }
            }
        }
    }
}

/// Gives the site a `rotate.conf` with these directives for its followed file.
fn configure_logrotate(site: &Site, directives: &str) {
    let path = site.path("till/till.log");
    let conf = format!("\"{}\" {{\n{directives}\n}}\n", path.display());
    site.write("rotate.conf", conf);
}

/// Has the real logrotate rotate the site's followed file.
fn run_logrotate(site: &Site) {
    let status = Command::new("logrotate")
        .args(["--force", "--state", "rotate.state", "rotate.conf"])
        .current_dir(site.path(""))
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .status()
        .expect("logrotate is installed");
    assert!(status.success());
}

/// Rotates six times under the real binary, which is in turn caught up, frozen, and still reading.
fn check_copytruncate_under_a_running_agent(more_directives: &str) {
    let site = Site::new();
    let path = site.path("till/till.log");
    configure_logrotate(&site, &format!("rotate 9\ncopytruncate\n{more_directives}"));
    print(&path, 0..0);
    let agent = site.spawn("run shop.yaml --flush-interval 100ms");
    site.wait_for_log("following logs");

    for round in 0..6 {
        let printed = round * 50 + 50;
        print(&path, round * 50..printed);
        match round % 3 {
            0 => site.wait_for(|| site.rows(REFUNDS).len() as u64 >= printed),
            1 => agent.signal(Signal::STOP),
            _ => {}
        }
        run_logrotate(&site);
        agent.signal(Signal::CONT);
    }
    print(&path, 300..301);

    assert_eq!(agent.stop(), Some(0));
    let stored = numbers(&site.rows(REFUNDS), "n");
    assert_eq!(stored, Vec::from_iter(0..301), "{more_directives}");
}

#[test]
fn the_real_logrotate_leaves_each_line_once_under_a_running_agent() {
    std::thread::scope(|scope| {
        for directives in ["", "compress", "delaycompress", "compress\ndelaycompress"] {
            scope.spawn(move || check_copytruncate_under_a_running_agent(directives));
        }
    });
}

#[test]
fn files_that_are_rotated_into_another_folder_are_followed_there() {
    for (method, gaps) in [("create", 0), ("copytruncate", 2)] {
        // logrotate takes no space in an `olddir`, and the site's path has one.
        let elsewhere = tempfile::TempDir::new().unwrap();
        for old in ["old", elsewhere.path().to_str().unwrap()] {
            let site = Site::new();
            let path = site.path("till/till.log");
            let source = format!("till/till.log, rotated: ['{old}/till.log.*']");
            site.edit("shop.yaml", "till/till.log", &source);
            site.approve();
            let directives =
                format!("rotate 9\ncompress\ndelaycompress\nolddir {old}\ncreateolddir\n{method}");
            configure_logrotate(&site, &directives);
            print(&path, 0..0);
            site.once();

            for generation in [0..3, 3..6] {
                print(&path, generation);
                run_logrotate(&site);
                site.once();
            }

            let stored = numbers(&site.rows(REFUNDS), "n");
            assert_eq!(stored, Vec::from_iter(0..6), "{method}");
            assert_eq!(site.rows(GAPS).len(), gaps, "{method}");
        }
    }
}
