//! Turns what an agent sealed into the next manifest of its chain.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::encode::Sealed;
use super::ids::{Sequence, WriterId};
use super::keys::Signer;
use super::layout;
use super::manifest::{Manifest, ManifestKind, Object, Report};
use super::signed::{self, FORMAT};
use crate::clock::{after, days};
use crate::digest::Digest;
use crate::policy::{LockMode, Policy};
use crate::provenance::day_of;

/// A report and its objects: what one manifest will cover.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedBatch {
    pub report: Report,
    pub objects: Vec<Sealed>,
}

/// Where a writer's chain stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub writer: WriterId,
    /// The archive or topic that it is in.
    pub home: String,
    /// Of the next manifest, or in Kafka the next batch.
    pub sequence: Sequence,
    /// In Kafka: its partition, and the size of its messages, which decides their numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<(i32, usize)>,
    /// The node and the folder that it was made in. A copy of the state must not go on with the same chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The folder of its last manifest. Readers rely on a chain never going back to an earlier day's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    day: Option<Date>,
    previous: Option<Digest>,
    sealed: Timestamp,
    expires: Timestamp,
}

/// A signed manifest, whose bytes are fixed before its first upload.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignedManifest {
    pub path: String,
    pub file: String,
    pub manifest: Manifest,
}

/// The copy of a policy for the day of `written`. It outlasts every manifest of that day that names it.
pub fn policy_object(policy: &Policy, written: Timestamp) -> Object {
    let (bytes, day) = (policy.canonical(), day_of(written));
    let midnight = jiff::tz::Offset::UTC
        .to_timestamp(day.into())
        .unwrap_or(written);
    let (sha256, expires) = (
        Digest::of(&bytes),
        after(midnight, days(policy.longest_retention_days() + 2)),
    );
    Object {
        path: layout::policy(day, sha256),
        size: bytes.len() as u64,
        sha256,
        expires,
        rows: None,
    }
}

impl Chain {
    pub fn new(node: &str, home: &str, owner: &str) -> Self {
        Self {
            writer: WriterId::new_for_node(node),
            home: home.to_owned(),
            sequence: Sequence::FIRST,
            route: None,
            owner: Some(owner.to_owned()),
            day: None,
            previous: None,
            sealed: Timestamp::UNIX_EPOCH,
            expires: Timestamp::UNIX_EPOCH,
        }
    }

    /// `None` before the first manifest.
    pub fn folder_of_last_manifest(&self) -> Option<String> {
        self.day.map(|day| layout::writer_folder(day, &self.writer))
    }

    /// The first release recorded no owner, and then the node's name alone tells.
    pub fn belongs_to(&self, node: &str, owner: &str) -> bool {
        self.writer.is_of_node(node) && self.owner.as_deref().is_none_or(|known| known == owner)
    }

    /// `lock` is the mode that it will be stored under. `now` is by this node's clock, and `skew` makes it the store's.
    pub fn append(
        &mut self,
        sealed_batch: SealedBatch,
        (policy, lock): (&Policy, LockMode),
        signer: &Signer,
        now: Timestamp,
        skew: SignedDuration,
    ) -> SignedManifest {
        let written = after(now, skew);
        let day = day_of(written).max(self.day.unwrap_or(day_of(self.sealed)));
        self.day = Some(day);
        // The clock may have been wrong when the sealed batch was sealed, in either direction, and been set right since.
        self.sealed = after(sealed_batch.report.sealed, skew)
            .max(self.sealed)
            .min(written);
        self.expires = self
            .expires
            .max(after(self.sealed, days(policy.longest_retention_days())));
        let object = |sealed: Sealed| Object {
            path: sealed
                .rows
                .object_path(&self.writer, self.sequence)
                .named(&sealed.sha256.short()),
            expires: after(
                self.sealed,
                days(policy.retention_days_of(&sealed.rows.table)),
            ),
            rows: Some(sealed.rows_under(policy, self.sealed)),
            size: sealed.size,
            sha256: sealed.sha256,
        };
        let mut report = Report {
            writer: self.writer.clone(),
            ..sealed_batch.report
        };
        report.check_clock(written, skew);
        let kind = report.kind;
        let manifest = Manifest {
            format: FORMAT,
            kind,
            writer: self.writer.clone(),
            sequence: self.sequence,
            previous: self.previous,
            written,
            expires: self.expires,
            lock,
            policies: (kind != ManifestKind::Stop)
                .then(|| policy_object(policy, written))
                .into_iter()
                .collect(),
            objects: sealed_batch.objects.into_iter().map(object).collect(),
            reports: vec![report],
            partition: None,
        };
        let body = serde_json::to_vec(&manifest).expect("a manifest has only string keys");
        let path = layout::agent_manifest(day, &self.writer, self.sequence, Digest::of(&body));
        let file = signed::sign(&path, &body, signer);
        (self.sequence, self.previous) = (self.sequence.next(), Some(Digest::of(&file)));
        SignedManifest {
            path,
            file: String::from_utf8(file).expect("JSON is UTF-8"),
            manifest,
        }
    }
}
