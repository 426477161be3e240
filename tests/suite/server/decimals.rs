//! Decimals in taps, in the key state API and in `eddy state`.

use eddy_host::formats::Format;
use eddy_host::formats::display::show;
use serde_json::json;

use super::Server;

const JOB: &str = r#"
name = "prices"
sinks.out = { type = "file", inputs = ["pairs"], path = "out.jsonl" }

[sources.prices]
type = "file"
path = "in.jsonl"
follow = true
key = "id"
time = { field = "ts", format = "unix-s" }
schema = { id = "text", ts = "bigint", price = "decimal(38,10)", fee = "decimal(6,2)" }

[steps.pairs]
type = "join"
left = { input = "prices", name = "a" }
right = { input = "prices", name = "b" }
interval = { before = "1h" }
select = "a.price, a.fee"
"#;
const PRICE: &str = "1234567890123456789.0123456789";

#[test]
fn state_and_taps_keep_every_digit_of_a_decimal() {
    let server = Server::start(JOB);
    let append_record =
        || server.dir.append("in.jsonl", format!(r#"{{"id":"k","ts":1,"price":{PRICE},"fee":1.50}}"#) + "\n");
    let expected_row = json!({ "price": PRICE, "fee": 1.5 });
    append_record();
    server.eddy("job submit job.toml").ok();
    server.until_lines("out.jsonl", 1);
    assert_eq!(server.json("job state prices pairs k")["value"]["left"][0]["row"], expected_row);
    let saved = server.eddy("state get job.toml pairs k --state-dir data/jobs/prices/state").ok().json();
    assert_eq!(saved[0]["left"][0]["row"], expected_row);

    let mut tap = server.eddy("job tap prices pairs --key k").spawn();
    tap.until("the saved state is shown", |tap| tap.stdout().contains(&expected_row.to_string()));
    append_record();
    tap.until("the output is shown", |tap| tap.stdout().contains(&format!("out      k  {expected_row}")));
}

#[test]
fn only_numbers_that_a_double_would_round_are_shown_as_strings() {
    for (text, expected) in [
        ("[0.1, -12.50, 1e2, 18446744073709551615]", json!([0.1, -12.5, 100.0, u64::MAX])),
        ("[18446744073709551617, 1e400, -1e-400]", json!(["18446744073709551617", "1e400", "-1e-400"])),
        ("0.1000000000000000000001", json!("0.1000000000000000000001")),
        (r#"{"é\"1e400\\": [true, null, 1e400]}"#, json!({ "é\"1e400\\": [true, null, "1e400"] })),
    ] {
        assert_eq!(show(&Format::Json, text.as_bytes()), expected, "{text}");
    }
}
