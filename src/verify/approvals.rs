//! Who approved the policies that ran. A node's key can claim anything, so only a reviewer's own signature counts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::catalog::{ArchiveClient, Day, Finding, Problem};
use crate::digest::Digest;
use crate::policy::signers::{AllowedSigners, Approval, signing_key_of};
use crate::store::Result;

#[derive(Default, Serialize)]
pub struct Approvals {
    /// By policy, the keys whose signatures of it hold. A name comes only from the auditor's own list of reviewers.
    pub approvals: BTreeMap<Digest, BTreeSet<String>>,
    /// The policies that some agent ran without a signature that holds.
    pub unsigned_policies: BTreeSet<Digest>,
    #[serde(skip)]
    checked: BTreeSet<(Digest, Approval)>,
}

impl Approvals {
    /// Takes in what the day's reports claim, and returns a finding for each claim that is false.
    pub(super) async fn check(
        &mut self,
        archive: &ArchiveClient,
        day: &Day,
        reviewers: Option<&AllowedSigners>,
    ) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for ((digest, claim), (manifest, time)) in &day.approvals {
            let Some(claim) = claim else {
                self.unsigned_policies.insert(*digest);
                continue;
            };
            if self.checked.contains(&(*digest, claim.clone())) {
                continue;
            }
            // A day that has only a stop names no copy, and a copy that is gone has its own finding.
            let Some(copy) = day.named().find(|object| object.sha256 == *digest) else {
                continue;
            };
            let Some(policy) = archive.fetch(copy).await? else {
                continue;
            };
            self.checked.insert((*digest, claim.clone()));

            let signer = match (signing_key_of(&policy, &claim.signature), reviewers) {
                (None, _) => Err("it claims an approval whose signature is not one of its policy"),
                (Some(fingerprint), None) => Ok(format!("the key {fingerprint}")),
                (Some(_), Some(reviewers)) => reviewers
                    .find_approval(&policy, std::slice::from_ref(&claim.signature), *time)
                    .map(|approval| format!("{} ({})", approval.signer, approval.fingerprint))
                    .ok_or("its policy is signed by a key that is not among the allowed signers"),
            };
            match signer {
                Ok(signer) => {
                    self.approvals.entry(*digest).or_default().insert(signer);
                }
                Err(detail) => {
                    self.unsigned_policies.insert(*digest);
                    findings.push(Finding::new(Problem::FalseApproval, manifest, detail));
                }
            }
        }
        Ok(findings)
    }
}
