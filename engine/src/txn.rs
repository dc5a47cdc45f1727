//! Changes that share one revision.

use crate::LeaseId;
use crate::segment::Address;
use crate::space::Space;
use crate::span::Span;
use crate::view::View;

/// The first change makes a new revision, and the rest join it. No change can fail, so the caller decides everything
/// first; and no view can be taken while this borrows the engine. Together those make a transaction atomic.
pub struct Txn<'a> {
    view: &'a mut View,
    space: &'a mut Space,
    changes: u32,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(view: &'a mut View, space: &'a mut Space) -> Self {
        Self { view, space, changes: 0 }
    }

    /// The store with this transaction's changes so far.
    pub fn view(&self) -> &View {
        self.view
    }

    pub fn put(&mut self, key: &[u8], value: Address, lease: LeaseId) {
        self.change(key, Some((value, lease)));
    }

    /// Returns how many keys there were.
    pub fn delete(&mut self, span: Span<'_>) -> u64 {
        let keys: Vec<_> = self.view.range(span, self.view.revision).map(|found| found.stamp.key.clone()).collect();
        keys.iter().for_each(|key| self.change(key.bytes(), None));
        keys.len() as u64
    }

    pub fn delete_leased(&mut self, lease: LeaseId) {
        let keys: Vec<_> = self.view.leased_keys(lease).map(<[u8]>::to_vec).collect();
        keys.iter().for_each(|key| self.change(key, None));
    }

    fn change(&mut self, key: &[u8], put: Option<(Address, LeaseId)>) {
        assert!(!key.is_empty(), "a key is never empty");
        if self.changes == 0 {
            self.view.revision = self.view.revision.next();
        }
        let weight = self.view.index.change(key, self.view.revision, self.changes, put);
        self.space.add(weight, put.map_or_else(Address::default, |(value, _)| value));
        self.changes += 1;
    }
}
