//! Checks every byte under an archive against what its chains have signed.
//!
//! Writers and maintainers may be at work meanwhile, so the order of the steps matters:
//!
//! 1. List every stored version. Each of them must be accounted for by the end.
//! 2. Read the ledger, and then each day in turn. Check its manifests, their claims of approval,
//!    their objects, the rollups, and whether anything is overdue.
//! 3. Read the ledger again, since an expiry may have begun, and look again for what was absent.
//! 4. Report each version from the first step that nothing has named.
//! 5. Check that the chains hold together, and set acknowledged findings apart.
//!
//! Memory holds one day's manifests at a time, and eight bytes for each other file.

mod approvals;
mod expiry;
mod manifests;
mod objects;
mod report;
mod rollups;
mod strays;
mod unaccounted;
mod verifier;

use jiff::Timestamp;

pub use self::approvals::Approvals;
pub use self::report::VerificationReport;
pub use self::strays::PROBE_BYTES;
use self::verifier::Verifier;
use crate::catalog::{ArchiveClient, Chains, Day, DayReader, ExpiredEnds, Heads, Ledger};
use crate::policy::signers::AllowedSigners;
use crate::progress::SharedMeter;
use crate::store::Result;

/// An archive as verification found it.
pub struct Verification {
    /// The verdict, and what it rests on.
    pub outcome: VerificationReport,
    /// The ledger as it was after the last day had been checked.
    pub(crate) ledger: Ledger,
    /// When that ledger was read, by the store's clock.
    pub(crate) now: Timestamp,
    pub(crate) chains: Chains,
    expired_ends: ExpiredEnds,
}

/// A day that has just been checked, with the ledger and the time by which it was judged.
pub(crate) struct CheckedDay<'a> {
    pub day: Day,
    pub ledger: &'a Ledger,
    pub now: Timestamp,
}

impl Verification {
    /// Verifies an archive. With `reviewers`, an approval counts only if one of them signed it.
    /// `progress` counts bytes.
    pub async fn run(
        archive: ArchiveClient,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
    ) -> Result<Self> {
        Self::run_with(archive, reviewers, progress, async |_| Ok(())).await
    }

    /// As [`Self::run`], and hands each day to `visit`, oldest first. That lets expiry work on
    /// exactly what was verified, without reading the archive twice.
    pub(crate) async fn run_with(
        archive: ArchiveClient,
        reviewers: Option<&AllowedSigners>,
        progress: &SharedMeter,
        mut visit: impl AsyncFnMut(CheckedDay<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut verifier = Verifier::start(archive, progress).await?;

        let mut days = DayReader::open(&verifier.archive, &verifier.ledger).await?;
        while let Some(mut day) = days.next(&verifier.ledger, &verifier.ledger.holds).await? {
            verifier.check_manifests(&mut day);
            verifier.check_approvals(&day, reviewers).await?;
            verifier.check_objects(&day.inventory).await?;
            verifier.check_retention(&day.inventory);

            let checked = CheckedDay {
                day,
                ledger: &verifier.ledger,
                now: verifier.now,
            };
            visit(checked).await?;
        }

        verifier.refresh_ledger().await?;
        verifier.check_absent_objects().await?;
        let expired_ends = verifier.check_proofs().await?;
        verifier.account_for_ledger().await?;
        verifier.check_strays().await?;
        verifier.conclude(&expired_ends);

        Ok(Self {
            outcome: verifier.report,
            ledger: verifier.ledger,
            now: verifier.now,
            chains: verifier.chains,
            expired_ends,
        })
    }

    /// The heads to save, so that a later reader can tell whether a chain was cut short.
    pub fn heads(&self) -> Heads {
        self.chains.heads(&self.ledger, &self.expired_ends)
    }
}
