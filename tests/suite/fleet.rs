//! Fleet mode on librdkafka's mock cluster, which can refuse requests and lose brokers.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Message;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use rustix::process::Signal;

use crate::rig::logs::Container;
use crate::rig::{
    GAPS, LOGINS, REFUNDS, REJECTIONS, Ran, Running, SECRET, SHOP, Site, TestClock, copy_folder,
    holds_secret, login, numbers, project, refund_with, texts,
};

const TOPIC: &str = "auditsink";
const PATIENCE: Duration = Duration::from_secs(30);

/// A site whose agents publish to three mock brokers.
struct Fleet {
    site: Site,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Fleet {
    fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.create_topic(TOPIC, partitions, 3).unwrap();
        Self {
            site: Site::new(),
            cluster,
        }
    }

    /// A container on the node, in a pod that has the node's name.
    fn pod(&self, node: &str) -> Container {
        let clock = TestClock::at(jiff::Timestamp::now());
        Container::new(&self.site.path(node), ("shop", node, "api"), clock)
    }

    /// The command of the node's agent.
    fn agent(&self, node: &str) -> String {
        let brokers = self.cluster.bootstrap_servers();
        format!(
            "run shop.yaml --kafka {brokers} --node {node} --pod-logs {node} \
             --state state-{node} --flush-interval 200ms"
        )
    }

    /// The command of an archiver.
    fn archiver(&self) -> String {
        let brokers = self.cluster.bootstrap_servers();
        format!("archiver shop.yaml --kafka {brokers} --flush-interval 300ms")
    }

    /// Runs the node's agent once.
    fn publish(&self, node: &str) {
        self.site.run(&(self.agent(node) + " --once")).exits(0);
    }

    /// Runs an archiver once.
    fn archive(&self) -> Ran {
        self.site.run(&(self.archiver() + " --once"))
    }

    fn client(&self) -> ClientConfig {
        let mut client = ClientConfig::new();
        client.set("bootstrap.servers", self.cluster.bootstrap_servers());
        client
    }

    /// Every message in the first partition.
    fn messages(&self) -> Vec<Vec<u8>> {
        let consumer: BaseConsumer = self.client().set("group.id", "test").create().unwrap();
        let mut start = TopicPartitionList::new();
        start
            .add_partition_offset(TOPIC, 0, Offset::Beginning)
            .unwrap();
        consumer.assign(&start).unwrap();
        let (low, high) = consumer.fetch_watermarks(TOPIC, 0, PATIENCE).unwrap();

        let mut messages = Vec::new();
        for _ in low..high {
            let message = consumer.poll(PATIENCE).unwrap().unwrap();
            messages.push(message.payload().unwrap().to_vec());
        }
        messages
    }

    /// Adds messages to the first partition, as anyone who can write to the topic could.
    fn send(&self, messages: &[impl AsRef<[u8]>]) {
        let producer: BaseProducer = self.client().create().unwrap();
        for message in messages {
            let record = BaseRecord::<(), _>::to(TOPIC).partition(0);
            producer.send(record.payload(message.as_ref())).unwrap();
            producer.flush(PATIENCE).unwrap();
        }
    }

    /// Archives what is in the topic. The archive must then verify, and hold exactly these.
    #[track_caller]
    fn expect(&self, refunds: impl IntoIterator<Item = u64>, gaps: &[&str]) {
        self.archive().exits(0).keeps_the_secret();

        assert_eq!(self.stored_refunds(), Vec::from_iter(refunds));
        assert_eq!(texts(&self.site.rows(GAPS), "reason"), gaps);
        self.site.run("verify").exits(0);
    }

    fn stored_refunds(&self) -> Vec<u64> {
        numbers(&self.site.rows(REFUNDS), "n")
    }
}

#[test]
fn every_record_is_stored_once_through_kills_pauses_and_lost_brokers() {
    let fleet = Fleet::new(2);
    let site = &fleet.site;
    let nodes = ["n0", "n1", "n2"];
    let mut pods = nodes.map(|node| fleet.pod(node));
    let mut commands = nodes.map(|node| fleet.agent(node)).to_vec();
    commands.extend([fleet.archiver(), fleet.archiver()]);
    let mut processes: Vec<Running> = commands.iter().map(|command| site.spawn(command)).collect();

    let mut printed = 0;
    let mut print = || {
        for pod in &mut pods {
            pod.refunds(printed..printed + 10);
            printed += 10;
        }
        std::thread::sleep(Duration::from_millis(400));
        printed
    };
    print();
    site.wait_for(|| site.rows(REFUNDS).len() == 30);

    // Each process is killed in turn, while the next is paused and a broker is down.
    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ];
    for (killed, command) in commands.iter().enumerate() {
        let paused = (killed + 1) % commands.len();
        let broker = killed as i32 % 3 + 1;
        fleet
            .cluster
            .request_errors(RDKafkaApiKey::Produce, &errors);
        print();

        processes[killed].signal(Signal::KILL);
        processes[paused].signal(Signal::STOP);
        fleet.cluster.broker_down(broker).unwrap();
        print();

        processes[killed] = site.spawn(command);
        fleet.cluster.broker_up(broker).unwrap();
        print();
        processes[paused].signal(Signal::CONT);
    }
    let total = print();
    site.wait_for(|| site.rows(REFUNDS).len() as u64 >= total);
    for process in processes {
        assert_eq!(process.stop(), Some(0));
    }

    fleet.expect(0..total, &[]);
    for row in site.rows(REFUNDS) {
        assert_eq!(row["sink_node"], row["sink_pod"]);
    }
    let coverage = site.run("coverage --format json --tolerate 10m").exits(0);
    assert_eq!(coverage.json()["tables"][REFUNDS]["admitted"], total);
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
    fleet.send(&messages);
    fleet.send(&[SECRET.as_bytes(), &changed]);
    fleet.expect(0..3, &[]);

    fleet.send(&messages);
    pod.refunds(3..5);
    fleet.publish("n0");
    fleet.expect(0..5, &[]);
    let rejections = fleet.site.rows(REJECTIONS);
    assert_eq!(texts(&rejections, "reason"), ["forged", "forged"]);
}

#[test]
fn parquet_that_makes_its_reader_panic_is_only_a_bad_batch() {
    use auditsink::fleet::BatchValidator;
    use auditsink::fleet::envelope::{Batch, Envelope};
    use prost::Message;

    let message = std::fs::read(project("tests/fixtures/format-1/envelope.bin")).unwrap();
    let batch = Batch::decode(Envelope::decode(&*message).unwrap().batch).unwrap();
    let rows = batch
        .rows
        .iter()
        .find(|rows| rows.table == REFUNDS)
        .unwrap();
    let validator = BatchValidator::new(SHOP.policy.clone());
    assert!(validator.decode(rows).is_some());

    let mut refused = 0;
    for place in 0..rows.parquet.len() {
        let mut file = rows.parquet.to_vec();
        file[place] ^= 0x41;
        let mut changed = rows.clone();
        changed.parquet = file.into();
        if validator.decode(&changed).is_none() {
            refused += 1;
        }
    }
    assert!(refused > 500);
}

#[test]
fn a_missing_batch_is_a_gap() {
    let first = Fleet::new(1);
    let mut pod = first.pod("n0");
    for n in 0..2 {
        pod.refunds(n..n + 1);
        first.publish("n0");
    }
    let mut messages = first.messages();
    messages.remove(1);

    let mut second = Fleet::new(1);
    second.site = first.site;
    second.send(&messages);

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
    fleet.send(&[&vec![0; 900_000]; 8]);

    fleet.expect([0], &["batches_lost"]);
}

#[test]
fn an_unknown_policy_pauses_the_archiver_until_it_is_given() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    let old_files = ["shop.yaml", "shop.lock"].map(|file| (file, site.read(file)));
    let widen = || {
        site.edit("shop.yaml", "90", "91");
        site.approve();
    };
    widen();
    fleet.pod("n0").refunds(0..2);
    fleet.publish("n0");

    for (file, text) in old_files {
        site.write(file, text);
    }
    fleet.archive().exits(2).says("paused");

    widen();
    fleet.expect(0..2, &[]);
}

#[test]
fn an_archivers_last_objects_cannot_go_unnoticed_and_a_stray_does_not_stop_it() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    let mut pod = fleet.pod("n0");
    pod.refunds(0..1);
    fleet.publish("n0");
    fleet.expect([0], &[]);

    std::fs::remove_dir_all(site.path("archive/tables")).unwrap();
    site.run("verify").exits(1).says("is gone");

    let stray = "archive/manifests/2999-01-01/auditsink_kafka-0/999999999999.json";
    site.write(stray, "");
    pod.refunds(1..2);
    fleet.publish("n0");
    fleet.archive().exits(0);
    assert_eq!(fleet.stored_refunds(), [1]);
}

/// Publishes refund 0 under a key that archivers are not given, and then refund 1 as usual.
fn publish_under_another_key(fleet: &Fleet) {
    fleet.site.run("keygen other").exits(0);
    fleet.pod("n1").refunds(0..1);
    let command = fleet.agent("n1") + " --once --signing-key other/signing.key";
    fleet.site.run(&command).exits(0);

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
    site.wait_for_log("unknown key");
    let paused = r#"auditsink_archiver_paused{partition="0"} 1"#;
    assert!(site.metrics().contains(paused));
    assert!(site.rows(REFUNDS).is_empty());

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
    fleet.send(&[SECRET.as_bytes(), fleet.messages().last().unwrap()]);
    let refusal = fleet.archive().exits(2).err;
    let key = &refusal.split_once("--skip-key ").unwrap().1[..64];

    let flags = format!(" --skip-key {key} --listen 127.0.0.1:0");
    let archiver = site.spawn(&(fleet.archiver() + &flags));
    site.wait_for_log("stored before");

    let log = site.read("log");
    assert!(log.contains("batches_skipped"));
    assert!(log.contains("forged"));
    assert!(!holds_secret(log.as_bytes()));
    let metrics = site.metrics();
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
    let site = &fleet.site;
    let odd_key = "[\"clé du client\"]\non_violation: reject";
    site.edit("schemas/shop.refund.v1.yaml", "[customer_note]", odd_key);
    site.approve();
    let mut pod = fleet.pod("n0");
    pod.print(refund_with(9, r#","clé du client":1"#));
    pod.refunds(0..2);

    fleet.publish("n0");

    fleet.expect(0..2, &[]);
    assert_eq!(texts(&site.rows(REJECTIONS), "field"), ["clé du client"]);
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
    let site = &fleet.site;
    fleet.publish("n0");
    let image = std::fs::read(site.path("state-n0/spool.redb")).unwrap();

    for (n, logs) in (0..).zip(["first", "second"]) {
        site.write("state-n0/spool.redb", &image);
        fleet.pod(logs).refunds(n..n + 1);
        let its_logs = format!("--once --pod-logs {logs}");
        let command = fleet.agent("n0").replace("--pod-logs n0", &its_logs);
        site.run(&command).exits(0);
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

    // A file in the place of the refunds' folder lets only the login be stored.
    let obstacle = format!("archive/tables/{REFUNDS}");
    site.write(&obstacle, "");
    let direct = "run shop.yaml --node n0 --pod-logs n0 --state state-n0 --flush-interval 200ms";
    let agent = site.spawn(direct);
    site.wait_for(|| !site.rows(LOGINS).is_empty());
    drop(agent);
    std::fs::remove_file(site.path(&obstacle)).unwrap();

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
    let every_broker = -1;
    fleet.cluster.broker_down(every_broker).unwrap();
    pod.refunds(0..2);
    assert_eq!(agent.stop(), Some(0));

    let direct = "run shop.yaml --node n0 --pod-logs n0 --state state-n0";
    let agent = site.spawn(direct);
    site.wait_for_log("--resend");
    drop(agent);
    assert!(site.rows(REFUNDS).is_empty());

    site.run(&format!("{direct} --once --resend")).exits(0);
    assert_eq!(fleet.stored_refunds(), [0, 1]);
}

#[test]
fn an_agent_never_creates_the_topic() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    site.write("kafka.conf", "allow.auto.create.topics=true\n");

    let command = fleet.agent("n0") + " --kafka-topic misspelt --kafka-config kafka.conf";
    let _agent = site.spawn(&command);
    site.wait_for_log("does not exist");

    let client: BaseConsumer = fleet.client().create().unwrap();
    let metadata = client.fetch_metadata(None, PATIENCE).unwrap();
    assert_eq!(metadata.topics().len(), 1);
}

#[test]
fn doctor_warns_of_a_topic_with_one_replica() {
    let fleet = Fleet::new(1);
    fleet.cluster.create_topic("lone", 1, 1).unwrap();
    let brokers = fleet.cluster.bootstrap_servers();

    for (topic, status) in [(TOPIC, "ok"), ("lone", "warning")] {
        let command =
            format!("doctor shop.yaml --kafka {brokers} --kafka-topic {topic} --format json");
        let report = fleet.site.run(&command).exits(0).json();

        let checks = report["checks"].as_array().unwrap();
        let replicas = checks.iter().find(|check| check["name"] == "replicas");
        assert_eq!(replicas.unwrap()["status"], status);
    }
}

#[test]
fn a_topic_is_read_under_each_codec() {
    let fleet = Fleet::new(1);
    let site = &fleet.site;
    let mut pod = fleet.pod("n0");
    let command = fleet.agent("n0") + " --once --kafka-config kafka.conf";

    for (first, codec) in (0..).step_by(50).zip(["gzip", "snappy", "lz4", "zstd"]) {
        site.write("kafka.conf", format!("compression.type={codec}\n"));
        pod.refunds(first..first + 50);
        site.run(&command).exits(0);
    }

    fleet.expect(0..200, &[]);
}
