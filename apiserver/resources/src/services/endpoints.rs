//! The endpoints of the `kubernetes` Service: the API servers that are running.
//!
//! Each server keeps a key under `masterleases/` that expires unless it is renewed, and writes the addresses of all
//! such keys into the Endpoints and the EndpointSlice.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use keelson_kinds::network::family;
use keelson_model::status::Result;
use keelson_model::{ValueExt, equal};
use keelson_registry::Registry;
use keelson_storage::Revision;
use serde_json::{Value, json};

use super::bitmap::{open, seal};
use super::built_in;
use super::kubernetes::{NAME, NAMESPACE, save};

const LEASE_TTL: Duration = Duration::from_secs(15);

fn key(registry: &Registry, rest: impl std::fmt::Display) -> Bytes {
    format!("{}/masterleases{rest}", registry.catalog().storage().prefix()).into()
}

pub async fn renew(registry: &Registry, address: IpAddr, port: u16) -> Result<()> {
    let lease = seal("Endpoints", &json!({"subsets": [{"addresses": [{"ip": address.to_string()}]}]}));
    registry
        .catalog()
        .storage()
        .put_for(key(registry, format!("/{address}")), lease, LEASE_TTL)
        .await?;
    publish(registry, family(address), port).await
}

pub async fn withdraw(registry: &Registry, address: IpAddr, port: u16) -> Result<()> {
    registry.catalog().storage().delete(key(registry, format!("/{address}"))).await?;
    publish(registry, family(address), port).await
}

async fn publish(registry: &Registry, family: &str, port: u16) -> Result<()> {
    // These are read before the leases, so that a server with an older view of the leases loses the race to write.
    let endpoints = built_in(registry.catalog(), "endpoints")?;
    let slices = built_in(registry.catalog(), "endpointslices")?;
    let stored = [endpoints.live(NAMESPACE, NAME).await?, slices.live(NAMESPACE, NAME).await?];
    // '0' is the character after '/'.
    let leases = registry
        .catalog()
        .storage()
        .page(key(registry, "/"), key(registry, "0"), Revision::ZERO)
        .await?
        .kvs;
    let address = |lease: Value| lease["subsets"][0]["addresses"][0]["ip"].as_str().map(str::to_owned);
    let addresses: BTreeSet<_> = leases.iter().filter_map(|lease| address(open("Endpoints", &lease.value)?)).collect();

    let each = |entry: fn(&str) -> Value| addresses.iter().map(|address| entry(address)).collect::<Vec<_>>();
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);
    let subsets = json!([{"addresses": each(|ip| json!({"ip": ip})), "ports": ports}]);
    let ready = each(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}));
    let some = |value: Value| Some(value).filter(|_| !addresses.is_empty());
    let wanted = [
        (&endpoints, ("endpointslice.kubernetes.io/skip-mirror", "true"), json!({"subsets": some(subsets)})),
        (
            &slices,
            ("kubernetes.io/service-name", NAME),
            json!({"addressType": family, "endpoints": ready, "ports": some(ports)}),
        ),
    ];
    for ((resource, (label, value), fields), stored) in wanted.into_iter().zip(stored) {
        let fresh = || Ok(json!({"metadata": {"name": NAME, "namespace": NAMESPACE}}));
        let before = stored.map_or_else(fresh, |entry| entry.object())?;
        let mut object = before.clone();
        object["metadata"]["labels"].set(label, value);
        fields.entries().for_each(|(field, value)| object.set(field, value.clone()));
        if resource.kind.built_in_schema().is_some_and(|schema| !equal(&object, &before, schema)) {
            save(registry, resource, object).await?;
        }
    }
    Ok(())
}
