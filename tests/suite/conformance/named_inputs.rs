//! The function `account`, which has three typed inputs, a control handler, timers, a map and decimal state.

use eddy_host::plan::Manifest;
use serde_json::{Value, json};

use super::timers::format_time;
use super::{Language, RUST, assert_causes, job, lines, step};
use crate::harness::{Dir, repo};

const INPUTS: &str =
    "['in', { from = 'payments', handler = 'payment', key = 'account' }, { from = 'inquiries', handler = 'inquiry' }]";

/// A balance over 100 is reset through the feedback loop.
fn create_account_job(language: Language, inputs: &str) -> Dir {
    let steps = format!(
        "sources.payments = {{ type = 'file', path = 'payments.jsonl', time = {{ field = 'at', format = 'unix-s' }} }}
         sources.inquiries = {{ type = 'file', path = 'inquiries.jsonl', time.field = 'at' }}
         sinks.unused = {{ type = 'discard', inputs = ['in', 'payments', 'inquiries'] }}
         feedback.reset = {{ from = 'last', to = 'last', when.expression = 'balance > 100' }}
         {}",
        step("last", "process", "in", "account", "key = 'id'").replace("['in']", inputs)
    );
    let dir = job(language, "time.field = 'at'", &steps);
    dir.write("in.jsonl", "").write("payments.jsonl", "").write("inquiries.jsonl", "");
    dir
}

fn create_charge(second: i64, id: &str, amount: &str) -> Value {
    json!({ "at": format_time(second), "id": id, "amount": amount, "day": "1969-12-31" })
}

fn create_payment(second: i64, account: &str, paid: &str) -> Value {
    json!({ "at": second, "account": account, "paid": paid })
}

fn create_inquiry(second: i64, id: &str) -> Value {
    json!({ "at": format_time(second), "id": id, "n": 0 })
}

fn add_balance(mut record: Value, balance: f64, day_total: Option<f64>) -> Value {
    (record["balance"], record["day_total"]) = (json!(balance), json!(day_total));
    record
}

pub(super) fn named_inputs_share_state(language: Language) {
    let dir = create_account_job(language, INPUTS);
    let charges =
        [(1, "a", "0.10"), (2, "b", "60"), (4, "a", "0.20"), (5, "b", "60"), (6, "a", "9999.99"), (30, "a", "1")];
    let charges = charges.map(|(second, id, amount)| create_charge(second, id, amount));
    // The balance of `c` overflows at its second payment, although the third would bring it back.
    let payments = [(3, "a", "0.05"), (20, "c", "9000"), (21, "c", "9000"), (22, "c", "-9000")];
    let inquiries = [create_inquiry(7, "b"), create_inquiry(31, "b")];
    let mut running =
        dir.write("in.jsonl", lines(&charges[..2])).eddy("run job.toml --set sources.in.follow=true").spawn();
    running.until("the first charges are out", |_| dir.count_lines("out.jsonl") == 2);
    running.stop().ok();
    dir.append("payments.jsonl", lines(&payments.map(|(second, id, paid)| create_payment(second, id, paid))));
    dir.append("in.jsonl", lines(&charges[2..]));
    dir.append("inquiries.jsonl", lines(&inquiries));
    dir.eddy("run job.toml").ok().says("resuming");

    let expected = [
        add_balance(charges[0].clone(), 0.1, Some(0.1)),
        add_balance(charges[1].clone(), 60.0, Some(60.0)),
        add_balance(charges[2].clone(), 0.25, Some(0.3)),
        add_balance(charges[3].clone(), 120.0, Some(120.0)),
        // The outputs of the control and of the timers have no record to keep.
        add_balance(json!({}), 0.0, None),
        add_balance(inquiries[0].clone(), 0.0, None),
        add_balance(json!({}), 0.25, None),
        add_balance(json!({}), 0.0, None),
        add_balance(json!({}), 0.0, None),
        add_balance(charges[5].clone(), 1.25, Some(1.3)),
        add_balance(inquiries[1].clone(), 0.0, None),
    ];
    assert_causes(&dir, &["decimal(6,2)", "decimal(6,2)"]);
    assert_eq!(dir.json("out.jsonl"), expected);
    let state = &dir.eddy("state get job.toml last a").ok().json()[0]["state"];
    assert_eq!(*state, json!({ "balance": 1.25, "last_day": "1969-12-31" }));
}

#[test]
fn check_rejects_inputs_that_do_not_match_the_function() {
    for (old, new, expected) in [
        ("'payment'", "'paymnt'", "did you mean `payment`?"),
        ("'payment'", "'control'", "move this entry to `controls`"),
        ("handler = 'inquiry'", "key = 'id'", "no node feeds the input `inquiry` of `p.account`"),
        ("'in', ", "", "no node feeds the main input"),
        ("'in', ", "'in', { from = 'inquiries', key = 'n' }, ", "two inputs of one handler have different keys"),
        ("'in', ", "'in', { from = 'in' }, ", "`in` is listed twice"),
        ("'account'", "['account', 'at']", "the keys have different numbers of parts"),
    ] {
        create_account_job(RUST, &INPUTS.replace(old, new)).eddy("check job.toml").run().exits(2).says(expected);
    }
    let dir = create_account_job(RUST, INPUTS);
    for (setting, expected) in [
        (
            "sources.payments.schema={ at = 'bigint', account = 'text' }",
            "the input `payment` of `p.account` takes Payment",
        ),
        ("sources.payments.schema={ at = 'timestamp', paid = 'decimal' }", "has no field `account`"),
        ("feedback.reset.handler=payment", "`payment` is a named input"),
    ] {
        dir.eddy("check job.toml --set").arg(setting).run().exits(2).says(expected);
    }
    dir.write("job.toml", dir.read("job.toml").replace("key = 'id'", ""));
    dir.eddy("check job.toml").run().exits(2).says("only one has a key");
}

/// One node feeds two inputs under different keys, and an error record is replayed into its own input.
#[test]
fn error_record_is_replayed_into_its_named_input() {
    let dir = create_account_job(RUST, &INPUTS.replace("'inquiries'", "'in', key = 'payee'"));
    let mut charges = [create_charge(1, "a", "2"), create_charge(2, "b", "3")];
    charges.iter_mut().for_each(|charge| charge["n"] = json!(0));
    charges[1]["payee"] = json!("a");
    dir.write("in.jsonl", lines(&charges)).eddy("run job.toml").ok();
    let mut error = dir.json("errors.jsonl").remove(0);
    assert_eq!(error["handler"], "inquiry");
    error["payload"]["payee"] = json!("b");
    dir.write("fixed.jsonl", lines(&[error])).eddy("replay job.toml fixed.jsonl").ok();
    let outputs = dir.json("out.jsonl");
    let balances: Vec<_> =
        outputs.iter().map(|output| (output["balance"].as_f64().unwrap(), output["day_total"].is_null())).collect();
    assert_eq!(balances, [(2.0, false), (3.0, false), (2.0, true), (3.0, true)]);
}

#[test]
fn plugin_run_feeds_a_named_input() {
    let dir = Dir::new();
    let command = dir.eddy("plugin run --input inquiry").arg(repo().join("tests/plugins/conformance")).arg("account");
    let printed = command.feed(lines(&[create_inquiry(0, "a")])).ok().json();
    assert_eq!(printed, [add_balance(create_inquiry(0, "a"), 0.0, None)]);
}

#[test]
fn invalid_manifest_is_rejected() {
    let port = json!({ "encoding": "json" });
    let input = json!({ "name": "a", "port": port, "input": true });
    let wide_decimal = json!({ "encoding": "postcard", "schema": { "decimal": { "precision": 39, "scale": 0 } } });
    for (role, field, value, expected) in [
        ("convert", "controls", json!([input]), "only a process function can have named inputs"),
        ("process", "controls", json!([input, { "name": "a", "port": port }]), "the name of a control handler"),
        ("trigger", "keep_fields", json!(true), "only a convert, process or lookup function"),
        ("convert", "keep_fields", json!(true), "an output that is a struct"),
        ("convert", "config", wide_decimal, "needs a precision from 1 to 38"),
    ] {
        let function = json!({ "name": "f", "role": role, "input": port, "state": port, field: value });
        let error = Manifest::parse(&json!({ "functions": [function] }).to_string()).unwrap_err();
        assert!(error.contains(expected), "expected {expected:?} in {error}");
    }
}
