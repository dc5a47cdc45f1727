//! `status.loadBalancer`, as Services and Ingresses both have it.

use std::collections::BTreeSet;

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::status::Causes;
use serde_json::Value;

use super::{ip, ip_warning, parse_ip};
use crate::common::Place;
use crate::rules::Rules;

/// The places where the load balancer takes traffic.
pub fn points(object: &Value) -> Place<'_> {
    Place::new(&object["status"]["loadBalancer"]["ingress"], "status.loadBalancer.ingress")
}

pub fn validate_point(point: Place, causes: &mut Causes) {
    causes.spelled_if_set(point.field("ip"), ip);
    causes.spelled_if_set(point.field("hostname"), |host| not_an_address(host).and(names::dns_subdomain(host)));
}

pub fn not_an_address(host: &str) -> Check {
    parse_ip(host).map_or(Ok(()), |_| Err("must be a DNS name, not an IP address"))
}

pub fn warnings(object: &Value, warnings: &mut Vec<String>) {
    points(object).each().for_each(|point| ip_warning(point, point["ip"].text(), warnings));
}

/// In order, and each once.
pub fn addresses(object: &Value) -> Vec<&str> {
    let all =
        points(object).value.items().iter().filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()));
    all.collect::<BTreeSet<_>>().into_iter().collect()
}
