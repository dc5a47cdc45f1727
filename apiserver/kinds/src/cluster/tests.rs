//! Tests of nodes, storage, devices and the other cluster kinds that go through whole strategies.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use crate::testing::{NO_FIELDS, invalid_fields, kind, with, write};

const CLAIMS: &str = "v1/persistentvolumeclaims";

/// The cells of an object's row, without its age.
fn row(resource: &str, object: &Value) -> Value {
    kind(resource)
        .columns()
        .iter()
        .filter(|column| column.name != "Age")
        .map(|column| (column.cell)(object))
        .collect()
}

#[test]
fn no_step_panics_on_an_empty_object() {
    let is_cluster_kind = |kind: &crate::Kind| super::strategy(&kind.names.api_version, &kind.names.plural).is_some();
    for kind in crate::stored().filter(is_cluster_kind) {
        let resource = format!("{}/{}", kind.names.api_version, kind.names.plural);
        let old = json!({"metadata": {"name": "a"}});
        for (subresource, old) in [("", None), ("", Some(&old)), ("status", Some(&old))] {
            if let Ok(object) = write(&resource, subresource, json!({}), old) {
                assert!(!object.to_string().contains("null"), "{resource}: {object}");
            }
        }
        assert!(!row(&resource, &old).items().is_empty());
    }
}

#[test]
fn a_nodes_pod_range_is_set_once() {
    let node = write("v1/nodes", "", json!({"status": {"capacity": {"cpu": "0.0001"}}}), None).unwrap();
    assert_eq!(node["status"]["allocatable"], json!({"cpu": "1m"}));
    let node = write("v1/nodes", "", with(&node, "/spec", json!({"podCIDR": "10.0.0.0/24"})), Some(&node)).unwrap();
    assert_eq!(node["spec"]["podCIDRs"], json!(["10.0.0.0/24"]));
    assert_eq!(
        invalid_fields("v1/nodes", with(&node, "/spec/podCIDR", "10.1.0.0/24"), Some(&node)),
        ["spec.podCIDRs"]
    );
}

#[test]
fn only_a_bound_claim_is_resized_and_never_below_its_volume() {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "4Gi"}}});
    let pending = write(CLAIMS, "", json!({"spec": spec}), None).unwrap();
    let bound = with(&pending, "/status", json!({"phase": "Bound", "capacity": {"storage": "2Gi"}}));
    let resize = |old, size| invalid_fields(CLAIMS, with(old, "/spec/resources/requests/storage", size), Some(old));
    assert_eq!(resize(&pending, "5Gi"), ["spec"]);
    assert_eq!([resize(&pending, "4096Mi"), resize(&bound, "5Gi"), resize(&bound, "3Gi")], [NO_FIELDS; 3]);
    assert_eq!(resize(&bound, "2Gi"), ["spec.resources.requests.storage"]);
}

#[test]
fn what_was_stored_under_looser_rules_can_still_be_updated() {
    let old =
        json!({"metadata": {"name": "a"}, "storageClassName": "a", "nodeTopology": {"matchLabels": {"k": "a b"}}});
    let resource = "storage.k8s.io/v1/csistoragecapacities";
    assert_eq!(invalid_fields(resource, old.clone(), None), ["nodeTopology.matchLabels"]);
    assert_eq!(invalid_fields(resource, with(&old, "/capacity", "1"), Some(&old)), NO_FIELDS);
}

#[test]
fn a_containers_defaults_follow_from_its_bounds() {
    let limit = json!({"type": "Container", "max": {"cpu": "2"}, "min": {"cpu": "1", "memory": "1Mi"}});
    let range = write("v1/limitranges", "", json!({"spec": {"limits": [limit]}}), None).unwrap();
    assert_eq!(range["spec"]["limits"][0]["defaultRequest"], json!({"cpu": "2", "memory": "1Mi"}));
    let low = with(&range, "/spec/limits/0/default/cpu", "1500m");
    assert_eq!(invalid_fields("v1/limitranges", low, None), ["spec.limits[0].defaultRequest[cpu]"]);
}

#[test]
fn an_autoscaler_survives_a_trip_through_v1() {
    let pods = json!({"metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": "1k"}});
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3,
        "metrics": [{"type": "Pods", "pods": pods}, {"type": "Resource", "resource": cpu}], "behavior": {},
    });
    let newer = write("autoscaling/v2/horizontalpodautoscalers", "", json!({"spec": spec}), None).unwrap();
    let strategy = kind("autoscaling/v1/horizontalpodautoscalers").strategy;
    let older = strategy.convert_from(newer.clone(), "autoscaling/v2");
    assert_eq!(older["spec"]["targetCPUUtilizationPercentage"], 50);
    assert_eq!(
        older["metadata"]["annotations"]["autoscaling.alpha.kubernetes.io/metrics"],
        r#"[{"type":"Pods","pods":{"metricName":"m","targetAverageValue":"1k"}}]"#
    );
    let cells = json!(["a", "Deployment/web", "<unknown>/1k, cpu: <unknown>/50%", "1", 3, 0]);
    assert_eq!(row("autoscaling/v1/horizontalpodautoscalers", &older), cells);
    assert_eq!(strategy.convert_to(older, "autoscaling/v2"), newer);
}

#[test]
fn an_autoscalers_unreadable_annotation_is_ignored() {
    let strategy = kind("autoscaling/v1/horizontalpodautoscalers").strategy;
    for text in ["{", "7", "[7]", "[[]]", "{}", r#"[{"pods":7}]"#, r#"[{"pods":{"targetAverageValue":"x"}}]"#] {
        let older = json!({"metadata": {"annotations": {"autoscaling.alpha.kubernetes.io/metrics": text}}, "spec": {}});
        let newer = strategy.convert_to(older, "autoscaling/v2");
        assert_eq!(newer["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 80, "{text}");
    }
}

#[test]
fn only_approval_decides_on_a_signing_request() {
    let resource = "certificates.k8s.io/v1/certificatesigningrequests";
    let pending = json!({"metadata": {"name": "a"}, "spec": {"username": "alice"}, "status": {}});
    let mut approving = with(&pending, "/status/conditions", json!([{"type": "Approved", "status": "True"}]));
    approving["spec"].set("username", "root");
    assert_eq!(write(resource, "", approving.clone(), Some(&pending)).unwrap(), pending);
    assert!(
        write(resource, "status", approving.clone(), Some(&pending))
            .unwrap_err()
            .message
            .contains("may not add")
    );
    let approved = write(resource, "approval", approving, Some(&pending)).unwrap();
    assert_eq!(row(resource, &approved), json!(["a", "<none>", "alice", "<none>", "Approved"]));
    assert!(
        write(resource, "approval", pending, Some(&approved))
            .unwrap_err()
            .message
            .contains("may not remove")
    );
}

#[test]
fn a_device_selector_must_be_a_cheap_condition() {
    let refusal = |expression: &str| {
        let class = json!({"spec": {"selectors": [{"cel": {"expression": expression}}]}});
        write("resource.k8s.io/v1/deviceclasses", "", class, None).err().map(|status| status.message)
    };
    assert_eq!(refusal("device.capacity['a.b'].memory.isGreaterThan(quantity('1Gi'))"), None);
    assert!(refusal("device.colour == 'red'").unwrap().contains("compilation failed"));
    assert!(refusal("device.driver").unwrap().contains("must evaluate to bool"));
    let nested = (0..4).fold("true".to_owned(), |inner, depth| format!("device.attributes.all(a{depth}, {inner})"));
    assert!(refusal(&nested).unwrap().contains("too complex"));
}

#[test]
fn admin_access_needs_the_namespaces_label() {
    let claim = json!({"spec": {"devices": {"requests": [{"exactly": {"adminAccess": true}}]}}});
    for (label, refusals) in [("true", 0), ("false", 1)] {
        let namespace = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": label}}});
        let mut errors = FieldErrors::default();
        super::validate_admin_access(&claim, None, &namespace, &mut errors);
        assert_eq!(errors.len(), refusals);
    }
}
