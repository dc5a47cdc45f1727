//! The binary form of a message.
//!
//! A message is its sender, its receiver, its term, a tag for the kind of body, and then the body's fields. Every field
//! is an unsigned LEB128 number. An entry is its term, its kind, the length of its data and the data; its index follows
//! from its position. The transport frames, versions and protects messages.
//!
//! Members of different releases exchange these bytes, so no tag and no order of fields may change.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::message::MAX_APPEND_ENTRIES;
use crate::{Body, CampaignType, Entry, EntryKind, Index, LeaderStatus, LogId, MemberId, Message, ReadId, Term};

/// Up to this size, copying an entry's data is cheaper than giving it a chunk of its own.
const MAX_COPIED_BYTES: usize = 256;
/// Room for a typical message without entries.
const INITIAL_CHUNK_BYTES: usize = 64;
/// The usual and the least size of an entry's term, kind and length together.
const TYPICAL_ENTRY_HEADER_BYTES: usize = 8;
const MIN_ENTRY_HEADER_BYTES: usize = 3;

/// In LEB128 each byte holds seven bits of the number, lowest first. This bit says that another byte follows.
const CONTINUATION_BIT: u8 = 0x80;

mod tag {
    pub const REQUEST_VOTE: u64 = 1;
    pub const REQUEST_VOTE_RESPONSE: u64 = 2;
    pub const TIMEOUT_NOW: u64 = 3;
    pub const APPEND_ENTRIES: u64 = 4;
    pub const PROBE_ACCEPTED: u64 = 5;
    pub const APPEND_REJECTED: u64 = 6;
    pub const APPEND_ACK: u64 = 7;
    pub const COMMIT_NOTICE: u64 = 8;
    pub const HEARTBEAT: u64 = 9;
    pub const HEARTBEAT_RESPONSE: u64 = 10;
    pub const READ_INDEX: u64 = 11;
    pub const READ_INDEX_RESPONSE: u64 = 12;
    pub const STALE_TERM: u64 = 13;
}

// A variant is encoded as its discriminant, and decoded by its position in these lists.
const CAMPAIGN_TYPES: [CampaignType; 3] = [CampaignType::PreVote, CampaignType::Election, CampaignType::Transfer];
const ENTRY_KINDS: [EntryKind; 3] = [EntryKind::NoOp, EntryKind::Command, EntryKind::Membership];

/// Why some bytes are not a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The bytes end within a field.
    #[error("the Raft message is cut short")]
    Truncated,
    /// The named field has a value that is out of range.
    #[error("the Raft message has an invalid {0}")]
    Invalid(&'static str),
    /// This many bytes are left over after a whole message.
    #[error("the Raft message is followed by {0} stray bytes")]
    Trailing(usize),
}

impl Message {
    /// Adds chunks to `chunks` that together are the message. The data of large entries is shared, not copied.
    pub fn encode(&self, chunks: &mut Vec<Bytes>) {
        let mut writer = Writer { chunk: BytesMut::with_capacity(INITIAL_CHUNK_BYTES), finished: chunks };
        writer.number(self.from.0).number(self.to.0).number(self.term.0);
        writer.body(&self.body);
        writer.finish_chunk();
    }

    /// Reads exactly one message. The data of its entries are slices of `bytes`.
    pub fn decode(bytes: Bytes) -> Result<Message, DecodeError> {
        let mut reader = Reader { rest: bytes };
        let from = MemberId(reader.number()?);
        let to = MemberId(reader.number()?);
        let term = Term(reader.number()?);
        let body = reader.body()?;
        if !reader.rest.is_empty() {
            return Err(DecodeError::Trailing(reader.rest.len()));
        }
        Ok(Message { from, to, term, body })
    }
}

/// Each method writes one field, and returns the writer for the next field.
struct Writer<'a> {
    /// The chunk that is being written.
    chunk: BytesMut,
    finished: &'a mut Vec<Bytes>,
}

impl Writer<'_> {
    fn body(&mut self, body: &Body) -> &mut Self {
        match *body {
            Body::RequestVote { campaign_type, last_log, committed } => {
                self.number(tag::REQUEST_VOTE).number(campaign_type as u64).log_id(last_log).log_id(committed)
            }
            Body::RequestVoteResponse { pre_vote, granted, committed } => {
                self.number(tag::REQUEST_VOTE_RESPONSE).flag(pre_vote).flag(granted).log_id(committed)
            }
            Body::TimeoutNow => self.number(tag::TIMEOUT_NOW),
            Body::AppendEntries { status, epoch, prev, ref entries } => {
                self.number(tag::APPEND_ENTRIES).number(epoch).status(status).log_id(prev).entries(entries)
            }
            Body::ProbeAccepted { epoch, index } => self.number(tag::PROBE_ACCEPTED).number(epoch).index(index),
            Body::AppendRejected { epoch, hint } => self.number(tag::APPEND_REJECTED).number(epoch).log_id(hint),
            Body::AppendAck { index } => self.number(tag::APPEND_ACK).index(index),
            Body::CommitNotice { status } => self.number(tag::COMMIT_NOTICE).status(status),
            Body::Heartbeat { status, round } => self.number(tag::HEARTBEAT).number(round).status(status),
            Body::HeartbeatResponse { round, acked } => self.number(tag::HEARTBEAT_RESPONSE).number(round).index(acked),
            Body::ReadIndex { read } => self.number(tag::READ_INDEX).read_id(read),
            Body::ReadIndexResponse { read, index } => self.number(tag::READ_INDEX_RESPONSE).read_id(read).index(index),
            Body::StaleTerm => self.number(tag::STALE_TERM),
        }
    }

    fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= u64::from(CONTINUATION_BIT) {
            self.chunk.put_u8(number as u8 | CONTINUATION_BIT);
            number >>= 7;
        }
        self.chunk.put_u8(number as u8);
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        self.number(flag.into())
    }

    fn index(&mut self, index: Index) -> &mut Self {
        self.number(index.0)
    }

    fn log_id(&mut self, id: LogId) -> &mut Self {
        self.index(id.index).number(id.term.0)
    }

    fn status(&mut self, status: LeaderStatus) -> &mut Self {
        self.index(status.commit_index).index(status.match_index).index(status.min_match_index)
    }

    fn read_id(&mut self, read: ReadId) -> &mut Self {
        self.number(read.nonce).number(read.id)
    }

    fn entries(&mut self, entries: &[Entry]) -> &mut Self {
        let is_copied = |entry: &Entry| entry.data.len() <= MAX_COPIED_BYTES;
        let copied_bytes: usize = entries.iter().filter(|entry| is_copied(entry)).map(|entry| entry.data.len()).sum();
        self.chunk.reserve(entries.len() * TYPICAL_ENTRY_HEADER_BYTES + copied_bytes);

        self.number(entries.len() as u64);
        for entry in entries {
            self.number(entry.term.0).number(entry.kind as u64).number(entry.data.len() as u64);
            if is_copied(entry) {
                self.chunk.put_slice(&entry.data);
            } else {
                self.finish_chunk();
                self.finished.push(entry.data.clone());
            }
        }
        self
    }

    fn finish_chunk(&mut self) {
        if !self.chunk.is_empty() {
            self.finished.push(self.chunk.split().freeze());
        }
    }
}

/// Each method takes one field from the front of `rest`.
struct Reader {
    rest: Bytes,
}

impl Reader {
    /// Rust evaluates a struct's fields in the order written, which here is their order on the wire.
    fn body(&mut self) -> Result<Body, DecodeError> {
        Ok(match self.number()? {
            tag::REQUEST_VOTE => Body::RequestVote {
                campaign_type: self.one_of(&CAMPAIGN_TYPES, "ballot")?,
                last_log: self.log_id()?,
                committed: self.log_id()?,
            },
            tag::REQUEST_VOTE_RESPONSE => {
                Body::RequestVoteResponse { pre_vote: self.flag()?, granted: self.flag()?, committed: self.log_id()? }
            }
            tag::TIMEOUT_NOW => Body::TimeoutNow,
            tag::APPEND_ENTRIES => {
                let epoch = self.number()?;
                let status = self.status()?;
                let prev = self.log_id()?;
                let entries = self.entries(prev.index)?;
                Body::AppendEntries { status, epoch, prev, entries }
            }
            tag::PROBE_ACCEPTED => Body::ProbeAccepted { epoch: self.number()?, index: self.index()? },
            tag::APPEND_REJECTED => Body::AppendRejected { epoch: self.number()?, hint: self.log_id()? },
            tag::APPEND_ACK => Body::AppendAck { index: self.index()? },
            tag::COMMIT_NOTICE => Body::CommitNotice { status: self.status()? },
            tag::HEARTBEAT => Body::Heartbeat { round: self.number()?, status: self.status()? },
            tag::HEARTBEAT_RESPONSE => Body::HeartbeatResponse { round: self.number()?, acked: self.index()? },
            tag::READ_INDEX => Body::ReadIndex { read: self.read_id()? },
            tag::READ_INDEX_RESPONSE => Body::ReadIndexResponse { read: self.read_id()?, index: self.index()? },
            tag::STALE_TERM => Body::StaleTerm,
            _ => return Err(DecodeError::Invalid("tag")),
        })
    }

    fn number(&mut self) -> Result<u64, DecodeError> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| DecodeError::Truncated)?;
            // The tenth byte has room for only the top bit of a `u64`.
            if shift == u64::BITS - 1 && byte > 1 {
                break;
            }
            number |= u64::from(byte & !CONTINUATION_BIT) << shift;
            if byte & CONTINUATION_BIT == 0 {
                return Ok(number);
            }
        }
        Err(DecodeError::Invalid("number"))
    }

    fn size(&mut self) -> Result<usize, DecodeError> {
        usize::try_from(self.number()?).map_err(|_| DecodeError::Invalid("size"))
    }

    /// Reads a position in `values`. `field` names the field in the error.
    fn one_of<T: Copy>(&mut self, values: &[T], field: &'static str) -> Result<T, DecodeError> {
        values.get(self.size()?).copied().ok_or(DecodeError::Invalid(field))
    }

    fn flag(&mut self) -> Result<bool, DecodeError> {
        self.one_of(&[false, true], "flag")
    }

    fn index(&mut self) -> Result<Index, DecodeError> {
        self.number().map(Index)
    }

    fn log_id(&mut self) -> Result<LogId, DecodeError> {
        Ok(LogId { index: self.index()?, term: Term(self.number()?) })
    }

    fn status(&mut self) -> Result<LeaderStatus, DecodeError> {
        Ok(LeaderStatus { commit_index: self.index()?, match_index: self.index()?, min_match_index: self.index()? })
    }

    fn read_id(&mut self) -> Result<ReadId, DecodeError> {
        Ok(ReadId { nonce: self.number()?, id: self.number()? })
    }

    fn entries(&mut self, prev_index: Index) -> Result<Vec<Entry>, DecodeError> {
        let count = self.size()?;
        if count > MAX_APPEND_ENTRIES || prev_index.0.checked_add(count as u64).is_none() {
            return Err(DecodeError::Invalid("entry count"));
        }

        // The count is the peer's claim, so allocate for no more entries than the remaining bytes could hold.
        let mut entries = Vec::with_capacity(count.min(self.rest.len() / MIN_ENTRY_HEADER_BYTES));
        let mut index = prev_index;
        for _ in 0..count {
            let term = Term(self.number()?);
            let kind = self.one_of(&ENTRY_KINDS, "entry kind")?;
            let length = self.size()?;
            if length > self.rest.len() {
                return Err(DecodeError::Truncated);
            }
            index = index.next();
            entries.push(Entry { index, term, kind, data: self.rest.split_to(length) });
        }
        Ok(entries)
    }
}
