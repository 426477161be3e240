//! Jobs and changes that a cluster rejects.

use super::{Cluster, FEEDBACK, HEAD, OUT, by_key, portions, starts};
use crate::harness::{Dir, readings, repo};
use crate::services::kafka::Kafka;

#[test]
fn check_reports_each_unsupported_setting() {
    let dir = Dir::with_job(&[HEAD, FEEDBACK, OUT].concat());
    let check = |assignments: &[&str]| {
        let eddy = ["GROUP", "BROKERS", "INPUT", "OUTPUT"]
            .into_iter()
            .fold(dir.eddy("check job.toml"), |it, name| it.env(name, "a"));
        assignments.iter().fold(eddy, |eddy, assignment| eddy.arg("--set").arg(assignment)).run()
    };
    check(&[]).ok();
    check(&["checkpoint.dir=state"]).exits(2).says("must be in a bucket");
    check(&["sources.input.stop=end"]).exits(2).says("runs until it is stopped");
    check(&["cluster.session_timeout=1ms"]).exits(2).says("from 1s to 1h");
    check(&["sources.input={ type = 'stdin', key = 'id' }"]).exits(2).says("divides only Kafka topics");
    check(&["sinks.out={ type = 'file', inputs = ['last'], path = 'out.jsonl' }"]).exits(2).says("a file cannot move");
    let other = "sources.other={ type = 'kafka', brokers = 'b', topics = ['b'] }";
    check(&[other, "steps.last.inputs=['input', 'other']"]).exits(2).says("lives in one Kafka cluster");
    let watcher = "steps.watcher={ type = 'process', inputs = ['input'], key = 'unit', function = 'regulator.adjust' }";
    let elsewhere = [watcher, "feedback.band.to=watcher", "sinks.out.inputs=['last', 'watcher']"];
    check(&elsewhere).exits(2).says("reach `watcher` through a topic").says("delivery = \"eventual\"");
    check(&[&elsewhere[..], &["feedback.band.delivery=eventual"]].concat()).ok();
    dir.eddy("check").arg(repo().join("examples/cluster/job.toml")).ok();
}

#[test]
fn another_version_group_or_state_is_rejected_without_disturbing_the_cluster() {
    let (mut cluster, input) = (Cluster::new(Kafka::shared(), 2, FEEDBACK), readings(200, 10, 12));
    let (mut member, mut portions) = (cluster.join(""), portions(&input, 100));
    let upgraded = "--set feedback.band.when.config.low=30.0";
    let run_rejected = |args: &str| cluster.eddy(&format!("run job.toml {args}")).run().exits(2);
    run_rejected(upgraded).says("runs another version of the job");
    run_rejected("--state-dir s3://state/other").says("has another `checkpoint.dir`");
    run_rejected("--set cluster.group=other").says(&format!("is that of the group `{}`", cluster.group));
    run_rejected("--fresh").says("give it another `checkpoint.dir`");
    cluster
        .dir
        .write("alone.toml", [HEAD, FEEDBACK, OUT].concat().replace("[cluster]\ngroup", "#").replace("session_", "#"));
    cluster.eddy("run alone.toml").run().exits(2).says("`[cluster]` has been removed");
    cluster.produce(&portions.next().unwrap());
    cluster.expect(100, &mut [&mut member]);
    assert_eq!(starts(&member), 2, "{}", member.stderr());
    member.stop().ok();

    let mut member = cluster.join(upgraded);
    cluster.produce(&portions.next().unwrap());
    cluster.expect(200, &mut [&mut member]);
    assert_eq!(by_key(&cluster.rows, "seq").len(), 200);
    member.stop().ok().says("resuming from checkpoint");
}

#[test]
fn more_partitions_stop_a_job_with_keyed_state_before_it_commits_a_misplaced_record() {
    let mut cluster = Cluster::new(Kafka::shared(), 2, FEEDBACK);
    let mut member = cluster.join("");
    cluster.produce(&readings(100, 20, 13));
    cluster.expect(100, &mut [&mut member]);
    cluster.kafka.grow_topic(&cluster.input, 3);
    cluster.produce(&readings(100, 20, 14));
    let cause = "divided among 2 partitions, but its input now has 3";
    member.wait().exits(1).says(cause);
    cluster.eddy("run job.toml").run().exits(2).says(cause);
    assert_eq!(cluster.kafka.read(&cluster.output).len(), 100);
}

#[test]
fn a_job_with_no_keyed_state_reads_new_partitions_from_their_beginning() {
    let nodes = "start = 'latest'\n[steps.last]\ntype = 'convert'\ninputs = ['input']\n";
    let mut cluster = Cluster::new(Kafka::shared(), 1, nodes);
    cluster.produce(&readings(50, 20, 15));
    cluster.join("").stop().ok();
    cluster.kafka.grow_topic(&cluster.input, 3);
    cluster.produce(&readings(100, 20, 16));
    let mut member = cluster.join("");
    cluster.expect(100, &mut [&mut member]);
    member.stop().ok();
    cluster.expect(100, &mut []);
    assert_eq!((cluster.rows.len(), by_key(&cluster.rows, "seq").len()), (100, 100));
}
