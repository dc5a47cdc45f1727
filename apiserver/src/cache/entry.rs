//! One version of one object, encoded once for however many lists and watches want it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_model::protobuf::{self, Envelope, MAGIC};
use keelson_model::{Malformed, conform, text};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::kinds::Kind;
use crate::status::{Result, Status};

type Decoded = std::result::Result<Entry, Malformed>;

pub struct Entry {
    /// `NAMESPACE/NAME`, or `NAME`.
    pub key: Arc<str>,
    /// The key's mod revision, which `json` has as its resource version. 0 if it was never stored.
    pub revision: i64,
    /// Begins with `kind`, `apiVersion` and `metadata`, in that order.
    json: Box<[u8]>,
    metadata: Range<usize>,
    labels: Box<[(Box<str>, Box<str>)]>,
    /// The values of the strategy's selectable fields.
    pub(super) fields: Box<[Box<str>]>,
    protobuf: OnceLock<Bytes>,
}

#[derive(Deserialize)]
struct Labelled {
    #[serde(default)]
    labels: BTreeMap<Box<str>, Box<str>>,
}

impl Entry {
    /// Reads either form that upstream stores: its protobuf envelope, or JSON.
    pub fn from_stored(kind: &Kind, key: Arc<str>, revision: i64, value: &[u8]) -> Decoded {
        if value.starts_with(MAGIC) {
            let envelope = Envelope::open(value)?;
            if (envelope.api_version, envelope.kind) != (&kind.names.api_version, &kind.names.kind) {
                return Err(Malformed(format!("it is a {:?} of {:?}", envelope.kind, envelope.api_version)));
            }
            return Self::from_message(kind, key, revision, envelope.message);
        }
        if value.starts_with(b"k8s:enc:") {
            return Err(Malformed("it is encrypted, and this server does not decrypt".to_owned()));
        }
        let mut document = text::from_json(value)?;
        conform(&mut document.value, &kind.schema, &mut document.notes)?;
        Self::from_message(kind, key, revision, &protobuf::encode(&document.value, &kind.schema))
    }

    pub fn from_message(kind: &Kind, key: Arc<str>, revision: i64, message: &[u8]) -> Decoded {
        let version = (revision > 0).then(|| revision.to_string());
        let json = protobuf::to_json(message, &kind.schema, version.as_deref())?.into_boxed_slice();
        let sections = members(&json);
        let metadata = sections.get("metadata").ok_or_else(|| Malformed("it has no metadata".to_owned()))?.get();
        let Labelled { labels } = serde_json::from_str(metadata).map_err(|error| Malformed(error.to_string()))?;
        let fields =
            kind.strategy.selectable().iter().map(|path| select(&sections, path).unwrap_or_default()).collect();
        let (metadata, labels) = (place(&json, metadata), labels.into_iter().collect());
        Ok(Self { key, revision, json, metadata, labels, fields, protobuf: OnceLock::new() })
    }

    /// The same state with another version, as a DELETED event shows it.
    pub(super) fn at(&self, revision: i64) -> Self {
        let version = members(self.metadata_json()).get("resourceVersion").map(|old| place(&self.json, old.get()));
        let json: Box<[u8]> = match version {
            Some(old) => {
                [&self.json[..old.start], format!("\"{revision}\"").as_bytes(), &self.json[old.end..]].concat().into()
            }
            None => self.json.clone(),
        };
        let metadata = self.metadata.start..self.metadata.end + json.len() - self.json.len();
        let (key, labels, fields) = (Arc::clone(&self.key), self.labels.clone(), self.fields.clone());
        Self { key, revision, json, metadata, labels, fields, protobuf: OnceLock::new() }
    }

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.key.split_once('/').map_or(&self.key, |(_, name)| name)
    }

    pub fn field(&self, kind: &Kind, path: &str) -> Option<&str> {
        kind.strategy.selectable().iter().position(|each| *each == path).map(|index| &*self.fields[index])
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.binary_search_by(|label| (*label.0).cmp(key)).ok().map(|index| &*self.labels[index].1)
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
        let unreadable = |error| Status::internal(format!("the stored object {:?} cannot be read: {error}", self.key));
        serde_json::from_slice(&self.json).map_err(unreadable)
    }

    /// The message without its envelope, made when it is first asked for.
    pub fn protobuf(&self, kind: &Kind) -> Result<&Bytes> {
        if let Some(message) = self.protobuf.get() {
            return Ok(message);
        }
        let object = self.object()?;
        Ok(self.protobuf.get_or_init(|| protobuf::encode(&object, &kind.schema).into_boxed_slice().into()))
    }
}

fn members(json: &[u8]) -> BTreeMap<&str, &RawValue> {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The scalar at a path such as `status.phase`, as text.
fn select(object: &BTreeMap<&str, &RawValue>, path: &str) -> Option<Box<str>> {
    match path.split_once('.') {
        Some((first, rest)) => select(&members(object.get(first)?.get().as_bytes()), rest),
        None => object.get(path).map(|value| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().into())),
    }
}

/// Where `part`, which borrows from `whole`, lies in it.
fn place(whole: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
