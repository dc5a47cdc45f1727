#![no_main]

use keelson_fuzz::directory::Part;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz::sow(Part::Checkpoint.seeds(), |bytes| Part::Checkpoint.run(bytes)), |bytes: &[u8]| {
    Part::Checkpoint.run(bytes);
});
