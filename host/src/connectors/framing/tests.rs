use fastrand::Rng;

use super::*;
use crate::config::Size;
use crate::formats::Converter;

#[derive(Clone)]
struct Case {
    format: StreamFormat,
    settings: ReadSettings,
    is_live: bool,
}

/// Returns a few bytes at each read.
struct ShortReader<'a>(&'a [u8], Rng, usize);

impl Read for ShortReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.1.usize(1..=self.2).min(buffer.len());
        self.0.read(&mut buffer[..count])
    }
}

fn case(format_name: &str) -> Case {
    Case { format: StreamFormat::from_name(format_name).unwrap(), settings: ReadSettings::default(), is_live: false }
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut ReadSettings)) -> Self {
        change(&mut self.settings);
        self
    }

    fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    fn framer(&self) -> Framer {
        let split = Arc::new(SourceSplit { source: "in".into(), name: "input".into(), unit: "line".into() });
        let framer = Framer::new(split, &self.settings, self.format);
        if self.is_live { framer } else { framer.with_lookahead() }
    }

    /// Checks the records, for any read sizes, and when resuming after each of them.
    #[track_caller]
    fn assert_records(&self, input: impl AsRef<[u8]>, expected: &[&str]) {
        let input = input.as_ref();
        let create_reader =
            |bytes, seed: u64| ShortReader(bytes, Rng::with_seed(seed), [usize::MAX, 1, 3, 20][seed as usize % 4]);
        let all_rows = drain(self.framer(), create_reader(input, 0));
        assert_eq!(all_rows.iter().map(|(row, _)| row).collect::<Vec<_>>(), expected);
        for seed in 1..8 {
            assert_eq!(drain(self.framer(), create_reader(input, seed)), all_rows, "seed {seed}");
        }
        for (index, (_, position)) in all_rows.iter().enumerate() {
            let (mut framer, mut rest) = (self.framer(), create_reader(input, index as u64));
            assert!(framer.skip_to(position, &mut rest).unwrap());
            assert_eq!(drain(framer, rest), all_rows[index + 1..], "read to row {index}");
            if !position.is_transcoded {
                let mut framer = self.framer();
                framer.seek_to(position);
                let rest = create_reader(&input[position.prefix.length as usize..], index as u64);
                assert_eq!(drain(framer, rest), all_rows[index + 1..], "jumped to row {index}");
            }
        }
    }
}

/// Each row as its line, then its value or its fault.
fn drain(mut framer: Framer, mut input: impl Read) -> Vec<(String, StreamPosition)> {
    let mut rows = Vec::new();
    let mut more = true;
    while more {
        more = framer.fill(&mut input).unwrap();
        let Some((raw_batch, positions)) = framer.take_batch(!more).unwrap() else { continue };
        let mut converter = Converter::new(
            &raw_batch.format,
            if raw_batch.format == Format::Text { &raw_batch.format } else { &Format::Json },
        );
        for (row, frame) in raw_batch.rows.iter().enumerate() {
            let mut value = Vec::new();
            if let Some((_, cause)) = raw_batch.faults.iter().find(|fault| fault.0 as usize == row) {
                value = [cause.as_bytes(), b": ", raw_batch.value(row)].concat();
            } else if let Err(error) = converter.convert(raw_batch.value(row), &mut value) {
                value = error.to_string().into();
            }
            rows.push((
                format!("{} {}", frame.number, String::from_utf8_lossy(&value)),
                positions.get_position_after(&raw_batch, row),
            ));
        }
        assert_eq!(positions.get_last_position(&raw_batch), rows.last().unwrap().1);
    }
    rows
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn line_endings_delimit_records() {
    case("jsonl").assert_records("\u{feff}{\"a\":\"é\"}\r\n\n  \r\n2\r3", &["1 {\"a\":\"é\"}", "4 2", "5 3"]);
    case("jsonl").assert_records("{\"cut\":\n{}\n", &["1 {\"cut\":", "2 {}"]);
    case("text").assert_records("a\r\n\n\r\n b\rc\nd", &["1 a", "2 ", "3 ", "4  b\rc", "5 d"]);
    case("text").assert_records("", &[]);
}

#[test]
fn json_arrays_and_documents_are_detected() {
    let pretty = "[\r\n  {\r\n    \"a\": \"] \\\" }\"\r\n  },\r\n  [1, 2], 3,\"x\"\r\n]\r\n";
    let elements = [r#"2 {"a": "] \" }"}"#, "5 [1, 2]", "5 3", "5 \"x\""];
    case("jsonl").assert_records(pretty, &elements);
    case("jsonl").live().assert_records(pretty, &elements);
    case("jsonl").assert_records("[1,2]\n", &["1 1", "1 2"]);
    case("jsonl").assert_records("[{},2]\n[3]", &["1 [{},2]", "2 [3]"]);
    case("jsonl").live().assert_records("[{},{}]\n", &["1 {}", "1 {}"]);
    case("jsonl").with(|s| s.format = Some(StreamFormat::JSON_LINES)).assert_records("[1,2]\n", &["1 [1,2]"]);
    case("jsonl").assert_records("{\n \"a\": 1\n}\n{\n}", &["1 {\"a\": 1}", "4 {}"]);
    case("jsonl").assert_records("{ \"a\": 1,\n  \"b\": 2 }", &["1 { \"a\": 1,\"b\": 2 }"]);
    case("jsonl").assert_records("[]", &[]);
    case("jsonl")
        .assert_records("[1,\n2,", &["1 1", "2 2", "2 the array is never closed, so the input may be cut short: "]);
}

#[test]
fn an_overlong_record_is_one_fault() {
    let fault = |line, start| format!("{line} the record is longer than `max_record_bytes` (8 B): {start}");
    let small = |format| case(format).with(|s| s.max_record_bytes = Size(8));
    let long = "x".repeat(40);
    let lines = format!("12345678\r\n123456789\r\n{long}\r\n1\r\n{long}");
    let expected = ["1 12345678", &fault(2, "12345678"), &fault(3, "xxxxxxxx"), "4 1", &fault(5, "xxxxxxxx")];
    small("text").assert_records(&lines, &expected);
    small("jsonl").assert_records(&lines, &expected);
    small("jsonl").assert_records(format!("[\n[\"{long}\",\n1],2]"), &[&fault(2, "[\"xxxxxx"), "3 2"]);
    let rows = format!("a,b\n1,2\n3,\"{long}\n\"\"\n\"\n4,5");
    small("csv")
        .live()
        .assert_records(rows, &[r#"2 {"a":"1","b":"2"}"#, &fault(3, "3,\"xxxxx"), r#"6 {"a":"4","b":"5"}"#]);
}

#[test]
fn spreadsheet_csv_dialects_are_detected() {
    let rows = |first: u64, second: u64| {
        [format!(r#"{first} {{"id":"é","v":"1,5"}}"#), format!(r#"{second} {{"id":"a\"b","v":"x\ny"}}"#)]
    };
    for (input, first, second) in [
        ("id,v\né,\"1,5\"\na\"b,\"x\ny\"\n".as_bytes().to_vec(), 2, 3),
        ("\u{feff}\"id\"; v \r\né;1,5\r\n;\r\n\r\n\"a\"\"b\";\"x\ny\"".into(), 2, 5),
        (utf16("\u{feff}id\tv\r\né\t1,5\r\na\"b\t\"x\ny\"\r\n"), 2, 3),
        ("sep=|\nid|v\né|1,5\na\"b|\"x\ny\"\n".into(), 3, 4),
        ("Report;\n;\nid;v\ré;1,5\ra\"b;\"x\ny\"\r".into(), 4, 5),
        ("Report, May\n\nid;v;;\né;1,5;;\na\"b;\"x\ny\";;\n".into(), 4, 5),
    ] {
        let [first, second] = rows(first, second);
        case("csv").assert_records(&input, &[&first, &second]);
        case("csv").live().assert_records(&input, &[&first, &second]);
    }
    case("csv").assert_records("Report, May\nBy Ann, Sales\na,b,c\n1,2,3\n", &[r#"4 {"a":"1","b":"2","c":"3"}"#]);
    case("csv").assert_records(",a,a\n1,2,3\n", &[r#"2 {"column_1":"1","a":"2","a_3":"3"}"#]);
    case("csv").assert_records("name\nAnn\n", &[r#"2 {"name":"Ann"}"#]);
    case("csv").assert_records("a,b\n", &[]);
}

#[test]
fn ragged_rows_are_not_detected_as_the_header() {
    let ragged = "the row has 3 cells, but the header has 2";
    case("csv").assert_records("a,b\n1,2,3\n4,5,6\n", &[&format!("2 {ragged}"), &format!("3 {ragged}")]);
    case("csv").assert_records(
        "a,b\nx,y,z\np,q\nr,s\n",
        &[&format!("2 {ragged}"), r#"3 {"a":"p","b":"q"}"#, r#"4 {"a":"r","b":"s"}"#],
    );
}

#[test]
fn settings_override_detection() {
    let columns = |s: &mut ReadSettings| s.columns = Some(vec!["a".into(), "b".into()]);
    case("csv").with(columns).assert_records("1;2\n", &[r#"1 {"a":"1","b":"2"}"#]);
    case("csv")
        .with(columns)
        .with(|s| s.header_line = Some(1))
        .assert_records("x;y\n1;2\n", &[r#"2 {"a":"1","b":"2"}"#]);
    case("csv").with(|s| s.header_line = Some(2)).assert_records("By,Ann\na,b\n1,2\n", &[r#"3 {"a":"1","b":"2"}"#]);
    case("text").with(|s| s.encoding = Some(encoding_rs::WINDOWS_1252)).assert_records(b"caf\xe9\n", &["1 café"]);
    case("text").with(|s| s.encoding = Some(encoding_rs::UTF_16LE)).assert_records(utf16("😀\nb"), &["1 😀", "2 b"]);
    for input in [b"caf\xe9,b\n1,2\n".to_vec(), utf16("a,b\n1,2\n")] {
        let error = case("csv").live().framer().push(input).unwrap_err();
        assert!(format!("{error:#}").contains("`encoding`"), "{error:#}");
    }
}

#[test]
fn a_live_record_does_not_wait_for_the_next() {
    for (format, input) in [
        ("jsonl", "{}\n"),
        ("jsonl", "[1]\n"),
        ("text", "\n"),
        ("csv", "a,b\n1,\n"),
        ("csv", "a\n1\n"),
        ("csv", "a;b\r1;2\r"),
    ] {
        let mut framer = case(format).live().framer();
        assert_eq!(framer.push(input.into()).unwrap().map(|raw_batch| raw_batch.rows.len()), Some(1), "{input:?}");
        assert!(!framer.has_partial());
    }
}

#[test]
fn a_long_first_record_does_not_wait_either() {
    let mut framer = case("csv").live().framer();
    for buffer in ["a,b\n1,".to_owned(), "x".repeat(1 << 20)] {
        assert!(framer.push(buffer.into()).unwrap().is_none());
    }
    assert_eq!(framer.push("\n".into()).unwrap().map(|raw_batch| raw_batch.rows.len()), Some(1));
}

#[test]
fn position_distinguishes_appended_from_modified_input() {
    let (_, position) = drain(case("text").framer(), &b"one\ntwo"[..]).pop().unwrap();
    for (input, continues) in
        [("one\ntwo", true), ("one\ntwo\r\n3", true), ("one\ntwofold", false), ("One\ntwo", false), ("one\n", false)]
    {
        assert_eq!(case("text").framer().skip_to(&position, &mut input.as_bytes()).unwrap(), continues, "{input:?}");
    }
}

#[test]
fn position_after_a_truncated_record_is_invalid_once_it_grows() {
    for (format, start, rest) in
        [("jsonl", "[\n1,\n", "2]"), ("jsonl", "{\n\"a\":1", "\n}"), ("csv", "a,b\n1,\"x", "\ny\"")]
    {
        let (_, position) = drain(case(format).framer(), start.as_bytes()).pop().unwrap();
        assert!(case(format).framer().skip_to(&position, &mut start.as_bytes()).unwrap(), "{start:?}");
        assert!(
            !case(format).framer().skip_to(&position, &mut [start, rest].concat().as_bytes()).unwrap(),
            "{start:?}"
        );
    }
}

#[test]
fn oversized_header_is_rejected() {
    for (header, cause) in [("a,".repeat(200_000), "16384 columns"), ("\n".repeat(300_000), "no header within")] {
        let mut framer = case("csv").with(|s| s.max_record_bytes = Size(8)).framer();
        assert!(format!("{:#}", framer.push(header.into()).unwrap_err()).contains(cause));
    }
}
