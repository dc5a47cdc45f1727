//! Tests of what objects count for, and of scopes.

use serde_json::json;

use super::*;

/// An object's usage as JSON. Also checks that `matches_resource_name` accepts each name in it.
fn used(group: &str, plural: &str, object: Value) -> Value {
    let usage = usage(group, plural, &object);
    for name in usage.keys() {
        assert!(matches_resource_name(group, plural, name), "{name}");
    }
    usage.into_iter().collect()
}

#[test]
fn any_resource_is_counted_and_a_few_also_by_their_bare_name() {
    assert_eq!(used("a.example.com", "secrets", json!({})), json!({"count/secrets.a.example.com": "1"}));
    assert_eq!(used("", "secrets", json!({})), json!({"count/secrets": "1", "secrets": "1"}));
    assert!(!matches_resource_name("", "endpoints", "endpoints"));
    assert!(!matches_resource_name("apps", "deployments", "count/deployments"));
    assert!(!matches_resource_name("", "pods", "requests.storage"));
    assert!(!matches_resource_name("", "pods", "limits.example.com/gpu"));
}

#[test]
fn a_pod_uses_its_resources_until_it_has_ended() {
    let requests = json!({"cpu": "500m", "example.com/gpu": "1", "hugepages-2Mi": "2Mi"});
    let container = json!({"resources": {"requests": requests, "limits": {"memory": "1Gi", "example.com/gpu": "1"}}});
    let mut pod = json!({"spec": {"containers": [container, container]}});
    let expected = json!({
        "count/pods": "1", "pods": "1", "cpu": "1", "requests.cpu": "1", "limits.memory": "2Gi",
        "requests.example.com/gpu": "2", "hugepages-2Mi": "4Mi", "requests.hugepages-2Mi": "4Mi",
    });
    assert_eq!(used("", "pods", pod.clone()), expected);
    pod["metadata"] = json!({"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30});
    assert_eq!(used("", "pods", pod), json!({"count/pods": "1"}));
    assert_eq!(used("", "pods", json!({"status": {"phase": "Failed"}})), json!({"count/pods": "1"}));
}

#[test]
fn services_and_claims_count_what_they_are_allocated() {
    let spec =
        json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{}, {"nodePort": 30000}]});
    let service = used("", "services", json!({"spec": spec}));
    assert_eq!([&service["services.nodeports"], &service["services.loadbalancers"]], ["1", "1"]);

    let spec = json!({"storageClassName": "gold", "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"spec": spec, "status": {"allocatedResources": {"storage": "2Gi"}}});
    assert_eq!(
        used("", "persistentvolumeclaims", claim)["gold.storageclass.storage.k8s.io/requests.storage"],
        "2Gi"
    );

    let choices = json!([{"deviceClassName": "gpu", "count": 2}, {"deviceClassName": "gpu", "count": 3}]);
    let requests =
        json!([{"exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}, {"firstAvailable": choices}]);
    let devices = used("resource.k8s.io", "resourceclaims", json!({"spec": {"devices": {"requests": requests}}}));
    assert_eq!(devices["gpu.deviceclass.resource.k8s.io/devices"], "35");
}

#[test]
fn every_scope_must_hold() {
    let class = json!({"scopeName": "PriorityClass", "operator": "NotIn", "values": ["high"]});
    let spec = json!({"scopes": ["Terminating", "BestEffort"], "scopeSelector": {"matchExpressions": [class]}});
    let pods = [
        json!({"activeDeadlineSeconds": 5}),
        json!({}),
        json!({"activeDeadlineSeconds": 5, "priorityClassName": "high"}),
        json!({"activeDeadlineSeconds": 5, "containers": [{"resources": {"requests": {"cpu": "1"}}}]}),
    ];
    assert_eq!(
        pods.map(|pod| matches_scopes(&spec, "", "pods", &json!({"spec": pod}))),
        [true, false, false, false]
    );
    assert!(!matches_scopes(&spec, "", "secrets", &json!({})));
    assert!(matches_scopes(&json!({}), "", "secrets", &json!({})));
}
