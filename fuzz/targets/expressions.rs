#![no_main]

#[path = "../checks/expressions.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("expressions", checks::seeds()), |data: &[u8]| { checks::check(data); });
