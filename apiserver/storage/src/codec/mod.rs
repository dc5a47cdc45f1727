//! Between objects and the store's values: kube-apiserver's encodings, conversion between versions, and encryption.
//!
//! Built-in kinds are written as protobuf in its envelope, and custom ones as JSON. Both are read in either form that
//! kube-apiserver can write. No value holds its resource version, which is always the key's mod revision.
//!
//! This file has the way into the store, and `decode` the way out.

mod decode;
mod versions;

use bytes::Bytes;
use keelson_kinds::{Kind, Schema};
use keelson_model::protobuf::{self, Envelope};
use keelson_model::status::{Result, Status};
use keelson_model::{StrictErrors, ValueExt, table};
use serde_json::Value;

pub(crate) use self::decode::Age;
pub use self::versions::Converter;
pub(crate) use self::versions::CustomVersions;
use crate::Resource;

impl Resource {
    /// The value that stores an object of this version, before encryption.
    pub async fn encode(&self, mut object: Value) -> Result<Bytes> {
        let own_version = self.kind.names.api_version.as_str();
        let Schema::BuiltIn(own_schema) = &self.kind.schema else {
            if let Some(versions) = &self.versions
                && versions.stored_as != own_version
            {
                object = Box::pin(versions.convert(object, &versions.stored_as)).await?;
            }
            return Ok(object.to_string().into());
        };

        let kind = &self.kind.names.kind;
        let (api_version, message) = match self.kind.strategy.stored_as() {
            None => (own_version, protobuf::encode(&object, own_schema)),
            Some(stored_as) => {
                let schema = table::kind(stored_as, kind).expect("a strategy is stored as a kind of the table");
                (stored_as, protobuf::encode(&self.kind.strategy.convert_to(object, stored_as), schema))
            }
        };
        Ok(Envelope { api_version, kind, message: &message }.encode().into())
    }

    /// Encrypts an encoded value, if that is configured for this resource. `store_key` is where it will be stored.
    pub fn encrypt(&self, store_key: &[u8], encoded: Bytes) -> Result<Bytes> {
        match &self.transformer {
            Some(transformer) => transformer.encrypt(store_key, encoded).map_err(Status::internal),
            None => Ok(encoded),
        }
    }

    /// Whether the object at `key` would be stored differently even if it did not change: under another encryption key,
    /// or in another version. Writing every object back unchanged is how administrators migrate them.
    pub async fn needs_rewrite(&self, key: &str) -> Result<bool> {
        let several_versions = self.versions.as_ref().filter(|versions| versions.kinds.len() > 1);
        if self.transformer.is_none() && several_versions.is_none() {
            return Ok(false);
        }
        let Some(stored) = self.storage.get(self.store_key(key)).await? else {
            return Ok(false);
        };
        let decrypted = self.decrypt(&stored).map_err(Status::internal)?;
        if decrypted.is_stale {
            return Ok(true);
        }
        let Some(versions) = several_versions else { return Ok(false) };
        let object: Value = serde_json::from_slice(&decrypted.plaintext).unwrap_or_default();
        Ok(object["apiVersion"] != versions.stored_as)
    }

    /// Converts an object of this version to another version of the same resource. Events also convert between their
    /// two groups.
    pub async fn convert(&self, object: Value, to: &Kind) -> Result<Value> {
        let from_version = &self.kind.names.api_version;
        let to_version = &to.names.api_version;
        if let Some(versions) = &self.versions {
            return versions.convert(object, to_version).await;
        }
        if from_version == to_version {
            return Ok(object);
        }

        // Of two built-in versions, the one that is stored as the other knows both conversions.
        let mut converted = if to.strategy.stored_as() == Some(from_version) {
            to.strategy.convert_from(object, from_version)
        } else {
            self.kind.strategy.convert_to(object, to_version)
        };
        converted.set("apiVersion", to_version.as_str());
        Ok(converted)
    }

    /// Has a custom kind compile its schema. It would do so on first use anyway, but that can take long, and here it
    /// happens off the threads that serve connections.
    pub async fn compile(&self) {
        if self.versions.is_none() || self.compiled.initialized() {
            return;
        }
        let compile = || async {
            keelson_offload::expect_costly().await;
            let mut empty_object = serde_json::Map::new().into();
            _ = self.kind.strategy.coerce(&mut empty_object, &mut StrictErrors::default());
        };
        Box::pin(self.compiled.get_or_init(compile)).await;
    }
}
