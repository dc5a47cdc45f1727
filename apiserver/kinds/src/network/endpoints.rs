//! Endpoints: the list of a Service's backends that EndpointSlices have replaced.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{PROTOCOLS, check_endpoint_ip, check_ip, first_few, warn_of_ip};
use crate::columns::Column;
use crate::common::FieldRef;
use crate::fields::visit_mut;
use crate::network::validate_port;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const ADDRESS_LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];

pub struct Endpoints;

impl Strategy for Endpoints {
    fn set_defaults(&self, object: &mut Value) {
        visit_mut(object, "subsets.ports", &mut |port| port.set_default("protocol", "TCP"));
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        for subset in FieldRef::new(&object["subsets"], "subsets").elements() {
            if ADDRESS_LISTS.iter().all(|list| subset[list].is_null()) {
                errors.required(subset, "must specify `addresses` or `notReadyAddresses`");
            }
            for list in ADDRESS_LISTS {
                for address in subset.field(list).elements() {
                    errors.check_string(address.field("ip"), check_ip);
                    errors.check_if_set(address.field("hostname"), names::dns_label);
                    errors.check_if_set(address.field("nodeName"), names::dns_subdomain);
                    errors.check_string(address.field("ip"), check_endpoint_ip);
                }
            }
            for entry in subset.field("ports").elements() {
                if entry["name"].is_null() && subset["ports"].items().len() > 1 {
                    errors.required(entry.field("name"), "");
                }
                errors.check_if_set(entry.field("name"), names::dns_label);
                validate_port(entry.field("port"), errors);
                errors.one_of_if_set(entry.field("protocol"), PROTOCOLS);
                errors.check_if_set(entry.field("appProtocol"), names::qualified_name);
            }
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        // The controller copies its addresses from pods, whose writers were warned already.
        if object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
            return;
        }
        for subset in FieldRef::new(&object["subsets"], "subsets").elements() {
            for list in ADDRESS_LISTS {
                for entry in subset.field(list).elements() {
                    warn_of_ip(entry.field("ip"), entry["ip"].text(), warnings);
                }
            }
        }
    }

    fn deprecation_warning(&self) -> Option<&str> {
        Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice")
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn key_prefix(&self) -> Option<&str> {
        Some("services/endpoints")
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::name(),
            Column::new("Endpoints", "The ready addresses, with each port.", endpoints_cell),
            Column::age(),
        ]
    }
}

/// The `Endpoints` cell: every ready address with every port of its subset, or by itself if the subset has no ports.
fn endpoints_cell(object: &Value) -> String {
    let subsets = object["subsets"].items();
    if subsets.is_empty() {
        return "<none>".to_owned();
    }
    let port_count = |subset: &Value| subset["ports"].items().len().max(1);
    let total = subsets.iter().map(|subset| port_count(subset) * subset["addresses"].items().len()).sum();
    // The product can be huge, so only the items that are shown are built.
    let items = subsets.iter().flat_map(|subset| {
        (0..port_count(subset)).flat_map(move |index| {
            let port = subset["ports"][index]["port"].as_i64();
            subset["addresses"]
                .items()
                .iter()
                .map(move |address| join_host_port(address["ip"].text(), port))
        })
    });
    first_few(items, total)
}

fn join_host_port(host: &str, port: Option<i64>) -> String {
    match port {
        None => host.to_owned(),
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
    }
}
