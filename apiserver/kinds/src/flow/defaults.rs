//! The priority levels and flow schemas that every cluster starts with.

use serde_json::{Value, json};

/// The names of the priority levels, and of the flow schemas, that always exist and cannot be changed.
pub const MANDATORY: [&str; 2] = ["exempt", "catch-all"];

/// The name and `spec` of each default PriorityLevelConfiguration.
pub fn levels() -> Vec<(&'static str, Value)> {
    let queued = [
        QueuedLevel { name: "system", shares: 30, lendable_percent: 33, queues: 64, hand_size: 6 },
        QueuedLevel { name: "node-high", shares: 40, lendable_percent: 25, queues: 64, hand_size: 6 },
        QueuedLevel { name: "leader-election", shares: 10, lendable_percent: 0, queues: 16, hand_size: 4 },
        QueuedLevel { name: "workload-high", shares: 40, lendable_percent: 50, queues: 128, hand_size: 6 },
        QueuedLevel { name: "workload-low", shares: 100, lendable_percent: 90, queues: 128, hand_size: 6 },
        QueuedLevel { name: "global-default", shares: 20, lendable_percent: 50, queues: 128, hand_size: 6 },
    ];
    let mut levels = vec![
        ("exempt", json!({"type": "Exempt", "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0}})),
        ("catch-all", limited_spec(5, 0, json!({"type": "Reject"}))),
    ];
    levels.extend(queued.map(|level| (level.name, level.spec())));
    levels
}

/// A priority level whose excess requests wait in queues.
struct QueuedLevel {
    name: &'static str,
    shares: i32,
    lendable_percent: i32,
    queues: i32,
    hand_size: i32,
}

impl QueuedLevel {
    fn spec(&self) -> Value {
        let queuing = json!({"queues": self.queues, "handSize": self.hand_size, "queueLengthLimit": 50});
        limited_spec(self.shares, self.lendable_percent, json!({"type": "Queue", "queuing": queuing}))
    }
}

fn limited_spec(shares: i32, lendable_percent: i32, limit_response: Value) -> Value {
    json!({
        "type": "Limited",
        "limited": {
            "nominalConcurrencyShares": shares,
            "lendablePercent": lendable_percent,
            "limitResponse": limit_response,
        },
    })
}

/// The name and `spec` of each default FlowSchema, in order of precedence.
pub fn schemas() -> Vec<(&'static str, Value)> {
    const BY_USER: Option<&str> = Some("ByUser");
    const BY_NAMESPACE: Option<&str> = Some("ByNamespace");
    let everyone = || vec![group("system:unauthenticated"), group("system:authenticated")];
    let controller_manager = || user("system:kube-controller-manager");
    let scheduler = || user("system:kube-scheduler");
    let schemas = [
        Schema {
            name: "exempt",
            precedence: 1,
            level: "exempt",
            distinguisher: None,
            subjects: vec![group("system:masters")],
            rule: all_requests(),
        },
        Schema {
            name: "probes",
            precedence: 2,
            level: "exempt",
            distinguisher: None,
            subjects: everyone(),
            rule: health_probes(),
        },
        Schema {
            name: "system-leader-election",
            precedence: 100,
            level: "leader-election",
            distinguisher: BY_USER,
            subjects: vec![controller_manager(), scheduler(), kube_system_accounts()],
            rule: json!({"resourceRules": [leases(&["get", "create", "update"])]}),
        },
        Schema {
            name: "system-node-high",
            precedence: 400,
            level: "node-high",
            distinguisher: BY_USER,
            subjects: vec![group("system:nodes")],
            rule: node_heartbeats(),
        },
        Schema {
            name: "system-nodes",
            precedence: 500,
            level: "system",
            distinguisher: BY_USER,
            subjects: vec![group("system:nodes")],
            rule: all_requests(),
        },
        Schema {
            name: "kube-controller-manager",
            precedence: 800,
            level: "workload-high",
            distinguisher: BY_NAMESPACE,
            subjects: vec![controller_manager()],
            rule: all_requests(),
        },
        Schema {
            name: "kube-scheduler",
            precedence: 800,
            level: "workload-high",
            distinguisher: BY_NAMESPACE,
            subjects: vec![scheduler()],
            rule: all_requests(),
        },
        Schema {
            name: "kube-system-service-accounts",
            precedence: 900,
            level: "workload-high",
            distinguisher: BY_NAMESPACE,
            subjects: vec![kube_system_accounts()],
            rule: all_requests(),
        },
        Schema {
            name: "service-accounts",
            precedence: 9000,
            level: "workload-low",
            distinguisher: BY_USER,
            subjects: vec![group("system:serviceaccounts")],
            rule: all_requests(),
        },
        Schema {
            name: "global-default",
            precedence: 9900,
            level: "global-default",
            distinguisher: BY_USER,
            subjects: everyone(),
            rule: all_requests(),
        },
        Schema {
            name: "catch-all",
            precedence: 10000,
            level: "catch-all",
            distinguisher: BY_USER,
            subjects: everyone(),
            rule: all_requests(),
        },
    ];
    schemas.map(|schema| (schema.name, schema.into_spec())).into()
}

/// A flow schema with a single rule.
struct Schema {
    name: &'static str,
    precedence: i32,
    /// The name of the priority level that its requests go to.
    level: &'static str,
    /// What divides its requests into flows. With `None`, they are all one flow.
    distinguisher: Option<&'static str>,
    subjects: Vec<Value>,
    /// The rule without its subjects.
    rule: Value,
}

impl Schema {
    fn into_spec(mut self) -> Value {
        self.rule["subjects"] = self.subjects.into();
        let mut spec = json!({
            "matchingPrecedence": self.precedence,
            "priorityLevelConfiguration": {"name": self.level},
            "rules": [self.rule],
        });
        if let Some(method) = self.distinguisher {
            spec["distinguisherMethod"] = json!({"type": method});
        }
        spec
    }
}

fn user(name: &str) -> Value {
    json!({"kind": "User", "user": {"name": name}})
}

fn group(name: &str) -> Value {
    json!({"kind": "Group", "group": {"name": name}})
}

fn kube_system_accounts() -> Value {
    json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}})
}

fn all_requests() -> Value {
    json!({
        "resourceRules": [
            {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]},
        ],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    })
}

fn health_probes() -> Value {
    json!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]})
}

fn node_heartbeats() -> Value {
    let nodes = json!({
        "verbs": ["*"],
        "apiGroups": [""],
        "resources": ["nodes", "nodes/status"],
        "clusterScope": true,
        "namespaces": ["*"],
    });
    json!({"resourceRules": [nodes, leases(&["*"])]})
}

fn leases(verbs: &[&str]) -> Value {
    json!({"verbs": verbs, "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]})
}
