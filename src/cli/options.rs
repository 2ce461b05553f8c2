//! Flags that several commands share, and the reading of what they name.
//!
//! `agent` has the flags of the commands that write to an archive, and `archive` has those of the
//! commands that read one. The doc comment on a flag's field is its help text.

mod agent;
mod archive;
mod input;
#[cfg(feature = "kafka")]
mod kafka;
mod setting_flags;
mod tolerance;

pub use self::tolerance::ToleranceFlag;
pub use agent::{AgentOptions, ApprovalNeed, archive_url};
pub use archive::{ArchiveOptions, Reviewers};
#[cfg(feature = "query")]
pub use input::pseudonym_key;
#[cfg(feature = "query")]
pub use input::read_input;
pub use input::{open_input, pair};
