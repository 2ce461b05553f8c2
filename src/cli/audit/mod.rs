//! The auditor's commands that need no query engine: `verify`, `coverage` and `tables`.
//!
//! Each has a file with its arguments, what it runs, and the wording of its result.

mod catalog;
mod coverage;
mod tables;
mod verify;

#[cfg(feature = "query")]
pub use self::catalog::read_catalog;
pub use self::coverage::CoverageCommand;
pub use self::tables::Tables;
pub use self::verify::{Verify, describe_verified};
