//! Tests of Services and the other network kinds that go through whole strategies.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::service::init_ip_families;
use crate::testing::{invalid_fields, kind, write};

const SERVICES: &str = "v1/services";

/// The cells of an object's row, without its name.
fn row(resource: &str, object: &Value) -> Vec<Value> {
    kind(resource).columns().iter().skip(1).map(|column| (column.cell)(object)).collect()
}

/// A stored LoadBalancer Service with everything allocated.
fn load_balancer() -> Value {
    let spec = json!({
        "type": "LoadBalancer", "clusterIP": "10.0.0.5", "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack",
        "externalTrafficPolicy": "Local", "healthCheckNodePort": 30001, "loadBalancerClass": "edge",
        "ports": [{"name": "a", "port": 80, "nodePort": 30002}, {"name": "b", "port": 81, "nodePort": 30003}],
    });
    write(SERVICES, "", json!({"spec": spec}), None).unwrap()
}

#[test]
fn an_update_keeps_what_was_allocated_unless_it_moves_it() {
    let ports =
        json!([{"name": "a", "port": 80}, {"name": "c", "port": 82, "nodePort": 30003}, {"name": "b", "port": 81}]);
    let spec = json!({
        "type": "LoadBalancer", "externalTrafficPolicy": "Local", "loadBalancerClass": "edge", "ipFamilies": ["IPv4"],
        "ports": ports,
    });
    let spec = &write(SERVICES, "", json!({"spec": spec}), Some(&load_balancer())).unwrap()["spec"];
    let node_ports: Vec<_> = spec["ports"].items().iter().map(|port| port["nodePort"].number()).collect();
    assert_eq!(node_ports, [30002, 30003, 0]);
    assert_eq!((&spec["clusterIPs"], spec["healthCheckNodePort"].number()), (&json!(["10.0.0.5"]), 30001));
}

#[test]
fn a_change_of_type_drops_only_what_the_client_left_alone() {
    let old = load_balancer();
    let mut object = load_balancer();
    object["spec"].set("type", "ExternalName");
    object["spec"].set("externalName", "example.com.");
    let spec = &write(SERVICES, "", object.clone(), Some(&old)).unwrap()["spec"];
    let fields: Vec<_> = spec.entries().map(|(name, _)| name).collect();
    assert_eq!(fields, ["externalName", "ports", "sessionAffinity", "type"]);
    object["spec"].set("loadBalancerClass", "other");
    assert_eq!(invalid_fields(SERVICES, object, Some(&old)), ["spec.loadBalancerClass"; 2]);
}

#[test]
fn families_follow_the_policy_and_the_cluster() {
    // Returns the resulting families, or the field path of the first error.
    let init_families = |mut spec: Value, old: Option<&Value>, served: &[&'static str]| {
        let mut errors = FieldErrors::default();
        init_ip_families(&mut spec, old, served, &mut errors);
        errors.items().first().map_or(spec["ipFamilies"].clone(), |error| error["field"].clone())
    };
    let single_stack = &["IPv4"][..];
    let dual_stack = &["IPv6", "IPv4"][..];
    let policy = |policy| json!({"ipFamilyPolicy": policy});
    assert_eq!(init_families(json!({}), None, dual_stack), json!(["IPv6"]));
    assert_eq!(init_families(policy("PreferDualStack"), None, single_stack), json!(single_stack));
    assert_eq!(init_families(policy("PreferDualStack"), None, dual_stack), json!(dual_stack));
    assert_eq!(init_families(policy("RequireDualStack"), None, single_stack), "spec.ipFamilyPolicy");
    assert_eq!(
        init_families(json!({"clusterIP": "None", "clusterIPs": ["None"]}), None, single_stack),
        json!(["IPv4", "IPv6"])
    );
    assert_eq!(
        init_families(json!({"clusterIP": "fd00::1", "clusterIPs": ["fd00::1"]}), None, single_stack),
        "spec.clusterIPs[0]"
    );
    let old = json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": dual_stack});
    assert_eq!(
        init_families(json!({"ipFamilyPolicy": "SingleStack", "ipFamilies": dual_stack}), Some(&old), dual_stack),
        json!(["IPv6"])
    );
    assert_eq!(init_families(json!({"ipFamilies": ["IPv6"]}), Some(&old), dual_stack), "spec.ipFamilyPolicy");
}

#[test]
fn an_exception_lies_strictly_inside_its_block() {
    let block = json!({"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16", "10.0.0.0/8", "11.0.0.0/16", "fd00::/64"]});
    let object = json!({"spec": {"egress": [{"to": [{"ipBlock": block}]}]}});
    let expected = [1, 2, 3].map(|index| format!("spec.egress[0].to[0].ipBlock.except[{index}]"));
    assert_eq!(invalid_fields("networking.k8s.io/v1/networkpolicies", object, None), expected);
}

#[test]
fn long_cells_are_cut_to_three_items() {
    let subset = json!({"addresses": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}], "ports": [{"port": 1}, {"port": 2}]});
    assert_eq!(
        row("v1/endpoints", &json!({"subsets": [subset]}))[0],
        "10.0.0.1:1,[fd00::1]:1,10.0.0.1:2 + 1 more..."
    );
    assert_eq!(
        row(SERVICES, &load_balancer())[..4],
        ["LoadBalancer", "10.0.0.5", "<pending>", "80:30002/TCP,81:30003/TCP"]
    );
}

#[test]
fn a_headless_service_from_before_families_gets_the_clusters() {
    let read = |spec: Value| {
        let mut object = json!({"spec": spec});
        crate::testing::kind(SERVICES).strategy.set_defaults_on_read(&mut object);
        json!([object["spec"]["ipFamilyPolicy"], object["spec"]["ipFamilies"]])
    };
    super::service::set_primary_range("fd00::/112".parse().unwrap());
    assert_eq!(read(json!({"clusterIP": "None", "selector": {"a": "b"}})), json!(["SingleStack", ["IPv6"]]));
    assert_eq!(read(json!({"clusterIP": "None"})), json!(["RequireDualStack", ["IPv6", "IPv4"]]));
    assert_eq!(read(json!({"clusterIP": "10.0.0.1"})), json!(["SingleStack", ["IPv4"]]));
}
