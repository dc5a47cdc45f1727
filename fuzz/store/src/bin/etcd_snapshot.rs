//! Fuzzes the reader of etcd's snapshot file.

#![no_main]

use keelson_fuzz_store::{etcd_snapshot, write_seeds};

libfuzzer_sys::fuzz_target!(
    init: write_seeds(etcd_snapshot::seeds(), etcd_snapshot::run),
    |bytes: &[u8]| {
        etcd_snapshot::run(bytes);
    }
);
