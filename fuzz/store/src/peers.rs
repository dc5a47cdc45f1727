//! Messages from a peer, given to members of a running cluster.
//!
//! An input is a list of steps. Each is a byte for its kind, a byte for the members concerned, and a payload.

use bytes::Bytes;
use keelson_api::pb::compare::TargetUnion;
use keelson_api::pb::request_op::Request as TxnOp;
use keelson_api::{auth, pb};
use keelson_engine::LeaseId;
use keelson_member::state::{MemberRecord, SavedLease};
use keelson_member::{Caller, Input, Op, PeerMessage, Request, TICK};
use keelson_raft::MemberId;
use prost::Message;

use crate::cluster::{Cluster, IDS, Nobody, encode};
use crate::input;

const MAX_STEPS: usize = 32;

/// The payload is a message.
const MESSAGE: u8 = 0;
/// The payload is a command, which reaches the leader in a message that is in order. So mutations go to the command.
const COMMAND: u8 = 1;
const MEMBER_CHANGE: u8 = 2;
const TICKS: u8 = 3;
const POWER_CUT: u8 = 4;
const KINDS: u8 = 5;

/// The first byte of a message.
const RAFT: u8 = 0;
const OTHER: u8 = 1;

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    forward: Forward,
}

#[derive(Message)]
struct Forward {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 3)]
    number: u64,
    #[prost(bytes = "vec", repeated, tag = 4)]
    commands: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = 5)]
    member_changes: Vec<Vec<u8>>,
}

/// Says whether every message could be decoded, and every command reached the leader's log.
pub fn run(bytes: &[u8]) -> bool {
    let mut cluster = Cluster::new();
    let mut accepted = true;
    for (number, step) in (1..).zip(input::split(bytes).iter().take(MAX_STEPS)) {
        let [kind, who, payload @ ..] = &step[..] else { continue };
        // Member 4 is a stranger.
        let (from, to) = (MemberId(u64::from(who >> 4) % 4 + 1), MemberId(u64::from(who & 15) % 3 + 1));
        match kind % KINDS {
            MESSAGE => accepted &= give(&mut cluster, from, to, payload),
            kind @ (COMMAND | MEMBER_CHANGE) => {
                let Some(leader) = cluster.leader() else { continue };
                let last = |cluster: &Cluster| cluster.leader().map(|leader| leader.engine().log().last().index);
                let to = leader.identity().member_id();
                let term = leader.raft().term().0;
                let before = last(&cluster);
                let mut forward = Forward { term, number, ..Forward::default() };
                if kind == COMMAND {
                    &mut forward.commands
                } else {
                    &mut forward.member_changes
                }
                .push(payload.into());
                give(&mut cluster, from, to, &[vec![OTHER], Envelope { forward }.encode_to_vec()].concat());
                accepted &= last(&cluster) != before;
            }
            TICKS => (0..=who % 8).for_each(|_| cluster.pass(TICK * (1 + u32::from(who >> 6) * 50))),
            _ => cluster.cut_power(to),
        }
    }
    cluster.pass(TICK);
    cluster.check();
    accepted
}

fn give(cluster: &mut Cluster, from: MemberId, to: MemberId, bytes: &[u8]) -> bool {
    let Some(message) = PeerMessage::decode(Bytes::copy_from_slice(bytes)) else {
        return false;
    };
    let canonical = encode(message.clone());
    assert_eq!(PeerMessage::decode(canonical.clone()).map(encode), Some(canonical), "encoding changes a message");
    cluster.deceived |= bytes[0] == RAFT;
    cluster.input(to, Input::Peer { from, message });
    true
}

/// What real members say and forward, for each of the stories and for a change of leader.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for ops in stories().into_iter().map(Some).chain([None]) {
        let mut cluster = Cluster::new();
        let leader = cluster.leader().unwrap().identity().member_id();
        let follower = IDS.into_iter().find(|id| *id != leader).unwrap();
        let start = cluster.sent.len();
        let mut commands = Vec::new();
        match ops {
            Some(ops) => {
                for op in ops {
                    let proposal = cluster.member(follower).proposer().propose(Caller::trusted(), op);
                    let next = cluster.sent.len();
                    cluster.input(follower, Input::Request(Request::Write(proposal), Nobody));
                    let Envelope { forward } = Envelope::decode(&cluster.sent[next].2[1..]).unwrap();
                    commands.extend(forward.commands.iter().map(|data| [&[COMMAND, 0], &data[..]].concat()));
                    commands
                        .extend(forward.member_changes.iter().map(|data| [&[MEMBER_CHANGE, 0], &data[..]].concat()));
                }
                commands.extend([vec![TICKS, 0xc3], vec![POWER_CUT, 0], vec![TICKS, 7]]);
                seeds.push(input::join(commands));
            }
            None => {
                cluster.input(follower, Input::Request(Request::Barrier, Nobody));
                cluster.input(follower, Input::Request(Request::LeaseTime(LeaseId(1)), Nobody));
                cluster.pass(TICK);
                cluster.input(leader, Input::Request(Request::MoveLeader(Some(follower)), Nobody));
            }
        }
        let step = |(from, to, bytes): &(MemberId, MemberId, Bytes)| {
            [&[MESSAGE, ((from.0 - 1) << 4 | (to.0 - 1)) as u8], &bytes[..]].concat()
        };
        let steps: Vec<_> = cluster.sent[start..].iter().take(MAX_STEPS).map(step).collect();
        seeds.extend(steps.chunks(4).map(input::join));
    }
    seeds
}

fn stories() -> [Vec<Op>; 4] {
    let put =
        |key: &'static str, lease| pb::PutRequest { key: key.into(), value: "v".into(), lease, ..Default::default() };
    let delete = pb::DeleteRangeRequest { key: "a".into(), range_end: "c".into(), prev_kv: true };
    let range = pb::RangeRequest { key: "a".into(), revision: 2, ..Default::default() };
    let txn = |requests: Vec<TxnOp>| pb::TxnRequest {
        compare: vec![pb::Compare {
            key: "a".into(),
            target_union: Some(TargetUnion::Version(1)),
            ..Default::default()
        }],
        success: requests.into_iter().map(|request| pb::RequestOp { request: Some(request) }).collect(),
        failure: Vec::new(),
    };
    let touch = pb::PutRequest { key: "a".into(), ignore_value: true, ignore_lease: true, ..Default::default() };
    let inner = txn(vec![TxnOp::RequestPut(touch), TxnOp::RequestRange(range)]);
    let keys = vec![
        Op::Put(put("a", 0)),
        Op::Txn(txn(vec![TxnOp::RequestDeleteRange(delete.clone()), TxnOp::RequestTxn(inner)])),
        Op::Delete(delete),
        Op::Compact(3),
    ];
    let grant = |id| Op::Grant(pb::LeaseGrantRequest { id, ttl: 1 });
    let leases = vec![
        grant(1),
        grant(2),
        Op::Put(put("a", 1)),
        Op::Put(put("b", 2)),
        Op::Renew(1),
        Op::Expire(SavedLease { id: 1, ttl: 1, renewed: 6 }),
        Op::Revoke(2),
        Op::Alarm(pb::AlarmRequest { action: 1, member_id: 1, alarm: 1 }),
    ];
    let learner = MemberRecord { id: 4, peer_urls: vec!["4".into()], learner: true, ..Default::default() };
    let members = vec![
        Op::AddMember(learner),
        Op::UpdateMember(pb::MemberUpdateRequest { id: 4, peer_ur_ls: vec!["5".into()] }),
        Op::Announce(MemberRecord { id: 4, name: "4".into(), incarnation: 4, ..Default::default() }),
        Op::RemoveMember(4),
    ];
    let root = || "root".to_owned();
    let password = || "hash".to_owned();
    let perm = Some(auth::Permission { perm_type: 2, key: "a".into(), range_end: "c".into() });
    let users = vec![
        Op::OfferTokenKey("key".into()),
        Op::AddUser(pb::AuthUserAddRequest { name: root(), hashed_password: password(), ..Default::default() }),
        Op::AddRole(root()),
        Op::GrantRole(pb::AuthUserGrantRoleRequest { user: root(), role: root() }),
        Op::GrantPermission(pb::AuthRoleGrantPermissionRequest { name: root(), perm }),
        Op::EnableAuth(true),
        Op::Put(put("a", 0)),
        Op::SetPassword(pb::AuthUserChangePasswordRequest { name: root(), ..Default::default() }),
        Op::RevokePermission(pb::AuthRoleRevokePermissionRequest {
            role: root(),
            key: "a".into(),
            range_end: "c".into(),
        }),
        Op::EnableAuth(false),
        Op::RevokeRole(pb::AuthUserRevokeRoleRequest { name: root(), role: root() }),
        Op::DeleteRole(root()),
        Op::DeleteUser(root()),
    ];
    [keys, leases, members, users]
}
