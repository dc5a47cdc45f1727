//! etcd's snapshot file, which a restore reads.

use std::collections::BTreeMap;
use std::fs;
use std::hash::Hasher;
use std::path::Path;
use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use keelson_api::{auth, mvcc, pb};
use keelson_etcdfile::{self as etcdfile, Auth, Error, HashCheck, Lease, Reader, State, Writer};

use crate::input::{self, Change};

const PAGE_BYTES: usize = 4096;
const MAX_PAGES: usize = 64;

/// One whose buckets are all inline, and one with a branch and pages that run over.
static SAMPLES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| [sample(3), sample(17_000)]);

fn sample(value_bytes: usize) -> Vec<u8> {
    let change = |main, sub, key: &'static str, version: i64| {
        let gone = mvcc::KeyValue { key: key.into(), mod_revision: main, ..Default::default() };
        let value = vec![0; if sub == 0 { value_bytes } else { 1 }].into();
        let put = mvcc::KeyValue { value, create_revision: 2, version, lease: sub, ..gone.clone() };
        etcdfile::Change { main, sub, tombstone: version == 0, kv: if version == 0 { gone } else { put } }
    };
    let history = [(2, 0, "apple", 1), (2, 1, "fig", 1), (3, 0, "apple", 2), (4, 0, "fig", 0), (4, 1, "apple", 3)];
    let permission = auth::Permission { perm_type: 2, key: "a".into(), range_end: "b".into() };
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
    write(&path, &history.map(|(main, sub, key, version)| change(main, sub, key, version)), &state).unwrap();
    fs::read(path).unwrap()
}

fn write(path: &Path, revisions: &[etcdfile::Change], state: &State) -> Result<(), Error> {
    let mut writer = Writer::create(path)?;
    revisions.iter().try_for_each(|revision| writer.push(revision))?;
    writer.finish(state)
}

/// A piece is a page without the zeros at its end, which would soak up most mutations.
pub fn seeds() -> Vec<Vec<u8>> {
    let trim = |page: &[u8]| page[..page.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)].to_vec();
    input::seeds(
        SAMPLES
            .iter()
            .map(|file| file[..file.len() - SHA256_OUTPUT_LEN].chunks(PAGE_BYTES).map(trim).collect()),
    )
}

fn forge(pages: Vec<Vec<u8>>) -> Vec<u8> {
    let mut file = Vec::new();
    for (number, mut page) in pages.into_iter().take(MAX_PAGES).enumerate() {
        page.resize(PAGE_BYTES, 0);
        if number < 2 {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(&page[16..72]);
            page[72..80].copy_from_slice(&hasher.finish().to_le_bytes());
        }
        file.extend_from_slice(&page);
    }
    let hash = digest(&SHA256, &file);
    [&file, hash.as_ref()].concat()
}

pub fn run(bytes: &[u8]) -> bool {
    let (sample, change) = input::parse(bytes, &*SAMPLES);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("snapshot");
    let hash_check = match change {
        Change::Accidents(accidents) => {
            let mut files = [Some(sample.clone())];
            input::befall(&mut files, accidents);
            let file = files[0].take().unwrap_or_default();
            fs::write(&path, &file).unwrap();
            assert_eq!(Reader::open(&path, HashCheck::Required).is_ok(), file == *sample, "damage goes unnoticed");
            HashCheck::Skip
        }
        Change::Forgery(pages) => {
            fs::write(&path, forge(pages)).unwrap();
            HashCheck::Required
        }
    };
    match Reader::open(&path, hash_check) {
        Ok(reader) => holds_together(&reader, &directory.path().join("copy")),
        Err(error) => {
            assert!(!matches!(error, Error::Io(_)), "damage is reported as a fault of the disk: {error}");
            return false;
        }
    }
    true
}

fn holds_together(reader: &Reader, copy: &Path) {
    let all = |reader: &Reader| reader.changes().unwrap().collect::<Result<Vec<_>, _>>().expect("opening checks all");
    let revisions = all(reader);
    let state = reader.state();
    assert!(revisions.is_sorted_by(|a, b| (a.main, a.sub) < (b.main, b.sub)));
    assert!((0..=state.revision).contains(&state.compacted) && revisions.iter().all(|it| it.main <= state.revision));

    let newest: BTreeMap<_, _> = revisions.iter().map(|revision| (&revision.kv.key, revision)).collect();
    let live = revisions.iter().filter(|revision| !revision.tombstone && newest[&revision.kv.key] == *revision);
    assert_eq!(reader.current().unwrap().map(Result::unwrap).collect::<Vec<_>>(), live.cloned().collect::<Vec<_>>());

    // Users and the like may be such as etcd would not write, but the keys must survive another round.
    let bare = State { revision: state.revision, compacted: state.compacted, ..State::default() };
    write(copy, &revisions, &bare).expect("what was read can be written");
    let copy = Reader::open(copy, HashCheck::Required).unwrap();
    assert_eq!((all(&copy), copy.state()), (revisions, &bare));
}
