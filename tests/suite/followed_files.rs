//! A `files:` source: plain JSON Lines that something else rotates.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::rig::logrotate::{FollowedFile, Options};
use crate::rig::logs::{append_to, gzip};
use crate::rig::{GAPS, Node, REFUNDS, Site, numbers, refund};

fn print(path: &Path, numbers: std::ops::Range<u64>) {
    append_to(path)
        .write_all(
            numbers
                .map(|n| refund(n) + "\n")
                .collect::<String>()
                .as_bytes(),
        )
        .unwrap();
}

fn following(numbers: std::ops::Range<u64>) -> (Node, PathBuf) {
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
    // Nothing shows how many generations lay between the two, but none of what was opened is unread.
    node.expect(0..3, &["rotated_away"]);
}

#[test]
fn generations_that_start_with_the_same_long_banner_are_told_apart() {
    for options in Options::all(2) {
        for stops in [false, true] {
            let mut node = Node::new();
            let mut file = FollowedFile::new(&node.followed_file(), options);
            node.start();
            for numbers in [0..2, 2..5, 5..9, 9..14] {
                if numbers.start > 0 {
                    for step in file.rotation() {
                        file.take(&step);
                    }
                }
                file.print(&"#".repeat(1100));
                for n in numbers {
                    file.print(&refund(n));
                }
                if !node.is_running() {
                    node.start();
                }
                node.settle();
                if stops {
                    node.stop();
                }
                // Each file's birth must lie in another tick of the kernel's clock.
                std::thread::sleep(std::time::Duration::from_millis(12));
            }
            node.expect(
                0..14,
                if options.copytruncate {
                    &["truncated"; 3]
                } else {
                    &[]
                },
            );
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
fn a_file_that_is_truncated_and_grows_to_the_same_size_is_read_again() {
    let (mut node, path) = following(1..2);
    std::fs::write(&path, refund(2) + "\n").unwrap();
    node.settle();
    node.stop();
    assert_eq!(numbers(&node.store.rows(REFUNDS), "n"), [1, 2]);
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
        std::fs::write(
            path.with_added_extension("2.gz"),
            gzip(&std::fs::read(&renamed).unwrap()),
        )
        .unwrap();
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
    std::fs::write(
        path,
        format!("\u{feff}{}\r\n\r\n{}\r\n", refund(0), refund(1)),
    )
    .unwrap();
    node.expect(0..2, &[]);
}

#[test]
fn every_way_to_rotate_stores_each_line_once_wherever_the_agent_looks() {
    for options in Options::all(3) {
        // It looks after every step, after one of them, or never, and either runs on or is restarted.
        let steps = FollowedFile::new(&Node::new().followed_file(), options)
            .rotation()
            .len();
        for (looks_after, stops) in (0..=steps)
            .map(Some)
            .chain([None])
            .flat_map(|step| [(step, false), (step, true)])
        {
            let mut node = Node::new();
            let mut file = FollowedFile::new(&node.followed_file(), options);
            node.start();
            for round in 0..3 {
                // Enough for a mark of full length in one round, and a short one in the others.
                for n in [0..2, 2..22, 22..24][round].clone() {
                    file.print(&refund(n));
                }
                for (place, step) in file.rotation().iter().enumerate() {
                    if looks_after.is_none_or(|only| only == place) {
                        node.settle();
                        if stops {
                            node.stop();
                            node.start();
                        }
                    }
                    file.take(step);
                }
            }
            node.settle();
            node.stop();
            let case = format!("{options:?}, looking after {looks_after:?}, stopping: {stops}");
            assert_eq!(
                numbers(&node.store.rows(REFUNDS), "n"),
                Vec::from_iter(0..24),
                "{case}"
            );
            // Lines can fall between a copy and a truncation, and nothing on the node shows that none did.
            assert!(
                options.copytruncate != node.store.rows(GAPS).is_empty() || looks_after.is_some(),
                "{case}"
            );
        }
    }
}

#[test]
fn the_real_logrotate_leaves_each_line_once_under_a_running_agent() {
    let rotate = |directives: &str| {
        let site = Site::new();
        let path = site.path("till/till.log");
        site.write(
            "rotate.conf",
            format!(
                "\"{}\" {{\n rotate 9\n copytruncate\n{directives}}}\n",
                path.display()
            ),
        );
        print(&path, 0..0);
        let agent = site.spawn("run shop.yaml --flush-interval 100ms");
        site.wait_for(|| site.read("log").contains("following logs"));
        for round in 0..6 {
            print(&path, round * 50..round * 50 + 50);
            match round % 3 {
                0 => site.wait_for(|| site.rows(REFUNDS).len() as u64 >= round * 50 + 50),
                1 => agent.signal(rustix::process::Signal::STOP),
                _ => {}
            }
            let mut logrotate = std::process::Command::new("logrotate");
            logrotate
                .args(["--force", "--state", "rotate.state", "rotate.conf"])
                .current_dir(site.path(""));
            let status = logrotate
                .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
                .status()
                .expect("logrotate is installed");
            assert!(status.success());
            agent.signal(rustix::process::Signal::CONT);
        }
        print(&path, 300..301);
        assert_eq!(agent.stop(), Some(0));
        assert_eq!(
            numbers(&site.rows(REFUNDS), "n"),
            Vec::from_iter(0..301),
            "{directives}"
        );
    };
    std::thread::scope(|scope| {
        for directives in [
            "",
            "compress\n",
            "delaycompress\n",
            "compress\ndelaycompress\n",
        ] {
            scope.spawn(move || rotate(directives));
        }
    });
}

#[test]
fn a_writer_that_keeps_its_offset_through_truncations_has_each_line_stored_once() {
    let mut node = Node::new();
    let path = node.followed_file();
    append_to(&path);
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
    assert_eq!(
        numbers(&node.store.rows(REFUNDS), "n"),
        Vec::from_iter(0..80)
    );
}

#[test]
fn two_generations_with_the_same_lines_are_both_stored() {
    let mut node = Node::new();
    let path = node.followed_file();
    print(&path.with_added_extension("1"), 0..1);
    std::thread::sleep(std::time::Duration::from_millis(12));
    print(&path, 0..1);
    node.once();
    node.expect([0, 0], &[]);
}

#[test]
fn a_file_that_was_unbound_or_unmounted_for_a_while_is_not_read_again() {
    let (mut node, path) = following(0..3);
    node.stop();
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

    let elsewhere = node.folder.path().join("elsewhere");
    std::fs::rename(&path, &elsewhere).unwrap();
    node.once();
    std::fs::rename(&elsewhere, &path).unwrap();
    print(&path, 4..5);
    node.once();
    node.expect(0..5, &["deleted_unread"]);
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
fn a_last_line_that_lacks_only_its_newline_is_read_once_and_half_a_line_waits() {
    let mut node = Node::new();
    let mut file = append_to(&node.followed_file());
    let mut pod = node.container("a");
    write!(file, "{}", refund(0)).unwrap();
    pod.write(format!("{} stdout F {}", node.now(), refund(1)));
    node.once();
    node.expect(0..2, &[]);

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

/// Stops the agent for each action or leaves it running, and lets it look after each.
fn each_way(check: impl Fn(&mut Node, &Path, &dyn Fn(&mut Node, &dyn Fn()))) {
    for stops in [false, true] {
        let (mut node, path) = following(0..3);
        check(&mut node, &path, &|node, action| {
            if stops {
                node.stop();
            }
            next_tick();
            action();
            if stops {
                node.start();
            }
            node.settle();
        });
    }
}

/// The kernel takes files' times from a coarse clock.
fn next_tick() {
    std::thread::sleep(std::time::Duration::from_millis(12));
}

fn shell(folder: &Path, script: &str) {
    assert!(
        std::process::Command::new("sh")
            .args(["-ec", script])
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn copies_of_earlier_states_add_nothing_however_the_file_is_rotated_later() {
    let endings: [(&str, &[&str]); 4] = [
        ("mv till.log till.log.c", &[]),
        ("mv till.log till.log.c; gzip till.log.*", &[]),
        ("cp till.log till.log.c; : > till.log", &["truncated"]),
        (": > till.log", &["truncated"]),
    ];
    for (ending, gaps) in endings {
        each_way(|node, path, act| {
            let folder = path.parent().unwrap();
            act(node, &|| shell(folder, "cp till.log till.log.a"));
            act(node, &|| print(path, 3..30));
            act(node, &|| shell(folder, "cp till.log till.log.b"));
            act(node, &|| print(path, 30..33));
            act(node, &|| shell(folder, ending));
            act(node, &|| print(path, 33..35));
            act(node, &|| shell(folder, "rm -f till.log.b* till.log.c*"));
            node.expect(0..35, gaps);
        });
    }
}

#[test]
fn a_truncated_file_goes_on_in_the_later_of_two_copies() {
    let (mut node, path) = following(0..3);
    let folder = path.parent().unwrap();
    next_tick();
    shell(folder, "cp till.log till.log.2");
    node.settle();
    next_tick();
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
    next_tick();
    std::fs::copy(&path, path.with_added_extension("2")).unwrap();
    next_tick();
    print(&path, 3..5);
    std::fs::rename(&path, path.with_added_extension("1")).unwrap();
    print(&path, 5..6);
    node.once();
    node.once();
    node.expect(0..6, &[]);
}

#[test]
fn a_rotated_file_that_is_unpacked_beside_its_archive_adds_nothing() {
    for unpack in [
        "gunzip -k till.log.1.gz",
        "zcat till.log.1.gz > till.log.1",
        "cp -p till.log.1.gz till.log.bak.gz",
    ] {
        each_way(|node, path, act| {
            let folder = path.parent().unwrap();
            act(node, &|| {
                shell(folder, "mv till.log till.log.1; gzip till.log.1")
            });
            act(node, &|| print(path, 3..5));
            act(node, &|| shell(folder, unpack));
            act(node, &|| shell(folder, "rm till.log.1.gz"));
            node.expect(0..5, &[]);
        });
    }
}

#[test]
fn a_folder_that_is_restored_from_a_copy_is_not_read_again_and_leaves_a_gap() {
    each_way(|node, path, act| {
        let folder = path.parent().unwrap();
        act(node, &|| shell(folder, "mv till.log till.log.1"));
        act(node, &|| print(path, 3..5));
        act(node, &|| {
            shell(
                folder.parent().unwrap(),
                "cp -a till copy; rm -r till; mv copy till",
            );
            print(path, 5..7);
        });
        node.expect(0..7, &["replaced"]);
    });
}

#[test]
fn an_empty_file_that_was_written_and_truncated_unseen_is_a_gap() {
    let (mut node, path) = following(0..0);
    node.stop();
    next_tick();
    print(&path, 0..3);
    std::fs::write(&path, "").unwrap();
    node.once();
    node.once();
    node.expect([], &["truncated"]);
}

#[test]
fn files_that_are_rotated_into_another_folder_are_followed_there() {
    for (directive, gaps) in [("create", 0), ("copytruncate", 2)] {
        for is_absolute in [false, true] {
            let site = Site::new();
            let path = site.path("till/till.log");
            // logrotate takes no space in this path, and the site's has one.
            let elsewhere = tempfile::TempDir::new().unwrap();
            let old = if is_absolute {
                elsewhere.path().to_str().unwrap()
            } else {
                "old"
            };
            site.edit(
                "shop.yaml",
                "till/till.log",
                &format!("till/till.log, rotated: ['{old}/till.log.*']"),
            );
            site.run("schema approve shop.yaml").exits(0);
            let directives = format!(
                "rotate 9\ncompress\ndelaycompress\nolddir {old}\ncreateolddir\n{directive}"
            );
            site.write(
                "rotate.conf",
                format!("\"{}\" {{\n{directives}\n}}\n", path.display()),
            );

            print(&path, 0..0);
            site.run("run shop.yaml --once").exits(0);
            for numbers in [0..3, 3..6] {
                print(&path, numbers.clone());
                shell(
                    &site.path(""),
                    "PATH=/usr/sbin:$PATH logrotate --force --state rotate.state rotate.conf",
                );
                site.run("run shop.yaml --once").exits(0);
            }
            assert_eq!(
                numbers(&site.rows(REFUNDS), "n"),
                Vec::from_iter(0..6),
                "{directive}"
            );
            assert_eq!(site.rows(GAPS).len(), gaps, "{directive}");
        }
    }
}
