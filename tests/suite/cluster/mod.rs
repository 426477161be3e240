//! Checkpoints in a bucket, and jobs with a `[cluster]`, against Apache Kafka and MinIO.

mod buckets;
mod connectors;
mod files;
mod gcs;
mod joins;
mod named_inputs;
mod rebalances;
mod record_metadata;
mod repartitioning;
mod top;
mod validation;

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use serde_json::Value;

use crate::harness::{Dir, Eddy, Running, wait_until};
use crate::services::kafka::Kafka;
use crate::services::s3::S3;

const HEAD: &str = r#"
[plugins]
regulator = "${PLUGINS}/regulator"

[checkpoint]
dir = "s3://state/job"

[cluster]
group = "${GROUP}"
session_timeout = "4s"

[sources.input]
type = "kafka"
brokers = "${BROKERS}"
topics = ["${INPUT}"]
"#;

const FEEDBACK: &str = r#"
[steps.last]
type = "process"
inputs = ["input"]
function = "regulator.adjust"

[feedback.band]
from = "last"
when = { function = "regulator.out_of_band", config = { low = 40.0, high = 100.0 } }
convert = { function = "regulator.to_control", config = { high = 100.0 } }
to = "last"
"#;

const OUT: &str = r#"
[sinks.out]
type = "kafka"
inputs = ["last"]
brokers = "${BROKERS}"
topic = "${OUTPUT}"
"#;

/// A job from the source `input` to the sink `out`, with its topics and its bucket.
struct Cluster<'a> {
    kafka: &'a Kafka,
    s3: S3,
    dir: Dir,
    input: String,
    output: String,
    group: String,
    partitions: i32,
    reader: BaseConsumer,
    /// What has been committed to the output so far.
    rows: Vec<Value>,
}

impl<'a> Cluster<'a> {
    /// `nodes` go on from the source's table, and end in one named `last`.
    fn new(kafka: &'a Kafka, partitions: i32, nodes: &str) -> Self {
        let (input, output) = (kafka.topic(partitions), kafka.topic(1));
        let group = format!("group-of-{input}");
        let reader: BaseConsumer =
            kafka.config().set("group.id", "reader").set("enable.auto.commit", "false").create().unwrap();
        let mut all = TopicPartitionList::new();
        all.add_partition_offset(&output, 0, Offset::Beginning).unwrap();
        reader.assign(&all).unwrap();
        let dir = Dir::with_job(&[HEAD, nodes, OUT].concat());
        Self { kafka, s3: S3::start(), dir, input, output, group, partitions, reader, rows: Vec::new() }
    }

    fn eddy(&self, args: &str) -> Eddy {
        let eddy = self.s3.serve(self.dir.eddy(args)).env("BROKERS", &self.kafka.brokers).env("GROUP", &self.group);
        eddy.env("INPUT", &self.input).env("OUTPUT", &self.output)
    }

    /// Starts a process, and waits until it runs a partition.
    fn join(&self, args: &str) -> Running {
        let mut member = self.eddy(&format!("run job.toml {args}")).spawn();
        member.until("it runs a partition", |member| starts(member) > 0);
        member
    }

    fn produce(&self, lines: &str) {
        self.kafka.produce_lines(&self.input, lines);
    }

    /// Waits until the output has this many rows, while the members keep running.
    #[track_caller]
    fn expect(&mut self, count: usize, members: &mut [&mut Running]) {
        let mut last_logged_at = std::time::Instant::now();
        wait_until(&format!("the output has {count} rows"), || {
            while let Some(message) = self.reader.poll(Duration::from_millis(20)) {
                self.rows
                    .extend(message.ok().map(|it| serde_json::from_slice::<Value>(it.payload().unwrap()).unwrap()));
            }
            members.iter_mut().for_each(|member| assert!(!member.has_exited(), "{}", member.stderr()));
            if last_logged_at.elapsed() > Duration::from_secs(60) {
                members.iter().for_each(|member| eprintln!("at {} rows:\n{}", self.rows.len(), member.stderr()));
                last_logged_at = std::time::Instant::now();
            }
            self.rows.len() >= count
        });
    }

    /// The group's offset in each partition of the input, or nothing if the broker is unavailable.
    fn offsets(&self, client: &BaseConsumer) -> Option<Vec<i64>> {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&self.input, 0, self.partitions - 1);
        let found = client.committed_offsets(all, Duration::from_secs(1)).ok()?;
        found
            .elements()
            .iter()
            .map(|entry| entry.error().ok().and(entry.offset().to_raw().map(|raw| raw.max(0))))
            .collect()
    }
}

/// How many times a process has started a partition.
fn starts(member: &Running) -> usize {
    member.stderr().matches("running, after").count()
}

/// Each key's rows, in their order.
fn by_key<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> BTreeMap<String, Vec<&'a Value>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| keys.entry(row[field].to_string()).or_default().push(row));
    keys
}

/// Hands out the lines of an input, some at a time.
fn portions(input: &str, lines: usize) -> impl Iterator<Item = String> {
    let all: Vec<_> = input.lines().collect();
    all.chunks(lines).map(|chunk| chunk.join("\n") + "\n").collect::<Vec<_>>().into_iter()
}
