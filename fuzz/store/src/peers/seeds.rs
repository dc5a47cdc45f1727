//! Seeds for the target `peers`: what real members say to each other, recorded while they do a little of everything.

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::pb::compare::TargetUnion;
use keelson_api::pb::request_op::Request as TxnOp;
use keelson_api::{auth, pb};
use keelson_engine::LeaseId;
use keelson_member::state::{MemberRecord, SavedLease};
use keelson_member::{Caller, Input, Op, Request, TICK};
use keelson_raft::{Index, MemberId};
use prost::Message;

use super::{
    ACTION_COMMAND, ACTION_MEMBER_CHANGE, ACTION_MESSAGE, ACTION_POWER_CUT, ACTION_TIME, Envelope, MAX_ACTIONS, Route,
};
use crate::cluster::{Cluster, MEMBER_IDS, NoClient};
use crate::input;

const MESSAGES_PER_SEED: usize = 4;
/// Arguments of [`ACTION_TIME`]: four jumps of 151 ticks, in which leases expire, and eight single ticks.
const SOME_SECONDS: u8 = 0xc3;
const EIGHT_TICKS: u8 = 7;

/// Valid inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for ops in [key_ops(), lease_ops(), member_ops(), auth_ops()] {
        let mut recording = Recording::new();
        let mut actions: Vec<_> = ops.into_iter().flat_map(|op| recording.propose_on_follower(op)).collect();
        actions.push(vec![ACTION_TIME, SOME_SECONDS]);
        actions.push(vec![ACTION_POWER_CUT, 0]);
        actions.push(vec![ACTION_TIME, EIGHT_TICKS]);
        seeds.push(input::join(actions));
        seeds.extend(recording.message_seeds());
    }

    let mut recording = Recording::new();
    recording.request(recording.follower, Request::Barrier);
    recording.request(recording.follower, Request::LeaseTime(LeaseId(1)));
    recording.cluster.advance_time(TICK);
    recording.request(recording.leader, Request::MoveLeader(Some(recording.follower)));
    seeds.extend(recording.message_seeds());
    seeds
}

/// A new cluster, whose messages after its first election are turned into actions.
struct Recording {
    cluster: Cluster,
    leader: MemberId,
    follower: MemberId,
    /// The position in `cluster.sent` of the first message after the election.
    first_message: usize,
}

impl Recording {
    fn new() -> Self {
        let cluster = Cluster::new();
        let leader = cluster.leader().unwrap().identity().member_id();
        let follower = MEMBER_IDS.into_iter().find(|id| *id != leader).unwrap();
        Self { first_message: cluster.sent.len(), cluster, leader, follower }
    }

    fn request(&mut self, id: MemberId, request: Request) {
        self.cluster.give_input(id, Input::Request(request, NoClient));
    }

    /// Makes a write on the follower, and returns the actions that repeat what it forwarded.
    fn propose_on_follower(&mut self, op: Op) -> Vec<Vec<u8>> {
        let proposal = self.cluster.member(self.follower).proposer().propose(Caller::trusted(), op);
        let next_message = self.cluster.sent.len();
        self.request(self.follower, Request::Write(proposal));

        // The first byte says that the message is not Raft's.
        let Envelope { forward } = Envelope::decode(&self.cluster.sent[next_message].bytes[1..]).unwrap();
        let commands = forward.commands.iter().map(|data| action(ACTION_COMMAND, 0, data));
        let member_changes = forward.member_changes.iter().map(|data| action(ACTION_MEMBER_CHANGE, 0, data));
        commands.chain(member_changes).collect()
    }

    /// The first messages that were recorded, a few to each seed.
    fn message_seeds(&self) -> Vec<Vec<u8>> {
        let mut actions = Vec::new();
        for message in self.cluster.sent[self.first_message..].iter().take(MAX_ACTIONS) {
            let route = Route { from: message.from, to: message.to };
            actions.push(action(ACTION_MESSAGE, route.encode(), &message.bytes));
        }
        actions.chunks(MESSAGES_PER_SEED).map(input::join).collect()
    }
}

fn action(kind: u8, argument: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, argument], payload].concat()
}

fn put(key: &'static str, lease: i64) -> Op {
    Op::Put(pb::PutRequest { key: key.into(), value: "v".into(), lease, ..Default::default() })
}

/// A transaction that runs `requests` if the key "a" has been put once.
fn txn(requests: Vec<TxnOp>) -> pb::TxnRequest {
    let compare = pb::Compare { key: "a".into(), target_union: Some(TargetUnion::Version(1)), ..Default::default() };
    let success = requests.into_iter().map(|request| pb::RequestOp { request: Some(request) }).collect();
    pb::TxnRequest { compare: vec![compare], success, failure: Vec::new() }
}

fn key_ops() -> Vec<Op> {
    let delete = pb::DeleteRangeRequest { key: "a".into(), range_end: "c".into(), prev_kv: true };
    let range = pb::RangeRequest { key: "a".into(), revision: 2, ..Default::default() };
    let touch = pb::PutRequest { key: "a".into(), ignore_value: true, ignore_lease: true, ..Default::default() };
    let inner = txn(vec![TxnOp::RequestPut(touch), TxnOp::RequestRange(range)]);
    let outer = txn(vec![TxnOp::RequestDeleteRange(delete.clone()), TxnOp::RequestTxn(inner)]);
    vec![put("a", 0), Op::Txn(outer), Op::Delete(delete), Op::Compact(3)]
}

fn lease_ops() -> Vec<Op> {
    let grant = |id| Op::Grant(pb::LeaseGrantRequest { id, ttl: 1 });
    let alarm =
        pb::AlarmRequest { action: AlarmAction::Activate.into(), member_id: 1, alarm: pb::AlarmType::Nospace.into() };
    vec![
        grant(1),
        grant(2),
        put("a", 1),
        put("b", 2),
        Op::Renew(1),
        Op::Expire(SavedLease::new(LeaseId(1), 1, Index(6))),
        Op::Revoke(2),
        Op::Alarm(alarm),
    ]
}

fn member_ops() -> Vec<Op> {
    let id = 4;
    vec![
        Op::AddMember(MemberRecord { id, peer_urls: vec!["4".into()], learner: true, ..Default::default() }),
        Op::UpdateMember(pb::MemberUpdateRequest { id, peer_ur_ls: vec!["5".into()] }),
        Op::Announce(MemberRecord { id, name: "4".into(), incarnation: 4, ..Default::default() }),
        Op::RemoveMember(id),
    ]
}

fn auth_ops() -> Vec<Op> {
    let root = || "root".to_owned();
    let perm_type = auth::permission::Type::Readwrite.into();
    let permission = auth::Permission { perm_type, key: "a".into(), range_end: "c".into() };
    let revocation = pb::AuthRoleRevokePermissionRequest { role: root(), key: "a".into(), range_end: "c".into() };
    vec![
        Op::OfferTokenKey("key".into()),
        Op::AddUser(pb::AuthUserAddRequest { name: root(), hashed_password: "hash".into(), ..Default::default() }),
        Op::AddRole(root()),
        Op::GrantRole(pb::AuthUserGrantRoleRequest { user: root(), role: root() }),
        Op::GrantPermission(pb::AuthRoleGrantPermissionRequest { name: root(), perm: Some(permission) }),
        Op::EnableAuth(true),
        put("a", 0),
        Op::SetPassword(pb::AuthUserChangePasswordRequest { name: root(), ..Default::default() }),
        Op::RevokePermission(revocation),
        Op::EnableAuth(false),
        Op::RevokeRole(pb::AuthUserRevokeRoleRequest { name: root(), role: root() }),
        Op::DeleteRole(root()),
        Op::DeleteUser(root()),
    ]
}
