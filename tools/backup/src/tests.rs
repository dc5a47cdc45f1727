//! Restores, exports and verifies one small store, from a file in each of the two formats.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use keelson_api::{auth, pb};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{Engine, LeaseId, Options, Record, Revision, SnapshotWriter, Staging};
use keelson_member::state::{SavedAuth, SavedLease, SavedRole, SavedState, SavedUser};
use keelson_member::{Identity, InitialState};
use keelson_raft::{Index, LogId, Term};
use prost::Message;
use tempfile::TempDir;

use super::*;

/// One version of a key. A deletion has version 0, and only the key "leased" has a lease.
fn record(key: &'static str, (mod_revision, sub_revision): (i64, u32), version: i64, value: &'static str) -> Record {
    let create_revision = if version > 0 { 2 } else { 0 };
    let lease = if key == "leased" { 7 } else { 0 };
    Record {
        key: key.into(),
        value: value.into(),
        mod_revision: Revision(mod_revision),
        sub_revision,
        create_revision: Revision(create_revision),
        version,
        lease: LeaseId(lease),
    }
}

/// The store's versions after a compaction at revision 4, in the engine's order: by key, and then newest first.
fn history() -> Vec<Record> {
    vec![
        record("changed", (5, 1), 3, "third"),
        record("changed", (3, 0), 2, "second"),
        record("deleted", (5, 0), 0, ""),
        record("deleted", (2, 1), 1, "once"),
        record("deleted at the compaction", (4, 0), 0, ""),
        record("leased", (2, 2), 1, ""),
    ]
}

fn state() -> SavedState {
    let user = SavedUser { password: "hash".into(), no_password: false, roles: vec!["reader".into()], epoch: 3 };
    let permissions = vec![auth::Permission { perm_type: 0, key: "a".into(), range_end: "d".into() }];
    let users = [("user".into(), user)].into();
    let roles = [("reader".into(), SavedRole { permissions })].into();
    SavedState {
        alarms: vec![pb::AlarmMember { member_id: 1, alarm: pb::AlarmType::Nospace.into() }],
        leases: vec![SavedLease { id: 7, ttl: 60, renewed: 99 }],
        auth: SavedAuth { enabled: true, changes: 3, users, roles, ..SavedAuth::default() },
        ..SavedState::default()
    }
}

/// The snapshot file of a member that has this history and is at revision 9.
fn file_of(history: &[Record]) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let disk = Arc::new(Directory::lock(folder.path(), WriteMethod::Pwrite).unwrap());
    let mut staging = Staging::new(disk.clone(), &Options::default());
    for record in history {
        staging.add(record).unwrap();
    }
    let saved = state();
    let initial = InitialState { revision: Revision(9), compacted: Revision(4), ..InitialState::new(&saved) };
    keelson_member::create_directory(staging, &Identity::default(), initial, 1).unwrap();

    let view = keelson_engine::inspect(disk).unwrap().unwrap().view;
    let pieces = SnapshotWriter::new(view, LogId { index: Index(99), term: Term(3) }, saved.encode_to_vec().into());
    let mut bytes: Vec<u8> = pieces.flat_map(|piece| piece.unwrap()).collect();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    [&bytes, digest(&SHA256, &bytes).as_ref()].concat()
}

/// A temporary directory for one test. Files in it are known by their relative paths.
struct Folder(TempDir);

impl Folder {
    /// Holds the same store twice, as `keelson.db` and `etcd.db`.
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.path("keelson.db"), file_of(&history())).unwrap();
        export(&folder.open("keelson.db"), &folder.path("etcd.db"), &Progress::default()).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, file: &str) -> Snapshot {
        Snapshot::open(&self.path(file), HashCheck::Required).unwrap()
    }

    fn restore(&self, file: &str, directory: &str, plan: &Plan) -> Result<Restored> {
        restore(
            &Snapshot::open(&self.path(file), HashCheck::Required)?,
            &self.path(directory),
            plan,
            &Progress::default(),
        )
    }

    /// The message with which a restore fails.
    fn refusal(&self, file: &str, directory: &str) -> String {
        self.restore(file, directory, &Plan::default()).err().expect("it is refused").to_string()
    }

    /// The sorted names of the files in a directory.
    fn names(&self, directory: &str) -> Vec<String> {
        let entries = self.path(directory).read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

const FILES: [&str; 2] = ["etcd.db", "keelson.db"];

fn records(Inspected { files, .. }: &Inspected) -> Vec<Record> {
    let record = |version: &keelson_engine::Version| Record {
        key: version.key().to_vec().into(),
        value: files.view.value(version).unwrap(),
        mod_revision: version.mod_revision(),
        sub_revision: version.sub_revision(),
        create_revision: version.create_revision,
        version: version.version,
        lease: version.lease,
    };
    files.view.versions().map(record).collect()
}

#[test]
fn both_kinds_keep_history_leases_and_users_and_drop_alarms() {
    for file in FILES {
        let folder = Folder::new();
        folder.restore(file, "new/parents/data", &Plan::default()).unwrap();
        let inspected = inspect(&folder.path("new/parents/data")).unwrap();
        assert_eq!(records(&inspected), history(), "{file}");
        assert_eq!((inspected.files.view.revision(), inspected.files.view.compacted()), (Revision(9), Revision(4)));
        assert_eq!((&inspected.state.auth, &inspected.state.alarms[..]), (&state().auth, &[][..]));
        assert_eq!(inspected.state.leases, [SavedLease { id: 7, ttl: 60, renewed: 0 }]);

        let verified = verify(&folder.open(file), &folder.path("new"), &Progress::default()).unwrap();
        assert_eq!((verified.keys, verified.versions, verified.hash), (2, 6, inspected.files.view.hash(Revision(9))));
        assert_eq!(folder.names("new"), ["parents"]);
    }
}

#[test]
fn a_bump_compacts_and_writes_only_what_is_current() {
    for file in FILES {
        let folder = Folder::new();
        let plan = |bump_revision| Plan { bump_revision, ..Plan::default() };
        folder.restore(file, "data", &plan(100)).unwrap();
        let inspected = inspect(&folder.path("data")).unwrap();
        assert_eq!((inspected.files.view.revision(), inspected.files.view.compacted()), (Revision(109), Revision(109)));
        assert_eq!(records(&inspected), [history()[0].clone(), history()[5].clone()]);
        // After its header, the file of values holds only the one current value that is not empty.
        assert!(fs::read(folder.path("data/values-0000000002")).unwrap()[24..] == *b"third");
        for bump in [1 << 61, u64::MAX] {
            assert!(matches!(folder.restore(file, "far", &plan(bump)), Err(Error::Plan(_))));
        }
    }
}

#[test]
fn members_share_a_cluster_id_exactly_if_they_share_file_token_and_bump() {
    let folder = Folder::new();
    let member = |name: &str| (name.to_owned(), vec![format!("http://{name}:2380")]);
    let plan = |name: &str| {
        let members = vec![member("a"), member("b")];
        Plan { name: name.into(), peer_urls: member(name).1, members, ..Plan::default() }
    };
    let identity = |file, directory, plan: Plan| {
        folder.restore(file, directory, &plan).unwrap();
        let Inspected { identity, state, .. } = inspect(&folder.path(directory)).unwrap();
        assert_eq!(state.cluster.members[&identity.member_id].name, plan.name);
        identity
    };
    let a = identity("keelson.db", "a", plan("a"));
    let b = identity("keelson.db", "b", plan("b"));
    assert!(a.cluster_id == b.cluster_id && a.member_id != b.member_id && a.incarnation != b.incarnation);
    assert_ne!(a.cluster_id, keelson_member::bootstrap_cluster(plan("a").members, "etcd-cluster").1);
    for other in [
        identity("etcd.db", "file", plan("a")),
        identity("keelson.db", "token", Plan { token: "other".into(), ..plan("a") }),
        identity("keelson.db", "bump", Plan { bump_revision: 1, ..plan("a") }),
    ] {
        assert!(other.cluster_id != a.cluster_id && other.member_id != a.member_id);
    }
    for wrong in [plan("c"), Plan { peer_urls: member("b").1, ..plan("a") }] {
        assert!(matches!(folder.restore("keelson.db", "wrong", &wrong), Err(Error::Plan(_))));
    }
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    let folder = Folder::new();
    let whole = file_of(&history());
    let refusal = |bytes: &[u8]| {
        fs::write(folder.path("bad.db"), bytes).unwrap();
        let snapshot = Snapshot::open(&folder.path("bad.db"), HashCheck::IfPresent);
        snapshot.and_then(|snapshot| snapshot.status(&Progress::default())).unwrap_err().to_string()
    };
    assert!(refusal(&[]).contains("empty"));
    assert!(refusal(&[&whole[..], b"\n"].concat()).contains("goes on after its end"));
    for offset in 0..whole.len() {
        assert!(refusal(&whole[..offset.max(1)]).contains("cut short"), "cut at {offset}");
        let mut damaged = whole.clone();
        damaged[offset] ^= 1;
        assert!(refusal(&damaged).contains("bad.db: "), "damage at {offset}");
    }
}

#[test]
fn work_that_fails_or_is_stopped_leaves_nothing() {
    let folder = Folder::new();
    let stopped = Progress::default();
    stopped.stop();
    let mut late_damage = file_of(&history());
    *late_damage.last_mut().unwrap() ^= 1;
    fs::write(folder.path("bad.db"), late_damage).unwrap();
    fs::create_dir(folder.path("empty")).unwrap();
    for directory in ["missing", "empty"] {
        assert!(folder.refusal("bad.db", directory).contains("does not match the SHA-256"));
        for file in FILES {
            let result = restore(&folder.open(file), &folder.path(directory), &Plan::default(), &stopped);
            assert!(matches!(result, Err(Error::Stopped)));
        }
    }
    assert!(export(&folder.open("bad.db"), &folder.path("out.db"), &Progress::default()).is_err());
    assert!(matches!(export(&folder.open("keelson.db"), &folder.path("out.db"), &stopped), Err(Error::Stopped)));
    assert_eq!(folder.names(""), ["bad.db", "empty", "etcd.db", "keelson.db"]);
    assert_eq!(folder.names("empty"), [""; 0]);
}

#[test]
fn a_directory_that_exists_is_filled_in_place_and_only_if_it_holds_no_data() {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("mount/lost+found")).unwrap();
    fs::set_permissions(folder.path("mount"), fs::Permissions::from_mode(0o750)).unwrap();
    symlink("mount", folder.path("link")).unwrap();
    let inode_and_mode = || folder.path("mount").metadata().map(|metadata| (metadata.ino(), metadata.mode())).unwrap();
    let before = inode_and_mode();
    folder.restore("keelson.db", "link", &Plan::default()).unwrap();
    assert_eq!(inode_and_mode(), before);
    assert!(folder.refusal("etcd.db", "mount").contains("it holds \"manifest\""));

    // A restore that is killed just before its end leaves no store, and does not block another attempt.
    fs::rename(folder.path("mount/manifest"), folder.path("mount/manifest.new")).unwrap();
    let disk = Arc::new(Directory::lock(&folder.path("mount"), WriteMethod::Pwrite).unwrap());
    assert!(folder.refusal("etcd.db", "mount").contains("in use"));
    let error = Engine::open(disk, Options::default()).err().unwrap();
    assert!(error.to_string().contains("interrupted restore"));
    fs::write(folder.path("mount/values-mine"), "").unwrap();
    assert!(folder.refusal("etcd.db", "mount").contains("it holds \"values-mine\""));
    assert_eq!(folder.names("mount").len(), 6);
    fs::remove_file(folder.path("mount/values-mine")).unwrap();
    folder.restore("etcd.db", "mount", &Plan::default()).unwrap();
    assert_eq!(records(&inspect(&folder.path("mount")).unwrap()), history());
    assert!(folder.refusal("etcd.db", "keelson.db").contains("not a directory"));
}

#[test]
fn verifying_notices_a_store_that_differs_from_the_file() {
    let folder = Folder::new();
    folder.restore("keelson.db", "data", &Plan::default()).unwrap();
    let changes: [fn(&mut Vec<Record>); 3] = [
        |records| records[1].value = "secant".into(),
        |records| records[5].lease = LeaseId(8),
        |records| drop(records.remove(4)),
    ];
    for change in changes {
        let mut other = history();
        change(&mut other);
        fs::write(folder.path("other.db"), file_of(&other)).unwrap();
        let result = verify::compare(&folder.open("other.db"), &folder.path("data"), &Progress::default());
        assert!(result.err().unwrap().to_string().contains("differs from the file in its keys or values"));
    }
}
