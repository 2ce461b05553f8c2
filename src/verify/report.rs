//! What `verify` answers. Its JSON is a documented format.

use serde::Serialize;

use super::approvals::Approvals;
use crate::catalog::{Acknowledgement, Finding, Trust};

/// The verdict on an archive, and what it rests on.
#[derive(Default, Serialize)]
pub struct VerificationReport {
    /// Whether `findings` is empty.
    pub ok: bool,
    /// How many writers have a trusted manifest.
    pub writers: usize,
    /// How many manifests and ledger entries are trusted.
    pub manifests: usize,
    /// How many objects, policies, indexes and rollups are as they were signed.
    pub objects: usize,
    /// The rows in those objects. A rollup's rows are copies, and don't count.
    pub rows: u64,
    /// The size of all that `objects` counts.
    pub bytes: u64,
    /// How many objects are gone, as an expiry allows.
    pub expired: usize,
    /// The paths that the last manifest of a chain names, and whose upload is not finished. It is
    /// in flight, or the node has died.
    pub unfinished: Vec<String>,
    /// Who approved the policies that ran.
    #[serde(flatten)]
    pub approvals: Approvals,
    /// The keys and heads that the verdict rests on.
    #[serde(flatten)]
    pub trust: Trust,
    /// What is wrong, and has not been acknowledged.
    pub findings: Vec<Finding>,
    /// What is wrong, and has been acknowledged.
    pub acknowledged: Vec<Acknowledgement>,
}
