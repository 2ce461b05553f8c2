//! What the tests share.
//!
//! A test runs the product in one of two ways. A [`Node`] drives the real agent step by step, on a
//! clock that the test moves, with a disk and a store that can fail. A [`Site`] runs the binary in
//! a temporary folder. Both enforce the policy of a made-up shop, in `tests/fixtures/shop`, whose
//! lines are made by [`refund`], [`login`] and [`noise`].

mod clock;
pub mod disk;
pub mod fixture_lines;
pub mod logrotate;
pub mod logs;
mod node;
mod process;
mod readers;
mod site;
pub mod store;
pub mod upkeep;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use auditsink::display::{Row, to_json};
use auditsink::format::rowset;
use auditsink::policy::Pipeline;
use bytes::Bytes;
use serde::de::DeserializeOwned;

pub use self::clock::{TestClock, wait_for_next_file_time};
pub use self::node::{MAINTAINER, Node, WRITER};
pub use self::process::{Ran, Running};
pub use self::readers::verify;
pub use self::site::Site;

/// Stands for content. It must be found nowhere but in the logs.
pub const SECRET: &str = "CONTENT_SENTINEL";

/// The table of the shop's refunds, which are kept for 90 days.
pub const REFUNDS: &str = "shop_refund_v1";
/// The table of the shop's logins, which are kept for 30 days.
pub const LOGINS: &str = "shop_login_v1";
/// The table of the shop's orders, which are imported.
pub const ORDERS: &str = "shop_order_v1";
/// The built-in table of gaps.
pub const GAPS: &str = "auditsink_gaps";
/// The built-in table of rejections.
pub const REJECTIONS: &str = "auditsink_rejections";

/// The shop's pipeline.
pub static SHOP: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load(&project("tests/fixtures/shop/shop.yaml")).unwrap());

/// Resolves a path from the root of the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A refund with only its number. `more` is empty, or further keys after a comma.
pub fn refund_with(n: u64, more: &str) -> String {
    format!(r#"{{"log_stream":"audit","audit_schema":"shop.refund.v1","n":{n}{more}}}"#)
}

/// A valid refund, whose other values follow from its number.
pub fn refund(n: u64) -> String {
    let clerk = n % 7;
    let cents = n * 100;
    let more = format!(r#","actor":{{"id":"u-{clerk}"}},"outcome":"approved","cents":{cents}"#);
    refund_with(n, &more)
}

/// A valid login. Its number is the schema's unique key.
pub fn login(n: u64) -> String {
    format!(r#"{{"audit_schema":"shop.login.v1","n":{n},"ok":true}}"#)
}

/// A line that is no record, and that holds [`SECRET`].
pub fn noise() -> String {
    format!(r#"{{"level":"debug","prompt":"{SECRET} é"}}"#)
}

/// A column of whole numbers, sorted.
pub fn numbers(rows: &[Row], column: &str) -> Vec<u64> {
    let mut numbers = Vec::new();
    for row in rows {
        numbers.push(row[column].as_u64().unwrap());
    }
    numbers.sort_unstable();
    numbers
}

/// A column of text, in the order of the rows.
pub fn texts<'a>(rows: &'a [Row], column: &str) -> Vec<&'a str> {
    rows.iter()
        .map(|row| row[column].as_str().unwrap())
        .collect()
}

/// Whether [`SECRET`] is anywhere in these bytes.
pub fn holds_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

/// Whether [`SECRET`] is in any value of these rows. Compression can hide it in their file.
pub fn rows_hold_secret(rows: &[Row]) -> bool {
    holds_secret(&serde_json::to_vec(rows).unwrap())
}

/// The rows of one Parquet file.
pub fn parquet_rows(file: Bytes) -> Vec<Row> {
    let batches = rowset::decode(file).unwrap();
    batches.iter().flat_map(to_json).collect()
}

/// Runs a future to its end on this thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(work)
}

/// Reads a file of the repository that has one JSON value on each line.
pub fn json_lines<T: DeserializeOwned>(path: &str) -> Vec<T> {
    let text = std::fs::read_to_string(project(path)).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Text as some Windows programs save it.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The seeds that a random search runs: those of `SEEDS=FROM..TO` if it is set.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return default;
    };
    let (from, to) = seeds.split_once("..").expect("SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Copies the bytes of every file under `from`, and not their modes.
pub fn copy_folder(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry.unwrap();
        if !entry.file_type().is_file() {
            continue;
        }

        let copy = to.join(entry.path().strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, std::fs::read(entry.path()).unwrap()).unwrap();
    }
}
