//! The key that an archiver signs with, and the keys that it trusts.
//!
//! The files are read again while it runs, so that a key can be added or removed with no restart.

use std::path::PathBuf;
use std::sync::Arc;

use super::error::ArchiverError;
use crate::agent::upload::KeyFile;
use crate::format::keys::{KeyError, Signer, TrustedKeys};
use crate::policy::Settings;
use crate::spool::StateDirectory;

/// All the keys that an archiver knows.
pub struct ArchiverKeys {
    signing_key: KeyFile,
    /// Each key that this process has signed with, since the end of a chain may be under any of
    /// them.
    own_keys: Vec<Signer>,
    /// The public keys of the agents, and of other archivers.
    public_files: Vec<PathBuf>,
    /// The own keys and the public ones, as of the last time that all the files could be read.
    trusted: Arc<TrustedKeys>,
    /// Batches under these keys are passed over, as a gap.
    skipped: Vec<[u8; 32]>,
    /// Whether the last reading failed. A run of failures is logged once.
    is_unreadable: bool,
}

impl ArchiverKeys {
    /// Reads the signing key that the settings choose, and the public keys in `public_files`.
    /// Batches that an untrusted key in `skipped` has signed will be passed over.
    pub fn read(
        settings: &Settings,
        public_files: Vec<PathBuf>,
        skipped: Vec<[u8; 32]>,
    ) -> Result<Self, ArchiverError> {
        let signing_key = KeyFile::choose(settings, || -> Result<_, ArchiverError> {
            let state = StateDirectory::lock(&settings.state).map_err(ArchiverError::State)?;
            Ok(state.own_key()?)
        })?;

        let mut keys = Self {
            signing_key,
            own_keys: Vec::new(),
            public_files,
            trusted: Arc::default(),
            skipped,
            is_unreadable: false,
        };
        keys.read_trusted()?;
        Ok(keys)
    }

    /// Reads the files again. If one can't be read, the trusted keys stay as they were.
    pub(super) fn reload(&mut self) {
        let result = self.read_trusted();
        if let Err(error) = &result
            && !self.is_unreadable
        {
            tracing::error!(%error, "keeping the last good public keys");
        }
        self.is_unreadable = result.is_err();
    }

    /// The key to sign the next manifest with.
    pub(super) fn signer(&mut self) -> Signer {
        self.signing_key.current().clone()
    }

    pub(super) fn trusted(&self) -> Arc<TrustedKeys> {
        self.trusted.clone()
    }

    pub(super) fn is_skipped(&self, key: &[u8; 32]) -> bool {
        self.skipped.contains(key)
    }

    fn read_trusted(&mut self) -> Result<(), KeyError> {
        let signer = self.signer();
        let public = signer.public();
        if !self.own_keys.iter().any(|own| own.public() == public) {
            self.own_keys.push(signer);
        }

        let mut trusted = TrustedKeys::read(&self.public_files, &[])?;
        for own in &self.own_keys {
            trusted.add(own);
        }
        self.trusted = Arc::new(trusted);
        Ok(())
    }
}
