//! One version of one object, encoded once for however many lists and watches want it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_kinds::{Kind, SelectableField};
use keelson_model::protobuf::{self, wire};
use keelson_model::status::{self, Status};
use keelson_model::{DecodeError, ValueExt, table, text};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Revision;
use crate::keys::split_key;

/// The fields that an entry's JSON begins with, in this order.
const LEADING_FIELDS: [&str; 3] = ["kind", "apiVersion", "metadata"];
/// The number of `metadata` in the protobuf message of every object.
const METADATA_FIELD_NUMBER: u32 = 1;

/// An object as the JSON that clients get, with what selectors need of it. It never changes.
pub struct Entry {
    /// `NAMESPACE/NAME`, or `NAME` at the cluster scope.
    pub key: Arc<str>,
    /// The key's mod revision, which the JSON has as its resource version. Zero if the object was never stored.
    pub revision: Revision,
    /// Begins with the `LEADING_FIELDS`.
    json: Box<[u8]>,
    /// Where the value of `metadata` lies in `json`.
    metadata: Range<usize>,
    /// Sorted by key.
    labels: Box<[Label]>,
    /// The values of the kind's selectable fields, in the kind's order.
    pub(super) selectable_values: Box<[Box<str>]>,
    protobuf: OnceLock<Bytes>,
    parsed: OnceLock<Box<Value>>,
}

#[derive(Clone)]
struct Label {
    key: Box<str>,
    value: Box<str>,
}

impl Entry {
    /// The entry of a built-in object's protobuf message, made without parsing it into an object.
    pub(crate) fn from_message(
        kind: &Kind,
        key: Arc<str>,
        revision: Revision,
        message: &[u8],
    ) -> Result<Self, DecodeError> {
        let Some(schema) = kind.built_in_schema() else {
            return Err(DecodeError("a custom object has no protobuf form".to_owned()));
        };
        // The outline says where the fields of the first two levels lie in the JSON.
        let outline = protobuf::outline(message, schema, resource_version(revision).as_deref())?;
        let json = &outline.json;
        let metadata = outline.find("metadata", None).ok_or_else(|| DecodeError("it has no metadata".to_owned()))?;

        let labels: BTreeMap<_, _> = match outline.find("metadata", Some("labels")) {
            Some(range) => serde_json::from_slice(&json[range]).map_err(|error| DecodeError(error.to_string()))?,
            None => BTreeMap::new(),
        };
        let selectable_values = selectable_values(kind, |path| {
            let mut steps = path.split('.');
            let range = outline.find(steps.next()?, steps.next())?;
            let value: Value = serde_json::from_slice(&json[range]).ok()?;
            selector_text(steps.fold(&value, |value, step| &value[step]))
        });
        Ok(Self {
            key,
            revision,
            // Copied, since an allocator may keep the whole block of a vector that is shrunk in place.
            json: json[..].into(),
            metadata,
            labels: labels.into_iter().map(|(key, value)| Label { key, value }).collect(),
            selectable_values,
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        })
    }

    /// The entry of an object that conforms to its kind's schema. `revision` replaces the object's resource version.
    pub fn from_object(kind: &Kind, key: Arc<str>, revision: Revision, object: &Value) -> Result<Self, DecodeError> {
        match kind.built_in_schema() {
            Some(schema) => Self::from_message(kind, key, revision, &protobuf::encode(object, schema)),
            None => Ok(Self::from_custom_object(kind, key, revision, object)),
        }
    }

    fn from_custom_object(kind: &Kind, key: Arc<str>, revision: Revision, object: &Value) -> Self {
        let mut metadata = Value::Object(object["metadata"].as_object().cloned().unwrap_or_default());
        metadata.set("resourceVersion", resource_version(revision));

        let kind_name = json!(kind.names.kind);
        let api_version = json!(kind.names.api_version);
        let mut json = format!(r#"{{"kind":{kind_name},"apiVersion":{api_version},"metadata":"#);
        let metadata_start = json.len();
        _ = write!(json, "{metadata}");
        let metadata_range = metadata_start..json.len();
        for (field, value) in object.entries() {
            if !LEADING_FIELDS.contains(&field.as_str()) {
                _ = write!(json, ",{}:{}", json!(field), text::to_json(value));
            }
        }
        json.push('}');

        let label = |(key, value): (&String, &Value)| Label { key: key.as_str().into(), value: value.text().into() };
        let text_at = |path: &str| selector_text(path.split('.').fold(object, |value, step| &value[step]));
        Self {
            key,
            revision,
            json: json.as_bytes().into(),
            metadata: metadata_range,
            labels: metadata["labels"].entries().map(label).collect(),
            selectable_values: selectable_values(kind, text_at),
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        }
    }

    /// The same state with another resource version, as a DELETED event shows it.
    pub(super) fn with_revision(&self, revision: Revision) -> Self {
        let metadata_fields: BTreeMap<&str, &RawValue> =
            serde_json::from_slice(self.metadata_json()).unwrap_or_default();
        let json: Box<[u8]> = match metadata_fields.get("resourceVersion") {
            Some(old_version) => {
                let old = range_within(&self.json, old_version.get());
                let new_version = format!("\"{revision}\"");
                [&self.json[..old.start], new_version.as_bytes(), &self.json[old.end..]].concat().into()
            }
            None => self.json.clone(),
        };
        let metadata_end = self.metadata.end + json.len() - self.json.len();
        Self {
            key: Arc::clone(&self.key),
            revision,
            json,
            metadata: self.metadata.start..metadata_end,
            labels: self.labels.clone(),
            selectable_values: self.selectable_values.clone(),
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        }
    }

    /// Empty at the cluster scope.
    pub fn namespace(&self) -> &str {
        let (namespace, _) = split_key(&self.key);
        namespace
    }

    /// The object's name, as its key has it.
    pub fn name(&self) -> &str {
        let (_, name) = split_key(&self.key);
        name
    }

    /// The value of a field such as `spec.nodeName`, without parsing. `None` unless `kind` can be selected by it.
    pub fn field(&self, kind: &Kind, name: &str) -> Option<&str> {
        let index = kind.selectable.iter().position(|field| field.name == name)?;
        Some(&self.selectable_values[index])
    }

    /// The value of a label, without parsing.
    pub fn label(&self, key: &str) -> Option<&str> {
        let index = self.labels.binary_search_by(|label| (*label.key).cmp(key)).ok()?;
        Some(&self.labels[index].value)
    }

    /// The whole object, as a get answers with it.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The JSON from `"metadata":` to the closing brace, for the items of a list, which have no kind.
    pub fn json_after_kind(&self) -> &[u8] {
        &self.json[self.metadata.start - "\"metadata\":".len()..]
    }

    /// The value of `metadata`, with its braces.
    pub fn metadata_json(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    /// Parses a copy of the object, to work on.
    pub fn object(&self) -> status::Result<Value> {
        keelson_offload::move_if_slow();
        serde_json::from_slice(&self.json)
            .map_err(|error| Status::internal(format!("the stored object {:?} cannot be read: {error}", self.key)))
    }

    /// The object, parsed once and then kept with the entry. That costs several times the size of its JSON, so it is
    /// for configuration that many requests read. Null if the JSON cannot be parsed.
    pub fn shared(&self) -> &Value {
        self.parsed.get_or_init(|| Box::new(self.object().unwrap_or_default()))
    }

    /// Whether [`Self::protobuf`] has its message already, and so costs nothing.
    pub fn has_protobuf(&self) -> bool {
        self.protobuf.get().is_some()
    }

    /// The protobuf message without its envelope, made when it is first asked for. For a custom object it holds only
    /// the metadata, which is all of one that can be sent as protobuf.
    pub fn protobuf(&self, kind: &Kind) -> status::Result<&Bytes> {
        if let Some(message) = self.protobuf.get() {
            return Ok(message);
        }
        let object = self.object()?;
        let message = match kind.built_in_schema() {
            Some(schema) => protobuf::encode(&object, schema),
            None => metadata_message(&object["metadata"]),
        };
        Ok(self.protobuf.get_or_init(|| message.into_boxed_slice().into()))
    }
}

/// An object that was never stored has none.
fn resource_version(revision: Revision) -> Option<String> {
    (revision > Revision::ZERO).then(|| revision.to_string())
}

/// The protobuf message of an object that has nothing but `metadata`.
fn metadata_message(metadata: &Value) -> Vec<u8> {
    let schema = table::named("meta.v1.ObjectMeta").expect("the generator includes ObjectMeta");
    let mut message = Vec::new();
    wire::put_bytes(&mut message, METADATA_FIELD_NUMBER, &protobuf::encode(metadata, schema));
    message
}

/// The values of a kind's selectable fields. `text_at` gives the object's value at a path such as `status.phase`.
fn selectable_values(kind: &Kind, text_at: impl Fn(&str) -> Option<Box<str>>) -> Box<[Box<str>]> {
    let value_of = |field: &SelectableField| {
        let mut candidates = field.paths.iter().filter_map(|path| text_at(path));
        candidates.find(|text| !text.is_empty()).unwrap_or_else(|| field.absent.into())
    };
    kind.selectable.iter().map(value_of).collect()
}

/// A value as a field selector compares it.
fn selector_text(value: &Value) -> Option<Box<str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_str().into()),
        other => Some(other.to_string().into()),
    }
}

/// Where `part`, which must borrow from `whole`, lies in it.
fn range_within(whole: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
