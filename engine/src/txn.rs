//! Transactions: the changes to keys that share one revision.

use crate::LeaseId;
use crate::index::{ChangeId, Mutation};
use crate::segment::Address;
use crate::space::Space;
use crate::span::Span;
use crate::view::View;

/// Changes the applied state. The first change makes a new revision and the rest join it, so a transaction that changes
/// nothing makes none.
///
/// There is no commit and no rollback. A transaction is atomic because no change can fail, so that the caller decides
/// everything first, and because the engine publishes no view while the transaction borrows it.
pub struct Txn<'a> {
    view: &'a mut View,
    space: &'a mut Space,
    /// How many changes were made so far, which is also the next one's sub-revision.
    change_count: u32,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(view: &'a mut View, space: &'a mut Space) -> Self {
        Self { view, space, change_count: 0 }
    }

    /// The store with this transaction's changes so far.
    pub fn view(&self) -> &View {
        self.view
    }

    /// Gives `key`, which must not be empty, a new version. The value is one of the entry that is being applied, or one
    /// that an existing version has.
    pub fn put(&mut self, key: &[u8], value: Address, lease: LeaseId) {
        self.change(key, Mutation::Put { value, lease });
    }

    /// Deletes the keys in the span, in order, and returns how many there were.
    pub fn delete(&mut self, span: Span<'_>) -> u64 {
        let current = self.view.range(span, self.view.revision);
        let keys: Vec<_> = current.map(|version| version.id.key.clone()).collect();
        for key in &keys {
            self.change(key.bytes(), Mutation::Delete);
        }
        keys.len() as u64
    }

    /// Deletes the keys that are attached to `lease`, in order.
    pub fn delete_leased(&mut self, lease: LeaseId) {
        let keys: Vec<_> = self.view.leased_keys(lease).map(<[u8]>::to_vec).collect();
        for key in &keys {
            self.change(key, Mutation::Delete);
        }
    }

    fn change(&mut self, key: &[u8], mutation: Mutation) {
        assert!(!key.is_empty(), "an empty key is changed after revision {}", self.view.revision);
        if self.change_count == 0 {
            self.view.revision = self.view.revision.next();
        }
        let change = ChangeId { revision: self.view.revision, sub: self.change_count };
        self.change_count += 1;

        let accounted_bytes = self.view.index.apply(key, change, mutation);
        let value = match mutation {
            Mutation::Put { value, .. } => value,
            Mutation::Delete => Address::EMPTY,
        };
        self.space.add_version(accounted_bytes, value);
    }
}
