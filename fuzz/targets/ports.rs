#![no_main]

#[path = "../checks/ports.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("ports", checks::seeds()), |data: &[u8]| { checks::check(data); });
