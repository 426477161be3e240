//! A renamed or removed state field is rejected until `checkpoint.migrate` says what to do with it.

use std::sync::Arc;

use eddy_host::checkpoint::{Block, CheckpointManifest, CheckpointWriter, DirectoryStorage, Entry, Progress};
use eddy_host::formats::Format;
use eddy_host::io::filesystem::RealDisk;
use serde_json::{Value, json};

use crate::harness::Dir;
use crate::reruns::assert_rejected;

/// For each row, it writes the sum of amounts, the row count and the broadcast fee.
pub const ACCOUNT_JOB: &str = r#"
name = "accounts"
plugins.migrations = "${TEST_PLUGINS}/migrations"
sources.payments = { type = "file", path = "in.jsonl", follow = true }
sources.fees = { type = "file", path = "fees.jsonl", follow = true }
steps.account = { type = "process", inputs = ["payments"], controls = ["fees"], function = "migrations.old_account" }
sinks.out = { type = "file", inputs = ["account"], path = "out.jsonl" }
"#;

pub const ACCOUNT_MIGRATION: &str = r#"
[checkpoint.migrate.account]
rename = { total = "sum", "stats.n" = "count", cents = "fee_cents" }
drop = ["last_amount"]
"#;

/// Runs the job until it has processed one more payment, stops it, and returns that payment's rows.
fn process_payment(dir: &Dir, amount: u64) -> Vec<Value> {
    let row_count = dir.count_lines("out.jsonl");
    dir.append("in.jsonl", format!("{}\n", json!({ "amount": amount })));
    let mut running = dir.eddy("run job.toml").spawn();
    running.until("the payment is processed", |_| dir.count_lines("out.jsonl") == row_count + 3);
    running.stop().ok();
    dir.json("out.jsonl").split_off(row_count)
}

#[test]
fn each_renamed_or_removed_field_needs_a_rule_which_can_stay_in_the_job() {
    let dir = Dir::with_job(ACCOUNT_JOB);
    dir.write("fees.jsonl", "{\"amount\":7}\n");
    assert_eq!(process_payment(&dir, 1000), [1000, 1, 7]);

    let new_job = ACCOUNT_JOB.replace("old_account", "new_account");
    assert_rejected(dir.write("job.toml", &new_job), "run job.toml")
        .says("`total`")
        .says("[checkpoint.migrate.account]");
    for (rule, field) in [
        ("total = \"sum\", ", "`total`"),
        ("\"stats.n\" = \"count\", ", "`stats.n`"),
        (", cents = \"fee_cents\"", "`cents`"),
        ("\"last_amount\"", "`last_amount`"),
    ] {
        dir.write("job.toml", new_job.clone() + &ACCOUNT_MIGRATION.replace(rule, ""));
        assert_rejected(&dir, "run job.toml").says(&format!("the data in {field} would be lost"));
    }

    dir.write("job.toml", new_job + ACCOUNT_MIGRATION);
    assert_eq!(process_payment(&dir, 1), [1001, 2, 7]);
    assert_eq!(process_payment(&dir, 1), [1002, 3, 7]);
}

#[test]
fn renamed_field_of_a_window_accumulator_needs_a_rule() {
    let dir = Dir::with_job(
        r#"
        plugins.migrations = "${TEST_PLUGINS}/migrations"
        sources.payments.type = "stdin"
        steps.sum = { type = "window", inputs = ["payments"], function = "migrations.old_sum", count = 2 }
        sinks.out = { type = "file", inputs = ["sum"], path = "out.jsonl" }
        "#,
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("{\"amount\":1}\n{\"amount\":2}\n{\"amount\":40}\n");
    running.until("the first window closes", |_| dir.count_lines("out.jsonl") == 1);
    running.stop().ok();

    let upgrade = "run job.toml --set steps.sum.function=migrations.new_sum";
    assert_rejected(&dir, upgrade).says("the data in `total` would be lost");
    dir.eddy(&format!("{upgrade} --set checkpoint.migrate.sum.rename.total=sum")).feed("{\"amount\":2}\n").ok();
    assert_eq!(dir.json("out.jsonl"), [3, 42]);
}

#[test]
fn untyped_state_loses_no_field_when_it_gains_a_type() {
    let dir = Dir::with_job(ACCOUNT_JOB);
    process_payment(dir.write("fees.jsonl", ""), 1);
    // The Rust SDK has no untyped state, so this writes the checkpoint of a Python `dict`: no timers, then JSON.
    let storage = Arc::new(DirectoryStorage::new(Arc::new(RealDisk), dir.path(".eddy/accounts")));
    let mut manifest = CheckpointManifest::load(&*storage).unwrap().unwrap();
    manifest.nodes.get_mut("account").unwrap().state_format = Some(Format::Json);
    manifest.segments.clear();
    let (mut writer, mut block) = (CheckpointWriter::new(storage, manifest), Block::default());
    block.push(&Entry::from_value(b"", 0, Some(b"\0{\"total\":1000,\"stats\":{\"n\":5,\"max\":9}}")));
    let mut snapshot = writer.begin_snapshot();
    snapshot.save_block("account", block);
    writer.write(snapshot, Progress::Stopped).unwrap();

    assert_rejected(&dir, "run job.toml").says("the data in `stats.max` would be lost");
    dir.append("job.toml", "checkpoint.migrate.account.drop = ['stats.max']");
    assert_eq!(process_payment(&dir, 1), [1001, 6, 0]);
}

#[test]
fn convert_function_is_applied_once() {
    let dir = Dir::with_job(ACCOUNT_JOB);
    process_payment(dir.write("fees.jsonl", ""), 1000);
    process_payment(&dir, 50);
    let write_job = |function: &str| {
        let rule = format!("checkpoint.migrate.account.convert = 'migrations.{function}'");
        dir.write("job.toml", ACCOUNT_JOB.replace("old_account", "new_account") + &rule)
    };
    assert_rejected(write_job("double_sum"), "check job.toml").says("cannot convert state");
    assert_rejected(write_job("convert_to_cents"), "run job.toml")
        .says("as the input of `migrations.convert_to_cents`");
    write_job("reverse_last_payment");
    assert_eq!(process_payment(&dir, 1), [1001, 2, 0]);
    assert_eq!(process_payment(&dir, 1), [1002, 3, 0]);
    write_job("convert_to_cents");
    assert_eq!(process_payment(&dir, 1), [100_201, 4, 0]);
    assert_eq!(process_payment(&dir, 1), [100_202, 5, 0]);

    // State that begins under the rule is already in the new form.
    dir.write("in.jsonl", "{\"amount\":1}\n");
    dir.eddy("run job.toml --fresh --set sources.payments.follow=false --set sources.fees.follow=false").ok();
    assert_eq!(process_payment(&dir, 1), [2, 2, 0]);
}

#[test]
fn failing_convert_function_modifies_nothing() {
    let dir = Dir::with_job(&ACCOUNT_JOB.replace("old_account", "new_account"));
    process_payment(dir.write("fees.jsonl", ""), u64::MAX / 2);
    assert_rejected(&dir, "run job.toml --set checkpoint.migrate.account.convert=migrations.convert_to_cents")
        .says("the state of key \"\" in `account`")
        .says("the sum is too large");
}

#[test]
fn renamed_nodes_keep_their_offsets_watermarks_windows_and_output() {
    let job = r#"
        plugins.migrations = "${TEST_PLUGINS}/migrations"
        sources.old_in = { type = "file", path = "in.jsonl", follow = true, time = { field = "at", format = "unix-ms" } }
        steps.old_window = { type = "window", inputs = ["old_in"], function = "migrations.old_sum", tumbling = "1s" }
        sinks.old_out = { type = "file", inputs = ["old_window"], path = "out.jsonl" }
    "#;
    let dir = Dir::with_job(job);
    let run_payments = |payments: &[(u64, u64)], row_count: usize| {
        let lines = payments.iter().map(|(at, amount)| format!("{}\n", json!({ "at": at, "amount": amount })));
        dir.append("in.jsonl", lines.collect::<String>());
        let mut running = dir.eddy("run job.toml").spawn();
        running.until("a window closes", |_| dir.count_lines("out.jsonl") == row_count);
        running.stop().ok()
    };
    run_payments(&[(0, 1), (1100, 20), (1200, 30)], 1);

    dir.write("job.toml", job.replace("old_", "new_") + "[checkpoint.migrate]\n");
    dir.append("job.toml", "new_in.from = 'old_in'\nnew_out.from = 'old_out'\n");
    assert_rejected(&dir, "run job.toml").says("add `from = \"old_window\"`");
    for (rule, cause) in [
        ("new_windw.from=old_window", "did you mean"),
        ("new_window.from=new_in", "is still a node"),
        ("new_window.from=old_in", "is also renamed"),
        ("new_out.convert=migrations.double_sum", "no function with a state"),
    ] {
        assert_rejected(&dir, &format!("check job.toml --set checkpoint.migrate.{rule}")).says(cause);
    }
    dir.append("job.toml", "new_window = { from = 'old_window', convert = 'migrations.double_sum' }");
    run_payments(&[(1300, 3), (2100, 5), (2200, 6)], 2).says("renaming `old_window` to `new_window`");
    run_payments(&[(3100, 0), (3200, 0)], 3);
    assert_eq!(dir.json("out.jsonl"), [1, 103, 11]);
}
