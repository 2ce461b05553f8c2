//! What all the scans of one session share: the catalog that they read from, and their notes.
//!
//! DataFusion runs scans on its own tasks and returns only rows or an error. So a scan notes here
//! whatever qualifies the answer, and the session reads the notes once the query has run.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use crate::catalog::{Catalog, Finding, Ledger, Problem};
use crate::completeness::Scope;
use crate::format::manifest::{Object, Rows};
use crate::store::StoreError;

/// The archive that scans read, how they read it, and what they have met so far.
pub(super) struct ScanContext {
    pub catalog: Catalog,
    /// Whether each object is checked against its signed digest.
    pub verifies: bool,
    /// Whether each table has the columns `sink_object` and `sink_expires`.
    pub cites: bool,
    notes: Mutex<ScanNotes>,
}

/// What the scans have met. It only grows.
#[derive(Default)]
pub(super) struct ScanNotes {
    /// Each table that was scanned, with the times asked for.
    pub scopes: Vec<Scope>,
    /// Objects that are not as they were signed.
    pub mismatches: BTreeSet<Finding>,
    /// Rows that a scan would have read, and that have expired.
    pub expired: Vec<Rows>,
}

impl ScanContext {
    /// A context in which nothing has been scanned yet.
    pub fn new(catalog: Catalog, verifies: bool, cites: bool) -> Self {
        Self {
            catalog,
            verifies,
            cites,
            notes: Mutex::default(),
        }
    }

    /// Locks the notes.
    pub fn notes(&self) -> MutexGuard<'_, ScanNotes> {
        self.notes.lock().expect("no holder panics")
    }

    /// Says why an object can't be read as it was signed, and notes that as a finding. It is no
    /// finding if the object expired while the query ran, or if the store can't tell.
    pub async fn report_mismatch(&self, problem: Problem, object: &Object) -> String {
        match self.has_expired(object).await {
            Ok(has_expired) if has_expired => {
                format!("{} expired while the query ran; run it again", object.path)
            }
            Ok(_) => self.note_finding(problem, object).to_string(),
            Err(error) => error.to_string(),
        }
    }

    /// Reads the ledger afresh, since the expiry may have begun after the catalog was read.
    async fn has_expired(&self, object: &Object) -> Result<bool, StoreError> {
        let archive = &self.catalog.archive;
        let versions = archive.versions(&object.path).await?;
        if !versions.is_empty() {
            return Ok(false);
        }

        let ledger = Ledger::read(archive).await?;
        Ok(ledger.expiry_explains(object, archive.now()))
    }

    fn note_finding(&self, problem: Problem, object: &Object) -> Finding {
        let detail = if problem == Problem::Missing {
            "a manifest names it, and it is gone"
        } else {
            "its bytes do not match the digest that was signed"
        };
        let finding = Finding::new(problem, &object.path, detail);
        self.notes().mismatches.insert(finding.clone());
        finding
    }
}
