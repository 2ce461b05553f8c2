//! The JSON that GCS answers with: a page of a listing, and a bucket's settings.

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use crate::policy::LockMode;
use crate::store::bucket::{Bucket, LIFECYCLE_FIX};
use crate::store::interface::{Hazard, Version, VersionKind};

const SECONDS_IN_A_DAY: i64 = 86_400;

/// One page of a listing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListingPage {
    /// The versions, with the oldest of each key first.
    #[serde(default)]
    pub items: Vec<ListedGeneration>,
    /// The keys of the folders, where the request gave a delimiter.
    #[serde(default)]
    pub prefixes: Vec<String>,
    /// What to ask for next. On the last page it is absent or empty.
    pub next_page_token: Option<String>,
}

/// One version of an object, as a listing gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedGeneration {
    /// The object's key.
    name: String,
    generation: String,
    #[serde(default)]
    size: Value,
    /// GCS sets it once the version is no longer the live one.
    time_deleted: Option<String>,
}

impl ListedGeneration {
    /// The same, in the terms that all stores share.
    pub fn into_version(self, bucket: &Bucket) -> Version {
        Version {
            path: bucket.path(&self.name),
            id: Some(self.generation),
            size: number(&self.size) as u64,
            is_current: self.time_deleted.is_none(),
            kind: VersionKind::Object,
        }
    }
}

/// A bucket's settings. One that is absent counts as turned off.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct BucketSettings(Value);

impl BucketSettings {
    /// Whether each object can carry a retention of its own.
    pub fn has_object_retention(&self) -> bool {
        self.0["objectRetention"]["mode"] == "Enabled"
    }

    /// Whether the bucket's retention policy keeps every object for at least `retention`. For
    /// compliance mode the policy must be locked, since otherwise it can be lifted.
    pub fn has_retention_policy(&self, mode: LockMode, retention: SignedDuration) -> bool {
        let policy = &self.0["retentionPolicy"];
        let is_firm_enough = policy["isLocked"] == true || mode < LockMode::Compliance;
        is_firm_enough && number(&policy["retentionPeriod"]) >= retention.as_secs()
    }

    /// The settings that work against the archive in `bucket`.
    pub fn hazards(&self, bucket: &Bucket) -> Vec<Hazard> {
        let mut hazards = Vec::new();

        let rules = items(&self.0["lifecycle"]["rule"]);
        if rules.iter().any(|rule| deletes_from(rule, bucket)) {
            let problem =
                "a lifecycle rule deletes objects, which `verify` will take for tampering";
            hazards.push(Hazard {
                problem: problem.to_owned(),
                fix: LIFECYCLE_FIX,
            });
        }

        let soft_delete_seconds = number(&self.0["softDeletePolicy"]["retentionDurationSeconds"]);
        if soft_delete_seconds > 0 {
            let days = soft_delete_seconds / SECONDS_IN_A_DAY;
            hazards.push(Hazard {
                problem: format!("soft delete keeps objects for {days} days after they expire"),
                fix: "run `gcloud storage buckets update --clear-soft-delete` on the bucket",
            });
        }
        hazards
    }
}

/// Whether a lifecycle rule can delete some of the archive. A rule with no prefixes is for the
/// whole bucket.
fn deletes_from(rule: &Value, bucket: &Bucket) -> bool {
    if rule["action"]["type"] != "Delete" {
        return false;
    }
    let prefixes = items(&rule["condition"]["matchesPrefix"]);
    let reaches = |prefix: &Value| bucket.is_reached_by(prefix.as_str().unwrap_or_default());
    prefixes.is_empty() || prefixes.iter().any(reaches)
}

/// The items of an array. Anything else has none.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A number, or 0 if it is absent. The API writes 64-bit numbers as strings.
fn number(value: &Value) -> i64 {
    match value {
        Value::String(digits) => digits.parse().unwrap_or(0),
        other => other.as_i64().unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn compliance_needs_a_policy_that_is_locked_and_long_enough() {
        let policy = |is_locked: bool| {
            let policy = json!({"isLocked": is_locked, "retentionPeriod": "3600"});
            BucketSettings(json!({"retentionPolicy": policy}))
        };
        let hour = SignedDuration::from_hours(1);

        assert!(policy(true).has_retention_policy(LockMode::Compliance, hour));
        assert!(!policy(true).has_retention_policy(LockMode::Compliance, hour * 2));
        assert!(!policy(false).has_retention_policy(LockMode::Compliance, hour));
        assert!(policy(false).has_retention_policy(LockMode::Governance, hour));
    }

    #[test]
    fn a_lifecycle_rule_is_a_hazard_only_if_it_deletes_from_the_archive() {
        let bucket = Bucket::parse("audit/prod").unwrap();
        let hazards = |action: &str, condition: Value| {
            let rule = json!({"action": {"type": action}, "condition": condition});
            let settings = BucketSettings(json!({"lifecycle": {"rule": [rule]}}));
            settings.hazards(&bucket).len()
        };

        assert_eq!(hazards("Delete", json!({"age": 30})), 1);
        assert_eq!(hazards("Delete", json!({"matchesPrefix": ["prod/"]})), 1);
        assert_eq!(hazards("Delete", json!({"matchesPrefix": ["test/"]})), 0);
        assert_eq!(hazards("SetStorageClass", json!({"age": 30})), 0);
    }
}
