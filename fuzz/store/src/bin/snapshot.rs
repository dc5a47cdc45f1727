//! Fuzzes the reading and installing of Keelson's snapshot stream.

#![no_main]

use keelson_fuzz_store::{snapshot, write_seeds};

libfuzzer_sys::fuzz_target!(
    init: write_seeds(snapshot::seeds(), snapshot::run),
    |bytes: &[u8]| {
        snapshot::run(bytes);
    }
);
