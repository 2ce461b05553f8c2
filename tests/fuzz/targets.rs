//! One libFuzzer binary for every parser of outside bytes. `FUZZ_TARGET` picks the parser.
#![no_main]

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use auditsink::admit::{Admitter, LineVerdict, RawLine};
use auditsink::agent::AgentConfig;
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
static KEYS: LazyLock<(Signer, TrustedKeys)> = LazyLock::new(|| {
    let (signer, mut keys) = (Signer::generate(Role::Writer), TrustedKeys::default());
    keys.add(&signer);
    (signer, keys)
});

/// A container's log, through the tailer.
fn framing(bytes: &[u8]) {
    static ROOT: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let folder = ROOT.path().join("shop_a_uid/api");
    std::fs::create_dir_all(&folder).unwrap();
    let (rotated, live) = bytes.split_at(bytes.iter().position(|byte| *byte == 0x1e).unwrap_or(0));
    std::fs::write(folder.join("0.log.20270101-000000"), rotated).unwrap();
    std::fs::write(
        folder.join("0.log"),
        live.strip_prefix(b"\x1e").unwrap_or(live),
    )
    .unwrap();
    let settings = auditsink::policy::Settings {
        pod_logs: ROOT.path().into(),
        max_line: 1 << 10,
        ..SHOP.settings.clone()
    };
    let config = AgentConfig {
        approved: Approved {
            policy: SHOP.policy.clone(),
            approval: None,
        },
        settings,
        pseudonyms: None,
    };
    for tally in auditsink::agent::dry_run::dry_run(&config, false)
        .unwrap()
        .sources
    {
        assert_eq!(
            tally.lines,
            tally.noise + tally.rejected + tally.admitted.values().sum::<u64>()
        );
        assert!(tally.lines <= bytes.split(|byte| *byte == b'\n').count() as u64 + 1);
    }
}

/// A line and an imported document, under every shipped schema.
fn admission(bytes: &[u8]) {
    thread_local!(static ADMITTER: RefCell<Admitter> = Admitter::new(&SHIPPED.policy, &SHIPPED.settings, None).unwrap().into());
    ADMITTER.with_borrow_mut(|admitter| {
        let (line, log) = (
            RawLine::new(bytes),
            Arc::new(LogId {
                origin: Origin::Node,
                file: None,
            }),
        );
        for source in &SHIPPED.policy.sources {
            let gate = admitter.gate(&source.admit);
            let verdict = admitter.admit(
                gate,
                line,
                Place {
                    log: &log,
                    offset: 0,
                    time: Default::default(),
                },
            );
            assert!(
                verdict == LineVerdict::Noise || admitter.may_be_whole_record(gate, line),
                "the scan would have missed it"
            );
        }
        admitter
            .take_rows()
            .iter()
            .for_each(|batch| drop(auditsink::display::to_json(batch.rows())));
        drop(admitter.import("kagent.task.v1", line, Default::default(), true));
    });
}

/// As a file, and as the body of one that a trusted key has signed.
fn manifest(bytes: &[u8]) {
    let (signer, keys) = &*KEYS;
    assert!(signed::open::<Manifest>("path", bytes, Role::Writer, keys).is_err());
    drop((
        serde_json::from_slice::<LedgerEntry>(bytes),
        serde_json::from_slice::<Index>(bytes),
    ));
    if let Ok(manifest) = signed::open::<Manifest>(
        "path",
        &signed::sign("path", bytes, signer),
        Role::Writer,
        keys,
    ) {
        Index::of([&manifest], Vec::new());
        assert_eq!(
            serde_json::from_slice::<Manifest>(&serde_json::to_vec(&manifest.body).unwrap())
                .unwrap(),
            manifest.body
        );
    }
}

/// As a message, and as one whose signature holds.
fn envelope(bytes: &[u8]) {
    static KNOWN: LazyLock<BatchValidator> =
        LazyLock::new(|| BatchValidator::new(SHOP.policy.clone()));
    assert!(envelope::open(("auditsink", 0), bytes, &KEYS.1).is_err());
    let batch = envelope::Envelope::decode(bytes)
        .and_then(|envelope| envelope::Batch::decode(envelope.batch))
        .unwrap_or_default();
    for rows in &batch.rows {
        for (_, batch) in KNOWN.decode(rows).unwrap_or_default() {
            auditsink::format::encode::seal(&rows.table, &[batch]).unwrap();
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
