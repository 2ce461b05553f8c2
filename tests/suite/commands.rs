//! `run` as a process, and the help of every command.

use crate::rig::{
    GAPS, REFUNDS, REJECTIONS, SECRET, Site, holds_secret, numbers, refund, refund_with,
    rows_hold_secret, texts,
};

const FOLLOW: &str = "run shop.yaml --flush-interval 100ms";

#[test]
fn no_content_reaches_the_state_the_archive_or_the_log() {
    let site = Site::new();
    let mut pod = site.container("a");
    let content = format!(r#","customer_note":"{SECRET}","{SECRET}":1,"outcome":"{SECRET}""#);
    pod.print(refund_with(1, &content));
    pod.print(refund_with(2, &format!(",{SECRET}")));
    pod.print(refund(3).replace("v1", SECRET));
    pod.frame("stdout P", SECRET);

    // A dry run stores nothing, and names an unknown key only when asked to.
    site.run("run shop.yaml --dry-run")
        .exits(0)
        .says("customer_note")
        .keeps_the_secret();
    assert!(!site.path("state").exists());
    assert!(!site.path("archive").exists());
    site.run("run shop.yaml --dry-run --show-unknown-keys")
        .exits(0)
        .says(SECRET);

    site.run("run shop.yaml --once").exits(0).keeps_the_secret();

    for file in [site.files("state"), site.files("archive")].concat() {
        let bytes = std::fs::read(&file).unwrap();
        assert!(!holds_secret(&bytes), "{}", file.display());
    }
    assert!(!rows_hold_secret(&site.rows(REFUNDS)));
    assert!(!rows_hold_secret(&site.rows(REJECTIONS)));
    assert_eq!(numbers(&site.rows(REFUNDS), "n"), [1]);
}

#[test]
fn a_following_agent_survives_kills_and_stops_cleanly() {
    let site = Site::new();
    let mut pod = site.container("a");

    // The first two agents are killed as they are dropped.
    for round in 0..3 {
        let first = round * 20;
        let agent = site.spawn(FOLLOW);
        pod.refunds(first..first + 10);
        site.wait_for(|| site.rows(REFUNDS).len() as u64 == first + 10);
        pod.rotate();
        pod.refunds(first + 10..first + 20);

        if round == 2 {
            site.run("run shop.yaml --once")
                .exits(2)
                .says("another auditsink");
            assert_eq!(agent.stop(), Some(0));
        }
    }

    assert_eq!(numbers(&site.rows(REFUNDS), "n"), Vec::from_iter(0..60));
    assert_eq!(site.rows(GAPS).len(), 0);
    site.run("verify").exits(0);
}

#[test]
fn a_changed_policy_is_picked_up_once_it_is_approved() {
    const SCHEMA: &str = "schemas/shop.refund.v1.yaml";
    let site = Site::new();
    let mut pod = site.container("a");
    let agent = site.spawn(FOLLOW);
    site.wait_for_log("following logs");

    site.edit(SCHEMA, "declined]", "declined, void]");
    site.wait_for_log("refused the changed policy");
    pod.print(refund_with(1, r#","outcome":"void""#));
    site.wait_for(|| site.rows(REFUNDS).len() == 1);

    site.approve();
    site.wait_for_log("the changed policy is in force");
    pod.print(refund_with(2, r#","outcome":"void""#));

    assert_eq!(agent.stop(), Some(0));
    let rows = site.rows(REFUNDS);
    let outcomes: Vec<_> = rows.iter().map(|row| row["outcome"].as_str()).collect();
    assert_eq!(outcomes, [None, Some("void")]);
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
        site.once();

        let mut spool = std::fs::read(site.path("state/spool.redb")).unwrap();
        damage(&mut spool);
        site.write("state/spool.redb", spool);
        site.once();

        assert_eq!(texts(&site.rows(GAPS), "reason"), ["state_damaged"]);
        let verified = site.run("verify --format json").exits(0).json();
        assert_eq!(verified["writers"], 2);
    }
}

/// The commands that a help text lists, apart from `help` itself.
fn subcommands(help: &str) -> Vec<&str> {
    let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1);

    let mut names = Vec::new();
    for line in listing.take_while(|line| !line.is_empty()) {
        let continues_a_description = line.starts_with("   ");
        if !continues_a_description
            && let Some(name) = line.split_whitespace().next()
            && name != "help"
        {
            names.push(name);
        }
    }
    names
}

#[test]
fn every_command_has_an_example_and_completions() {
    let site = Site::empty();
    let completions = site.run("completions bash").exits(0).out;

    let mut pending = vec!["help".to_owned()];
    while let Some(command) = pending.pop() {
        let example = if command == "help" { "demo" } else { "Example" };
        let help = site.run(&command).exits(0).says(example).out;

        for name in subcommands(&help) {
            assert!(completions.contains(name), "{name}");
            pending.push(format!("{command} {name}"));
        }
    }
}
