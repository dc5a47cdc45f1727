//! `status.loadBalancer`, as Services and Ingresses both have it.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};

use serde_json::Value;

use super::{ip_warning, parse_ip};
use crate::common::FieldRef;

/// The places where the load balancer takes traffic.
pub fn points(object: &Value) -> FieldRef<'_> {
    FieldRef::new(&object["status"]["loadBalancer"]["ingress"], "status.loadBalancer.ingress")
}

pub fn host_name(host: &str) -> Check {
    names::all([names::dns_subdomain(host), not_an_address(host)])
}

pub fn not_an_address(host: &str) -> Check {
    names::require(parse_ip(host).is_none(), "must be a DNS name, not an IP address")
}

pub fn warnings(object: &Value, warnings: &mut Vec<String>) {
    points(object).elements().for_each(|point| ip_warning(point, point["ip"].text(), warnings));
}

/// In order, and each once.
pub fn addresses(object: &Value) -> Vec<&str> {
    let all = points(object)
        .value
        .items()
        .iter()
        .filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()));
    all.collect::<BTreeSet<_>>().into_iter().collect()
}
