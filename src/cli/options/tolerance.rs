//! The flag by which a user accepts silences.

use jiff::SignedDuration;

use crate::clock::parse_duration;
use crate::completeness::Tolerance;

/// `--tolerate`, for the commands whose verdict a silence can take away.
#[derive(Default, clap::Args)]
pub struct ToleranceFlag {
    /// Accept a silence up to this long, even if logs may have come and gone in it
    /// [default: 30s, and a restart only if the node shows that none did]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    tolerate: Option<SignedDuration>,
}

impl ToleranceFlag {
    /// What the user has accepted.
    pub fn tolerance(&self) -> Tolerance {
        self.tolerate.map_or(Tolerance::Default, Tolerance::UpTo)
    }
}
