//! Fuzzes a start on changed log segments.

#![no_main]

use keelson_fuzz_store::directory::Part;
use keelson_fuzz_store::write_seeds;

libfuzzer_sys::fuzz_target!(
    init: write_seeds(Part::Log.seeds(), |bytes| Part::Log.run(bytes)),
    |bytes: &[u8]| {
        Part::Log.run(bytes);
    }
);
