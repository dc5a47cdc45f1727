//! A log in a vector.

use keelson_raft::{Entry, EntryKind, Index, Log, LogId, Term};

#[derive(Clone, Debug, Default)]
pub struct MemoryLog {
    pub base: LogId,
    pub entries: Vec<Entry>,
}

impl MemoryLog {
    pub fn get(&self, index: Index) -> Option<&Entry> {
        if index <= self.base.index {
            return None;
        }
        self.entries.get(self.position(index))
    }

    /// Where an entry after the base lies in `entries`.
    fn position(&self, index: Index) -> usize {
        (index.0 - self.base.index.0 - 1) as usize
    }

    pub fn id(&self, index: Index) -> LogId {
        LogId { index, term: self.term(index).expect("the entry is held") }
    }

    /// Whether the log holds the entry, or is compacted past its index.
    pub fn covers(&self, id: LogId) -> bool {
        id.index < self.base.index || self.term(id.index) == Some(id.term)
    }

    pub fn compact(&mut self, base: LogId) {
        self.entries.retain(|entry| entry.index > base.index);
        self.base = base;
    }
}

impl Log for MemoryLog {
    fn base(&self) -> LogId {
        self.base
    }

    fn last(&self) -> LogId {
        self.entries.last().map_or(self.base, Entry::id)
    }

    fn term(&self, index: Index) -> Option<Term> {
        if index == self.base.index {
            Some(self.base.term)
        } else {
            self.get(index).map(|entry| entry.term)
        }
    }

    fn last_membership(&self, through: Index) -> Option<Index> {
        let newest = self.entries.iter().rfind(|entry| entry.kind == EntryKind::Membership && entry.index <= through);
        newest.map(|entry| entry.index)
    }

    fn entries(&self, from: Index, max_bytes: usize) -> Vec<Entry> {
        assert!(self.get(from).is_some(), "entry {from} is not held");
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in &self.entries[self.position(from)..] {
            bytes += entry.data.len();
            if bytes > max_bytes && !entries.is_empty() {
                break;
            }
            entries.push(entry.clone());
        }
        entries
    }

    fn append(&mut self, entry: Entry) {
        assert!(
            self.base.index < entry.index && entry.index <= self.last().index.next(),
            "{entry:?} is out of place"
        );
        self.entries.truncate(self.position(entry.index));
        self.entries.push(entry);
    }
}
