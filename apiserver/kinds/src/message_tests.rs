//! Validation errors word for word as kube-apiserver 1.34 gives them: one for each form that a message can take.

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::testing::write;

const SUBDOMAIN: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or \
                         '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used \
                         for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";

/// What the message says after `is invalid: `.
fn refusal(resource: &str, object: Value, old: Option<&Value>) -> String {
    let message = write(resource, "", object, old).expect_err("the object is invalid").message;
    message.split_once(" is invalid: ").unwrap().1.to_owned()
}

/// The refusal of an update that puts `value` at a JSON pointer.
fn refused_change(resource: &str, object: Value, pointer: &str, value: Value) -> String {
    let old = write(resource, "", object, None).unwrap();
    let mut changed = old.clone();
    *changed.pointer_mut(pointer).unwrap() = value;
    refusal(resource, changed, Some(&old))
}

fn pod(mut container: Value) -> Value {
    container.set_default("name", "c");
    container.set_default("image", "i");
    json!({"spec": {"containers": [container]}})
}

fn cron_job(schedule: &str) -> Value {
    let mut template = pod(json!({}));
    template["spec"].set("restartPolicy", "Never");
    json!({"spec": {"schedule": schedule, "jobTemplate": {"spec": {"template": template}}}})
}

#[test]
fn names_are_refused_with_their_rule() {
    let named = |resource, name: &str| refusal(resource, json!({"metadata": {"name": name}}), None);
    assert_eq!(named("v1/configmaps", "A"), format!("metadata.name: Invalid value: \"A\": {SUBDOMAIN}"));
    assert_eq!(named("v1/namespaces", "a.b"), r#"metadata.name: Invalid value: "a.b": must not contain dots"#);
    let key = refusal("v1/configmaps", json!({"data": {"..": ""}}), None);
    assert_eq!(key, r#"data[..]: Invalid value: "..": must not be '..'"#);
}

#[test]
fn several_errors_come_in_order_within_brackets() {
    let container = json!({"imagePullPolicy": "x", "ports": [{"name": "-1", "containerPort": 70_000}]});
    let errors = [
        r#"ports[0].name: Invalid value: "-1": must contain at least one letter (a-z)"#,
        r#"ports[0].name: Invalid value: "-1": must not begin or end with a hyphen"#,
        "ports[0].containerPort: Invalid value: 70000: must be between 1 and 65535, inclusive",
        r#"imagePullPolicy: Unsupported value: "x": supported values: "Always", "IfNotPresent", "Never""#,
    ];
    let lines = errors.map(|error| format!("spec.containers[0].{error}"));
    assert_eq!(refusal("v1/pods", pod(container), None), format!("[{}]", lines.join(", ")));
}

#[test]
fn a_repeated_error_is_named_once() {
    assert_eq!(
        refusal("v1/pods", pod(json!({"envFrom": [{}, {}]})), None),
        r#"spec.containers[0].envFrom: Invalid value: "": must specify one of: `configMapRef` or `secretRef`"#
    );
}

#[test]
fn a_struct_is_shown_as_its_internal_type() {
    let service = json!({"spec": {"ports": [{"name": "a", "port": 1}, {"name": "b", "port": 1}]}});
    let port = r#"{"Name":"","Protocol":"TCP","AppProtocol":null,"Port":1,"TargetPort":0,"NodePort":0}"#;
    assert_eq!(refusal("v1/services", service, None), format!("spec.ports[1]: Duplicate value: {port}"));
}

#[test]
fn a_schedule_is_refused_for_its_first_error() {
    for (schedule, detail) in [
        ("* *", "expected exactly 5 fields, found 2: [* *]"),
        ("61 * * * *", "end of range (61) above maximum (59): 61"),
        ("x * * * *", r#"failed to parse int from x: strconv.Atoi: parsing "x": invalid syntax"#),
        ("@often", "unrecognized descriptor: @often"),
    ] {
        let expected = format!("spec.schedule: Invalid value: {schedule:?}: {detail}");
        assert_eq!(refusal("batch/v1/cronjobs", cron_job(schedule), None), expected);
    }
}

#[test]
fn a_refused_update_shows_the_change() {
    let binding = json!({"roleRef": {"kind": "Role", "name": "a"}});
    assert_eq!(
        refused_change("rbac.authorization.k8s.io/v1/rolebindings", binding, "/roleRef/name", json!("b")),
        "roleRef: Invalid value: {\"APIGroup\":\"rbac.authorization.k8s.io\",\"Kind\":\"Role\",\"Name\":\"b\"}: \
         cannot change roleRef"
    );
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}});
    let message = refused_change("v1/persistentvolumeclaims", claim, "/spec/accessModes/0", json!("ReadWriteMany"));
    let diff = [
        "@@ -1,6 +1,6 @@",
        " {",
        "  \"AccessModes\": [",
        "-  \"ReadWriteOnce\"",
        "+  \"ReadWriteMany\"",
        "  ],",
        "  \"Selector\": null,",
        "  \"Resources\": {",
    ];
    assert_eq!(message.lines().skip(1).collect::<Vec<_>>(), diff);
    let message = refused_change("v1/pods", pod(json!({"tty": true})), "/spec/containers/0/tty", json!(false));
    assert!(message.contains("\n-   \"TTY\": true\n+   \"TTY\": false\n"), "{message}");
}

#[test]
fn a_stored_prefix_does_not_block_an_update() {
    let leases = "coordination.k8s.io/v1/leases";
    let lease = json!({"metadata": {"generateName": "A"}});
    assert_eq!(
        refusal(leases, lease.clone(), None),
        format!("metadata.generateName: Invalid value: \"A\": {SUBDOMAIN}")
    );
    assert!(write(leases, "", lease.clone(), Some(&lease)).is_ok());
}

#[test]
fn a_cluster_scoped_rule_may_have_an_empty_list_of_namespaces() {
    let schemas = "flowcontrol.apiserver.k8s.io/v1/flowschemas";
    let schema = |cluster_scope: bool| {
        let mut rule = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": []});
        rule.set("clusterScope", cluster_scope);
        let rules = json!([{"subjects": [{"kind": "User", "user": {"name": "a"}}], "resourceRules": [rule]}]);
        json!({"spec": {"priorityLevelConfiguration": {"name": "a"}, "rules": rules}})
    };
    assert!(write(schemas, "", schema(true), None).is_ok());
    assert_eq!(
        refusal(schemas, schema(false), None),
        "spec.rules[0].resourceRules[0].namespaces: Required value: resource rules that are not cluster scoped must \
         supply at least one namespace"
    );
}
