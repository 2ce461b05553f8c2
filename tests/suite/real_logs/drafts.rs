//! What `schema infer` drafts from records as real software prints them.

use auditsink::review::infer::Sample;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{SCHEMA, Trial};
use crate::rig::logs::gzip;
use crate::rig::{SECRET, Site};

fn draft_of(sample: &str) -> Option<String> {
    let mut records = Sample::new(Vec::new(), Vec::new());
    records.read(sample.as_bytes()).unwrap();
    records.draft("t.v1", false).ok()
}

/// The row that the sample's last line gives under the sample's own draft.
#[track_caller]
fn under_its_draft(sample: &str) -> Value {
    let draft = draft_of(sample).unwrap();
    let site = Site::empty();
    site.write(SCHEMA, &draft);

    assert!(!draft.contains(SECRET), "{draft}");
    Trial::in_site(&site).admit(sample.lines().last().unwrap())
}

#[test]
fn a_draft_keeps_the_facts_of_each_kind_of_record() {
    let time = "2026-03-04T10:11:12Z";
    for (sample, row) in [
        (
            r#"{"auth":{"display_name":"Zoé Roux"},"request":{"path":"kv/db","remote_address":"192.0.2.7:80"},"error":"it was denied"}"#,
            json!({"auth_display_name": "Zoé Roux", "path": "kv/db", "remote_address": "192.0.2.7", "error": true}),
        ),
        (
            r#"{"ts":1772619072.0,"created_at":"1772619072000","order":1772619072,"trace":18446744073709551557}"#,
            json!({"ts": time, "created_at": time, "order": 1_772_619_072, "trace": "18446744073709551557"}),
        ),
        (
            r#"{"targets":[{"id":"u-1","roles":["a"]},{"id":"g-2","roles":["b"]}],"zip":"00120"}"#,
            json!({"targets_id": ["u-1", "g-2"], "targets_roles": ["a", "b"], "zip": "00120"}),
        ),
        (
            r#"{"message":"type=\"LOGIN\", ok=\"true\"","detail":"{\"n\":1}"}"#,
            json!({"type": "LOGIN", "ok": true, "n": 1}),
        ),
        (
            "time=2026-03-04T10:11:12Z user=dana n=4",
            json!({"time": time, "user": "dana", "n": 4}),
        ),
        (
            "12:00:01 INFO @cee: {\"n\":1}\n12:30:59 WARN @cee: {\"n\":2}",
            json!({"n": 2}),
        ),
        (
            "192.0.2.7 - - [04/Mar/2026:11:11:12 +0100] \"GET /a?b=c HTTP/1.1\" 200 5 \"-\" \"curl\"",
            json!({"address": "192.0.2.7", "time": time, "method": "GET", "url_path": "/a", "status": 200, "bytes": 5}),
        ),
        (
            "time,user,n\n2026-03-04T10:11:12Z,dana,4",
            json!({"time": time, "user": "dana", "n": 4}),
        ),
        (
            "12:00\tINFO\tshop@v1.2/sale.go:12\t[thread=main]{\"n\":1}",
            json!({"n": 1}),
        ),
        (
            r#"{"actor":"user_2NNEq3x9Zk7Lm4Pq8","path":"/main.3f2a1b9c8d7e6f5a4b3c.js","oauth2clientv2id":1,"has_card":true}"#,
            json!({"actor": "user_2NNEq3x9Zk7Lm4Pq8", "path": "/main.3f2a1b9c8d7e6f5a4b3c.js", "oauth2clientv2id": 1, "has_card": true}),
        ),
        (
            "{\"a\u{7f}\u{85}\u{a0}\u{feff}\u{ffff}\":1}",
            json!({"a_____": 1}),
        ),
        ("2026-03-04T10:11:12Z,hunter2,4", json!({"column_1": time})),
    ] {
        assert_eq!(under_its_draft(sample), row, "{sample}");
    }
}

#[test]
fn a_draft_keeps_no_secret_no_query_and_no_rounded_id() {
    let record = json!({
        "user": "dana",
        "password": 904_172_904,
        "auth": {"client_token": "11111111-2222-4333-8444-555555555555"},
        "credentials": {"login": SECRET},
        "extra": format!("key={SECRET}"),
        "uri": format!("https://u:p{SECRET}@shop.example/reset?key={SECRET}"),
        "line": format!("n=1 api_key={SECRET}"),
        "key": format!("ghp_{}", "a1".repeat(18)),
        "items": [{"secret": SECRET}],
        "stringData": {"db": SECRET},
        "user_agent": SECRET,
        "JSESSIONID": "A1B2C3",
        "sid": "11111111-2222-4333-8444-555555555555",
        "sig": "Zm9v7YmFy2YmF6cXV4",
        "code": "11111111-2222-4333-8444-555555555555",
        "hook": "/in/Zm9v7YmFy2YmF6cXV4",
        "dsn": "app:hunter2@tcp(db:3306)/app",
        "card_number": "4111111111111111",
        "attributes": [{"value": {"stringValue": "hunter2"}}],
        "sent": [["Authorization", "hunter2"]],
        "argv": ["mysql", "-phunter2"],
        "rounded": 1.234_567_890_123_456_8e18,
        "reason": format!("{SECRET} said so"),
    });
    let line = record.to_string().replace(
        "\"user\"",
        "\"big\":123456789012345678901234567890,\"user\"",
    );

    let row = under_its_draft(&[&*line; 2].join("\n"));

    let uri = ["uri_scheme", "uri_host", "uri_path"].map(|part| &row[part]);
    assert_eq!(uri, ["https", "shop.example", "/reset"]);
    let columns: Vec<_> = row.as_object().unwrap().keys().collect();
    assert_eq!(
        columns,
        ["user", "uri_scheme", "uri_host", "uri_path", "line_n"]
    );
}

#[test]
fn no_secret_in_a_prefix_or_a_key_is_written_into_a_draft() {
    let token = format!("ghp_{}", "hunter".repeat(6));
    for prefix in [
        "postgres://app:hunter@db/shop",
        "password=hunter",
        "password: hunter",
        "token:hunter",
        &token,
    ] {
        let line = format!(r#"INFO with {prefix} @cee: {{"n":1,"{token}":true}}"#);

        assert!(!draft_of(&line).unwrap().contains("hunter"), "{prefix}");
        assert_eq!(
            under_its_draft(&line),
            json!({"n": 1, "unknown": 1}),
            "{prefix}"
        );
    }
}

#[test]
fn a_draft_finds_the_records_of_an_export_their_actor_and_their_outcome() {
    let record = r#"{"actor":{"id":"u-1"},"outcome":{"result":"SUCCESS"},"n":1,"n":1}"#;

    let draft = draft_of(&format!(r#"{{"Records":[{record},{record}]}}"#)).unwrap();

    for part in [
        "records: [\"Records\"]\n",
        "max_len: 16, personal: true, why",
        r#"type: enum, values: ["SUCCESS"], other: other"#,
        "# in 2 of 2: whole numbers",
    ] {
        assert!(draft.contains(part), "{part}: {draft}");
    }
}

#[test]
fn a_sample_that_gives_no_draft_is_told_why() {
    for (sample, key, why) in [
        ("starting up", None, "has a format that is recognised"),
        (r#"{"kind":"a"}"#, Some("kind"), "1 records meets --where"),
        ("dana,read,x", None, "no header"),
    ] {
        let conditions = key.map(|key| (key.to_owned(), "b".to_owned()));
        let mut records = Sample::new(Vec::from_iter(conditions), Vec::new());
        records.read(sample.as_bytes()).unwrap();

        let error = records.draft("t.v1", false).unwrap_err().to_string();

        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_draft_gives_a_reason_beside_each_key() {
    let draft =
        draft_of("{\"n\":1,\"msg\":\"a b\",\"spare\":null}\n{\"n\":2,\"msg\":\"c\",\"pin\":1}")
            .unwrap();

    for line in [
        "  n: {type: int, min: 0, why: \"\"}  # in 2 of 2: whole numbers\n",
        "ignore:\n  - \"msg\"  # in 2 of 2: its name says content\n",
        "  - \"spare\"  # in 0 of 2: it never has a value\n",
        "forbid:\n  - \"pin\"  # in 1 of 2: its name says secret\n",
    ] {
        assert!(draft.contains(line), "{line}: {draft}");
    }
}

fn any_value(random: &mut Rng, depth: usize) -> Value {
    let keys = [
        "id", "ID", "user", "message", "request", "error", "token", "value", "uri", "query",
        "time", "null", "sink_x", "a.b", "*", "é", "", "data", "path", "n",
    ];
    let leaves = [
        json!(null),
        json!(true),
        json!(-1),
        json!(1.5),
        json!(1_772_619_072),
        json!(u64::MAX),
        json!(""),
        json!("-"),
        json!("dana"),
        json!("Zoé Roux"),
        json!("007"),
        json!("a@b.example"),
        json!("192.0.2.7"),
        json!("/a?b=1"),
        json!("/a"),
        json!("a=1 id=2"),
        json!("{\"id\":[1]}"),
        json!("2026-03-04 10:11:12"),
        json!("^]\\'#"),
        json!("5s"),
    ];
    match random.u32(..4) {
        kind if depth == 0 || (kind == 0 && depth < 9) => {
            let count = random.usize(1..5);
            let members = (0..count).map(|_| {
                (
                    random.choice(keys).unwrap().to_owned(),
                    any_value(random, depth + 1),
                )
            });
            Value::Object(members.collect())
        }
        1 if depth < 9 => (0..random.usize(..3))
            .map(|_| any_value(random, depth + 1))
            .collect(),
        _ => random.choice(leaves).unwrap(),
    }
}

#[test]
fn every_draft_passes_the_check_and_admits_its_own_sample() {
    let mut random = Rng::with_seed(1);
    let site = Site::empty();
    let mut drafts = 0;

    for _ in 0..300 {
        let count = random.usize(1..5);
        let lines: Vec<_> = (0..count)
            .map(|_| any_value(&mut random, 0).to_string())
            .collect();
        let Some(draft) = draft_of(&lines.join("\n")) else {
            continue;
        };
        drafts += 1;
        site.write(SCHEMA, &draft);
        println!("{lines:?}\n{draft}");

        let mut trial = Trial::in_site(&site);

        for line in &lines {
            assert!(trial.admit(line).is_object(), "{line}");
        }
    }
    assert!(drafts > 200);
}

#[test]
fn a_gzipped_sample_gives_the_same_draft_and_a_damaged_one_says_so() {
    let site = Site::empty();
    let sample = "{\"n\":1}\n".repeat(10);
    let packed = gzip(sample.as_bytes());

    let plain = site.feed("schema infer t.v1 -", &sample).exits(0).out;

    assert_eq!(
        site.feed("schema infer t.v1 -", &packed).exits(0).out,
        plain
    );
    site.feed("schema infer t.v1 -", &packed[..packed.len() - 4])
        .exits(2)
        .says("gzip is damaged");
    site.feed("schema infer t.v1 -", "just some words")
        .exits(2)
        .says("no line of the sample has a format");
}
