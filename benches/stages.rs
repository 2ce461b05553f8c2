//! The agent's hot stages, each on its own: `cargo bench`. `benches/run` measures the whole
//! program.

use std::hint::black_box;
use std::sync::Arc;

use auditsink::admit::{Admitter, RawLine, Scan};
use auditsink::format::encode;
use auditsink::policy::Pipeline;
use auditsink::provenance::{LogId, Origin, Place};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde_json::{Value, json};

const SCHEMA: &str = "fgentic.delegation.v1";
const LINES: usize = 20_000;

/// The schema's own example, with identifiers that vary as they do in use.
fn records(pipeline: &Pipeline) -> Vec<String> {
    let (mut record, mut random): (Value, _) = (
        serde_json::from_str(&pipeline.files[SCHEMA].1.admit[0]).unwrap(),
        fastrand::Rng::with_seed(1),
    );
    let line = |_| {
        for key in ["matrix_event_id", "reply_event_id"] {
            record[key] = json!(format!(
                "${}",
                (0..43).map(|_| random.alphanumeric()).collect::<String>()
            ));
        }
        (record["sender_mxid"], record["duration_ms"]) = (
            json!(format!("@user{}:corp.example", random.u32(..500))),
            json!(random.u32(..9000)),
        );
        record.to_string()
    };
    (0..LINES).map(line).collect()
}

fn stages(criterion: &mut Criterion) {
    let pipeline =
        Pipeline::load(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/fgentic.yaml").as_ref())
            .unwrap();
    let mut admitter = Admitter::new(&pipeline.policy, &pipeline.settings, None).unwrap();
    let (gate, log) = (
        admitter.gate(&pipeline.policy.sources[0].admit),
        Arc::new(LogId {
            origin: Origin::Node,
            file: None,
        }),
    );
    let (records, mut group) = (records(&pipeline), criterion.benchmark_group("stages"));
    group.throughput(Throughput::Elements(LINES as u64));

    let line =
        json!({"level": "INFO", "msg": "sync done", "took": "12ms", "detail": "word ".repeat(30)})
            .to_string()
            + "\n";
    let noise = line.repeat(LINES);
    group.bench_function("scan", |bencher| {
        bencher.iter(|| {
            let (mut scan, buffer) = (Scan::default(), RawLine::new(black_box(noise.as_bytes())));
            (0..LINES)
                .filter(|index| {
                    admitter.may_be_record_in(
                        gate,
                        &mut scan,
                        buffer,
                        index * line.len()..(index + 1) * line.len(),
                    )
                })
                .count()
        })
    });
    let mut admit = || {
        for (offset, record) in (0..).zip(&records) {
            admitter.admit(
                gate,
                RawLine::new(record.as_bytes()),
                Place {
                    log: &log,
                    offset,
                    time: Default::default(),
                },
            );
        }
        admitter.take_rows().remove(0)
    };
    group.bench_function("admit", |bencher| bencher.iter(&mut admit));
    let batch = admit();
    assert_eq!(batch.rows().num_rows(), LINES);
    group.bench_function("seal", |bencher| {
        bencher.iter(|| encode::seal(batch.table(), std::slice::from_ref(batch.rows())).unwrap())
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
