//! The archive's formats: Parquet objects, the signed manifests that name them, and the keys that sign.

pub mod chain;
pub mod encode;
pub mod ids;
pub mod keys;
pub mod layout;
pub mod ledger_entry;
pub mod manifest;
pub mod rowset;
pub mod signed;
