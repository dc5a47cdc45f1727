//! Fuzzes the reading and installing of Keelson's snapshot stream.

#![no_main]

use keelson_fuzz_store::snapshot;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz_store::write_seeds(snapshot::seeds(), snapshot::run), |bytes: &[u8]| {
    snapshot::run(bytes);
});
