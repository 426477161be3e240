//! Apache Kafka, as one KRaft node. `tests/tools/kafka` installs it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::Deserialize;

use super::certificates::Certificates;
use crate::harness::{Dir, free_port, repo, tools, wait_until};

pub const TIMEOUT: Duration = Duration::from_secs(120);
/// Of the user `eddy`, who may do anything, and of `guest`, who may do nothing.
pub const PASSWORD: &str = "correct-horse-battery";
const QUICK_JVM: [&str; 4] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"];

pub struct Kafka {
    /// With no TLS or login.
    pub brokers: String,
    /// SASL over TLS.
    pub sasl_brokers: String,
    /// TLS, with a client certificate.
    pub mutual_brokers: String,
    pub certificates: Certificates,
    dir: Dir,
    /// A shell that kills the broker when its stdin closes, as it does however this process ends.
    keeper: Mutex<Option<Child>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Message {
    /// When producing, `None` leaves it to the key.
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub millis: Option<i64>,
    pub headers: Vec<(String, Vec<u8>)>,
    /// When read: where the Java client would have put this key.
    pub java_partition: Option<i32>,
}

impl Message {
    pub fn new(key: &str, value: impl AsRef<[u8]>) -> Self {
        let key = (!key.is_empty()).then(|| key.into());
        Self { key, value: Some(value.as_ref().to_vec()), ..Self::default() }
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }
}

fn classpath() -> String {
    let libs = tools().join("kafka/libs");
    assert!(libs.exists(), "Kafka is not installed; run tests/tools/kafka");
    format!("{}/*", libs.display())
}

fn java(main: &str) -> Command {
    let mut command = Command::new("java");
    command.args(QUICK_JVM).args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", &classpath(), main]);
    command
}

fn wait<T>(answer: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(answer)
}

impl Kafka {
    /// The broker of all tests that leave it running. Each takes topics of its own, from [`Self::topic`].
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::launch(true));
        &SHARED
    }

    /// A broker that a test may stop.
    pub fn start() -> Self {
        Self::launch(false)
    }

    /// A static is never dropped, so the keeper must then remove the directories.
    fn launch(is_static: bool) -> Self {
        let [brokers, sasl_brokers, mutual_brokers, controller] =
            [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
        let (dir, certificates) = (Dir::new(), Certificates::new());
        dir.write("server.pem", certificates.read("server.key") + &certificates.read("server.pem"));
        let settings = include_str!("kafka.properties")
            .replace("{plain}", &brokers)
            .replace("{sasl}", &sasl_brokers)
            .replace("{mutual}", &mutual_brokers)
            .replace("{controller}", &controller)
            .replace("{password}", PASSWORD)
            .replace("{ca}", &certificates.path("ca.pem"));
        dir.write("server.properties", settings);
        let mut format = java("kafka.tools.StorageTool");
        format.args([
            "format",
            "--config",
            "server.properties",
            "--cluster-id",
            &format!("eddy{:018}", fastrand::u32(..)),
        ]);
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            format.args(["--add-scram", &format!("{mechanism}=[name=eddy,password={PASSWORD}]")]);
        }
        let formatted = format.current_dir(dir.path("")).output().unwrap();
        assert!(formatted.status.success(), "{formatted:?}");
        let kafka = Self { brokers, sasl_brokers, mutual_brokers, certificates, dir, keeper: Mutex::default() };
        kafka.run(&if is_static {
            vec![kafka.dir.path("").display().to_string(), kafka.certificates.path("")]
        } else {
            vec![]
        });
        kafka
    }

    fn run(&self, leftovers: &[String]) {
        let broker = java("kafka.Kafka");
        let script = r#"trap '' INT; "$@" >>log 2>&1 & read -r _; kill -9 $!; wait; IFS=:; rm -rf $LEFTOVERS"#;
        let mut keeper = Command::new("sh");
        keeper.args(["-c", script, "sh"]).arg(broker.get_program()).args(broker.get_args()).arg("server.properties");
        keeper.env("LEFTOVERS", leftovers.join(":")).current_dir(self.dir.path(""));
        *self.keeper.lock().unwrap() =
            Some(keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let client: BaseConsumer = self.config().create().unwrap();
        wait_until("Kafka answers", || {
            let log = std::fs::read_to_string(self.dir.path("log")).unwrap_or_default();
            assert!(!log.contains("Exiting Kafka"), "{log}");
            client.fetch_metadata(None, Duration::from_millis(500)).is_ok_and(|found| !found.brokers().is_empty())
        });
    }

    /// `kill -9`.
    pub fn stop(&self) {
        // Waiting closes its stdin.
        self.keeper.lock().unwrap().take().iter_mut().for_each(|keeper| _ = keeper.wait());
    }

    pub fn resume(&self) {
        self.run(&[]);
    }

    /// For a client of the test's own.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("reconnect.backoff.max.ms", "200");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// Makes a topic with a name of its own.
    pub fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[])
    }

    pub fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("topic-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.create_topic(&name, partitions, settings);
        name
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        wait(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for(name, partitions);
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        wait(self.admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for(topic, partitions);
    }

    fn wait_for(&self, topic: &str, partitions: i32) {
        let client: BaseConsumer = self.config().create().unwrap();
        let exists =
            || client.fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len() as i32 == partitions;
        wait_until("the topic exists", exists);
    }

    /// Replaces all the topic's settings with this one.
    pub fn configure_topic(&self, topic: &str, (name, value): (&str, &str)) {
        let (admin, options, topic) = (self.admin(), AdminOptions::new(), ResourceSpecifier::Topic(topic));
        wait(admin.alter_configs([&AlterConfig::new(topic).set(name, value)], &options)).unwrap().remove(0).unwrap();
        wait_until("the setting shows", || {
            let described = wait(admin.describe_configs([&topic], &options)).unwrap().remove(0).unwrap();
            described.get(name).unwrap().value.as_deref() == Some(value)
        });
    }

    pub fn delete_topic(&self, topic: &str) {
        wait(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// As retention would.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        wait(self.admin().delete_records(&offsets, &AdminOptions::new())).unwrap().elements()[0].error().unwrap();
    }

    /// The only log segment of the topic's partition 0.
    pub fn get_segment_path(&self, topic: &str) -> std::path::PathBuf {
        self.dir.path(&format!("data/{topic}-0/{:020}.log", 0))
    }

    /// Returns the settings that the topic overrides.
    pub fn get_topic_overrides(&self, topic: &str) -> std::collections::BTreeMap<String, String> {
        let described = wait(self.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
        let entries = described.unwrap().remove(0).unwrap().entries.into_iter();
        let overrides = entries.filter(|entry| entry.source == rdkafka::admin::ConfigSource::DynamicTopic);
        overrides.map(|entry| (entry.name, entry.value.unwrap())).collect()
    }

    /// As their expiry would. Returns how many there were.
    pub fn delete_groups(&self, start_of_name: &str) -> usize {
        let admin = self.admin();
        let groups = admin.inner().fetch_group_list(None, TIMEOUT).unwrap();
        let names: Vec<_> =
            groups.groups().iter().map(|group| group.name()).filter(|name| name.starts_with(start_of_name)).collect();
        wait(admin.delete_groups(&names, &AdminOptions::new())).unwrap().into_iter().map(Result::unwrap).count()
    }

    /// It places keys as the Java client does.
    pub fn producer(&self, transactional_id: Option<&str>) -> BaseProducer {
        let mut config = self.config();
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "9000000");
        config.extend(transactional_id.map(|id| ("transactional.id".to_owned(), id.to_owned())));
        let producer: BaseProducer = config.create().unwrap();
        transactional_id.inspect(|_| producer.init_transactions(TIMEOUT).unwrap());
        producer
    }

    pub fn produce(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        produce_with(&self.producer(None), topic, messages);
    }

    /// JSON Lines, keyed by their `id`.
    pub fn produce_lines(&self, topic: &str, lines: &str) {
        let keyed = |line| {
            let value: serde_json::Value = serde_json::from_str(line).unwrap();
            Message::new(value["id"].as_str().unwrap_or_default(), line)
        };
        self.produce(topic, lines.lines().map(keyed));
    }

    /// All that is committed, partition by partition, as Kafka's own consumer reads it. It waits for open transactions.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        let mut command = java(&repo().join("tests/suite/services/ReadTopic.java").display().to_string());
        let mut reader = command.args([&self.brokers, topic]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(reader.stdout.take().unwrap()).lines();
        let messages = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        assert!(reader.wait().unwrap().success(), "the Java consumer failed");
        messages
    }

    /// A quick look at a topic, or at a group's progress in it.
    pub fn monitor(&self, topic: &str, group: &str) -> Monitor {
        Monitor {
            client: self.config().set("group.id", group).create().unwrap(),
            uncommitted: self.config().set("isolation.level", "read_uncommitted").create().unwrap(),
            topic: topic.to_owned(),
        }
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn produce_with(producer: &BaseProducer, topic: &str, messages: impl IntoIterator<Item = Message>) {
    for Message { partition, key, value, millis, headers, .. } in messages {
        let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| all.insert(Header { key, value: Some(value) });
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
        let (key, payload) = (key.as_deref(), value.as_deref());
        let mut record = BaseRecord { partition, key, payload, timestamp: millis, headers, ..BaseRecord::to(topic) };
        while let Err((error, unsent)) = producer.send(record) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
            producer.poll(Duration::from_millis(10));
            record = unsent;
        }
    }
    producer.flush(TIMEOUT).unwrap();
}

pub struct Monitor {
    client: BaseConsumer,
    uncommitted: BaseConsumer,
    topic: String,
}

impl Monitor {
    fn sum(&self, ask: impl Fn(TopicPartitionList) -> rdkafka::error::KafkaResult<TopicPartitionList>) -> i64 {
        let (metadata, mut all) =
            (self.client.fetch_metadata(Some(&self.topic), TIMEOUT).unwrap(), TopicPartitionList::new());
        for partition in metadata.topics()[0].partitions() {
            all.add_partition_offset(&self.topic, partition.id(), Offset::End).unwrap();
        }
        ask(all).map_or(0, |all| all.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(0)).sum())
    }

    /// The sum of the partitions' last stable offsets. It counts aborted messages and transactions' markers too.
    pub fn ends(&self) -> i64 {
        self.sum(|all| self.client.offsets_for_times(all, TIMEOUT))
    }

    /// It may miss one that is ending.
    pub fn has_open_transaction(&self) -> bool {
        let written = self.sum(|all| self.uncommitted.offsets_for_times(all, TIMEOUT));
        written > self.ends()
    }

    /// The sum of the group's offsets.
    pub fn committed(&self) -> i64 {
        self.sum(|all| self.client.committed_offsets(all, TIMEOUT))
    }
}
