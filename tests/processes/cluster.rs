//! Several members over real sockets.

use std::sync::Arc;

use futures_util::future::join_all;
use keelson_api::{Code, Error, methods, pb};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{Options, Record, Revision, Staging};
use keelson_member::InitialState;
use keelson_member::state::SavedState;

use crate::harness::{Member, every_key, get, initial_cluster, put, start_cluster, wait_for};
use crate::http::Http;

/// The hash of a member's keys, after a linearizable read has made it catch up.
async fn current_hash(member: &Member) -> u32 {
    get(&member.client(), "any").await.unwrap();
    member.client().call(&methods::HASH_KV, pb::HashKvRequest::default()).await.unwrap().hash
}

#[tokio::test]
async fn five_members_take_any_request_and_outlive_two_of_them() {
    let mut members = start_cluster(5, &[]).await;
    for (member, revision) in members.iter().zip(2..) {
        assert_eq!(put(&member.client(), &member.name, "before").await, Ok(revision));
    }

    let survivors = members.split_off(2);
    let killed: Vec<_> = members.drain(..).map(|member| member.name).collect();
    for member in &survivors {
        wait_for("a write", async || put(&member.client(), "after", &member.name).await.ok()).await;
        for name in &killed {
            assert_eq!(get(&member.client(), name).await, Ok(Some("before".into())));
        }
    }
    assert_eq!(current_hash(&survivors[0]).await, current_hash(&survivors[2]).await);
}

#[tokio::test]
async fn a_member_that_the_log_has_left_behind_gets_a_snapshot() {
    let mut members = start_cluster(3, &["--snapshot-catchup-entries=10"]).await;
    members[2].kill();
    let client = members[0].client();

    for number in 0..50 {
        put(&client, &format!("key-{}", number % 20), vec![number; 40_000]).await.unwrap();
    }
    members[2].restart().await;
    assert_eq!(current_hash(&members[2]).await, current_hash(&members[0]).await);
    assert_eq!(Http::plain(members[2].port.number()).metric("keelson_snapshots_installed_total").await, 1.0);

    members[2].restart().await;
    assert_eq!(get(&members[2].client(), "key-9").await, Ok(Some(vec![49; 40_000].into())));
}

#[tokio::test]
async fn without_a_quorum_only_serializable_reads_are_served() {
    let mut members = start_cluster(3, &[]).await;
    let client = members[0].client();

    put(&client, "kept", "1").await.unwrap();
    members.truncate(1);
    let (write, read) = tokio::join!(put(&client, "lost", "1"), get(&client, "kept"));
    assert_eq!((write, read), (Err(Error::Timeout), Err(Error::Timeout)));

    let request = pb::RangeRequest { serializable: true, ..every_key() };
    let stale = client.call(&methods::RANGE, request).await.unwrap();
    assert_eq!(stale.count, 1);
    assert_eq!(Http::plain(members[0].port.number()).open("/readyz").await.status, 503);
}

#[tokio::test]
async fn concurrent_writes_share_syncs_on_leader_and_followers() {
    let members = start_cluster(3, &[]).await;
    let client = members[0].client();
    let counts = async |member: &Member| {
        let http = Http::plain(member.port.number());
        get(&member.client(), "any").await.unwrap();
        (http.metric("keelson_log_synced_entries_total").await, http.metric("keelson_log_syncs_total").await)
    };

    let entries_per_sync = async |writers: usize| {
        let before = join_all(members.iter().map(counts)).await;
        for _ in 0..10 {
            assert!(join_all((0..writers).map(|_| put(&client, "key", "value"))).await.iter().all(Result::is_ok));
        }
        let after = join_all(members.iter().map(counts)).await;
        after
            .iter()
            .zip(before)
            .map(|((entries, syncs), (entries_before, syncs_before))| {
                (entries - entries_before) / (syncs - syncs_before)
            })
            .collect::<Vec<_>>()
    };

    let lone = entries_per_sync(1).await;
    let crowded = entries_per_sync(500).await;
    assert!(lone[0] <= 1.0 && crowded.iter().all(|ratio| *ratio > 1.0), "{lone:?} alone, {crowded:?} under load");
}

#[tokio::test]
async fn a_stopped_leader_hands_over_before_it_exits() {
    // No election could come by timeout within the test.
    let mut members = start_cluster(3, &["--election-timeout=50000"]).await;

    let old = members[0].id().await;
    members[0].stop().await;
    assert!(members[0].process().output().contains("handed over the lead"));
    let successor = async || Some(members[1].wait_for_leader().await).filter(|id| *id != old);
    assert_ne!(wait_for("the successor", successor).await, old);
}

#[tokio::test]
async fn a_member_that_lost_its_directory_is_refused_under_its_old_id() {
    let mut members = start_cluster(3, &[]).await;
    for state in ["new", "existing"] {
        members[2].kill();
        std::fs::remove_dir_all(members[2].data_dir()).unwrap();
        members[2].flags.push(format!("--initial-cluster-state={state}"));
        assert!(members[2].launch().wait_for_failure().await.contains("may have forgotten a vote"));
    }
    put(&members[0].client(), "still", "working").await.unwrap();
}

#[tokio::test]
async fn a_member_of_another_cluster_gets_nothing() {
    let mut members: Vec<_> = ["a", "b", "stranger"].map(|name| Member::new(name, &[])).into();
    let peers = format!("--initial-cluster={}", initial_cluster(&members));
    members[2].flags.push("--initial-cluster-token=other".into());
    for member in &mut members {
        member.flags.push(peers.clone());
        member.launch();
    }

    wait_for("a write", async || put(&members[0].client(), "secret", "1").await.ok()).await;
    members[2].process().wait_for_output("and the callee of another").await;
    let seen = members[2]
        .client()
        .call(&methods::RANGE, pb::RangeRequest { serializable: true, ..every_key() })
        .await;
    assert_eq!((seen.unwrap().count, members[2].status().await.unwrap().leader), (0, 0));
}

#[tokio::test]
async fn a_learner_stays_one_through_an_update_and_can_then_be_promoted() {
    let first = Member::alone(&[]).await;
    let mut second = Member::new("second", &["--initial-cluster-state=existing"]);
    let client = first.client();

    let add = pb::MemberAddRequest { peer_ur_ls: vec![second.port.url()], is_learner: true };
    let id = client.call(&methods::MEMBER_ADD, add).await.unwrap().member.unwrap().id;
    let update = pb::MemberUpdateRequest { id, peer_ur_ls: vec![second.peer_port.url()] };
    let listed = client.call(&methods::MEMBER_UPDATE, update).await.unwrap().members;
    assert!(listed.iter().any(|member| member.id == id && member.is_learner));

    second.flags.push(format!("--initial-cluster={}", initial_cluster([&first, &second])));
    second.restart().await;
    assert_eq!(put(&second.client(), "key", "1").await, Err(Error::NotForLearner));

    wait_for("the promotion", async || {
        client.call(&methods::MEMBER_PROMOTE, pb::MemberPromoteRequest { id }).await.ok()
    })
    .await;
    wait_for("a write", async || put(&second.client(), "key", "1").await.ok()).await;

    client.call(&methods::MEMBER_REMOVE, pb::MemberRemoveRequest { id }).await.unwrap();
    assert!(second.process().wait_for_exit().await.success() && second.process().output().contains("has been removed"));
    assert_eq!(get(&second.client(), "key").await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(get(&client, "key").await, Ok(Some("1".into())));
}

/// Creates the data directories of one cluster, each with one key at the same revision. The member named `odd` gets
/// another value than the rest.
fn create_diverged_directories(members: &[Member]) {
    let (cluster, cluster_id) = keelson_member::bootstrap_cluster(
        members.iter().map(|member| (member.name.clone(), vec![member.peer_port.url()])),
        "",
    );
    for member in members {
        let disk = Arc::new(Directory::lock(&member.data_dir(), WriteMethod::Pwrite).unwrap());
        let mut staging = Staging::new(disk, &Options::default());
        let value = if member.name == "odd" { "wrong" } else { "right" }.into();
        let record = Record {
            key: "k".into(),
            value,
            mod_revision: Revision(2),
            create_revision: Revision(2),
            version: 1,
            ..Record::default()
        };
        staging.add(&record).unwrap();

        let member_id = keelson_member::member_id(&[member.peer_port.url()], "").0;
        let identity = keelson_member::Identity { cluster_id, member_id, incarnation: 1, token: String::new() };
        let state = SavedState { cluster: cluster.clone(), ..SavedState::default() };
        let initial = InitialState { revision: Revision(2), ..InitialState::new(&state) };
        keelson_member::create_directory(staging, &identity, initial, 1).unwrap();
    }
}

#[tokio::test]
async fn a_member_that_differs_from_a_majority_stops_for_good_and_only_a_tie_raises_corrupt() {
    let mut members: Vec<_> = ["a", "b", "odd"].map(|name| Member::new(name, &["--corrupt-check-time=200ms"])).into();
    create_diverged_directories(&members);

    // The check at the start keeps the odd member out.
    members[0].launch();
    members[1].restart().await;
    members[2].flags.push("--initial-corrupt-check".into());
    members[0].wait_for_leader().await;
    assert!(members[2].launch().wait_for_failure().await.contains("differs from the others"));

    // With one member against one, neither can be blamed, so the alarm names no member.
    members[2].flags.pop();
    members[1].stop().await;
    members[2].restart().await;
    let client = members[0].client();
    let alarms = async || client.call(&methods::ALARM, pb::AlarmRequest::default()).await.ok()?.alarms.pop();
    let alarm = wait_for("the alarm", alarms).await;
    assert_eq!((alarm.alarm(), alarm.member_id), (pb::AlarmType::Corrupt, 0));
    assert_eq!(put(&client, "k", "new").await, Err(Error::Corrupt));

    // Once the majority is back, the odd member stops, and does not start again.
    members[1].launch();
    assert!(members[2].process().wait_for_failure().await.contains("differs from the others"));
    let again = members[2].launch().wait_for_failure().await;
    assert!(again.contains("diverged says") && !again.contains("serving clients"), "{again}");

    let action = pb::alarm_request::AlarmAction::Deactivate.into();
    let disarm_and_put = async || {
        client
            .call(&methods::ALARM, pb::AlarmRequest { action, alarm: alarm.alarm, member_id: 0 })
            .await
            .ok()?;
        put(&client, "k", "new").await.ok()
    };
    wait_for("the other two to take writes", disarm_and_put).await;
}
