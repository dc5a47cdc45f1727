//! Fuzzes a start on changed manifests, index files and value segments.

#![no_main]

use keelson_fuzz_store::directory::Part;
use keelson_fuzz_store::write_seeds;

libfuzzer_sys::fuzz_target!(
    init: write_seeds(Part::Checkpoint.seeds(), |bytes| Part::Checkpoint.run(bytes)),
    |bytes: &[u8]| {
        Part::Checkpoint.run(bytes);
    }
);
