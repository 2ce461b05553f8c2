//! What an archive holds, according to the files that trusted keys have signed.
//!
//! There are two ways through an archive:
//!
//! - A [`Catalog`] is the quick way, for queries, coverage and evidence. It reads indexes in place
//!   of the manifests that they cover, so its cost does not grow with the number of manifests.
//! - A [`DayReader`] reads every manifest, one day at a time, for verification, expiry and holds.
//!
//! Both rest on the same parts, so they come to the same verdict. An [`ArchiveClient`] reads files
//! and checks their signatures. The [`Ledger`] says what maintainers have done. [`Chains`] says
//! whether the writers' manifests hold together. Whatever is wrong is a [`Finding`].

mod chains;
mod client;
mod contents;
mod day;
mod definitions;
mod event_times;
mod finding;
#[cfg(test)]
pub(crate) mod fixtures;
mod heads;
mod indexes;
mod inventory;
mod ledger;
mod proofs;
mod recorded_expiry;
mod signed_files;
mod snapshot;
mod tables;

pub use self::chains::{ChainPart, LostManifests};
pub(crate) use self::chains::{Chains, NO_TRUSTED_MANIFEST};
pub use self::client::{ArchiveClient, Listing, Trust, candidates};
pub(crate) use self::day::{ApprovalClaim, Day, DayReader};
pub use self::definitions::Engine;
pub use self::finding::{Finding, Problem};
pub use self::heads::{ChainHead, Heads};
pub(crate) use self::indexes::{Indexes, usable_indexes};
pub(crate) use self::inventory::{Inventory, ManifestSummary, RollupGroup};
pub use self::ledger::{Acknowledgement, Ledger};
pub(crate) use self::proofs::{ExpiredEnds, read_expired_ends};
pub use self::recorded_expiry::RecordedExpiry;
pub use self::signed_files::Opened;
pub use self::snapshot::{Catalog, Entry, UnfinishedRows};
pub use self::tables::tables;
