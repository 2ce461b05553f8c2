//! Fleet mode on librdkafka's mock cluster, which can refuse requests and lose brokers.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Message;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rustix::process::Signal;

use crate::rig::logs::Container;
use crate::rig::{
    GAPS, LOGINS, REFUNDS, REJECTIONS, Ran, Running, SECRET, Site, TestClock, copy_folder,
    holds_secret, login, numbers, refund_with, texts,
};

struct Fleet {
    site: Site,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Fleet {
    fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic("auditsink", partitions, 3).unwrap();
        Self {
            site: Site::new(),
            cluster,
        }
    }

    fn pod(&self, node: &str) -> Container {
        Container::new(
            &self.site.path(node),
            ("shop", node, "api"),
            TestClock::at(jiff::Timestamp::now()),
        )
    }

    fn agent(&self, node: &str) -> String {
        format!(
            "run shop.yaml --kafka {} --node {node} --pod-logs {node} --state state-{node} --flush-interval 200ms",
            self.cluster.bootstrap_servers()
        )
    }

    fn archiver(&self) -> String {
        format!(
            "archiver shop.yaml --kafka {} --flush-interval 300ms",
            self.cluster.bootstrap_servers()
        )
    }

    fn publish(&self, node: &str) {
        self.site.run(&(self.agent(node) + " --once")).exits(0);
    }

    fn archive(&self) -> Ran {
        self.site.run(&(self.archiver() + " --once"))
    }

    fn client(&self) -> ClientConfig {
        ClientConfig::new()
            .set("bootstrap.servers", self.cluster.bootstrap_servers())
            .clone()
    }

    fn messages(&self) -> Vec<Vec<u8>> {
        let consumer: BaseConsumer = self.client().set("group.id", "test").create().unwrap();
        let mut place = rdkafka::TopicPartitionList::new();
        place
            .add_partition_offset("auditsink", 0, rdkafka::Offset::Beginning)
            .and_then(|()| consumer.assign(&place))
            .unwrap();
        let (low, high) = consumer
            .fetch_watermarks("auditsink", 0, Duration::from_secs(30))
            .unwrap();
        (low..high)
            .map(|_| {
                consumer
                    .poll(Duration::from_secs(30))
                    .unwrap()
                    .unwrap()
                    .payload()
                    .unwrap()
                    .to_vec()
            })
            .collect()
    }

    fn send<'a>(&self, messages: impl IntoIterator<Item = &'a [u8]>) {
        let producer: BaseProducer = self.client().create().unwrap();
        for message in messages {
            producer
                .send(
                    BaseRecord::<(), _>::to("auditsink")
                        .partition(0)
                        .payload(message),
                )
                .unwrap();
            producer.flush(Duration::from_secs(30)).unwrap();
        }
    }

    #[track_caller]
    fn expect(&self, refunds: impl IntoIterator<Item = u64>, gaps: &[&str]) {
        self.archive().exits(0).keeps_the_secret();
        assert_eq!(
            numbers(&self.site.rows(REFUNDS), "n"),
            Vec::from_iter(refunds)
        );
        assert_eq!(texts(&self.site.rows(GAPS), "reason"), gaps);
        self.site.run("verify").exits(0);
    }
}

#[test]
fn every_record_is_stored_once_through_kills_pauses_and_lost_brokers() {
    let fleet = Fleet::new(2);
    let nodes = ["n0", "n1", "n2"];
    let commands = [
        nodes.map(|node| fleet.agent(node)).to_vec(),
        vec![fleet.archiver(); 2],
    ]
    .concat();
    let (mut pods, mut printed) = (nodes.map(|node| fleet.pod(node)), 0);
    let mut processes: Vec<Option<Running>> = commands
        .iter()
        .map(|command| Some(fleet.site.spawn(command)))
        .collect();
    let mut print = || {
        for pod in &mut pods {
            pod.refunds(printed..printed + 10);
            printed += 10;
        }
        std::thread::sleep(Duration::from_millis(400));
        printed
    };
    print();
    fleet.site.wait_for(|| fleet.site.rows(REFUNDS).len() == 30);
    for (index, command) in commands.iter().enumerate() {
        let (broker, paused) = (index as i32 % 3 + 1, (index + 1) % commands.len());
        let errors = [
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ];
        fleet
            .cluster
            .request_errors(RDKafkaApiKey::Produce, &errors);
        print();
        processes[index] = None;
        processes[paused].as_ref().unwrap().signal(Signal::STOP);
        fleet.cluster.broker_down(broker).unwrap();
        print();
        processes[index] = Some(fleet.site.spawn(command));
        fleet.cluster.broker_up(broker).unwrap();
        print();
        processes[paused].as_ref().unwrap().signal(Signal::CONT);
    }
    let total = print();
    fleet
        .site
        .wait_for(|| fleet.site.rows(REFUNDS).len() as u64 >= total);
    processes
        .into_iter()
        .flatten()
        .for_each(|process| assert_eq!(process.stop(), Some(0)));
    fleet.expect(0..total, &[]);
    assert!(
        fleet
            .site
            .rows(REFUNDS)
            .iter()
            .all(|row| row["sink_node"] == row["sink_pod"])
    );
    assert_eq!(
        fleet
            .site
            .run("coverage --format json --tolerate 10m")
            .exits(0)
            .json()["tables"][REFUNDS]["admitted"],
        total
    );
}

#[test]
fn a_resent_batch_is_stored_once_and_a_forged_one_blocks_nothing() {
    let fleet = Fleet::new(1);
    let mut pod = fleet.pod("n0");
    pod.refunds(0..3);
    fleet.publish("n0");
    let messages = fleet.messages();
    assert!(!messages.iter().any(|message| holds_secret(message)));
    let mut changed = messages[1].clone();
    changed[100] ^= 1;
    fleet.send(
        messages
            .iter()
            .map(Vec::as_slice)
            .chain([SECRET.as_bytes(), &changed]),
    );
    fleet.expect(0..3, &[]);
    fleet.send(messages.iter().map(Vec::as_slice));
    pod.refunds(3..5);
    fleet.publish("n0");
    fleet.expect(0..5, &[]);
    assert_eq!(
        texts(&fleet.site.rows(REJECTIONS), "reason"),
        ["forged", "forged"]
    );
}

#[test]
fn parquet_that_makes_its_reader_panic_is_only_a_bad_batch() {
    use auditsink::fleet::envelope::{Batch, Envelope, Rows};
    use prost::Message;
    let envelope = Envelope::decode(
        &*std::fs::read(crate::rig::project("tests/fixtures/format-1/envelope.bin")).unwrap(),
    )
    .unwrap();
    let rows = Batch::decode(envelope.batch)
        .unwrap()
        .rows
        .into_iter()
        .find(|rows| rows.table == REFUNDS)
        .unwrap();
    let validator = auditsink::fleet::BatchValidator::new(crate::rig::SHOP.policy.clone());
    let is_refused = |at: &usize| {
        let mut file = rows.parquet.to_vec();
        file[*at] ^= 0x41;
        validator
            .decode(&Rows {
                parquet: file.into(),
                ..rows.clone()
            })
            .is_none()
    };
    assert!(
        validator.decode(&rows).is_some()
            && (0..rows.parquet.len()).filter(is_refused).count() > 500
    );
}

#[test]
fn a_missing_batch_is_a_gap() {
    let (first, mut second) = (Fleet::new(1), Fleet::new(1));
    let mut pod = first.pod("n0");
    for n in 0..2 {
        pod.refunds(n..n + 1);
        first.publish("n0");
    }
    let mut messages = first.messages();
    messages.remove(1);
    second.site = first.site;
    second.send(messages.iter().map(Vec::as_slice));
    second.expect([1], &["batches_lost"]);
}

#[test]
fn offsets_that_kafka_expired_unread_are_a_gap() {
    let fleet = Fleet::new(1);
    let mut pod = fleet.pod("n0");
    pod.refunds(0..1);
    fleet.publish("n0");
    fleet.expect([0], &[]);
    pod.refunds(1..2);
    fleet.publish("n0");
    // The mock keeps 5 MiB of a partition.
    fleet.send([&vec![0; 900_000][..]; 8]);
    fleet.expect([0], &["batches_lost"]);
}

#[test]
fn an_unknown_policy_pauses_the_archiver_until_it_is_given() {
    let fleet = Fleet::new(1);
    let old = ["shop.yaml", "shop.lock"].map(|file| (file, fleet.site.read(file)));
    let widen = || {
        fleet.site.edit("shop.yaml", "90", "91");
        fleet.site.run("schema approve shop.yaml").exits(0);
    };
    widen();
    fleet.pod("n0").refunds(0..2);
    fleet.publish("n0");
    old.iter()
        .for_each(|(file, text)| fleet.site.write(file, text));
    fleet.archive().exits(2).says("paused");
    widen();
    fleet.expect(0..2, &[]);
}

#[test]
fn an_archivers_last_objects_cannot_go_unnoticed_and_a_stray_does_not_stop_it() {
    let fleet = Fleet::new(1);
    let mut pod = fleet.pod("n0");
    pod.refunds(0..1);
    fleet.publish("n0");
    fleet.expect([0], &[]);
    std::fs::remove_dir_all(fleet.site.path("archive/tables")).unwrap();
    fleet.site.run("verify").exits(1).says("is gone");
    fleet.site.write(
        "archive/manifests/2999-01-01/auditsink_kafka-0/999999999999.json",
        "",
    );
    pod.refunds(1..2);
    fleet.publish("n0");
    fleet.archive().exits(0);
    assert_eq!(numbers(&fleet.site.rows(REFUNDS), "n"), [1]);
}

/// Publishes a refund under a key that archivers are not given.
fn publish_under_another_key(fleet: &Fleet) {
    fleet.site.run("keygen other").exits(0);
    fleet.pod("n1").refunds(0..1);
    fleet
        .site
        .run(&(fleet.agent("n1") + " --once --signing-key other/signing.key"))
        .exits(0);
    fleet.pod("n0").refunds(1..2);
    fleet.publish("n0");
}

#[test]
fn a_batch_under_an_unknown_key_pauses_its_partition_until_the_key_is_given() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    publish_under_another_key(&fleet);
    site.write("later.pub", site.read("keys/signing.pub"));
    let archiver = site.spawn(&(fleet.archiver() + " --key later.pub --listen 127.0.0.1:0"));
    site.wait_for(|| site.read("log").contains("unknown key"));
    assert!(
        site.metrics()
            .contains(r#"auditsink_archiver_paused{partition="0"} 1"#)
            && site.rows(REFUNDS).is_empty()
    );

    site.write("later.pub", site.read("other/signing.pub"));
    site.wait_for(|| site.rows(REFUNDS).len() == 2);
    assert_eq!(archiver.stop(), Some(0));
    fleet.expect(0..2, &[]);
}

#[test]
fn a_key_that_is_skipped_is_a_gap_and_every_drop_is_logged_and_counted() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    publish_under_another_key(&fleet);
    fleet.send([SECRET.as_bytes(), fleet.messages().last().unwrap()]);
    let refusal = fleet.archive().exits(2).err;
    let key = &refusal.split_once("--skip-key ").unwrap().1[..64];

    let archiver = site.spawn(&format!(
        "{} --skip-key {key} --listen 127.0.0.1:0",
        fleet.archiver()
    ));
    site.wait_for(|| site.read("log").contains("stored before"));
    let (log, metrics) = (site.read("log"), site.metrics());
    assert!(
        log.contains("batches_skipped") && log.contains("forged") && !holds_secret(log.as_bytes())
    );
    for count in [
        r#"gaps_total{reason="batches_skipped"} 3"#,
        r#"rejected_total{reason="forged"} 1"#,
        "archiver_repeats_total 1",
    ] {
        assert!(metrics.contains(count), "{count}");
    }
    assert_eq!(archiver.stop(), Some(0));
    fleet.expect([1], &["batches_skipped"]);
    site.run("coverage").exits(1);
}

#[test]
fn a_rejection_that_names_an_odd_forbidden_key_costs_no_other_rows() {
    let fleet = Fleet::new(1);
    fleet.site.edit(
        "schemas/shop.refund.v1.yaml",
        "[customer_note]",
        "[\"clé du client\"]\non_violation: reject",
    );
    fleet.site.run("schema approve shop.yaml").exits(0);
    let mut pod = fleet.pod("n0");
    pod.print(refund_with(9, r#","clé du client":1"#));
    pod.refunds(0..2);
    fleet.publish("n0");
    fleet.expect(0..2, &[]);
    assert_eq!(
        texts(&fleet.site.rows(REJECTIONS), "field"),
        ["clé du client"]
    );
}

#[test]
fn a_cloned_state_directory_loses_no_rows() {
    let fleet = Fleet::new(1);
    fleet.publish("n0");
    copy_folder(&fleet.site.path("state-n0"), &fleet.site.path("state-n1"));
    for (n, node) in (0..).zip(["n0", "n1"]) {
        fleet.pod(node).refunds(n..n + 1);
        fleet.publish(node);
    }
    fleet.expect(0..2, &[]);
}

#[test]
fn a_clone_that_only_the_archiver_can_tell_is_stored_and_is_a_gap() {
    let fleet = Fleet::new(1);
    fleet.publish("n0");
    let image = std::fs::read(fleet.site.path("state-n0/spool.redb")).unwrap();
    for (n, logs) in (0..).zip(["first", "second"]) {
        fleet.site.write("state-n0/spool.redb", &image);
        fleet.pod(logs).refunds(n..n + 1);
        fleet
            .site
            .run(
                &(fleet
                    .agent("n0")
                    .replace("--pod-logs n0", &format!("--pod-logs {logs}"))
                    + " --once"),
            )
            .exits(0);
    }
    fleet.expect(0..2, &["state_cloned"]);
}

#[test]
fn a_sealed_batch_that_was_half_stored_is_finished_in_its_archive_after_a_change_to_kafka() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    let mut pod = fleet.pod("n0");
    pod.refunds(0..2);
    pod.print(login(0));
    site.write(&format!("archive/tables/{REFUNDS}"), "");
    let direct =
        site.spawn("run shop.yaml --node n0 --pod-logs n0 --state state-n0 --flush-interval 200ms");
    site.wait_for(|| !site.rows(LOGINS).is_empty());
    drop(direct);
    std::fs::remove_file(site.path(&format!("archive/tables/{REFUNDS}"))).unwrap();

    pod.refunds(2..3);
    fleet.publish("n0");
    fleet.expect(0..3, &[]);
    assert_eq!(site.rows(LOGINS).len(), 1);
    site.run("coverage").exits(0);
}

#[test]
fn a_sealed_batch_that_may_be_half_published_is_not_sent_elsewhere_without_the_operators_word() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    let mut pod = fleet.pod("n0");
    let agent = site.spawn(&fleet.agent("n0").replace("200ms", "1h"));
    site.wait_for(|| !fleet.messages().is_empty());
    fleet.cluster.broker_down(-1).unwrap();
    pod.refunds(0..2);
    assert_eq!(agent.stop(), Some(0));

    let direct = "run shop.yaml --node n0 --pod-logs n0 --state state-n0";
    let agent = site.spawn(direct);
    site.wait_for(|| site.read("log").contains("--resend"));
    drop(agent);
    assert!(site.rows(REFUNDS).is_empty());
    site.run(&format!("{direct} --once --resend")).exits(0);
    assert_eq!(numbers(&site.rows(REFUNDS), "n"), [0, 1]);
}

#[test]
fn an_agent_never_creates_the_topic() {
    let fleet = Fleet::new(1);
    fleet
        .site
        .write("kafka.conf", "allow.auto.create.topics=true\n");
    let _agent = fleet
        .site
        .spawn(&(fleet.agent("n0") + " --kafka-topic misspelt --kafka-config kafka.conf"));
    fleet
        .site
        .wait_for(|| fleet.site.read("log").contains("does not exist"));
    let client: BaseConsumer = fleet.client().create().unwrap();
    assert_eq!(
        client
            .fetch_metadata(None, Duration::from_secs(30))
            .unwrap()
            .topics()
            .len(),
        1
    );
}

#[test]
fn doctor_warns_of_a_topic_with_one_replica() {
    let fleet = Fleet::new(1);
    fleet.cluster.create_topic("lone", 1, 1).unwrap();
    for (topic, status) in [("auditsink", "ok"), ("lone", "warning")] {
        let brokers = fleet.cluster.bootstrap_servers();
        let report = fleet.site.run(&format!(
            "doctor shop.yaml --kafka {brokers} --kafka-topic {topic} --format json"
        ));
        let report = report.exits(0).json();
        let check = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == "replicas");
        assert_eq!(check.unwrap()["status"], status);
    }
}

#[test]
fn a_topic_is_read_under_each_codec() {
    let fleet = Fleet::new(1);
    let mut pod = fleet.pod("n0");
    for (first, codec) in (0..).step_by(50).zip(["gzip", "snappy", "lz4", "zstd"]) {
        fleet
            .site
            .write("kafka.conf", format!("compression.type={codec}\n"));
        pod.refunds(first..first + 50);
        fleet
            .site
            .run(&(fleet.agent("n0") + " --once --kafka-config kafka.conf"))
            .exits(0);
    }
    fleet.expect(0..200, &[]);
}
