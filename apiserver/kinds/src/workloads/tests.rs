//! Tests of pods and workloads that go through whole strategies.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::{pod_limits, pod_requests, qos_class};
use crate::testing::{NO_FIELDS, invalid_fields, kind, with, write};

/// A pod with one container, and these further fields of the spec.
fn pod(mut spec: Value) -> Value {
    spec.set_default("containers", json!([{"name": "a", "image": "a:1"}]));
    json!({"metadata": {"labels": {"app": "a"}}, "spec": spec})
}

fn stored(resource: &str, object: Value) -> Value {
    write(resource, "", object, None).unwrap()
}

/// The message with which an update is refused.
fn refusal(resource: &str, subresource: &str, object: Value, old: &Value) -> String {
    write(resource, subresource, object, Some(old)).unwrap_err().message
}

#[test]
fn every_wrong_field_of_a_pod_is_named() {
    let broken = pod(json!({
        "containers": [{
            "name": "A", "ports": [{"containerPort": 70000}], "volumeMounts": [{"name": "v", "mountPath": "/v"}],
            "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}, "livenessProbe": {},
        }],
        "volumes": [{"name": "v", "nfs": {"server": "a", "path": "relative"}}],
        "dnsPolicy": "None",
    }));
    let of_container =
        ["name", "image", "ports[0].containerPort", "volumeMounts[0].name", "resources.requests", "livenessProbe"];
    let mut expected = vec!["spec.volumes[0].nfs.path".to_owned()];
    expected.extend(of_container.map(|field| format!("spec.containers[0].{field}")));
    expected.push("spec.dnsConfig".to_owned());
    assert_eq!(invalid_fields("v1/pods", broken, None), expected);
}

#[test]
fn the_fields_of_features_that_are_off_are_dropped_unless_stored() {
    let container = json!({"name": "a", "image": "a", "restartPolicy": "Never", "lifecycle": {"stopSignal": "SIGINT"}});
    let object = json!({"template": pod(json!({"containers": [container], "hostnameOverride": "a"}))});
    let spec = &stored("v1/podtemplates", object.clone())["template"]["spec"];
    let container = &spec["containers"][0];
    assert_eq!([&spec["hostnameOverride"], &container["restartPolicy"], &container["lifecycle"]], [&Value::Null; 3]);
    let spec = &write("v1/podtemplates", "", object.clone(), Some(&object)).unwrap()["template"]["spec"];
    assert_eq!([&spec["hostnameOverride"], &spec["containers"][0]["restartPolicy"]], ["a", "Never"]);
}

#[test]
fn a_stored_template_may_go_on_breaking_a_ratcheted_rule() {
    let spec = json!({"hostNetwork": true, "securityContext": {"sysctls": [{"name": "net.a", "value": "1"}]}});
    let object = json!({"template": pod(spec)});
    assert_eq!(
        invalid_fields("v1/podtemplates", object.clone(), None),
        ["template.spec.securityContext.sysctls[0].name"]
    );
    assert_eq!(invalid_fields("v1/podtemplates", object.clone(), Some(&object)), NO_FIELDS);
}

#[test]
fn an_init_container_counts_beside_the_sidecars_before_it() {
    let container = |name, cpu, policy: Option<&str>| {
        let resources = json!({"requests": {"cpu": cpu}, "limits": {"cpu": cpu}});
        json!({"name": name, "restartPolicy": policy, "resources": resources})
    };
    let object = pod(json!({
        "initContainers": [container("side", "1", Some("Always")), container("init", "4", None)],
        "containers": [container("a", "2", None)],
        "overhead": {"cpu": "100m", "memory": "1Mi"},
    }));
    assert_eq!(pod_requests(&object)["cpu"].to_string(), "5100m");
    assert_eq!(pod_limits(&object).into_keys().collect::<Vec<_>>(), ["cpu"]);
    assert_eq!(qos_class(&object["spec"]), "Burstable");
}

#[test]
fn a_gated_pod_may_narrow_its_nodes_and_no_other_may() {
    for (gates, narrowing) in [(json!([{"name": "a"}]), &NO_FIELDS[..]), (Value::Null, &["spec"])] {
        let old = stored("v1/pods", pod(json!({"schedulingGates": gates, "nodeSelector": {"a": "1"}})));
        assert_eq!(invalid_fields("v1/pods", with(&old, "/spec/nodeSelector/b", "1"), Some(&old)), narrowing);
        assert_eq!(invalid_fields("v1/pods", with(&old, "/spec/nodeSelector/a", "2"), Some(&old)).len(), 1);
    }
}

#[test]
fn a_resize_changes_only_resources_and_keeps_the_class() {
    let container = json!({"name": "a", "image": "a:1", "resources": {"requests": {"cpu": "1"}}});
    let old = stored("v1/pods", pod(json!({"containers": [container]})));
    let larger = with(&with(&old, "/spec/containers/0/resources/requests/cpu", "2"), "/spec/hostname", "b");
    let resized = write("v1/pods", "resize", larger, Some(&old)).unwrap();
    assert_eq!(resized["spec"], with(&old, "/spec/containers/0/resources/requests/cpu", "2")["spec"]);
    assert_eq!(resized["metadata"]["generation"], 2);
    let emptied = with(&old, "/spec/containers/0/resources", Value::Null);
    assert!(refusal("v1/pods", "resize", emptied, &old).contains("QOS Class may not change"));
}

#[test]
fn a_pods_row_sums_up_its_containers() {
    let pods = kind("v1/pods");
    let row = |status: Value| {
        let object = with(&pod(json!({"initContainers": [{"name": "i"}]})), "/status", status);
        pods.columns()[1..4]
            .iter()
            .map(|column| (column.cell)(&object).text().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(row(json!({"phase": "Pending", "initContainerStatuses": [{"name": "i"}]})), "0/1 Init:0/1 0");
    let looping = json!({"name": "a", "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    assert_eq!(row(json!({"phase": "Running", "containerStatuses": [looping]})), "0/1 CrashLoopBackOff 3");
    let running = json!({"name": "a", "ready": true, "state": {"running": {}}});
    assert_eq!(row(json!({"phase": "Running", "containerStatuses": [running]})), "1/1 Running 0");
}

#[test]
fn a_job_ends_in_order_and_stays_ended() {
    const JOBS: &str = "batch/v1/jobs";
    let job = json!({"metadata": {"uid": "u"}, "spec": {"template": pod(json!({"restartPolicy": "Never"}))}});
    let job = stored(JOBS, job);
    assert_eq!(job["spec"]["selector"], json!({"matchLabels": {"batch.kubernetes.io/controller-uid": "u"}}));
    let status = |kinds: &[&str]| {
        let conditions: Vec<_> = kinds.iter().map(|kind| json!({"type": kind, "status": "True"})).collect();
        with(&job, "/status", json!({"startTime": "2020-01-01T00:00:00Z", "conditions": conditions}))
    };
    assert!(refusal(JOBS, "status", status(&["Failed"]), &job).contains("without the FailureTarget"));
    let failed = write(JOBS, "status", status(&["FailureTarget", "Failed"]), Some(&job)).unwrap();
    assert!(
        refusal(JOBS, "status", status(&["FailureTarget"]), &failed).contains("cannot disable the terminal Failed")
    );
}

#[test]
fn a_daemon_set_counts_the_changes_of_its_template() {
    const SETS: &str = "apps/v1/daemonsets";
    let old = stored(SETS, json!({"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": pod(json!({}))}}));
    for (pointer, value, expected) in
        [("/spec/minReadySeconds", json!(1), "1"), ("/spec/template/spec/hostname", json!("b"), "2")]
    {
        let metadata = &write(SETS, "", with(&old, pointer, value), Some(&old)).unwrap()["metadata"];
        assert_eq!(metadata["annotations"]["deprecated.daemonset.template.generation"], expected);
        assert_eq!(metadata["generation"], 2);
    }
}
