//! The largest cluster that Kubernetes supports: each node has a connection, renews its lease, watches its own pods
//! and reports their status.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use keelson_model::ValueExt;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{interval, timeout_at};

use super::Target;
use super::client::{Client, Server};
use super::cluster::{self, PODS};
use crate::process::heap_mib;
use crate::timings::Timings;

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);
/// How long after the last change its event may still arrive.
const LAST_EVENT_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Envelope {
    #[command(flatten)]
    target: Target,
    #[arg(long, default_value = "5000")]
    nodes: std::num::NonZeroUsize,
    #[arg(long, default_value = "150000")]
    pods: std::num::NonZeroUsize,
    /// Pods whose status changes each second
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    changes: u32,
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Servers that this did not start, whose heap is reported at the end
    #[arg(long, value_delimiter = ',')]
    pids: Vec<u32>,
}

impl Envelope {
    pub async fn run(self) -> Result<()> {
        let (server, mut process) = self.target.open().await?;
        let admin = server.connect().await?;
        let nodes = self.nodes.get();
        let pods = self.pods.get();
        cluster::fill(&admin, nodes, pods).await?;
        let first = admin.call("GET", &format!("{PODS}?limit=1"), &Value::Null).await?;
        let version = first["metadata"]["resourceVersion"].text();
        let mut clients = Vec::new();
        let mut streams = Vec::new();
        let began = Instant::now();
        for node in 0..nodes {
            let client = cluster::as_node(&server.connect().await?, node)?;
            let path =
                format!("/api/v1/pods?watch=1&resourceVersion={version}&fieldSelector=spec.nodeName%3Dnode-{node}");
            let response = client.open("GET", &path, &Value::Null).await?;
            ensure!(response.status().is_success(), "a node's watch got {}", response.status());
            streams.push(response.into_body());
            clients.push(client);
        }
        println!("connected the nodes and began their watches in {:.1?}", began.elapsed());

        let end = Instant::now() + Duration::from_secs(self.seconds);
        let count = |mut body: hyper::body::Incoming| async move {
            let mut events = 0;
            while let Ok(Some(Ok(frame))) = timeout_at((end + LAST_EVENT_WAIT).into(), body.frame()).await {
                events += frame.data_ref().map_or(0, |data| data.iter().filter(|byte| **byte == b'\n').count());
            }
            events
        };
        let watches: JoinSet<_> = streams.into_iter().map(count).collect();
        let beat =
            |(node, client): (_, &Client)| cluster::heartbeats(client.clone(), node, nodes, HEARTBEAT_PERIOD, end);
        let heartbeats: JoinSet<_> = clients.iter().enumerate().map(beat).collect();
        let list = tokio::spawn(list_after(server, Duration::from_secs(self.seconds / 2)));
        let mut ticks = interval(Duration::from_secs(1) / self.changes);
        let mut changes = JoinSet::new();
        while ticks.tick().await.into_std() < end {
            // A large prime, so that the changes are spread over all pods.
            let pod = changes.len() * 7919 % pods;
            changes.spawn(change(clients[pod % nodes].clone(), pod, changes.len()));
        }

        let made = changes.len();
        println!("pod reads and status patches: {}", Timings::from_iter(changes.join_all().await));
        println!("node heartbeats: {}", Timings::from_iter(heartbeats.join_all().await));
        println!("{}", list.await??);
        for pid in self.pids.iter().copied().chain(process.as_ref().map(|process| process.id())) {
            println!("heap of process {pid}: {} MiB", heap_mib(pid)?);
        }
        println!("watch events: {} for {made} changes", watches.join_all().await.iter().sum::<usize>());
        if let Some(process) = &mut process {
            let began = process.restart()?;
            let server = process.until(async || self.target.ready().await).await?;
            let took = began.elapsed();
            let page = server.connect().await?.call("GET", &format!("{PODS}?limit=1"), &Value::Null).await?;
            let found = page["metadata"]["remainingItemCount"].number() + 1;
            println!("ready {took:.2?} after kill -9, with {found} pods");
        }
        Ok(())
    }
}

/// As a kubelet does, it reads the pod first.
async fn change(node: Client, pod: usize, serial: usize) -> Timings {
    let mut timings = Timings::default();
    let path = format!("{PODS}/pod-{pod}");
    timings.time(node.call("GET", &path, &Value::Null)).await;
    let patch = json!({"status": {"phase": "Running", "message": format!("change {serial}")}});
    timings.time(node.call("PATCH", &format!("{path}/status"), &patch)).await;
    timings
}

/// It connects only then, since servers close a connection that has been idle.
async fn list_after(server: Server, delay: Duration) -> Result<String> {
    tokio::time::sleep(delay).await;
    let admin = server.connect().await?;
    let began = Instant::now();
    let (code, bytes) = admin.drain("/api/v1/pods").await?;
    Ok(format!("a list of all pods: code {code}, {} MiB in {:.1?}", bytes >> 20, began.elapsed()))
}
