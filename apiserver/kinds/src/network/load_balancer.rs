//! `status.loadBalancer`, which Services and Ingresses both have.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use serde_json::Value;

use super::{parse_ip, warn_of_ip};
use crate::common::FieldRef;

/// The list of addresses and host names at which the load balancer takes traffic.
pub fn ingress_points(object: &Value) -> FieldRef<'_> {
    FieldRef::new(&object["status"]["loadBalancer"]["ingress"], "status.loadBalancer.ingress")
}

pub fn check_host_name(host: &str) -> Check {
    names::all([names::dns_subdomain(host), check_not_an_address(host)])
}

pub fn check_not_an_address(host: &str) -> Check {
    names::require(parse_ip(host).is_none(), "must be a DNS name, not an IP address")
}

pub fn warn_of_status(object: &Value, warnings: &mut Vec<String>) {
    for point in ingress_points(object).elements() {
        warn_of_ip(point, point["ip"].text(), warnings);
    }
}

/// The address, or else the host name, of each ingress point: sorted, and without duplicates.
pub fn addresses(object: &Value) -> Vec<&str> {
    let points = ingress_points(object).value.items();
    let sorted: BTreeSet<_> =
        points.iter().filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str())).collect();
    sorted.into_iter().collect()
}
