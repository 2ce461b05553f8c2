//! Writing, reviewing and approving a policy, through the binary.

mod approval;
mod checks;
mod signers;
mod tools;

use auditsink::policy::{Pipeline, Policy};

use crate::rig::Site;

const PIPELINE: &str = "shop.yaml";
const SCHEMA: &str = "schemas/shop.refund.v1.yaml";

/// A field of [`SCHEMA`], for a test to replace with its own.
const CENTS: &str = "cents: {type: int, min: 0, why: The amount.}";

/// The policy that the site's files now give, approved or not.
fn current_policy(site: &Site) -> Policy {
    Pipeline::load(&site.path(PIPELINE)).unwrap().policy
}
