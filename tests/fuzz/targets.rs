//! One libFuzzer binary for every parser of outside bytes. `FUZZ_TARGET` picks the parser.
#![no_main]

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use auditsink::admit::import::{ImportInProgress, OnRejection};
use auditsink::admit::sample::{FormatTrial, SampleKind};
use auditsink::admit::{AdmittedRows, Admitter, LineVerdict, PseudonymKey, RawLine, Recheck};
use auditsink::agent::AgentConfig;
use auditsink::agent::dry_run::{UnknownKeys, dry_run};
use auditsink::agent::import::admit_all;
use auditsink::display::to_json;
use auditsink::fleet::{BatchValidator, envelope};
use auditsink::format::keys::{Role, Signer, TrustedKeys};
use auditsink::format::ledger_entry::{Index, LedgerEntry};
use auditsink::format::manifest::Manifest;
use auditsink::format::signed;
use auditsink::policy::{Approved, Escapes, Pipeline, TextFormat};
use auditsink::provenance::{LogId, Origin, Place};
use auditsink::review::infer::Sample;
use prost::Message;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

static SHOP: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load("tests/fixtures/shop/shop.yaml".as_ref()).unwrap());
static SHIPPED: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load("tests/fuzz/shipped.yaml".as_ref()).unwrap());
/// Has schemas for each format, named after its target.
static FORMATS: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load_any("tests/fuzz/schemas".as_ref()).unwrap());
static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::generate(Role::Writer));
static KEYS: LazyLock<TrustedKeys> = LazyLock::new(|| {
    let mut keys = TrustedKeys::default();
    keys.add(&SIGNER);
    keys
});

/// In a framing input, this byte ends the rotated file and begins the live one.
const ROTATION: u8 = 0x1e;

/// A container's log, through the tailer.
fn framing(bytes: &[u8]) {
    static ROOT: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

    let (rotated, live) = match bytes.iter().position(|byte| *byte == ROTATION) {
        Some(place) => (&bytes[..place], &bytes[place + 1..]),
        None => (&[][..], bytes),
    };
    let folder = ROOT.path().join("shop_a_uid/api");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("0.log.20270101-000000"), rotated).unwrap();
    std::fs::write(folder.join("0.log"), live).unwrap();

    let mut settings = SHOP.settings.clone();
    settings.pod_logs = ROOT.path().into();
    settings.max_line = 1 << 10;
    let approved = Approved {
        policy: SHOP.policy.clone(),
        approval: None,
    };
    let config = AgentConfig {
        approved,
        settings,
        pseudonyms: None,
    };
    let preview = dry_run(&config, UnknownKeys::Counted).unwrap();

    let most_lines = bytes.split(|byte| *byte == b'\n').count() as u64 + 1;
    for tally in preview.sources {
        let admitted: u64 = tally.admitted.values().sum();
        assert_eq!(tally.lines, tally.noise + tally.rejected + admitted);
        assert!(tally.lines <= most_lines);
    }
}

thread_local! {
    static SHIPPED_ADMITTER: RefCell<Admitter> = admitter_for(&SHIPPED).into();
    static FORMATS_ADMITTER: RefCell<Admitter> = admitter_for(&FORMATS).into();
}

fn admitter_for(pipeline: &Pipeline) -> Admitter {
    let key = PseudonymKey::new(&[b'k'; 32]).unwrap();
    Admitter::new(&pipeline.policy, &pipeline.settings, Some(&key)).unwrap()
}

/// A line, under every shipped schema.
fn admission(bytes: &[u8]) {
    SHIPPED_ADMITTER.with_borrow_mut(|admitter| {
        for source in &SHIPPED.policy.sources {
            admit_line(admitter, &source.admit, bytes);
        }
        check_rows(admitter.take_rows(), &SHIPPED);
    });
}

/// A line, under each schema that tries one format alone and inside a JSON string.
fn text_format(name: &str, bytes: &[u8]) {
    let in_json = serde_json::json!({"inner": String::from_utf8_lossy(bytes)}).to_string();
    FORMATS_ADMITTER.with_borrow_mut(|admitter| {
        for schema in FORMATS.policy.schemas.keys() {
            if schema.starts_with(name) {
                admit_line(admitter, std::slice::from_ref(schema), bytes);
                admit_line(admitter, std::slice::from_ref(schema), in_json.as_bytes());
            }
        }
        check_rows(admitter.take_rows(), &FORMATS);
    });
}

/// Each shipped pattern must cut a text as the library alone does.
fn pattern(bytes: &[u8]) {
    thread_local! {
        static PAIRS: RefCell<Vec<(FormatTrial, Regex)>> = shipped_patterns().into();
    }

    text_format("pattern", bytes);
    PAIRS.with_borrow_mut(|pairs| {
        for (format, regex) in pairs {
            let mut groups = regex.create_captures();
            regex.captures(bytes, &mut groups);
            let members = format.members(bytes);
            assert_eq!(members.is_some(), groups.is_match());

            for (name, value) in members.unwrap_or_default() {
                let expected = &bytes[groups.get_group_by_name(&name).unwrap()];
                assert!(matches!(value.kind(), SampleKind::Text(text) if text == expected));
            }
        }
    });
}

fn shipped_patterns() -> Vec<(FormatTrial, Regex)> {
    let mut pairs = Vec::new();
    for parsing in SHIPPED
        .policy
        .schemas
        .values()
        .flat_map(|schema| &schema.parse)
    {
        let mut parsing = parsing.clone();
        let TextFormat::Pattern { pattern, escapes } = &mut parsing.format else {
            continue;
        };
        *escapes = Escapes::None;

        let regex = Regex::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .configure(Regex::config().utf8_empty(false))
            .build(&format!("(?s)^(?:{pattern})$"))
            .unwrap();
        pairs.push((FormatTrial::new(&parsing), regex));
    }
    pairs
}

/// A line that serde_json can read must give what its plainest spelling does.
fn json(bytes: &[u8]) {
    text_format("json", bytes);
    let Ok(value @ serde_json::Value::Object(_)) = serde_json::from_slice(bytes) else {
        return;
    };

    // serde_json keeps only the last of a repeated key, and may round a number.
    let plain = value.to_string();
    let count = |text: &[u8], byte| memchr::memchr_iter(byte, text).count();
    if count(bytes, b':') != count(plain.as_bytes(), b':')
        || bytes.windows(2).any(is_inside_a_float)
    {
        return;
    }

    let [written, respelt] = [bytes, plain.as_bytes()].map(|line| {
        FORMATS_ADMITTER.with_borrow_mut(|admitter| {
            let verdict = admit_line(admitter, &["json.v1".to_owned()], line);
            let rows: Vec<_> = admitter
                .take_rows()
                .iter()
                .map(|rows| to_json(rows.rows()))
                .collect();
            (verdict, rows)
        })
    });
    if !plain.as_bytes().windows(2).any(is_inside_a_float) {
        assert_eq!(written, respelt);
    }
}

fn is_inside_a_float(pair: &[u8]) -> bool {
    pair[0].is_ascii_digit() && b".eE".contains(&pair[1])
}

fn admit_line(admitter: &mut Admitter, schemas: &[String], bytes: &[u8]) -> LineVerdict {
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: None,
    });
    let place = Place {
        log: &log,
        offset: 0,
        time: jiff::Timestamp::UNIX_EPOCH,
    };
    let line = RawLine::new(bytes);
    let gate = admitter.gate(schemas);

    let verdict = admitter.admit(gate, line, place);
    admitter.end_period();
    if verdict != LineVerdict::Noise {
        assert!(
            admitter.may_be_whole_record(gate, line),
            "the scan would have missed it"
        );
    }
    verdict
}

/// What an archiver would refuse must never have been admitted, and nor may a control character.
fn check_rows(batches: Vec<AdmittedRows>, pipeline: &Pipeline) {
    thread_local! {
        static RECHECKS: RefCell<HashMap<String, Recheck>> = RefCell::default();
    }

    for rows in batches {
        let policy = &pipeline.policy;
        let for_table = || Recheck::new(&policy.schema_of(rows.table()).unwrap(), policy);
        RECHECKS.with_borrow_mut(|rechecks| {
            let recheck = rechecks
                .entry(rows.table().to_owned())
                .or_insert_with(for_table);
            assert!(recheck.declared_fields_pass(rows.rows()));
        });

        for value in to_json(rows.rows()).iter().flat_map(|row| row.values()) {
            assert!(
                !value
                    .as_str()
                    .unwrap_or_default()
                    .contains(char::is_control)
            );
        }
    }
}

/// An input for `import` and `schema infer`. Either may fail, and must not panic.
fn documents(bytes: &[u8]) {
    SHIPPED_ADMITTER.with_borrow_mut(|admitter| {
        for schema in ["kagent.task.v1", "vault.audit.v1", "nginx.access.v1"] {
            let time = jiff::Timestamp::UNIX_EPOCH;
            let import = ImportInProgress::new(admitter, schema, time, OnRejection::KeepGoing);
            let mut check = |rows| {
                check_rows(rows, &SHIPPED);
                Ok(())
            };
            let _ = admit_all(import, bytes, &mut check);
        }
    });

    let mut sample = Sample::new(Vec::new(), Vec::new());
    if sample.read(bytes).is_ok()
        && let Ok(draft) = sample.draft("t.v1", true)
    {
        check_draft(&draft);
    }
}

/// A draft must load, and lack nothing but its purpose and its reasons.
fn check_draft(draft: &str) {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

    let path = FOLDER.path().join("t.v1.yaml");
    std::fs::write(&path, draft).unwrap();
    for problem in Pipeline::load_any(&path).unwrap().review() {
        assert!(problem.to_string().contains("add a `"), "{problem}");
    }
}

/// As a file, and as the body of one that a trusted key has signed.
fn manifest(bytes: &[u8]) {
    let open = |file: &[u8]| signed::open::<Manifest>("path", file, Role::Writer, &KEYS);
    assert!(open(bytes).is_err());

    // These may fail, and must not panic.
    let _ = serde_json::from_slice::<LedgerEntry>(bytes);
    let _ = serde_json::from_slice::<Index>(bytes);

    let Ok(manifest) = open(&signed::sign("path", bytes, &SIGNER)) else {
        return;
    };
    Index::of([&manifest], Vec::new());
    let written = serde_json::to_vec(&manifest.body).unwrap();
    let read_back: Manifest = serde_json::from_slice(&written).unwrap();
    assert_eq!(read_back, manifest.body);
}

/// As a message, and as one whose signature holds.
fn envelope(bytes: &[u8]) {
    static VALIDATOR: LazyLock<BatchValidator> =
        LazyLock::new(|| BatchValidator::new(SHOP.policy.clone()));

    assert!(envelope::open(("auditsink", 0), bytes, &KEYS).is_err());

    let Ok(message) = envelope::Envelope::decode(bytes) else {
        return;
    };
    let Ok(batch) = envelope::Batch::decode(message.batch) else {
        return;
    };
    for rows in &batch.rows {
        for (_, decoded) in VALIDATOR.decode(rows).unwrap_or_default() {
            auditsink::format::encode::seal(&rows.table, &[decoded]).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(
    // libFuzzer's own hook would abort on a panic that the code under test catches.
    init: drop(std::panic::take_hook()),
    |bytes: &[u8]| match &*std::env::var("FUZZ_TARGET").unwrap() {
        "framing" => framing(bytes),
        "admission" => admission(bytes),
        "json" => json(bytes),
        name @ ("pairs" | "csv" | "url") => text_format(name, bytes),
        "pattern" => pattern(bytes),
        "documents" => documents(bytes),
        "manifest" => manifest(bytes),
        "envelope" => envelope(bytes),
        other => panic!("there is no target {other}"),
    }
);
