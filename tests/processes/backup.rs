//! Saving, restoring, and what is refused.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Member, Process, initial_cluster, is_private, put, start_cluster, wait_until};
use crate::keelctl::Keelctl;

/// The arguments, for keelctl or etcdutl, that restore `file` into the member's data directory.
pub fn restore_command(file: &str, member: &Member, peers: &str) -> String {
    format!(
        "snapshot restore {file} --name {} --data-dir {} --initial-cluster {peers} --initial-advertise-peer-urls {}",
        member.name,
        member.data_dir().display(),
        member.peer_port.url()
    )
}

/// The names in a folder, sorted.
fn file_names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_cluster_restored_at_the_same_urls_has_the_data_and_new_ids() {
    let mut members = start_cluster(3, &["--bcrypt-cost=4"]).await;
    let folder = tempfile::tempdir().unwrap();
    let open = Keelctl::on(folder.path(), &members[..1]);
    let lease = format!("{:x}", open.json("lease grant 600")["ID"].as_i64().unwrap());
    for line in ["put a 2", "put a 3", "put b 4", "del b", &format!("put leased 6 --lease {lease}"), "compact 3"] {
        open.ok(line);
    }
    for line in ["user add root:x", "user add app:y", "role add app", "role grant-permission app read a"] {
        open.ok(line);
    }
    for line in ["user grant-role app app", "auth enable"] {
        open.ok(line);
    }
    let as_user = |user| Keelctl::new(folder.path(), &format!("--endpoints {} --user {user}", members[0].port.url()));

    let root = as_user("root:x");
    let app = as_user("app:y");
    app.refuses("snapshot save stolen.db", 5, "permission denied");

    root.ok("snapshot save backup.db");
    let old_members = root.json("member list");
    let hash = root.json("endpoint hashkv")[0]["HashKV"]["hash"].clone();
    root.ok("put a later");
    assert_eq!(
        open.json("snapshot verify backup.db"),
        json!({"revision": 6, "hash": hash, "keys": 2, "versions": 4})
    );
    assert_eq!(open.json("snapshot status backup.db")["revision"], 6);
    assert!(file_names(folder.path()) == ["backup.db"] && is_private(&folder.path().join("backup.db")));

    let peers = initial_cluster(&members);
    for member in &mut members {
        member.kill();
        open.refuses(&restore_command("backup.db", member, &peers), 1, "not empty");
        fs::remove_dir_all(member.data_dir()).unwrap();
        open.ok(&restore_command("backup.db", member, &peers));
        assert!(is_private(&member.data_dir()));
    }

    for member in &mut members {
        member.launch();
    }
    assert_eq!(app.eventually("get a").await, "a\n3\n");
    app.refuses("get leased", 1, "permission denied");
    open.refuses("get a", 1, "user name is empty");
    assert_eq!(root.ok("history b"), "4 PUT\n4\n5 DELETE\n\n");
    root.refuses("get a --rev 2", 1, "has been compacted");
    assert!(root.ok(&format!("lease timetolive {lease} --keys")).contains("keys([leased])"));
    assert_eq!(root.json("put a restored")["header"]["revision"], 7);

    let new_members = root.json("member list");
    assert_ne!(new_members["header"]["cluster_id"], old_members["header"]["cluster_id"]);
    for index in 0..3 {
        assert!(!old_members.to_string().contains(&new_members["members"][index]["ID"].to_string()));
    }
}

#[tokio::test]
async fn a_bumped_revision_sends_watchers_back_to_a_fresh_list() {
    let mut members = start_cluster(1, &[]).await;
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::on(folder.path(), &members);

    for line in ["put a 2", "put a 3", "snapshot save backup.db", "put a 4"] {
        ctl.ok(line);
    }
    members[0].kill();
    fs::remove_dir_all(members[0].data_dir()).unwrap();
    let line = restore_command("backup.db", &members[0], &initial_cluster(&members));
    for (flags, cause) in [
        ("--bump-revision 1000", "must be given together"),
        ("--mark-compacted", "must be given together"),
        ("--wal-dir wal", "the log holds the data"),
        ("--name other", "does not list this member's name"),
        ("--initial-advertise-peer-urls localhost", "must start with http://"),
    ] {
        ctl.refuses(&format!("{line} {flags}"), 1, cause);
    }

    ctl.ok(&format!("{line} --bump-revision 1000 --mark-compacted"));
    members[0].restart().await;
    ctl.refuses("watch a --rev 5", 5, "has been compacted");

    let found = ctl.json("get a");
    assert_eq!((&found["header"]["revision"], &found["kvs"][0]["mod_revision"]), (&json!(1003), &json!(3)));
    assert_eq!(ctl.json("put a 5")["header"]["revision"], 1004);
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause_by_every_verb_and_nothing_is_left() {
    let members = start_cluster(1, &[]).await;
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::on(folder.path(), &members);

    let path_of = |name: &str| folder.path().join(name);
    put(&members[0].client(), "large", vec![7; 600_000]).await.unwrap();
    ctl.ok("snapshot save keelson.db");
    ctl.ok("snapshot export keelson.db --to-etcd etcd.db");
    ctl.refuses("snapshot export keelson.db --to-etcd etcd.db", 1, "etcd.db: it exists already");
    ctl.refuses("snapshot export etcd.db --to-etcd out.db", 1, "snapshot of etcd already");
    assert_eq!(ctl.ok("snapshot verify etcd.db"), ctl.ok("snapshot verify keelson.db"));

    let mut cases = vec![(Vec::new(), "is empty"), (b"kind: ConfigMap\n".repeat(999), "not a snapshot of Keelson or")];
    for (file, damage) in [("keelson.db", "fails its checksum"), ("etcd.db", "does not match the SHA-256")] {
        let mut bytes = fs::read(path_of(file)).unwrap();
        cases.push((bytes[..300_000].into(), "cut short"));
        cases.push((bytes[..bytes.len() - 1].into(), "cut short"));
        bytes[300_000] ^= 1;
        cases.push((bytes, damage));
    }

    for (bytes, cause) in cases {
        fs::write(path_of("bad.db"), bytes).unwrap();
        for verb in ["status", "verify", "restore --data-dir data", "export --to-etcd out.db"] {
            ctl.refuses(&format!("snapshot {verb} bad.db"), 1, cause);
        }
        assert_eq!(file_names(folder.path()), ["bad.db", "etcd.db", "keelson.db"]);
    }
    ctl.refuses("snapshot status .", 1, "not a regular file");

    // etcd's own member/snap/db is such a file: a snapshot without the SHA-256 at its end.
    let whole = fs::read(path_of("etcd.db")).unwrap();
    fs::write(path_of("db"), &whole[..whole.len() - 32]).unwrap();
    ctl.refuses("snapshot restore db --data-dir data", 1, "needs --skip-hash-check");

    ctl.ok("snapshot restore db --data-dir data --skip-hash-check");
    assert_eq!(ctl.json("inspect data")["hash"], ctl.json("snapshot verify keelson.db")["hash"]);
}

#[tokio::test]
async fn an_interrupted_save_leaves_the_earlier_file_as_it_was() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::new(folder.path(), &format!("--dial-timeout 60s --endpoints {}", silent.local_addr().unwrap()));

    fs::write(folder.path().join("backup.db"), "earlier").unwrap();
    let mut save = Process::start(&mut ctl.command("snapshot save backup.db"));
    wait_until("the save to begin", async || file_names(folder.path()).len() == 2).await;
    save.signal(Signal::TERM);
    assert_eq!(save.wait_for_exit().await.code(), Some(5));
    assert_eq!(file_names(folder.path()), ["backup.db"]);
    assert_eq!(fs::read(folder.path().join("backup.db")).unwrap(), b"earlier");
}
