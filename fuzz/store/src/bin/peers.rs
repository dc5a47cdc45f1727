#![no_main]

use keelson_fuzz_store::peers;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz_store::sow(peers::seeds(), peers::run), |bytes: &[u8]| {
    peers::run(bytes);
});
