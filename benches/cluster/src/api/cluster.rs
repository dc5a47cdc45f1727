//! The simulated cluster that the loads share: its nodes and pods, and the renewal of leases.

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
const CREATES_IN_FLIGHT: usize = 64;
const PODS_PER_APP: usize = 30;

/// Makes the namespace, the nodes with their leases, and the pods, spread evenly over the nodes.
pub async fn fill(admin: &Client, nodes: usize, pods: usize) -> Result<()> {
    let began = Instant::now();
    admin.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}})).await?;
    let account = json!({"metadata": {"name": "load"}});
    admin.create(&format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts"), &account).await?;

    let named = |node| json!({"metadata": {"name": format!("node-{node}")}});
    let node_objects = (0..nodes).flat_map(|node| [("/api/v1/nodes", named(node)), (NODE_LEASES, named(node))]);
    let pod_objects = (0..pods).map(|index| (PODS, pod(index, index % nodes)));
    let create = async |(path, object): (&str, Value)| admin.create(path, &object).await.map(drop);
    stream::iter(node_objects.chain(pod_objects))
        .map(Ok)
        .try_for_each_concurrent(CREATES_IN_FLIGHT, create)
        .await?;
    println!("created {nodes} nodes and {pods} pods in {:.1?}", began.elapsed());
    Ok(())
}

fn pod(index: usize, node: usize) -> Value {
    let container = |name: &str| {
        json!({
            "name": name,
            "image": format!("registry.example.com/{name}:1.0"),
            "ports": [{"containerPort": 8080}],
            "env": [{"name": "MODE", "value": "serve"}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        })
    };
    json!({
        "metadata": {"name": format!("pod-{index}"), "labels": {"app": format!("app-{}", index / PODS_PER_APP)}},
        "spec": {
            "nodeName": format!("node-{node}"),
            "serviceAccountName": "load",
            "containers": [container("app"), container("proxy")],
        },
    })
}

/// A client that acts as a node's kubelet.
pub fn as_node(client: &Client, node: usize) -> Result<Client> {
    client.impersonating(&format!("system:node:node-{node}"), &["system:nodes"])
}

/// Renews a node's lease until `end`, as its kubelet does. The nodes' renewals are spread evenly over the period.
pub async fn heartbeats(client: Client, node: usize, nodes: usize, period: Duration, end: Instant) -> Timings {
    let path = format!("{NODE_LEASES}/node-{node}");
    let delay = period.mul_f64(node as f64 / nodes as f64);
    renew_lease(client, path, delay, period, end).await
}

/// After `delay`, updates a lease once in each period until `end`. The lease is read only at first and after a failure.
pub async fn renew_lease(client: Client, path: String, delay: Duration, period: Duration, end: Instant) -> Timings {
    let mut timings = Timings::default();
    let mut lease = None;
    let mut ticks = interval_at((Instant::now() + delay).into(), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await.into_std() < end {
        if lease.is_none() {
            lease = timings.time(client.get(&path)).await;
        }
        if let Some(mut renewed) = lease.take() {
            renewed["spec"]["renewTime"] = Time::now().micro_text().into();
            lease = timings.time(client.update(&path, &renewed)).await;
        }
    }
    timings
}
