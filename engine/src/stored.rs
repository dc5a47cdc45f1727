//! The protobuf records that the manifest and the snapshot share. Their field numbers are part of the file formats.

use keelson_raft::{HardState, Index, LogId, MemberId, Term};
use prost::Message;

/// A [`LogId`] as it is stored.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct StoredLogId {
    #[prost(uint64, tag = 1)]
    index: u64,
    #[prost(uint64, tag = 2)]
    term: u64,
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self { index: id.index.0, term: id.term.0 }
    }
}

impl From<StoredLogId> for LogId {
    fn from(stored: StoredLogId) -> Self {
        Self { index: Index(stored.index), term: Term(stored.term) }
    }
}

/// A [`HardState`] as it is stored, in the manifest and in the header of each batch of the log.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct StoredHardState {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    /// Zero if the member has not voted in this term. No member has that id.
    #[prost(uint64, tag = 2)]
    pub vote: u64,
    #[prost(uint64, tag = 3)]
    pub commit: u64,
}

impl From<HardState> for StoredHardState {
    fn from(hard_state: HardState) -> Self {
        Self {
            term: hard_state.term.0,
            vote: hard_state.vote.map_or(0, |candidate| candidate.0),
            commit: hard_state.commit.0,
        }
    }
}

impl From<StoredHardState> for HardState {
    fn from(stored: StoredHardState) -> Self {
        Self {
            term: Term(stored.term),
            vote: if stored.vote == 0 { None } else { Some(MemberId(stored.vote)) },
            commit: Index(stored.commit),
        }
    }
}
