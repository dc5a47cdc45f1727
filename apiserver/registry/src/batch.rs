//! The other keys that one write depends on or changes. If any has changed meanwhile, the write is tried again.

use std::any::Any;

use bytes::Bytes;
use keelson_model::status::Result;
use keelson_storage::{Edit, Resource, Revision, Step, Storage, key};
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Default)]
pub struct Batch {
    steps: Mutex<Vec<(Storage, Step)>>,
    held: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// In each method, `seen` is the mod revision at which the key was read, or 0 if it must be absent. A failed attempt
/// is followed by another, so it should come from a live read, or from a cache only on the first attempt.
impl Batch {
    pub fn guard(&self, resource: &Resource, namespace: &str, name: &str, seen: Revision) {
        self.add(&resource.storage, resource.store_key(&key(namespace, name)), seen, Edit::None);
    }

    /// Stores an object as it is: it must have its metadata, and is neither defaulted nor validated.
    pub async fn put(&self, resource: &Resource, seen: Revision, mut object: Value) -> Result<()> {
        use keelson_model::ValueExt;
        let metadata = &mut object["metadata"];
        metadata.take_field("resourceVersion");
        let key = resource.store_key(&key(metadata["namespace"].text(), metadata["name"].text()));
        let plain = resource.plain(resource.encode(&object), object).await?;
        self.add(&resource.storage, key.clone(), seen, Edit::Put(resource.seal(&key, plain.into())?, 0));
        Ok(())
    }

    pub fn delete(&self, resource: &Resource, namespace: &str, name: &str, seen: Revision) {
        self.add(&resource.storage, resource.store_key(&key(namespace, name)), seen, Edit::Delete);
    }

    /// Writes a key that holds no API object.
    pub fn put_raw(&self, storage: &Storage, key: Bytes, seen: Revision, value: Bytes) {
        self.add(storage, key, seen, Edit::Put(value, 0));
    }

    /// Keeps something, such as a lock's guard, until this attempt has been committed or dropped.
    pub fn hold(&self, held: impl Any + Send) {
        self.held.lock().push(Box::new(held));
    }

    fn add(&self, storage: &Storage, key: Bytes, seen: Revision, edit: Edit) {
        self.steps.lock().push((storage.clone(), Step { key, seen, edit }));
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.steps.lock().iter().any(|(_, step)| !matches!(step.edit, Edit::None))
    }

    /// Commits the writes that belong to other stores than `home`, and gives the steps that can join its transaction.
    /// `None` if one of the former lost its race.
    pub(crate) async fn settle(&self, home: &Storage) -> Result<Option<Vec<Step>>> {
        let steps = std::mem::take(&mut *self.steps.lock());
        let mut joined = Vec::with_capacity(steps.len());
        for (storage, step) in steps {
            if storage.is(home) {
                joined.push(step);
            } else if !matches!(step.edit, Edit::None) && storage.swap(step, Vec::new()).await?.is_err() {
                return Ok(None);
            }
        }
        Ok(Some(joined))
    }
}
