//! Which key each change was to, in the order in which the changes were made.
//!
//! A change is nearly always the next of its revision or the first of the next revision. So changes are kept in runs,
//! where one bit tells which, and a change costs little more than the word that points to its key.

use std::sync::Arc;

use crate::Revision;
use crate::btree::{Item, Tree};

use super::Key;

/// With its counts, a run's keys then fill a block of 256 bytes.
const RUN_CHANGES: usize = 30;

/// A change's revision, and its place in that revision.
pub(super) type Place = (Revision, u32);

#[derive(Clone)]
struct Run {
    first: Place,
    last: Place,
    /// Bit `n` is set if change `n` begins a revision, other than the run's first.
    begins: u32,
    len: u8,
    keys: Arc<[Option<Key>; RUN_CHANGES]>,
}

impl Run {
    fn new(place: Place, key: Key) -> Self {
        let mut keys = [const { None }; RUN_CHANGES];
        keys[0] = Some(key);
        Self { first: place, last: place, begins: 0, len: 1, keys: Arc::new(keys) }
    }

    /// Gives a new run if the change does not continue this one.
    fn add(&mut self, place: Place, key: Key) -> Option<Self> {
        let begins = place == after(self.last, true);
        if usize::from(self.len) == RUN_CHANGES || !(begins || place == after(self.last, false)) {
            return Some(Self::new(place, key));
        }
        Arc::make_mut(&mut self.keys)[usize::from(self.len)] = Some(key);
        self.begins |= u32::from(begins) << self.len;
        (self.last, self.len) = (place, self.len + 1);
        None
    }

    fn changes(&self) -> impl Iterator<Item = (&[u8], Place)> {
        let mut place = self.first;
        self.keys.iter().flatten().enumerate().map(move |(n, key)| {
            if n > 0 {
                place = after(place, self.begins >> n & 1 == 1);
            }
            (key.bytes(), place)
        })
    }
}

fn after((revision, sub): Place, begins_revision: bool) -> Place {
    if begins_revision {
        (revision.next(), 0)
    } else {
        (revision, sub.wrapping_add(1))
    }
}

impl Item for Run {
    type Position = Place;
    /// The oldest revision at which a run ends.
    type Summary = Revision;

    fn position(&self) -> &Place {
        &self.last
    }
    fn summary(&self) -> Revision {
        self.last.0
    }
    fn merge(oldest: &mut Revision, other: &Revision) {
        *oldest = *other.min(oldest);
    }
}

#[derive(Clone, Default)]
pub(super) struct History {
    closed: Tree<Run>,
    /// Kept out of the tree, so that most changes copy no node.
    open: Option<Run>,
}

impl History {
    /// Gives `None` if two changes have one place.
    pub fn new(mut changes: Vec<(Place, Key)>) -> Option<Self> {
        changes.sort_unstable_by_key(|change| change.0);
        changes.is_sorted_by(|a, b| a.0 < b.0).then(|| {
            let mut open = None;
            let closed = Tree::from_sorted(changes.into_iter().filter_map(|(place, key)| add(&mut open, place, key)));
            Self { closed, open }
        })
    }

    /// The change must be newer than every other.
    pub fn push(&mut self, place: Place, key: Key) {
        if let Some(run) = add(&mut self.open, place, key) {
            self.closed.splice(|_| true, |_| Some(run));
        }
    }

    /// The changes from `revision` on.
    pub fn from(&self, revision: Revision) -> impl Iterator<Item = (&[u8], Place)> {
        let runs = self.closed.iter_from(move |last| last.0 < revision, |_| true).chain(&self.open);
        runs.flat_map(Run::changes).skip_while(move |(_, place)| place.0 < revision)
    }

    /// Drops one leaf of the runs that end before `compacted`. Returns whether there were any.
    pub fn sweep(&mut self, compacted: Revision) -> bool {
        self.closed.prune_leaf(|oldest| *oldest < compacted, drop)
    }
}

/// Gives the run that the change closes, if it does.
fn add(open: &mut Option<Run>, place: Place, key: Key) -> Option<Run> {
    let next = match open {
        Some(run) => run.add(place, key)?,
        None => Run::new(place, key),
    };
    open.replace(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A restored snapshot may skip revisions, or places within one.
    #[test]
    fn every_change_comes_back_from_any_revision_whatever_the_gaps() {
        let steady = (2..200).flat_map(|revision| (0..=revision as u32 % 3).map(move |sub| (revision, sub)));
        let large = (0..100).map(|sub| (200, sub));
        let gaps = [(200, 102), (201, 1), (203, 0), (203, u32::MAX), (204, 0)];
        let places = Vec::from_iter(steady.chain(large).chain(gaps).map(|(revision, sub)| (Revision(revision), sub)));
        let name = |place: Place| format!("{place:?}").into_bytes();
        let changes = places.iter().map(|place| (*place, Key::new(&name(*place))));

        let mut pushed = History::default();
        changes.clone().for_each(|(place, key)| pushed.push(place, key));
        let mut swept = pushed.clone();
        while swept.sweep(Revision(150)) {}
        assert!(swept.from(Revision(0)).count() < pushed.from(Revision(150)).count() + RUN_CHANGES);

        for (history, first) in [(pushed, 0), (History::new(changes.rev().collect()).unwrap(), 0), (swept, 150)] {
            for revision in (first..206).map(Revision) {
                let expected = places.iter().filter(|place| place.0 >= revision).map(|place| (name(*place), *place));
                assert!(history.from(revision).map(|(key, place)| (key.to_vec(), place)).eq(expected), "{revision}");
            }
        }
    }
}
