//! auditsink keeps approved audit records from pod logs in a locked, signed Parquet archive.
//!
//! docs/architecture.md says how the modules fit. The command line is the stable interface, and
//! this library is not. A module is public only if the tests or the benchmarks need it.

pub mod admit;
pub mod agent;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod completeness;
pub mod coverage;
pub mod digest;
pub mod display;
mod doctor;
#[cfg(feature = "query")]
mod evidence;
#[cfg(feature = "kafka")]
pub mod fleet;
pub mod format;
mod framing;
pub mod maintain;
pub mod metrics;
mod pages;
mod parallel;
pub mod policy;
pub mod progress;
pub mod provenance;
#[cfg(feature = "query")]
pub mod query;
mod retry;
pub mod review;
pub mod spool;
pub mod store;
pub mod tail;
mod text;
mod time_text;
pub mod verify;
