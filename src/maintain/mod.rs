//! The archive's life after it is written: compaction, holds, acknowledgements and expiry, under a maintainer key.

pub mod compact;
mod due;
pub mod expire;
pub mod hold;
mod rollup;

use std::collections::BTreeMap;

use crate::catalog::{ArchiveClient, Ledger};
use crate::clock::after;
use crate::format::ids::Sequence;
use crate::format::keys::Signer;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Action, LedgerEntry};
use crate::format::signed::{self, FORMAT};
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
    archive: ArchiveClient,
    signer: Signer,
    /// For its own files: the strongest and longest lock that any writer asked for on the latest day.
    retention: Retention,
}

impl Maintainer {
    /// `archive` must trust `signer`.
    pub async fn open(archive: ArchiveClient, signer: Signer) -> Result<Self> {
        let retention = match writers_retention(&archive).await? {
            Some(retention) => retention,
            None if Ledger::read(&archive).await?.entries.is_empty() => {
                return Err(MaintainError::Refused(
                    "no manifest is signed by a trusted key; check --archive and --key".into(),
                ));
            }
            None => Retention {
                mode: LockMode::None,
                until: archive.now(),
            },
        };
        Ok(Self {
            archive,
            signer,
            retention,
        })
    }

    /// Adds the record that `decide` asks for, if any, and returns its sequence. Whoever stores a sequence first has
    /// it, so after a lost race `decide` is asked again, with the winner's record in the ledger.
    async fn append(
        &self,
        ledger: &mut Ledger,
        decide: impl Fn(&Ledger) -> Result<Option<Action>>,
    ) -> Result<Option<Sequence>> {
        loop {
            ledger.refresh(&self.archive).await?;
            let Some(action) = decide(ledger)? else {
                return Ok(None);
            };
            let (sequence, previous) = (
                ledger.next,
                ledger.entries.last().map(|record| record.digest),
            );
            let record = LedgerEntry {
                format: FORMAT,
                sequence,
                previous,
                written: self.archive.now(),
                action,
            };
            let path = layout::ledger_entry(sequence);
            let file = signed::sign(
                &path,
                &serde_json::to_vec(&record).expect("a record has only string keys"),
                &self.signer,
            );
            let digest = crate::digest::Digest::of(&file);
            self.archive
                .create(&path, file.into(), self.retention)
                .await?;
            // Read back, since a reply can be lost, and a retry then finds its own record.
            ledger.refresh(&self.archive).await?;
            if ledger.entries.iter().any(|record| record.digest == digest) {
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

/// `None` if no manifest is trusted.
async fn writers_retention(archive: &ArchiveClient) -> Result<Option<Retention>> {
    let mut days = archive.folders(layout::MANIFESTS).await?;
    days.sort_by_key(|day| day.parse::<jiff::civil::Date>().ok());
    for day in days.iter().rev().filter(|day| layout::is_day_folder(day)) {
        let listing = archive.list(&layout::day_folder(day)).await?;
        let mut last_by_writer = BTreeMap::new();
        for (path, versions) in &listing {
            if let Some(ManifestPath { writer, .. }) = ManifestPath::parse(path) {
                last_by_writer.insert(writer, (path.clone(), versions.clone()));
            }
        }
        let mut opened = archive
            .manifests(last_by_writer.into_values().collect())
            .await?;
        // A stray file may end a folder.
        if opened.iter().any(|last| last.valid.is_err()) {
            opened = archive.manifests(listing).await?;
        }

        let manifests: Vec<_> = opened
            .into_iter()
            .filter_map(|file| Some(file.valid.ok()?.0.body))
            .collect();
        let mode = manifests.iter().map(|manifest| manifest.lock).max();
        let length = manifests
            .iter()
            .map(|manifest| manifest.expires.duration_since(manifest.written));
        if let (Some(mode), Some(length)) = (mode, length.max()) {
            return Ok(Some(Retention {
                mode,
                until: after(archive.now(), length),
            }));
        }
    }
    Ok(None)
}

/// A record that can't be read may be a hold, or a commit.
fn require_sound(ledger: &Ledger) -> Result<()> {
    match ledger
        .findings
        .iter()
        .find(|finding| !ledger.is_acknowledged(finding))
    {
        Some(finding) => Err(MaintainError::Refused(format!(
            "{finding}; give every maintainer's --key, or acknowledge it"
        ))),
        None => Ok(()),
    }
}
