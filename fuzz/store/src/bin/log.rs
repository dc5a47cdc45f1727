#![no_main]

use keelson_fuzz_store::directory::Part;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz_store::sow(Part::Log.seeds(), |bytes| Part::Log.run(bytes)), |bytes: &[u8]| {
    Part::Log.run(bytes);
});
