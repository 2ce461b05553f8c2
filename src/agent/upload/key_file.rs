//! The key that an agent or an archiver signs with.

use std::path::PathBuf;

use crate::format::keys::{KeyError, Role, Signer};
use crate::policy::Settings;

/// A writer's private key. It is read again for each use, so that a rotated Secret takes effect
/// without a restart.
#[derive(Clone)]
pub struct KeyFile {
    path: PathBuf,
    /// The last key that the file was seen to hold.
    signer: Signer,
}

impl KeyFile {
    /// Reads the key that the settings name, or else the state directory's own.
    ///
    /// `own_key` gives the path of the latter. It is called only if needed, since an archiver that
    /// is given a key has no state directory.
    pub fn choose<E: From<KeyError>>(
        settings: &Settings,
        own_key: impl FnOnce() -> Result<PathBuf, E>,
    ) -> Result<Self, E> {
        let path = match &settings.signing_key {
            Some(path) => path.clone(),
            None => own_key()?,
        };
        Ok(Self::read(path)?)
    }

    /// Fails unless the file holds a writer's key now.
    pub fn read(path: PathBuf) -> Result<Self, KeyError> {
        let signer = Signer::read(&path, Role::Writer)?;
        Ok(Self { path, signer })
    }

    /// A key that is in no file, for trying whether a delivery can be opened.
    pub fn throwaway() -> Self {
        Self {
            path: PathBuf::new(),
            signer: Signer::generate(Role::Writer),
        }
    }

    /// The key that the file holds now, or the last good one if it holds none.
    pub fn current(&mut self) -> &Signer {
        match Signer::read(&self.path, Role::Writer) {
            Ok(signer) => self.signer = signer,
            Err(error) => tracing::error!(%error, "keeping the last good signing key"),
        }
        &self.signer
    }
}
