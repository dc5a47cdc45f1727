//! Services, and the other kinds that describe the network.

mod addresses;
mod api_service;
mod balancer;
mod endpoint_slice;
mod endpoints;
mod ingress;
mod ingress_class;
mod ip_address;
mod policy;
pub mod service;
mod service_cidr;

use std::sync::Arc;

use keelson_model::ValueExt;
use serde_json::Value;

use addresses::strict_cidr;
pub(crate) use addresses::{
    PROTOCOLS, called_port, cidr, cidr_warning, interface_address, ip, ip_warning, port_name, port_number_or_name,
    strict_ip,
};
pub use addresses::{endpoint_ip, family, parse_cidr, parse_ip, port};

use crate::Strategy;

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version, plural) {
        ("v1", "endpoints") => Arc::new(endpoints::Endpoints),
        ("v1", "services") => Arc::new(service::Service),
        ("apiregistration.k8s.io/v1", "apiservices") => Arc::new(api_service::ApiService),
        ("discovery.k8s.io/v1", "endpointslices") => Arc::new(endpoint_slice::EndpointSlice),
        ("networking.k8s.io/v1", "ingressclasses") => Arc::new(ingress_class::IngressClass),
        ("networking.k8s.io/v1", "ingresses") => Arc::new(ingress::Ingress),
        ("networking.k8s.io/v1", "ipaddresses") => Arc::new(ip_address::IpAddress),
        ("networking.k8s.io/v1", "networkpolicies") => Arc::new(policy::NetworkPolicy),
        ("networking.k8s.io/v1", "servicecidrs") => Arc::new(service_cidr::ServiceCidr),
        _ => return None,
    })
}

/// The items of a list, without adding the field if it is absent.
fn list_mut<'a>(parent: &'a mut Value, name: &str) -> &'a mut [Value] {
    parent.get_mut(name).map_or(&mut [], ValueExt::items_mut)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().map(ValueExt::text)
}

/// A cell that shows the first three items, and counts the rest.
fn first_few(items: impl Iterator<Item = String>, count: usize) -> String {
    let shown = items.take(3).collect::<Vec<_>>().join(",");
    if count > 3 {
        format!("{shown} + {} more...", count - 3)
    } else {
        shown
    }
}

fn or_else(text: String, empty: &str) -> String {
    if text.is_empty() { empty.to_owned() } else { text }
}

#[cfg(test)]
mod tests;
