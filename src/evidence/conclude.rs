//! Finishes a bundle: cites its objects, adds auditsink's own checks, and gives it a verdict.
//!
//! A bundle fails if any check does. It passes only if nothing at all is in doubt, and is otherwise
//! incomplete. The one thing that it may lack and still pass is a stream that the approved policy
//! never collects, which becomes one of its stated limits.

use std::collections::BTreeSet;

use serde_json::Value;

use super::bundle::{
    CheckResult, CitedObject, Evidence, EvidenceVerdict, Section, describe_not_collected,
};
use crate::catalog::Catalog;
use crate::completeness::{Completeness, CompletenessVerdict};
use crate::policy::Policy;
use crate::query::Session;

/// Completes evidence that has its sections, its checks and its context. `required` are the schemas
/// that the recipe can't do without, and `approved` is the policy of its pipeline.
pub(super) fn conclude(
    evidence: &mut Evidence,
    session: &Session,
    required: &[String],
    approved: &Policy,
) {
    evidence.objects = cited_objects(&evidence.sections, session.catalog());

    let collected = check_collected(required, &evidence.not_collected);
    let intact = check_intact(&evidence.completeness, session.verifies());
    evidence.checks.extend([collected, intact]);

    let mut lacks_approved_stream = false;
    for name in &evidence.not_collected {
        if approved.schemas.contains_key(name) {
            lacks_approved_stream = true;
        } else {
            let limit = format!("The policy does not collect {name}, so nothing here rests on it.");
            evidence.limits.push(limit);
        }
    }

    let is_in_doubt = lacks_approved_stream
        || evidence.completeness.verdict() != CompletenessVerdict::Whole
        || !evidence.conflicts.is_empty()
        || evidence.checks.iter().any(leaves_doubt);
    evidence.verdict = if evidence.checks.iter().any(has_failed) {
        EvidenceVerdict::Fail
    } else if is_in_doubt {
        EvidenceVerdict::Incomplete
    } else {
        EvidenceVerdict::Pass
    };
}

fn has_failed(check: &CheckResult) -> bool {
    check.verdict == EvidenceVerdict::Fail
}

fn leaves_doubt(check: &CheckResult) -> bool {
    let is_undecided = matches!(
        check.verdict,
        EvidenceVerdict::Uncertain | EvidenceVerdict::NotCollected
    );
    is_undecided && !check.is_limit
}

/// The objects that the sections' rows name, in the catalog's order.
fn cited_objects(sections: &[Section], catalog: &Catalog) -> Vec<CitedObject> {
    let mut paths = BTreeSet::new();
    for row in sections.iter().flat_map(|section| &section.rows) {
        if let Some(Value::String(path)) = row.get("sink_object") {
            paths.insert(path.as_str());
        }
    }

    let mut objects = Vec::new();
    for entry in &catalog.entries {
        if paths.contains(entry.object.path.as_str()) {
            objects.push(CitedObject {
                path: entry.object.path.clone(),
                sha256: entry.object.sha256,
                manifest: entry.manifest.clone(),
            });
        }
    }
    objects
}

fn check_collected(required: &[String], not_collected: &BTreeSet<String>) -> CheckResult {
    let mut check = passing_check(
        "collected",
        "The archive collects the streams that this evidence rests on.",
    );

    let mut lacking = not_collected.clone();
    lacking.retain(|name| required.contains(name));
    if !lacking.is_empty() {
        check.verdict = EvidenceVerdict::Fail;
        check.detail = Some(describe_not_collected(&lacking));
    }
    check
}

fn check_intact(completeness: &Completeness, has_checked_digests: bool) -> CheckResult {
    let mut check = passing_check(
        "archive_intact",
        "The chains are whole, and each object read matches its signed digest.",
    );

    if let Some(finding) = completeness.findings.first() {
        check.verdict = EvidenceVerdict::Fail;
        check.detail = Some(finding.to_string());
    } else if !has_checked_digests {
        check.verdict = EvidenceVerdict::Uncertain;
        check.detail = Some("With --no-verify, no digest was checked.".into());
    }
    check
}

fn passing_check(name: &str, says: &str) -> CheckResult {
    CheckResult {
        name: name.to_owned(),
        says: says.to_owned(),
        verdict: EvidenceVerdict::Pass,
        detail: None,
        is_limit: false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Finding, Problem};

    #[test]
    fn only_a_required_stream_fails_for_not_being_collected() {
        let not_collected = BTreeSet::from(["a".to_owned(), "b".to_owned()]);
        assert!(!has_failed(&check_collected(&["c".into()], &not_collected)));

        let check = check_collected(&["b".into(), "c".into()], &not_collected);
        assert!(has_failed(&check));
        assert_eq!(
            check.detail.unwrap(),
            "No policy of this archive collected b."
        );
    }

    #[test]
    fn unchecked_digests_leave_doubt_and_do_not_hide_a_finding() {
        let mut completeness = Completeness::default();
        assert!(!leaves_doubt(&check_intact(&completeness, true)));
        assert!(leaves_doubt(&check_intact(&completeness, false)));

        let finding = Finding::new(Problem::Missing, "object", "it is gone");
        completeness.findings.push(finding);
        assert!(has_failed(&check_intact(&completeness, false)));
    }
}
