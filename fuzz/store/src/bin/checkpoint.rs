#![no_main]

use keelson_fuzz_store::directory::Part;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz_store::sow(Part::Checkpoint.seeds(), |bytes| Part::Checkpoint.run(bytes)), |bytes: &[u8]| {
    Part::Checkpoint.run(bytes);
});
