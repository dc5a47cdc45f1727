//! What a member that is behind, or of another history, cannot do: give a backup, or stop or join a healthy majority.

use std::fs;

use futures_util::{TryStreamExt, stream};
use keelson_api::{Code, Error, methods, pb};
use tempfile::TempDir;

use crate::backup::restore;
use crate::harness::{Member, cluster, every_key, get, put, roster, until};
use crate::keelctl::Keelctl;
use crate::migration::Upstream;

/// Short, since these tests wait for members to give up.
const QUICK: [&str; 2] = ["--heartbeat-interval=50", "--election-timeout=500"];

async fn first_piece(member: &Member, allow_stale: bool) -> Result<pb::SnapshotResponse, Error> {
    let request = stream::iter([pb::SnapshotRequest { allow_stale }]);
    Ok(member.client().stream(&methods::SNAPSHOT, request).await?.try_next().await?.unwrap())
}

async fn write(member: &Member, value: &str) {
    until("a write", async || put(&member.client(), "key", value).await.ok()).await;
}

/// The values that the member has itself, once it serves.
async fn own_values(member: &Member) -> Vec<bytes::Bytes> {
    let request = pb::RangeRequest { serializable: true, ..every_key() };
    let found = until("a read", async || member.client().call(&methods::RANGE, request.clone()).await.ok()).await;
    found.kvs.into_iter().map(|kv| kv.value).collect()
}

#[tokio::test]
async fn a_member_without_a_quorum_gives_a_backup_only_when_a_stale_one_is_asked_for() {
    let mut members = cluster(3, &QUICK).await;
    assert!(first_piece(&members[2], false).await.unwrap().confirmed);
    members[2].stop().await;
    write(&members[0], "missed").await;
    members[0].kill();
    members[1].kill();
    members[2].launch();
    assert!(own_values(&members[2]).await.is_empty());

    assert_eq!(first_piece(&members[2], false).await.unwrap_err().code(), Code::FailedPrecondition);
    assert!(!first_piece(&members[2], true).await.unwrap().confirmed);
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
    let mut voter = Member::alone(&QUICK).await;
    let mut learner = Member::new("learner", &[QUICK[0], QUICK[1], "--initial-cluster-state=existing"]);
    let add = pb::MemberAddRequest { peer_ur_ls: vec![learner.peer_port.url()], is_learner: true };
    voter.client().call(&methods::MEMBER_ADD, add).await.unwrap();
    learner.flags.push(format!("--initial-cluster={}", roster([&voter, &learner])));
    learner.restart().await;
    write(&voter, "last").await;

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
    let _etcd = upstream.etcd(&member).await;
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&member));
    ctl.ok("snapshot save backup.db");
    let absent = Member::new("absent", &[]);
    ctl.eventually(&format!("member add absent --peer-urls {}", absent.peer_port.url())).await;

    let hasty = Keelctl::new(folder.path(), &format!("--endpoints {} --command-timeout 2s", member.port.url()));
    assert!(hasty.run("snapshot save stale.db", "").is_err());
    assert!(!folder.path().join("stale.db").exists());
    ctl.ok("snapshot save stale.db --allow-stale");
}

/// Three members that are down, and a backup of them.
struct Site {
    members: Vec<Member>,
    folder: TempDir,
}

impl Site {
    async fn new() -> Self {
        let mut members = cluster(3, &QUICK).await;
        let folder = TempDir::new().unwrap();
        write(&members[0], "backed up").await;
        Keelctl::on(folder.path(), &members[..1]).ok("snapshot save backup.db");
        members.iter_mut().for_each(Member::kill);
        Self { members, folder }
    }

    /// Stops all, restores on these hosts, and starts them.
    fn restore_on(&mut self, hosts: &[usize]) {
        self.members.iter_mut().for_each(Member::kill);
        hosts.iter().for_each(|host| self.restore_and_start(*host));
    }

    fn restore_and_start(&mut self, host: usize) {
        let roster = roster(&self.members);
        let member = &mut self.members[host];
        member.kill();
        fs::remove_dir_all(member.data_dir()).unwrap();
        Keelctl::new(self.folder.path(), "").ok(&restore("backup.db", member, &roster));
        member.launch();
    }

    /// Has a first attempt on these hosts write, and the third host apply that for good.
    async fn first_attempt_on(&mut self, hosts: &[usize]) {
        self.restore_on(hosts);
        for _ in 0..10 {
            write(&self.members[2], "first").await;
        }
        self.members[2].stop().await;
    }

    async fn assert_second_attempt_is_whole(&self) {
        for member in &self.members[..2] {
            let value = until("a read", async || get(&member.client(), "key").await.ok()).await;
            assert_eq!(value, Some("second".into()));
        }
    }
}

#[tokio::test]
async fn a_member_of_an_earlier_restore_stops_alone_and_can_be_restored_again() {
    for first_hosts in [&[0, 1, 2][..], &[1, 2]] {
        let mut site = Site::new().await;
        site.first_attempt_on(first_hosts).await;
        site.restore_on(&[0, 1]);
        write(&site.members[0], "second").await;

        assert!(site.members[2].launch().failure().await.contains("have another history than this one"));
        site.assert_second_attempt_is_whole().await;
        let listed = site.members[0].client().call(&methods::MEMBER_LIST, pb::MemberListRequest::default()).await;
        assert_eq!(listed.unwrap().members.iter().filter(|member| !member.client_ur_ls.is_empty()).count(), 2);

        site.restore_and_start(2);
        let value = until("a read", async || get(&site.members[2].client(), "key").await.ok()).await;
        assert_eq!(value, Some("second".into()));
    }
}

#[tokio::test]
async fn a_member_of_an_earlier_restore_that_is_up_first_wins_nobody_over() {
    let mut site = Site::new().await;
    site.first_attempt_on(&[0, 1, 2]).await;
    site.restore_on(&[]);
    site.members[2].launch();
    site.restore_and_start(0);
    site.members[0].process().says("has come back with another data directory").await;
    site.members[2].process().says("have different histories").await;
    assert_eq!(own_values(&site.members[0]).await, ["backed up"]);
    assert_eq!(own_values(&site.members[2]).await, ["first"]);

    site.restore_and_start(1);
    write(&site.members[0], "second").await;
    assert!(site.members[2].process().failure().await.contains("have another history than this one"));
    site.assert_second_attempt_is_whole().await;
}

#[tokio::test]
async fn a_member_that_forces_a_cluster_of_its_own_does_not_stop_the_majority() {
    let mut members = cluster(3, &QUICK).await;
    members[2].flags.push("--force-new-cluster".into());
    members[2].launch();
    for member in &mut members[..2] {
        member.process().says("was removed").await;
    }
    write(&members[0], "on").await;
    assert_eq!(get(&members[1].client(), "key").await, Ok(Some("on".into())));

    // Alone, and so without a leader, a member believes it.
    members[0].kill();
    assert!(members[1].process().exit().await.success());
    assert!(members[1].process().output().contains("has been removed"));
}
