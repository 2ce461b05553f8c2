//! What is refused in a policy's files, and what the message says.

use super::{CENTS, PIPELINE, SCHEMA};
use crate::rig::{Site, utf16};

/// An edit that spoils a file, and what the message must say of it.
struct Mistake {
    file: &'static str,
    old: &'static str,
    new: &'static str,
    place: &'static str,
    fix: &'static str,
}

const MISTAKES: [Mistake; 7] = [
    Mistake {
        file: PIPELINE,
        old: "admit: [shop.refund.v1,",
        new: "admit: [shop.refnud.v1,",
        place: "shop.yaml:4",
        fix: "shop.refund.v1",
    },
    Mistake {
        file: PIPELINE,
        old: "retention_days",
        new: "retension_days",
        place: "shop.yaml:9",
        fix: "retention_days",
    },
    Mistake {
        file: SCHEMA,
        old: "type: int, min",
        new: "type: integer, min",
        place: "shop.refund.v1.yaml:9",
        fix: "int",
    },
    Mistake {
        file: SCHEMA,
        old: "purpose: ",
        new: "purpose:\u{a0}",
        place: "shop.refund.v1.yaml:2",
        fix: "no-break space",
    },
    Mistake {
        file: SCHEMA,
        old: "The amount.",
        new: "The amount, in cents.",
        place: "shop.refund.v1.yaml:9",
        fix: "in quotes",
    },
    Mistake {
        file: SCHEMA,
        old: "u-[0-9]+",
        new: r"u-\d+",
        place: "shop.refund.v1.yaml:7",
        fix: "single quotes",
    },
    Mistake {
        file: SCHEMA,
        old: "u-[0-9]+",
        new: "u-[0-9",
        place: "shop.refund.v1.yaml:7",
        fix: "pattern",
    },
];

#[test]
fn a_bad_file_is_named_with_its_line_and_fix() {
    for mistake in MISTAKES {
        let site = Site::new();
        site.edit(mistake.file, mistake.old, mistake.new);

        let ran = site.run("run shop.yaml --once");

        ran.exits(2).says(mistake.place).says(mistake.fix);
        assert!(!site.path("state").exists());
    }
}

/// A field that lists up to 99 words of one or two letters.
fn list_of_short_words(separator: char) -> String {
    format!(
        "code: {{type: pattern, pattern: \"[a-z]{{1,2}}\", max_len: 2, \
         list: {{max_items: 99, separator: \"{separator}\"}}, why: W.}}"
    )
}

#[test]
fn content_cannot_be_approved_by_accident() {
    let site = Site::new();
    let original = site.read(SCHEMA);
    let fields = [
        // It has no reason.
        "cents: {type: int}",
        // It could hold prose.
        r#"code: {type: pattern, pattern: ".*", max_len: 9, why: W.}"#,
        r#"code: {type: pattern, pattern: "[a-z]+", why: W.}"#,
        r#"code: {type: pattern, pattern: "([a-l]?[m-x]?[yz ]?)+", max_len: 200, why: W.}"#,
        &list_of_short_words(' '),
        // Its name or its path says content.
        r#"prompt: {type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
        r#"code: {from: [prompt, value], type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
        // Its name or its path says secret.
        "client_token: {type: uuid, why: W.}",
        "password: {type: int, why: W.}",
        "api_key: {type: sha256, why: W.}",
        "role: {from: [auth, secret_id], type: uuid, why: W.}",
    ];

    for field in fields {
        site.write(SCHEMA, original.replace(CENTS, field));

        assert_eq!(site.run("schema check shop.yaml").code, 1, "{field}");
        assert_ne!(site.run("schema approve shop.yaml").code, 0, "{field}");
    }
}

#[test]
fn a_field_that_only_looks_like_content_or_a_secret_can_be_approved() {
    let site = Site::new();
    let original = site.read(SCHEMA);
    let fields = [
        r#"role: {from: [message, role], type: pattern, pattern: "[a-z]+", max_len: 9, why: W.}"#,
        &list_of_short_words(','),
        "client_token: {type: uuid, personal: true, pseudonym: true, why: W.}",
        "secret_name: {type: pattern, pattern: \"[a-z]+\", max_len: 9, \
         not_secret: It only names one., why: W.}",
        "stored_body_sha256: {type: sha256, why: W.}",
        "promptTokenCount: {type: int, why: W.}",
    ];

    for field in fields {
        site.write(SCHEMA, original.replace(CENTS, field));

        site.run("schema check shop.yaml").exits(0);
        site.approve();
    }
}

#[test]
fn files_as_people_save_them_are_the_same_policy() {
    let site = Site::new();
    let keys = ["keys/signing.key", "keys/signing.pub"];

    for file in [PIPELINE, "shop.lock", SCHEMA].into_iter().chain(keys) {
        let with_bom = format!("\u{feff}\n{}", site.read(file).trim_end());
        site.write(file, with_bom.replace('\n', "\r\n"));
    }

    site.once();
    site.run("verify").exits(0);

    site.write(SCHEMA, utf16(&site.read(SCHEMA)));

    site.run("schema check shop.yaml").exits(2).says("UTF-8");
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
