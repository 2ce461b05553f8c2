//! Looks after an archive once it is written, under a maintainer's key.
//!
//! A [`Maintainer`] can compact, place and release holds, acknowledge findings, and expire. Each
//! action is signed into the ledger before it touches any other file. So a reader can always tell
//! upkeep from tampering, and an action that was cut short is safe to run again.

mod acknowledge;
pub mod compact;
mod due;
mod error;
pub mod expire;
mod hold;
mod maintainer;
mod pass;
mod rollup;
mod rollup_file;

pub use self::error::MaintainError;
pub use self::expire::ExpiryMode;
pub use self::maintainer::Maintainer;
