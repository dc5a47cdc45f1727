//! A pod's row in `kubectl get`, which sums up the states of its containers.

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
        Column::new("Status", "The state of its containers, in a word.", |pod| Summary::of(pod).word),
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
            let open = gates.iter().filter(|gate| holds(pod, gate["conditionType"].text())).count();
            if gates.is_empty() {
                "<none>".to_owned()
            } else {
                format!("{open}/{}", gates.len())
            }
        })
        .wide(),
    ]
}

pub fn row_conditions(pod: &Value) -> Value {
    let message = match pod["status"]["phase"].text() {
        "Succeeded" => "The pod has completed successfully.",
        "Failed" => "The pod failed.",
        _ => return Value::Null,
    };
    json!([{"type": "Completed", "status": "True", "reason": pod["status"]["phase"], "message": message}])
}

fn condition<'a>(pod: &'a Value, kind: &str) -> Option<&'a Value> {
    pod["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
}

fn holds(pod: &Value, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition["status"] == "True")
}

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["initContainers"].items().iter().filter(|container| is_sidecar(container))
}

#[derive(Clone, Copy, Default)]
struct Restarts<'a> {
    count: i64,
    last: Option<&'a Value>,
}

impl<'a> Restarts<'a> {
    fn add(&mut self, container: &'a Value) {
        self.count += container["restartCount"].number();
        let ended = container["lastState"]["terminated"].get("finishedAt").filter(|time| !time.is_null());
        self.last = self.last.into_iter().chain(ended).max_by_key(|time| time.text());
    }
}

struct Summary<'a> {
    word: String,
    ready: usize,
    restarts: Restarts<'a>,
}

impl<'a> Summary<'a> {
    fn of(pod: &'a Value) -> Self {
        let status = &pod["status"];
        let gated = condition(pod, "PodScheduled").is_some_and(|condition| condition["reason"] == "SchedulingGated");
        let word = if gated {
            "SchedulingGated"
        } else {
            status["reason"].as_str().unwrap_or(status["phase"].text())
        };
        let mut summary = Self { word: word.to_owned(), ready: 0, restarts: Restarts::default() };
        let (initialising, of_sidecars) = summary.read_init_containers(pod);
        if !initialising || holds(pod, "Initialized") {
            summary.restarts = of_sidecars;
            summary.read_containers(pod);
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            if status["reason"] == "NodeLost" {
                summary.word = "Unknown".to_owned();
            } else if !has_ended(pod) {
                summary.word = "Terminating".to_owned();
            }
        }
        summary
    }

    /// Says whether one of them is still holding the pod up, and how often the sidecars have restarted.
    fn read_init_containers(&mut self, pod: &'a Value) -> (bool, Restarts<'a>) {
        let mut of_sidecars = Restarts::default();
        let names = sidecars(pod).map(|sidecar| &sidecar["name"]);
        let names: std::collections::HashSet<_> = names.collect();
        for (index, container) in pod["status"]["initContainerStatuses"].items().iter().enumerate() {
            let end = &container["state"]["terminated"];
            let sidecar = names.contains(&container["name"]);
            self.restarts.add(container);
            if sidecar {
                of_sidecars.add(container);
            }
            if !end.is_null() && end["exitCode"].number() == 0 {
                continue;
            } else if sidecar && container["started"] == true {
                self.ready += usize::from(container["ready"] == true);
                continue;
            }
            self.word = match container["state"]["waiting"]["reason"].text() {
                _ if !end.is_null() => format!("Init:{}", ending(end)),
                "" | "PodInitializing" => format!("Init:{index}/{}", pod["spec"]["initContainers"].items().len()),
                reason => format!("Init:{reason}"),
            };
            return (true, of_sidecars);
        }
        (false, of_sidecars)
    }

    /// The first container that is not running gives the word.
    fn read_containers(&mut self, pod: &'a Value) {
        let mut any_running = false;
        for container in pod["status"]["containerStatuses"].items().iter().rev() {
            let (state, end) = (&container["state"], &container["state"]["terminated"]);
            self.restarts.add(container);
            if let Some(reason) = state["waiting"]["reason"].as_str() {
                reason.clone_into(&mut self.word);
            } else if !end.is_null() {
                self.word = ending(end);
            } else if container["ready"] == true && !state["running"].is_null() {
                any_running = true;
                self.ready += 1;
            }
        }
        if self.word == "Completed" && any_running {
            self.word = if holds(pod, "Ready") { "Running" } else { "NotReady" }.to_owned();
        }
    }
}

fn ending(end: &Value) -> String {
    match (end["reason"].text(), end["signal"].number()) {
        ("", 0) => format!("ExitCode:{}", end["exitCode"].number()),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.to_owned(),
    }
}
