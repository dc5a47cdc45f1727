//! Services, Endpoints, Ingresses and the other kinds that describe the network, and the syntax of addresses and ports.

mod addresses;
mod api_service;
mod endpoint_slice;
mod endpoints;
mod ingress;
mod ingress_class;
mod ip_address;
mod load_balancer;
mod policy;
pub mod service;
mod service_cidr;

use std::sync::Arc;

use crate::Strategy;
pub(crate) use addresses::{
    PROTOCOLS, check_cidr, check_interface_address, check_ip, check_port_name, check_strict_ip, validate_port,
    validate_port_number_or_name, validate_service_reference_port, warn_of_cidr, warn_of_ip,
};
pub use addresses::{check_endpoint_ip, family, parse_cidr, parse_ip};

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

/// How many items of a long list a table cell shows.
const MAX_SHOWN_ITEMS: usize = 3;

/// A table cell that shows the first few of `count` items, and says how many more there are.
fn first_few(items: impl Iterator<Item = String>, count: usize) -> String {
    let shown = items.take(MAX_SHOWN_ITEMS).collect::<Vec<_>>().join(",");
    if count > MAX_SHOWN_ITEMS {
        format!("{shown} + {} more...", count - MAX_SHOWN_ITEMS)
    } else {
        shown
    }
}

#[cfg(test)]
mod tests;
