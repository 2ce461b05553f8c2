//! What the tests share. A [`Node`] drives the real agent step by step, on a disk and a store that can fail. A
//! [`Site`] runs the binary.

pub mod disk;
pub mod entries;
pub mod logrotate;
pub mod logs;
mod node;
mod site;
pub mod store;
pub mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use auditsink::display::Row;
use auditsink::policy::Pipeline;

pub use self::node::{MAINTAINER, Node, TestClock, WRITER};
pub use self::site::{Ran, Running, Site};

/// Stands for content. It must be found nowhere but in the logs.
pub const SECRET: &str = "CONTENT_SENTINEL";
pub const REFUNDS: &str = "shop_refund_v1";
pub const LOGINS: &str = "shop_login_v1";
pub const GAPS: &str = "auditsink_gaps";
pub const REJECTIONS: &str = "auditsink_rejections";

pub static SHOP: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load(&project("tests/fixtures/shop/shop.yaml")).unwrap());

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `more` is empty, or further keys after a comma.
pub fn refund_with(n: u64, more: &str) -> String {
    format!(r#"{{"log_stream":"audit","audit_schema":"shop.refund.v1","n":{n}{more}}}"#)
}

pub fn refund(n: u64) -> String {
    refund_with(
        n,
        &format!(
            r#","actor":{{"id":"u-{}"}},"outcome":"approved","cents":{}"#,
            n % 7,
            n * 100
        ),
    )
}

pub fn login(n: u64) -> String {
    format!(r#"{{"audit_schema":"shop.login.v1","n":{n},"ok":true}}"#)
}

pub fn noise() -> String {
    format!(r#"{{"level":"debug","prompt":"{SECRET} é"}}"#)
}

/// A column of whole numbers, sorted.
pub fn numbers(rows: &[Row], column: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = rows
        .iter()
        .map(|row| row[column].as_u64().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}

pub fn texts<'a>(rows: &'a [Row], column: &str) -> Vec<&'a str> {
    rows.iter()
        .map(|row| row[column].as_str().unwrap())
        .collect()
}

pub fn holds_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

pub fn parquet_rows(file: bytes::Bytes) -> Vec<Row> {
    auditsink::format::rowset::decode(file)
        .unwrap()
        .iter()
        .flat_map(auditsink::display::to_json)
        .collect()
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(work)
}

pub fn json_lines<T: serde::de::DeserializeOwned>(path: &str) -> Vec<T> {
    std::fs::read_to_string(project(path))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let copy = to.join(entry.path().strip_prefix(from).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, std::fs::read(entry.path()).unwrap()).unwrap();
    }
}
