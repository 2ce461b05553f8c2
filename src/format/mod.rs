//! The archive's stored formats, which docs/format.md describes.
//!
//! [`encode`] makes Parquet objects from rows, and [`rowset`] reads them back. A writer names its
//! objects in a [`manifest`], which [`chain`] links to the one before. A maintainer records each
//! action in a [`ledger_entry`]. Both are stored in the frame of [`signed`], under one of the
//! [`keys`]. [`layout`] gives every file its path, and [`ids`] has the names of chains.

pub mod chain;
pub mod encode;
pub mod ids;
pub mod keys;
pub mod layout;
pub mod ledger_entry;
pub mod manifest;
pub mod rowset;
pub mod signed;
