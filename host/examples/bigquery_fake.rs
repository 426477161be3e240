//! The tests' fake of BigQuery, for benchmarks. Its argument is the table's schema, as JSON. It prints its endpoint,
//! and then, for each line on stdin, how many rows the table has.

#[expect(dead_code, reason = "only tests inject faults")]
#[path = "../../tests/suite/bigquery/fake/mod.rs"]
mod fake;

fn main() -> anyhow::Result<()> {
    let fake = fake::Fake::start(&serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?);
    fake.only_count();
    println!("{}", fake.endpoint);
    std::io::stdin().lines().for_each(|_| println!("{}", fake.count()));
    Ok(())
}
