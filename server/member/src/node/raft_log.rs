//! Presents the engine's log to Raft.

use std::cell::Cell;

use keelson_engine::{self as engine, Engine};
use keelson_raft::{Entry, EntryKind, Index, Log, LogId, Term};

// The engine stores an entry's kind as a byte. These numbers are part of the stored format.
const COMMAND: u8 = 0;
const NO_OP: u8 = 1;
const MEMBERSHIP: u8 = 2;

pub(super) fn encode_kind(kind: EntryKind) -> u8 {
    match kind {
        EntryKind::Command => COMMAND,
        EntryKind::NoOp => NO_OP,
        EntryKind::Membership => MEMBERSHIP,
    }
}

/// A number that this release does not know counts as a command.
pub(super) fn decode_kind(number: u8) -> EntryKind {
    match number {
        NO_OP => EntryKind::NoOp,
        MEMBERSHIP => EntryKind::Membership,
        _ => EntryKind::Command,
    }
}

/// The engine, with an implementation of Raft's [`Log`].
pub(super) struct RaftLog {
    pub engine: Engine,
    /// Raft's trait cannot return errors. So a read that fails gives Raft no entries and leaves its error here, and the
    /// member stops when it next polls Raft.
    pub read_error: Cell<Option<engine::Error>>,
}

impl RaftLog {
    pub fn new(engine: Engine) -> Self {
        Self { engine, read_error: Cell::new(None) }
    }
}

impl Log for RaftLog {
    fn base(&self) -> LogId {
        self.engine.log().base()
    }

    fn last(&self) -> LogId {
        self.engine.log().last()
    }

    fn term(&self, index: Index) -> Option<Term> {
        self.engine.log().term(index)
    }

    fn last_membership(&self, through: Index) -> Option<Index> {
        self.engine.log().last_of_kind(MEMBERSHIP, through)
    }

    fn entries(&self, from: Index, max_bytes: usize) -> Vec<Entry> {
        let log = self.engine.log();
        let mut entries = Vec::new();
        let mut total_bytes = 0;
        for index in from.through(log.last().index) {
            let engine::Entry { id, kind, data } = match log.entry(index) {
                Ok(entry) => entry,
                Err(error) => {
                    self.read_error.set(Some(error));
                    return Vec::new();
                }
            };
            // The first entry is returned whatever its size, or a large one could never be sent.
            total_bytes += data.len();
            if total_bytes > max_bytes && !entries.is_empty() {
                break;
            }
            entries.push(Entry { index: id.index, term: id.term, kind: decode_kind(kind), data });
        }
        entries
    }

    fn append(&mut self, entry: Entry) {
        let entry = engine::Entry { id: entry.id(), kind: encode_kind(entry.kind), data: entry.data };
        self.engine.log_mut().append(entry);
    }
}
