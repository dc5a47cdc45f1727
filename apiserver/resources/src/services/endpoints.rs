//! The endpoints of the `kubernetes` Service, which are the API servers that are running.
//!
//! As with kube-apiserver's lease reconciler, each server keeps a key under `masterleases/` that expires unless it is
//! renewed. Each server also writes the addresses of all those keys into the Endpoints and the EndpointSlice.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_kinds::network::family;
use keelson_model::status::Result;
use keelson_model::{ValueExt, equal};
use keelson_registry::Registry;
use keelson_storage::{Entry, Resource, Revision, Storage};
use serde_json::{Value, json};

use super::kubernetes::{NAME, NAMESPACE};
use super::stored::{ENDPOINT_SLICES, ENDPOINTS, SERVICE_NAME_LABEL, create_or_replace, decode_raw, encode_raw};

const LEASE_TTL: Duration = Duration::from_secs(15);
/// A lease's value is an object of this kind, with the server's address as its only one.
const LEASE_KIND: &str = "Endpoints";

/// Renews the lease of the server at `address`, and brings the endpoints up to date.
pub(super) async fn renew(registry: &Registry, address: IpAddr, port: u16) -> Result<()> {
    let storage = registry.catalog().storage();
    let lease = encode_raw(LEASE_KIND, &json!({"subsets": [{"addresses": [{"ip": address.to_string()}]}]}));
    storage.put_with_ttl(lease_key(storage, address), lease, LEASE_TTL).await?;
    publish(registry, family(address), port).await
}

/// Deletes the lease of the server at `address`, and brings the endpoints up to date.
pub(super) async fn withdraw(registry: &Registry, address: IpAddr, port: u16) -> Result<()> {
    let storage = registry.catalog().storage();
    storage.delete(lease_key(storage, address)).await?;
    publish(registry, family(address), port).await
}

fn lease_key(storage: &Storage, address: IpAddr) -> Bytes {
    format!("{}/masterleases/{address}", storage.prefix()).into()
}

/// The addresses of the servers whose leases have not expired.
async fn leased_addresses(storage: &Storage) -> Result<BTreeSet<String>> {
    let first_key = format!("{}/masterleases/", storage.prefix());
    // '0' is the character after '/'.
    let range_end = format!("{}/masterleases0", storage.prefix());
    let leases = storage.page(first_key.into(), range_end.into(), Revision::ZERO).await?.kvs;

    let leases = leases.iter().filter_map(|lease| decode_raw(LEASE_KIND, &lease.value));
    Ok(leases
        .filter_map(|lease| lease["subsets"][0]["addresses"][0]["ip"].as_str().map(str::to_owned))
        .collect())
}

async fn publish(registry: &Registry, family: &str, port: u16) -> Result<()> {
    // The objects are read before the leases, so that a server with an older view of the leases loses the race to
    // write.
    let catalog = registry.catalog();
    let endpoints = ENDPOINTS.of(catalog)?;
    let slices = ENDPOINT_SLICES.of(catalog)?;
    let stored_endpoints = endpoints.live(NAMESPACE, NAME).await?;
    let stored_slice = slices.live(NAMESPACE, NAME).await?;
    let addresses = leased_addresses(catalog.storage()).await?;
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);

    update(registry, &endpoints, stored_endpoints, |object| {
        let ips: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        object["metadata"]["labels"].set("endpointslice.kubernetes.io/skip-mirror", "true");
        object.set("subsets", (!ips.is_empty()).then(|| json!([{"addresses": ips, "ports": ports}])));
    })
    .await?;

    update(registry, &slices, stored_slice, |object| {
        let ready: Vec<_> =
            addresses.iter().map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}})).collect();
        object["metadata"]["labels"].set(SERVICE_NAME_LABEL, NAME);
        object.set("addressType", family);
        object.set("ports", (!ready.is_empty()).then_some(ports));
        object.set("endpoints", ready);
    })
    .await
}

/// Applies `edit` to the stored object, or to a new one, and writes the outcome if that changes anything.
async fn update(
    registry: &Registry,
    resource: &Resource,
    stored: Option<Arc<Entry>>,
    edit: impl FnOnce(&mut Value),
) -> Result<()> {
    let before = match stored {
        Some(entry) => entry.object()?,
        None => json!({"metadata": {"name": NAME, "namespace": NAMESPACE}}),
    };
    let mut object = before.clone();
    edit(&mut object);
    if resource.kind.built_in_schema().is_some_and(|schema| !equal(&object, &before, schema)) {
        create_or_replace(registry, resource, object).await?;
    }
    Ok(())
}
