//! What the loads share: nodes, pods, heartbeats, and the timing of calls.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_model::time::Time;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval_at};

use super::client::Client;
use crate::timings::Timings;

pub const NAMESPACE: &str = "load";
pub const PODS: &str = "/api/v1/namespaces/load/pods";
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// Creates in flight while the cluster is being filled.
const PARALLEL: usize = 64;

/// Makes the namespace, the nodes with their leases, and the pods, spread evenly over the nodes.
pub async fn fill(admin: &Client, nodes: usize, pods: usize) -> Result<()> {
    let began = Instant::now();
    admin.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}})).await?;
    let account = json!({"metadata": {"name": "load"}});
    admin.call("POST", &format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts"), &account).await?;
    let named = |node| json!({"metadata": {"name": format!("node-{node}")}});
    let objects = (0..nodes).flat_map(|node| [("/api/v1/nodes", named(node)), (NODE_LEASES, named(node))]);
    let objects = objects.chain((0..pods).map(|index| (PODS, pod(index, index % nodes))));
    let create = async |(path, object): (&str, Value)| admin.call("POST", path, &object).await.map(drop);
    stream::iter(objects).map(Ok).try_for_each_concurrent(PARALLEL, create).await?;
    println!("created {nodes} nodes and {pods} pods in {:.1?}", began.elapsed());
    Ok(())
}

fn pod(index: usize, node: usize) -> Value {
    let container = |name: &str| {
        json!({
            "name": name, "image": format!("registry.example.com/{name}:1.0"), "ports": [{"containerPort": 8080}],
            "env": [{"name": "MODE", "value": "serve"}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        })
    };
    json!({
        "metadata": {"name": format!("pod-{index}"), "labels": {"app": format!("app-{}", index / 30)}},
        "spec": {"nodeName": format!("node-{node}"), "serviceAccountName": "load", "containers": [container("app"), container("proxy")]},
    })
}

pub fn as_node(client: &Client, node: usize) -> Result<Client> {
    client.acting_as(&format!("system:node:node-{node}"), &["system:nodes"])
}

/// Renews a node's lease as its kubelet does, starting at its own point of the period.
pub async fn heartbeats(client: Client, node: usize, nodes: usize, period: Duration, end: Instant) -> Timings {
    let path = format!("{NODE_LEASES}/node-{node}");
    renewals(client, path, period.mul_f64(node as f64 / nodes as f64), period, end).await
}

/// Updates a lease by its last version, and reads it first when that is not known.
pub async fn renewals(client: Client, path: String, delay: Duration, period: Duration, end: Instant) -> Timings {
    let mut timings = Timings::default();
    let mut lease = None;
    let mut ticks = interval_at((Instant::now() + delay).into(), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await.into_std() < end {
        if lease.is_none() {
            lease = timings.time(client.call("GET", &path, &Value::Null)).await;
        }
        if let Some(mut renewed) = lease.take() {
            renewed["spec"]["renewTime"] = Time::now().micro_text().into();
            lease = timings.time(client.call("PUT", &path, &renewed)).await;
        }
    }
    timings
}
