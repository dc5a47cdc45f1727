//! Writes other than applies: the writer takes every field that it changes, and never conflicts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::ValueExt;
use serde_json::{Map, Value};

use crate::apply::difference::{Difference, Reading, same_but};
use crate::apply::entries::{Entries, Entry};
use crate::apply::set::{self, Set};
use crate::apply::{FieldManager, MergeSchema};

/// What identifies an object or is the server's, and so has no owner.
pub static UNOWNED: LazyLock<Set> = LazyLock::new(|| {
    let metadata =
        ["name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", "managedFields", "resourceVersion"];
    let mut unowned = Set::new();
    ["apiVersion", "kind", "metadata"]
        .iter()
        .for_each(|name| set::add(&mut unowned, set::only(name)));
    metadata.iter().for_each(|name| set::add(&mut unowned, set::only(&format!("metadata.{name}"))));
    unowned
});

/// What a write changes in the versions whose fields have other paths than the writer's, by their `apiVersion`.
pub type Elsewhere = BTreeMap<String, Difference>;

/// Sets the `managedFields` of `new`, which replaces `old` or is created.
pub fn track(shape: &MergeSchema, old: Option<&Value>, new: &mut Value, writer: &FieldManager) {
    track_with(shape, old, new, writer, Elsewhere::new());
}

pub fn track_with(
    shape: &MergeSchema,
    old: Option<&Value>,
    new: &mut Value,
    writer: &FieldManager,
    elsewhere: Elsewhere,
) {
    let given = new.get_mut("metadata").map(|metadata| metadata.take_field("managedFields")).unwrap_or_default();
    let nothing = Value::Object(Map::new());
    let before = old.unwrap_or(&nothing);
    let mut entries = match given.as_array().map(Vec::as_slice) {
        _ if given == before["metadata"]["managedFields"] => Entries::stored(given),
        Some(_) if !writer.subresource.is_empty() => Entries::of(before),
        Some([]) => Entries::default(),
        Some([only]) if only.entries().all(|(_, value)| value.is_null() || value == "") => Entries::default(),
        Some(_) => Entries::given(&given).unwrap_or_else(|| Entries::of(before)),
        None => Entries::of(before),
    };
    // An object whose record was cleared stays without one until it is applied to.
    if old.is_none() || !entries.0.is_empty() {
        record(shape, before, new, &mut entries, writer, elsewhere);
        entries.store(new);
    }
}

pub fn record(
    shape: &MergeSchema,
    old: &Value,
    new: &Value,
    entries: &mut Entries,
    writer: &FieldManager,
    elsewhere: Elsewhere,
) {
    let mut own = Entry::new(writer, false, Set::new());
    let changes = Changes::between(shape, old, new, writer, Reading::AsGo, elsewhere);
    if shape.custom {
        entries.fit(&shape.root, writer.api_version);
    }
    let earlier = entries.take(&own);
    changes.dispossess(entries);
    let Difference { mut written, removed } = changes.own;
    set::subtract(&mut written, &UNOWNED);
    own = earlier.unwrap_or(own);
    set::subtract(&mut own.fields, &removed);
    if !written.is_empty() {
        set::add(&mut own.fields, written);
        own.stamp();
    }
    entries.0.push(own);
    if shape.custom {
        entries.fit(&shape.root, writer.api_version);
    }
    entries.fold_oldest();
}

/// One write, in each version that has owners.
pub struct Changes {
    own: Difference,
    elsewhere: Elsewhere,
}

impl Changes {
    pub fn between(
        shape: &MergeSchema,
        old: &Value,
        new: &Value,
        writer: &FieldManager,
        reading: Reading,
        elsewhere: Elsewhere,
    ) -> Self {
        Self {
            own: Difference::between(&shape.root, old, new, reading).without(writer.reset_fields),
            elsewhere,
        }
    }

    pub fn seen_by(&self, entry: &Entry) -> &Difference {
        self.elsewhere.get(&entry.api_version).unwrap_or(&self.own)
    }

    /// Takes all that changed away from its owners.
    pub fn dispossess(&self, entries: &mut Entries) {
        for entry in &mut entries.0 {
            let difference = self.seen_by(entry);
            set::subtract(&mut entry.fields, &difference.written);
            set::subtract(&mut entry.fields, &difference.removed);
        }
    }
}

/// Takes back the times that a write put in `managedFields` if, once it is defaulted and prepared, they are all that it
/// changes. An apply of `0.5` over `500m` is such a write.
pub fn restore_timestamps(shape: &MergeSchema, old: &Value, new: &mut Value) {
    let before = &old["metadata"];
    let after = &new["metadata"];
    let stored = before["managedFields"].items();
    let written = after["managedFields"].items();
    let alike = |left: &Value, right: &Value| {
        ["manager", "operation", "apiVersion", "subresource", "fieldsV1"]
            .iter()
            .all(|name| left[name] == right[name])
    };
    let only_times = stored.len() == written.len()
        && same_but(&shape.root, old, new, &["metadata"])
        && same_but(shape.root.child("metadata"), before, after, &["managedFields", "resourceVersion"])
        && written.iter().all(|entry| stored.iter().any(|other| alike(entry, other)));
    if only_times {
        new["metadata"].set("managedFields", before["managedFields"].clone());
    }
}
