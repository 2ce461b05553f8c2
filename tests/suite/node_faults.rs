//! What can go wrong on a node, under the real binary: rights, a full disk, a refused policy and a
//! dead thread.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;
use auditsink::agent::AgentError;
use auditsink::agent::upload::{Delivery, Uploader};
use auditsink::digest::Digest;
use auditsink::format::manifest::ManifestKind;
use auditsink::spool::{MaxObjectBytes, Spool, WaitingBatch};
use auditsink::tail::{Discovery, Watcher};

use crate::rig::{
    GAPS, Node, REFUNDS, REJECTIONS, Ran, Running, Site, copy_folder, numbers, refund, refund_with,
    texts,
};

const FOLLOW: &str = "run shop.yaml --flush-interval 100ms --listen 127.0.0.1:0";
const SCHEMA: &str = "schemas/shop.refund.v1.yaml";

/// Starts an agent with an empty log, and waits until it reads.
fn follow(site: &Site, command: Command) -> Running {
    site.write("log", "");
    let agent = site.spawn_command(command);
    site.wait_for_log("following logs");
    agent
}

/// A command that file modes apply to. Root reads any folder unless it gives up these two
/// capabilities.
fn unprivileged(site: &Site, words: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        let wrapper = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
        site.command_under(&wrapper, words)
    } else {
        site.command(words)
    }
}

fn follow_unprivileged(site: &Site) -> Running {
    follow(site, unprivileged(site, FOLLOW))
}

fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// A site with two refunds, whose agent can't read `locked` and has reported that.
fn with_unreadable(locked: &str) -> (Site, Running) {
    let site = Site::new();
    site.container("a").refunds(0..1);
    site.write("till/till.log", refund(1) + "\n");
    set_mode(&site.path(locked), 0);

    let agent = follow_unprivileged(&site);

    site.wait_for(|| site.run("coverage").out.contains("unreadable_source"));
    site.run("coverage").exits(1);
    (site, agent)
}

fn check_covered_once_it_is_readable(locked: &str) {
    let (site, agent) = with_unreadable(locked);

    set_mode(&site.path(locked), 0o700);

    site.wait_for(|| site.rows(REFUNDS).len() == 2);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(site.run("coverage").code, 0, "{locked}");
}

/// `removed` is `locked`, or a folder above it.
fn check_gap_once_it_is_gone(locked: &str, removed: &str) {
    let (site, agent) = with_unreadable(locked);

    std::fs::rename(site.path(removed), site.path("removed")).unwrap();

    site.wait_for(|| !site.rows(GAPS).is_empty());
    // The site can't be cleaned up while a folder in it is locked.
    set_mode(&site.path(&locked.replace(removed, "removed")), 0o700);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(site.run("coverage").code, 1, "{locked}");
}

#[test]
fn what_cannot_be_read_is_not_covered_until_it_is_read_and_is_a_gap_if_it_goes() {
    let pod = "pods/shop_a_uid-a";
    let cases = [
        (pod, pod),
        ("pods/shop_a_uid-a/api", pod),
        ("pods/shop_a_uid-a/api/0.log", pod),
        ("till", "till"),
        ("till/till.log", "till/till.log"),
    ];

    std::thread::scope(|scope| {
        for (locked, removed) in cases {
            scope.spawn(move || {
                check_covered_once_it_is_readable(locked);
                check_gap_once_it_is_gone(locked, removed);
            });
        }
    });
}

#[test]
fn a_reload_while_a_pods_folder_cannot_be_listed_stores_nothing_again() {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(0..2);
    let agent = follow_unprivileged(&site);
    site.wait_for(|| site.rows(REFUNDS).len() == 2);

    let folder = site.path("pods/shop_a_uid-a");
    set_mode(&folder, 0);
    site.edit("shop.yaml", "90", "91");
    site.approve();
    site.wait_for(|| site.run("coverage").out.contains("unreadable_source"));
    // A container that is taken for deleted is forgotten within a few steps.
    std::thread::sleep(4 * auditsink::agent::TICK);

    set_mode(&folder, 0o700);
    pod.refunds(2..3);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(numbers(&site.rows(REFUNDS), "n"), [0, 1, 2]);
}

#[test]
fn a_pod_that_is_listable_again_at_a_reload_is_not_left_unreadable() {
    let mut node = Node::new();
    node.start();

    // A link that leads to itself can't be listed, even by root.
    let folder = node.config.settings.pod_logs.join("shop_a_uid-a");
    std::os::unix::fs::symlink(&folder, &folder).unwrap();
    node.run_for(70);
    assert!(!node.coverage().ok);

    // The reload's survey is the first to find the folder mended, and knows of no obstacle.
    std::fs::remove_file(&folder).unwrap();
    node.container("a").refunds(0..1);
    node.reload_before_looking();
    node.run_for(140);

    let silences = node.coverage().completeness.silences;
    assert_eq!(silences, []);
    assert_eq!(node.stored_refunds(), [0]);
}

#[test]
fn a_standby_that_lacks_a_right_fails_before_it_is_ready() {
    let site = Site::new();
    site.container("a").refunds(0..1);
    let _old = follow(&site, site.command(FOLLOW));

    for (path, cause) in [("state/spool.redb", "spool.redb"), ("pods", "cannot list")] {
        set_mode(&site.path(path), 0);
        let mut standby = unprivileged(&site, "run shop.yaml --standby");
        Ran::of(&mut standby, b"").exits(2).says(cause);
        set_mode(&site.path(path), 0o700);
    }
}

#[test]
fn a_file_that_opens_and_cannot_be_read_is_not_covered() {
    let site = Site::new();
    // Every read of a process's memory at offset 0 fails with an I/O error.
    std::fs::create_dir_all(site.path("pods/shop_a_uid-a/api")).unwrap();
    let log = site.path("pods/shop_a_uid-a/api/0.log");
    std::os::unix::fs::symlink("/proc/self/mem", log).unwrap();

    let run = site.run("run shop.yaml --once");

    run.exits(2).says("Input/output error");
    site.run("coverage").exits(1);
}

/// Prints refunds that are far too large for a 2 MiB disk, even compressed.
fn print_incompressible_refunds(site: &Site, count: u64) {
    let with_digest = "fields:\n  digest: {type: sha256, why: It does not compress.}";
    site.edit(SCHEMA, "fields:", with_digest);
    site.approve();

    let mut pod = site.container("a");
    for n in 0..count {
        let digest = Digest::of(&n.to_le_bytes());
        pod.print(refund_with(n, &format!(r#","digest":"{digest}""#)));
    }
}

#[test]
fn a_spool_that_filled_its_disk_drains_once_the_store_is_back() {
    // The disk is a small tmpfs, in a mount namespace of the test's own. The agent is killed once
    // it has had time to fill it, and runs again when the store works.
    let script = r#"mount -t tmpfs -o size=2m tmpfs state || exit 99
        "$@" 2>log & until grep -q "upload failed" log; do sleep 0.1; done; sleep 2
        [ -e fills ] && cat /dev/zero >state/other
        sleep 1; kill -9 $!; wait; rm archive/tables
        "$@" --once"#;
    let unshare = ["unshare", "--user", "--map-root-user", "--mount"];
    let wrapper = [unshare, ["sh", "-c", script, "sh"]].concat();

    for is_filled_by_another in [false, true] {
        let site = Site::new();
        print_incompressible_refunds(&site, 80_000);
        // A file in place of this folder makes every upload fail.
        site.write("archive/tables", "");
        site.write("state/mount-point", "");
        if is_filled_by_another {
            site.write("fills", "");
        }

        let mut command = site.command_under(&wrapper, "run shop.yaml --flush-size 128KiB");
        Ran::of(command.env_remove("RUST_LOG"), b"").exits(0);

        let verified = site.run("verify --format json").exits(0).json();
        assert_eq!(verified["rows"], 80_000);
    }
}

/// Makes an edit that the agent must refuse, starts it, and then takes the edit back.
fn check_restart_after_refused_edit(file: &str, old: &str, new: &str) {
    let site = Site::new();
    site.once();
    let approved = site.read(file);
    site.edit(file, old, new);
    site.run("run shop.yaml --once").exits(2);

    let agent = follow(&site, site.command(FOLLOW));
    let unapproved_outcome = refund_with(1, r#","outcome":"void""#);
    site.container("a").print(unapproved_outcome);

    site.wait_for(|| site.rows(REFUNDS).len() == 1);
    assert!(site.rows(REFUNDS)[0]["outcome"].is_null());
    assert!(site.read("log").contains("the last good one stays"));
    assert!(site.metrics().contains("auditsink_policy_refused 1"));

    site.write(file, approved);

    site.wait_for(|| site.metrics().contains("auditsink_policy_refused 0"));
    assert_eq!(agent.stop(), Some(0));
}

#[test]
fn a_restart_under_a_refused_policy_goes_on_under_the_last_good_one_and_alerts() {
    check_restart_after_refused_edit(SCHEMA, "declined]", "declined, void]");
    check_restart_after_refused_edit("shop.yaml", "sources:", "sources: [");
}

#[test]
fn a_reload_applies_a_setting_or_says_that_it_cannot() {
    let site = Site::new();
    let with_settings = "agent: {max_line: 1MiB}\narchive: {url: archive, ";
    site.edit("shop.yaml", "archive: {", with_settings);
    let mut command = site.command(FOLLOW);
    command.env_remove("AUDITSINK_ARCHIVE");
    let agent = follow(&site, command);

    // One write makes both changes, so that one reload sees them.
    let changed = site
        .read("shop.yaml")
        .replace("url: archive", "url: production")
        .replace("1MiB", "1KiB");
    site.write("shop.yaml", changed);
    site.wait_for_log("the changed policy is in force");

    assert!(site.read("log").contains(r#""settings":"archive.url""#));
    assert!(site.metrics().contains("auditsink_restart_needed 1"));

    let long_line = refund_with(1, &format!(r#","msg":"{}""#, "x".repeat(2000)));
    site.container("a").print(long_line);

    assert_eq!(agent.stop(), Some(0));
    assert_eq!(texts(&site.rows(REJECTIONS), "reason"), ["too_long"]);
}

#[test]
fn a_copied_state_directory_starts_a_chain_of_its_own() {
    for node in ["node-1", "node-2"] {
        let site = Site::new();
        site.once();
        copy_folder(&site.path("state"), &site.path("copy"));
        site.container("a").refunds(0..1);
        site.once();

        let run_copy = format!("run shop.yaml --once --state copy --pod-logs none --node {node}");
        site.run(&run_copy).exits(0).says("was copied");

        let verified = site.run("verify --format json").exits(0).json();
        assert_eq!(verified["writers"], 2);
        assert_eq!(numbers(&site.rows(REFUNDS), "n"), [0]);
    }
}

/// Waits until `is_done`, in a test that runs no process.
#[track_caller]
fn wait_for(is_done: impl Fn() -> bool) {
    let site = Site::empty();
    site.write("log", "");
    site.wait_for(is_done);
}

#[test]
fn a_watcher_thread_that_dies_ends_the_agent() {
    let node = Node::new();
    let mut discovery = Discovery::new(node.config.bindings());
    discovery.survey();
    let watcher = Watcher::spawn(discovery, |_| panic!("on purpose")).unwrap();

    let _pod = node.container("a");

    wait_for(|| watcher.check().is_err());
}

struct PanickingDelivery;

#[async_trait]
impl Delivery for PanickingDelivery {
    async fn deliver(&mut self, _: &Spool, _: WaitingBatch) -> Result<(), AgentError> {
        panic!("on purpose")
    }
}

#[test]
fn an_uploader_that_dies_ends_the_agent() {
    let node = Node::new();
    let spool = Arc::new(Spool::open(node.disk.clone()).unwrap());
    let sealed = spool.commit(|change| {
        change.seal(Vec::new(), MaxObjectBytes(None), |_| {
            node.config.report(ManifestKind::Start, node.now())
        })
    });
    sealed.unwrap();
    let runtime = auditsink::agent::run::runtime().unwrap();
    let mut uploader = Uploader::new(
        runtime.handle().clone(),
        spool,
        Box::new(PanickingDelivery),
        Arc::default(),
        || {},
    );

    uploader.notify();

    wait_for(|| uploader.check(None).is_err());
}
