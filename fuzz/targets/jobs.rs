#![no_main]

#[path = "../checks/jobs.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("jobs", checks::seeds()), |data: &[u8]| { checks::check(data); });
