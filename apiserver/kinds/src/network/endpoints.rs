//! Endpoints: the older list of a Service's backends.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use super::{PROTOCOLS, endpoint_ip, first_few, ip, ip_warning, list_mut, port};
use crate::columns::Column;
use crate::common::FieldRef;
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

const ADDRESS_LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];

pub struct Endpoints;

impl Strategy for Endpoints {
    fn set_defaults(&self, object: &mut Value) {
        let ports = list_mut(object, "subsets").iter_mut().flat_map(|subset| list_mut(subset, "ports"));
        ports.for_each(|port| port.set_default("protocol", "TCP"));
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        for subset in FieldRef::new(&object["subsets"], "subsets").elements() {
            if ADDRESS_LISTS.iter().all(|list| subset[list].is_null()) {
                errors.required(subset, "must specify `addresses` or `notReadyAddresses`");
            }
            for list in ADDRESS_LISTS {
                for address in subset.field(list).elements() {
                    errors.check(address.field("ip"), address["ip"].text(), ip);
                    errors.spelled_if_set(address.field("hostname"), names::dns_label);
                    errors.spelled_if_set(address.field("nodeName"), names::dns_subdomain);
                    errors.spelled(address.field("ip"), endpoint_ip);
                }
            }
            for entry in subset.field("ports").elements() {
                if entry["name"].is_null() && subset["ports"].items().len() > 1 {
                    errors.required(entry.field("name"), "");
                }
                errors.spelled_if_set(entry.field("name"), names::dns_label);
                port(entry.field("port"), errors);
                errors.choice_if_set(entry.field("protocol"), PROTOCOLS);
                errors.spelled_if_set(entry.field("appProtocol"), names::qualified_name);
            }
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        // The controller copies addresses from pods, whose writers were warned already.
        if object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
            return;
        }
        for subset in FieldRef::new(&object["subsets"], "subsets").elements() {
            for list in ADDRESS_LISTS {
                subset
                    .field(list)
                    .elements()
                    .for_each(|entry| ip_warning(entry.field("ip"), entry["ip"].text(), warnings));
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
        vec![Column::name(), Column::new("Endpoints", "The ready addresses, with each port.", ready), Column::age()]
    }
}

fn ready(object: &Value) -> String {
    let subsets = object["subsets"].items();
    if subsets.is_empty() {
        return "<none>".to_owned();
    }
    let ports = |subset: &Value| subset["ports"].items().len().max(1);
    let cells = subsets.iter().flat_map(|subset| {
        (0..ports(subset)).flat_map(move |index| {
            subset["addresses"].items().iter().map(move |address| {
                match (address["ip"].text(), subset["ports"][index]["port"].as_i64()) {
                    (ip, None) => ip.to_owned(),
                    (ip, Some(port)) if ip.contains(':') => format!("[{ip}]:{port}"),
                    (ip, Some(port)) => format!("{ip}:{port}"),
                }
            })
        })
    });
    first_few(cells, subsets.iter().map(|subset| ports(subset) * subset["addresses"].items().len()).sum())
}
