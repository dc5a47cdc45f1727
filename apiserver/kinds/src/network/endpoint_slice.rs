//! EndpointSlices: a Service's backends, a bounded share in each.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{PROTOCOLS, endpoint_ip, family, first_few, ip, ip_warning, list_mut, or_else, parse_ip, strict_ip, texts};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, at_most};
use crate::{Change, Strategy, metadata};

const MAX_ENDPOINTS: usize = 1000;
const MAX_ADDRESSES: usize = 100;
const MAX_PORTS: usize = 20_000;
const MAX_HINTS: usize = 8;
const MAX_TOPOLOGY_LABELS: usize = 16;
const CONTROLLERS: [&str; 2] = ["endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"];

pub struct EndpointSlice;

impl Strategy for EndpointSlice {
    fn set_defaults(&self, object: &mut Value) {
        for port in list_mut(object, "ports") {
            port.set_default("name", "");
            port.set_default("protocol", "TCP");
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        let same_endpoints = change.old.is_some_and(|old| same_list("discovery.v1.Endpoint", "endpoints", object, old));
        common::update_generation(object, change, |object, old| {
            !same_endpoints
                || !same_list("discovery.v1.EndpointPort", "ports", object, old)
                || object["metadata"]["labels"] != old["metadata"]["labels"]
        });
        if !same_endpoints {
            drop_topology(object, change.old.unwrap_or(&Value::Null));
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let slice = FieldRef::new(object, "");
        let address_type = object["addressType"].text();
        match address_type {
            "" => errors.required("addressType", ""),
            _ => errors.one_of("addressType", address_type, &["FQDN", "IPv4", "IPv6"]),
        }

        let endpoints = slice.field("endpoints");
        let ports = slice.field("ports");

        if at_most(ports, MAX_PORTS, errors) {
            validate_ports(ports, errors);
        }
        let unchanged = change.old.is_some_and(|old| same_list("discovery.v1.Endpoint", "endpoints", object, old));
        if !unchanged && at_most(endpoints, MAX_ENDPOINTS, errors) {
            endpoints.elements().for_each(|endpoint| validate_endpoint(endpoint, address_type, errors));
        }
        if let Some(old) = change.old {
            errors.immutable_text(slice.field("addressType"), &old["addressType"]);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.old.is_none() && object["addressType"] == "FQDN" {
            warnings.push("spec.addressType: FQDN endpoints are deprecated".to_owned());
        }
        // The controllers copy addresses from objects whose writers were warned already.
        if !CONTROLLERS.contains(&object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"].text()) {
            for endpoint in FieldRef::new(&object["endpoints"], "endpoints").elements() {
                endpoint
                    .field("addresses")
                    .elements()
                    .for_each(|address| ip_warning(address, address.text(), warnings));
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let show = |cells: Vec<String>| or_else(first_few(cells.iter().cloned(), cells.len()), "<unset>");
        let ports = move |object: &Value| {
            let port = |port: &Value| port["port"].as_i64().map_or(port["name"].text().to_owned(), |n| n.to_string());
            show(object["ports"].items().iter().map(port).collect())
        };
        let addresses = move |object: &Value| {
            let endpoints = object["endpoints"].items().iter();
            show(endpoints.flat_map(|endpoint| texts(&endpoint["addresses"])).map(str::to_owned).collect())
        };
        vec![
            Column::name(),
            Column::text("AddressType", "The form of its addresses.", "addressType", ""),
            Column::new("Ports", "The ports of every endpoint.", ports),
            Column::new("Endpoints", "The addresses.", addresses),
            Column::age(),
        ]
    }
}

fn same_list(item: &str, field: &str, object: &Value, old: &Value) -> bool {
    let now = object[field].items();
    let before = old[field].items();
    now.len() == before.len() && now.iter().zip(before).all(|(now, before)| common::semantic_equal(item, now, before))
}

/// `deprecatedTopology` cannot be written in this version. A node that it named before is kept, as `nodeName`.
fn drop_topology(object: &mut Value, old: &Value) {
    const NODE: &str = "kubernetes.io/hostname";
    let before = old["endpoints"]
        .items()
        .iter()
        .filter_map(|endpoint| endpoint["deprecatedTopology"][NODE].as_str());
    let known: HashSet<_> = before.filter(|node| names::dns_subdomain(node).is_ok()).collect();
    for endpoint in list_mut(object, "endpoints") {
        let topology = endpoint.take_field("deprecatedTopology");
        endpoint.set_default("nodeName", topology[NODE].as_str().filter(|node| known.contains(node)));
    }
}

fn validate_endpoint(endpoint: FieldRef, address_type: &str, errors: &mut FieldErrors) {
    let addresses = endpoint.field("addresses");
    if addresses.items().is_empty() {
        errors.required(addresses, "must contain at least 1 address");
    }
    at_most(addresses, MAX_ADDRESSES, errors);
    for address in addresses.elements() {
        match (address_type, address.text()) {
            ("FQDN", "") => errors.required(address, ""),
            ("FQDN", _) => validate_domain(address, errors),
            ("IPv4" | "IPv6", text) => {
                let spelling = if address_type == "IPv4" { ip } else { strict_ip };
                if spelling(text).is_err() {
                    errors.spelled(address, spelling);
                    continue;
                }
                if parse_ip(text).is_some_and(|parsed| family(parsed) != address_type) {
                    errors.invalid(addresses, text, format_args!("must be an {address_type} address"));
                }
                errors.spelled(address, endpoint_ip);
            }
            _ => {}
        }
    }
    errors.spelled_if_set(endpoint.field("nodeName"), names::dns_subdomain);
    errors.spelled_if_set(endpoint.field("hostname"), names::dns_label);
    let topology = endpoint.field_as("deprecatedTopology", "topology");
    if topology.entries().count() > MAX_TOPOLOGY_LABELS {
        errors.too_many(topology, topology.entries().count(), MAX_TOPOLOGY_LABELS);
    }
    common::validate_labels(topology, errors);
    let hints = endpoint.field("hints");
    let zones = hints.field("forZones");
    let nodes = hints.field("forNodes");
    if at_most(zones, MAX_HINTS, errors) {
        distinct_names(zones, names::label_value, errors);
        if at_most(nodes, MAX_HINTS, errors) {
            distinct_names(nodes, names::dns_subdomain, errors);
        }
    }
}

fn validate_domain(address: FieldRef, errors: &mut FieldErrors) {
    let name = address.text().strip_suffix('.').unwrap_or(address.text());
    if names::dns_subdomain(name).is_err() {
        errors.check_joined(address, name, ",", names::dns_subdomain);
    } else if !name.contains('.') {
        errors.invalid(address, name, "should be a domain with at least two segments separated by dots");
    } else if let Some(label) = name.split('.').find(|label| names::dns_label(label).is_err()) {
        errors.check_joined(address, label, ",", names::dns_label);
    }
}

fn validate_ports(ports: FieldRef, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for port in ports.elements() {
        let name = port.value["name"].text();
        if !name.is_empty() {
            errors.spelled(port.field("name"), names::dns_label);
        }
        if !seen.insert(name) {
            errors.duplicate(port.field("name"), name);
        }
        errors.choice_if_set(port.field("protocol"), PROTOCOLS);
        errors.spelled_if_set(port.field("appProtocol"), names::qualified_name);
    }
}

fn distinct_names(list: FieldRef, rule: impl Fn(&str) -> Check, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for item in list.elements() {
        let name = item.value["name"].text();
        if !seen.insert(name) {
            errors.duplicate(item.field("name"), name);
        }
        errors.check(item.field("name"), name, &rule);
    }
}
