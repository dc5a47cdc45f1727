//! How a member handles messages that no member of this release sends. They are therefore encoded by hand.

use std::sync::Arc;

use keelson_api::Error;
use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, MAX_ENTRY_BYTES, Options, Revision, Staging};
use keelson_member::state::SavedState;
use keelson_member::{Config, Identity, InitialState, Input, Member, PeerMessage, Reply, Request, TICK, Waiter};
use keelson_raft::{Body, Entry, EntryKind, LeaderStatus, MemberId, Message};

/// No client waits in these tests.
struct Nobody;

impl Waiter for Nobody {
    fn is_abandoned(&self) -> bool {
        false
    }
}

/// The only member of a new cluster, on a simulated disk, once it has elected itself.
fn sole_leader() -> Member<Nobody> {
    sole_leader_at(Revision::FIRST)
}

/// Like [`sole_leader`], with a store that begins at `revision`.
fn sole_leader_at(revision: Revision) -> Member<Nobody> {
    let disk = Arc::new(SimDisk::new(0));
    let options = Options { reserve_bytes: 16, ..Options::default() };
    let (cluster, cluster_id) = keelson_member::bootstrap_cluster([("only".into(), vec!["peer".into()])], "");
    let member_id = *cluster.members.keys().next().unwrap();
    let identity = Identity { cluster_id, member_id, incarnation: 1, token: String::new() };
    let state = SavedState { cluster, ..SavedState::default() };
    let initial = InitialState { revision, ..InitialState::new(&state) };
    keelson_member::create_directory(Staging::new(disk.clone(), &options), &identity, initial, 1).unwrap();
    let config = Config {
        name: "only".into(),
        client_urls: Vec::new(),
        heartbeat: TICK,
        election: 10 * TICK,
        quota_bytes: u64::MAX,
        strict_reconfig: true,
        force_new_cluster: false,
        seed: 1,
    };
    let mut member = Member::start(config, Engine::open(disk, options).unwrap().unwrap()).unwrap();
    settle(&mut member);
    assert!(member.raft().is_leader());
    member
}

/// Runs enough steps for everything that is under way to be applied.
fn settle(member: &mut Member<Nobody>) {
    for _ in 0..10 {
        member.replicate().unwrap();
        if let Some(write) = member.outputs().write.take() {
            member.handle(Input::Written(write.run())).unwrap();
        }
        member.apply().unwrap();
        if let Some(task) = member.outputs().task.take() {
            member.handle(Input::TaskDone(task.run_with_pauses(&mut || false))).unwrap();
        }
    }
}

// From the peer protocol and the format of log entries.
const RAFT_MESSAGE_TAG: u8 = 0;
const MEMBER_MESSAGE_TAG: u8 = 1;
const ENVELOPE_FORWARD_FIELD: u8 = 1;
const FORWARD_TERM_FIELD: u8 = 1;
const FORWARD_COMMANDS_FIELD: u8 = 4;
const COMMAND_PUT_FIELD: u8 = 4;
const COMMAND_UNUSED_FIELD: u8 = 15;
const PUT_KEY_FIELD: u8 = 1;

/// A protobuf field that holds a number below 128.
fn number_field(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// A protobuf field that holds fewer than 128 bytes.
fn bytes_field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn a_forwarded_write_of_an_unknown_kind_is_refused_and_stops_nobody() {
    let mut leader = sole_leader();
    let term = leader.raft().term().0 as u8;
    let last = leader.engine().log().last().index;

    let unknown = bytes_field(COMMAND_UNUSED_FIELD, b"new");
    let malformed = vec![0xff];
    let put = bytes_field(COMMAND_PUT_FIELD, &bytes_field(PUT_KEY_FIELD, b"key"));
    let mut forward = number_field(FORWARD_TERM_FIELD, term);
    for command in [unknown, malformed, put] {
        forward.extend(bytes_field(FORWARD_COMMANDS_FIELD, &command));
    }
    let bytes = [vec![MEMBER_MESSAGE_TAG], bytes_field(ENVELOPE_FORWARD_FIELD, &forward)].concat();
    let message = PeerMessage::decode(bytes.into()).unwrap();
    leader.handle(Input::Peer { from: MemberId(2), message }).unwrap();
    settle(&mut leader);

    // Only the put has reached the log.
    let engine = leader.engine();
    assert_eq!((engine.applied().index, engine.view().revision()), (last.next(), Revision(2)));
    let [(MemberId(2), refusal)] = &leader.outputs().messages[..] else {
        panic!("the sender is not told")
    };
    assert!(format!("{refusal:?}").contains("upgrade the leader"));
}

#[test]
fn an_entry_that_is_too_large_for_the_log_is_rejected() {
    for (size, fits) in [(MAX_ENTRY_BYTES, true), (MAX_ENTRY_BYTES + 1, false)] {
        let mut member = sole_leader();
        let from = MemberId(2);
        let term = member.raft().term().next();
        let prev = member.engine().log().last();
        let entry = Entry { index: prev.index.next(), term, kind: EntryKind::Command, data: vec![0; size].into() };
        let body = Body::AppendEntries { status: LeaderStatus::default(), epoch: 0, prev, entries: vec![entry] };
        let mut chunks = vec![vec![RAFT_MESSAGE_TAG].into()];
        Message { from, to: member.identity().member_id(), term, body }.encode(&mut chunks);

        if let Some(message) = PeerMessage::decode(chunks.concat().into()) {
            member.handle(Input::Peer { from, message }).unwrap();
        }
        assert_eq!(member.engine().log().last() != prev, fits, "an entry of {size} bytes");
    }
}

/// The reply to a request that needs no other member.
fn ask(member: &mut Member<Nobody>, request: Request) -> Result<Reply, Error> {
    member.handle(Input::Request(request, Nobody)).unwrap();
    settle(member);
    let (Nobody, reply) = member.outputs().replies.pop().expect("the request is answered");
    reply
}

/// The snapshot of a new cluster after one put, which is at revision 2.
fn snapshot_after_one_put() -> Vec<u8> {
    let mut leader = sole_leader();
    let put = bytes_field(COMMAND_PUT_FIELD, &bytes_field(PUT_KEY_FIELD, b"key"));
    let mut forward = number_field(FORWARD_TERM_FIELD, leader.raft().term().0 as u8);
    forward.extend(bytes_field(FORWARD_COMMANDS_FIELD, &put));
    let bytes = [vec![MEMBER_MESSAGE_TAG], bytes_field(ENVELOPE_FORWARD_FIELD, &forward)].concat();
    let message = PeerMessage::decode(bytes.into()).unwrap();
    leader.handle(Input::Peer { from: MemberId(2), message }).unwrap();
    settle(&mut leader);

    let Ok(Reply::Backup(writer)) = ask(&mut leader, Request::Backup) else {
        panic!("there is no backup")
    };
    writer.flat_map(Result::unwrap).collect()
}

#[test]
fn a_snapshot_that_would_take_the_revision_back_is_refused() {
    let snapshot = snapshot_after_one_put();
    for (before, expected_error, after) in [(1, None, 2), (2, None, 2), (3, Some(Error::Corrupt), 3)] {
        let mut member = sole_leader_at(Revision(before));
        let from = MemberId(2);
        let term = member.raft().term().next();
        let prev = member.engine().log().last();
        let body = Body::AppendEntries { status: LeaderStatus::default(), epoch: 0, prev, entries: Vec::new() };
        let mut chunks = vec![vec![RAFT_MESSAGE_TAG].into()];
        Message { from, to: member.identity().member_id(), term, body }.encode(&mut chunks);
        let message = PeerMessage::decode(chunks.concat().into()).unwrap();
        member.handle(Input::Peer { from, message }).unwrap();

        let staged = Box::new(member.engine().stage().receive(&snapshot[..]).unwrap());
        let reply = ask(&mut member, Request::InstallSnapshot { from, term, staged });
        assert_eq!(reply.err(), expected_error, "from revision {before}");
        assert_eq!(member.engine().view().revision(), Revision(after));
    }
}
