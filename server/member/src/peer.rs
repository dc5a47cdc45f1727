//! The messages between members. Any of them may be lost, repeated or late.
//!
//! On the wire a message is one tag byte, and then either Raft's own encoding or protobuf. The tags and the field
//! numbers are part of the peer protocol.

use bytes::{Buf, Bytes};
use keelson_engine::MAX_ENTRY_BYTES;
use keelson_raft::Body;
use prost::Message;

const RAFT_TAG: u8 = 0;
const MEMBER_TAG: u8 = 1;

/// A message from one member to another. The driver carries it without looking inside.
#[derive(Clone, Debug)]
pub struct PeerMessage(pub(crate) Content);

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Raft(keelson_raft::Message),
    Member(MemberMessage),
}

impl PeerMessage {
    /// Adds the message's bytes to `out`, in pieces. Large payloads are shared, not copied.
    pub fn encode(self, out: &mut Vec<Bytes>) {
        match self.0 {
            Content::Raft(message) => {
                out.push(Bytes::from_static(&[RAFT_TAG]));
                message.encode(out);
            }
            Content::Member(message) => {
                out.push(Bytes::from_static(&[MEMBER_TAG]));
                out.push(Envelope { message: Some(message) }.encode_to_vec().into());
            }
        }
    }

    /// Returns `None` if the bytes are malformed, are a kind of message that this release does not know, or hold an
    /// entry that is too large for the log.
    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        let content = match bytes.try_get_u8().ok()? {
            RAFT_TAG => {
                let message = keelson_raft::Message::decode(bytes).ok()?;
                if has_oversized_entry(&message.body) {
                    return None;
                }
                Content::Raft(message)
            }
            MEMBER_TAG => Content::Member(Envelope::decode(bytes).ok()?.message?),
            _ => return None,
        };
        Some(Self(content))
    }
}

/// Raft knows no limit on an entry's size, and the log asserts that it is given none over [`MAX_ENTRY_BYTES`].
fn has_oversized_entry(body: &Body) -> bool {
    let Body::AppendEntries { entries, .. } = body else { return false };
    entries.iter().any(|entry| entry.data.len() > MAX_ENTRY_BYTES)
}

/// Protobuf can encode a `oneof` only inside a message.
#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "MemberMessage", tags = "1,2,3,4")]
    message: Option<MemberMessage>,
}

/// A message that the member handles itself, and that Raft never sees.
#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum MemberMessage {
    #[prost(message, tag = 1)]
    Forward(Forward),
    #[prost(message, tag = 2)]
    Refusal(Refusal),
    #[prost(message, tag = 3)]
    LeaseTimeRequest(LeaseTime),
    #[prost(message, tag = 4)]
    LeaseTimeResponse(LeaseTime),
}

/// Writes that a follower asks the leader to append.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Forward {
    /// Only the leader of this term may append the writes.
    #[prost(uint64, tag = 1)]
    pub term: u64,
    /// The sender's [`Proposer::run_id`](crate::Proposer).
    #[prost(fixed64, tag = 2)]
    pub run_id: u64,
    /// Rises with each `Forward` of one run, so that the leader can drop a message that is repeated.
    #[prost(uint64, tag = 3)]
    pub number: u64,
    /// Encoded commands, other than membership changes.
    #[prost(bytes = "bytes", repeated, tag = 4)]
    pub commands: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 5)]
    pub membership_changes: Vec<Bytes>,
}

/// Tells a follower that the leader will not append one of its writes: a membership change that is not allowed, or an
/// operation that the leader does not know.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Refusal {
    /// The `run_id` and the `sequence` of the refused command.
    #[prost(fixed64, tag = 1)]
    pub run_id: u64,
    #[prost(uint64, tag = 2)]
    pub sequence: u64,
    /// The term of the leader that refuses.
    #[prost(uint64, tag = 3)]
    pub term: u64,
    /// The gRPC code and message for the client.
    #[prost(int32, tag = 4)]
    pub code: i32,
    #[prost(string, tag = 5)]
    pub message: String,
}

/// A follower's question about the time left on a lease, or the leader's answer to it.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LeaseTime {
    /// The follower chooses this, and the leader repeats it.
    #[prost(fixed64, tag = 1)]
    pub request_id: u64,
    #[prost(int64, tag = 2)]
    pub lease: i64,
    /// Set only in an answer, and only if the leader knows the lease.
    #[prost(int64, optional, tag = 3)]
    pub seconds_left: Option<i64>,
}
