//! The data of the tests' entries, and what applying it does to an engine. It stands in for the member's commands.

use bytes::Bytes;
use keelson_engine::{Engine, LeaseId, Span, SyncedEntry};
use prost::Message;

/// The leases that random commands use: none, a positive id and a negative one.
pub const LEASES: [i64; 3] = [0, 7, -9];

/// One entry's data: a transaction, and then perhaps a compaction.
#[derive(Clone, Message)]
pub struct Command {
    #[prost(message, repeated, tag = 1)]
    pub ops: Vec<Op>,
    /// Compacts this many revisions before the newest, unless that is compacted already.
    #[prost(int64, optional, tag = 2)]
    pub compact: Option<i64>,
}

/// One operation of a transaction.
#[derive(Clone, Message)]
pub struct Op {
    #[prost(enumeration = "Verb", tag = 1)]
    pub verb: i32,
    #[prost(bytes = "bytes", tag = 2)]
    pub key: Bytes,
    /// For a deletion, this is the end of its range.
    #[prost(bytes = "bytes", tag = 3)]
    pub value: Bytes,
    #[prost(int64, tag = 4)]
    pub lease: i64,
}

#[derive(Clone, Copy, Debug, prost::Enumeration)]
pub enum Verb {
    Put = 0,
    /// A put that keeps the key's value, and so shares its address. It does nothing if the key does not exist.
    Touch = 1,
    Delete = 2,
    /// Deletes the keys of a lease.
    Revoke = 3,
    /// Does nothing, so that its value never reaches the index, like that of a failed compare-and-swap.
    Skip = 4,
}

impl Op {
    pub fn new(verb: Verb, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, lease: i64) -> Self {
        let key = Bytes::copy_from_slice(key.as_ref());
        let value = Bytes::copy_from_slice(value.as_ref());
        Self { verb: verb as i32, key, value, lease }
    }

    pub fn lease_id(&self) -> LeaseId {
        LeaseId(self.lease)
    }
}

/// Makes the changes of an entry that `next_to_apply` has just given.
pub fn apply(engine: &mut Engine, synced: &SyncedEntry) {
    let command = Command::decode(synced.entry.data.clone()).unwrap();
    let mut txn = engine.txn();
    for op in &command.ops {
        match op.verb() {
            Verb::Put => txn.put(&op.key, synced.address(&op.value), op.lease_id()),
            Verb::Touch => {
                let view = txn.view();
                if let Some(value) = view.get(&op.key, view.revision()).map(|version| version.value) {
                    txn.put(&op.key, value, op.lease_id());
                }
            }
            Verb::Delete => {
                txn.delete(Span::new(&op.key, &op.value));
            }
            Verb::Revoke => txn.delete_leased(op.lease_id()),
            Verb::Skip => {}
        }
    }

    if let Some(distance) = command.compact {
        let revision = engine.view().revision().minus(distance);
        if revision > engine.view().compacted() {
            engine.compact(revision);
        }
    }
}
