//! Tombstones in an upsert.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{select_as_json, sink_to};
use crate::buffers::numbered::{causes, job_from};
use crate::services::kafka::{Kafka, Message};
use crate::services::postgres::Postgres;

#[test]
fn batched_deletes_and_upserts_equal_row_by_row_changes() {
    let (postgres, kafka) = (Postgres::start(), Kafka::shared());
    postgres.query(
        "CREATE TABLE t (id int, part text, a int, b int NOT NULL DEFAULT 7 CHECK (b >= 0), PRIMARY KEY (id, part));
        INSERT INTO t VALUES (99, 'referenced');
        CREATE TABLE child (id int, part text, FOREIGN KEY (id, part) REFERENCES t); INSERT INTO child VALUES (99, 'referenced')",
    );
    let create_tombstone = |key: &str| Message { value: None, ..Message::new(key, "") };
    let (mut random, mut expected, mut messages) =
        (fastrand::Rng::with_seed(3), BTreeMap::<_, Value>::new(), Vec::new());
    for _ in 0..2000 {
        let (id, part) = (random.u8(..30), ["\"", "a"][random.usize(..2)]);
        if random.u8(..3) == 0 {
            expected.remove(&(id, part));
            // The database compares the keys, so another spelling of the number matches.
            messages.push(create_tombstone(&json!([format!("{id}.0"), part]).to_string()));
            continue;
        }
        let mut row = json!({ "id": id, "part": part, "a": random.u8(..) });
        if random.u8(..10) == 0 {
            row["b"] = json!(random.u8(..));
        }
        let stored = expected.entry((id, part)).or_insert(json!({ "b": 7 }));
        stored.as_object_mut().unwrap().extend(row.as_object().unwrap().clone());
        messages.push(Message::new("", row.to_string()));
    }
    messages.extend(["5", r#"["x","a"]"#, r#"["99","referenced"]"#].map(create_tombstone));
    let topic = kafka.topic(1);
    kafka.produce(&topic, messages);
    let source = format!("type = 'kafka'\nbrokers = '{}'\ntopics = ['{topic}']\nstop = 'end'", kafka.brokers);
    let dir = job_from(&source, &(sink_to(&postgres, "t") + "upsert = ['id', 'part']"));
    dir.eddy("run job.toml").ok();
    let rows = select_as_json(&postgres, "(SELECT * FROM t WHERE id < 99 ORDER BY id, part)");
    assert_eq!(rows, Vec::from_iter(expected.into_values()));
    let causes = causes(&dir);
    assert_eq!(causes.len(), 3, "{causes:?}");
    for (cause, expected_cause) in causes.iter().zip(["one text for each of the columns", "column `id`", "23503"]) {
        assert!(cause.contains(expected_cause), "{cause}");
    }
}
