//! Messages that no member of this release sends.

use std::sync::Arc;

use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Options, Revision, Staging};
use keelson_member::state::SavedState;
use keelson_member::{Config, Identity, InitialState, Input, Member, PeerMessage, TICK, Waiter};
use keelson_raft::MemberId;

struct Nobody;

impl Waiter for Nobody {
    fn is_abandoned(&self) -> bool {
        false
    }
}

fn sole_leader() -> Member<Nobody> {
    let disk = Arc::new(SimDisk::new(0));
    let options = Options { reserve_bytes: 16, ..Options::default() };
    let (cluster, cluster_id) = keelson_member::bootstrap_cluster([("only".into(), vec!["peer".into()])], "");
    let member_id = *cluster.members.keys().next().unwrap();
    let identity = Identity { cluster_id, member_id, incarnation: 1, token: String::new() };
    let state = SavedState { cluster, ..SavedState::default() };
    let initial = InitialState::new(&state);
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

fn settle(member: &mut Member<Nobody>) {
    for _ in 0..10 {
        member.replicate().unwrap();
        if let Some(write) = member.outputs().write.take() {
            member.handle(Input::Written(write.run())).unwrap();
        }
        member.apply().unwrap();
    }
}

/// A protobuf field of fewer than 128 bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn a_forwarded_write_of_an_unknown_kind_is_refused_and_stops_nobody() {
    let mut leader = sole_leader();
    let term = leader.raft().term().0 as u8;
    let last = leader.engine().log().last().index;
    let unknown = field(15, b"new");
    let broken = vec![0xff];
    let put = field(4, &field(1, b"key"));
    let forward = [vec![1 << 3, term], field(4, &unknown), field(4, &broken), field(4, &put)].concat();
    let message = PeerMessage::decode([vec![1], field(1, &forward)].concat().into()).unwrap();
    leader.handle(Input::Peer { from: MemberId(2), message }).unwrap();
    settle(&mut leader);

    let engine = leader.engine();
    assert_eq!((engine.applied().index, engine.view().revision()), (last.next(), Revision(2)));
    let [(MemberId(2), refusal)] = &leader.outputs().messages[..] else {
        panic!("the sender is not told")
    };
    assert!(format!("{refusal:?}").contains("upgrade the leader"));
}
