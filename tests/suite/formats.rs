//! What each format version stored must open in every later one. Never write these fixtures again: add a folder.

use serde_json::json;

use crate::rig::{Site, copy_folder, project};

const KEYS: &str = "--key keys/signing.pub --key maintainer/signing.pub";

#[test]
fn the_first_formats_archive_and_state_open_whole() {
    let site = Site::empty();
    copy_folder(&project("tests/fixtures/format-1"), &site.path(""));
    let spool = std::fs::File::open(site.path("state/spool.redb.gz")).unwrap();
    std::io::copy(
        &mut flate2::read::GzDecoder::new(spool),
        &mut std::fs::File::create(site.path("state/spool.redb")).unwrap(),
    )
    .unwrap();
    let numbers = || {
        site.feed(
            &format!("query {KEYS} --format json"),
            "select array_agg(n order by n) as all from shop_refund_v1",
        )
        .exits(0)
        .json()
    };
    site.run(&format!("verify {KEYS} --heads heads.json"))
        .exits(0);
    site.run(&format!(
        "hold list {KEYS} --signing-key maintainer/signing.key"
    ))
    .exits(0)
    .says("case-1");
    assert_eq!(numbers(), json!([{"all": [1, 2]}]));
    // The state holds a sealed row, an unsealed one, and a position inside an unfinished line.
    site.run("run shop.yaml --once").exits(0);
    site.run(&format!("verify {KEYS} --heads heads.json"))
        .exits(0);
    assert_eq!(numbers(), json!([{"all": [1, 2, 3, 4, 5]}]));
    assert_eq!(site.rows(crate::rig::GAPS).len(), 0);
}

#[cfg(feature = "kafka")]
#[test]
fn the_first_formats_envelope_opens_whole() {
    let folder = project("tests/fixtures/format-1");
    let keys = auditsink::format::keys::TrustedKeys::read(&[folder.join("keys/signing.pub")], &[])
        .unwrap();
    let batch = auditsink::fleet::envelope::open(
        ("auditsink", 0),
        &std::fs::read(folder.join("envelope.bin")).unwrap(),
        &keys,
    )
    .unwrap();
    let report: auditsink::format::manifest::Report =
        serde_json::from_slice(&batch.report).unwrap();
    assert_eq!((batch.format, report.node.as_str()), (1, "node-1"));
    assert_eq!(
        crate::rig::parquet_rows(
            batch
                .rows
                .iter()
                .find(|rows| rows.table == crate::rig::REFUNDS)
                .unwrap()
                .parquet
                .clone()
        )[0]["n"],
        1
    );
}
