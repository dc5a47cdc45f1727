//! The bytes between members. `docs/internals/protocol.md` describes them.
//!
//! The caller sends a greeting and a [`Hello`], and gets a [`Welcome`]. What follows depends on the purpose. All but
//! the greeting travels in frames: a length, a checksum and a payload.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use keelson_member::state::Cluster;
use keelson_raft::{Index, LogId, MemberId, Term};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::history::Incarnations;

pub(super) const GREETING: &[u8; 8] = b"KEELSONP";
/// The versions that this release speaks. Two members use the highest that both do, so upgrades can roll.
pub(super) const VERSIONS: RangeInclusive<u32> = 1..=1;
/// For a caller's greeting, and for any silence after it. Most other waits are multiples or fractions of this.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const MAX_HELLO_BYTES: usize = 1 << 20;
/// The largest entry, with room for those that travel beside it.
pub(super) const MAX_FRAME_BYTES: usize = keelson_engine::MAX_ENTRY_BYTES + (4 << 20);
const FRAME_HEADER_BYTES: usize = 8;
const READ_BYTES: usize = 128 << 10;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Hello {
    #[prost(uint32, tag = 1)]
    pub oldest_version: u32,
    #[prost(uint32, tag = 2)]
    pub newest_version: u32,
    /// These four are zero from a member that is asking which cluster it joins.
    #[prost(fixed64, tag = 3)]
    pub cluster_id: u64,
    #[prost(fixed64, tag = 4)]
    pub from: u64,
    #[prost(fixed64, tag = 5)]
    pub incarnation: u64,
    #[prost(fixed64, tag = 6)]
    pub to: u64,
    /// For a receiver that has not yet applied the caller's addition.
    #[prost(string, repeated, tag = 7)]
    pub peer_urls: Vec<String>,
    #[prost(oneof = "Purpose", tags = "8,9,10,11")]
    pub purpose: Option<Purpose>,
    /// The incarnation that the caller has on record for each member, itself too. Release 0.1 sends none.
    #[prost(btree_map = "fixed64, fixed64", tag = 12)]
    pub recorded: BTreeMap<u64, u64>,
    /// Those of the members that it has heard from, if it has seen an election but has no record yet.
    #[prost(btree_map = "fixed64, fixed64", tag = 13)]
    pub met: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy, PartialEq, prost::Oneof)]
pub(super) enum Purpose {
    /// The caller's messages follow, one to a frame. An empty frame is a ping, and is echoed.
    #[prost(message, tag = 8)]
    Messages(()),
    #[prost(message, tag = 9)]
    Members(()),
    /// The hash up to this revision.
    #[prost(int64, tag = 10)]
    Hash(i64),
    /// If it is welcome its pieces follow, then an empty frame, which is echoed once it is installed.
    #[prost(message, tag = 11)]
    Snapshot(Offer),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Offer {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(message, required, tag = 2)]
    last: LastEntry,
}

/// The last entry that an offered snapshot covers.
#[derive(Clone, Copy, PartialEq, Message)]
struct LastEntry {
    #[prost(uint64, tag = 1)]
    index: u64,
    #[prost(uint64, tag = 2)]
    term: u64,
}

impl Offer {
    pub fn new(term: Term, last: LogId) -> Self {
        Self { term: term.0, last: LastEntry { index: last.index.0, term: last.term.0 } }
    }

    /// The term of the leader that makes the offer.
    pub fn term(&self) -> Term {
        Term(self.term)
    }

    /// The last entry that the snapshot covers.
    pub fn last(&self) -> LogId {
        LogId { index: Index(self.last.index), term: Term(self.last.term) }
    }
}

pub(super) fn encode_incarnations(incarnations: &Incarnations) -> BTreeMap<u64, u64> {
    incarnations.iter().map(|(id, incarnation)| (id.0, *incarnation)).collect()
}

pub(super) fn decode_incarnations(encoded: &BTreeMap<u64, u64>) -> Incarnations {
    encoded.iter().map(|(id, incarnation)| (MemberId(*id), *incarnation)).collect()
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Welcome {
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(enumeration = "Verdict", tag = 2)]
    pub verdict: i32,
    #[prost(string, tag = 3)]
    pub reason: String,
    #[prost(fixed64, tag = 4)]
    pub cluster_id: u64,
    #[prost(message, optional, tag = 5)]
    pub cluster: Option<Cluster>,
    #[prost(fixed32, tag = 6)]
    pub hash: u32,
    #[prost(sint64, tag = 7)]
    pub compacted: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Verdict {
    /// The default, so that a verdict from a newer release is not taken for a welcome.
    Refused = 0,
    Welcome = 1,
    Removed = 2,
    LostData = 3,
    OtherHistory = 4,
}

impl Hello {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            purpose: Some(purpose),
            ..Self::default()
        }
    }

    /// The caller.
    pub fn from(&self) -> MemberId {
        MemberId(self.from)
    }

    /// The member that the caller means to reach.
    pub fn to(&self) -> MemberId {
        MemberId(self.to)
    }

    pub fn common_version(&self) -> Option<u32> {
        VERSIONS.rev().find(|version| (self.oldest_version..=self.newest_version).contains(version))
    }
}

/// Frames that are to go out together. Their payloads are shared, not copied.
#[derive(Default)]
pub(super) struct Frames {
    chunks: Vec<Bytes>,
    pub len: usize,
}

impl Frames {
    pub fn of(payload: impl Into<Bytes>) -> Self {
        let mut frames = Self::default();
        frames.push(|chunks| chunks.push(payload.into()));
        frames
    }

    /// Adds a frame of the chunks that `fill` appends.
    pub fn push(&mut self, fill: impl FnOnce(&mut Vec<Bytes>)) {
        let at = self.chunks.len();
        self.chunks.push(Bytes::new());
        fill(&mut self.chunks);
        let mut len = 0;
        let mut hasher = crc32fast::Hasher::new();
        for chunk in &self.chunks[at..] {
            len += chunk.len();
            hasher.update(chunk);
        }
        let mut header = Vec::with_capacity(FRAME_HEADER_BYTES);
        header.put_u32_le(len as u32);
        header.put_u32_le(hasher.finalize());
        self.chunks[at] = header.into();
        self.len += FRAME_HEADER_BYTES + len;
    }

    /// Does not flush. `out` should be buffered.
    pub async fn write(&self, out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        for chunk in &self.chunks {
            out.write_all(chunk).await?;
        }
        Ok(())
    }
}

pub(super) async fn send(out: &mut (impl AsyncWrite + Unpin), payload: impl Into<Bytes>) -> io::Result<()> {
    let sending = async {
        Frames::of(payload).write(out).await?;
        out.flush().await
    };
    tokio::time::timeout(PATIENCE * 6, sending).await?
}

#[derive(Default)]
pub(super) struct FrameReader(BytesMut);

impl FrameReader {
    /// The next frame, if it has arrived whole.
    pub fn buffered(&mut self, limit: usize) -> io::Result<Option<Bytes>> {
        let Some(mut header) = self.0.get(..FRAME_HEADER_BYTES) else {
            return Ok(None);
        };
        let len = header.get_u32_le() as usize;
        let crc = header.get_u32_le();
        if len > limit {
            return Err(io::Error::other("a frame is too large, or this is not a Keelson member"));
        }
        if self.0.len() < FRAME_HEADER_BYTES + len {
            return Ok(None);
        }
        let payload = self.0.split_to(FRAME_HEADER_BYTES + len).freeze().slice(FRAME_HEADER_BYTES..);
        if crc32fast::hash(&payload) == crc {
            Ok(Some(payload))
        } else {
            Err(io::Error::other("a frame fails its checksum"))
        }
    }

    /// Fails after a silence of `patience`.
    pub async fn next(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        limit: usize,
        patience: Duration,
    ) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.buffered(limit)? {
                return Ok(frame);
            }
            if self.0.capacity() - self.0.len() < READ_BYTES / 8 {
                self.0.reserve(READ_BYTES);
            }
            if tokio::time::timeout(patience, from.read_buf(&mut self.0)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_agree_on_the_highest_version_that_both_speak() {
        let common = |oldest_version, newest_version| {
            Hello { oldest_version, newest_version, ..Hello::default() }.common_version()
        };
        assert_eq!(common(1, 9), Some(*VERSIONS.end()));
        assert_eq!(common(VERSIONS.end() + 1, 9), None);
    }

    #[test]
    fn a_frame_is_given_only_whole_and_undamaged() {
        let bytes = Frames::of("payload").chunks.concat();
        let read = |bytes: &[u8], limit| FrameReader(bytes.into()).buffered(limit).map_err(drop);
        assert_eq!(read(&bytes, 7), Ok(Some("payload".into())));
        assert_eq!(read(&bytes[..bytes.len() - 1], 7), Ok(None));
        assert_eq!(read(&bytes, 6), Err(()));
        assert_eq!(read(&[&bytes[..bytes.len() - 1], b"?"].concat(), 7), Err(()));
    }
}
