#![no_main]

#[path = "../checks/framing.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(init: eddy_fuzz::write_seed_corpus("framing", checks::seeds()), |data: &[u8]| { checks::check(data); });
