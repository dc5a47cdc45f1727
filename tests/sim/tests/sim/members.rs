//! Members that leave, lose their data, fall behind or are restored.

use std::sync::Arc;

use keelson_api::{Error, pb};
use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Revision, SnapshotReader, Staging};
use keelson_member::state::SavedState;
use keelson_member::{Failure, Fault, Identity, InitialState, Op, Reply, Request, bootstrap_cluster, kv};
use keelson_sim::requests::put;
use keelson_sim::{MILLISECOND, Settings, Stop, World};

use crate::{FOREVER, cluster, version};

#[test]
fn a_member_that_lost_its_directory_stops_even_under_a_leader_that_never_knew_it() {
    for new_leader in [false, true] {
        let (mut world, leader, followers) = cluster(3);
        world.stop(followers[0], Stop::Kill);
        if new_leader {
            world.request(leader, Request::MoveLeader(Some(world.id(followers[1]))));
            world.wait("the transfer", |world| world.leader() == Some(followers[1]));
        }
        world.wipe(followers[0]);
        world.start_after(followers[0], 0);
        world.wait("it to stop", |world| matches!(world.fault_of(followers[0]), Some(Fault::LostData)));
    }
}

#[test]
fn a_removed_leader_hands_over_and_stops() {
    let (mut world, leader, followers) = cluster(3);
    world.propose(followers[0], Op::RemoveMember(world.id(leader).0));
    world.wait("it to stop", |world| matches!(world.fault_of(leader), Some(Fault::Removed)));
    world.call_ok(followers[0], put("key", "value"));
}

#[test]
fn a_killed_leader_is_replaced_in_one_term_and_without_an_election_timeout() {
    for (seed, members) in (0..10).zip([3, 5].into_iter().cycle()) {
        let settings =
            Settings { heartbeat: 100 * MILLISECOND, election: 1000 * MILLISECOND, ..Settings::reliable(members) };
        let mut world = World::ready(seed, settings);
        let (leader, followers) = world.leader_and_followers();
        let term = world.published(leader).unwrap().stats.term;
        let began = world.now();
        world.stop(leader, Stop::Kill);
        world.call_ok(followers[0], put("key", "value"));
        assert!(world.now() - began < 200 * MILLISECOND, "seed {seed}");
        assert_eq!(world.published(followers[0]).unwrap().stats.term, term.next(), "seed {seed}");
    }
}

#[test]
fn a_forced_cluster_keeps_its_whole_log_and_goes_on_alone() {
    let (mut world, leader, followers) = cluster(3);
    for &follower in &followers {
        world.stop(follower, Stop::PowerCut);
    }
    world.begin_call(leader, put("uncommitted", "value"));
    world.pass(10 * MILLISECOND);
    for force in [true, false] {
        world.stop(leader, Stop::PowerCut);
        world.settings.force_new_cluster = force;
        world.start_after(leader, 0);
        world.wait("it to lead", |world| world.published(leader).is_some_and(|published| published.stats.leads_alone));
        assert_eq!(version(&world, leader, "uncommitted"), 1);
        world.call_ok(leader, put("key", force.to_string()));
    }
    world.check_history(leader);
}

#[test]
fn a_restore_can_put_every_old_revision_out_of_reach_under_a_new_cluster_id() {
    let (mut world, member, _) = cluster(1);
    let old = world.call_ok(member, put("key", "value"));
    let answer = world.request(member, Request::Backup);
    world.pass(MILLISECOND);
    let Some(Ok(Reply::Backup(backup))) = answer.take() else { panic!("no backup") };
    let bytes = backup.collect::<Result<Vec<_>, _>>().unwrap().concat();

    let [(_, old_id), (cluster, cluster_id)] =
        ["old", "new"].map(|salt| bootstrap_cluster([("m".into(), vec![])], salt));
    assert_ne!(old_id, cluster_id);
    let disk = Arc::new(SimDisk::new(0));
    let options = world.settings.options;
    let mut staging = Staging::new(disk.clone(), &options);
    staging.add_all(&mut SnapshotReader::new(&bytes[..]).unwrap()).unwrap();
    let identity = Identity { cluster_id, ..Default::default() };
    let state = SavedState { cluster, ..Default::default() };
    let initial = InitialState { revision: Revision(1000), compacted: Revision(1000), ..InitialState::new(&state) };
    keelson_member::create_directory(staging, &identity, initial, 0).unwrap();

    let engine = Engine::open(disk, options).unwrap().unwrap().engine;
    let read =
        |revision| kv::range(engine.view(), &pb::RangeRequest { key: "key".into(), revision, ..Default::default() });
    assert!(matches!(read(old), Err(Failure::Refused(Error::Compacted))));
    let now = read(0).unwrap();
    assert_eq!((now.header.unwrap().revision, now.kvs[0].mod_revision), (1000, old));
}

#[test]
fn a_member_catches_up_by_one_snapshot_though_the_writes_meanwhile_outgrow_the_usual_log() {
    let (mut world, leader, followers) = cluster(3);
    let behind = followers[0];
    let value = "v".repeat(1000);
    world.stop(behind, Stop::Kill);
    for number in 0..300 {
        world.call_ok(leader, put(format!("key-{number}"), value.clone()));
    }
    // Its stalled disk makes the snapshot take as long as these writes do, which are three times the usual log.
    world.stall_disk(behind, FOREVER);
    world.start_after(behind, 0);
    world.pass(500 * MILLISECOND);
    for _ in 0..200 {
        world.call_ok(leader, put("hot", value.clone()));
    }
    world.stall_disk(behind, 0);
    world.wait("it to catch up", |world| world.revision(behind) == world.revision(leader));
    assert_eq!(world.published(behind).unwrap().stats.snapshots_installed, 1);

    // The usual limits hold again.
    world.pass(100 * MILLISECOND);
    world.stop(behind, Stop::Kill);
    for _ in 0..200 {
        world.call_ok(leader, put("hot", value.clone()));
    }
    assert!(world.last_index(leader) - world.log_base(leader) <= world.settings.options.retained_entries);
}
