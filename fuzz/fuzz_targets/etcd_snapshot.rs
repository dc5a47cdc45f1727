#![no_main]

use keelson_fuzz::etcd_snapshot;

libfuzzer_sys::fuzz_target!(init: keelson_fuzz::sow(etcd_snapshot::seeds(), etcd_snapshot::run), |bytes: &[u8]| {
    etcd_snapshot::run(bytes);
});
