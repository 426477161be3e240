//! The files and bytes that users have, read once and followed.

#[path = "../../fuzz/checks/seeded.rs"]
mod fuzzed;

mod csv;
mod following;
mod rotation;

use std::io::Write;

use serde_json::json;

use crate::harness::{Dir, json_lines, readings, regulated};

/// Copies `path` to `out`, with errors to `errors.jsonl`.
fn copying(path: &str, settings: &str, out: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        checkpoint.interval = "20ms"
        sinks.out = {{ type = "file", inputs = ["in"], path = "{out}" }}
        sinks.errors = {{ type = "file", inputs = ["in.errors"], path = "errors.jsonl" }}
        [sources.in]
        type = "file"
        path = "{path}"
        {settings}
        "#
    ))
}

fn regulating(path: &str) -> Dir {
    Dir::with_job(&format!(
        r#"
        plugins.regulator = "${{PLUGINS}}/regulator"
        sources.in = {{ type = "file", path = "{path}", key = "id" }}
        steps.adjust = {{ type = "process", inputs = ["in"], function = "regulator.adjust" }}
        sinks.out = {{ type = "stdout", inputs = ["adjust"] }}
        [feedback.band]
        from = "adjust"
        when = {{ function = "regulator.out_of_band", config = {{ low = 40.0, high = 100.0 }} }}
        convert = {{ function = "regulator.to_control", config = {{ high = 100.0 }} }}
        to = "adjust"
        "#
    ))
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(text.as_ref(), 1).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_form_of_a_file_gives_the_clean_result() {
    let clean = readings(300, 5, 1);
    let rows = json_lines(&clean);
    let table = |header: &str, separator: &str, mark: &str, ending: &str| {
        let line = |row: &serde_json::Value| {
            let value = row["value"].to_string().replace('.', mark);
            [&row["id"].to_string(), &row["seq"].to_string(), &value, "\"two\nlines\""].join(separator) + ending
        };
        header.to_owned() + ending + &rows.iter().map(line).collect::<String>()
    };
    let (first, second) = clean.split_at(clean.len() / 2);
    let forms: [(&str, Vec<u8>); 12] = [
        ("windows.jsonl", format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into()),
        ("unended.jsonl", clean.trim_end().into()),
        ("utf16.jsonl", utf16(&clean)),
        ("array.json", serde_json::to_vec(&rows).unwrap()),
        ("pretty.json", serde_json::to_vec_pretty(&rows).unwrap()),
        ("documents.json", rows.iter().map(|row| format!("{row:#}\n")).collect::<String>().into()),
        ("members.jsonl.gz", [gzip(first), gzip(second)].concat()),
        ("frames.jsonl.zst", [zstd(first), zstd(second)].concat()),
        ("plain.csv", table("id,seq,value,note", ",", ".", "\n").into()),
        ("german.CSV", table("\u{feff}Messwerte;;;\r\n;;;\r\nID; Seq ;Value;Notiz", ";", ",", "\r\n").into()),
        ("unicode.tsv", utf16(&table("id\tseq\tvalue\tnote", "\t", ".", "\r\n"))),
        ("mac.csv.gz", gzip(table("id,seq,value,note", ",", ".", "\r"))),
    ];
    for (name, bytes) in forms {
        let dir = regulating(name);
        assert_eq!(dir.write(name, bytes).eddy("run job.toml").ok().json(), regulated(&clean), "{name}");
    }
}

#[test]
fn an_ambiguous_file_names_the_setting_that_settles_it() {
    let dir = regulating("in.csv");
    dir.write("in.csv", "id;seq;value\na;0;1.234\n");
    dir.eddy("run job.toml").run().exits(1).says("line 2").says("`decimal`");
    assert_eq!(dir.eddy("run job.toml --set sources.in.decimal=,").ok().json()[0]["value"], 1234.0);

    dir.write("in.csv", "id;seq;value\na;0;1.234\nb;1;50.5\n");
    assert_eq!(dir.eddy("run job.toml").ok().json()[0]["value"], 1.234);

    dir.write("in.csv", b"id,seq,value\ncaf\xe9,0,50\n");
    dir.eddy("run job.toml").run().exits(1).says("line 2").says("`encoding`");
    assert_eq!(dir.eddy("run job.toml --set sources.in.encoding=latin1").ok().json()[0]["id"], "café");
}

#[test]
fn json_passes_through_unchanged() {
    let text =
        "{\"big\":123456789012345678901234567890,\"exact\":0.10,\"huge\":1e999,\"s\":\"\\u00e9\"}\n\"text\"\nnull\n";
    let dir = copying("in.jsonl", "", "out.jsonl");
    dir.write("in.jsonl", text).eddy("run job.toml").ok();
    assert_eq!(dir.read("out.jsonl"), text);
}

#[test]
fn csv_output_holds_no_formulas() {
    let dir = copying("in.jsonl", "", "out.csv");
    dir.write("in.jsonl", "{\"name\":\"=1+1\",\"n\":-2}\n{\"n\":3,\"name\":\"a,\\\"b\"}\n").eddy("run job.toml").ok();
    assert_eq!(dir.read("out.csv"), "name,n\n'=1+1,-2\n\"a,\"\"b\",3\n");
}

#[test]
fn directories_and_patterns_are_read_in_order() {
    for (path, expected) in [("data [1]", "1\n2\n{\"n\":\"3\"}\n"), ("data [1]/**/*.jsonl*", "1\n2\n")] {
        let dir = copying(path, "", "out.jsonl");
        dir.write("data [1]/b/b.jsonl.gz", gzip("2")).write("data [1]/a.jsonl", "1").write("data [1]/c.csv", "n\n3\n");
        dir.write("data [1]/README.md", "notes").write("data [1]/.a.jsonl", "0").write("data [1]/empty.jsonl", "");
        dir.eddy("run job.toml").ok();
        assert_eq!(dir.read("out.jsonl"), expected, "{path}");
    }
}

#[test]
fn missing_input_is_named_before_anything_is_written() {
    for (path, message) in [("in.jsonl", "there is no file"), ("logs/*.log", "no file matches")] {
        let dir = copying(path, "", "out.jsonl");
        assert_ne!(dir.eddy("run job.toml").run().says(message).says(path).code, Some(0));
        assert!(!dir.path("out.jsonl").exists());
    }
}

#[test]
fn a_job_does_not_read_its_own_output() {
    for path in ["*.jsonl", "."] {
        copying(path, "", "out.jsonl").write("in.jsonl", "1\n").eddy("run job.toml").run().exits(2);
    }
}

#[test]
fn a_rerun_reads_only_what_is_new_unless_a_file_has_changed() {
    let dir = copying("in", "", "out.jsonl");
    let run = || {
        dir.eddy("run job.toml --report report.json").ok();
        dir.read("out.jsonl").replace('\n', " ")
    };
    dir.write("in/a.jsonl", "1\n2").write("in/b.jsonl.gz", gzip("3\n")).write("in/c.jsonl", utf16("4\n"));
    assert_eq!(run(), "1 2 3 4 ");
    assert_eq!(run(), "1 2 3 4 ");
    dir.append("in/a.jsonl", "\n5");
    dir.append("in/b.jsonl.gz", gzip("6\n"));
    dir.append("in/c.jsonl", &utf16("7\n")[2..]);
    dir.write("in/d.jsonl", "8\n");
    assert_eq!(run(), "1 2 3 4 5 6 7 8 ");
    let start_over = |changed_file: &str| {
        let output = dir.read("out.jsonl");
        dir.eddy("run job.toml").run().exits(2).says(&format!("{changed_file} has changed")).says("--fresh");
        assert_eq!(dir.read("out.jsonl"), output);
        dir.eddy("run job.toml --fresh").ok();
        run()
    };
    // The last line had no newline, and has now grown.
    dir.append("in/a.jsonl", "0\n");
    assert_eq!(start_over("a.jsonl"), "1 2 50 3 6 4 7 8 ");
    dir.write("in/d.jsonl", "9\n");
    assert_eq!(start_over("d.jsonl"), "1 2 50 3 6 4 7 9 ");
}

#[test]
fn kills_within_compressed_files_lose_and_repeat_nothing() {
    let dir = copying("in", "", "out.jsonl");
    let text = readings(150_000, 10, 2);
    let rows = json_lines(text[..text.len() / 3].rsplit_once('\n').unwrap().0);
    dir.write("in/a.jsonl.gz", gzip(&text)).write("in/b.json", serde_json::to_vec_pretty(&rows).unwrap());
    for lines in [20_000, 90_000, 160_000] {
        let mut running = dir.eddy("run job.toml --batch-size 50").spawn();
        running.until("more is written", |_| dir.count_lines("out.jsonl") >= lines);
        running.kill();
    }
    dir.eddy("run job.toml").ok();
    assert!(dir.json("out.jsonl") == [json_lines(&text), rows].concat());
}

#[test]
fn a_record_past_a_limit_is_one_error_and_reading_goes_on() {
    let dir = copying("in.jsonl.zst", "", "out.jsonl");
    let (long, deep) = ("x".repeat(40 << 20), "[".repeat(100_000));
    dir.write("in.jsonl.zst", zstd(format!("1\n\"{long}\"\n2\n{deep}\n3\n"))).eddy("run job.toml").ok();
    assert_eq!(dir.json("out.jsonl"), [json!(1), json!(2), json!(3)]);
    let errors: Vec<_> = dir.json("errors.jsonl").iter().map(|error| error["cause"].to_string()).collect();
    assert!(
        matches!(&errors[..], [long, deep] if long.contains("(16 MiB)") && deep.contains("128 deep")),
        "{errors:?}"
    );
}

#[test]
fn a_bomb_or_a_cut_archive_stops_the_job() {
    let dir = copying("in.log.zst", "", "out.txt");
    dir.write("in.log.zst", zstd(vec![b'x'; 1 << 20]).repeat(10_000));
    dir.eddy("run job.toml").run().exits(1).says("in.log.zst").says("`max_expansion`");

    let dir = copying("in.jsonl.gz", "", "out.jsonl");
    let text = readings(5000, 10, 3);
    let archive = gzip(&text);
    dir.write("in.jsonl.gz", &archive[..archive.len() / 2]).eddy("run job.toml").run().exits(1).says("cut short");
    dir.write("in.jsonl.gz", &archive).eddy("run job.toml").ok();
    assert!(dir.read("out.jsonl") == text);
}

#[test]
fn stdin_is_the_same_however_it_is_cut() {
    let dir = Dir::with_job(
        r#"
        sources.in = { type = "stdin", format = "csv" }
        sinks.out = { type = "stdout", inputs = ["in"], format = "jsonl" }
        "#,
    );
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("a;b\r\n1;2\r");
    running.until("the first row is out", |running| !running.stdout().is_empty());
    for byte in "\né;\"x\r\ny\"\r\n3;4".bytes() {
        running.send([byte]);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let rows = [json!({"a": "1", "b": "2"}), json!({"a": "é", "b": "x\r\ny"}), json!({"a": "3", "b": "4"})];
    assert_eq!(running.finish().ok().json(), rows);
}

#[test]
fn a_stop_hands_over_a_line_that_stdin_never_ends() {
    let dir = Dir::with_job("sources.in.type = 'stdin'\nsinks.out = { type = 'stdout', inputs = ['in'] }");
    let mut running = dir.eddy("run job.toml").spawn();
    running.send("1\n2");
    running.until("the first row is out", |running| !running.stdout().is_empty());
    assert_eq!(running.stop().ok().stdout, "1\n2\n");
}
