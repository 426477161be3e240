#![no_main]

#[path = "../checks/registry.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("registry", checks::seeds()), |data: &[u8]| { checks::check(data); });
