//! The other keys that one write depends on or changes. If any has changed meanwhile, the write is attempted again.

use std::any::Any;

use bytes::Bytes;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_storage::{ConditionalEdit, Edit, Resource, Revision, Storage, object_key};
use parking_lot::Mutex;
use serde_json::Value;

/// What the hooks add to the transaction of one attempt.
///
/// In each method, `expected` is the mod revision at which the key was read, or zero if the key must be absent. A
/// failed attempt is followed by another, so that revision should come from the store, or from a cache that soon
/// catches up.
#[derive(Default)]
pub struct Batch {
    edits: Mutex<Vec<StoreEdit>>,
    held: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// An edit and its store, which `--etcd-servers-overrides` may make another one than the object's.
struct StoreEdit {
    storage: Storage,
    edit: ConditionalEdit,
}

impl Batch {
    /// Makes the write depend on another object staying as it is. This holds only within one store.
    pub fn guard(&self, resource: &Resource, namespace: &str, name: &str, expected: Revision) {
        self.add(&resource.storage, resource.store_key(&object_key(namespace, name)), expected, Edit::Keep);
    }

    /// Stores another object as it is. It must have its metadata, and is neither defaulted nor validated.
    pub async fn put(&self, resource: &Resource, expected: Revision, mut object: Value) -> Result<()> {
        let metadata = &mut object["metadata"];
        metadata.take_field("resourceVersion");
        let key = resource.store_key(&object_key(metadata["namespace"].text(), metadata["name"].text()));
        let value = resource.encrypt(&key, resource.encode(object).await?)?;
        self.put_raw(&resource.storage, key, expected, value);
        Ok(())
    }

    /// Writes a value as it is, at a whole key of the store. It is for keys that hold no API object.
    pub fn put_raw(&self, storage: &Storage, key: Bytes, expected: Revision, value: Bytes) {
        self.add(storage, key, expected, Edit::Put { value, lease: None });
    }

    /// Removes another object from the store, whatever finalizers it has.
    pub fn delete(&self, resource: &Resource, namespace: &str, name: &str, expected: Revision) {
        self.add(&resource.storage, resource.store_key(&object_key(namespace, name)), expected, Edit::Delete);
    }

    /// Keeps something, such as a lock's guard, until this attempt has been committed or dropped.
    pub fn hold(&self, held: impl Any + Send) {
        self.held.lock().push(Box::new(held));
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.edits.lock().iter().any(StoreEdit::is_write)
    }

    /// Empties the batch. The writes that belong to other stores than `home` are committed one by one, since no
    /// transaction spans two stores. Gives the edits that can join the transaction in `home`, or `None` if one of the
    /// others lost its race.
    pub(crate) async fn commit_outside(&self, home: &Storage) -> Result<Option<Vec<ConditionalEdit>>> {
        let edits = std::mem::take(&mut *self.edits.lock());
        let mut at_home = Vec::with_capacity(edits.len());
        for store_edit in edits {
            if store_edit.storage.is_same_store(home) {
                at_home.push(store_edit.edit);
            } else if store_edit.is_write() {
                let outcome = store_edit.storage.compare_and_swap(store_edit.edit, Vec::new()).await?;
                if !outcome.is_committed() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(at_home))
    }

    fn add(&self, storage: &Storage, key: Bytes, expected: Revision, edit: Edit) {
        self.edits
            .lock()
            .push(StoreEdit { storage: storage.clone(), edit: ConditionalEdit { key, expected, edit } });
    }
}

impl StoreEdit {
    fn is_write(&self) -> bool {
        !matches!(self.edit.edit, Edit::Keep)
    }
}
