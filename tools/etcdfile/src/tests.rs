//! Files written here and read back, whole and damaged.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

const PAGE: usize = 4096;

fn put(main: i64, sub: i64, key: &str, value_bytes: usize) -> Change {
    let key = key.to_owned().into();
    let value = vec![main as u8; value_bytes].into();
    let kv = mvcc::KeyValue { key, value, create_revision: 2, mod_revision: main, version: main - 1, lease: main % 3 };
    Change { main, sub, tombstone: false, kv }
}

fn delete(main: i64, sub: i64, key: &str) -> Change {
    let kv = mvcc::KeyValue { key: key.to_owned().into(), mod_revision: main, ..Default::default() };
    Change { main, sub, tombstone: true, kv }
}

fn puts(count: i64, value_bytes: usize) -> Vec<Change> {
    (2..2 + count).map(|main| put(main, 0, &format!("key-{}", main % 50), value_bytes)).collect()
}

fn state(revision: i64, compacted: i64) -> State {
    let permission = auth::Permission { perm_type: 2, key: "a".into(), range_end: "b".into() };
    let user = auth::User { name: "u".into(), password: "hash".into(), roles: vec!["r".into()], options: None };
    let role = auth::Role { name: "r".into(), key_permission: vec![permission] };
    let member = pb::Member {
        id: u64::MAX,
        name: "m".into(),
        peer_ur_ls: vec!["http://m:1".into()],
        ..Default::default()
    };
    State {
        revision,
        compacted,
        consistent_index: 77,
        term: 3,
        leases: (1..100).chain([-5]).map(|id| Lease { id, ttl: 60, remaining_ttl: id % 2 }).collect(),
        auth: Auth { enabled: true, revision: 9, users: vec![user], roles: vec![role] },
        alarms: vec![pb::AlarmMember { member_id: 1, alarm: pb::AlarmType::Nospace.into() }],
        members: vec![member],
    }
}

fn write(changes: &[Change], state: &State) -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("snapshot");
    let mut writer = Writer::create(&path).unwrap();
    for change in changes {
        writer.push(change).unwrap();
    }
    writer.finish(state).unwrap();
    (directory, path)
}

fn read(path: &Path, hash_check: HashCheck) -> Result<(Vec<Change>, State)> {
    let reader = Reader::open(path, hash_check)?;
    Ok((reader.changes()?.collect::<Result<_>>()?, reader.state().clone()))
}

/// The offsets of the pages that are branches.
fn branches(file: &[u8]) -> Vec<usize> {
    let is_branch = |&offset: &usize| {
        let has_own_number = file[offset..][..8] == ((offset / PAGE) as u64).to_le_bytes();
        let has_branch_kind = file[offset + 8..][..2] == [1, 0];
        has_own_number && has_branch_kind
    };
    (0..file.len() - PAGE).step_by(PAGE).filter(is_branch).collect()
}

#[test]
fn what_is_written_is_read() {
    let mixed = vec![put(2, 0, "a", 0), put(2, 1, "b", 3 << 20), delete(3, 0, "a"), put(4, 0, "c", 200_000)];
    // One value fills a leaf here, so these counts lie around the point where the tree gains a level.
    let deep = [1, 2, 120, 121, 122, 123, 241, 242].map(|count| puts(count, 17_000));
    for changes in [vec![], puts(3, 10), puts(2000, 100), mixed].into_iter().chain(deep) {
        let state = state(changes.last().map_or(1, |last| last.main), 0);
        let (_directory, path) = write(&changes, &state);
        let file = fs::read(&path).unwrap();
        let child_count = |branch: usize| file[branch + 10];
        assert!(branches(&file).into_iter().all(|branch| child_count(branch) >= 2), "a branch has one child");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(read(&path, HashCheck::Required).unwrap() == (changes, state));
    }
}

#[test]
fn a_revision_later_than_every_change_survives() {
    for state in [state(1000, 0), state(1000, 1000)] {
        let (_directory, path) = write(&puts(3, 1), &state);
        assert_eq!(read(&path, HashCheck::Required).unwrap(), (puts(3, 1), state));
    }
}

#[test]
fn what_an_unfinished_compaction_left_is_not_yielded() {
    // Whether a compaction to revision 5 retains the change, and the change.
    let history = [
        (false, put(2, 0, "replaced", 1)),
        (false, put(2, 1, "deleted", 1)),
        (false, put(2, 2, "recreated at the edge", 1)),
        (true, put(2, 3, "replaced later", 1)),
        (true, put(3, 0, "replaced", 1)),
        (false, delete(4, 0, "deleted")),
        (true, delete(5, 0, "recreated at the edge")),
        (true, put(5, 1, "recreated at the edge", 1)),
        (true, put(6, 0, "replaced later", 1)),
    ];
    let (_directory, path) = write(&history.clone().map(|(_, change)| change), &state(6, 5));

    // Make the file say that only the compaction to revision 2 has finished.
    let file = fs::read(&path).unwrap();
    let name = b"finishedCompactRev";
    let finished = file.windows(name.len()).position(|window| window == name).unwrap() + name.len();
    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&2i64.to_be_bytes(), finished as u64)
        .unwrap();

    let retained = history.into_iter().filter_map(|(is_retained, change)| is_retained.then_some(change)).collect();
    assert_eq!(read(&path, HashCheck::Skip).unwrap(), (retained, state(6, 5)));
    let reader = Reader::open(&path, HashCheck::Skip).unwrap();
    assert_eq!(
        reader.find_superseded(reader.compacted_change_count, 2).unwrap(),
        reader.find_superseded(reader.compacted_change_count, 100).unwrap()
    );
}

#[test]
fn each_kind_of_bad_file_is_refused_with_its_cause() {
    let (directory, path) = write(&puts(200, 100), &state(201, 0));
    let good = fs::read(&path).unwrap();
    let refusal = |bytes: &[u8], hash_check| {
        fs::write(&path, bytes).unwrap();
        read(&path, hash_check).err().map_or("accepted".into(), |error| error.to_string())
    };
    let changed = |offset: usize, bytes: &[u8]| [&good[..offset], bytes, &good[offset + bytes.len()..]].concat();
    let without_hash = &good[..good.len() - 32];
    let branch = branches(&good)[0];
    let in_padding = changed(100, b"x");
    for (bytes, hash_check, cause) in [
        (&[][..], HashCheck::Skip, "empty"),
        (b"text", HashCheck::Skip, "not an etcd snapshot"),
        (&good[..40], HashCheck::Skip, "cut short"),
        (&good[..PAGE], HashCheck::Skip, "cut short"),
        (&good[..3 * PAGE + 32], HashCheck::Required, "cut short"),
        (&good[..good.len() - 1], HashCheck::IfPresent, "no SHA-256"),
        (without_hash, HashCheck::Required, "no SHA-256"),
        (without_hash, HashCheck::IfPresent, "accepted"),
        (&in_padding, HashCheck::IfPresent, "does not match"),
        (&in_padding, HashCheck::Skip, "accepted"),
        (&changed(PAGE + 32, b"x"), HashCheck::Skip, "page 1 fails its checksum"),
        // The branch's first child is the branch itself.
        (&changed(branch + 24, &good[branch..branch + 8]), HashCheck::Skip, "loop"),
        // The branch's second child is its first child again.
        (&changed(branch + 40, &good[branch + 24..branch + 32]), HashCheck::Skip, "out of order"),
        // The first leaf's overflow count, and then the size of its first value.
        (&changed(2 * PAGE + 12, &[0xff; 4]), HashCheck::Skip, "runs past the last page"),
        (&changed(2 * PAGE + 28, &[0xff; 4]), HashCheck::Skip, "runs past its end"),
    ] {
        let refusal = refusal(bytes, hash_check);
        assert!(refusal.contains(cause), "{refusal:?} does not say {cause:?}");
    }
    assert!(matches!(read(directory.path(), HashCheck::Skip), Err(Error::OtherKind(_))));
}

#[test]
fn other_databases_and_later_versions_are_refused() {
    let open = |names: &[&str], version: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut pages = bolt::PageWriter::new(file.reopen().unwrap()).unwrap();
        let mut buckets: Vec<_> = names.iter().map(|&name| (name, bolt::BucketBuilder::default())).collect();
        let (_, first_bucket) = &mut buckets[0];
        first_bucket.push(&mut pages, bolt::Record::new(schema::STORAGE_VERSION, version)).unwrap();
        pages.finish(buckets).unwrap();
        Reader::open(file.path(), HashCheck::IfPresent).map(|reader| reader.status().version.clone())
    };
    assert_eq!(open(&["meta", "key"], "3.6.0").unwrap().as_deref(), Some("3.6.0"));
    assert!(matches!(open(&["meta", "key"], "3.8.0"), Err(Error::Version(_))));
    assert!(matches!(open(&["meta", "blobs"], "3.6.0"), Err(Error::OtherKind(_))));
}

#[test]
fn mutations_are_caught_by_the_hash_and_never_break_the_order_without_it() {
    let seed = std::env::var("KEELSON_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KEELSON_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let (_directory, path) = write(&puts(40, 450), &state(41, 20));
    let good = fs::read(&path).unwrap();
    let file = File::options().write(true).open(&path).unwrap();
    let mut refused = 0;
    for iteration in 0..2000 {
        let mut bytes = good.clone();
        for _ in 0..random.usize(1..4) {
            // Most of a page's structure is near its start.
            let reach = random.choice([32, 256, 1024, PAGE]).unwrap();
            let offset = random.usize(..good.len() / PAGE) * PAGE + random.usize(..reach);
            let any = random.u8(..);
            bytes[offset] = random.choice([0, 1, 2, 0xff, any]).unwrap();
        }
        file.write_all_at(&bytes, 0).unwrap();
        if iteration % 10 == 0 {
            assert_eq!(read(&path, HashCheck::Required).is_ok(), bytes == good);
        }
        match read(&path, HashCheck::Skip) {
            Ok((changes, state)) => {
                assert!(changes.is_sorted_by(|left, right| (left.main, left.sub) < (right.main, right.sub)));
                assert!(changes.iter().all(|change| change.kv.mod_revision <= state.revision));
            }
            Err(Error::Io(error)) => panic!("a read went outside the file: {error}"),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 200, "only {refused} mutations reached the structure");
}

#[test]
fn a_writer_refuses_impossible_states_and_leaves_no_file() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("snapshot");
    let begin = || {
        let mut writer = Writer::create(&path).unwrap();
        writer.push(&put(5, 1, "a", 1)).unwrap();
        writer
    };
    for change in [delete(5, 1, "b"), put(4, 2, "b", 1), put(6, 0, "", 1), Change { main: 7, ..put(6, 0, "b", 1) }] {
        assert!(matches!(begin().push(&change), Err(Error::Unwritable(_))), "{change:?}");
    }
    for state in [state(4, 0), state(5, 6), State { leases: vec![Lease::default(); 2], ..state(5, 0) }] {
        assert!(matches!(begin().finish(&state), Err(Error::Unwritable(_))));
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    let writer = begin();
    fs::write(&path, "precious").unwrap();
    assert!(writer.finish(&state(5, 0)).is_err() && Writer::create(&path).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}
