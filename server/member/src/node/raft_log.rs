//! The engine's log as Raft sees it.

use std::cell::Cell;

use keelson_engine::{self as engine, Engine};
use keelson_raft::{Entry, EntryKind, Index, Log, LogId, Term};

/// The engine's kinds of entry, by number. The numbers are stored format.
const KINDS: [EntryKind; 3] = [EntryKind::Command, EntryKind::NoOp, EntryKind::Membership];

pub(super) fn kind_number(kind: EntryKind) -> u8 {
    KINDS.iter().take_while(|each| **each != kind).count() as u8
}

pub(super) fn kind_of(number: u8) -> EntryKind {
    KINDS.get(usize::from(number)).copied().unwrap_or(EntryKind::Command)
}

pub(super) struct RaftLog {
    pub engine: Engine,
    /// A read that failed. Raft sees no entries, and the member then stops.
    pub failure: Cell<Option<engine::Error>>,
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
        self.engine.log().last_of_kind(kind_number(EntryKind::Membership), through)
    }

    fn entries(&self, from: Index, max_bytes: usize) -> Vec<Entry> {
        let log = self.engine.log();
        let mut entries = Vec::new();
        let mut bytes = 0;
        for index in from.through(log.last().index) {
            match log.entry(index) {
                Ok(engine::Entry { id, kind, data }) => {
                    bytes += data.len();
                    if bytes > max_bytes && !entries.is_empty() {
                        break;
                    }
                    entries.push(Entry { index: id.index, term: id.term, kind: kind_of(kind), data });
                }
                Err(error) => {
                    self.failure.set(Some(error));
                    return Vec::new();
                }
            }
        }
        entries
    }

    fn append(&mut self, entry: Entry) {
        let id = entry.id();
        self.engine
            .log_mut()
            .append(engine::Entry { id, kind: kind_number(entry.kind), data: entry.data });
    }
}
