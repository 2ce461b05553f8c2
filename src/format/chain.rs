//! Makes the next manifest of a chain.
//!
//! Every writer fills in a [`ManifestDraft`], and signs it for a [`ChainPosition`]. An agent keeps
//! its position in its spool, as a [`Chain`]. An archiver has no spool, and takes its position from
//! the last manifest in the archive.

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::encode::SealedObject;
use super::ids::{Sequence, WriterId};
use super::keys::Signer;
use super::layout;
use super::manifest::{Manifest, ManifestKind, Object, Partition, Report};
use super::signed::{self, FORMAT};
use crate::clock::{after, day_of, days};
use crate::digest::Digest;
use crate::policy::{LockMode, Policy};

/// A report and the objects that were sealed with it. An agent makes one manifest of each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedBatch {
    /// Its writer is empty, since the chain is chosen only when the batch is delivered.
    pub report: Report,
    /// Their bytes are in the spool, under the same indexes.
    pub objects: Vec<SealedObject>,
}

/// A signed manifest. Its bytes are fixed before its first upload, so every attempt stores the
/// same file.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignedManifest {
    /// The signature holds only at this path.
    pub path: String,
    /// The whole file, with its signature.
    pub file: String,
    /// What the file says.
    pub manifest: Manifest,
}

impl SignedManifest {
    /// The digest of the file, which the next manifest of the chain holds.
    pub fn digest(&self) -> Digest {
        Digest::of(self.file.as_bytes())
    }
}

/// Where the next manifest of a chain goes.
pub struct ChainPosition<'a> {
    /// The chain's name.
    pub writer: &'a WriterId,
    /// The number that the manifest gets.
    pub sequence: Sequence,
    /// The digest of the manifest before it. Only the first has none.
    pub previous: Option<Digest>,
    /// When the manifest before it expires. A chain expires in order, from its start.
    pub earliest_expiry: Timestamp,
}

/// What a manifest will say, apart from its place in a chain.
pub struct ManifestDraft<'a> {
    /// Why it is written.
    pub kind: ManifestKind,
    /// The present, by the store's clock.
    pub written: Timestamp,
    /// When its retention starts, by the store's clock. Its objects' retention starts then too.
    pub retained_from: Timestamp,
    /// The mode that it will be stored under.
    pub lock: LockMode,
    /// The policies of its reports and rows. It is kept for the longest retention in any of them.
    pub policies: &'a [&'a Policy],
    /// Each is made by [`rows_object`].
    pub objects: Vec<Object>,
    /// An agent's one report, or all that an archiver has gathered.
    pub reports: Vec<Report>,
    /// Only an archiver has one.
    pub partition: Option<Partition>,
}

impl ManifestDraft<'_> {
    /// Signs it as the manifest at `position`. `path_for` is given the digest of its body.
    pub fn sign(
        self,
        position: ChainPosition<'_>,
        signer: &Signer,
        path_for: impl FnOnce(Digest) -> String,
    ) -> SignedManifest {
        let manifest = Manifest {
            format: FORMAT,
            kind: self.kind,
            writer: position.writer.clone(),
            sequence: position.sequence,
            previous: position.previous,
            written: self.written,
            expires: self.end_of_retention().max(position.earliest_expiry),
            lock: self.lock,
            policies: self.policy_copies(),
            objects: self.objects,
            reports: self.reports,
            partition: self.partition,
        };

        let body = serde_json::to_vec(&manifest).expect("a manifest has only string keys");
        let path = path_for(Digest::of(&body));
        let file = signed::sign(&path, &body, signer);

        SignedManifest {
            path,
            file: String::from_utf8(file).expect("JSON is UTF-8"),
            manifest,
        }
    }

    fn end_of_retention(&self) -> Timestamp {
        let retentions = self
            .policies
            .iter()
            .map(|policy| policy.longest_retention_days());
        let longest = retentions.max().unwrap_or_default();
        after(self.retained_from, days(longest))
    }

    /// One for each policy, in the same order, except that a stop names none.
    fn policy_copies(&self) -> Vec<Object> {
        if self.kind == ManifestKind::Stop {
            return Vec::new();
        }
        self.policies
            .iter()
            .map(|policy| policy_copy(policy, self.written))
            .collect()
    }
}

/// The copy of a policy for the day of `written`. It outlasts every manifest of that day that names
/// it.
fn policy_copy(policy: &Policy, written: Timestamp) -> Object {
    let bytes = policy.canonical();
    let sha256 = Digest::of(&bytes);
    let day = day_of(written);
    let midnight = Offset::UTC.to_timestamp(day.into()).unwrap_or(written);

    Object {
        path: layout::policy(day, sha256),
        size: bytes.len() as u64,
        sha256,
        expires: after(midnight, days(policy.longest_retention_days() + 2)),
        rows: None,
    }
}

/// How a manifest names a Parquet file whose rows `policy` admitted.
pub fn rows_object(
    sealed: &SealedObject,
    path: String,
    policy: &Policy,
    retained_from: Timestamp,
) -> Object {
    let retention = days(policy.retention_days_of(&sealed.rows.table));
    Object {
        path,
        size: sealed.size,
        sha256: sealed.sha256,
        expires: after(retained_from, retention),
        rows: Some(sealed.rows_under(policy, retained_from)),
    }
}

/// Where an agent's chain stands. The spool stores it, so its keys are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chain {
    /// The chain's name.
    pub writer: WriterId,
    /// The archive or topic that it is in. A chain never goes on in another.
    #[serde(rename = "home")]
    pub destination: String,
    /// The number of the next manifest, or in Kafka of the next batch.
    pub sequence: Sequence,
    /// It is set before the first batch goes to Kafka, and never changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<KafkaRoute>,
    /// The node and the folder that it was made in. A copy of the state must not go on with the
    /// same chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The folder of its last manifest. Readers rely on a chain never going back to an earlier
    /// day's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    day: Option<Date>,
    /// The digest of its last manifest.
    previous: Option<Digest>,
    /// When its last batch was sealed, by the store's clock.
    sealed: Timestamp,
    /// When its last manifest expires.
    expires: Timestamp,
}

/// How a chain's batches travel through Kafka. It is stored as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i32, usize)", into = "(i32, usize)")]
pub struct KafkaRoute {
    /// All of them go to this partition, which keeps them in order.
    pub partition: i32,
    /// The most that one message holds. It decides how rows are divided among batches, and so the
    /// batches' numbers.
    pub message_bytes: usize,
}

impl From<(i32, usize)> for KafkaRoute {
    fn from((partition, message_bytes): (i32, usize)) -> Self {
        Self {
            partition,
            message_bytes,
        }
    }
}

impl From<KafkaRoute> for (i32, usize) {
    fn from(route: KafkaRoute) -> Self {
        (route.partition, route.message_bytes)
    }
}

impl Chain {
    /// A chain with a new name, and no manifest yet.
    pub fn new(node: &str, destination: &str, owner: &str) -> Self {
        Self {
            writer: WriterId::new_for_node(node),
            destination: destination.to_owned(),
            sequence: Sequence::FIRST,
            route: None,
            owner: Some(owner.to_owned()),
            day: None,
            previous: None,
            sealed: Timestamp::UNIX_EPOCH,
            expires: Timestamp::UNIX_EPOCH,
        }
    }

    /// The folder in the archive that holds its last manifest, or `None` before the first.
    pub fn folder_of_last_manifest(&self) -> Option<String> {
        self.day.map(|day| layout::writer_folder(day, &self.writer))
    }

    /// Whether this node and this state directory began it. The first release recorded no owner,
    /// and then the node's name alone tells.
    pub fn belongs_to(&self, node: &str, owner: &str) -> bool {
        let is_same_owner = self.owner.as_deref().is_none_or(|known| known == owner);
        self.writer.is_of_node(node) && is_same_owner
    }

    /// Signs the manifest of a sealed batch, and moves the chain past it.
    ///
    /// `lock` is the mode that it will be stored under. `now` is by this node's clock, and `skew`
    /// makes it the store's.
    pub fn append(
        &mut self,
        batch: SealedBatch,
        policy: &Policy,
        lock: LockMode,
        signer: &Signer,
        now: Timestamp,
        skew: SignedDuration,
    ) -> SignedManifest {
        let written = after(now, skew);
        let last_day = self.day.unwrap_or(day_of(self.sealed));
        let day = day_of(written).max(last_day);

        // The clock may have been wrong when the batch was sealed, in either direction, and have
        // been set right since.
        let sealed = after(batch.report.sealed, skew)
            .max(self.sealed)
            .min(written);

        let mut objects = Vec::with_capacity(batch.objects.len());
        for object in &batch.objects {
            let paths = object.rows.object_path(&self.writer, self.sequence);
            let path = paths.named(&object.sha256.short());
            objects.push(rows_object(object, path, policy, sealed));
        }

        let mut report = batch.report;
        report.writer = self.writer.clone();
        report.check_clock(written, skew);

        let draft = ManifestDraft {
            kind: report.kind,
            written,
            retained_from: sealed,
            lock,
            policies: &[policy],
            objects,
            reports: vec![report],
            partition: None,
        };
        let signed = draft.sign(self.position(), signer, |body| {
            layout::agent_manifest(day, &self.writer, self.sequence, body)
        });

        self.sequence = self.sequence.next();
        self.day = Some(day);
        self.previous = Some(signed.digest());
        self.sealed = sealed;
        self.expires = signed.manifest.expires;
        signed
    }

    fn position(&self) -> ChainPosition<'_> {
        ChainPosition {
            writer: &self.writer,
            sequence: self.sequence,
            previous: self.previous,
            earliest_expiry: self.expires,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::format::keys::Role;
    use crate::policy::Pipeline;

    fn append(chain: &mut Chain, kind: &str, now: &str) -> SignedManifest {
        let pipeline = Pipeline::load("tests/fixtures/shop/shop.yaml".as_ref()).unwrap();
        let policy = &pipeline.policy;
        let report = json!({
            "kind": kind, "writer": "", "node": "n", "since": now, "sealed": now,
            "next_due": null, "policy": policy.digest(), "sources": [], "pauses": [],
        });
        let batch = SealedBatch {
            report: serde_json::from_str(&report.to_string()).unwrap(),
            objects: Vec::new(),
        };
        let signer = Signer::generate(Role::Writer);
        let now = now.parse().unwrap();

        chain.append(
            batch,
            policy,
            policy.lock,
            &signer,
            now,
            SignedDuration::ZERO,
        )
    }

    #[test]
    fn a_clock_that_goes_back_moves_neither_the_folder_nor_the_expiry_back() {
        let mut chain = Chain::new("n", "archive", "owner");

        let first = append(&mut chain, "start", "2027-01-02T00:00:00Z");
        let second = append(&mut chain, "heartbeat", "2027-01-01T00:00:00Z");

        assert_eq!(second.manifest.previous, Some(first.digest()));
        assert_eq!(second.manifest.expires, first.manifest.expires);
        assert!(second.path.starts_with("manifests/2027-01-02/"));
    }

    #[test]
    fn a_policys_copy_outlasts_its_manifest_and_a_stop_names_none() {
        let mut chain = Chain::new("n", "archive", "owner");

        let start = append(&mut chain, "start", "2027-01-01T23:59:59Z").manifest;
        let stop = append(&mut chain, "stop", "2027-01-02T00:00:00Z").manifest;

        assert!(start.policies[0].expires > start.expires);
        assert!(stop.policies.is_empty() && stop.expires > start.expires);
    }

    #[test]
    fn a_stored_chain_keeps_its_keys() {
        let stored = json!({
            "writer": "n_1", "home": "kafka:t", "sequence": 3, "route": [2, 900_000],
            "previous": null, "sealed": "1970-01-01T00:00:00Z", "expires": "1970-01-01T00:00:00Z",
        })
        .to_string();

        let chain: Chain = serde_json::from_str(&stored).unwrap();

        assert_eq!(chain.route.unwrap().partition, 2);
        assert!(chain.belongs_to("n", "any owner"));
        assert_eq!(serde_json::to_string(&chain).unwrap(), stored);
    }
}
