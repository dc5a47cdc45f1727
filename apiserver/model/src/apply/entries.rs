//! The entries of `metadata.managedFields`: reading them, and writing them back in order.

use std::collections::BTreeMap;
use std::mem;

use crate::ValueExt;
use crate::time::Time;
use serde_json::{Map, Value};

use crate::apply::FieldManager;
use crate::apply::set::{self, Set};
use crate::apply::shape::Node;

/// The most Update entries of one object. Older ones are folded into one.
const MAX_UPDATERS: usize = 10;
const FOLDED: &str = "ancient-changes";
/// How deep a set may be, so that an object can always be read back with it. Anything deeper is owned as a whole.
const MAX_DEPTH: usize = 90;

#[derive(Clone)]
pub struct Entry {
    pub manager: String,
    pub applied: bool,
    pub api_version: String,
    pub subresource: String,
    /// Empty if there is none. In UTC and to the second, so that its text sorts.
    pub time: String,
    pub fields: Set,
}

impl Entry {
    pub fn new(writer: &FieldManager, applied: bool, fields: Set) -> Self {
        let manager = if writer.manager.is_empty() { "unknown" } else { writer.manager }.to_owned();
        let api_version = writer.api_version.to_owned();
        let subresource = writer.subresource.to_owned();
        Self { manager, applied, api_version, subresource, time: String::new(), fields }
    }

    /// An applier stays the same manager when it moves to another version. An updater does not.
    pub fn identity(&self) -> (&str, bool, &str, &str) {
        (&self.manager, !self.applied, if self.applied { "" } else { &self.api_version }, &self.subresource)
    }

    pub fn stamp(&mut self) {
        self.time = Time::now().text();
    }

    fn read(mut entry: Value) -> Option<Self> {
        let applied = entry["operation"] == "Apply";
        let known = (applied || entry["operation"] == "Update") && entry["fieldsType"] == "FieldsV1";
        let fields = match entry.take_field("fieldsV1") {
            Value::Object(fields) => fields,
            Value::Null => Set::new(),
            _ => return None,
        };
        let [manager, api_version, subresource, time] =
            ["manager", "apiVersion", "subresource", "time"].map(|name| match entry.take_field(name) {
                Value::String(text) => text,
                _ => String::new(),
            });
        (known && !api_version.is_empty()).then_some(Self { manager, applied, api_version, subresource, time, fields })
    }

    fn write(self) -> Value {
        let texts = [
            ("manager", self.manager),
            ("operation", if self.applied { "Apply" } else { "Update" }.to_owned()),
            ("apiVersion", self.api_version),
            ("time", self.time),
            ("fieldsType", "FieldsV1".to_owned()),
            ("subresource", self.subresource),
        ];
        let mut entry = Map::new();
        entry.extend(
            texts
                .into_iter()
                .filter(|text| !text.1.is_empty())
                .map(|text| (text.0.to_owned(), text.1.into())),
        );
        entry.insert("fieldsV1".to_owned(), self.fields.into());
        entry.into()
    }
}

#[derive(Clone, Default)]
pub struct Entries(pub Vec<Entry>);

impl Entries {
    /// Those of a stored object. If any is malformed, there are none.
    pub fn of(object: &Value) -> Self {
        Self::stored(object["metadata"]["managedFields"].clone())
    }

    pub fn stored(list: Value) -> Self {
        let Value::Array(list) = list else { return Self::default() };
        Self(list.into_iter().map(Entry::read).collect::<Option<_>>().unwrap_or_default())
    }

    /// Those that a client wrote. Of two for one manager, the later counts.
    pub fn given(list: &Value) -> Option<Self> {
        let mut entries = Vec::new();
        for entry in list.items().iter().rev() {
            entries.push(Entry { fields: set::normalise(&entry["fieldsV1"])?, ..Entry::read(entry.clone())? });
        }
        entries.sort_by(|left, right| left.identity().cmp(&right.identity()));
        entries.dedup_by(|later, first| later.identity() == first.identity());
        Some(Self(entries))
    }

    /// Removes the entry of the same manager as `entry`.
    pub fn take(&mut self, entry: &Entry) -> Option<Entry> {
        let position = self.0.iter().position(|other| other.identity() == entry.identity())?;
        Some(self.0.remove(position))
    }

    /// Makes whoever owns part of a value that is now atomic an owner of the whole.
    pub fn fit(&mut self, root: &Node, api_version: &str) {
        for entry in self.0.iter_mut().filter(|entry| entry.api_version == api_version) {
            fit(root, &mut entry.fields, MAX_DEPTH);
        }
    }

    pub fn fold_oldest(&mut self) {
        self.0.retain(|entry| !entry.fields.is_empty());
        let mut excess = self.0.iter().filter(|entry| !entry.applied).count().saturating_sub(MAX_UPDATERS);
        if excess == 0 {
            return;
        }
        self.sort();
        // An earlier fold takes in the others, wherever its time puts it.
        let is_fold = |entry: &Entry| !entry.applied && entry.manager == FOLDED && entry.subresource.is_empty();
        let (folds, rest): (Vec<_>, Vec<_>) = mem::take(&mut self.0).into_iter().partition(is_fold);
        let mut oldest = BTreeMap::from_iter(folds.into_iter().map(|fold| (fold.api_version.clone(), fold)));
        for entry in rest {
            match oldest.get_mut(&entry.api_version) {
                _ if entry.applied || excess == 0 => self.0.push(entry),
                Some(fold) => {
                    set::add(&mut fold.fields, entry.fields);
                    (fold.manager, fold.subresource, fold.time) = (FOLDED.to_owned(), String::new(), entry.time);
                    excess -= 1;
                }
                None => drop(oldest.insert(entry.api_version.clone(), entry)),
            }
        }
        self.0.extend(oldest.into_values());
    }

    /// The value of `managedFields`, which is null if nobody owns anything.
    pub fn write(mut self) -> Value {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        if self.0.is_empty() {
            Value::Null
        } else {
            self.0.into_iter().map(Entry::write).collect()
        }
    }

    pub fn store(self, object: &mut Value) {
        if let Some(fields) = object.as_object_mut() {
            let metadata = fields.entry("metadata").or_insert(Value::Null);
            if metadata.is_object() || metadata.is_null() {
                metadata.set("managedFields", self.write());
            }
        }
    }

    fn sort(&mut self) {
        fn order(entry: &Entry) -> (bool, [&String; 4]) {
            (!entry.applied, [&entry.time, &entry.manager, &entry.api_version, &entry.subresource])
        }
        self.0.sort_by(|left, right| order(left).cmp(&order(right)));
    }
}

/// Whether a value of `managedFields` is well formed.
pub fn is_well_formed(managed_fields: &Value) -> bool {
    Entries::given(managed_fields).is_some()
}

fn fit(node: &Node, fields: &mut Set, depth_left: usize) {
    for (step, below) in fields {
        let Value::Object(below) = below else { continue };
        let child = step.strip_prefix("f:").map_or_else(|| node.item(), |name| node.child(name));
        if child.atomic || depth_left == 0 {
            below.clear();
        } else {
            fit(child, below, depth_left - 1);
        }
    }
}
