//! A Service's row in `kubectl get`.

use keelson_model::ValueExt;
use serde_json::Value;

use crate::columns::{Column, labels_text, or_placeholder};
use crate::fields::strings;
use crate::network::load_balancer;

pub fn all() -> Vec<Column> {
    vec![
        Column::name(),
        Column::text("Type", "How the Service is exposed.", "spec.type", ""),
        Column::text("Cluster-IP", "Its first address inside the cluster.", "spec.clusterIP", "<none>"),
        Column::new("External-IP", "Where it is reached from outside.", external_addresses),
        Column::new("Port(s)", "Each port, with its node port and protocol.", ports),
        Column::age(),
        Column::new("Selector", "The labels of its pods.", selector).wide(),
    ]
}

fn external_addresses(object: &Value) -> String {
    let spec = &object["spec"];
    let external_ips = strings(&spec["externalIPs"]);
    match spec["type"].text() {
        "ExternalName" => spec["externalName"].text().to_owned(),
        "LoadBalancer" => {
            let mut addresses = load_balancer::addresses(object);
            addresses.extend(external_ips);
            or_placeholder(addresses.join(","), "<pending>")
        }
        _ => or_placeholder(external_ips.collect::<Vec<_>>().join(","), "<none>"),
    }
}

fn ports(object: &Value) -> String {
    let show = |port: &Value| match port["nodePort"].number() {
        ..=0 => format!("{}/{}", port["port"], port["protocol"].text()),
        node_port => format!("{}:{node_port}/{}", port["port"], port["protocol"].text()),
    };
    or_placeholder(object["spec"]["ports"].items().iter().map(show).collect::<Vec<_>>().join(","), "<none>")
}

fn selector(object: &Value) -> String {
    or_placeholder(labels_text(&object["spec"]["selector"]), "<none>")
}
