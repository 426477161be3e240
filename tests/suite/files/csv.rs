//! CSV dialects, lines that are not data, formula escaping, and paths that name another format.

use serde_json::{Value, json};

use super::copying;
use crate::buffers::numbered::{EVERYTHING, job, typed_job};
use crate::harness::{Dir, Ran};

fn read_csv(content: &str, settings: &str) -> Ran {
    let job = format!(
        "sinks.out = {{ type = 'stdout', inputs = ['in'] }}\n[sources.in]\ntype = 'file'\npath = 'in.csv'\n{settings}"
    );
    Dir::with_job(&job).write("in.csv", content).eddy("run job.toml").run()
}

#[track_caller]
fn assert_rows(content: &str, settings: &str, expected: Value) {
    assert_eq!(Value::from(read_csv(content, settings).ok().json()), expected, "{content:?} with {settings}");
}

/// By default `content` is an error that names the setting in `settings`, with which it gives `expected`.
#[track_caller]
fn assert_needs_setting(content: &str, settings: &str, expected: Value) {
    let name = settings.split(' ').next().unwrap();
    read_csv(content, "").exits(1).says(&format!("`{name}"));
    assert_rows(content, settings, expected);
}

#[test]
fn stray_quotes_are_errors_that_name_quote() {
    let expected = json!([{"a": "\"red", "b": "1"}, {"a": "hat", "b": "2"}, {"a": "27\"", "b": "7"}]);
    for separator in ["\t", ",", ";"] {
        let content = "a,b\n\"red,1\nhat,2\n27\",7\n".replace(',', separator);
        assert_needs_setting(&content, "quote = ''", expected.clone());
    }
    assert_needs_setting("a\tb\n\"Hi\" she said\t1\n", "quote = ''", json!([{"a": "\"Hi\" she said", "b": "1"}]));
    assert_needs_setting("a\tb\n\"x\t1\ny\t2\n", "quote = ''", json!([{"a": "\"x", "b": "1"}, {"a": "y", "b": "2"}]));
    assert_needs_setting("a,b\n1,\"x\n2,y\"\n", "quote = '\"'", json!([{"a": "1", "b": "x\n2,y"}]));
    assert_rows("a,b\n1,\"Main St\nSalem, OR\"\n", "", json!([{"a": "1", "b": "Main St\nSalem, OR"}]));
    assert_rows("a,b,,\n1,\"x\ny\",,\n", "", json!([{"a": "1", "b": "x\ny"}]));
    assert_rows("a,b\n'x,''y',\"\n", "quote = \"'\"", json!([{"a": "x,'y", "b": "\""}]));
}

#[test]
fn backslash_escapes_are_errors_that_name_escape() {
    for (cell, text) in [(r#""a \"big\" box""#, r#"a "big" box"#), (r#""5\"""#, "5\""), (r"a\,b\\ C:\d", r"a,b\ C:\d")]
    {
        assert_needs_setting(&format!("id,text\n1,{cell}\n"), r"escape = '\'", json!([{"id": "1", "text": text}]));
    }
}

#[test]
fn ambiguous_header_is_an_error_that_names_header_line() {
    let expected =
        json!([{"country": "Norway", "2023": "5", "2024": "6"}, {"country": "Chile", "2023": "19", "2024": "20"}]);
    let table = "country,2023,2024\nNorway,5,6\nChile,19,20\n";
    assert_rows(table, "", expected.clone());
    for title in ["Population by year", "Population,,", "Population, by year", "Population,2024,"] {
        assert_needs_setting(&format!("{title}\n{table}"), "header_line = 2", expected.clone());
    }
    let expected = json!([{"id": "1", "n": "5"}, {"id": "2", "n": "6"}]);
    assert_needs_setting("Report,May\nid,n\n1,5\n2,6\n", "header_line = 2", expected.clone());
    assert_needs_setting("id,n\n,kg\n1,5\n2,6\n", "header_line = 2\ncolumns = ['id', 'n']", expected.clone());
    assert_needs_setting("id,n,x\n,kg,\n1,5,\n2,6,\n", "header_line = 2\ncolumns = ['id', 'n']", expected.clone());
    assert_needs_setting("1,5\n2,6\n", "columns = ['id', 'n']", expected);
    assert_needs_setting(
        "name\nLee, Ann\nRoy, Bo\n",
        "header_line = 1",
        json!([{"name": "Lee, Ann"}, {"name": "Roy, Bo"}]),
    );
    assert_rows("price\n1,5\n2,5\n", "", json!([{"price": "1,5"}, {"price": "2,5"}]));
    assert_rows(
        "id,n\nx,NA\ny,1\nz,2\n",
        "",
        json!([{"id": "x", "n": "NA"}, {"id": "y", "n": "1"}, {"id": "z", "n": "2"}]),
    );
}

#[test]
fn non_data_rows_are_errors_that_name_their_setting() {
    let expected = json!([{"id": "a", "n": "1"}, {"id": "b", "n": "2"}]);
    for line in ["Total,3", "\"TOTAL:\",\"$1,003\"", "id,n", "\u{feff}\"id\",n", "# checked, twice", "Source: census,"]
    {
        assert_needs_setting(&format!("id,n\na,1\nb,2\n{line}\n"), "non_data_rows = 'skip'", expected.clone());
    }
    assert_needs_setting("id,n\na,1\n#a\nb,2\n#\n", "comment = '#'", expected.clone());
    assert_rows("#x,y\nid,n\na,1\n#a,\"b\nb,2\n", "comment = '#'", expected);
    assert_rows("id,n\nTotal,3\n", "non_data_rows = 'keep'", json!([{"id": "Total", "n": "3"}]));
    assert_rows("id,n\ntotal,3\n#1,4\n", "", json!([{"id": "total", "n": "3"}, {"id": "#1", "n": "4"}]));
}

#[test]
fn unnamed_columns_keep_their_data() {
    assert_rows("id,name,\n1,a,x\n", "", json!([{"id": "1", "name": "a", "column_3": "x"}]));
    assert_rows("id,\n1,x\n", "", json!([{"id": "1", "column_2": "x"}]));
    let expected = json!([{"a": "p", "b": "q", "column_3": "r"}, {"a": "s", "b": "t", "column_3": "u"}]);
    assert_rows("a,b,\np,q,r\ns,t,u\n", "", expected);
    let rows = read_csv(&format!("a,b,,\n{}1,2\n3,4,,note\n", "1,2,,\n".repeat(30)), "").ok().json();
    assert_eq!(rows[..31], vec![json!({"a": "1", "b": "2"}); 31]);
    assert_eq!(rows[31..], [json!({"a": "3", "b": "4", "column_4": "note"})]);
}

#[test]
fn null_values_become_null() {
    let expected = json!([{"a": null, "b": null, "c": "NAN"}]);
    assert_rows("a,b,c\nNA,\\N,NAN\n", r"null_values = ['NA', '\N']", expected);
}

#[test]
fn written_csv_reads_back_unchanged() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut create_cell = || -> String {
        (0..random.usize(..4)).map(|_| random.choice(b"'=+-@# \t\"1a").map(|&byte| char::from(byte)).unwrap()).collect()
    };
    let mut rows = vec![json!({"@timestamp": "-", "phone": "+33 6"}), json!({"@timestamp": "=1+1", "phone": "'=1"})];
    rows.extend((0..1000).map(|_| json!({"@timestamp": create_cell(), "phone": create_cell()})));
    let input: String = rows.iter().map(|row| format!("{row}\n")).collect();
    for (is_escaped, start) in
        [(true, "'@timestamp,phone\n'-,'+33 6\n'=1+1,''=1\n"), (false, "@timestamp,phone\n-,+33 6\n=1+1,'=1\n")]
    {
        let dir = copying("in.jsonl", "", "out.csv");
        dir.write("in.jsonl", &input).eddy(&format!("run job.toml --set sinks.out.escape_formulas={is_escaped}")).ok();
        let output = dir.read("out.csv");
        assert!(output.starts_with(start), "{output:.60}");
        assert_rows(&output, &format!("escape_formulas = {is_escaped}"), rows.clone().into());
    }
}

#[test]
fn appended_rows_match_an_escaped_header() {
    let dir = copying("in.jsonl", "", "out.csv");
    dir.write("in.jsonl", "{\"@t\":2}\n").write("out.csv", "'@t\n1\n");
    dir.eddy("run job.toml --set sinks.out.if_exists=append").ok();
    assert_eq!(dir.read("out.csv"), "'@t\n1\n2\n");
}

#[test]
fn tsv_format_writes_tabs() {
    let dir = copying("in.jsonl", "", "out.dat");
    dir.write("in.jsonl", "{\"a\":1,\"b\":2}\n").eddy("run job.toml --set sinks.out.format=tsv").ok();
    assert_eq!(dir.read("out.dat"), "a\tb\n1\t2\n");
}

#[test]
fn check_rejects_paths_that_name_an_unsupported_format_or_a_url() {
    for (source_path, sink_path, message) in [
        ("in.jsonl", "out.orc", "ORC"),
        ("in.jsonl", "out.jsonl.bz2", "bzip2"),
        ("in.jsonl", "out.xml", "`format`"),
        ("in.jsonl", "ftp://localhost/out.jsonl", "`ftp://`"),
        ("https://localhost/in.csv", "out.jsonl", "`https://`"),
        ("data/*.avro", "out.jsonl", "Avro"),
        ("in.tar.gz", "out.jsonl", "archive"),
    ] {
        copying(source_path, "", sink_path)
            .write("in.jsonl", "1\n")
            .eddy("check job.toml")
            .run()
            .exits(2)
            .says(message);
    }
}

#[test]
fn unsupported_files_are_not_read_or_skipped_silently() {
    let dir = copying("in.log", "", "out.txt");
    dir.write("in.log", b"\xfd7zXZ\0\0\x04\n").eddy("run job.toml").run().exits(1).says("compressed with xz");
    let dir = copying("in", "", "out.jsonl");
    dir.write("in/a.jsonl", "1\n").write("in/b.jsonl.bz2", "").eddy("run job.toml").ok().says("b.jsonl.bz2");
}

#[test]
fn rows_of_every_length_split_at_each_separator() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut content, mut expected) = ("a,b,c\n".to_owned(), Vec::new());
    for _ in 0..2000 {
        let max_length = random.usize(..25);
        let [a, b, c]: [String; 3] = std::array::from_fn(|_| {
            (0..random.usize(..=max_length))
                .map(|_| random.choice("xxxxxxxxxxxxxxxxxxxxxxxx1é".chars().collect::<Vec<_>>()).unwrap())
                .collect()
        });
        let quote = if random.u8(..10) == 0 { "\"" } else { "" };
        content += &format!("x{a},{b},{quote}{c}{quote}\n");
        expected.push(json!({ "a": format!("x{a}"), "b": b, "c": c }));
    }
    assert_rows(&content, "header_line = 1", expected.into());
}

#[test]
fn typed_rows_are_written_as_their_json_would_be() {
    let texts = ["", "# note", "=1+1", "-2", "a,b;c", "say \"hi\"\n", "é|"];
    // The plugin would add this field, which has a default.
    let complete_record = EVERYTHING.replace(r#""red"}"#, r#""red","type":"plain"}"#);
    let create_record = |text: &str| {
        let mut record: Value = complete_record.parse().unwrap();
        (record["text"], record["any"], record["maybe"]) = (json!(text), json!(text), json!(text));
        format!("{record}\n")
    };
    let input = texts.map(create_record).concat() + &complete_record;
    for path in ["out.csv", "out.tsv"] {
        let sink = format!("type = 'file'\npath = '{path}'");
        let [typed, untyped] = [typed_job("echo", &sink), job(&sink)].map(|dir| {
            dir.write("in.jsonl", &input).eddy("run job.toml").ok();
            dir.read(path)
        });
        assert_eq!(typed, untyped);
        assert!(typed.contains("'=1+1"), "{typed}");
    }
}
