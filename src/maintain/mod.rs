//! The archive's life after it is written: compaction, holds, acknowledgements and expiry, under a maintainer key.

pub mod compact;
mod due;
pub mod expire;
pub mod hold;
mod rollup;

use crate::archive::keys::Signer;
use crate::archive::record::{Action, MAINTAINER, Record};
use crate::archive::signed::{self, FORMAT};
use crate::catalog::{Archive, Ledger, Listing};
use crate::clock::after;
use crate::policy::LockMode;
use crate::store::{Retention, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum MaintainError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Refused(String),
    #[error("cannot write a rollup: {0}")]
    Rollup(String),
}

type Result<T, E = MaintainError> = std::result::Result<T, E>;

pub struct Maintainer {
    archive: Archive,
    signer: Signer,
    /// As the writers' latest manifest has it.
    retention: Retention,
}

impl Maintainer {
    /// `archive` must trust `signer`.
    pub async fn open(archive: Archive, signer: Signer) -> Result<Self> {
        let mut days = archive.folders("manifests/").await?;
        days.sort_by_key(|day| day.parse::<jiff::civil::Date>().ok());
        let mut latest = None;
        for day in days.iter().rev().filter(|day| *day != MAINTAINER) {
            let mut listing = archive.list(&format!("manifests/{day}/")).await?;
            while let (None, Some(last)) = (&latest, listing.pop_last()) {
                latest = archive.manifests(Listing::from([last])).await?.pop().and_then(|opened| opened.valid.ok());
            }
            if latest.is_some() {
                break;
            }
        }
        let retention = match latest {
            Some((manifest, _)) => {
                let length = manifest.body.expires.duration_since(manifest.body.written);
                Retention { mode: manifest.body.lock, until: after(archive.now(), length) }
            }
            None if Ledger::read(&archive).await?.records.is_empty() => {
                return Err(MaintainError::Refused(
                    "no manifest is signed by a trusted key; check --archive and --key".into(),
                ));
            }
            None => Retention { mode: LockMode::None, until: archive.now() },
        };
        Ok(Self { archive, signer, retention })
    }

    /// Adds the record that `decide` asks for, if any, and returns its sequence. Whoever stores a sequence first has
    /// it, so after a lost race `decide` is asked again, with the winner's record in the ledger.
    async fn append(
        &self,
        ledger: &mut Ledger,
        decide: impl Fn(&Ledger) -> Result<Option<Action>>,
    ) -> Result<Option<u64>> {
        loop {
            ledger.refresh(&self.archive).await?;
            let Some(action) = decide(ledger)? else { return Ok(None) };
            let (sequence, previous) = (ledger.next, ledger.records.last().map(|record| record.digest));
            let record = Record { format: FORMAT, sequence, previous, written: self.archive.now(), action };
            let path = Record::path(sequence);
            let file =
                signed::sign(&path, &serde_json::to_vec(&record).expect("a record has only string keys"), &self.signer);
            let digest = crate::digest::Digest::of(&file);
            self.archive.create(&path, file.into(), self.retention).await?;
            // Read back, since a reply can be lost, and a retry then finds its own record.
            ledger.refresh(&self.archive).await?;
            if ledger.records.iter().any(|record| record.digest == digest) {
                return Ok(Some(sequence));
            }
            if ledger.next == sequence {
                return Err(MaintainError::Refused(format!(
                    "{path} was stored, but is not listed; check the right to list versions"
                )));
            }
        }
    }
}

/// A record that can't be read may be a hold, or a commit.
fn require_sound(ledger: &Ledger) -> Result<()> {
    match ledger.findings.iter().find(|finding| !ledger.is_acknowledged(finding)) {
        Some(finding) => {
            Err(MaintainError::Refused(format!("{finding}; give every maintainer's --key, or acknowledge it")))
        }
        None => Ok(()),
    }
}
