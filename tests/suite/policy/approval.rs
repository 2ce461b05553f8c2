//! What needs approval, and what the reviewer is shown.

use serde_json::json;

use super::{CENTS, PIPELINE, SCHEMA, current_policy};
use crate::rig::Site;

/// An edit of the policy, and the word that `schema diff` must have for it.
struct PolicyEdit {
    file: &'static str,
    old: &'static str,
    new: &'static str,
    effect: &'static str,
}

const EDITS: [PolicyEdit; 9] = [
    PolicyEdit {
        file: PIPELINE,
        old: "namespace: shop",
        new: "namespace: 'shop*'",
        effect: "widens",
    },
    PolicyEdit {
        file: PIPELINE,
        old: "till/till.log",
        new: "till/till.log, rotated: ['old/till.log.1']",
        effect: "widens",
    },
    PolicyEdit {
        file: PIPELINE,
        old: "retention_days: 90",
        new: "retention_days: 91",
        effect: "widens",
    },
    PolicyEdit {
        file: PIPELINE,
        old: "retention_days: 90",
        new: "retention_days: 90, lock: governance",
        effect: "widens",
    },
    PolicyEdit {
        file: PIPELINE,
        old: "container: api",
        new: "container: api, pod: 'api-*'",
        effect: "narrows",
    },
    PolicyEdit {
        file: SCHEMA,
        old: "u-[0-9]+",
        new: "u-[0-9a]+",
        effect: "widens",
    },
    PolicyEdit {
        file: SCHEMA,
        old: "u-[0-9]+",
        new: "u-[0-8]+",
        effect: "narrows",
    },
    PolicyEdit {
        file: SCHEMA,
        old: "approved, declined",
        new: "approved",
        effect: "narrows",
    },
    PolicyEdit {
        file: SCHEMA,
        old: "type: int, min: 0",
        new: "type: bool",
        effect: "incompatible",
    },
];

#[test]
fn a_change_needs_approval_and_diff_says_whether_it_widens() {
    let site = Site::new();

    for edit in EDITS {
        let original = site.read(edit.file);
        site.edit(edit.file, edit.old, edit.new);

        let run = site.run("run shop.yaml --once");
        let diff = site.run("schema diff shop.yaml --format json");

        run.exits(2).says("schema approve");
        let status = if edit.effect == "narrows" { 0 } else { 1 };
        let diff = diff.exits(status).json();
        assert_eq!(diff["changes"][0]["effect"], edit.effect, "{}", edit.new);
        if edit.effect == "incompatible" {
            site.run("schema approve shop.yaml").says("new version");
        }

        site.write(edit.file, original);
    }
}

#[test]
fn the_reason_why_a_field_is_no_secret_is_in_the_diff_and_the_report() {
    let site = Site::new();
    let field = "token_id: {type: uuid, not_secret: It is the accessor., why: W.}";

    site.edit(SCHEMA, CENTS, field);

    site.run("schema diff shop.yaml")
        .exits(1)
        .says("It is the accessor");
    for format in ["html", "markdown", "json"] {
        site.run(&format!("schema report shop.yaml --format {format}"))
            .exits(0)
            .says("It is the accessor");
    }

    site.edit(SCHEMA, "It is the accessor.", "true");

    site.run("schema check shop.yaml")
        .exits(2)
        .says("a sentence");
}

#[test]
fn a_lock_that_was_approved_before_a_check_existed_keeps_running() {
    let site = Site::new();
    site.edit(SCHEMA, CENTS, "client_token: {type: uuid, why: W.}");
    let policy = current_policy(&site);

    let lock = json!({"format": 1, "digest": policy.digest(), "signatures": [], "policy": policy});
    site.write("shop.lock", lock.to_string());

    site.once();
    site.run("run shop.yaml --dry-run").exits(0);
    site.run("schema approve shop.yaml")
        .exits(2)
        .says("says secret");
}

/// Drops the logins' `ok` column for two approvals, by an edit of `file` from `kept` to `dropped`.
/// It must then be refused as a number, and accepted as the boolean that it was.
fn check_column_returns_only_as_it_was(file: &str, kept: &str, dropped: &str) {
    const LOGIN_SCHEMA: &str = "schemas/shop.login.v1.yaml";
    let site = Site::new();
    site.edit(file, kept, dropped);
    site.approve();
    site.edit(PIPELINE, "90", "91");
    site.approve();

    site.edit(file, dropped, kept);
    site.edit(LOGIN_SCHEMA, "type: bool", "type: int");

    site.run("schema diff shop.yaml")
        .exits(1)
        .says("incompatible");
    site.run("schema approve shop.yaml")
        .exits(2)
        .says("ok was boolean");

    site.edit(LOGIN_SCHEMA, "ok: {type: int", "ok: {type: bool");

    site.approve();
}

#[test]
fn a_column_cannot_return_with_another_type() {
    // The field alone is dropped for a while, or its whole schema is.
    check_column_returns_only_as_it_was("schemas/shop.login.v1.yaml", "  ok:", "  #ok:");
    check_column_returns_only_as_it_was(PIPELINE, ", shop.login.v1]", "] #");
}
