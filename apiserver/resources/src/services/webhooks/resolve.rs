//! Finds the address at which to call a Service. The API server runs outside the cluster's DNS, so it reads the
//! objects.

use std::net::SocketAddr;

use keelson_kinds::network::parse_ip;
use keelson_model::ValueExt;
use keelson_storage::Catalog;
use serde_json::Value;

use super::PostError;
use super::target::ServiceReference;
use crate::services::stored::{ENDPOINT_SLICES, ENDPOINTS, SERVICE_NAME_LABEL, SERVICES};

/// Which of a Service's addresses is called.
#[derive(Clone, Copy)]
pub(super) enum Routing {
    /// This needs kube-proxy, or the like, on the API server's host.
    ClusterIp,
    /// A ready endpoint, chosen at random for each call.
    Endpoint,
}

/// The `HOST:PORT` to dial for one port of a Service.
pub(super) async fn address_of(
    catalog: &Catalog,
    reference: &ServiceReference<'_>,
    routing: Routing,
) -> Result<String, PostError> {
    let &ServiceReference { namespace, name, port } = reference;
    let service = SERVICES.of(catalog)?.find(namespace, name).await?;
    let service = service.ok_or_else(|| PostError::NoService(name.to_owned()))?;
    let spec = &service.shared()["spec"];
    if spec["type"] == "ExternalName" {
        return Ok(format!("{}:{port}", spec["externalName"].text()));
    }

    let is_referenced = |candidate: &&Value| candidate["port"] == port && candidate["protocol"] == "TCP";
    let Some(service_port) = spec["ports"].items().iter().find(is_referenced) else {
        return Err(PostError::NoPort { service: name.to_owned(), port });
    };
    let address = match routing {
        Routing::ClusterIp => socket_address(&spec["clusterIP"], &service_port["port"])
            .ok_or_else(|| PostError::NoClusterIp(name.to_owned()))?,
        Routing::Endpoint => {
            let ready = ready_endpoints(catalog, reference, service_port["name"].text())?;
            fastrand::choice(ready).ok_or_else(|| PostError::NoEndpoints(name.to_owned()))?
        }
    };
    Ok(address.to_string())
}

/// Reads the Service's EndpointSlices. If it has none, its Endpoints are read, since no controller may be mirroring
/// them.
fn ready_endpoints(
    catalog: &Catalog,
    service: &ServiceReference,
    port_name: &str,
) -> Result<Vec<SocketAddr>, PostError> {
    let mut slices = ENDPOINT_SLICES.of(catalog)?.all_cached(service.namespace)?;
    slices.retain(|slice| slice.label(SERVICE_NAME_LABEL) == Some(service.name));

    let mut addresses = Vec::new();
    for slice in &slices {
        let slice = slice.shared();
        // Validation keeps loopback and link-local addresses out of the IP types only, so this type is never called.
        if slice["addressType"] == "FQDN" {
            continue;
        }
        let port = port_number(slice, port_name);
        for endpoint in slice["endpoints"].items() {
            // An endpoint that does not say counts as ready.
            if endpoint["conditions"]["ready"] != false {
                addresses.extend(socket_address(&endpoint["addresses"][0], port));
            }
        }
    }

    if slices.is_empty()
        && let Some(endpoints) = ENDPOINTS.of(catalog)?.cached(service.namespace, service.name)?
    {
        for subset in endpoints.shared()["subsets"].items() {
            let port = port_number(subset, port_name);
            let ready = subset["addresses"].items();
            addresses.extend(ready.iter().filter_map(|address| socket_address(&address["ip"], port)));
        }
    }
    Ok(addresses)
}

/// The number of the port with this name in an EndpointSlice or a subset of Endpoints, or null.
fn port_number<'a>(slice_or_subset: &'a Value, port_name: &str) -> &'a Value {
    let port = slice_or_subset["ports"].items().iter().find(|port| port["name"].text() == port_name);
    port.map_or(&Value::Null, |port| &port["port"])
}

/// `None` unless `address` is an IP address and `port` a port.
fn socket_address(address: &Value, port: &Value) -> Option<SocketAddr> {
    let port = u16::try_from(port.as_u64()?).ok()?;
    Some(SocketAddr::new(parse_ip(address.text())?, port))
}
