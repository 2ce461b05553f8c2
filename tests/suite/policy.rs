//! Writing, reviewing and approving a policy, through the binary.

use crate::rig::{SECRET, Site, project, refund, refund_with};

const SCHEMA: &str = "schemas/shop.refund.v1.yaml";
const CENTS: &str = "cents: {type: int, min: 0, why: The amount.}";

#[test]
fn a_bad_file_is_named_with_its_line_and_fix() {
    let cases = [
        (
            "shop.yaml",
            "admit: [shop.refund.v1,",
            "admit: [shop.refnud.v1,",
            "shop.yaml:4",
            "shop.refund.v1",
        ),
        (
            "shop.yaml",
            "retention_days",
            "retension_days",
            "shop.yaml:9",
            "retention_days",
        ),
        (
            SCHEMA,
            "type: int, min",
            "type: integer, min",
            "shop.refund.v1.yaml:9",
            "int",
        ),
        (
            SCHEMA,
            "purpose: ",
            "purpose:\u{a0}",
            "shop.refund.v1.yaml:2",
            "no-break space",
        ),
        (
            SCHEMA,
            "The amount.",
            "The amount, in cents.",
            "shop.refund.v1.yaml:9",
            "in quotes",
        ),
        (
            SCHEMA,
            "u-[0-9]+",
            r"u-\d+",
            "shop.refund.v1.yaml:7",
            "single quotes",
        ),
        (
            SCHEMA,
            "u-[0-9]+",
            "u-[0-9",
            "shop.refund.v1.yaml:7",
            "pattern",
        ),
    ];
    for (file, old, new, place, fix) in cases {
        let site = Site::new();
        site.edit(file, old, new);
        site.run("run shop.yaml --once")
            .exits(2)
            .says(place)
            .says(fix);
        assert!(!site.path("state").exists());
    }
}

#[test]
fn content_cannot_be_approved_by_accident() {
    let site = Site::new();
    let original = site.read(SCHEMA);
    let fields = [
        ("cents: {type: int}", 1),
        (
            r#"code: {type: pattern, pattern: ".*", max_len: 9, why: W.}"#,
            1,
        ),
        (r#"code: {type: pattern, pattern: "[a-z]+", why: W.}"#, 1),
        (
            r#"prompt: {type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
            1,
        ),
        (
            r#"code: {type: pattern, pattern: "([a-l]?[m-x]?[yz ]?)+", max_len: 200, why: W.}"#,
            1,
        ),
        (
            r#"code: {from: [prompt, value], type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
            1,
        ),
        (
            r#"role: {from: [message, role], type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
            0,
        ),
        (
            r#"code: {type: pattern, pattern: "[a-z]{1,2}", max_len: 2, list: {max_items: 99, separator: " "}, why: W.}"#,
            1,
        ),
        (
            r#"code: {type: pattern, pattern: "[a-z]{1,2}", max_len: 2, list: {max_items: 99, separator: ","}, why: W.}"#,
            0,
        ),
        ("client_token: {type: uuid, why: W.}", 1),
        ("password: {type: int, why: W.}", 1),
        ("api_key: {type: sha256, why: W.}", 1),
        ("role: {from: [auth, secret_id], type: uuid, why: W.}", 1),
        (
            "client_token: {type: uuid, personal: true, pseudonym: true, why: W.}",
            0,
        ),
        (
            r#"secret_name: {type: pattern, pattern: "[a-z]+", max_len: 9, not_secret: It only names one., why: W.}"#,
            0,
        ),
        ("stored_body_sha256: {type: sha256, why: W.}", 0),
        ("promptTokenCount: {type: int, why: W.}", 0),
    ];
    for (field, code) in fields {
        site.write(SCHEMA, original.replace(CENTS, field));
        site.run("schema check shop.yaml").exits(code);
        assert_eq!(
            site.run("schema approve shop.yaml").code == 0,
            code == 0,
            "{field}"
        );
    }
}

#[test]
fn a_change_needs_approval_and_diff_says_whether_it_widens() {
    let changes = [
        (
            "shop.yaml",
            "namespace: shop",
            "namespace: 'shop*'",
            "widens",
        ),
        (
            "shop.yaml",
            "till/till.log",
            "till/till.log, rotated: ['old/till.log.1']",
            "widens",
        ),
        (
            "shop.yaml",
            "retention_days: 90",
            "retention_days: 91",
            "widens",
        ),
        (
            "shop.yaml",
            "retention_days: 90",
            "retention_days: 90, lock: governance",
            "widens",
        ),
        (
            "shop.yaml",
            "container: api",
            "container: api, pod: 'api-*'",
            "narrows",
        ),
        (SCHEMA, "u-[0-9]+", "u-[0-9a]+", "widens"),
        (SCHEMA, "u-[0-9]+", "u-[0-8]+", "narrows"),
        (SCHEMA, "approved, declined", "approved", "narrows"),
        (SCHEMA, "type: int, min: 0", "type: bool", "incompatible"),
    ];
    let site = Site::new();
    for (file, old, new, effect) in changes {
        let original = site.read(file);
        site.edit(file, old, new);
        site.run("run shop.yaml --once")
            .exits(2)
            .says("schema approve");
        let diff = site
            .run("schema diff shop.yaml --format json")
            .exits((effect != "narrows").into())
            .json();
        assert_eq!(diff["changes"][0]["effect"], effect, "{new}");
        (effect == "incompatible")
            .then(|| site.run("schema approve shop.yaml").says("new version"));
        site.write(file, original);
    }
}

#[test]
fn files_as_people_save_them_are_the_same_policy() {
    let site = Site::new();
    for file in [
        "shop.yaml",
        "shop.lock",
        SCHEMA,
        "keys/signing.key",
        "keys/signing.pub",
    ] {
        site.write(
            file,
            format!("\u{feff}\n{}", site.read(file).trim_end()).replace('\n', "\r\n"),
        );
    }
    site.run("run shop.yaml --once").exits(0);
    site.run("verify").exits(0);
    site.write(
        SCHEMA,
        site.read(SCHEMA)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    site.run("schema check shop.yaml").exits(2).says("UTF-8");
}

/// A site with the keys of `ana` and `stranger`, and apart from it a list that allows each.
fn with_reviewers() -> (Site, tempfile::TempDir) {
    let (site, lists) = (Site::new(), tempfile::tempdir().unwrap());
    for (name, byte) in [("ana", 1), ("stranger", 2)] {
        let key =
            ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[byte; 32]));
        key.write_openssh_file(&site.path(name), ssh_key::LineEnding::LF)
            .unwrap();
        let line = format!(
            "{name}@shop.example {}\n",
            key.public_key().to_openssh().unwrap()
        );
        std::fs::write(lists.path().join(name), line).unwrap();
    }
    (site, lists)
}

fn allowing(lists: &tempfile::TempDir, name: &str, command: &str) -> String {
    format!(
        "{command} --allowed-signers {}",
        lists.path().join(name).display()
    )
}

#[test]
fn an_agent_with_allowed_signers_runs_only_on_their_signature() {
    let (site, lists) = with_reviewers();
    let run = || site.run(&allowing(&lists, "ana", "run shop.yaml --once"));
    site.run("schema approve shop.yaml --ssh-key stranger")
        .exits(0);
    run().exits(2).says("no allowed signer");
    site.run("schema approve shop.yaml --ssh-key ana").exits(0);
    run().exits(0);
    site.edit("shop.yaml", "90", "91");
    site.run("schema approve shop.yaml").exits(0);
    run().exits(2).says("no allowed signer");
    // The last good policy stands in only while its reviewer is still allowed.
    site.run(&allowing(&lists, "stranger", "run shop.yaml"))
        .exits(2)
        .says("no allowed signer");
}

#[test]
fn verify_names_a_reviewer_only_from_the_auditors_own_list_and_lists_unsigned_policies() {
    let (site, lists) = with_reviewers();
    site.run("schema approve shop.yaml --ssh-key ana").exits(0);
    site.run(&allowing(&lists, "ana", "run shop.yaml --once"))
        .exits(0);
    let out = site.run("verify").exits(0).says("by the key SHA256:").out;
    assert!(!out.contains("ana@") && !out.contains("unsigned"));
    site.run(&allowing(&lists, "ana", "verify"))
        .exits(0)
        .says("by ana@shop.example");
    site.run(&allowing(&lists, "stranger", "verify"))
        .exits(1)
        .says("not among the allowed signers");

    site.edit("shop.yaml", "90", "91");
    site.run("schema approve shop.yaml").exits(0);
    site.run("run shop.yaml --once").exits(0);
    let digest = auditsink::policy::Pipeline::load(&site.path("shop.yaml"))
        .unwrap()
        .policy
        .digest();
    assert_eq!(
        site.run("verify --format json").exits(0).json()["unsigned_policies"],
        serde_json::json!([digest])
    );
}

#[test]
fn a_list_of_signers_inside_the_policys_folder_is_refused() {
    let (site, lists) = with_reviewers();
    site.run("schema approve shop.yaml --ssh-key ana").exits(0);
    site.write(
        "deep/inside",
        std::fs::read(lists.path().join("ana")).unwrap(),
    );
    std::os::unix::fs::symlink(site.path("deep/inside"), lists.path().join("link")).unwrap();
    std::os::unix::fs::symlink(lists.path().join("ana"), site.path("link")).unwrap();
    let run = "run shop.yaml --once";
    for command in [
        format!("{run} --allowed-signers deep/inside"),
        format!("{run} --allowed-signers link"),
        allowing(&lists, "link", run),
    ] {
        site.run(&command)
            .exits(2)
            .says("inside the policy's folder");
    }
}

#[test]
fn the_reason_why_a_field_is_no_secret_is_in_the_diff_and_the_report() {
    let site = Site::new();
    site.edit(
        SCHEMA,
        CENTS,
        "token_id: {type: uuid, not_secret: It is the accessor., why: W.}",
    );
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
    let policy = auditsink::policy::Pipeline::load(&site.path("shop.yaml"))
        .unwrap()
        .policy;
    let lock = serde_json::json!({"format": 1, "digest": policy.digest(), "signatures": [], "policy": policy});
    site.write("shop.lock", lock.to_string());
    site.run("run shop.yaml --once").exits(0);
    site.run("run shop.yaml --dry-run").exits(0);
    site.run("schema approve shop.yaml")
        .exits(2)
        .says("says secret");
}

#[test]
fn a_column_cannot_return_with_another_type() {
    // The field alone is dropped for a while, or its whole schema is.
    for (file, kept, dropped) in [
        ("schemas/shop.login.v1.yaml", "  ok:", "  #ok:"),
        ("shop.yaml", ", shop.login.v1]", "] #"),
    ] {
        let site = Site::new();
        site.edit(file, kept, dropped);
        site.run("schema approve shop.yaml").exits(0);
        site.edit("shop.yaml", "90", "91");
        site.run("schema approve shop.yaml").exits(0);
        site.edit(file, dropped, kept);
        site.edit("schemas/shop.login.v1.yaml", "type: bool", "type: int");
        site.run("schema diff shop.yaml")
            .exits(1)
            .says("incompatible");
        site.run("schema approve shop.yaml")
            .exits(2)
            .says("ok was boolean");
        site.edit(
            "schemas/shop.login.v1.yaml",
            "ok: {type: int",
            "ok: {type: bool",
        );
        site.run("schema approve shop.yaml").exits(0);
    }
}

#[test]
fn an_event_time_must_be_a_timestamp_field() {
    let site = Site::new();
    site.edit(SCHEMA, "fields:", "event_time: cents\nfields:");
    site.run("schema check shop.yaml")
        .exits(2)
        .says("shop.refund.v1.yaml:5")
        .says("one timestamp");
    site.edit(SCHEMA, "type: int, min: 0", "type: timestamp");
    site.run("schema check shop.yaml").exits(0);
}

#[test]
fn editors_are_told_the_defaults_that_the_flags_have() {
    let site = Site::empty();
    let help = site
        .run("run --help")
        .exits(0)
        .out
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let schema = site.run("schema json-schema pipeline").exits(0).json();
    for key in [
        "flush_interval",
        "flush_size",
        "spool_size",
        "max_line",
        "max_depth",
        "read_rate",
        "max_deleted",
    ] {
        let description = schema["$defs"]["AgentEntry"]["properties"][key]["description"]
            .as_str()
            .unwrap();
        let default = description
            .rsplit_once(": ")
            .unwrap()
            .1
            .trim_end_matches('.');
        let flag = help
            .split_once(&format!("--{} ", key.replace('_', "-")))
            .unwrap()
            .1;
        assert!(
            flag.split_once("[default: ")
                .unwrap()
                .1
                .starts_with(&format!("{default}]")),
            "{key}"
        );
    }
}

#[test]
fn a_drafted_schema_loads_and_quotes_no_value() {
    let site = Site::new();
    let sample = [
        refund(1),
        refund_with(
            2,
            &format!(r#","remark":"{SECRET} said so","code":"{SECRET}""#),
        ),
    ]
    .join("\n");
    let draft = site
        .feed("schema infer shop.refund.v1 -", sample)
        .exits(0)
        .keeps_the_secret()
        .out;
    site.write(SCHEMA, &draft);
    let policy = auditsink::policy::Pipeline::load(&site.path("shop.yaml"))
        .unwrap()
        .policy;
    assert_eq!(
        policy.schemas["shop.refund.v1"].forbid[0].0,
        ["remark"],
        "{draft}"
    );
    site.run("schema check shop.yaml").exits(1).says("why");
}

#[test]
fn the_report_keeps_a_policys_text_as_text() {
    let site = Site::new();
    site.edit(SCHEMA, "The amount.", "'<script>x</script> a|b'");
    for format in ["html", "markdown"] {
        let page = site
            .run(&format!("schema report shop.yaml --format {format}"))
            .exits(0)
            .says("offset")
            .out;
        assert!(
            !page.contains("<script>x") && !page.contains("src="),
            "{format}"
        );
    }
}

#[test]
fn the_json_schemas_for_editors_are_current() {
    for kind in ["schema", "pipeline", "patterns"] {
        let shipped =
            std::fs::read_to_string(project(&format!("schemas/editor/{kind}.json"))).unwrap();
        assert!(
            Site::empty().run(&format!("schema json-schema {kind}")).out == shipped,
            "write schemas/editor/{kind}.json again"
        );
    }
}
