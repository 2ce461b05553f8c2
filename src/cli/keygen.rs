//! `keygen`: makes a signing key and its public half.

use std::path::PathBuf;

use anyhow::ensure;

use super::output::print;
use super::{Outcome, Status};
use crate::format::keys::{PRIVATE_FILE, PUBLIC_FILE, Role, Signer};

/// The arguments of `keygen`.
#[derive(clap::Args)]
pub struct KeygenCommand {
    dir: PathBuf,
    /// What the key may sign
    #[arg(long, value_enum, default_value = "writer")]
    role: RoleName,
}

/// A [`Role`] as a flag's value, so that the library needs no clap.
#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleName {
    /// Appends records. Nodes hold these.
    Writer,
    /// Compacts, expires, holds and acknowledges.
    Maintainer,
}

impl From<RoleName> for Role {
    fn from(role: RoleName) -> Self {
        match role {
            RoleName::Writer => Self::Writer,
            RoleName::Maintainer => Self::Maintainer,
        }
    }
}

impl KeygenCommand {
    /// Writes both files, unless the folder has a private key already.
    pub fn run(self) -> Outcome {
        let private = self.dir.join(PRIVATE_FILE);
        let public = self.dir.join(PUBLIC_FILE);
        ensure!(
            !private.exists(),
            "{} exists, and a key is never replaced; give another folder",
            private.display()
        );

        Signer::generate(self.role.into()).write(&self.dir)?;
        print(format_args!(
            "Keep {} secret. Give {} to auditors.",
            private.display(),
            public.display()
        ))?;
        Ok(Status::Done)
    }
}
