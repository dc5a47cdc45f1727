//! The largest cluster that Kubernetes supports: each node has a connection, renews its lease, watches its own pods
//! and reports their status.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use keelson_model::ValueExt;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout_at};

use super::Target;
use super::client::{Client, Server};
use super::cluster::{self, PODS};
use crate::process::{Process, heap_mib};
use crate::timings::Timings;

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);
/// How long after the last change its event may still arrive.
const LAST_EVENT_WAIT: Duration = Duration::from_secs(5);
/// The step from one changed pod to the next. It is a large prime, so that the changes are spread over all pods.
const POD_STRIDE: usize = 7919;

#[derive(clap::Args)]
pub struct Envelope {
    #[command(flatten)]
    target: Target,
    #[arg(long, default_value = "5000")]
    nodes: NonZeroUsize,
    #[arg(long, default_value = "150000")]
    pods: NonZeroUsize,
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
        let node_count = self.nodes.get();
        cluster::fill(&admin, node_count, self.pods.get()).await?;
        let (nodes, watch_bodies) = self.connect_nodes(&server, &admin).await?;

        let end = Instant::now() + Duration::from_secs(self.seconds);
        let watches: JoinSet<_> = watch_bodies.into_iter().map(|body| count_events(body, end)).collect();
        let mut heartbeats = JoinSet::new();
        for (node, client) in nodes.iter().enumerate() {
            heartbeats.spawn(cluster::heartbeats(client.clone(), node, node_count, HEARTBEAT_PERIOD, end));
        }
        let list = tokio::spawn(list_all_pods_after(server, Duration::from_secs(self.seconds / 2)));
        let changes = self.change_pods(&nodes, end).await;

        let change_count = changes.len();
        println!("pod reads and status patches: {}", Timings::from_iter(changes.join_all().await));
        println!("node heartbeats: {}", Timings::from_iter(heartbeats.join_all().await));
        println!("{}", list.await??);
        for pid in self.pids.iter().copied().chain(process.as_ref().map(Process::id)) {
            println!("heap of process {pid}: {} MiB", heap_mib(pid)?);
        }
        let event_count: usize = watches.join_all().await.iter().sum();
        println!("watch events: {event_count} for {change_count} changes");

        if let Some(process) = &mut process {
            self.measure_restart(process).await?;
        }
        Ok(())
    }

    /// Gives each node a connection, and begins a watch of its pods there. Returns the clients and the watches.
    async fn connect_nodes(&self, server: &Server, admin: &Client) -> Result<(Vec<Client>, Vec<Incoming>)> {
        let first_page = admin.get(&format!("{PODS}?limit=1")).await?;
        let version = first_page["metadata"]["resourceVersion"].text();
        let mut clients = Vec::new();
        let mut watches = Vec::new();
        let began = Instant::now();
        for node in 0..self.nodes.get() {
            let client = cluster::as_node(&server.connect().await?, node)?;
            let path =
                format!("/api/v1/pods?watch=1&resourceVersion={version}&fieldSelector=spec.nodeName%3Dnode-{node}");
            let response = client.get_streaming(&path).await?;
            ensure!(response.status().is_success(), "a node's watch got {}", response.status());
            watches.push(response.into_body());
            clients.push(client);
        }
        println!("connected the nodes and began their watches in {:.1?}", began.elapsed());
        Ok((clients, watches))
    }

    /// Starts changes at a steady rate until `end`, without waiting for any of them.
    async fn change_pods(&self, nodes: &[Client], end: Instant) -> JoinSet<Timings> {
        let mut ticks = interval(Duration::from_secs(1) / self.changes);
        let mut changes = JoinSet::new();
        while ticks.tick().await.into_std() < end {
            let serial = changes.len();
            let pod = serial * POD_STRIDE % self.pods.get();
            changes.spawn(change_status(nodes[pod % nodes.len()].clone(), pod, serial));
        }
        changes
    }

    async fn measure_restart(&self, process: &mut Process) -> Result<()> {
        let began = process.restart()?;
        let server = process.wait_until_ready(async || self.target.check_ready().await).await?;
        let elapsed = began.elapsed();
        let first_page = server.connect().await?.get(&format!("{PODS}?limit=1")).await?;
        let pod_count = first_page["metadata"]["remainingItemCount"].number() + 1;
        println!("ready {elapsed:.2?} after kill -9, with {pod_count} pods");
        Ok(())
    }
}

/// Counts the events of a watch, each of which is one line, until shortly after `end`.
async fn count_events(mut watch: Incoming, end: Instant) -> usize {
    let deadline = (end + LAST_EVENT_WAIT).into();
    let mut events = 0;
    while let Ok(Some(Ok(frame))) = timeout_at(deadline, watch.frame()).await {
        if let Some(data) = frame.data_ref() {
            events += data.iter().filter(|&&byte| byte == b'\n').count();
        }
    }
    events
}

/// Reads a pod and then patches its status, as a kubelet does.
async fn change_status(node: Client, pod: usize, serial: usize) -> Timings {
    let mut timings = Timings::default();
    let path = format!("{PODS}/pod-{pod}");
    timings.time(node.get(&path)).await;
    let patch = json!({"status": {"phase": "Running", "message": format!("change {serial}")}});
    timings.time(node.merge_patch(&format!("{path}/status"), &patch)).await;
    timings
}

/// Times one list of all pods, and returns the line to print.
async fn list_all_pods_after(server: Server, delay: Duration) -> Result<String> {
    tokio::time::sleep(delay).await;
    // Servers close a connection that has been idle, so this one is opened only after the delay.
    let admin = server.connect().await?;
    let began = Instant::now();
    let (status, bytes) = admin.get_and_discard("/api/v1/pods").await?;
    Ok(format!(
        "a list of all pods: code {}, {} MiB in {:.1?}",
        status.as_u16(),
        bytes >> 20,
        began.elapsed()
    ))
}
