//! Endpoints: the older list of a Service's backends.

use keelson_model::status::Causes;
use keelson_model::{Fields, names};
use serde_json::Value;

use super::{PROTOCOLS, endpoint_ip, first_few, ip, ip_warning, list_mut, port};
use crate::columns::Column;
use crate::common::Place;
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

const ADDRESS_LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];

pub struct Endpoints;

impl Strategy for Endpoints {
    fn fill_defaults(&self, object: &mut Value) {
        let ports = list_mut(object, "subsets").iter_mut().flat_map(|subset| list_mut(subset, "ports"));
        ports.for_each(|port| port.or_set("protocol", "TCP"));
    }

    fn validate(&self, object: &Value, _: Change, causes: &mut Causes) {
        metadata::validate_core_finalizers(object, causes);
        for subset in Place::new(&object["subsets"], "subsets").each() {
            if ADDRESS_LISTS.iter().all(|list| subset[list].is_null()) {
                causes.required(subset, "must specify `addresses` or `notReadyAddresses`");
            }
            for list in ADDRESS_LISTS {
                for address in subset.field(list).each() {
                    causes.check(address.field("ip"), address["ip"].text(), ip);
                    causes.spelled_if_set(address.field("hostname"), names::dns_label);
                    causes.spelled_if_set(address.field("nodeName"), names::dns_subdomain);
                    causes.spelled(address.field("ip"), endpoint_ip);
                }
            }
            for entry in subset.field("ports").each() {
                if entry["name"].is_null() && subset["ports"].items().len() > 1 {
                    causes.required(entry.field("name"), "");
                }
                causes.spelled_if_set(entry.field("name"), names::dns_label);
                port(entry.field("port"), causes);
                causes.choice_if_set(entry.field("protocol"), PROTOCOLS);
                causes.spelled_if_set(entry.field("appProtocol"), names::qualified_name);
            }
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        // The controller copies addresses from pods, whose writers were warned already.
        if object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
            return;
        }
        for subset in Place::new(&object["subsets"], "subsets").each() {
            for list in ADDRESS_LISTS {
                subset
                    .field(list)
                    .each()
                    .for_each(|entry| ip_warning(entry.field("ip"), entry["ip"].text(), warnings));
            }
        }
    }

    fn deprecation(&self) -> Option<&str> {
        Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice")
    }

    fn creates_on_update(&self) -> bool {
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
