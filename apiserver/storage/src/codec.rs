//! Between objects and the store's values: upstream's encodings, conversion between versions, and encryption.
//!
//! Built-in kinds are written in the protobuf envelope and custom ones as JSON. No value holds its resource version.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use keelson_api::mvcc::KeyValue;
use keelson_kinds::{Kind, Schema};
use keelson_model::protobuf::{self, Envelope, MAGIC};
use keelson_model::status::{Result, Status};
use keelson_model::{DecodeError, StrictErrors, ValueExt, coerce, table, text};
use serde_json::Value;

use crate::Revision;
use crate::cache::{Cause, Unreadable};
use crate::{Entry, Resource};

/// Versions that kube-apiserver stores, or lately did, each with the served version that has the same messages.
/// It stores a version only one release after it first serves it.
const SAME_MESSAGES: [(&str, &str); 5] = [
    ("admissionregistration.k8s.io/v1alpha1", "admissionregistration.k8s.io/v1beta1"),
    ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", "networking.k8s.io/v1"),
    ("resource.k8s.io/v1beta2", "resource.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "storage.k8s.io/v1"),
];

/// kube-apiserver stores these without some defaults, a claim's phase and a Job's labels, and fills them in as it reads.
const DEFAULTED_ON_READ: [&str; 2] = ["Job", "PersistentVolumeClaim"];
/// These are many and short-lived. Looking for missing defaults would triple the time that a large cluster takes to
/// load, so they get theirs only when they are next written.
const TAKEN_AS_STORED: [&str; 3] = ["Event", "Lease", "Pod"];

/// When a value was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Age {
    /// A moment ago, and so by a server with today's defaults.
    Fresh,
    Any,
}

/// Converts custom objects, each of any version, to `api_version`, and keeps their order.
pub trait Converter: Send + Sync {
    fn convert<'a>(&'a self, objects: Vec<Value>, api_version: &'a str) -> BoxFuture<'a, Result<Vec<Value>>>;
}

/// Encryption at rest. `key` is the value's whole key in the store. An error names no secret.
pub trait Transformer: Send + Sync {
    fn seal(&self, key: &[u8], plain: Bytes) -> std::result::Result<Bytes, String>;
    fn open(&self, key: &[u8], stored: Bytes) -> std::result::Result<Opened, String>;
}

pub struct Opened {
    pub plain: Bytes,
    /// Whether `seal` would use another key or provider. Then even a write that changes nothing stores it anew.
    pub stale: bool,
}

pub(crate) struct Versions {
    pub all: Vec<Arc<Kind>>,
    pub stored_as: String,
    pub converter: Option<Arc<dyn Converter>>,
    /// See [`crate::CustomResource::changed_at`].
    pub changed_at: Revision,
}

enum Read {
    Done(Arc<Entry>),
    /// A custom object that a webhook has yet to convert.
    Foreign(Value),
}

type Decoded<T> = std::result::Result<T, DecodeError>;

impl Versions {
    fn kind(&self, api_version: &str) -> Option<&Kind> {
        self.all.iter().map(|kind| &**kind).find(|kind| kind.names.api_version == api_version)
    }

    /// Drops what the version does not know. What it finds wrong besides is ignored, since a schema may have changed
    /// since the object was stored.
    fn prune(&self, object: &mut Value, api_version: &str) {
        object.set("apiVersion", api_version);
        drop(self.kind(api_version).map(|kind| kind.strategy.coerce(object, &mut StrictErrors::default())));
    }

    async fn convert(&self, mut object: Value, api_version: &str) -> Result<Value> {
        if object["apiVersion"] == api_version {
            return Ok(object);
        } else if let Some(converter) = &self.converter {
            object = converter.convert(vec![object], api_version).await?.pop().unwrap_or_default();
        }
        self.prune(&mut object, api_version);
        Ok(object)
    }
}

impl Resource {
    /// An object of this version as one of another version of the same resource, or of Events' other group.
    pub async fn convert(&self, object: Value, to: &Kind) -> Result<Value> {
        let from = &self.kind.names.api_version;
        let api_version = &to.names.api_version;
        let mut converted = match &self.versions {
            Some(versions) => return versions.convert(object, api_version).await,
            None if from == api_version => return Ok(object),
            None if to.strategy.stored_as() == Some(from) => to.strategy.convert_from(object, from),
            None => self.kind.strategy.convert_to(object, api_version),
        };
        converted.set("apiVersion", api_version.as_str());
        Ok(converted)
    }

    /// One spelling of an object of this version, which tells whether a write changes anything.
    pub fn encode(&self, object: &Value) -> Vec<u8> {
        match &self.kind.schema {
            Schema::BuiltIn(schema) => protobuf::encode(object, schema),
            Schema::Custom(_) => object.to_string().into_bytes(),
        }
    }

    /// The value to store, before encryption. `encoded` is the object's `encode`.
    pub async fn plain(&self, encoded: Vec<u8>, object: Value) -> Result<Vec<u8>> {
        let own = self.kind.names.api_version.as_str();
        let kind = &self.kind.names.kind;
        Ok(match (&self.versions, self.kind.strategy.stored_as()) {
            (Some(versions), _) if versions.stored_as == own => encoded,
            (Some(versions), _) => Box::pin(versions.convert(object, &versions.stored_as)).await?.to_string().into(),
            (None, None) => Envelope { api_version: own, kind, message: &encoded }.encode(),
            (None, Some(api_version)) => {
                let schema = table::kind(api_version, kind).expect("a strategy is stored as a kind of the table");
                let message = protobuf::encode(&self.kind.strategy.convert_to(object, api_version), schema);
                Envelope { api_version, kind, message: &message }.encode()
            }
        })
    }

    pub fn seal(&self, key: &[u8], plain: Bytes) -> Result<Bytes> {
        match &self.transform {
            Some(transform) => transform.seal(key, plain).map_err(Status::internal),
            None => Ok(plain),
        }
    }

    fn open(&self, stored: &KeyValue) -> Decoded<Opened> {
        match &self.transform {
            Some(transform) => transform.open(&stored.key, stored.value.clone()).map_err(DecodeError),
            None if stored.value.starts_with(b"k8s:enc:") => {
                Err(DecodeError("it is encrypted, and no --encryption-provider-config covers it".to_owned()))
            }
            None => Ok(Opened { plain: stored.value.clone(), stale: false }),
        }
    }

    /// Whether an unchanged object would be stored differently now: under another key, or in another version.
    pub async fn is_outdated(&self, key: &str) -> Result<bool> {
        let several_versions = self.versions.as_ref().filter(|versions| versions.all.len() > 1);
        if self.transform.is_none() && several_versions.is_none() {
            return Ok(false);
        }
        let Some(stored) = self.storage.get(self.store_key(key)).await? else {
            return Ok(false);
        };
        let Opened { plain, stale } = self.open(&stored).map_err(Status::internal)?;
        let version = || serde_json::from_slice::<Value>(&plain).unwrap_or_default().take_field("apiVersion");
        Ok(stale || several_versions.is_some_and(|versions| version() != versions.stored_as))
    }

    /// Each value's entry, or why it has none.
    pub(crate) async fn entries(
        &self,
        stored: &[KeyValue],
        age: Age,
    ) -> Vec<std::result::Result<Arc<Entry>, Arc<Unreadable>>> {
        let mut reads = Vec::with_capacity(stored.len());
        let mut foreign = Vec::new();
        let mut decoded_bytes = 0;
        for stored in stored {
            let key = self.key_of(stored);
            let mut read = match self.cache.known(&key, Revision::of_key(stored)) {
                Some(cached) => Ok(Read::Done(cached)),
                None => {
                    decoded_bytes += stored.value.len();
                    self.compile().await;
                    keelson_offload::expect_bytes(decoded_bytes).await;
                    self.open(stored)
                        .and_then(|opened| self.read(key, Revision::of_key(stored), &opened.plain, age))
                }
            };
            if let Ok(Read::Foreign(object)) = &mut read {
                foreign.push(object.take());
            }
            reads.push(read);
        }
        let converted = match self.versions.as_ref().and_then(|versions| versions.converter.as_ref()) {
            Some(converter) if !foreign.is_empty() => converter.convert(foreign, &self.kind.names.api_version).await,
            _ => Ok(Vec::new()),
        };
        let mut converted = converted.map(Vec::into_iter);
        let finish = |(read, stored): (Decoded<Read>, &KeyValue)| {
            let entry = match (read, &mut converted) {
                (Ok(Read::Done(entry)), _) => Ok(entry),
                (Ok(Read::Foreign(_)), Ok(objects)) => {
                    let entry =
                        self.adopt(self.key_of(stored), Revision::of_key(stored), objects.next().unwrap_or_default());
                    entry.map_err(|DecodeError(why)| Cause::Conversion(why))
                }
                (Ok(Read::Foreign(_)), Err(failure)) => Err(Cause::Conversion(failure.message.clone())),
                (Err(malformed), _) => Err(malformed.into()),
            };
            entry
                .inspect(|entry| self.cache.expect(entry))
                .map_err(|cause| Arc::new(Unreadable::new(stored, cause)))
        };
        reads.into_iter().zip(stored).map(finish).collect()
    }

    /// Has a custom kind compile its schema, which it does on first use, and which can take long.
    pub async fn compile(&self) {
        if self.versions.is_none() || self.compiled.initialized() {
            return;
        }
        let compile = || async {
            keelson_offload::expect_costly().await;
            drop(self.kind.strategy.coerce(&mut serde_json::Map::new().into(), &mut StrictErrors::default()));
        };
        Box::pin(self.compiled.get_or_init(compile)).await;
    }

    /// What a read would make of a value that has just been written, or would have been.
    pub async fn read_back(&self, key: Arc<str>, revision: Revision, plain: &[u8]) -> Result<Arc<Entry>> {
        match self.read(Arc::clone(&key), revision, plain, Age::Fresh).map_err(Status::internal)? {
            Read::Done(entry) => Ok(entry),
            Read::Foreign(object) => self
                .adopt(key, revision, Box::pin(self.convert(object, &self.kind)).await?)
                .map_err(Status::internal),
        }
    }

    fn read(&self, key: Arc<str>, revision: Revision, plain: &[u8], age: Age) -> Decoded<Read> {
        let kind = &*self.kind;
        let own = self.kind.names.api_version.as_str();
        let mut object = if self.versions.is_none() && plain.starts_with(MAGIC) {
            let Envelope { api_version, kind: name, message } = Envelope::decode(plain)?;
            if name == kind.names.kind && (api_version == own || SAME_MESSAGES.contains(&(api_version, own))) {
                let entry = Entry::from_message(kind, Arc::clone(&key), revision, message)?;
                let may_be_old = age == Age::Any && !TAKEN_AS_STORED.contains(&name);
                if !may_be_old && !DEFAULTED_ON_READ.contains(&name) {
                    return Ok(Read::Done(Arc::new(entry)));
                }
                let stored = text::from_json(entry.json())?.value;
                let mut object = stored.clone();
                kind.strategy.set_defaults_on_read(&mut object);
                let entry = if object == stored {
                    Arc::new(entry)
                } else {
                    self.adopt(key, revision, object)?
                };
                return Ok(Read::Done(entry));
            }
            let schema = table::kind(api_version, name).filter(|_| name == kind.names.kind);
            let schema = schema.ok_or_else(|| DecodeError(format!("it is a {name:?} of {api_version:?}")))?;
            text::from_json(&protobuf::to_json(message, schema, None)?)?.value
        } else {
            text::from_json(plain)?.value
        };
        if !object["metadata"].is_object() {
            return Err(DecodeError("it has no metadata".to_owned()));
        }
        let api_version = object["apiVersion"].as_str().unwrap_or(own).to_owned();
        if let Some(versions) = &self.versions {
            versions.prune(&mut object, &api_version);
            versions.kind(&api_version).inspect(|stored| stored.strategy.set_defaults(&mut object));
            if api_version == own {
                return Ok(Read::Done(Arc::new(Entry::from_object(kind, key, revision, &object)?)));
            } else if versions.converter.is_some() {
                return Ok(Read::Foreign(object));
            }
        } else if let Some(schema) = kind.built_in_schema().filter(|_| api_version == own) {
            coerce(&mut object, schema, &mut StrictErrors::default())?;
            kind.strategy.set_defaults_on_read(&mut object);
        } else {
            object = kind.strategy.convert_from(object, &api_version);
        }
        self.adopt(key, revision, object).map(Read::Done)
    }

    /// The entry of an object that is of this version in all but its label.
    fn adopt(&self, key: Arc<str>, revision: Revision, mut object: Value) -> Decoded<Arc<Entry>> {
        if !object.is_object() {
            return Err(DecodeError("its conversion gave no object".to_owned()));
        }
        object.set("apiVersion", self.kind.names.api_version.as_str());
        match &self.kind.schema {
            Schema::BuiltIn(schema) => coerce(&mut object, schema, &mut StrictErrors::default())?,
            Schema::Custom(_) => drop(self.kind.strategy.coerce(&mut object, &mut StrictErrors::default())),
        }
        Entry::from_object(&self.kind, key, revision, &object).map(Arc::new)
    }
}
