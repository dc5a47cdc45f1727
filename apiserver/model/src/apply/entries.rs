//! The entries of `metadata.managedFields`: reading them, keeping their number down, and writing them back in order.

use std::collections::BTreeMap;
use std::mem;

use serde_json::{Map, Value};

use super::FieldManager;
use super::field_set::{self, FieldSet};
use super::merge_schema::Node;
use crate::ValueExt;
use crate::time::Time;

/// The most `Update` entries of one object. The oldest of any more are merged into one entry for each version.
const MAX_UPDATE_ENTRIES: usize = 10;
/// The manager of an entry that old updates have been merged into.
const ANCIENT_CHANGES: &str = "ancient-changes";
/// How deep a field set may be, so that its object can always be parsed again. Anything deeper is owned as a whole.
const MAX_SET_DEPTH: usize = 90;

/// How a manager came to own its fields. Entries are stored in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Apply,
    Update,
}

/// A `ManagedFieldsEntry`: the fields that one manager owns.
#[derive(Clone)]
pub(super) struct Entry {
    pub manager: String,
    pub operation: Operation,
    /// The version in which `fields` are named.
    pub api_version: String,
    pub subresource: String,
    /// When the manager last changed something, or empty. It is in UTC and to the second, so it sorts as text.
    pub time: String,
    pub fields: FieldSet,
}

/// What tells one manager's entry from another's. Conflicts are listed in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity<'a> {
    manager: &'a str,
    operation: Operation,
    /// Empty for an apply: a manager that applies stays the same when it moves to another version.
    api_version: &'a str,
    subresource: &'a str,
}

impl Entry {
    pub fn new(manager: &FieldManager, operation: Operation, fields: FieldSet) -> Self {
        let name = if manager.manager.is_empty() { "unknown" } else { manager.manager };
        Self {
            manager: name.to_owned(),
            operation,
            api_version: manager.api_version.to_owned(),
            subresource: manager.subresource.to_owned(),
            time: String::new(),
            fields,
        }
    }

    pub fn identity(&self) -> Identity<'_> {
        let api_version = if self.is_update() { self.api_version.as_str() } else { "" };
        Identity {
            manager: &self.manager,
            operation: self.operation,
            api_version,
            subresource: &self.subresource,
        }
    }

    pub fn is_update(&self) -> bool {
        self.operation == Operation::Update
    }

    pub fn set_time_to_now(&mut self) {
        self.time = Time::now().text();
    }

    fn is_ancient_changes(&self) -> bool {
        self.is_update() && self.manager == ANCIENT_CHANGES && self.subresource.is_empty()
    }

    /// Entries are stored in the order of this key.
    fn sort_key(&self) -> impl Ord {
        (self.operation, &self.time, &self.manager, &self.api_version, &self.subresource)
    }

    /// Returns `None` if the entry is malformed. The field set is taken as it is, without being checked.
    fn from_value(mut entry: Value) -> Option<Self> {
        let operation = match entry["operation"].text() {
            "Apply" => Operation::Apply,
            "Update" => Operation::Update,
            _ => return None,
        };
        if entry["fieldsType"] != "FieldsV1" || entry["apiVersion"].text().is_empty() {
            return None;
        }
        let fields = match entry.take_field("fieldsV1") {
            Value::Object(fields) => fields,
            Value::Null => FieldSet::new(),
            _ => return None,
        };
        let mut take_text = |name| match entry.take_field(name) {
            Value::String(text) => text,
            _ => String::new(),
        };
        Some(Self {
            manager: take_text("manager"),
            operation,
            api_version: take_text("apiVersion"),
            subresource: take_text("subresource"),
            time: take_text("time"),
            fields,
        })
    }

    fn into_value(self) -> Value {
        let operation = if self.is_update() { "Update" } else { "Apply" };
        let mut entry = Map::new();
        for (name, text) in [
            ("manager", self.manager),
            ("operation", operation.to_owned()),
            ("apiVersion", self.api_version),
            ("time", self.time),
            ("fieldsType", "FieldsV1".to_owned()),
            ("subresource", self.subresource),
        ] {
            if !text.is_empty() {
                entry.insert(name.to_owned(), text.into());
            }
        }
        entry.insert("fieldsV1".to_owned(), self.fields.into());
        entry.into()
    }
}

/// The value of `metadata.managedFields`.
#[derive(Clone, Default)]
pub(super) struct ManagedFields {
    /// In no particular order until they are written. An entry may have lost all its fields.
    pub entries: Vec<Entry>,
}

impl ManagedFields {
    /// Copies the entries of a stored object. See [`Self::from_stored`].
    pub fn of(object: &Value) -> Self {
        Self::from_stored(object["metadata"]["managedFields"].clone())
    }

    /// Reads entries that a server wrote. If any of them is malformed, all are dropped.
    pub fn from_stored(list: Value) -> Self {
        let Value::Array(list) = list else {
            return Self::default();
        };
        let entries: Option<Vec<_>> = list.into_iter().map(Entry::from_value).collect();
        Self { entries: entries.unwrap_or_default() }
    }

    /// Reads and normalizes entries that a client wrote, or returns `None` if any of them is malformed. Of two entries
    /// for the same manager, the later one counts.
    pub fn from_client(list: &Value) -> Option<Self> {
        let mut entries = Vec::new();
        // The list is reversed because removing duplicates keeps the first of each run.
        for entry in list.items().iter().rev() {
            let fields = field_set::normalize(&entry["fieldsV1"])?;
            entries.push(Entry { fields, ..Entry::from_value(entry.clone())? });
        }
        entries.sort_by(|left, right| left.identity().cmp(&right.identity()));
        entries.dedup_by(|left, right| left.identity() == right.identity());
        Some(Self { entries })
    }

    /// Removes and returns the entry that has the same identity as `entry`.
    pub fn take_same_manager(&mut self, entry: &Entry) -> Option<Entry> {
        let position = self.entries.iter().position(|other| other.identity() == entry.identity())?;
        Some(self.entries.remove(position))
    }

    /// Makes any manager in `api_version` that owns a part of an atomic value an owner of the whole value. Such entries
    /// arise when a definition's schema is edited.
    pub fn reconcile_with_schema(&mut self, root: &Node, api_version: &str) {
        for entry in &mut self.entries {
            if entry.api_version == api_version {
                collapse_atomic_values(root, &mut entry.fields, MAX_SET_DEPTH);
            }
        }
    }

    /// Merges the oldest `Update` entries until [`MAX_UPDATE_ENTRIES`] are left, or only one for each version.
    pub fn cap_update_entries(&mut self) {
        self.remove_empty_entries();
        let update_count = self.entries.iter().filter(|entry| entry.is_update()).count();
        let mut excess = update_count.saturating_sub(MAX_UPDATE_ENTRIES);
        if excess == 0 {
            return;
        }
        self.sort();

        // Each version has one entry that absorbs the others. It is the result of an earlier merge if there is one,
        // whatever its time, and otherwise the version's oldest entry.
        let (ancient, others): (Vec<_>, Vec<_>) =
            mem::take(&mut self.entries).into_iter().partition(Entry::is_ancient_changes);
        let mut absorbing_by_version: BTreeMap<_, _> =
            ancient.into_iter().map(|entry| (entry.api_version.clone(), entry)).collect();

        for entry in others {
            if !entry.is_update() || excess == 0 {
                self.entries.push(entry);
            } else if let Some(absorbing) = absorbing_by_version.get_mut(&entry.api_version) {
                field_set::add(&mut absorbing.fields, entry.fields);
                absorbing.manager = ANCIENT_CHANGES.to_owned();
                absorbing.subresource.clear();
                absorbing.time = entry.time;
                excess -= 1;
            } else {
                absorbing_by_version.insert(entry.api_version.clone(), entry);
            }
        }
        self.entries.extend(absorbing_by_version.into_values());
    }

    /// The sorted list of entries, or null if nobody owns anything.
    pub fn into_value(mut self) -> Value {
        self.remove_empty_entries();
        if self.entries.is_empty() {
            return Value::Null;
        }
        self.sort();
        self.entries.into_iter().map(Entry::into_value).collect()
    }

    /// Sets the object's `managedFields`. An object whose metadata has the wrong type is left for coercion to refuse.
    pub fn store_in(self, object: &mut Value) {
        let Some(fields) = object.as_object_mut() else { return };
        let metadata = fields.entry("metadata").or_insert(Value::Null);
        if metadata.is_object() || metadata.is_null() {
            metadata.set("managedFields", self.into_value());
        }
    }

    fn remove_empty_entries(&mut self) {
        self.entries.retain(|entry| !entry.fields.is_empty());
    }

    fn sort(&mut self) {
        self.entries.sort_by(|left, right| left.sort_key().cmp(&right.sort_key()));
    }
}

/// Whether every entry in a value of `managedFields` can be read.
pub fn is_well_formed(managed_fields: &Value) -> bool {
    ManagedFields::from_client(managed_fields).is_some()
}

/// Turns each node of `set` that is atomic, or lies too deep, into a member without children.
fn collapse_atomic_values(node: &Node, set: &mut FieldSet, remaining_depth: usize) {
    for (element, children) in set {
        let Value::Object(children) = children else { continue };
        let child_node = match field_set::field_name(element) {
            Some(name) => node.child(name),
            None => node.item(),
        };
        if child_node.atomic || remaining_depth == 0 {
            children.clear();
        } else {
            collapse_atomic_values(child_node, children, remaining_depth - 1);
        }
    }
}
