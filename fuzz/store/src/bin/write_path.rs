//! Fuzzes the order of the engine's operations and faults, against a reference store.

#![no_main]

use keelson_fuzz_store::{write_path, write_seeds};

libfuzzer_sys::fuzz_target!(
    init: write_seeds(write_path::seeds(), write_path::run),
    |bytes: &[u8]| {
        write_path::run(bytes);
    }
);
