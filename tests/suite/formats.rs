//! What each format version stored must open in every later one. Never write these fixtures again:
//! add a folder.

use std::fs::File;

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::rig::{GAPS, Site, copy_folder, project};

const FIRST_FORMAT: &str = "tests/fixtures/format-1";
const KEYS: &str = "--key keys/signing.pub --key maintainer/signing.pub";

/// A site with the archive, the state and the logs that the first format's release left.
fn first_formats_site() -> Site {
    let site = Site::empty();
    copy_folder(&project(FIRST_FORMAT), &site.path(""));

    let packed = File::open(site.path("state/spool.redb.gz")).unwrap();
    let mut spool = File::create(site.path("state/spool.redb")).unwrap();
    std::io::copy(&mut GzDecoder::new(packed), &mut spool).unwrap();
    site
}

/// The numbers of all refunds, as `query` gives them.
fn queried_refunds(site: &Site) -> Value {
    let sql = "select array_agg(n order by n) as all from shop_refund_v1";
    let query = format!("query {KEYS} --format json");
    site.feed(&query, sql).exits(0).json()
}

#[test]
fn the_first_formats_archive_and_state_open_whole() {
    let site = first_formats_site();
    let verify = format!("verify {KEYS} --heads heads.json");
    let list_holds = format!("hold list {KEYS} --signing-key maintainer/signing.key");

    site.run(&verify).exits(0);
    site.run(&list_holds).exits(0).says("case-1");
    assert_eq!(queried_refunds(&site), json!([{"all": [1, 2]}]));

    // The state holds a sealed row, an unsealed one, and a position inside an unfinished line.
    site.once();

    site.run(&verify).exits(0);
    assert_eq!(queried_refunds(&site), json!([{"all": [1, 2, 3, 4, 5]}]));
    assert_eq!(site.rows(GAPS).len(), 0);
}

#[cfg(feature = "kafka")]
#[test]
fn the_first_formats_envelope_opens_whole() {
    use auditsink::fleet::envelope;
    use auditsink::format::keys::TrustedKeys;
    use auditsink::format::manifest::Report;

    use crate::rig::{REFUNDS, parquet_rows};

    let folder = project(FIRST_FORMAT);
    let keys = TrustedKeys::read(&[folder.join("keys/signing.pub")], &[]).unwrap();
    let message = std::fs::read(folder.join("envelope.bin")).unwrap();

    let batch = envelope::open(("auditsink", 0), &message, &keys).unwrap();

    assert_eq!(batch.format, 1);
    let report: Report = serde_json::from_slice(&batch.report).unwrap();
    assert_eq!(report.node, "node-1");
    let refunds = batch.rows.iter().find(|rows| rows.table == REFUNDS);
    let refunds = parquet_rows(refunds.unwrap().parquet.clone());
    assert_eq!(refunds[0]["n"], 1);
}
