//! The history: which key each change was to, in the order in which the changes were made. Watches read it.
//!
//! A change is nearly always either the next one of the same revision, or the first one of the next revision. So
//! changes are kept in chunks, where one bit for each tells which of the two it is, and a change costs little more than
//! the word that points to its key. A change that is neither, as after a restore, begins a new chunk.

use std::sync::Arc;

use super::{ChangeId, Key};
use crate::Revision;
use crate::btree::{Item, Tree};

/// With the two reference counts of their `Arc`, this many keys fill an allocation of 256 bytes.
const CHUNK_CAPACITY: usize = 30;

/// The changes, oldest first. A clone is cheap, and never changes.
#[derive(Clone, Default)]
pub(super) struct History {
    closed: Tree<Chunk>,
    /// The newest chunk. It is kept out of the tree, so that most changes copy no node.
    open: Option<Chunk>,
}

impl History {
    /// Gives `None` if two changes have the same id.
    pub fn from_unsorted(mut changes: Vec<(ChangeId, Key)>) -> Option<Self> {
        changes.sort_unstable_by_key(|(change, _)| *change);
        if !changes.is_sorted_by(|(earlier, _), (later, _)| earlier < later) {
            return None;
        }
        let mut open = None;
        let closed = changes.into_iter().filter_map(|(change, key)| push_to_open(&mut open, change, key));
        let closed = Tree::from_sorted(closed);
        Some(Self { closed, open })
    }

    /// Adds a change, which must come after every other.
    pub fn push(&mut self, change: ChangeId, key: Key) {
        if let Some(chunk) = push_to_open(&mut self.open, change, key) {
            // Every chunk in the tree comes before this one.
            self.closed.splice(|_| true, |_| Some(chunk));
        }
    }

    /// The key and the id of each change from `revision` on.
    pub fn changes_from(&self, revision: Revision) -> impl Iterator<Item = (&[u8], ChangeId)> {
        self.closed
            .iter_from(move |last| last.revision < revision, |_| true)
            .chain(&self.open)
            .flat_map(Chunk::changes)
            .skip_while(move |(_, change)| change.revision < revision)
    }

    /// Drops one leaf's worth of the chunks that end before `compacted`, and returns whether there were any.
    pub fn sweep(&mut self, compacted: Revision) -> bool {
        self.closed.prune_leaf(|oldest_end| *oldest_end < compacted, drop)
    }
}

/// Adds a change to the open chunk. If it does not fit there, it opens a new chunk, and the old one is returned.
fn push_to_open(open: &mut Option<Chunk>, change: ChangeId, key: Key) -> Option<Chunk> {
    if let Some(chunk) = open {
        assert!(change > chunk.last, "the change {change:?} does not come after the newest, {:?}", chunk.last);
        if chunk.accepts(change) {
            chunk.push(change, key);
            return None;
        }
    }
    open.replace(Chunk::new(change, key))
}

/// Consecutive changes. It is never empty.
#[derive(Clone)]
struct Chunk {
    first: ChangeId,
    last: ChangeId,
    /// Bit `n` is set if change `n` has the revision after that of change `n - 1`.
    revision_starts: u32,
    len: u8,
    /// The first `len` are set.
    keys: Arc<[Option<Key>; CHUNK_CAPACITY]>,
}

impl Chunk {
    fn new(change: ChangeId, key: Key) -> Self {
        let mut keys = [const { None }; CHUNK_CAPACITY];
        keys[0] = Some(key);
        Self { first: change, last: change, revision_starts: 0, len: 1, keys: Arc::new(keys) }
    }

    /// Whether the chunk has room, and `change` directly follows its last.
    fn accepts(&self, change: ChangeId) -> bool {
        let follows = change == first_of_next_revision(self.last) || change == next_in_revision(self.last);
        follows && usize::from(self.len) < CHUNK_CAPACITY
    }

    /// Adds a change that the chunk [accepts](Self::accepts).
    fn push(&mut self, change: ChangeId, key: Key) {
        Arc::make_mut(&mut self.keys)[usize::from(self.len)] = Some(key);
        if change.revision != self.last.revision {
            self.revision_starts |= 1 << self.len;
        }
        self.last = change;
        self.len += 1;
    }

    fn changes(&self) -> impl Iterator<Item = (&[u8], ChangeId)> {
        let mut change = self.first;
        self.keys.iter().flatten().enumerate().map(move |(position, key)| {
            if position > 0 {
                let starts_revision = self.revision_starts & (1 << position) != 0;
                change = if starts_revision {
                    first_of_next_revision(change)
                } else {
                    next_in_revision(change)
                };
            }
            (key.bytes(), change)
        })
    }
}

fn first_of_next_revision(change: ChangeId) -> ChangeId {
    ChangeId { revision: change.revision.next(), sub: 0 }
}

/// It wraps because a snapshot may hold any sub-revision. No later change equals a result that has wrapped.
fn next_in_revision(change: ChangeId) -> ChangeId {
    ChangeId { sub: change.sub.wrapping_add(1), ..change }
}

impl Item for Chunk {
    type Position = ChangeId;
    /// The oldest revision at which a chunk ends.
    type Summary = Revision;

    fn position(&self) -> &ChangeId {
        &self.last
    }

    fn summary(&self) -> Revision {
        self.last.revision
    }

    fn merge(oldest_end: &mut Revision, other: &Revision) {
        *oldest_end = (*oldest_end).min(*other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small transactions, one that spans several chunks, and then gaps. A restored snapshot may skip revisions, or
    /// changes within one.
    fn sample_changes() -> Vec<ChangeId> {
        let small = (2..200).flat_map(|revision| (0..=revision as u32 % 3).map(move |sub| (revision, sub)));
        let large = (0..100).map(|sub| (200, sub));
        let gaps = [(200, 102), (201, 1), (203, 0), (203, u32::MAX), (204, 0)];
        let all = small.chain(large).chain(gaps);
        all.map(|(revision, sub)| ChangeId { revision: Revision(revision), sub }).collect()
    }

    fn key_of(change: ChangeId) -> Vec<u8> {
        format!("{change:?}").into_bytes()
    }

    fn assert_complete_from(history: &History, first_revision: i64) {
        let changes = sample_changes();
        for revision in (first_revision..206).map(Revision) {
            let expected = changes.iter().filter(|change| change.revision >= revision);
            let found = history.changes_from(revision).map(|(key, change)| (key.to_vec(), change));
            assert!(found.eq(expected.map(|change| (key_of(*change), *change))), "from revision {revision}");
        }
    }

    #[test]
    fn every_change_comes_back_from_any_revision_whatever_the_gaps() {
        let changes = sample_changes().into_iter().map(|change| (change, Key::new(&key_of(change))));

        let mut history = History::default();
        for (change, key) in changes.clone() {
            history.push(change, key);
        }
        assert_complete_from(&history, 0);

        let loaded = History::from_unsorted(changes.rev().collect()).unwrap();
        assert_complete_from(&loaded, 0);

        let retained = history.changes_from(Revision(150)).count();
        while history.sweep(Revision(150)) {}
        assert!(history.changes_from(Revision::ZERO).count() < retained + CHUNK_CAPACITY);
        assert_complete_from(&history, 150);
    }
}
