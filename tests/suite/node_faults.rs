//! What can go wrong on a node, under the real binary: rights, a full disk, a refused policy and a dead thread.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use auditsink::agent::AgentError;
use auditsink::agent::upload::{Delivery, Uploader};
use auditsink::format::chain::{SealedBatch, SignedManifest};
use auditsink::format::manifest::ManifestKind;
use auditsink::spool::{MaxObjectBytes, Spool};
use auditsink::tail::{Discovery, Watcher};

use crate::rig::{
    GAPS, Node, REFUNDS, Ran, Running, Site, copy_folder, numbers, refund, refund_with, texts,
};

const FOLLOW: &str = "run shop.yaml --flush-interval 100ms --listen 127.0.0.1:0";

fn follow(site: &Site, command: std::process::Command) -> Running {
    site.write("log", "");
    let agent = site.spawn_command(command);
    site.wait_for(|| site.read("log").contains("following logs"));
    agent
}

/// Root reads any folder unless it gives up these two capabilities.
fn follow_unprivileged(site: &Site) -> Running {
    if rustix::process::geteuid().is_root() {
        follow(
            site,
            site.command_under(
                &["setpriv", "--bounding-set=-dac_override,-dac_read_search"],
                FOLLOW,
            ),
        )
    } else {
        follow(site, site.command(FOLLOW))
    }
}

fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn what_cannot_be_read_is_not_covered_until_it_is_read_and_is_a_gap_if_it_goes() {
    let check = |(locked, removed): (&str, &str), is_removed: bool| {
        let site = Site::new();
        site.container("a").refunds(0..1);
        site.write("till/till.log", refund(1) + "\n");
        set_mode(&site.path(locked), 0);
        let agent = follow_unprivileged(&site);
        site.wait_for(|| site.run("coverage").out.contains("unreadable_source"));
        site.run("coverage").exits(1);

        if is_removed {
            std::fs::rename(site.path(removed), site.path("removed")).unwrap();
            site.wait_for(|| !site.rows(GAPS).is_empty());
            set_mode(&site.path(&locked.replace(removed, "removed")), 0o700);
        } else {
            set_mode(&site.path(locked), 0o700);
            site.wait_for(|| site.rows(REFUNDS).len() == 2);
        }
        assert_eq!(agent.stop(), Some(0));
        assert_eq!(site.run("coverage").code, i32::from(is_removed), "{locked}");
    };
    let pod = "pods/shop_a_uid-a";
    let places = [
        (pod, pod),
        ("pods/shop_a_uid-a/api", pod),
        ("pods/shop_a_uid-a/api/0.log", pod),
        ("till", "till"),
        ("till/till.log", "till/till.log"),
    ];
    std::thread::scope(|scope| {
        for place in places {
            scope.spawn(move || [false, true].map(|is_removed| check(place, is_removed)));
        }
    });
}

#[test]
fn a_spool_that_filled_its_disk_drains_once_the_store_is_back() {
    // The disk is a small tmpfs, in a mount namespace of the test's own. In the second run something else fills it.
    let script = r#"mount -t tmpfs -o size=2m tmpfs state || exit 99
        "$@" 2>log & until grep -q "upload failed" log; do sleep 0.1; done; sleep 2
        [ -e fills ] && cat /dev/zero >state/other
        sleep 1; kill -9 $!; wait; rm archive/tables
        "$@" --once"#;
    for is_filled_by_another in [false, true] {
        let site = Site::new();
        site.edit(
            "schemas/shop.refund.v1.yaml",
            "fields:",
            "fields:\n  digest: {type: sha256, why: It does not compress.}",
        );
        site.run("schema approve shop.yaml").exits(0);
        let mut pod = site.container("a");
        for n in 0..80_000_u64 {
            pod.print(refund_with(
                n,
                &format!(
                    r#","digest":"{}""#,
                    auditsink::digest::Digest::of(&n.to_le_bytes())
                ),
            ));
        }
        site.write("archive/tables", "");
        site.write("state/mount-point", "");
        if is_filled_by_another {
            site.write("fills", "");
        }
        let wrapper = [
            "unshare",
            "--user",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
        ];
        Ran::of(
            site.command_under(&wrapper, "run shop.yaml --flush-size 128KiB")
                .env_remove("RUST_LOG"),
            b"",
        )
        .exits(0);
        assert_eq!(
            site.run("verify --format json").exits(0).json()["rows"],
            80_000
        );
    }
}

#[test]
fn a_restart_under_a_refused_policy_goes_on_under_the_last_good_one_and_alerts() {
    for (file, old, new) in [
        (
            "schemas/shop.refund.v1.yaml",
            "declined]",
            "declined, void]",
        ),
        ("shop.yaml", "sources:", "sources: ["),
    ] {
        let site = Site::new();
        site.run("run shop.yaml --once").exits(0);
        let approved = site.read(file);
        site.edit(file, old, new);
        site.run("run shop.yaml --once").exits(2);

        let agent = follow(&site, site.command(FOLLOW));
        site.container("a")
            .print(refund_with(1, r#","outcome":"void""#));
        site.wait_for(|| site.rows(REFUNDS).len() == 1);
        assert!(
            site.rows(REFUNDS)[0]["outcome"].is_null()
                && site.read("log").contains("the last good one stays")
        );
        assert!(site.metrics().contains("auditsink_policy_refused 1"));
        site.write(file, approved);
        site.wait_for(|| site.metrics().contains("auditsink_policy_refused 0"));
        assert_eq!(agent.stop(), Some(0));
    }
}

#[test]
fn a_reload_applies_a_setting_or_says_that_it_cannot() {
    let site = Site::new();
    site.edit(
        "shop.yaml",
        "archive: {",
        "agent: {max_line: 1MiB}\narchive: {url: archive, ",
    );
    let mut command = site.command(FOLLOW);
    command.env_remove("AUDITSINK_ARCHIVE");
    let agent = follow(&site, command);
    site.write(
        "shop.yaml",
        site.read("shop.yaml")
            .replace("url: archive", "url: production")
            .replace("1MiB", "1KiB"),
    );
    site.wait_for(|| site.read("log").contains("the changed policy is in force"));
    assert!(
        site.read("log").contains(r#""settings":"archive.url""#)
            && site.metrics().contains("auditsink_restart_needed 1")
    );

    site.container("a")
        .print(refund_with(1, &format!(r#","msg":"{}""#, "x".repeat(2000))));
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(
        texts(&site.rows(crate::rig::REJECTIONS), "reason"),
        ["too_long"]
    );
}

#[test]
fn a_copied_state_directory_starts_a_chain_of_its_own() {
    for node in ["node-1", "node-2"] {
        let site = Site::new();
        site.run("run shop.yaml --once").exits(0);
        copy_folder(&site.path("state"), &site.path("copy"));
        site.container("a").refunds(0..1);
        site.run("run shop.yaml --once").exits(0);
        site.run(&format!(
            "run shop.yaml --once --state copy --pod-logs none --node {node}"
        ))
        .exits(0)
        .says("was copied");
        assert_eq!(
            site.run("verify --format json").exits(0).json()["writers"],
            2
        );
        assert_eq!(numbers(&site.rows(REFUNDS), "n"), [0]);
    }
}

struct Panicking;

#[async_trait]
impl Delivery for Panicking {
    async fn deliver(
        &mut self,
        _: &Spool,
        _: u64,
        _: SealedBatch,
        _: Option<SignedManifest>,
    ) -> Result<(), AgentError> {
        panic!("on purpose")
    }
}

#[test]
fn a_helper_thread_that_dies_ends_the_agent() {
    let (site, node) = (Site::empty(), Node::new());
    site.write("log", "");
    let mut discovery = Discovery::new(node.config.bindings(), true);
    discovery.survey();
    let watcher = Watcher::spawn(discovery, |_| panic!("on purpose")).unwrap();
    let _pod = node.container("a");
    site.wait_for(|| watcher.check().is_err());

    let spool = Arc::new(Spool::open(node.disk.clone()).unwrap());
    spool
        .commit(|change| {
            change.seal(Vec::new(), MaxObjectBytes(None), |_| {
                node.config.report(ManifestKind::Start, node.now())
            })
        })
        .unwrap();
    let runtime = auditsink::agent::run::runtime().unwrap();
    let mut uploader = Uploader::new(
        runtime.handle().clone(),
        spool,
        Box::new(Panicking),
        Arc::default(),
        || {},
    );
    uploader.ring();
    site.wait_for(|| uploader.check(None).is_err());
}
