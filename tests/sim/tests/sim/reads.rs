//! Reads that must not be stale.

use keelson_api::pb;
use keelson_api::pb::request_op::Request::RequestRange;
use keelson_check::{Outcome, Request};
use keelson_member::Op;
use keelson_member::state::MemberRecord;
use keelson_sim::requests::{get, put};
use keelson_sim::{MILLISECOND, Stop};

use crate::{FOREVER, cluster};

#[test]
fn a_leader_that_is_cut_off_answers_no_linearizable_read() {
    let (mut world, leader, followers) = cluster(3);
    world.isolate(leader, FOREVER);
    world.pause(leader, FOREVER);
    world.call_ok(followers[0], put("key", "value"));
    let read = world.begin_call(leader, get("key"));
    world.pause(leader, 0);
    assert!(matches!(world.await_call(read).outcome, Outcome::Unknown));
}

#[test]
fn a_read_does_not_join_a_round_that_began_before_it() {
    let (mut world, leader, followers) = cluster(3);
    world.delay_link(leader, followers[0], 40 * MILLISECOND);
    let early = world.begin_call(followers[0], get("key"));
    world.pass(10 * MILLISECOND);
    world.call_ok(leader, put("key", "value"));
    world.stall_disk(followers[0], 50 * MILLISECOND);
    let late = world.begin_call(followers[0], get("key"));
    assert_eq!(world.await_call(early).revision(), Some(1));
    assert_eq!(world.await_call(late).revision(), Some(2));
}

#[test]
fn a_read_does_not_take_a_late_answer_to_an_earlier_round() {
    let (mut world, leader, followers) = cluster(3);
    // Long enough for the first round to be given up, after half an election timeout.
    world.delay_link(leader, followers[0], 110 * MILLISECOND);
    world.begin_call(followers[0], get("key"));
    world.pass(10 * MILLISECOND);
    world.call_ok(leader, put("key", "value"));
    world.stall_disk(followers[0], 140 * MILLISECOND);
    world.delay_link(followers[0], leader, 120 * MILLISECOND);
    let late = world.begin_call(followers[0], get("key"));
    assert_eq!(world.await_call(late).revision(), Some(2));
}

#[test]
fn a_new_leader_answers_no_read_before_it_has_committed() {
    let (mut world, leader, followers) = cluster(3);
    let before = world.last_index(leader);
    let write = world.begin_call(leader, put("key", "value"));
    world.wait("the entry to arrive", |world| followers.iter().all(|machine| world.last_index(*machine) > before));
    for &follower in &followers {
        world.cut_link(leader, follower, FOREVER);
    }
    assert_eq!(world.await_call(write).revision(), Some(2));
    world.stop(leader, Stop::Kill);
    world.wait("the leader to be missed", |world| world.published(followers[0]).unwrap().stats.leader.is_none());
    let reads = [0, 1].map(|machine| world.begin_call(followers[machine], get("key")));
    assert_eq!(reads.map(|read| world.await_call(read).revision()), [Some(2); 2]);
}

/// The only voter tells a learner of a commit before it applies the entry itself.
#[test]
fn a_member_reads_without_a_barrier_only_while_there_is_no_other() {
    let (mut world, member, _) = cluster(1);
    assert!(world.published(member).unwrap().stats.leads_alone);
    world.propose(member, Op::AddMember(MemberRecord { id: 7, learner: true, ..Default::default() }));
    world.wait("the learner", |world| world.published(member).unwrap().cluster.members.len() == 2);
    assert!(!world.published(member).unwrap().stats.leads_alone);
    assert_eq!(world.call_ok(member, get("key")), 1);
}

#[test]
fn a_burst_of_writes_is_applied_in_parts_and_reads_still_need_no_barrier() {
    let (mut world, member, _) = cluster(1);
    world.stall_disk(member, 20 * MILLISECOND);
    let writes = Vec::from_iter((0..300).map(|n| world.begin_call(member, put("key", n.to_string()))));
    let mut revisions = std::collections::BTreeSet::new();
    world.wait("the last write", |world| {
        assert!(world.published(member).unwrap().stats.leads_alone);
        revisions.insert(world.revision(member));
        world.revision(member) == 301
    });
    assert!(revisions.len() > 8, "{revisions:?}");
    for write in writes {
        assert!(world.await_call(write).revision().is_some());
    }
    world.check_history(member);
}

#[test]
fn a_serializable_read_does_not_go_back_after_a_crash() {
    for how in [Stop::Kill, Stop::PowerCut] {
        let (mut world, _, followers) = cluster(3);
        let follower = followers[0];
        let written = world.call_ok(follower, put("key", "value"));
        world.stop(follower, how);
        world.isolate(follower, 50 * MILLISECOND);
        world.start_after(follower, 0);
        world.wait("its start", |world| world.published(follower).is_some());
        assert!(world.revision(follower) < written, "it does not know that the write is committed");
        let read = pb::RangeRequest { key: "key".into(), serializable: true, ..Default::default() };
        assert_eq!(world.call_ok(follower, Request::Kv(RequestRange(read))), written);
    }
}
