//! What the code for Services reads and writes: built-in resources, and keys of the store that hold no API object.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use keelson_model::protobuf::{self, Envelope};
use keelson_model::status::{Result, Status};
use keelson_model::{ValueExt, table};
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::{Catalog, Resource};
use serde_json::Value;

pub(super) const SERVICES: BuiltIn = BuiltIn { api_version: "v1", plural: "services" };
pub(super) const ENDPOINTS: BuiltIn = BuiltIn { api_version: "v1", plural: "endpoints" };
pub(super) const ENDPOINT_SLICES: BuiltIn = BuiltIn { api_version: "discovery.k8s.io/v1", plural: "endpointslices" };
pub(super) const IP_ADDRESSES: BuiltIn = BuiltIn { api_version: "networking.k8s.io/v1", plural: "ipaddresses" };
pub(super) const SERVICE_CIDRS: BuiltIn = BuiltIn { api_version: "networking.k8s.io/v1", plural: "servicecidrs" };

/// The label by which an EndpointSlice names its Service.
pub(super) const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// The name of a built-in resource.
pub(super) struct BuiltIn {
    api_version: &'static str,
    plural: &'static str,
}

impl BuiltIn {
    pub fn of(&self, catalog: &Catalog) -> Result<Arc<Resource>> {
        let Self { api_version, plural } = self;
        catalog
            .resource(api_version, plural)
            .ok_or_else(|| Status::internal(format!("{plural} are not served")))
    }
}

/// Creates an object as the server, or replaces the resource version that the object names. A conflict counts as
/// success, since it means that another server has done the same.
pub(super) async fn create_or_replace(registry: &Registry, resource: &Resource, object: Value) -> Result<()> {
    let metadata = &object["metadata"];
    let namespace = metadata["namespace"].text().to_owned();
    let name = metadata["name"].text().to_owned();
    let caller = Caller::server();
    let outcome = if metadata["resourceVersion"].text().is_empty() {
        registry.create(resource, &namespace, object, &caller).await.map(drop)
    } else {
        registry
            .commit(Target::new(resource, &namespace, &name), &Write::Replace(object), &caller)
            .await
            .map(drop)
    };
    match outcome {
        Err(status) if status.code == StatusCode::CONFLICT => Ok(()),
        outcome => outcome,
    }
}

/// The value that kube-apiserver stores for an object of the core group, at a key that no resource covers.
pub(super) fn encode_raw(kind: &str, object: &Value) -> Bytes {
    let schema = table::kind("v1", kind).expect("callers name a kind of the table");
    Envelope { api_version: "v1", kind, message: &protobuf::encode(object, schema) }.encode().into()
}

/// The reverse of [`encode_raw`], or `None` for a damaged value. kube-apiserver can also be told to store JSON.
pub(super) fn decode_raw(kind: &str, stored: &[u8]) -> Option<Value> {
    let Ok(envelope) = Envelope::decode(stored) else {
        return serde_json::from_slice(stored).ok();
    };
    let json = protobuf::to_json(envelope.message, table::kind("v1", kind)?, None).ok()?;
    serde_json::from_slice(&json).ok()
}
