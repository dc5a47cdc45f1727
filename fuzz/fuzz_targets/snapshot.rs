#![no_main]

use keelson_fuzz::snapshot;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz::sow(snapshot::seeds(), snapshot::run), |bytes: &[u8]| {
    snapshot::run(bytes);
});
