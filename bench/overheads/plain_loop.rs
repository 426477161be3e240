//! The feedback job as one plain loop, with no Wasm: the floor for Eddy's CPU time. Arguments: INPUT OUTPUT.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::Context;
use jiter::Jiter;

fn main() -> anyhow::Result<()> {
    let mut paths = std::env::args().skip(1);
    let mut input = BufReader::with_capacity(1 << 18, File::open(paths.next().context("no input")?)?);
    let mut output = BufWriter::with_capacity(1 << 18, File::create(paths.next().context("no output")?)?);
    let mut factors = foldhash::HashMap::<String, f64>::default();
    let (mut line, mut id) = (Vec::new(), String::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        let (seq, reading) = parse(&line, &mut id).map_err(|error| anyhow::anyhow!("{error}"))?;
        let factor = factors.get(&id).copied().unwrap_or(1.0);
        let value = reading * factor;
        if value > 100.0 || (value < 40.0 && factor < 1.0) {
            factors.insert(id.clone(), if value > 100.0 { factor * 0.9 } else { (factor * 1.1).min(1.0) });
        }
        output.write_all(b"{\"id\":")?;
        serde_json::to_writer(&mut output, &id)?;
        output.write_all(b",\"seq\":")?;
        output.write_all(itoa::Buffer::new().format(seq).as_bytes())?;
        for (name, number) in [(",\"value\":", value), (",\"factor\":", factor)] {
            output.write_all(name.as_bytes())?;
            output.write_all(zmij::Buffer::new().format(number).as_bytes())?;
        }
        output.write_all(b"}\n")?;
        line.clear();
    }
    Ok(output.into_inner()?.sync_data()?)
}

fn parse(line: &[u8], id: &mut String) -> Result<(i64, f64), jiter::JiterError> {
    let (mut json, mut seq, mut value) = (Jiter::new(line), 0, 0.0);
    let mut name = json.next_object()?;
    while let Some(field) = name {
        match field {
            "id" => json.next_str()?.clone_into(id),
            "seq" => {
                let jiter::NumberInt::Int(number) = json.next_int()?;
                seq = number;
            }
            "value" => value = json.next_float()?,
            _ => json.next_skip()?,
        }
        name = json.next_key()?;
    }
    json.finish().map(|()| (seq, value))
}
