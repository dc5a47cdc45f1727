//! Data directories and snapshots that releases wrote, which every later build must open. See `fixtures/make`.

use std::fs::File;
use std::path::Path;

use serde_json::Value;

use crate::api::cluster::start_apiserver;
use crate::backup::restore_command;
use crate::harness::{Member, initial_cluster};
use crate::keelctl::Keelctl;

const FIXTURES: [&str; 1] = ["format-1"];

/// Starts the member, and checks the keys, history, lease, Kubernetes objects and user that the fixture holds.
async fn assert_fixture_is_whole(mut member: Member, folder: &Path) {
    member.restart().await;
    let members = [member];
    let ctl = Keelctl::on(folder, &members);
    let expected: Value = serde_json::from_reader(File::open(folder.join("keys.json")).unwrap()).unwrap();
    let revision = expected["header"]["revision"].as_i64().unwrap();
    assert_eq!(ctl.json(&format!("get / --from-key --rev {revision}"))["kvs"], expected["kvs"]);
    let history = ctl.ok("history history");
    let steps = Vec::from_iter(history.lines().map(|line| line.rsplit(' ').next().unwrap()));
    assert_eq!(steps, ["PUT", "moved", "PUT", "deleted", "DELETE", "", "PUT", "last"]);
    ctl.refuses("get history --rev 2", 1, "has been compacted");
    let lease = ctl.json("get leased")["kvs"][0]["lease"].as_i64().unwrap();
    assert!(ctl.ok(&format!("lease timetolive {lease:x} --keys")).contains("TTL(100000s)"));

    let (server, api, _port) = start_apiserver(&members, &folder.join("pki"), &[]).await;
    assert_eq!(api.get("/api/v1/namespaces/default/configmaps/old").await.body["data"]["key"], "value");
    assert_eq!(api.get("/apis/example.com/v1/relics/old").await.body["age"], 7);
    drop(server);

    ctl.ok("auth enable");
    assert_eq!(ctl.ok("--user reader:old-password get history"), "history\nlast\n");
    ctl.refuses("--user reader:old-password get leased", 1, "permission denied");
}

#[tokio::test]
async fn what_each_release_stored_opens_whole() {
    for name in FIXTURES {
        let folder = tempfile::tempdir().unwrap();
        let packed = File::open(format!("{}/../tests/fixtures/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"))).unwrap();
        tar::Archive::new(flate2::read::GzDecoder::new(packed)).unpack(&folder).unwrap();

        let reopened = Member::new("default", &[]);
        std::fs::rename(folder.path().join("data"), reopened.data_dir()).unwrap();
        assert_fixture_is_whole(reopened, folder.path()).await;

        let restored = Member::new("default", &[]);
        Keelctl::new(folder.path(), "").ok(&restore_command("snapshot.db", &restored, &initial_cluster([&restored])));
        assert_fixture_is_whole(restored, folder.path()).await;
    }
}
