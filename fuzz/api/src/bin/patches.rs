#![no_main]

keelson_fuzz_api::target!(patches);
