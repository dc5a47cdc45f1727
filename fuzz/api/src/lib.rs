//! The fuzz targets for what the API server reads from a client. Each target panics on a finding.
//!
//! A target is a module with two functions: `seeds` gives valid inputs, and `run` says whether an input was accepted.
//! The input of a target that reads objects is one JSON or YAML list of them. [`mutation`] changes such a list field by
//! field, so that most inputs get past the parser.

pub mod apply;
pub mod cel;
mod crd;
pub mod definitions;
pub mod mutation;
pub mod objects;
pub mod patches;
pub mod protobuf;
pub mod queries;
mod samples;
mod write;

use std::path::Path;

/// Saves the seeds in the directory that `KEELSON_FUZZ_CORPUS` names, if it is set. Every seed must be accepted, since
/// a campaign that starts from refused inputs would test little but the first check.
pub fn save_seeds(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> bool) {
    let Some(corpus) = std::env::var_os("KEELSON_FUZZ_CORPUS") else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
        assert!(run(seed), "seed {number} is refused");
    }
}

/// Defines the libFuzzer entry points for the target in the module `$name`.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::save_seeds($crate::$name::seeds(), $crate::$name::run), |bytes: &[u8]| {
            $crate::$name::run(bytes);
        });
        libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutation::mutate(bytes, size, max_size, seed)
        });
    };
}
