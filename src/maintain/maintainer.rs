//! What every action of a maintainer shares: its key, its object lock, and how it adds an entry to
//! the ledger.
//!
//! Maintainers take no lock against each other. An entry's path is its sequence alone, and a store
//! creates a path only once, so of two racing maintainers exactly one gets each place.

use std::collections::BTreeMap;

use jiff::civil::Date;

use super::error::{MaintainError, Result};
use crate::catalog::{ArchiveClient, Ledger};
use crate::clock::after;
use crate::digest::Digest;
use crate::format::ids::Sequence;
use crate::format::keys::Signer;
use crate::format::layout::{self, ManifestPath};
use crate::format::ledger_entry::{Action, LedgerEntry};
use crate::format::manifest::Manifest;
use crate::format::signed::{self, FORMAT};
use crate::policy::LockMode;
use crate::store::Retention;

/// An archive, and a key that may compact, expire, hold and acknowledge in it.
pub struct Maintainer {
    pub(super) archive: ArchiveClient,
    signer: Signer,
    /// The object lock for the maintainer's own files. A maintainer has no policy, so this is the
    /// strongest and longest lock that any writer asked for on the latest day.
    pub(super) retention: Retention,
}

impl Maintainer {
    /// Prepares to maintain an archive, whose keys must include `signer`'s.
    pub async fn open(archive: ArchiveClient, signer: Signer) -> Result<Self> {
        let retention = match writers_retention(&archive).await? {
            Some(retention) => retention,
            None => {
                // An archive whose manifests have all expired still has its ledger.
                if Ledger::read(&archive).await?.entries.is_empty() {
                    return Err(MaintainError::NothingTrusted);
                }
                Retention {
                    mode: LockMode::None,
                    until: archive.now(),
                }
            }
        };

        Ok(Self {
            archive,
            signer,
            retention,
        })
    }

    /// Brings `ledger` up to date, and adds the action that `decide` asks for, if any. Returns the
    /// sequence of the new entry.
    ///
    /// After a lost race, `decide` is asked again, with the winner's entry in the ledger.
    pub(super) async fn append(
        &self,
        ledger: &mut Ledger,
        decide: impl Fn(&Ledger) -> Result<Option<Action>>,
    ) -> Result<Option<Sequence>> {
        loop {
            ledger.refresh(&self.archive).await?;
            let Some(action) = decide(ledger)? else {
                return Ok(None);
            };

            let sequence = ledger.next_sequence;
            let path = layout::ledger_entry(sequence);
            let file = self.sign_next_entry(ledger, &path, action);
            let digest = Digest::of(&file);
            self.archive
                .create(&path, file.into(), self.retention)
                .await?;

            // The store's reply does not say who won. A reply can be lost, and the retry then
            // finds the path taken by its own entry. So the entry is read back.
            ledger.refresh(&self.archive).await?;
            if ledger.entries.iter().any(|entry| entry.digest == digest) {
                return Ok(Some(sequence));
            }
            if ledger.next_sequence == sequence {
                return Err(MaintainError::EntryNotListed(path));
            }
        }
    }

    fn sign_next_entry(&self, ledger: &Ledger, path: &str, action: Action) -> Vec<u8> {
        let entry = LedgerEntry {
            format: FORMAT,
            sequence: ledger.next_sequence,
            previous: ledger.entries.last().map(|entry| entry.digest),
            written: self.archive.now(),
            action,
        };
        let body = serde_json::to_vec(&entry).expect("a ledger entry has only string keys");
        signed::sign(path, &body, &self.signer)
    }
}

/// Refuses a ledger with an open finding, since an entry that can't be read may be a hold or a
/// commit.
pub(super) fn require_sound(ledger: &Ledger) -> Result<()> {
    match ledger.open_findings().next() {
        Some(finding) => Err(MaintainError::UnsoundLedger(Box::new(finding.clone()))),
        None => Ok(()),
    }
}

/// The strongest and longest lock of the latest day that has a trusted manifest, if any has.
async fn writers_retention(archive: &ArchiveClient) -> Result<Option<Retention>> {
    let mut days = archive.day_folders().await?;
    days.sort_by_key(|day| day.parse::<Date>().ok());

    for day in days.iter().rev() {
        let manifests = last_manifests_of(archive, day).await?;
        let strongest = manifests.iter().map(|manifest| manifest.lock).max();
        let longest = manifests
            .iter()
            .map(|manifest| manifest.expires.duration_since(manifest.written))
            .max();

        if let Some(mode) = strongest
            && let Some(length) = longest
        {
            let until = after(archive.now(), length);
            return Ok(Some(Retention { mode, until }));
        }
    }
    Ok(None)
}

/// Each writer's last manifest of a day. If a stray file ends some writer's folder, this returns
/// all the day's trusted manifests instead.
async fn last_manifests_of(archive: &ArchiveClient, day: &str) -> Result<Vec<Manifest>> {
    let listing = archive.list(&layout::day_folder(day)).await?;
    let mut last_by_writer = BTreeMap::new();
    for (path, versions) in &listing {
        if let Some(place) = ManifestPath::parse(path) {
            last_by_writer.insert(place.writer, (path.clone(), versions.clone()));
        }
    }

    let last_files = last_by_writer.into_values().collect();
    let mut files = archive.manifests(last_files).await?;
    if files.iter().any(|file| file.valid.is_err()) {
        files = archive.manifests(listing).await?;
    }

    let trusted = files.into_iter().filter_map(|file| file.valid.ok());
    Ok(trusted.map(|(manifest, _)| manifest.body).collect())
}
