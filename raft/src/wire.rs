//! The binary form of a message: sender, receiver, term, a tag, then the body's fields, all as LEB128 numbers.
//!
//! An entry is its term, kind, length and payload; its index follows from its place. The transport frames, versions
//! and protects messages.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::message::MAX_APPEND_ENTRIES;
use crate::{Ballot, Body, Entry, EntryKind, Index, LogId, MemberId, Message, ReadId, Status, Term};

/// Up to this size, copying a payload is cheaper than giving it a chunk of its own.
const MAX_COPIED_BYTES: usize = 256;

const VOTE_REQUEST: u64 = 1;
const VOTE_REPLY: u64 = 2;
const TIMEOUT_NOW: u64 = 3;
const APPEND: u64 = 4;
const FOUND: u64 = 5;
const REJECT: u64 = 6;
const ACK: u64 = 7;
const NOTICE: u64 = 8;
const HEARTBEAT: u64 = 9;
const HEARTBEAT_REPLY: u64 = 10;
const READ_REQUEST: u64 = 11;
const READ_REPLY: u64 = 12;
const OUTDATED: u64 = 13;

// Each in the order of its declaration, since a variant is encoded as its discriminant.
const BALLOTS: [Ballot; 3] = [Ballot::Pre, Ballot::Real, Ballot::Transfer];
const KINDS: [EntryKind; 3] = [EntryKind::NoOp, EntryKind::Command, EntryKind::Membership];
const FLAGS: [bool; 2] = [false, true];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the Raft message is cut short")]
    Truncated,
    #[error("the Raft message has an invalid {0}")]
    Invalid(&'static str),
    #[error("the Raft message is followed by {0} stray bytes")]
    Trailing(usize),
}

impl Message {
    /// Adds chunks to `out` that together are the message. Large payloads are shared, not copied.
    pub fn encode(&self, out: &mut Vec<Bytes>) {
        let mut w = Writer { chunk: BytesMut::with_capacity(64), out };
        w.numbers([self.from.0, self.to.0, self.term.0]);
        match &self.body {
            Body::VoteRequest { ballot, last, committed } => {
                w.numbers([VOTE_REQUEST, *ballot as u64]).log_id(last).log_id(committed)
            }
            Body::VoteReply { pre, granted, committed } => {
                w.numbers([VOTE_REPLY, u64::from(*pre), u64::from(*granted)]).log_id(committed)
            }
            Body::TimeoutNow => w.numbers([TIMEOUT_NOW]),
            Body::Append { status, epoch, prev, entries } => {
                w.numbers([APPEND, *epoch]).status(status).log_id(prev).entries(entries)
            }
            Body::Found { epoch, index } => w.numbers([FOUND, *epoch, index.0]),
            Body::Reject { epoch, hint } => w.numbers([REJECT, *epoch]).log_id(hint),
            Body::Ack { index } => w.numbers([ACK, index.0]),
            Body::Notice { status } => w.numbers([NOTICE]).status(status),
            Body::Heartbeat { status, round } => w.numbers([HEARTBEAT, *round]).status(status),
            Body::HeartbeatReply { round, acked } => w.numbers([HEARTBEAT_REPLY, *round, acked.0]),
            Body::ReadRequest { read } => w.numbers([READ_REQUEST, read.run, read.id]),
            Body::ReadReply { read, index } => w.numbers([READ_REPLY, read.run, read.id, index.0]),
            Body::Outdated => w.numbers([OUTDATED]),
        }
        .end_chunk();
    }

    /// Reads exactly one message. Its payloads are slices of `bytes`.
    pub fn decode(bytes: Bytes) -> Result<Message, DecodeError> {
        let mut r = Reader(bytes);
        let from = MemberId(r.number()?);
        let to = MemberId(r.number()?);
        let term = Term(r.number()?);
        let body = match r.number()? {
            VOTE_REQUEST => {
                Body::VoteRequest { ballot: r.one_of(&BALLOTS, "ballot")?, last: r.log_id()?, committed: r.log_id()? }
            }
            VOTE_REPLY => Body::VoteReply {
                pre: r.one_of(&FLAGS, "flag")?,
                granted: r.one_of(&FLAGS, "flag")?,
                committed: r.log_id()?,
            },
            TIMEOUT_NOW => Body::TimeoutNow,
            APPEND => {
                let epoch = r.number()?;
                let status = r.status()?;
                let prev = r.log_id()?;
                Body::Append { status, epoch, prev, entries: r.entries(prev.index)? }
            }
            FOUND => Body::Found { epoch: r.number()?, index: r.index()? },
            REJECT => Body::Reject { epoch: r.number()?, hint: r.log_id()? },
            ACK => Body::Ack { index: r.index()? },
            NOTICE => Body::Notice { status: r.status()? },
            HEARTBEAT => Body::Heartbeat { round: r.number()?, status: r.status()? },
            HEARTBEAT_REPLY => Body::HeartbeatReply { round: r.number()?, acked: r.index()? },
            READ_REQUEST => Body::ReadRequest { read: r.read_id()? },
            READ_REPLY => Body::ReadReply { read: r.read_id()?, index: r.index()? },
            OUTDATED => Body::Outdated,
            _ => return Err(DecodeError::Invalid("tag")),
        };
        match r.0.len() {
            0 => Ok(Message { from, to, term, body }),
            stray => Err(DecodeError::Trailing(stray)),
        }
    }
}

struct Writer<'a> {
    chunk: BytesMut,
    out: &'a mut Vec<Bytes>,
}

impl Writer<'_> {
    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Self {
        for mut number in numbers {
            while number >= 0x80 {
                self.chunk.put_u8(number as u8 | 0x80);
                number >>= 7;
            }
            self.chunk.put_u8(number as u8);
        }
        self
    }

    fn log_id(&mut self, id: &LogId) -> &mut Self {
        self.numbers([id.index.0, id.term.0])
    }

    fn status(&mut self, status: &Status) -> &mut Self {
        self.numbers([status.commit.0, status.matched.0, status.floor.0])
    }

    fn entries(&mut self, entries: &[Entry]) -> &mut Self {
        let copied = |entry: &Entry| {
            if entry.data.len() > MAX_COPIED_BYTES { 0 } else { entry.data.len() }
        };
        self.chunk.reserve(entries.iter().map(|entry| 8 + copied(entry)).sum());
        self.numbers([entries.len() as u64]);
        for entry in entries {
            self.numbers([entry.term.0, entry.kind as u64, entry.data.len() as u64]);
            if entry.data.len() > MAX_COPIED_BYTES {
                self.end_chunk();
                self.out.push(entry.data.clone());
            } else {
                self.chunk.put_slice(&entry.data);
            }
        }
        self
    }

    fn end_chunk(&mut self) {
        if !self.chunk.is_empty() {
            self.out.push(self.chunk.split().freeze());
        }
    }
}

struct Reader(Bytes);

impl Reader {
    fn number(&mut self) -> Result<u64, DecodeError> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.0.try_get_u8().map_err(|_| DecodeError::Truncated)?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(DecodeError::Invalid("number"))
    }

    fn size(&mut self) -> Result<usize, DecodeError> {
        usize::try_from(self.number()?).map_err(|_| DecodeError::Invalid("size"))
    }

    fn one_of<T: Copy>(&mut self, values: &[T], what: &'static str) -> Result<T, DecodeError> {
        values.get(self.size()?).copied().ok_or(DecodeError::Invalid(what))
    }

    fn index(&mut self) -> Result<Index, DecodeError> {
        self.number().map(Index)
    }

    fn log_id(&mut self) -> Result<LogId, DecodeError> {
        Ok(LogId { index: self.index()?, term: Term(self.number()?) })
    }

    fn status(&mut self) -> Result<Status, DecodeError> {
        Ok(Status { commit: self.index()?, matched: self.index()?, floor: self.index()? })
    }

    fn read_id(&mut self) -> Result<ReadId, DecodeError> {
        Ok(ReadId { run: self.number()?, id: self.number()? })
    }

    fn entries(&mut self, mut index: Index) -> Result<Vec<Entry>, DecodeError> {
        let count = self.size()?;
        if count > MAX_APPEND_ENTRIES || index.0.checked_add(count as u64).is_none() {
            return Err(DecodeError::Invalid("entry count"));
        }
        // An entry takes at least three bytes.
        let mut entries = Vec::with_capacity(count.min(self.0.len() / 3));
        for _ in 0..count {
            let term = Term(self.number()?);
            let kind = self.one_of(&KINDS, "entry kind")?;
            let length = self.size()?;
            if length > self.0.len() {
                return Err(DecodeError::Truncated);
            }
            index = index.next();
            entries.push(Entry { index, term, kind, data: self.0.split_to(length) });
        }
        Ok(entries)
    }
}
