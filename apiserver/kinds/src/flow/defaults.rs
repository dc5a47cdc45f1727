//! The priority levels and flow schemas that every cluster starts with.

use serde_json::{Value, json};

/// These two names, of either kind, always exist and cannot be changed.
pub const MANDATORY: [&str; 2] = ["exempt", "catch-all"];

/// Each with its `spec`.
pub fn levels() -> Vec<(&'static str, Value)> {
    let limited = |shares: i32, lendable: i32, response: Value| {
        let limited =
            json!({"nominalConcurrencyShares": shares, "lendablePercent": lendable, "limitResponse": response});
        json!({"type": "Limited", "limited": limited})
    };
    let queued = |shares, lendable, queues: i32, hand: i32| {
        let queuing = json!({"queues": queues, "handSize": hand, "queueLengthLimit": 50});
        limited(shares, lendable, json!({"type": "Queue", "queuing": queuing}))
    };
    vec![
        ("exempt", json!({"type": "Exempt", "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0}})),
        ("catch-all", limited(5, 0, json!({"type": "Reject"}))),
        ("system", queued(30, 33, 64, 6)),
        ("node-high", queued(40, 25, 64, 6)),
        ("leader-election", queued(10, 0, 16, 4)),
        ("workload-high", queued(40, 50, 128, 6)),
        ("workload-low", queued(100, 90, 128, 6)),
        ("global-default", queued(20, 50, 128, 6)),
    ]
}

/// Each with its `spec`.
pub fn schemas() -> Vec<(&'static str, Value)> {
    let user = |name: &str| json!({"kind": "User", "user": {"name": name}});
    let group = |name: &str| json!({"kind": "Group", "group": {"name": name}});
    let accounts = || json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}});
    let everyone = || vec![group("system:unauthenticated"), group("system:authenticated")];
    let manager = || user("system:kube-controller-manager");
    let scheduler = || user("system:kube-scheduler");
    let all = || {
        json!({
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
            "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
        })
    };
    let leases = |verbs: &[&str]| json!({"verbs": verbs, "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]});
    let nodes = json!({
        "verbs": ["*"], "apiGroups": [""], "resources": ["nodes", "nodes/status"], "clusterScope": true, "namespaces": ["*"],
    });
    let probes =
        json!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]});
    let election = json!({"resourceRules": [leases(&["get", "create", "update"])]});
    let heartbeats = json!({"resourceRules": [nodes, leases(&["*"])]});
    let table = [
        ("exempt", 1, "exempt", "", vec![group("system:masters")], all()),
        ("probes", 2, "exempt", "", everyone(), probes),
        (
            "system-leader-election",
            100,
            "leader-election",
            "ByUser",
            vec![manager(), scheduler(), accounts()],
            election,
        ),
        ("system-node-high", 400, "node-high", "ByUser", vec![group("system:nodes")], heartbeats),
        ("system-nodes", 500, "system", "ByUser", vec![group("system:nodes")], all()),
        ("kube-controller-manager", 800, "workload-high", "ByNamespace", vec![manager()], all()),
        ("kube-scheduler", 800, "workload-high", "ByNamespace", vec![scheduler()], all()),
        ("kube-system-service-accounts", 900, "workload-high", "ByNamespace", vec![accounts()], all()),
        ("service-accounts", 9000, "workload-low", "ByUser", vec![group("system:serviceaccounts")], all()),
        ("global-default", 9900, "global-default", "ByUser", everyone(), all()),
        ("catch-all", 10000, "catch-all", "ByUser", everyone(), all()),
    ];
    let schema = |(name, precedence, level, by, subjects, mut rule): (_, i32, &str, &str, Vec<Value>, Value)| {
        rule["subjects"] = subjects.into();
        let mut spec =
            json!({"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": level}, "rules": [rule]});
        if !by.is_empty() {
            spec["distinguisherMethod"] = json!({"type": by});
        }
        (name, spec)
    };
    table.map(schema).into()
}
