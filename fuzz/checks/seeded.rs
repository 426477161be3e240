//! The fuzz targets' checks, on a few thousand seeded changes to their seeds. The test suite includes this.

#[path = "checkpoints.rs"]
mod checkpoints;
#[path = "columns.rs"]
mod columns;
#[path = "expressions.rs"]
mod expressions;
#[path = "framing.rs"]
mod framing;
#[path = "jobs.rs"]
mod jobs;
#[path = "ports.rs"]
mod ports;
#[path = "registry.rs"]
mod registry;

use fastrand::Rng;

fn change(data: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=data.len());
    let end = data.len().min(at + random.usize(1..8));
    let replacement = match random.u8(..4) {
        0 => Vec::new(),
        1 => vec![random.u8(..)],
        2 => vec![*random.choice(b"\0\x01\xff\"\\,;\r\n[]{}-.09e").unwrap()],
        _ => data[random.usize(..=at)..end].iter().take(12).copied().collect(),
    };
    data.splice(at..if random.bool() { at } else { end }, replacement);
}

fn run(seeds: Vec<Vec<u8>>, check: fn(&[u8]) -> bool, rounds: u64) {
    assert!(seeds.iter().all(|seed| check(seed)), "each seed is valid");
    let accepts = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let mut data = random.choice(&seeds).unwrap().clone();
        (0..random.usize(1..4)).for_each(|_| change(&mut data, &mut random));
        std::panic::catch_unwind(|| check(&data)).unwrap_or_else(|_| panic!("seed {seed}: {}", data.escape_ascii()))
    };
    let accepted = (0..rounds).filter(accepts).count() as u64;
    assert!((rounds / 200..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

#[test]
fn checkpoints() {
    run(checkpoints::seeds(), checkpoints::check, 3000);
}

#[test]
fn columns() {
    run(columns::seeds(), columns::check, 3000);
}

#[test]
fn expressions() {
    run(expressions::seeds(), expressions::check, 2000);
}

#[test]
fn framing() {
    run(framing::seeds(), framing::check, 1000);
}

#[test]
fn jobs() {
    run(jobs::seeds(), jobs::check, 1000);
}

#[test]
fn ports() {
    run(ports::seeds(), ports::check, 5000);
}

#[test]
fn registry() {
    run(registry::seeds(), registry::check, 3000);
}
