//! etcd's snapshot file, which a restore reads. A piece of a forgery is one page of the bbolt database.

use std::collections::BTreeMap;
use std::fs;
use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use keelson_api::{auth, mvcc, pb};
use keelson_etcdfile::{self as etcdfile, Auth, Error, HashCheck, Lease, Reader, State, Writer};

use crate::input::{self, Change};

const PAGE_BYTES: usize = 4096;
const MAX_PAGES: usize = 64;
/// The file begins with two meta pages. In each, a 64-bit FNV-1a checksum follows the fields that it covers.
const META_PAGES: usize = 2;
const META_FIELDS: Range<usize> = 16..72;
const META_CHECKSUM: Range<usize> = 72..80;

/// One file whose buckets are all inline, and one with a branch page and overflow pages.
static SAMPLES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| [sample_file(3), sample_file(17_000)]);

/// Valid inputs to start from. A page comes without the zeros at its end, which would soak up most mutations.
pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(SAMPLES.iter().map(|file| {
        let database = &file[..file.len() - SHA256_OUTPUT_LEN];
        database.chunks(PAGE_BYTES).map(without_trailing_zeros).collect()
    }))
}

/// Returns whether the file is accepted.
pub fn run(bytes: &[u8]) -> bool {
    let (sample, change) = input::parse(bytes, &*SAMPLES);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("snapshot");
    let hash_check = match change {
        Change::Corruptions(corruptions) => {
            let file = input::corrupt_one_file(sample, &corruptions);
            fs::write(&path, &file).unwrap();
            assert_eq!(Reader::open(&path, HashCheck::Required).is_ok(), file == *sample, "damage goes unnoticed");
            // Without the hash, the damage reaches the parser.
            HashCheck::Skip
        }
        Change::Forgery(pages) => {
            fs::write(&path, forge_file(pages)).unwrap();
            HashCheck::Required
        }
    };

    match Reader::open(&path, hash_check) {
        Ok(reader) => {
            assert_consistent(&reader, &directory.path().join("copy"));
            true
        }
        Err(error) => {
            assert!(!matches!(error, Error::Io(_)), "damage is reported as a fault of the disk: {error}");
            false
        }
    }
}

/// Pads each page, and adds the checksums of the meta pages and of the whole file.
fn forge_file(pages: Vec<Vec<u8>>) -> Vec<u8> {
    let mut file = Vec::new();
    for (number, mut page) in pages.into_iter().take(MAX_PAGES).enumerate() {
        page.resize(PAGE_BYTES, 0);
        if number < META_PAGES {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(&page[META_FIELDS]);
            page[META_CHECKSUM].copy_from_slice(&hasher.finish().to_le_bytes());
        }
        file.extend(page);
    }
    let hash = digest(&SHA256, &file);
    file.extend(hash.as_ref());
    file
}

/// The ways of reading an accepted file must agree, and its keys must survive being written to `copy_path`.
fn assert_consistent(reader: &Reader, copy_path: &Path) {
    let changes = read_changes(reader);
    let state = reader.state();
    assert!(changes.is_sorted_by(|earlier, later| (earlier.main, earlier.sub) < (later.main, later.sub)));
    assert!((0..=state.revision).contains(&state.compacted));
    assert!(changes.iter().all(|change| change.main <= state.revision));

    let newest: BTreeMap<_, _> = changes.iter().map(|change| (&change.kv.key, change)).collect();
    let is_current = |change: &&etcdfile::Change| !change.tombstone && newest[&change.kv.key] == *change;
    let expected: Vec<_> = changes.iter().filter(is_current).cloned().collect();
    let current: Vec<_> = reader.current().unwrap().map(Result::unwrap).collect();
    assert_eq!(current, expected);

    // Users and the like may be such as etcd would never write, so the copy leaves them out.
    let bare_state = State { revision: state.revision, compacted: state.compacted, ..State::default() };
    write_file(copy_path, &changes, &bare_state).expect("what was read can be written");
    let copy = Reader::open(copy_path, HashCheck::Required).unwrap();
    assert_eq!(read_changes(&copy), changes);
    assert_eq!(copy.state(), &bare_state);
}

fn read_changes(reader: &Reader) -> Vec<etcdfile::Change> {
    reader
        .changes()
        .unwrap()
        .collect::<Result<_, _>>()
        .expect("opening the file has checked every change")
}

fn write_file(path: &Path, changes: &[etcdfile::Change], state: &State) -> Result<(), Error> {
    let mut writer = Writer::create(path)?;
    for change in changes {
        writer.push(change)?;
    }
    writer.finish(state)
}

fn without_trailing_zeros(page: &[u8]) -> Vec<u8> {
    let len = page.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    page[..len].to_vec()
}

/// A file with something in every bucket. The first put of each revision has a value of `value_bytes`.
fn sample_file(value_bytes: usize) -> Vec<u8> {
    let deletion = |main, sub, key: &'static str| {
        let kv = mvcc::KeyValue { key: key.into(), mod_revision: main, ..Default::default() };
        etcdfile::Change { main, sub, tombstone: true, kv }
    };
    let put = |main, sub, key: &'static str, version| {
        let value = vec![0; if sub == 0 { value_bytes } else { 1 }].into();
        let kv = mvcc::KeyValue { key: key.into(), value, create_revision: 2, mod_revision: main, version, lease: sub };
        etcdfile::Change { main, sub, tombstone: false, kv }
    };
    let changes = [
        put(2, 0, "apple", 1),
        put(2, 1, "fig", 1),
        put(3, 0, "apple", 2),
        deletion(4, 0, "fig"),
        put(4, 1, "apple", 3),
    ];

    let perm_type = auth::permission::Type::Readwrite.into();
    let permission = auth::Permission { perm_type, key: "a".into(), range_end: "b".into() };
    let user = auth::User { name: "u".into(), password: "hash".into(), roles: vec!["r".into()], options: None };
    let role = auth::Role { name: "r".into(), key_permission: vec![permission] };
    let state = State {
        revision: 6,
        compacted: 3,
        consistent_index: 9,
        term: 2,
        leases: vec![Lease { id: 1, ttl: 60, remaining_ttl: 5 }],
        auth: Auth { enabled: true, revision: 4, users: vec![user], roles: vec![role] },
        alarms: vec![pb::AlarmMember { member_id: 1, alarm: pb::AlarmType::Nospace.into() }],
        members: vec![pb::Member { id: 1, peer_ur_ls: vec!["http://m:1".into()], ..Default::default() }],
    };

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("sample");
    write_file(&path, &changes, &state).unwrap();
    fs::read(path).unwrap()
}
