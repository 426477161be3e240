//! The status of a job names the partition that holds its watermark.

use super::create_source_job;
use crate::harness::wait_until;
use crate::services::kafka::{Kafka, Message};

/// Partition 1 is empty, and the others have passed the window from 0 to 10 s in the field `t`.
pub fn create_topic_with_empty_partition(kafka: &Kafka) -> String {
    let topic = kafka.topic(3);
    let create_message = |(partition, time): (i32, u32)| Message {
        partition: Some(partition),
        ..Message::new("", format!("{{\"t\":{time}}}"))
    };
    kafka.produce(&topic, [(0, 1), (2, 2), (0, 30), (2, 31)].map(create_message));
    topic
}

#[test]
fn status_names_the_empty_partition_that_holds_a_window_open() {
    let kafka = Kafka::shared();
    let topic = create_topic_with_empty_partition(kafka);
    let settings = "time = { field = 't', format = 'unix-s' }
        [steps.count]
        type = 'window'
        inputs = ['in']
        tumbling = '10s'
        select = 'count(*) as n'
        [sinks.counts]
        type = 'discard'
        inputs = ['count']";
    let dir = create_source_job(kafka, &topic, settings);
    let mut server = dir.eddy("serve --data-dir data --listen 127.0.0.1:0 --allow .").spawn();
    server.until("it listens", |server| server.stderr().contains("listening on"));
    dir.eddy("job submit job.toml --data-dir data").ok();
    wait_until("the status names the partition", || {
        let status = dir.eddy("job status job --data-dir data").ok().stdout;
        let cause = format!("{topic}[1] of `in` has had no record, and `in` has no `time.idle`");
        status.lines().any(|line| line.starts_with("count") && line.ends_with(&cause)) && status.contains("00:00:31Z")
    });
}
