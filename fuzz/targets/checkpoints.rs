#![no_main]

#[path = "../checks/checkpoints.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("checkpoints", checks::seeds()), |data: &[u8]| { checks::check(data); });
