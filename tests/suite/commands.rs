//! `run`, as a process.

use crate::rig::{GAPS, REFUNDS, SECRET, Site, holds_secret, numbers, refund, refund_with, texts};

const FOLLOW: &str = "run shop.yaml --flush-interval 100ms";

#[test]
fn no_content_reaches_the_state_the_archive_or_the_log() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.print(refund_with(
        1,
        &format!(r#","customer_note":"{SECRET}","{SECRET}":1,"outcome":"{SECRET}""#),
    ));
    pod.print(refund_with(2, &format!(",{SECRET}")));
    pod.print(refund(3).replace("v1", SECRET));
    pod.frame("stdout P", SECRET);
    site.run("run shop.yaml --dry-run")
        .exits(0)
        .says("customer_note")
        .keeps_the_secret();
    assert!(!site.path("state").exists() && !site.path("archive").exists());
    site.run("run shop.yaml --dry-run --show-unknown-keys")
        .exits(0)
        .says(SECRET);
    site.run("run shop.yaml --once").exits(0).keeps_the_secret();
    assert!(
        ["state", "archive"]
            .iter()
            .flat_map(|folder| site.files(folder))
            .all(|file| !holds_secret(&std::fs::read(file).unwrap()))
    );
    assert!(!holds_secret(
        serde_json::json!([site.rows(REFUNDS), site.rows(crate::rig::REJECTIONS)])
            .to_string()
            .as_bytes()
    ));
    assert_eq!(numbers(&site.rows(REFUNDS), "n"), [1]);
}

#[test]
fn a_following_agent_survives_kills_and_stops_cleanly() {
    let site = Site::new();
    let mut pod = site.container("a");
    for round in 0..3 {
        let agent = site.spawn(FOLLOW);
        pod.refunds(round * 20..round * 20 + 10);
        site.wait_for(|| site.rows(REFUNDS).len() as u64 == round * 20 + 10);
        pod.rotate();
        pod.refunds(round * 20 + 10..round * 20 + 20);
        if round == 2 {
            site.run("run shop.yaml --once")
                .exits(2)
                .says("another auditsink");
            assert_eq!(agent.stop(), Some(0));
        }
    }
    assert_eq!(
        (numbers(&site.rows(REFUNDS), "n"), site.rows(GAPS)),
        ((0..60).collect(), vec![])
    );
    site.run("verify").exits(0);
}

#[test]
fn a_changed_policy_is_picked_up_once_it_is_approved() {
    let site = Site::new();
    let (mut pod, agent) = (site.container("a"), site.spawn(FOLLOW));
    site.wait_for(|| site.read("log").contains("following logs"));
    site.edit(
        "schemas/shop.refund.v1.yaml",
        "declined]",
        "declined, void]",
    );
    site.wait_for(|| site.read("log").contains("refused the changed policy"));
    pod.print(refund_with(1, r#","outcome":"void""#));
    site.wait_for(|| site.rows(REFUNDS).len() == 1);
    site.run("schema approve shop.yaml").exits(0);
    site.wait_for(|| site.read("log").contains("the changed policy is in force"));
    pod.print(refund_with(2, r#","outcome":"void""#));
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(
        site.rows(REFUNDS)
            .iter()
            .map(|row| row["outcome"].as_str())
            .collect::<Vec<_>>(),
        [None, Some("void")]
    );
}

#[test]
fn damaged_state_is_set_aside_with_a_gap_and_both_chains_verify() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(5000),
        |bytes| bytes[4096..].fill(0xa5),
    ];
    for damage in damages {
        let site = Site::new();
        site.container("a").refunds(0..2);
        site.run("run shop.yaml --once").exits(0);
        let mut spool = std::fs::read(site.path("state/spool.redb")).unwrap();
        damage(&mut spool);
        site.write("state/spool.redb", spool);
        site.run("run shop.yaml --once").exits(0);
        assert_eq!(texts(&site.rows(GAPS), "reason"), ["state_damaged"]);
        assert_eq!(
            site.run("verify --format json").exits(0).json()["writers"],
            2
        );
    }
}

#[test]
fn every_command_has_an_example_and_completions() {
    let site = Site::empty();
    let mut pending = vec!["help".to_owned()];
    let completions = site.run("completions bash").exits(0).out;
    while let Some(command) = pending.pop() {
        let help = site
            .run(&command)
            .exits(0)
            .says(if command == "help" { "demo" } else { "Example" })
            .out;
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let names = listed
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next());
        pending.extend(
            names
                .filter(|name| *name != "help")
                .inspect(|name| assert!(completions.contains(name)))
                .map(|name| format!("{command} {name}")),
        );
    }
}
