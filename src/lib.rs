//! auditsink keeps approved audit records from pod logs in a locked, signed Parquet archive.
//!
//! docs/architecture.md says how the modules fit. The command line is the stable interface; this library is not.

pub mod admit;
pub mod agent;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod completeness;
pub mod coverage;
pub mod digest;
pub mod display;
pub mod doctor;
#[cfg(feature = "query")]
pub mod evidence;
#[cfg(feature = "kafka")]
pub mod fleet;
pub mod format;
pub mod framing;
pub mod maintain;
pub mod metrics;
pub mod pages;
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
pub mod verify;
