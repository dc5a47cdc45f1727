//! The real file system, written both ways.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use keelson_engine::disk::{Directory, Disk, WriteMethod};
use keelson_engine::{DefragOutcome, Error, Options};
use keelson_raft::Index;

use crate::layout::{BATCH_HEADER_BYTES, FILE_HEADER_BYTES};
use crate::store::{Store, compact, delete, expect_error, options, put};

fn lock(path: &Path, write_method: WriteMethod) -> Arc<dyn Disk> {
    Arc::new(Directory::lock(path, write_method).unwrap())
}

/// Takes a store through writes, a compaction, a defragmentation, a crash, an install and a clean stop.
fn exercise_store(write_method: WriteMethod) {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path().join("new/data");
    let options = || Options { segment_bytes: 256 << 10, ..options() };
    let mut store = Store::create(lock(&path, write_method), options());
    // A run of small batches, which are written with zeros ahead, and then one larger than a segment.
    store.fill(60, 7, 100);
    store.write(put("large", vec![5; 3 << 20]));
    store.write(delete("k002", "k004"));
    let old_view = store.engine.view().clone();
    let old = store.expected.clone();
    store.write(compact());
    assert_eq!(store.defragment().unwrap(), Some(DefragOutcome::Finished));
    assert!(!path.join("log-0000000001").exists());
    old.check(&old_view);
    store.write(put("last", "not in any checkpoint"));
    let expected = store.expected.clone();
    drop((store, old_view));

    let mut store = Store::open_with(lock(&path, write_method), options()).unwrap();
    assert!(!store.torn);
    expected.check(store.engine.view());
    let staged = store.engine.stage().receive(&store.snapshot()[..]).unwrap();
    store.engine.install(staged, store.hard_state()).unwrap();
    store.close();
    expected.check(Store::open_with(lock(&path, write_method), options()).unwrap().engine.view());

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o700, 0o700));
    for entry in fs::read_dir(&path).unwrap() {
        assert_eq!(mode(&entry.unwrap().path()), 0o600);
    }
}

#[test]
fn with_pwrite() {
    exercise_store(WriteMethod::Pwrite);
}

#[test]
fn with_io_uring_where_the_kernel_allows_it() {
    match WriteMethod::detect() {
        WriteMethod::Uring => exercise_store(WriteMethod::Uring),
        WriteMethod::Pwrite => eprintln!("skipped: this kernel does not allow io_uring"),
    }
}

#[test]
fn a_second_lock_is_refused_by_name_until_the_first_is_gone() {
    let temporary = tempfile::tempdir().unwrap();
    let first = lock(temporary.path(), WriteMethod::Pwrite);
    let message = expect_error(Directory::lock(temporary.path(), WriteMethod::Pwrite)).to_string();
    assert_eq!(message, format!("the data directory {} is in use by another process", temporary.path().display()));
    drop(first);
    lock(temporary.path(), WriteMethod::Pwrite);
}

/// A segment is mapped at its full capacity, and touching the part past its file's end would kill the process.
#[test]
fn a_damaged_length_does_not_lead_past_the_end_of_a_mapped_file() {
    let temporary = tempfile::tempdir().unwrap();
    let options = Options { reserve_bytes: 0, ..Options::default() };
    let mut store = Store::create(lock(temporary.path(), WriteMethod::Pwrite), options);
    store.write(put("a", "1"));
    store.engine.request_defragmentation();
    store.write(put("a", "2"));
    let file = fs::OpenOptions::new().write(true).open(temporary.path().join("log-0000000001")).unwrap();
    // The first record's length follows its checksum.
    let record = (FILE_HEADER_BYTES + BATCH_HEADER_BYTES) as u64;
    file.write_all_at(&(8u32 << 20).to_le_bytes(), record + 4).unwrap();
    assert!(matches!(store.engine.log().entry(Index(1)), Err(Error::Damaged { offset, .. }) if offset == record));
}
