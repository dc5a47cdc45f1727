//! What members say to each other. Any message may be lost, repeated or late.

use bytes::{Buf, Bytes};
use prost::Message;

const RAFT: u8 = 0;
const OTHER: u8 = 1;

#[derive(Clone, Debug)]
pub struct PeerMessage(pub(crate) Content);

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Raft(keelson_raft::Message),
    Other(Note),
}

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(oneof = "Note", tags = "1,2,3,4")]
    note: Option<Note>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Note {
    #[prost(message, tag = 1)]
    Forward(Forward),
    #[prost(message, tag = 2)]
    Refused(Refused),
    #[prost(message, tag = 3)]
    LeaseQuestion(LeaseTime),
    #[prost(message, tag = 4)]
    LeaseAnswer(LeaseTime),
}

/// Writes for the leader of `term`, and of no other term, to append.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Forward {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    /// The sender's run, and a number that rises within it. The leader drops a repeat.
    #[prost(fixed64, tag = 2)]
    pub run: u64,
    #[prost(uint64, tag = 3)]
    pub number: u64,
    #[prost(bytes = "bytes", repeated, tag = 4)]
    pub commands: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = 5)]
    pub member_changes: Vec<Bytes>,
}

/// The leader will not append a change of members, or a write that it does not know.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Refused {
    #[prost(fixed64, tag = 1)]
    pub run: u64,
    #[prost(uint64, tag = 2)]
    pub sequence: u64,
    #[prost(uint64, tag = 3)]
    pub term: u64,
    #[prost(int32, tag = 4)]
    pub code: i32,
    #[prost(string, tag = 5)]
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LeaseTime {
    #[prost(fixed64, tag = 1)]
    pub question: u64,
    #[prost(int64, tag = 2)]
    pub lease: i64,
    /// In an answer, if the leader knows the lease.
    #[prost(int64, optional, tag = 3)]
    pub seconds_left: Option<i64>,
}

impl PeerMessage {
    /// Adds the message's bytes to `out`. Large payloads are shared, not copied.
    pub fn encode(self, out: &mut Vec<Bytes>) {
        match self.0 {
            Content::Raft(message) => {
                out.push(Bytes::from_static(&[RAFT]));
                message.encode(out);
            }
            Content::Other(note) => {
                out.push(Bytes::from_static(&[OTHER]));
                out.push(Envelope { note: Some(note) }.encode_to_vec().into());
            }
        }
    }

    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        Some(Self(match bytes.try_get_u8().ok()? {
            RAFT => Content::Raft(keelson_raft::Message::decode(bytes).ok()?),
            OTHER => Content::Other(Envelope::decode(bytes).ok()?.note?),
            _ => return None,
        }))
    }
}
