//! Lookups in real Redis and PostgreSQL.

use serde_json::{Value, json};

use super::{assert_causes, give, got, job};
use crate::harness::{Dir, json_lines, readings, wait_until};
use crate::services::postgres::Postgres;
use crate::services::redis::Redis;

/// Sensors 0 to 899 have a zone. `restart` is called twice, and is given what to do while the service is down.
fn enrich_across_restarts(function: &str, service: &str, mut restart: impl FnMut(&mut dyn FnMut())) {
    let dir = job(function, &format!("{service}\ntimeout = '20s'\nretry.max_backoff = '200ms'"));
    dir.write("job.toml", dir.read("job.toml").replace(r#"type = "file", path = "in.jsonl""#, r#"type = "stdin""#));
    let input = readings(15_000, 1000, 2);
    let lines: Vec<_> = input.split_inclusive('\n').collect();
    let mut running = dir.eddy("run job.toml").spawn();
    running.send(lines[..5000].concat());
    running.until("it is under way", |_| dir.count_lines("out.jsonl") > 0);
    restart(&mut || {});
    running.send(lines[5000..10_000].concat());
    running.until("it has recovered", |_| dir.count_lines("out.jsonl") > 5000);
    restart(&mut || {
        running.send(lines[10_000..10_500].concat());
        running.until("it sees an outage", |running| running.stderr().contains("waits for the service"));
    });
    running.send(lines[10_500..].concat());
    assert!(!running.finish().ok().stderr.contains("s3cret"));
    let located = |row: Value| {
        let sensor: u32 = row["id"].as_str().unwrap()[7..].parse().unwrap();
        json!({ "id": row["id"], "seq": row["seq"], "zone": (sensor < 900).then(|| format!("z-{sensor}")) })
    };
    assert_causes(&dir, &[]);
    assert!(dir.json("out.jsonl") == json_lines(&input).into_iter().map(located).collect::<Vec<_>>());
}

#[test]
fn lookups_outlast_restarts_of_redis() {
    let mut redis = Redis::start();
    let fill = "for n = 0, 899 do redis.call('SET', string.format('zone:sensor-%05d', n), 'z-' .. n) end";
    redis.run::<()>(&["EVAL", fill, "0"]);
    redis.run::<()>(&["SAVE"]);
    enrich_across_restarts("enrich.from_redis", &format!("redis.url = '{}'", redis.url()), |meanwhile| {
        redis.stop();
        meanwhile();
        redis.resume();
    });
    let stats: String = redis.run(&["INFO", "stats"]);
    let reads = stats.lines().find_map(|line| line.strip_prefix("total_reads_processed:")).unwrap();
    assert!(reads.parse::<u32>().unwrap() < 2000, "{reads} reads for 5,000 keys or more");
}

#[test]
fn lookups_outlast_restarts_of_postgres() {
    let mut postgres = Postgres::start();
    postgres.query(
        "create table zones (id text primary key, zone text);
         insert into zones select 'sensor-' || lpad(n::text, 5, '0'), 'z-' || n from generate_series(0, 899) n",
    );
    let service =
        format!("postgres = {{ url = '{}', query = 'select zone from zones where id = $1;' }}", postgres.url());
    enrich_across_restarts("enrich.from_table", &service, |meanwhile| {
        postgres.stop();
        meanwhile();
        postgres.resume();
    });
}

#[test]
fn redis_replies_take_their_shape_and_a_bad_key_costs_one_record() {
    let redis = Redis::start();
    for command in
        ["SET word h\r\ni", "HSET hash a 1 b x", "RPUSH list p q", "SETRANGE big 2000 x", "SETRANGE vast 30000000 x"]
    {
        redis.run::<()>(&command.split(' ').collect::<Vec<_>>());
    }
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| redis.certificates.path(name));
    let table = format!("url = 'rediss://localhost:{}', password.file = 'password', max_reply = '1KB'", redis.tls_port);
    let dir =
        job("asker.strict", &format!("redis = {{ {table}, tls = {{ ca = '{ca}', cert = '{cert}', key = '{key}' }} }}"));
    let commands = "get word,GET none,HGETALL hash,HGETALL none,LRANGE list 0 -1,MGET word none,LLEN list,\
        GET hash,GET big,GET vast,DEL word,SUBSCRIBE x,GET a\r\nFLUSHALL\r\n";
    let record = |command: &str| {
        let words: Vec<_> = command.split(' ').collect();
        json!({ "method": words[0], "arguments": words[1..] })
    };
    give(&dir, commands.split(',').cycle().take(3 * 13).map(record));
    dir.write("password", Redis::PASSWORD).eddy("run job.toml").ok();
    let answers =
        ["h\r\ni", "missing", r#"{"a":"1","b":"x"}"#, "missing", r#"["p","q"]"#, r#"["h\r\ni",null]"#, "2", "missing"];
    assert_eq!(got(&dir), answers.repeat(3));
    assert_causes(&dir, &["WRONGTYPE", "max_reply", "max_reply", "does not allow", "does not allow"].repeat(3));

    give(&dir, [record("INCR n")]);
    dir.eddy("run job.toml --fresh --set steps.ask.redis.commands=['incr']").ok();
    assert_eq!(got(&dir), ["1"]);
    dir.write("password", "wrong")
        .eddy("run job.toml --fresh --set steps.ask.redis.commands=['incr']")
        .run()
        .exits(1)
        .says("cannot connect to Redis");
}

fn query_job(postgres: &Postgres, function: &str, query: &str, more: &str) -> Dir {
    let url = format!("postgres://eddy@localhost:{}/postgres?sslmode=verify-full", postgres.port);
    let table = format!(
        "url = '{url}', password = '{}', tls.ca = '{}'",
        Postgres::PASSWORD,
        postgres.certificates.path("ca.pem")
    );
    job(function, &format!("postgres = {{ {table}, query = '''{query}''' }}\n{more}"))
}

#[test]
fn a_query_takes_typed_parameters_in_batches_and_a_bad_one_costs_one_record() {
    let postgres = Postgres::start();
    postgres.query(
        r#"create table items (id int, name char(9), tags text[]);
           insert into items values (1, 'it''s "$1"', '{a,b}'), (2, 'twin', null), (2, 'twin', null)"#,
    );
    let query = "select tags, $2::text is null as bare, '$1' as mark from items where id = $1 and name = coalesce($2::bpchar, name) -- $3";
    let dir = query_job(&postgres, "asker.strict", query, "");
    let arguments = [
        json!(["1", null]),
        json!(["1", "it's \"$1\""]),
        json!(["1", "' or true --"]),
        json!(["one", null]),
        json!(["2", null]),
        json!(["1"]),
        json!(["1", "\0"]),
    ];
    give(&dir, arguments.iter().cycle().take(7 * 50).map(|arguments| json!({ "method": "", "arguments": arguments })));
    dir.eddy("run job.toml").ok();
    let row = |bare| json!({ "tags": ["a", "b"], "bare": bare, "mark": "$1" }).to_string();
    assert_eq!(got(&dir), [&row(true), &row(false), "missing"].repeat(50));
    assert_causes(
        &dir,
        &["invalid input syntax for type integer", "several rows", "takes 2 arguments", "NUL"].repeat(50),
    );

    let dir = query_job(&postgres, "asker.strict", "select n from generate_series(1, $1::int) n order by n desc", "");
    give(&dir, ["3", "0", "1000"].map(|count| json!({ "method": "", "arguments": [count] })));
    dir.eddy("run job.toml --set steps.ask.postgres.rows=all --set steps.ask.postgres.max_reply=1KB").ok();
    assert_eq!(got(&dir), [r#"[{"n":3},{"n":2},{"n":1}]"#, "missing"]);
    assert_causes(&dir, &["max_reply"]);

    // Rows of one statement share its time.
    let dir = query_job(&postgres, "asker.strict", "select statement_timestamp()", "");
    give(&dir, vec![json!({ "method": "" }); 3000]);
    dir.eddy("run job.toml").ok();
    assert!((1..1000).contains(&got(&dir).into_iter().collect::<std::collections::HashSet<_>>().len()));
}

#[test]
fn error_from_one_argument_is_that_records_error() {
    let postgres = Postgres::start();
    postgres.query(
        "create function check_code(code text) returns text language plpgsql as $$ begin
             if code <> 'ok' then raise 'rejected' using errcode = code; end if; return code; end $$",
    );
    let dir = query_job(&postgres, "asker.strict", "select check_code($1), $2::tsvector as words", "");
    let arguments = [["XX000", "a"], ["ok", "a"], ["42501", "a"], ["ok", "'a"], ["0A000", "a"], ["ok", "a"]];
    give(&dir, arguments.map(|arguments| json!({ "method": "", "arguments": arguments })));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), [r#"{"check_code":"ok","words":"'a'"}"#; 2]);
    assert_causes(&dir, &["XX000", "42501", "42601", "0A000"]);
}

#[test]
fn error_for_every_argument_stops_the_job() {
    let postgres = Postgres::start();
    postgres.query(&format!(
        "create user clerk password '{}'; create table secrets (id int);
         create function read_missing(id text) returns int language plpgsql as $$ begin
             return (select 1 from missing); end $$",
        Postgres::PASSWORD
    ));
    let cases = [
        ("select * from secrets where id = $1", "permission denied for table secrets"),
        ("select read_missing($1)", "relation \"missing\" does not exist"),
    ];
    for (query, expected_cause) in cases {
        let dir = query_job(&postgres, "asker.strict", query, "");
        dir.write("job.toml", dir.read("job.toml").replace("eddy@", "clerk@"));
        give(&dir, (0..20).map(|id| json!({ "method": "", "arguments": [id.to_string()] })));
        dir.eddy("run job.toml").run().exits(1).says(expected_cause);
        assert_causes(&dir, &[]);
    }
}

#[test]
fn a_slow_query_is_cancelled_and_does_not_time_its_batch_out() {
    let postgres = Postgres::start();
    let dir = query_job(&postgres, "asker.lenient", "select 1 as done from pg_sleep($1)", "timeout = '8s'");
    give(&dir, (0..1000).map(|seq| json!({ "method": "", "arguments": [if seq == 700 { "3600" } else { "0" }] })));
    dir.write("job.toml", dir.read("job.toml").replace(r#"path = "in.jsonl""#, r#"path = "in.jsonl", follow = true"#));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("all have an outcome", |_| dir.count_lines("out.jsonl") == 1000);
    assert!(got(&dir).iter().enumerate().all(|(seq, got)| got == if seq == 700 { "timeout" } else { r#"{"done":1}"# }));
    wait_until("the query is cancelled", || {
        postgres.query("select from pg_stat_activity where wait_event = 'PgSleep'").is_empty()
    });
    running.stop().ok();
}

#[test]
fn a_wrong_query_password_or_certificate_stops_the_job() {
    let (postgres, stranger) = (Postgres::start(), crate::services::certificates::Certificates::new());
    let dir = query_job(&postgres, "asker.lenient", "select * from nowhere", "");
    give(&dir, [json!({ "method": "" })]);
    let fails =
        |setting: &str| dir.eddy("run job.toml --fresh --set").arg(format!("steps.ask.postgres.{setting}")).run();
    fails("connections=1").exits(1).says("relation \"nowhere\" does not exist");
    fails("password=wrong").exits(1).says("password authentication failed");
    fails(&format!("tls.ca={}", stranger.path("ca.pem"))).exits(1).says("invalid peer certificate");
    fails("query=select 1; drop table t").exits(2).says("one statement");
}
