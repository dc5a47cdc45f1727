//! Messages from a peer, given to the members of a running cluster.
//!
//! An input is a list of pieces, each of which is one action: a byte for its kind, a byte for its argument, and a
//! payload. For most kinds the argument names a sender and a receiver.

mod seeds;

use bytes::Bytes;
use keelson_member::{Input, PeerMessage, TICK};
use keelson_raft::{Index, MemberId};
use prost::Message;

use crate::cluster::{Cluster, encode_message};
use crate::input;
pub use seeds::seeds;

const MAX_ACTIONS: usize = 32;

/// The payload is a whole message.
const ACTION_MESSAGE: u8 = 0;
/// The payload is a command, which reaches the leader inside a valid message. So mutations go to the command itself.
const ACTION_COMMAND: u8 = 1;
/// The same for a command that is forwarded as a change of members.
const ACTION_MEMBER_CHANGE: u8 = 2;
/// Time passes. The argument says how much; see [`advance_time`].
const ACTION_TIME: u8 = 3;
/// The receiver loses its power, and starts again.
const ACTION_POWER_CUT: u8 = 4;
const ACTION_KINDS: u8 = 5;

/// The first byte of a message says whether it is Raft's or the member's own.
const RAFT_MESSAGE: u8 = 0;
const MEMBER_MESSAGE: u8 = 1;

/// The member's own message, as far as forwarded writes need it. `docs/internals/protocol.md` has the whole.
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    forward: Forward,
}

#[derive(Message)]
struct Forward {
    #[prost(uint64, tag = 1)]
    term: u64,
    /// It must rise from one message to the next, or the leader drops the message as a repeat.
    #[prost(uint64, tag = 3)]
    number: u64,
    #[prost(bytes = "vec", repeated, tag = 4)]
    commands: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = 5)]
    member_changes: Vec<Vec<u8>>,
}

/// The members that an action's argument names: the sender in its high four bits, and the receiver in the low four.
struct Route {
    /// One of the three members, or member 4, which the cluster does not know.
    from: MemberId,
    to: MemberId,
}

impl Route {
    fn decode(argument: u8) -> Self {
        let argument = u64::from(argument);
        Self { from: MemberId(argument / 16 % 4 + 1), to: MemberId(argument % 16 % 3 + 1) }
    }

    fn encode(&self) -> u8 {
        ((self.from.0 - 1) * 16 + (self.to.0 - 1)) as u8
    }
}

/// Returns whether every message could be decoded, and every command reached the leader's log.
pub fn run(bytes: &[u8]) -> bool {
    let mut cluster = Cluster::new();
    let mut all_accepted = true;
    for (number, action) in (1..).zip(input::split(bytes).iter().take(MAX_ACTIONS)) {
        let [kind, argument, payload @ ..] = &action[..] else {
            continue;
        };
        let route = Route::decode(*argument);
        match kind % ACTION_KINDS {
            ACTION_MESSAGE => all_accepted &= send_message(&mut cluster, route, payload),
            ACTION_COMMAND => {
                let forward = Forward { number, commands: vec![payload.into()], ..Forward::default() };
                all_accepted &= forward_to_leader(&mut cluster, route.from, forward);
            }
            ACTION_MEMBER_CHANGE => {
                let forward = Forward { number, member_changes: vec![payload.into()], ..Forward::default() };
                all_accepted &= forward_to_leader(&mut cluster, route.from, forward);
            }
            ACTION_TIME => advance_time(&mut cluster, *argument),
            _ => cluster.cut_power(route.to),
        }
    }
    cluster.advance_time(TICK);
    cluster.assert_members_agree();
    all_accepted
}

/// Returns whether the bytes are a message at all.
fn send_message(cluster: &mut Cluster, route: Route, bytes: &[u8]) -> bool {
    let Some(message) = PeerMessage::decode(Bytes::copy_from_slice(bytes)) else {
        return false;
    };
    let canonical = encode_message(message.clone());
    let encoded_again = PeerMessage::decode(canonical.clone()).map(encode_message);
    assert_eq!(encoded_again, Some(canonical), "encoding changes a message");

    if bytes[0] == RAFT_MESSAGE {
        cluster.has_forged_raft_message = true;
    }
    cluster.give_input(route.to, Input::Peer { from: route.from, message });
    true
}

/// Sends `forward` to the leader, under the leader's term. It returns false only if there is a leader and its log does
/// not change.
fn forward_to_leader(cluster: &mut Cluster, from: MemberId, mut forward: Forward) -> bool {
    let Some(leader) = cluster.leader() else {
        return true;
    };
    let to = leader.identity().member_id();
    forward.term = leader.raft().term().0;
    let message = [vec![MEMBER_MESSAGE], Envelope { forward }.encode_to_vec()].concat();

    let last_before = last_index_of_leader(cluster);
    send_message(cluster, Route { from, to }, &message);
    last_index_of_leader(cluster) != last_before
}

fn last_index_of_leader(cluster: &Cluster) -> Option<Index> {
    Some(cluster.leader()?.engine().log().last().index)
}

/// The argument's low three bits give one to eight jumps, and its top two bits make each 1, 51, 101 or 151 ticks long.
fn advance_time(cluster: &mut Cluster, argument: u8) {
    let jumps = 1 + argument % 8;
    let ticks = 1 + 50 * u32::from(argument >> 6);
    for _ in 0..jumps {
        cluster.advance_time(TICK * ticks);
    }
}
