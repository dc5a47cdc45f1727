//! Fuzzes the messages that members take from their peers.

#![no_main]

use keelson_fuzz_store::{peers, write_seeds};

libfuzzer_sys::fuzz_target!(
    init: write_seeds(peers::seeds(), peers::run),
    |bytes: &[u8]| {
        peers::run(bytes);
    }
);
