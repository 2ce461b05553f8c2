//! Finds out who approved the policies that ran.
//!
//! Each report says which approval its policy had. A node's key can claim anything, so the claim
//! counts only if it holds a reviewer's own signature of that policy.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::catalog::{ApprovalClaim, ArchiveClient, Day, Finding, Problem};
use crate::digest::Digest;
use crate::format::manifest::Object;
use crate::policy::signers::{AllowedSigners, Approval, signing_key_of};
use crate::store::Result;

/// Who approved the policies that ran.
#[derive(Default, Serialize)]
pub struct Approvals {
    /// By policy, the keys whose signatures of it hold. A name comes only from the auditor's own
    /// list of reviewers.
    pub approvals: BTreeMap<Digest, BTreeSet<String>>,
    /// The policies that some agent ran without a signature that holds.
    pub unsigned_policies: BTreeSet<Digest>,
    /// Most claims are repeated every day, and each is checked once.
    #[serde(skip)]
    checked: BTreeSet<ApprovalClaim>,
}

/// Why a claim of approval is not believed.
#[derive(Debug, thiserror::Error)]
enum FalseApproval {
    #[error("it claims an approval whose signature is not one of its policy")]
    WrongSignature,
    #[error("its policy is signed by a key that is not among the allowed signers")]
    SignerNotAllowed,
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
        for (claim, first) in &day.approval_claims {
            let Some(approval) = &claim.approval else {
                self.unsigned_policies.insert(claim.policy);
                continue;
            };
            if self.checked.contains(claim) {
                continue;
            }

            // A day that has only a stop names no copy, and a copy that is gone has its own
            // finding. Either way, a later day may still have the policy.
            let is_copy = |object: &&Object| object.sha256 == claim.policy;
            let Some(copy) = day.inventory.named().find(is_copy) else {
                continue;
            };
            let Some(policy) = archive.fetch(copy).await? else {
                continue;
            };
            self.checked.insert(claim.clone());

            match describe_signer(&policy, approval, first.since, reviewers) {
                Ok(signer) => {
                    let signers = self.approvals.entry(claim.policy).or_default();
                    signers.insert(signer);
                }
                Err(reason) => {
                    self.unsigned_policies.insert(claim.policy);
                    findings.push(Finding::new(
                        Problem::FalseApproval,
                        &first.manifest,
                        reason,
                    ));
                }
            }
        }
        Ok(findings)
    }
}

/// Who signed the policy. With `reviewers`, it must be one who was allowed to at `time`.
fn describe_signer(
    policy: &[u8],
    claimed: &Approval,
    time: Timestamp,
    reviewers: Option<&AllowedSigners>,
) -> Result<String, FalseApproval> {
    let Some(fingerprint) = signing_key_of(policy, &claimed.signature) else {
        return Err(FalseApproval::WrongSignature);
    };
    let Some(reviewers) = reviewers else {
        return Ok(format!("the key {fingerprint}"));
    };

    let signatures = std::slice::from_ref(&claimed.signature);
    match reviewers.find_approval(policy, signatures, time) {
        Some(approval) => Ok(format!("{} ({})", approval.signer, approval.fingerprint)),
        None => Err(FalseApproval::SignerNotAllowed),
    }
}
