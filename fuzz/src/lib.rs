//! The targets, whose bodies the ordinary tests run too.

#[path = "../../crates/penstock-flow/tests/flow/targets.rs"]
pub mod targets;

/// Puts a target's seeds in the corpus that `cargo fuzz run` reads.
pub fn sow(wanted: &str) {
    let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(wanted);
    std::fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in targets::all().into_iter().filter(|it| it.0 == wanted).flat_map(|it| it.2).enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
