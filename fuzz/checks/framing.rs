//! Any bytes as a file: its records do not depend on how it is read, nor on where reading stopped and resumed.

use std::io::Read;
use std::sync::Arc;

use eddy_host::config::Size;
use eddy_host::connectors::framing::Framer;
use eddy_host::connectors::framing::position::StreamPosition;
use eddy_host::connectors::framing::settings::ReadSettings;
use eddy_host::formats::Format;
use eddy_host::formats::registry::StreamFormat;
use eddy_host::record::SourceSplit;

/// A seed's first byte picks the format, the limit and the CSV dialect, and its second the size of the reads.
pub fn seeds() -> Vec<Vec<u8>> {
    let texts: [&[u8]; 8] = [
        b"\x21\x01# a \"note\na,b\n\"x\\\"\ny\",1\\,2\n#\n3,\\\n4\n",
        b"\x31\x02a,b,\nx,1,\na,b,\ny,2,z\nTotal,3,\n",
        b"\x00\x02\xef\xbb\xbf{\"a\":1}\r\n\n[2]\n3",
        b"\x04\x03[\n {\"a\": \"]\\\"\",\n  \"b\": [1, 2, 3, 4, 5]},\n 2, \"x\"\n]\n",
        b"\x01\x01Title, May\n\nid;v\r\n\"a\n\"\"b\";1,5\r\n;\r\nc;2",
        b"\x05\x05a,b\n1,\"a long cell, over\ntwo lines\"\n2,3\n",
        b"\x06\x00one\r\n\na line that is too long\r\nlast",
        b"\x01\x02\xff\xfea\0\t\0b\0\n\x001\0\t\0=\xd8\x00\xde\n\0",
    ];
    texts.map(<[u8]>::to_vec).into()
}

#[derive(Debug, PartialEq)]
struct Row {
    format: Format,
    line: u64,
    value: Vec<u8>,
    is_fault: bool,
    position: StreamPosition,
}

struct ShortReader<'a>(&'a [u8], usize);

impl Read for ShortReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(buffer)
    }
}

fn drain(mut framer: Framer, mut input: ShortReader) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    let mut more = true;
    while more {
        more = framer.fill(&mut input).unwrap();
        if let Some((raw_batch, positions)) = framer.take_batch(!more).ok()? {
            rows.extend(raw_batch.rows.iter().enumerate().map(|(row, frame)| Row {
                format: raw_batch.format.clone(),
                line: frame.number,
                value: raw_batch.value(row).to_vec(),
                is_fault: raw_batch.faults.iter().any(|fault| fault.0 as usize == row),
                position: positions.get_position_after(&raw_batch, row),
            }));
        }
    }
    Some(rows)
}

/// True if it holds a record.
pub fn check(data: &[u8]) -> bool {
    let [choice, size, text @ ..] = data else { return false };
    let framer = || {
        let stream = Arc::new(SourceSplit { source: "in".into(), name: "input".into(), unit: "line".into() });
        let max_record_bytes = Size(if choice & 4 == 0 { 1 << 20 } else { 16 });
        let format = StreamFormat::from_name(["jsonl", "csv", "text", "csv"][usize::from(choice & 3)]).unwrap();
        let dialect =
            ["", "quote = ''", "escape = '\\'\ncomment = '#'", "non_data_rows = 'skip'"][usize::from(choice >> 4 & 3)];
        let settings = ReadSettings { max_record_bytes, ..toml::from_str(dialect).unwrap() };
        let framer = Framer::new(stream, &settings, format);
        if choice & 8 == 0 { framer.with_lookahead() } else { framer }
    };
    let create_reader = || ShortReader(text, usize::from(*size) + 1 + text.len() / 64);
    let all_rows = drain(framer(), ShortReader(text, usize::MAX));
    assert_eq!(drain(framer(), create_reader()), all_rows);
    let Some((row, rest)) = all_rows.as_ref().and_then(|rows| rows[rows.len() / 2..].split_first()) else {
        return false;
    };
    let (mut resumed, mut input) = (framer(), create_reader());
    assert!(resumed.skip_to(&row.position, &mut input).unwrap(), "a file continues itself");
    assert_eq!(drain(resumed, input).as_deref(), Some(rest));
    true
}
