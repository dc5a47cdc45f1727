//! The store's fuzz targets. Each has a `run`, which panics on a finding and returns whether the input was accepted,
//! and `seeds`, which gives valid inputs to start from.
//!
//! A target that reads files takes two kinds of input (see `input`):
//!
//! - *Corruptions* of valid files, such as a faulty disk makes. No damaged data may then be served.
//! - A *forgery*: the files themselves, whose checksums are repaired so that the parsers behind them are reached.
//!   Whatever is accepted must then be consistent, and must not make the engine panic.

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
mod samples;
pub mod snapshot;
mod store;
pub mod write_path;

use std::path::Path;

/// Saves the seeds in the directory that `KEELSON_FUZZ_CORPUS` names, if it is set.
///
/// It also checks that `run` accepts every seed. Otherwise the campaign would test only the first refusal.
pub fn write_seeds(seeds: Vec<Vec<u8>>, run: impl Fn(&[u8]) -> bool) {
    let Some(corpus) = std::env::var_os("KEELSON_FUZZ_CORPUS") else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("the corpus is writable");
        assert!(run(seed), "seed {number} is refused");
    }
}
