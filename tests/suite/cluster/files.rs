//! A cluster that writes Parquet to a bucket.

use super::{Cluster, HEAD, starts};
use crate::data_lake::{BID_SCHEMA, assert_each_bid_once, generate_bids};
use crate::harness::{Signal, wait_until};
use crate::services::kafka::{Kafka, Message};

const SINK: &str = r#"
[sinks.out]
type = "file"
inputs = ["input"]
path = "s3://state/lake/bids.parquet"
partition_by = "channel"
roll = { max_bytes = "40KiB" }
"#;

#[test]
fn open_files_move_with_their_partitions_and_a_stale_owner_changes_nothing() {
    let cluster = Cluster::new(Kafka::shared(), 2, "");
    cluster.dir.write("job.toml", [HEAD, BID_SCHEMA, SINK].concat()).write("in.jsonl", generate_bids(0..6000));
    let produce_bids = |sequence_numbers| {
        let lines = generate_bids(sequence_numbers);
        let create_message = |(index, line): (usize, &str)| Message::new(&index.to_string(), line);
        cluster.kafka.produce(&cluster.input, lines.lines().enumerate().map(create_message));
    };
    let client = cluster.kafka.config().set("group.id", &cluster.group).create().unwrap();
    let wait_for_checkpoint = |row_count: i64| {
        wait_until("the checkpoints have the rows", || {
            cluster.offsets(&client).is_some_and(|it| it.iter().sum::<i64>() == row_count)
        });
    };
    let options = "--set checkpoint.interval=100ms";
    let mut stale_member = cluster.join(options);
    produce_bids(0..2000);
    wait_for_checkpoint(2000);
    produce_bids(2000..4000);
    stale_member.signal(Signal::STOP);
    let mut successor = cluster.join(options);
    successor.until("it runs both partitions", |member| starts(member) >= 2);
    produce_bids(4000..6000);
    stale_member.signal(Signal::CONT);
    wait_for_checkpoint(6000);
    stale_member.until("it runs a partition again", |member| starts(member) > 2);
    stale_member.stop().ok();
    successor.stop().ok();
    // A partition that was between owners at the stop still has open files.
    let mut last_member = cluster.join(options);
    last_member.until("it runs both partitions", |member| starts(member) >= 2);
    last_member.stop().ok();
    cluster.s3.download_objects(&cluster.dir);
    assert!(cluster.dir.path("lake/channel=web/bids-p1-000001.parquet").exists());
    assert_each_bid_once(&cluster.dir, "lake");
}
