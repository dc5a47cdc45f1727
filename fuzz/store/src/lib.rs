//! The fuzz targets. Each panics on a finding.
//!
//! A target that reads files takes one of two kinds of input, by its first byte. An even byte is followed by accidents
//! that befall valid files, and then no damaged data may be served. An odd byte is followed by the files themselves,
//! whose checksums are repaired so that the parsers behind them are reached. Whatever is accepted then must hold
//! together.

mod checks;
mod cluster;
pub mod directory;
pub mod etcd_snapshot;
mod input;
#[path = "../../../engine/tests/engine/model/mod.rs"]
#[allow(dead_code, reason = "the engine's tests use the rest")]
mod model;
pub mod peers;
mod repair;
pub mod snapshot;
mod store;
pub mod write_path;

use std::path::Path;

/// `run` says whether an input was accepted. Every seed must be, or the campaign would test only the first refusal.
/// The seeds are saved in the directory that `KEELSON_FUZZ_CORPUS` names.
pub fn sow(seeds: Vec<Vec<u8>>, run: impl Fn(&[u8]) -> bool) {
    let Some(corpus) = std::env::var_os("KEELSON_FUZZ_CORPUS") else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
        assert!(run(seed), "seed {number} is refused");
    }
}
