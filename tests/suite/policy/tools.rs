//! What helps someone to write or read a policy: drafts, the report, and schemas for editors.

use super::{SCHEMA, current_policy};
use crate::rig::{SECRET, Site, project, refund, refund_with};

/// The default that a help text gives for a flag.
fn default_in_help(help: &str, flag: &str) -> String {
    let unwrapped = Vec::from_iter(help.split_whitespace()).join(" ");
    let (_, rest) = unwrapped.split_once(&format!("--{flag} ")).unwrap();
    let (_, rest) = rest.split_once("[default: ").unwrap();
    let (default, _) = rest.split_once(']').unwrap();
    default.to_owned()
}

#[test]
fn editors_are_told_the_defaults_that_the_flags_have() {
    let site = Site::empty();
    let settings = [
        "flush_interval",
        "flush_size",
        "spool_size",
        "max_line",
        "max_depth",
        "read_rate",
        "max_deleted",
    ];

    let help = site.run("run --help").exits(0).out;
    let schema = site.run("schema json-schema pipeline").exits(0).json();

    let properties = &schema["$defs"]["AgentEntry"]["properties"];
    for key in settings {
        let description = properties[key]["description"].as_str().unwrap();
        let (_, default) = description.rsplit_once(": ").unwrap();
        let of_flag = default_in_help(&help, &key.replace('_', "-"));
        assert_eq!(default.trim_end_matches('.'), of_flag, "{key}");
    }
}

#[test]
fn the_json_schemas_for_editors_are_current() {
    for kind in ["schema", "pipeline", "patterns"] {
        let path = format!("schemas/editor/{kind}.json");
        let shipped = std::fs::read_to_string(project(&path)).unwrap();

        let current = Site::empty().run(&format!("schema json-schema {kind}")).out;

        assert!(current == shipped, "write {path} again");
    }
}

#[test]
fn a_drafted_schema_loads_and_quotes_no_value() {
    let site = Site::new();
    let content = format!(r#","remark":"{SECRET} said so","code":"{SECRET}""#);
    let sample = [refund(1), refund_with(2, &content)].join("\n");

    let inferred = site.feed("schema infer shop.refund.v1 -", sample);

    let draft = inferred.exits(0).keeps_the_secret().out;
    site.write(SCHEMA, &draft);
    let policy = current_policy(&site);
    let forbidden = &policy.schemas["shop.refund.v1"].forbid[0];
    assert_eq!(forbidden.0, ["remark"], "{draft}");
    site.run("schema check shop.yaml").exits(1).says("why");
}

#[test]
fn the_report_keeps_a_policys_text_as_text() {
    let site = Site::new();
    site.edit(SCHEMA, "The amount.", "'<script>x</script> a|b'");

    for format in ["html", "markdown"] {
        let report = site.run(&format!("schema report shop.yaml --format {format}"));

        let page = report.exits(0).says("offset").out;
        assert!(!page.contains("<script>x"), "{format}");
        assert!(!page.contains("src="), "{format}");
    }
}

#[test]
fn a_pattern_with_no_bound_is_named_by_the_report_and_compared_by_the_diff() {
    let site = Site::new();
    site.edit(super::SCHEMA, "max_len: 16, ", "");

    site.run("schema report shop.yaml").exits(2).says("max_len");
    site.run("schema diff shop.yaml").exits(1).says("widens");
}
