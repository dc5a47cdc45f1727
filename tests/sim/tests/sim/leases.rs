//! Leases under changes of leader and slow disks.

use keelson_check::Request::Renew;
use keelson_engine::LeaseId;
use keelson_member::{Reply, Request};
use keelson_sim::requests::{grant, leased_put, put};
use keelson_sim::{MILLISECOND, SECOND};

use crate::{FOREVER, cluster, version};

#[test]
fn a_leader_with_a_stalled_disk_steps_down_and_neither_renews_nor_revokes() {
    let (mut world, leader, followers) = cluster(3);
    world.call_ok(leader, grant(1, 1));
    world.call_ok(leader, leased_put("key", "value", 1));
    world.stall_disk(leader, FOREVER);
    let renewal = world.begin_call(leader, Renew(1));
    for _ in 0..10 {
        world.call_ok(followers[0], Renew(1));
        world.pass(300 * MILLISECOND);
    }
    assert!(world.leader().is_some_and(|new| new != leader) && world.is_open(renewal));
    world.stall_disk(leader, 0);
    world.pass(300 * MILLISECOND);
    assert!((0..3).all(|machine| version(&world, machine, "key") == 1));
    world.check_history(leader);
}

#[test]
fn an_expiry_is_void_if_a_renewal_gets_into_the_log_first() {
    let (mut world, leader, followers) = cluster(3);
    world.call_ok(leader, grant(1, 1));
    world.call_ok(leader, leased_put("key", "value", 1));
    world.pass(950 * MILLISECOND);
    for &follower in &followers {
        world.stall_disk(follower, 100 * MILLISECOND);
    }
    let before = world.last_index(leader);
    world.call_ok(leader, Renew(1));
    assert_eq!(world.last_index(leader), before + 2, "the expiry follows the renewal");
    world.pass(900 * MILLISECOND);
    assert_eq!(version(&world, leader, "key"), 1);
    world.wait("the lease to expire", |world| version(world, leader, "key") == 0);
    world.check_history(leader);
}

#[test]
fn a_lease_expires_however_often_the_leader_changes() {
    let (mut world, first, _) = cluster(3);
    world.call_ok(first, grant(1, 2));
    world.call_ok(first, leased_put("key", "value", 1));
    for _ in 0..8 {
        let (leader, _) = world.leader_and_followers();
        world.request(leader, Request::MoveLeader(None));
        world.pass(300 * MILLISECOND);
        assert_ne!(world.leader(), Some(leader));
    }
    assert_eq!(version(&world, first, "key"), 0);
    world.check_history(first);
}

#[test]
fn many_leases_expire_a_few_at_a_time_between_writes() {
    let (mut world, member, _) = cluster(1);
    let grants: Vec<_> = (1..=2000).map(|id| world.begin_call(member, grant(id, 1))).collect();
    world.await_call(grants[1999]);
    let before = world.last_index(member);
    world.wait("the first expiry", |world| world.last_index(member) > before);
    world.call_ok(member, put("key", "value"));
    assert!(world.last_index(member) < before + 500);
    world.wait("the last expiry", |world| world.last_index(member) == before + 2001);
}

#[test]
fn a_follower_that_was_away_gives_the_time_that_the_leader_has_left() {
    let (mut world, leader, followers) = cluster(3);
    world.isolate(followers[0], 3 * SECOND);
    world.call_ok(leader, grant(1, 10));
    world.pass(3 * SECOND + SECOND / 2);
    let answer = world.request(followers[0], Request::LeaseTime(LeaseId(1)));
    world.pass(10 * MILLISECOND);
    assert!(matches!(answer.take(), Some(Ok(Reply::Lease { granted: 10, seconds_left: 6 }))));
}
