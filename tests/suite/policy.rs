//! Writing, reviewing and approving a policy, through the binary.

use crate::rig::{SECRET, Site, project, refund, refund_with};

const SCHEMA: &str = "schemas/shop.refund.v1.yaml";
const CENTS: &str = "cents: {type: int, min: 0, why: The amount.}";

#[test]
fn a_bad_file_is_named_with_its_line_and_fix() {
    let cases = [
        ("shop.yaml", "admit: [shop.refund.v1,", "admit: [shop.refnud.v1,", "shop.yaml:4", "shop.refund.v1"),
        ("shop.yaml", "retention_days", "retension_days", "shop.yaml:9", "retention_days"),
        (SCHEMA, "type: int, min", "type: integer, min", "shop.refund.v1.yaml:9", "int"),
        (SCHEMA, "purpose: ", "purpose:\u{a0}", "shop.refund.v1.yaml:2", "no-break space"),
        (SCHEMA, "The amount.", "The amount, in cents.", "shop.refund.v1.yaml:9", "in quotes"),
        (SCHEMA, "u-[0-9]+", r"u-\d+", "shop.refund.v1.yaml:7", "single quotes"),
        (SCHEMA, "u-[0-9]+", "u-[0-9", "shop.refund.v1.yaml:7", "pattern"),
    ];
    for (file, old, new, place, fix) in cases {
        let site = Site::new();
        site.edit(file, old, new);
        site.run("run shop.yaml --once").exits(2).says(place).says(fix);
        assert!(!site.path("state").exists());
    }
}

#[test]
fn content_cannot_be_approved_by_accident() {
    let site = Site::new();
    let original = site.read(SCHEMA);
    let fields = [
        ("cents: {type: int}", 1),
        (r#"code: {type: pattern, pattern: ".*", max_len: 9, why: W.}"#, 1),
        (r#"code: {type: pattern, pattern: "[a-z]+", why: W.}"#, 1),
        (r#"prompt: {type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#, 1),
        ("stored_body_sha256: {type: sha256, why: W.}", 0),
        ("promptTokenCount: {type: int, why: W.}", 0),
    ];
    for (field, code) in fields {
        site.write(SCHEMA, original.replace(CENTS, field));
        site.run("schema check shop.yaml").exits(code);
        assert_eq!(site.run("schema approve shop.yaml").code == 0, code == 0, "{field}");
    }
}

#[test]
fn a_change_needs_approval_and_diff_says_whether_it_widens() {
    let changes = [
        ("shop.yaml", "namespace: shop", "namespace: 'shop*'", "widens"),
        ("shop.yaml", "retention_days: 90", "retention_days: 91", "widens"),
        ("shop.yaml", "retention_days: 90", "retention_days: 90, lock: governance", "widens"),
        ("shop.yaml", "container: api", "container: api, pod: 'api-*'", "narrows"),
        (SCHEMA, "u-[0-9]+", "u-[0-9a]+", "widens"),
        (SCHEMA, "u-[0-9]+", "u-[0-8]+", "narrows"),
        (SCHEMA, "approved, declined", "approved", "narrows"),
        (SCHEMA, "type: int, min: 0", "type: bool", "incompatible"),
    ];
    let site = Site::new();
    for (file, old, new, effect) in changes {
        let original = site.read(file);
        site.edit(file, old, new);
        site.run("run shop.yaml --once").exits(2).says("schema approve");
        let diff = site.run("schema diff shop.yaml --format json").exits((effect != "narrows").into()).json();
        assert_eq!(diff["changes"][0]["effect"], effect, "{new}");
        (effect == "incompatible").then(|| site.run("schema approve shop.yaml").says("new version"));
        site.write(file, original);
    }
}

#[test]
fn files_as_people_save_them_are_the_same_policy() {
    let site = Site::new();
    for file in ["shop.yaml", "shop.lock", SCHEMA, "keys/signing.key", "keys/signing.pub"] {
        site.write(file, format!("\u{feff}\n{}", site.read(file).trim_end()).replace('\n', "\r\n"));
    }
    site.run("run shop.yaml --once").exits(0);
    site.run("verify").exits(0);
    site.write(SCHEMA, site.read(SCHEMA).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    site.run("schema check shop.yaml").exits(2).says("UTF-8");
}

#[test]
fn an_agent_with_allowed_signers_runs_only_on_their_signature() {
    let site = Site::new();
    for (name, byte) in [("ana", 1), ("stranger", 2)] {
        let key = ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[byte; 32]));
        key.write_openssh_file(&site.path(name), ssh_key::LineEnding::LF).unwrap();
        site.write(
            &format!("{name}.allowed"),
            format!("{name}@shop.example {}\n", key.public_key().to_openssh().unwrap()),
        );
    }
    let run = || site.run("run shop.yaml --once --allowed-signers ana.allowed");
    site.run("schema approve shop.yaml --ssh-key stranger").exits(0);
    run().exits(2).says("no allowed signer");
    site.run("schema approve shop.yaml --ssh-key ana").exits(0);
    run().exits(0);
    site.run("verify").exits(0).says("by ana@shop.example");
    site.edit("shop.yaml", "90", "91");
    site.run("schema approve shop.yaml").exits(0);
    run().exits(2).says("no allowed signer");
}

#[test]
fn a_drafted_schema_loads_and_quotes_no_value() {
    let site = Site::new();
    let sample = [refund(1), refund_with(2, &format!(r#","remark":"{SECRET} said so","code":"{SECRET}""#))].join("\n");
    let draft = site.feed("schema infer shop.refund.v1 -", sample).exits(0).keeps_the_secret().out;
    site.write(SCHEMA, &draft);
    let policy = auditsink::policy::Pipeline::load(&site.path("shop.yaml")).unwrap().policy;
    assert_eq!(policy.schemas["shop.refund.v1"].forbid[0].0, ["remark"], "{draft}");
    site.run("schema check shop.yaml").exits(1).says("why");
}

#[test]
fn the_report_keeps_a_policys_text_as_text() {
    let site = Site::new();
    site.edit(SCHEMA, "The amount.", "'<script>x</script> a|b'");
    for format in ["html", "markdown"] {
        let page = site.run(&format!("schema report shop.yaml --format {format}")).exits(0).says("offset").out;
        assert!(!page.contains("<script>x") && !page.contains("src="), "{format}");
    }
}

#[test]
fn the_json_schemas_for_editors_are_current() {
    for kind in ["schema", "pipeline", "patterns"] {
        let shipped = std::fs::read_to_string(project(&format!("schemas/editor/{kind}.json"))).unwrap();
        assert!(
            Site::empty().run(&format!("schema json-schema {kind}")).out == shipped,
            "write schemas/editor/{kind}.json again"
        );
    }
}
