#![no_main]

use keelson_fuzz_store::snapshot;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz_store::sow(snapshot::seeds(), snapshot::run), |bytes: &[u8]| {
    snapshot::run(bytes);
});
