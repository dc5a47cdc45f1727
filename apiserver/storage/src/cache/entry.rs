//! One version of one object, encoded once for however many lists and watches want it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::Revision;
use bytes::Bytes;
use keelson_kinds::{Kind, SelectableField};
use keelson_model::protobuf::{self, wire};
use keelson_model::status::{Result, Status};
use keelson_model::{DecodeError, ValueExt, table};
use serde_json::value::RawValue;
use serde_json::{Value, json};

type Decoded = std::result::Result<Entry, DecodeError>;

pub struct Entry {
    /// `NAMESPACE/NAME`, or `NAME`.
    pub key: Arc<str>,
    /// The key's mod revision, which `json` has as its resource version. 0 if it was never stored.
    pub revision: Revision,
    /// Begins with `kind`, `apiVersion` and `metadata`, in that order.
    json: Box<[u8]>,
    metadata: Range<usize>,
    labels: Labels,
    /// The values of the strategy's selectable fields.
    pub(super) fields: Box<[Box<str>]>,
    protobuf: OnceLock<Bytes>,
    parsed: OnceLock<Box<Value>>,
}

type Labels = Box<[(Box<str>, Box<str>)]>;

impl Entry {
    /// For a built-in kind.
    pub fn from_message(kind: &Kind, key: Arc<str>, revision: Revision, message: &[u8]) -> Decoded {
        let schema = kind
            .built_in_schema()
            .ok_or_else(|| DecodeError("a custom object has no protobuf form".to_owned()))?;
        let version = (revision > Revision::ZERO).then(|| revision.to_string());
        let outlined = protobuf::outline(message, schema, version.as_deref())?;
        let json = &outlined.json;
        let metadata = outlined.find("metadata", None).ok_or_else(|| DecodeError("it has no metadata".to_owned()))?;
        let labels = outlined.find("metadata", Some("labels")).map(|at| serde_json::from_slice(&json[at]));
        let labels: Option<BTreeMap<_, _>> = labels.transpose().map_err(|error| DecodeError(error.to_string()))?;
        let fields = selected(kind, |path| {
            let mut steps = path.split('.');
            let value: Value = serde_json::from_slice(&json[outlined.find(steps.next()?, steps.next())?]).ok()?;
            as_text(steps.fold(&value, |value, step| &value[step]))
        });
        // Copied, since an allocator may keep the whole block of a vector that is shrunk in place.
        let json = json[..].into();
        let labels = labels.into_iter().flatten().collect();
        Ok(Self {
            key,
            revision,
            json,
            metadata,
            labels,
            fields,
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        })
    }

    /// For an object that conforms to its kind's schema.
    pub fn from_object(kind: &Kind, key: Arc<str>, revision: Revision, object: &Value) -> Decoded {
        if let Some(schema) = kind.built_in_schema() {
            return Self::from_message(kind, key, revision, &protobuf::encode(object, schema));
        }
        let mut metadata = Value::Object(object["metadata"].as_object().cloned().unwrap_or_default());
        metadata.set("resourceVersion", (revision > Revision::ZERO).then(|| revision.to_string()));
        let name = json!(kind.names.kind);
        let api_version = json!(kind.names.api_version);
        let labels = metadata["labels"]
            .entries()
            .map(|(key, value)| (key.as_str().into(), value.text().into()))
            .collect();
        let mut json = format!(r#"{{"kind":{name},"apiVersion":{api_version},"metadata":"#);
        let start = json.len();
        _ = write!(json, "{metadata}");
        let metadata = start..json.len();
        for (key, value) in
            object.entries().filter(|(key, _)| !["kind", "apiVersion", "metadata"].contains(&key.as_str()))
        {
            _ = write!(json, ",{}:{}", json!(key), keelson_model::text::to_json(value));
        }
        json.push('}');
        let fields = selected(kind, |path| as_text(path.split('.').fold(object, |value, step| &value[step])));
        let json = json.as_bytes().into();
        Ok(Self {
            key,
            revision,
            json,
            metadata,
            labels,
            fields,
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        })
    }

    /// The same state with another version, as a DELETED event shows it.
    pub(super) fn at(&self, revision: Revision) -> Self {
        let version = members(self.metadata_json()).get("resourceVersion").map(|old| place(&self.json, old.get()));
        let json: Box<[u8]> = match version {
            Some(old) => [&self.json[..old.start], format!("\"{revision}\"").as_bytes(), &self.json[old.end..]]
                .concat()
                .into(),
            None => self.json.clone(),
        };
        let metadata = self.metadata.start..self.metadata.end + json.len() - self.json.len();
        let key = Arc::clone(&self.key);
        let labels = self.labels.clone();
        let fields = self.fields.clone();
        Self {
            key,
            revision,
            json,
            metadata,
            labels,
            fields,
            protobuf: OnceLock::new(),
            parsed: OnceLock::new(),
        }
    }

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.key.split_once('/').map_or(&self.key, |(_, name)| name)
    }

    pub fn field(&self, kind: &Kind, path: &str) -> Option<&str> {
        kind.selectable.iter().position(|each| each.name == path).map(|index| &*self.fields[index])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels
            .binary_search_by(|label| (*label.0).cmp(key))
            .ok()
            .map(|index| &*self.labels[index].1)
    }

    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The JSON from `"metadata":` to the closing brace. An item of a list has no kind.
    pub fn json_after_kind(&self) -> &[u8] {
        &self.json[self.metadata.start - "\"metadata\":".len()..]
    }

    pub fn metadata_json(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    /// A copy to work on.
    pub fn object(&self) -> Result<Value> {
        keelson_offload::move_if_slow();
        let unreadable = |error| Status::internal(format!("the stored object {:?} cannot be read: {error}", self.key));
        serde_json::from_slice(&self.json).map_err(unreadable)
    }

    /// The object, parsed once and then kept with the entry, which costs several times its JSON: for configuration
    /// that many requests read. Null if it cannot be parsed.
    pub fn shared(&self) -> &Value {
        self.parsed.get_or_init(|| Box::new(self.object().unwrap_or_default()))
    }

    /// Whether `protobuf` has nothing left to do.
    pub fn has_protobuf(&self) -> bool {
        self.protobuf.get().is_some()
    }

    /// The message without its envelope, made when it is first asked for. A custom object's has only its metadata.
    pub fn protobuf(&self, kind: &Kind) -> Result<&Bytes> {
        if let Some(message) = self.protobuf.get() {
            return Ok(message);
        }
        let object = self.object()?;
        let mut message = Vec::new();
        match kind.built_in_schema() {
            Some(schema) => message = protobuf::encode(&object, schema),
            None => {
                let schema = table::named("meta.v1.ObjectMeta").expect("the generator includes ObjectMeta");
                wire::put_bytes(&mut message, 1, &protobuf::encode(&object["metadata"], schema));
            }
        }
        Ok(self.protobuf.get_or_init(|| message.into_boxed_slice().into()))
    }
}

fn members(json: &[u8]) -> BTreeMap<&str, &RawValue> {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The values of a kind's selectable fields. `find` gives the one at a path such as `status.phase`.
fn selected(kind: &Kind, find: impl Fn(&str) -> Option<Box<str>>) -> Box<[Box<str>]> {
    let field = |field: &SelectableField| {
        let mut found = field.paths.iter().filter_map(|path| find(path));
        found.find(|text| !text.is_empty()).unwrap_or_else(|| field.absent.into())
    };
    kind.selectable.iter().map(field).collect()
}

fn as_text(value: &Value) -> Option<Box<str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.as_str().into()),
        other => Some(other.to_string().into()),
    }
}

/// Where `part`, which borrows from `whole`, lies in it.
fn place(whole: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
