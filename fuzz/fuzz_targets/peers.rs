#![no_main]

use keelson_fuzz::peers;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz::sow(peers::seeds(), peers::run), |bytes: &[u8]| {
    peers::run(bytes);
});
