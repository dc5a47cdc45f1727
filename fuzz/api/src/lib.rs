//! The fuzz targets of the API server's parsers. Each panics on a finding.
//!
//! A target has `seeds`, and `run`, which says whether an input was accepted. Those that read objects take one JSON or
//! YAML list of them, and `mutation` changes such a list field by field, so that most inputs get past the parser.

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

/// Saves the seeds in the directory that `KEELSON_FUZZ_CORPUS` names. Each must be accepted, or the campaign would
/// test only the first refusal.
pub fn sow(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> bool) {
    let Some(corpus) = std::env::var_os("KEELSON_FUZZ_CORPUS") else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus is writable");
        assert!(run(seed), "seed {number} is refused");
    }
}

/// The body of a target's program.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::sow($crate::$name::seeds(), $crate::$name::run), |bytes: &[u8]| {
            $crate::$name::run(bytes);
        });
        libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
            $crate::mutation::mutate(bytes, size, most, seed)
        });
    };
}
