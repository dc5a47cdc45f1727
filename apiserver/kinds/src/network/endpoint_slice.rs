//! EndpointSlices, each of which lists a bounded share of a Service's backends.

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::{PROTOCOLS, check_endpoint_ip, check_ip, check_strict_ip, family, first_few, parse_ip, warn_of_ip};
use crate::columns::{Column, or_placeholder};
use crate::common::{self, FieldRef};
use crate::fields::{list_mut, strings};
use crate::rules::FieldChecks;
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
        errors.require_one_of(slice.field("addressType"), &["FQDN", "IPv4", "IPv6"]);
        let ports = slice.field("ports");
        if errors.check_max_items(ports, MAX_PORTS) {
            validate_ports(ports, errors);
        }
        // Unchanged endpoints are not validated again.
        let endpoints = slice.field("endpoints");
        let unchanged = change.old.is_some_and(|old| same_list("discovery.v1.Endpoint", "endpoints", object, old));
        if !unchanged && errors.check_max_items(endpoints, MAX_ENDPOINTS) {
            for endpoint in endpoints.elements() {
                validate_endpoint(endpoint, address_type, errors);
            }
        }
        if let Some(old) = change.old {
            errors.immutable_string(slice.field("addressType"), &old["addressType"]);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if change.old.is_none() && object["addressType"] == "FQDN" {
            warnings.push("spec.addressType: FQDN endpoints are deprecated".to_owned());
        }
        // The controllers copy addresses from objects whose writers were warned already.
        if !CONTROLLERS.contains(&object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"].text()) {
            for endpoint in FieldRef::new(&object["endpoints"], "endpoints").elements() {
                for address in endpoint.field("addresses").elements() {
                    warn_of_ip(address, address.text(), warnings);
                }
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        let show = |cells: Vec<String>| or_placeholder(first_few(cells.iter().cloned(), cells.len()), "<unset>");
        let ports = move |object: &Value| {
            let port = |port: &Value| {
                port["port"].as_i64().map_or(port["name"].text().to_owned(), |number| number.to_string())
            };
            show(object["ports"].items().iter().map(port).collect())
        };
        let addresses = move |object: &Value| {
            let endpoints = object["endpoints"].items().iter();
            show(endpoints.flat_map(|endpoint| strings(&endpoint["addresses"])).map(str::to_owned).collect())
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

/// Whether the list `field` is unchanged. `item_type` is the generated table's name for its items.
fn same_list(item_type: &str, field: &str, object: &Value, old: &Value) -> bool {
    let items = object[field].items();
    let old_items = old[field].items();
    items.len() == old_items.len()
        && items
            .iter()
            .zip(old_items)
            .all(|(item, old_item)| common::semantic_equal(item_type, item, old_item))
}

/// Drops `deprecatedTopology`, which v1 cannot write. If it names a node that the stored one named too, that node
/// becomes the endpoint's `nodeName`.
fn drop_topology(object: &mut Value, old: &Value) {
    const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
    let old_nodes = old["endpoints"]
        .items()
        .iter()
        .filter_map(|endpoint| endpoint["deprecatedTopology"][HOSTNAME_LABEL].as_str());
    let known: HashSet<_> = old_nodes.filter(|node| names::dns_subdomain(node).is_ok()).collect();
    for endpoint in list_mut(object, "endpoints") {
        let topology = endpoint.take_field("deprecatedTopology");
        endpoint.set_default("nodeName", topology[HOSTNAME_LABEL].as_str().filter(|node| known.contains(node)));
    }
}

fn validate_endpoint(endpoint: FieldRef, address_type: &str, errors: &mut FieldErrors) {
    let addresses = endpoint.field("addresses");
    if addresses.items().is_empty() {
        errors.required(addresses, "must contain at least 1 address");
    }
    errors.check_max_items(addresses, MAX_ADDRESSES);
    for address in addresses.elements() {
        match address_type {
            "FQDN" if address.text().is_empty() => errors.required(address, ""),
            "FQDN" => validate_domain(address, errors),
            "IPv4" | "IPv6" => validate_ip_address(address, addresses, address_type, errors),
            _ => {}
        }
    }
    errors.check_if_set(endpoint.field("nodeName"), names::dns_subdomain);
    errors.check_if_set(endpoint.field("hostname"), names::dns_label);
    let topology = endpoint.field_as("deprecatedTopology", "topology");
    if topology.entries().count() > MAX_TOPOLOGY_LABELS {
        errors.too_many(topology, topology.entries().count(), MAX_TOPOLOGY_LABELS);
    }
    common::validate_labels(topology, errors);
    let hints = endpoint.field("hints");
    let zones = hints.field("forZones");
    let nodes = hints.field("forNodes");
    if errors.check_max_items(zones, MAX_HINTS) {
        validate_hint_names(zones, names::label_value, errors);
        if errors.check_max_items(nodes, MAX_HINTS) {
            validate_hint_names(nodes, names::dns_subdomain, errors);
        }
    }
}

/// Upstream reports an address of the wrong family under the field path of its `list`.
fn validate_ip_address(address: FieldRef, list: FieldRef, address_type: &str, errors: &mut FieldErrors) {
    let check_syntax = if address_type == "IPv4" { check_ip } else { check_strict_ip };
    if check_syntax(address.text()).is_err() {
        errors.check_string(address, check_syntax);
        return;
    }
    if parse_ip(address.text()).is_some_and(|parsed| family(parsed) != address_type) {
        errors.invalid(list, address.text(), format_args!("must be an {address_type} address"));
    }
    errors.check_string(address, check_endpoint_ip);
}

/// An address of the type `FQDN` has at least two labels, and may end with a dot.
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
            errors.check_string(port.field("name"), names::dns_label);
        }
        if !seen.insert(name) {
            errors.duplicate(port.field("name"), name);
        }
        errors.one_of_if_set(port.field("protocol"), PROTOCOLS);
        errors.check_if_set(port.field("appProtocol"), names::qualified_name);
    }
}

fn validate_hint_names(list: FieldRef, rule: impl Fn(&str) -> Check, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for item in list.elements() {
        let name = item.value["name"].text();
        if !seen.insert(name) {
            errors.duplicate(item.field("name"), name);
        }
        errors.check(item.field("name"), name, &rule);
    }
}
