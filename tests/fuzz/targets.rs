//! One libFuzzer binary for every parser of outside bytes. `FUZZ_TARGET` picks the parser.
#![no_main]

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use auditsink::admit::import::OnRejection;
use auditsink::admit::{Admitter, LineVerdict, RawLine, Recheck};
use auditsink::agent::AgentConfig;
use auditsink::agent::dry_run::{UnknownKeys, dry_run};
use auditsink::fleet::{BatchValidator, envelope};
use auditsink::format::keys::{Role, Signer, TrustedKeys};
use auditsink::format::ledger_entry::{Index, LedgerEntry};
use auditsink::format::manifest::Manifest;
use auditsink::format::signed;
use auditsink::policy::{Approved, Pipeline};
use auditsink::provenance::{LogId, Origin, Place};
use prost::Message;

static SHOP: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load("tests/fixtures/shop/shop.yaml".as_ref()).unwrap());
static SHIPPED: LazyLock<Pipeline> =
    LazyLock::new(|| Pipeline::load("pipelines/fgentic-extended.yaml".as_ref()).unwrap());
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

/// A line and an imported document, under every shipped schema.
fn admission(bytes: &[u8]) {
    thread_local! {
        static ADMITTER: RefCell<Admitter> =
            Admitter::new(&SHIPPED.policy, &SHIPPED.settings, None).unwrap().into();
    }
    ADMITTER.with_borrow_mut(|admitter| admit_everywhere(admitter, RawLine::new(bytes)));
}

fn admit_everywhere(admitter: &mut Admitter, line: RawLine<'_>) {
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: None,
    });
    let time = jiff::Timestamp::UNIX_EPOCH;

    for source in &SHIPPED.policy.sources {
        let gate = admitter.gate(&source.admit);
        let verdict = admitter.admit(
            gate,
            line,
            Place {
                log: &log,
                offset: 0,
                time,
            },
        );
        if verdict != LineVerdict::Noise {
            assert!(
                admitter.may_be_whole_record(gate, line),
                "the scan would have missed it"
            );
        }
    }

    // What an archiver would refuse must never have been admitted.
    for rows in admitter.take_rows() {
        let schema = SHIPPED.policy.schema_of(rows.table()).unwrap();
        assert!(Recheck::new(&schema, &SHIPPED.policy).declared_fields_pass(rows.rows()));
        auditsink::display::to_json(rows.rows());
    }

    // It may fail, and must not panic.
    let _ = admitter.import("kagent.task.v1", line, time, OnRejection::KeepGoing);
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
        "manifest" => manifest(bytes),
        "envelope" => envelope(bytes),
        other => panic!("there is no target {other}"),
    }
);
