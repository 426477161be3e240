//! Partitions that move.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::consumer::BaseConsumer;
use serde_json::{Value, json};

use super::{Cluster, FEEDBACK, by_key, portions, starts};
use crate::bigquery::fake::{Fake, TABLE};
use crate::harness::{Running, Signal, readings, regulated, wait_until};
use crate::lookups::mock::{Act, Mock};
use crate::services::kafka::{Kafka, Message, produce_with};
use crate::services::postgres::Postgres;
use crate::services::s3::{Fault, Proxy};

/// Runs `test` while it checks that the group's offsets never go back.
fn watching_offsets(cluster: &Cluster, test: impl FnOnce()) {
    let client: BaseConsumer = cluster.kafka.config().set("group.id", &cluster.group).create().unwrap();
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut last = vec![0; cluster.partitions as usize];
            while is_done.recv_timeout(Duration::from_millis(30)) == Err(mpsc::RecvTimeoutError::Timeout) {
                let Some(now) = cluster.offsets(&client) else { continue };
                assert!(now.iter().zip(&last).all(|(now, last)| now >= last), "offsets went from {last:?} to {now:?}");
                last = now;
            }
            assert!(last.iter().any(|&offset| offset > 0), "no offset was ever committed");
        });
        let _done = done;
        test();
    });
}

/// Waits until these members, and no others, share the partitions evenly.
#[track_caller]
fn share(cluster: &Cluster, members: &mut [&mut Running]) {
    let each = cluster.partitions as usize / members.len();
    let held = |member: &Running| {
        let log = member.stderr();
        log.rsplit_once("holding the partitions [")?.1.split_once(']').map(|(list, _)| list.split_whitespace().count())
    };
    members.iter_mut().for_each(|member| member.until("it has its share", |member| held(member) == Some(each)));
}

fn seqs(rows: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut seqs: Vec<_> = rows.collect();
    seqs.sort_unstable();
    seqs
}

#[test]
fn the_feedback_job_is_exact_while_members_come_go_die_and_freeze_and_the_broker_restarts() {
    const COUNT: usize = 24_000;
    let (kafka, postgres) = (Kafka::start(), Postgres::start());
    postgres.query("create table adjusted (id text, seq bigint, value float8, factor float8)");
    let columns = [("id", "STRING"), ("seq", "INT64"), ("value", "FLOAT64"), ("factor", "FLOAT64")];
    let bigquery = Fake::start(&columns.iter().map(|(name, kind)| json!({ "name": name, "type": kind })).collect());
    let (url, endpoint) = (postgres.url(), &bigquery.endpoint);
    let sinks = format!(
        "[sinks.postgres]\ntype = 'postgres'\ninputs = ['last']\nurl = '{url}'\ntable = 'adjusted'\ntimeout = '10s'\n\
         [sinks.bigquery]\ntype = 'bigquery'\ninputs = ['last']\ntable = '{TABLE}'\nendpoint = '{endpoint}'\n"
    );
    let mut cluster = Cluster::new(&kafka, 12, &format!("{FEEDBACK}{sinks}"));
    let (input, is_calm, mut members) = (readings(COUNT, 300, 5), AtomicBool::new(false), Vec::new());

    std::thread::scope(|scope| {
        let producer = kafka.producer(None);
        let (is_calm, topic, input) = (&is_calm, &cluster.input, &input);
        scope.spawn(move || {
            let keyed = |line| Message::new(serde_json::from_str::<Value>(line).unwrap()["id"].as_str().unwrap(), line);
            let mut messages = input.lines().map(keyed);
            // It trickles for as long as the trouble lasts.
            for _ in (0..COUNT / 40).take_while(|_| !is_calm.load(SeqCst)) {
                produce_with(&producer, topic, messages.by_ref().take(40));
                std::thread::sleep(Duration::from_millis(50));
            }
            produce_with(&producer, topic, messages);
        });
        watching_offsets(&cluster, || {
            let [mut first, mut second, mut third] = [(); 3].map(|()| cluster.join(""));
            share(&cluster, &mut [&mut first, &mut second, &mut third]);
            second.stop().ok();
            share(&cluster, &mut [&mut first, &mut third]);
            let mut fourth = cluster.join("");
            third.kill();
            share(&cluster, &mut [&mut first, &mut fourth]);
            let mut fifth = cluster.join("");
            share(&cluster, &mut [&mut first, &mut fourth, &mut fifth]);
            first.signal(Signal::STOP);
            share(&cluster, &mut [&mut fourth, &mut fifth]);
            let before = starts(&first);
            first.signal(Signal::CONT);
            first.until("it is back", |first| starts(first) > before);
            assert!(first.stderr().contains("has lost the partitions"), "{}", first.stderr());
            kafka.stop();
            kafka.resume();
            fourth.kill();
            share(&cluster, &mut [&mut first, &mut fifth]);
            members = vec![first, fifth, cluster.join("")];
        });
        is_calm.store(true, SeqCst);
    });
    cluster.expect(COUNT, &mut members.iter_mut().collect::<Vec<_>>());
    let in_postgres = || postgres.query("select seq from adjusted").into_iter().map(|row| row[0].parse().unwrap());
    wait_until("the tables have all rows", || in_postgres().count() >= COUNT && bigquery.count() >= COUNT);
    let monitor = kafka.monitor(&cluster.input, &cluster.group);
    wait_until("the group has no lag", || monitor.committed() == COUNT as i64);
    members.into_iter().for_each(|member| _ = member.stop().ok());

    let rows: Vec<_> = kafka.read(&cluster.output).iter().map(Message::json).collect();
    assert!(by_key(&rows, "id") == by_key(&regulated(&input), "id"));
    let all: Vec<_> = (0..COUNT as u64).collect();
    assert!(seqs(in_postgres()) == all);
    assert!(seqs(bigquery.rows().iter().map(|row| row["seq"].as_u64().unwrap())) == all);
    let state = cluster.eddy("state list job.toml").ok().json();
    assert_eq!(by_key(&state, "partition").len(), 12);
    assert!(by_key(&state, "key").values().all(|places| places.len() == 1));
}

#[test]
fn part_full_buffers_move_with_their_partitions_and_offsets_never_go_back() {
    let (mut cluster, input) = (Cluster::new(Kafka::shared(), 4, FEEDBACK), readings(3000, 40, 6));
    let (slow, mut portions) = ("--set sinks.out.buffer.max_wait=1h", portions(&input, 1000));
    let monitor = cluster.kafka.monitor(&cluster.input, &cluster.group);
    watching_offsets(&cluster, || {
        let mut first = cluster.join(slow);
        cluster.produce(&portions.next().unwrap());
        first.until("it has saved its buffers", |_| monitor.committed() == 1000);
        cluster.produce(&portions.next().unwrap());
        let second = cluster.join(slow);
        first.until("both have saved their buffers", |_| monitor.committed() == 2000);
        assert_eq!(cluster.kafka.monitor(&cluster.output, "none").ends(), 0, "a handover flushed a buffer");
        second.kill();
        share(&cluster, &mut [&mut first]);
        cluster.produce(&portions.next().unwrap());
        first.until("it has read everything", |_| monitor.committed() == 3000);
        first.stop().ok().says("handed over the partitions");
    });
    cluster.expect(3000, &mut []);
    assert!(by_key(&cluster.rows, "id") == by_key(&regulated(&input), "id"));
}

#[test]
fn an_owner_that_froze_while_starting_wakes_late_and_does_no_harm() {
    // It is caught as it claims the checkpoint, or just after its own first one, when it is about to open its sink.
    for caught_swap in [1, 2] {
        let (mut cluster, input) = (Cluster::new(Kafka::shared(), 1, FEEDBACK), readings(900, 10, 7));
        let mut portions = portions(&input, 300);
        let mut first = cluster.join("");
        cluster.produce(&portions.next().unwrap());
        cluster.expect(300, &mut [&mut first]);
        first.stop().ok();

        let (is_caught, (release, released)) = (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
        let (catches, mut swaps) = (is_caught.clone(), 0);
        let proxy = Proxy::start(&cluster.s3, move |request| {
            swaps += usize::from(request.starts_with("put /state/job/partition-0/head"));
            if swaps == caught_swap && !catches.swap(true, SeqCst) {
                _ = released.recv();
            }
            Fault::None
        });
        let mut stale = proxy.serve(cluster.eddy("run job.toml")).spawn();
        stale.until("it swaps the head", |_| is_caught.load(SeqCst));
        stale.signal(Signal::STOP);
        drop(release);
        let mut owner = cluster.join("");
        cluster.produce(&portions.next().unwrap());
        cluster.expect(600, &mut [&mut owner]);
        stale.signal(Signal::CONT);
        stale.until("it knows", |stale| stale.stderr().matches("the partitions").count() > 1);
        cluster.produce(&portions.next().unwrap());
        cluster.expect(900, &mut [&mut owner, &mut stale]);
        [stale, owner].into_iter().for_each(|member| _ = member.stop().ok());
        cluster.expect(900, &mut []);
        assert!(cluster.rows == regulated(&input));
    }
}

#[test]
fn a_member_stops_in_time_while_the_broker_is_away() {
    let kafka = Kafka::start();
    let mut cluster = Cluster::new(&kafka, 3, FEEDBACK);
    let mut member = cluster.join("--set limits.stop_time=2s");
    cluster.produce(&readings(100, 10, 8));
    cluster.expect(100, &mut [&mut member]);
    kafka.stop();
    member.stop().ok();
}

#[test]
fn lookups_move_unanswered_and_their_capacity_holds_for_the_process() {
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = is_up.clone();
    let service = Mock::new(move |_| match answers.load(SeqCst) {
        true => Act::answer(200, r#"{"zone":"z-1"}"#).after(5),
        false => Act::never(),
    });
    let step = "[steps.last]
type = 'lookup'
inputs = ['input']
function = 'enrich.profile'
capacity = 8
timeout = '1h'";
    let mut cluster = Cluster::new(
        Kafka::shared(),
        6,
        &format!(
            "{step}
http.url = '{}'
",
            service.url
        ),
    );
    let plugin = "--set plugins.enrich=${PLUGINS}/enrich";
    let mut first = cluster.join(plugin);
    cluster.produce(&readings(600, 60, 9));
    let monitor = cluster.kafka.monitor(&cluster.input, &cluster.group);
    first.until("records wait in the checkpoint", |_| monitor.committed() >= 48 && service.under_way() >= 8);
    assert_eq!(service.get_peak_concurrency(), 8);
    first.kill();
    is_up.store(true, SeqCst);
    let mut second = cluster.join(plugin);
    cluster.expect(600, &mut [&mut second]);
    assert_eq!(seqs(cluster.rows.iter().map(|row| row["seq"].as_u64().unwrap())), (0..600).collect::<Vec<_>>());
    assert!(cluster.rows.iter().all(|row| row["zone"] == "z-1"));
    assert_eq!(service.get_peak_concurrency(), 8);
}
