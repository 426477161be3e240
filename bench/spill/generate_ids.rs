//! Prints records in which nine ids in ten are new, and the tenth repeats any earlier id. The argument is their number.

use std::io::{BufWriter, Result, Write};

fn main() -> Result<()> {
    let record_count: u64 = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("a record count");
    let mut output = BufWriter::with_capacity(1 << 20, std::io::stdout().lock());
    for seq in 0..record_count {
        let distinct_count = seq - seq / 10;
        let number = match seq % 10 {
            9 => (seq.wrapping_mul(seq).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % distinct_count,
            _ => distinct_count,
        };
        // An odd multiplier permutes the 48-bit integers.
        writeln!(output, r#"{{"id":"u-{:012x}","seq":{seq}}}"#, number.wrapping_mul(0x9e37_79b9_7f4b) % (1 << 48))?;
    }
    output.flush()
}
