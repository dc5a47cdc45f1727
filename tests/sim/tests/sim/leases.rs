use keelson_check::Request::Renew;
use keelson_engine::LeaseId;
use keelson_member::{Reply, Request};
use keelson_sim::shapes::{grant, leased_put, put};
use keelson_sim::{MILLISECOND, SECOND};

use crate::{FOREVER, cluster, version};

#[test]
fn a_leader_with_a_stuck_disk_loses_office_and_neither_renews_nor_revokes() {
    let (mut world, leader, followers) = cluster(3);
    world.must(leader, grant(1, 1));
    world.must(leader, leased_put("key", "value", 1));
    world.stick_disk(leader, FOREVER);
    let renewal = world.begin(leader, Renew(1));
    for _ in 0..10 {
        world.must(followers[0], Renew(1));
        world.pass(300 * MILLISECOND);
    }
    assert!(world.leader().is_some_and(|new| new != leader) && world.is_open(renewal));
    world.stick_disk(leader, 0);
    world.pass(300 * MILLISECOND);
    assert!((0..3).all(|at| version(&world, at, "key") == 1));
    world.check_through(leader);
}

#[test]
fn an_expiry_is_void_if_a_renewal_gets_into_the_log_first() {
    let (mut world, leader, followers) = cluster(3);
    world.must(leader, grant(1, 1));
    world.must(leader, leased_put("key", "value", 1));
    world.pass(950 * MILLISECOND);
    followers.iter().for_each(|at| world.stick_disk(*at, 100 * MILLISECOND));
    let before = world.last_index(leader);
    world.must(leader, Renew(1));
    assert_eq!(world.last_index(leader), before + 2, "the expiry follows the renewal");
    world.pass(900 * MILLISECOND);
    assert_eq!(version(&world, leader, "key"), 1);
    world.wait("the lease to expire", |world| version(world, leader, "key") == 0);
    world.check_through(leader);
}

#[test]
fn a_lease_expires_however_often_the_leader_changes() {
    let (mut world, first, _) = cluster(3);
    world.must(first, grant(1, 2));
    world.must(first, leased_put("key", "value", 1));
    for _ in 0..8 {
        let (leader, _) = world.roles();
        world.ask(leader, Request::MoveLeader(None));
        world.pass(300 * MILLISECOND);
        assert_ne!(world.leader(), Some(leader));
    }
    assert_eq!(version(&world, first, "key"), 0);
    world.check_through(first);
}

#[test]
fn many_leases_expire_a_few_at_a_time_between_writes() {
    let (mut world, only, _) = cluster(1);
    let grants: Vec<_> = (1..=2000).map(|id| world.begin(only, grant(id, 1))).collect();
    world.end(grants[1999]);
    let before = world.last_index(only);
    world.wait("the first expiry", |world| world.last_index(only) > before);
    world.must(only, put("key", "value"));
    assert!(world.last_index(only) < before + 500);
    world.wait("the last expiry", |world| world.last_index(only) == before + 2001);
}

#[test]
fn a_follower_that_was_away_gives_the_time_that_the_leader_has_left() {
    let (mut world, leader, followers) = cluster(3);
    world.isolate(followers[0], 3 * SECOND);
    world.must(leader, grant(1, 10));
    world.pass(3 * SECOND + SECOND / 2);
    let answer = world.ask(followers[0], Request::LeaseTime(LeaseId(1)));
    world.pass(10 * MILLISECOND);
    assert!(matches!(answer.take(), Some(Ok(Reply::Lease { granted: 10, seconds_left: 6 }))));
}
