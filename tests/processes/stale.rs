//! What a member that is behind, or of another history, cannot do: give a backup, or stop or join a healthy majority.

use std::fs;

use futures_util::{TryStreamExt, stream};
use keelson_api::{Code, Error, methods, pb};
use tempfile::TempDir;

use crate::backup::restore_command;
use crate::harness::{Member, every_key, get, initial_cluster, join_as_learner, put, start_cluster, wait_for};
use crate::keelctl::Keelctl;
use crate::upstream::Upstream;

/// Short, since these tests wait for members to give up.
const SHORT_TIMEOUTS: [&str; 2] = ["--heartbeat-interval=50", "--election-timeout=500"];

async fn first_snapshot_chunk(member: &Member, allow_stale: bool) -> Result<pb::SnapshotResponse, Error> {
    let request = stream::iter([pb::SnapshotRequest { allow_stale }]);
    Ok(member.client().stream(&methods::SNAPSHOT, request).await?.try_next().await?.unwrap())
}

async fn put_eventually(member: &Member, value: &str) {
    wait_for("a write", async || put(&member.client(), "key", value).await.ok()).await;
}

/// The values in the member's own copy, by a serializable read.
async fn local_values(member: &Member) -> Vec<bytes::Bytes> {
    let request = pb::RangeRequest { serializable: true, ..every_key() };
    let found = wait_for("a read", async || member.client().call(&methods::RANGE, request.clone()).await.ok()).await;
    found.kvs.into_iter().map(|kv| kv.value).collect()
}

#[tokio::test]
async fn a_member_without_a_quorum_gives_a_backup_only_when_a_stale_one_is_asked_for() {
    let mut members = start_cluster(3, &SHORT_TIMEOUTS).await;
    assert!(first_snapshot_chunk(&members[2], false).await.unwrap().confirmed);

    // The third member misses a write, and comes back alone.
    members[2].stop().await;
    put_eventually(&members[0], "missed").await;
    members[0].kill();
    members[1].kill();
    members[2].launch();
    assert!(local_values(&members[2]).await.is_empty());

    assert_eq!(first_snapshot_chunk(&members[2], false).await.unwrap_err().code(), Code::FailedPrecondition);
    assert!(!first_snapshot_chunk(&members[2], true).await.unwrap().confirmed);
    let folder = TempDir::new().unwrap();
    let ctl = Keelctl::new(folder.path(), &format!("--endpoints {} --command-timeout 2s", members[2].port.url()));
    assert!(ctl.run("snapshot save backup.db", "").is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let ctl = Keelctl::on(folder.path(), &members[2..]);
    ctl.ok("snapshot save backup.db --allow-stale");
    assert_eq!(ctl.json("snapshot verify backup.db")["keys"], 0);
}

#[tokio::test]
async fn a_learner_gives_a_backup_only_while_it_can_confirm_it() {
    let mut voter = Member::alone(&SHORT_TIMEOUTS).await;
    let mut learner = Member::new("learner", &SHORT_TIMEOUTS);
    join_as_learner(&voter, &mut learner).await;
    put_eventually(&voter, "last").await;

    let folder = TempDir::new().unwrap();
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&learner));
    ctl.ok("snapshot save backup.db");
    assert_eq!(ctl.json("snapshot verify backup.db")["keys"], 1);

    voter.kill();
    ctl.refuses("snapshot save backup.db", 5, "cannot confirm that it has every acknowledged write");
}

#[tokio::test]
async fn keelctl_itself_refuses_the_backup_of_an_etcd_without_a_quorum() {
    let folder = TempDir::new().unwrap();
    let Some(upstream) = Upstream::find(folder.path()) else { return };
    let member = Member::new("etcd", &[]);
    let _etcd = upstream.start_etcd(&member).await;
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&member));
    ctl.ok("snapshot save backup.db");

    // A second voter that never starts takes away the quorum.
    let absent = Member::new("absent", &[]);
    ctl.eventually(&format!("member add absent --peer-urls {}", absent.peer_port.url())).await;

    let impatient = Keelctl::new(folder.path(), &format!("--endpoints {} --command-timeout 2s", member.port.url()));
    assert!(impatient.run("snapshot save stale.db", "").is_err());
    assert!(!folder.path().join("stale.db").exists());
    ctl.ok("snapshot save stale.db --allow-stale");
}

/// Three members that are down, and a backup of them.
struct BackedUpCluster {
    members: Vec<Member>,
    folder: TempDir,
}

impl BackedUpCluster {
    async fn new() -> Self {
        let mut members = start_cluster(3, &SHORT_TIMEOUTS).await;
        let folder = TempDir::new().unwrap();
        put_eventually(&members[0], "backed up").await;
        Keelctl::on(folder.path(), &members[..1]).ok("snapshot save backup.db");
        for member in &mut members {
            member.kill();
        }
        Self { members, folder }
    }

    /// Kills every member, and then restores and starts those with these indexes.
    fn restore_on(&mut self, hosts: &[usize]) {
        for member in &mut self.members {
            member.kill();
        }
        for host in hosts {
            self.restore_and_start(*host);
        }
    }

    fn restore_and_start(&mut self, host: usize) {
        let peers = initial_cluster(&self.members);
        let member = &mut self.members[host];
        member.kill();
        fs::remove_dir_all(member.data_dir()).unwrap();
        Keelctl::new(self.folder.path(), "").ok(&restore_command("backup.db", member, &peers));
        member.launch();
    }

    /// Restores on these hosts and writes there. The third member then stops cleanly, so it keeps those writes.
    async fn first_attempt_on(&mut self, hosts: &[usize]) {
        self.restore_on(hosts);
        for _ in 0..10 {
            put_eventually(&self.members[2], "first").await;
        }
        self.members[2].stop().await;
    }

    async fn assert_second_attempt_is_whole(&self) {
        for member in &self.members[..2] {
            let value = wait_for("a read", async || get(&member.client(), "key").await.ok()).await;
            assert_eq!(value, Some("second".into()));
        }
    }
}

#[tokio::test]
async fn a_member_of_an_earlier_restore_stops_alone_and_can_be_restored_again() {
    for first_hosts in [&[0, 1, 2][..], &[1, 2]] {
        let mut cluster = BackedUpCluster::new().await;
        cluster.first_attempt_on(first_hosts).await;
        cluster.restore_on(&[0, 1]);
        put_eventually(&cluster.members[0], "second").await;

        let output = cluster.members[2].launch().wait_for_failure().await;
        assert!(output.contains("have another history than this one"));
        cluster.assert_second_attempt_is_whole().await;
        let listed = cluster.members[0].client().call(&methods::MEMBER_LIST, pb::MemberListRequest::default()).await;
        assert_eq!(listed.unwrap().members.iter().filter(|member| !member.client_ur_ls.is_empty()).count(), 2);

        cluster.restore_and_start(2);
        let value = wait_for("a read", async || get(&cluster.members[2].client(), "key").await.ok()).await;
        assert_eq!(value, Some("second".into()));
    }
}

#[tokio::test]
async fn a_member_of_an_earlier_restore_that_starts_first_spreads_its_history_to_nobody() {
    let mut cluster = BackedUpCluster::new().await;
    cluster.first_attempt_on(&[0, 1, 2]).await;
    cluster.restore_on(&[]);
    cluster.members[2].launch();
    cluster.restore_and_start(0);
    cluster.members[0].process().wait_for_output("has come back with another data directory").await;
    cluster.members[2].process().wait_for_output("have different histories").await;
    assert_eq!(local_values(&cluster.members[0]).await, ["backed up"]);
    assert_eq!(local_values(&cluster.members[2]).await, ["first"]);

    cluster.restore_and_start(1);
    put_eventually(&cluster.members[0], "second").await;
    let output = cluster.members[2].process().wait_for_failure().await;
    assert!(output.contains("have another history than this one"));
    cluster.assert_second_attempt_is_whole().await;
}

#[tokio::test]
async fn a_member_that_forces_a_cluster_of_its_own_does_not_stop_the_majority() {
    let mut members = start_cluster(3, &SHORT_TIMEOUTS).await;
    members[2].flags.push("--force-new-cluster".into());
    members[2].launch();
    for member in &mut members[..2] {
        member.process().wait_for_output("was removed").await;
    }
    put_eventually(&members[0], "on").await;
    assert_eq!(get(&members[1].client(), "key").await, Ok(Some("on".into())));

    // Once it is alone, and so has no leader, a member believes the claim that it was removed.
    members[0].kill();
    assert!(members[1].process().wait_for_exit().await.success());
    assert!(members[1].process().output().contains("has been removed"));
}
