//! The agent's hot stages, each on its own: `cargo bench`. `benches/run` measures the whole
//! program.

use std::hint::black_box;
use std::sync::Arc;

use auditsink::admit::{AdmittedRows, Admitter, GateId, RawLine, Scan};
use auditsink::format::encode;
use auditsink::policy::Pipeline;
use auditsink::provenance::{LogId, Origin, Place};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use jiff::Timestamp;
use serde_json::{Value, json};

const PIPELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/fgentic.yaml");
const SCHEMA: &str = "fgentic.delegation.v1";
const LINES: usize = 20_000;

/// The schema's own example, with identifiers that vary as they do in use.
fn records(pipeline: &Pipeline) -> Vec<String> {
    let examples = &pipeline.files[SCHEMA].examples;
    let mut record: Value = serde_json::from_str(&examples.admit[0]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);

    let mut records = Vec::new();
    for _ in 0..LINES {
        for key in ["matrix_event_id", "reply_event_id"] {
            let id: String = (0..43).map(|_| random.alphanumeric()).collect();
            record[key] = json!(format!("${id}"));
        }
        record["sender_mxid"] = json!(format!("@user{}:corp.example", random.u32(..500)));
        record["duration_ms"] = json!(random.u32(..9000));
        records.push(record.to_string());
    }
    records
}

fn noise_line() -> String {
    let detail = "word ".repeat(30);
    let line = json!({"level": "INFO", "msg": "sync done", "took": "12ms", "detail": detail});
    format!("{line}\n")
}

/// Counts the lines that may be records. `buffer` holds [`LINES`] lines of equal length.
fn scan(admitter: &Admitter, gate: GateId, buffer: &str) -> usize {
    let length = buffer.len() / LINES;
    let buffer = RawLine::new(black_box(buffer.as_bytes()));
    let mut scan = Scan::default();

    let mut candidates = 0;
    for index in 0..LINES {
        let line = index * length..(index + 1) * length;
        if admitter.may_be_record_in(gate, &mut scan, buffer, line) {
            candidates += 1;
        }
    }
    candidates
}

fn admit(admitter: &mut Admitter, gate: GateId, records: &[String]) -> AdmittedRows {
    let log = Arc::new(LogId {
        origin: Origin::Node,
        file: None,
    });
    for (offset, record) in (0..).zip(records) {
        let place = Place {
            log: &log,
            offset,
            time: Timestamp::UNIX_EPOCH,
        };
        admitter.admit(gate, RawLine::new(record.as_bytes()), place);
    }
    admitter.take_rows().remove(0)
}

fn stages(criterion: &mut Criterion) {
    let pipeline = Pipeline::load(PIPELINE.as_ref()).unwrap();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, None).unwrap();
    let gate = admitter.gate(&pipeline.policy.sources[0].admit);
    let mut group = criterion.benchmark_group("stages");
    group.throughput(Throughput::Elements(LINES as u64));

    let noise = noise_line().repeat(LINES);
    group.bench_function("scan", |bencher| {
        bencher.iter(|| scan(&admitter, gate, &noise))
    });

    let records = records(&pipeline);
    group.bench_function("admit", |bencher| {
        bencher.iter(|| admit(&mut admitter, gate, &records))
    });

    let admitted = admit(&mut admitter, gate, &records);
    assert_eq!(admitted.rows().num_rows(), LINES);
    let rows = std::slice::from_ref(admitted.rows());
    group.bench_function("seal", |bencher| {
        bencher.iter(|| encode::seal(admitted.table(), rows).unwrap())
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
