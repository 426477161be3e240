//! What the fuzz targets share.

/// Puts a target's seeds in its corpus, before libFuzzer reads it.
pub fn write_seed_corpus(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
