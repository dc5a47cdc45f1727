//! Writes that must be durable when acknowledged, and be applied once.

use keelson_api::pb::request_op::Request::{RequestPut, RequestRange};
use keelson_api::{Error, pb};
use keelson_check::{Outcome, Request};
use keelson_member::Stats;
use keelson_sim::requests::{put, txn};
use keelson_sim::{MILLISECOND, SECOND, Stop, Time, World};

use crate::{FOREVER, cluster, is_kv_answer, outcome, version};

#[test]
fn a_lone_member_acknowledges_only_what_it_has_synced() {
    let (mut world, member, _) = cluster(1);
    for attempt in 0..10 {
        world.stall_disk(member, FOREVER);
        let before = world.revision(member);
        let call = world.begin_call(member, put("key", attempt.to_string()));
        world.pass(SECOND / 2);
        assert!(world.is_open(call) && world.revision(member) == before);
        world.stall_disk(member, 0);
        assert!(is_kv_answer(&world.await_call(call).outcome));
        world.stop(member, Stop::PowerCut);
        world.start_after(member, 0);
        world.wait("the write to be back", |world| world.revision(member) == before + 1);
    }
    world.check_history(member);
}

#[test]
fn an_entry_that_followers_commit_is_not_read_on_the_leader_before_its_own_sync() {
    let (mut world, leader, followers) = cluster(3);
    world.stall_disk(leader, FOREVER);
    let call = world.begin_call(leader, put("key", "value"));
    world.wait("the followers to apply", |world| {
        followers.iter().all(|machine| version(world, *machine, "key") == 1)
    });
    world.pass(100 * MILLISECOND);
    assert!(world.is_open(call) && version(&world, leader, "key") == 0);

    world.stop(leader, Stop::PowerCut);
    world.stall_disk(leader, 0);
    world.start_after(leader, 0);
    world.wait("the old leader to catch up", |world| world.revision(leader) == 2);
    world.check_history(leader);
}

#[test]
fn a_transaction_that_reads_a_future_revision_is_refused_on_every_member() {
    let (mut world, leader, followers) = cluster(3);
    let read = RequestRange(pb::RangeRequest { key: "key".into(), revision: 99, ..Default::default() });
    let write = RequestPut(pb::PutRequest { key: "key".into(), ..Default::default() });
    let refusal = outcome(&mut world, followers[0], Request::Kv(txn(vec![], vec![read, write], vec![])));
    assert!(matches!(refusal, Outcome::Refused(Error::FutureRevision)));
    world.stop(followers[1], Stop::Kill);
    world.start_after(followers[1], 0);
    assert_eq!(world.call_ok(leader, put("other", "value")), 2);
    world.wait("all to apply or replay", |world| (0..3).all(|machine| world.revision(machine) == 2));
    assert!((0..3).all(|machine| version(&world, machine, "key") == 0));
    world.check_history(followers[1]);
}

#[test]
fn a_forwarded_write_is_applied_once_whenever_its_leader_dies() {
    for delay in (0..2000).step_by(100) {
        let (mut world, leader, followers) = cluster(3);
        world.cut_link(leader, followers[0], FOREVER);
        let call = world.begin_call(followers[0], put("key", "value"));
        world.pass(delay);
        world.stop(leader, Stop::Kill);
        assert_eq!(world.await_call(call).revision(), Some(2), "after {delay} µs");
        world.pass(SECOND);
        assert_eq!(version(&world, followers[0], "key"), 1, "after {delay} µs");
    }
}

#[test]
fn a_write_from_before_a_restart_answers_nobody_after_it() {
    let (mut world, leader, followers) = cluster(3);
    let restart = |world: &mut World| {
        world.stop(followers[0], Stop::Kill);
        world.start_after(followers[0], 0);
        world.wait("its leader", |world| {
            world.published(followers[0]).is_some_and(|published| published.stats.leader.is_some())
        });
    };
    // Each write is then the first of its process.
    restart(&mut world);
    world.delay_link(followers[0], leader, 100 * MILLISECOND);
    world.begin_call(followers[0], put("key", "before"));
    world.pass(MILLISECOND);
    restart(&mut world);
    assert_eq!(world.call_ok(followers[0], put("key", "after")), 3);
    world.check_history(leader);
}

#[test]
fn entries_per_sync_rise_with_load_on_every_member() {
    let (mut world, leader, _) = cluster(3);
    let mut entries_per_sync = |gap: Time| {
        let counted = |world: &World| [0, 1, 2].map(|machine| world.published(machine).unwrap().stats);
        world.pass(SECOND / 4);
        let before = counted(&world);
        for number in 0..200 {
            world.begin_call(leader, put("key", format!("{gap}-{number}")));
            world.pass(gap);
        }
        world.pass(SECOND / 4);
        let rate = |(old, new): (Stats, Stats)| {
            (new.synced_entries - old.synced_entries) as f64 / (new.syncs - old.syncs) as f64
        };
        before.into_iter().zip(counted(&world)).map(rate).collect::<Vec<_>>()
    };
    let [light, medium, heavy] = [5000, 150, 15].map(&mut entries_per_sync);
    for machine in 0..3 {
        assert!(
            light[machine] <= 1.0 && medium[machine] > 2.0 && heavy[machine] > 4.0 * medium[machine],
            "{light:?} {medium:?} {heavy:?}"
        );
    }
}
