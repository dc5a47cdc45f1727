//! How `kubectl get services` shows them.

use keelson_model::ValueExt;
use serde_json::Value;

use crate::columns::Column;
use crate::network::{balancer, or_else, texts};

pub fn all() -> Vec<Column> {
    vec![
        Column::name(),
        Column::text("Type", "How the Service is exposed.", "spec.type", ""),
        Column::text("Cluster-IP", "Its first address inside the cluster.", "spec.clusterIP", "<none>"),
        Column::new("External-IP", "Where it is reached from outside.", outside),
        Column::new("Port(s)", "Each port, with its node port and protocol.", ports),
        Column::age(),
        Column::new("Selector", "The labels of its pods.", selector).wide(),
    ]
}

fn outside(object: &Value) -> String {
    let listed = texts(&object["spec"]["externalIPs"]);
    let (addresses, empty): (Vec<_>, _) = match object["spec"]["type"].text() {
        "ExternalName" => return object["spec"]["externalName"].text().to_owned(),
        "LoadBalancer" => (balancer::addresses(object).into_iter().chain(listed).collect(), "<pending>"),
        _ => (listed.collect(), "<none>"),
    };
    or_else(addresses.join(","), empty)
}

fn ports(object: &Value) -> String {
    let show = |port: &Value| match port["nodePort"].number() {
        ..=0 => format!("{}/{}", port["port"], port["protocol"].text()),
        node_port => format!("{}:{node_port}/{}", port["port"], port["protocol"].text()),
    };
    or_else(object["spec"]["ports"].items().iter().map(show).collect::<Vec<_>>().join(","), "<none>")
}

fn selector(object: &Value) -> String {
    let terms = object["spec"]["selector"].entries().map(|(key, value)| format!("{key}={}", value.text()));
    or_else(terms.collect::<Vec<_>>().join(","), "<none>")
}
