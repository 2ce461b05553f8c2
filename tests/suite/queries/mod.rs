//! What `query` sees, and what it refuses.

mod output;
mod resources;
mod rows;
mod sql;

use serde_json::Value;

use crate::rig::{Site, refund_with};

/// A site whose archive has refunds 1 to 4. The last has a tag that a spreadsheet would run.
fn four_refunds() -> Site {
    let site = Site::new();
    let mut pod = site.container("a");
    pod.refunds(1..4);
    pod.print(refund_with(4, r#","tags":["=cmd"]"#));
    site.once();
    site
}

/// The rows of a query that must exit 0, as an array of objects.
#[track_caller]
fn json_rows(site: &Site, sql: &str) -> Value {
    site.feed("query --format json", sql).exits(0).json()
}
