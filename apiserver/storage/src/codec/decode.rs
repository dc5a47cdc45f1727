//! From the store's values to cache entries: decrypt, parse, set defaults, and convert to the resource's version.

use std::sync::Arc;

use keelson_api::mvcc::KeyValue;
use keelson_kinds::Schema;
use keelson_model::protobuf::{self, Envelope, MAGIC};
use keelson_model::status::{self, Status};
use keelson_model::{DecodeError, StrictErrors, ValueExt, coerce, table, text};
use serde_json::Value;

use super::CustomVersions;
use crate::cache::{Cause, Unreadable};
use crate::encryption::{Decrypted, TransformError, is_encrypted};
use crate::{Entry, Resource, Revision};

/// Pairs of a version that kube-apiserver stores, or lately did, and a served version with the same protobuf messages.
/// kube-apiserver stores a version only one release after it first serves it.
const VERSIONS_WITH_SAME_MESSAGES: [(&str, &str); 5] = [
    ("admissionregistration.k8s.io/v1alpha1", "admissionregistration.k8s.io/v1beta1"),
    ("admissionregistration.k8s.io/v1beta1", "admissionregistration.k8s.io/v1"),
    ("networking.k8s.io/v1beta1", "networking.k8s.io/v1"),
    ("resource.k8s.io/v1beta2", "resource.k8s.io/v1"),
    ("storage.k8s.io/v1beta1", "storage.k8s.io/v1"),
];

/// kube-apiserver stores these kinds without some defaults, a claim's phase and a Job's labels, and sets them on read.
const ALWAYS_DEFAULTED_ON_READ: [&str; 2] = ["Job", "PersistentVolumeClaim"];
/// Objects of these kinds are many and short-lived. Looking for their missing defaults would triple the time that a
/// large cluster takes to load, so they get them only when they are next written.
const NEVER_DEFAULTED_ON_READ: [&str; 3] = ["Event", "Lease", "Pod"];

type Result<T> = std::result::Result<T, DecodeError>;

/// When a value was written, which tells whether it may lack defaults.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Age {
    /// By a server that is running, and so with this release's defaults.
    JustWritten,
    /// Perhaps by an earlier release.
    Unknown,
}

/// How far one value can be decoded without calling a webhook.
enum Parsed {
    Entry(Arc<Entry>),
    /// A custom object of another version, which the conversion webhook has yet to convert.
    Unconverted(Value),
}

impl Resource {
    /// The entry of each value, or why it has none, in the same order. A conversion webhook is called at most once.
    pub(crate) async fn decode_all(
        &self,
        values: &[KeyValue],
        age: Age,
    ) -> Vec<std::result::Result<Arc<Entry>, Arc<Unreadable>>> {
        let mut all_parsed = Vec::with_capacity(values.len());
        let mut unconverted = Vec::new();
        let mut decoded_bytes = 0;
        for stored in values {
            let key = self.key_of(stored);
            let revision = Revision::of_key(stored);
            if let Some(entry) = self.cache.decoded(&key, revision) {
                all_parsed.push(Ok(Parsed::Entry(entry)));
                continue;
            }
            decoded_bytes += stored.value.len();
            self.compile().await;
            keelson_offload::expect_bytes(decoded_bytes).await;

            let mut parsed = match self.decrypt(stored) {
                Ok(decrypted) => self.parse(key, revision, &decrypted.plaintext, age),
                Err(error) => Err(DecodeError(error.to_string())),
            };
            if let Ok(Parsed::Unconverted(object)) = &mut parsed {
                unconverted.push(object.take());
            }
            all_parsed.push(parsed);
        }

        let converter = self.versions.as_ref().and_then(|versions| versions.converter.as_ref());
        let converted = match converter {
            Some(converter) if !unconverted.is_empty() => {
                converter.convert(unconverted, &self.kind.names.api_version).await
            }
            _ => Ok(Vec::new()),
        };
        let mut converted = converted.map(Vec::into_iter);

        let finish = |(parsed, stored): (Result<Parsed>, &KeyValue)| {
            let entry = match (parsed, &mut converted) {
                (Ok(Parsed::Entry(entry)), _) => Ok(entry),
                (Ok(Parsed::Unconverted(_)), Ok(objects)) => {
                    let object = objects.next().unwrap_or_default();
                    let entry = self.coerce_to_entry(self.key_of(stored), Revision::of_key(stored), object);
                    entry.map_err(|error| Cause::Conversion(error.to_string()))
                }
                (Ok(Parsed::Unconverted(_)), Err(status)) => Err(Cause::Conversion(status.message.clone())),
                (Err(error), _) => Err(Cause::Decoding(error.to_string())),
            };
            let entry = entry.map_err(|cause| Arc::new(Unreadable::new(stored, cause)))?;
            self.cache.remember_decoded(&entry);
            Ok(entry)
        };
        all_parsed.into_iter().zip(values).map(finish).collect()
    }

    /// What a read would make of a value that has just been written, or that a dry run would have written.
    /// `encoded` is not encrypted.
    pub async fn read_back(&self, key: Arc<str>, revision: Revision, encoded: &[u8]) -> status::Result<Arc<Entry>> {
        match self.parse(Arc::clone(&key), revision, encoded, Age::JustWritten).map_err(Status::internal)? {
            Parsed::Entry(entry) => Ok(entry),
            Parsed::Unconverted(object) => {
                let converted = Box::pin(self.convert(object, &self.kind)).await?;
                self.coerce_to_entry(key, revision, converted).map_err(Status::internal)
            }
        }
    }

    pub(super) fn decrypt(&self, stored: &KeyValue) -> std::result::Result<Decrypted, TransformError> {
        match &self.transformer {
            Some(transformer) => transformer.decrypt(&stored.key, stored.value.clone()),
            None if is_encrypted(&stored.value) => Err(TransformError::NotConfigured),
            None => Ok(Decrypted { plaintext: stored.value.clone(), is_stale: false }),
        }
    }

    fn parse(&self, key: Arc<str>, revision: Revision, encoded: &[u8], age: Age) -> Result<Parsed> {
        if let Some(versions) = &self.versions {
            return self.parse_custom(versions, key, revision, encoded);
        }
        let entry = if encoded.starts_with(MAGIC) {
            self.parse_protobuf(key, revision, encoded, age)
        } else {
            self.parse_built_in_json(key, revision, encoded)
        };
        entry.map(Parsed::Entry)
    }

    fn parse_custom(
        &self,
        versions: &CustomVersions,
        key: Arc<str>,
        revision: Revision,
        json: &[u8],
    ) -> Result<Parsed> {
        let mut object = text::from_json(json)?.value;
        let stored_version = self.version_of(&object)?;
        versions.prune(&mut object, &stored_version);
        if let Some(stored_kind) = versions.kind(&stored_version) {
            stored_kind.strategy.set_defaults(&mut object);
        }

        if stored_version == self.kind.names.api_version {
            Ok(Parsed::Entry(Arc::new(Entry::from_object(&self.kind, key, revision, &object)?)))
        } else if versions.converter.is_some() {
            Ok(Parsed::Unconverted(object))
        } else {
            self.coerce_to_entry(key, revision, object).map(Parsed::Entry)
        }
    }

    fn parse_built_in_json(&self, key: Arc<str>, revision: Revision, json: &[u8]) -> Result<Arc<Entry>> {
        let mut object = text::from_json(json)?.value;
        let stored_version = self.version_of(&object)?;
        // A conversion relies on the types of its input's fields. Protobuf guarantees them, but JSON does not.
        if stored_version != self.kind.names.api_version
            && let Some(schema) = table::kind(&stored_version, &self.kind.names.kind)
        {
            coerce(&mut object, schema, &mut StrictErrors::default())?;
        }
        self.built_in_entry(key, revision, object)
    }

    /// The usual value is of this very version, and becomes an entry without ever being parsed into an object.
    fn parse_protobuf(&self, key: Arc<str>, revision: Revision, encoded: &[u8], age: Age) -> Result<Arc<Entry>> {
        let Envelope { api_version, kind, message } = Envelope::decode(encoded)?;
        let wrong_type = || DecodeError(format!("it is a {kind:?} of {api_version:?}"));
        if kind != self.kind.names.kind {
            return Err(wrong_type());
        }
        let own_version = self.kind.names.api_version.as_str();
        if api_version != own_version && !VERSIONS_WITH_SAME_MESSAGES.contains(&(api_version, own_version)) {
            let schema = table::kind(api_version, kind).ok_or_else(wrong_type)?;
            let object = text::from_json(&protobuf::to_json(message, schema, None)?)?.value;
            return self.built_in_entry(key, revision, object);
        }

        let entry = Entry::from_message(&self.kind, Arc::clone(&key), revision, message)?;
        let may_be_old = age == Age::Unknown && !NEVER_DEFAULTED_ON_READ.contains(&kind);
        if may_be_old || ALWAYS_DEFAULTED_ON_READ.contains(&kind) {
            let as_stored = text::from_json(entry.json())?.value;
            let mut defaulted = as_stored.clone();
            self.kind.strategy.set_defaults_on_read(&mut defaulted);
            if defaulted != as_stored {
                return self.coerce_to_entry(key, revision, defaulted);
            }
        }
        Ok(Arc::new(entry))
    }

    /// The entry of a built-in object that was stored as JSON, or in another version.
    fn built_in_entry(&self, key: Arc<str>, revision: Revision, mut object: Value) -> Result<Arc<Entry>> {
        let stored_version = self.version_of(&object)?;
        match self.kind.built_in_schema() {
            Some(schema) if stored_version == self.kind.names.api_version => {
                coerce(&mut object, schema, &mut StrictErrors::default())?;
                self.kind.strategy.set_defaults_on_read(&mut object);
            }
            _ => object = self.kind.strategy.convert_from(object, &stored_version),
        }
        self.coerce_to_entry(key, revision, object)
    }

    /// The `apiVersion` of a stored object, which is this resource's if it names none. Fails for what is no API object.
    fn version_of(&self, object: &Value) -> Result<String> {
        if !object["metadata"].is_object() {
            return Err(DecodeError("it has no metadata".to_owned()));
        }
        Ok(object["apiVersion"].as_str().unwrap_or(&self.kind.names.api_version).to_owned())
    }

    /// The entry of an object that has this version's fields, whatever its `apiVersion` says.
    fn coerce_to_entry(&self, key: Arc<str>, revision: Revision, mut object: Value) -> Result<Arc<Entry>> {
        if !object.is_object() {
            return Err(DecodeError("its conversion gave no object".to_owned()));
        }
        object.set("apiVersion", self.kind.names.api_version.as_str());
        match &self.kind.schema {
            Schema::BuiltIn(schema) => coerce(&mut object, schema, &mut StrictErrors::default())?,
            // Errors are ignored, since the schema may have changed after the object was stored.
            Schema::Custom(_) => _ = self.kind.strategy.coerce(&mut object, &mut StrictErrors::default()),
        }
        Entry::from_object(&self.kind, key, revision, &object).map(Arc::new)
    }
}
