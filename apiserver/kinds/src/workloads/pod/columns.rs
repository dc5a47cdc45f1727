//! A pod's row in `kubectl get`, which summarizes the states of its containers.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::{Value, json};

use super::has_ended;
use crate::columns::{Column, time_since};
use crate::workloads::spec::is_sidecar;

pub fn all() -> Vec<Column> {
    vec![
        Column::name(),
        Column::new("Ready", "The containers that are ready, of those that should run.", |pod| {
            let total = pod["spec"]["containers"].items().len() + sidecars(pod).count();
            format!("{}/{total}", Summary::of(pod).ready)
        }),
        Column::new("Status", "The state of its containers, in a word.", |pod| Summary::of(pod).status_text),
        Column::new("Restarts", "How often its containers have restarted, and when last.", |pod| {
            match Summary::of(pod).restarts {
                Restarts { count, last: Some(last) } if count != 0 => format!("{count} ({} ago)", time_since(last)),
                Restarts { count, .. } => count.to_string(),
            }
        }),
        Column::age(),
        Column::text("IP", "Its first address.", "status.podIP", "<none>").wide(),
        Column::text("Node", "The node that it is bound to.", "spec.nodeName", "<none>").wide(),
        Column::text("Nominated Node", "The node being cleared for it.", "status.nominatedNodeName", "<none>").wide(),
        Column::new("Readiness Gates", "The gates that are open, of all.", |pod| {
            let gates = pod["spec"]["readinessGates"].items();
            let open = gates.iter().filter(|gate| is_condition_true(pod, gate["conditionType"].text())).count();
            if gates.is_empty() {
                "<none>".to_owned()
            } else {
                format!("{open}/{}", gates.len())
            }
        })
        .wide(),
    ]
}

/// A pod that has ended gets the row condition `Completed`.
pub fn row_conditions(pod: &Value) -> Value {
    let message = match pod["status"]["phase"].text() {
        "Succeeded" => "The pod has completed successfully.",
        "Failed" => "The pod failed.",
        _ => return Value::Null,
    };
    json!([{"type": "Completed", "status": "True", "reason": pod["status"]["phase"], "message": message}])
}

fn condition<'a>(pod: &'a Value, condition_type: &str) -> Option<&'a Value> {
    pod["status"]["conditions"].items().iter().find(|condition| condition["type"] == condition_type)
}

fn is_condition_true(pod: &Value, condition_type: &str) -> bool {
    condition(pod, condition_type).is_some_and(|condition| condition["status"] == "True")
}

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["initContainers"].items().iter().filter(|container| is_sidecar(container))
}

/// The restarts of several containers together.
#[derive(Clone, Copy, Default)]
struct Restarts<'a> {
    count: i64,
    /// When the latest restart happened.
    last: Option<&'a Value>,
}

impl<'a> Restarts<'a> {
    fn add(&mut self, container: &'a Value) {
        self.count += container["restartCount"].number();
        let ended = container["lastState"]["terminated"].get("finishedAt").filter(|time| !time.is_null());
        if let Some(ended) = ended
            && self.last.is_none_or(|last| ended.text() >= last.text())
        {
            self.last = Some(ended);
        }
    }
}

/// The cells that are computed from the statuses of all of a pod's containers.
struct Summary<'a> {
    /// The `Status` cell, such as `Running`, `Init:0/1` or `CrashLoopBackOff`.
    status_text: String,
    /// How many regular containers and sidecars are ready.
    ready: usize,
    restarts: Restarts<'a>,
}

/// What a pod's init containers contribute, beyond what they add to the [`Summary`].
struct InitProgress<'a> {
    /// Whether an init container is still holding up the pod.
    is_initializing: bool,
    /// Once the pod is initialized, only these restarts of init containers still count.
    sidecar_restarts: Restarts<'a>,
}

impl<'a> Summary<'a> {
    fn of(pod: &'a Value) -> Self {
        let status = &pod["status"];
        let is_gated = condition(pod, "PodScheduled").is_some_and(|condition| condition["reason"] == "SchedulingGated");
        let status_text = if is_gated {
            "SchedulingGated"
        } else {
            status["reason"].as_str().unwrap_or(status["phase"].text())
        };
        let mut summary = Self { status_text: status_text.to_owned(), ready: 0, restarts: Restarts::default() };
        let init = summary.read_init_containers(pod);
        if !init.is_initializing || is_condition_true(pod, "Initialized") {
            summary.restarts = init.sidecar_restarts;
            summary.read_containers(pod);
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            if status["reason"] == "NodeLost" {
                summary.status_text = "Unknown".to_owned();
            } else if !has_ended(pod) {
                summary.status_text = "Terminating".to_owned();
            }
        }
        summary
    }

    /// Reads the init containers up to the first that holds up the pod, which then gives the status.
    fn read_init_containers(&mut self, pod: &'a Value) -> InitProgress<'a> {
        let mut sidecar_restarts = Restarts::default();
        let sidecar_names: HashSet<_> = sidecars(pod).map(|sidecar| &sidecar["name"]).collect();
        for (index, container) in pod["status"]["initContainerStatuses"].items().iter().enumerate() {
            let terminated = &container["state"]["terminated"];
            let runs_as_sidecar = sidecar_names.contains(&container["name"]);
            self.restarts.add(container);
            if runs_as_sidecar {
                sidecar_restarts.add(container);
            }
            if !terminated.is_null() && terminated["exitCode"].number() == 0 {
                continue;
            }
            if runs_as_sidecar && container["started"] == true {
                self.ready += usize::from(container["ready"] == true);
                continue;
            }
            self.status_text = match container["state"]["waiting"]["reason"].text() {
                _ if !terminated.is_null() => format!("Init:{}", termination_reason(terminated)),
                "" | "PodInitializing" => format!("Init:{index}/{}", pod["spec"]["initContainers"].items().len()),
                reason => format!("Init:{reason}"),
            };
            return InitProgress { is_initializing: true, sidecar_restarts };
        }
        InitProgress { is_initializing: false, sidecar_restarts }
    }

    /// The first container that is waiting or has terminated gives the status, so the list is read backwards.
    fn read_containers(&mut self, pod: &'a Value) {
        let mut any_running = false;
        for container in pod["status"]["containerStatuses"].items().iter().rev() {
            let state = &container["state"];
            let terminated = &state["terminated"];
            self.restarts.add(container);
            if let Some(reason) = state["waiting"]["reason"].as_str() {
                reason.clone_into(&mut self.status_text);
            } else if !terminated.is_null() {
                self.status_text = termination_reason(terminated);
            } else if container["ready"] == true && !state["running"].is_null() {
                any_running = true;
                self.ready += 1;
            }
        }
        if self.status_text == "Completed" && any_running {
            self.status_text = if is_condition_true(pod, "Ready") { "Running" } else { "NotReady" }.to_owned();
        }
    }
}

fn termination_reason(terminated: &Value) -> String {
    match (terminated["reason"].text(), terminated["signal"].number()) {
        ("", 0) => format!("ExitCode:{}", terminated["exitCode"].number()),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.to_owned(),
    }
}
