//! Moves sealed batches from the spool to their destination.
//!
//! The [`Uploader`] empties the spool's outbox on a thread of its own, so tailing never waits for
//! the store. It gives each sealed batch to a [`Delivery`], and tries again while that fails.
//! [`ArchiveDelivery`] stores a batch in an archive. Fleet mode has a delivery that publishes it.

mod archive;
mod delivery;
mod key_file;
mod manifest_store;
mod uploader;

pub use self::archive::ArchiveDelivery;
pub use self::delivery::Delivery;
pub use self::key_file::KeyFile;
pub use self::manifest_store::{CreateFile, ManifestStore, is_worth_retrying};
pub use self::uploader::Uploader;
