#![no_main]

#[path = "../checks/columns.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("columns", checks::seeds()), |data: &[u8]| { checks::check(data); });
