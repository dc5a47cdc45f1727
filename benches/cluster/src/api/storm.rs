//! One controller lists every pod in a tight loop from many connections, while nodes and leaders renew their leases.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::task::JoinSet;

use super::Target;
use super::client::Client;
use super::cluster::{self, NAMESPACE};
use crate::timings::Timings;

const NODES: usize = 100;
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
/// Leaders renew ten times as often as upstream's do, so that there are enough calls for a p99.
const LEADER_PERIOD: Duration = Duration::from_millis(200);
const LEADER_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

#[derive(clap::Args)]
pub struct Storm {
    #[command(flatten)]
    target: Target,
    #[arg(long, default_value_t = 10_000)]
    pods: usize,
    #[arg(long, default_value_t = 100)]
    connections: usize,
    #[arg(long, default_value_t = 60)]
    seconds: u64,
}

impl Storm {
    pub async fn run(self) -> Result<()> {
        let (server, _process) = self.target.open().await?;
        let admin = server.connect().await?;
        cluster::fill(&admin, NODES, self.pods).await?;
        let controller = authorize_controller(&admin).await?;

        let mut listers = Vec::new();
        for _ in 0..self.connections {
            listers.push(server.connect().await?.impersonating(&controller, &[])?);
        }
        let mut nodes = Vec::new();
        for node in 0..NODES {
            nodes.push(cluster::as_node(&server.connect().await?, node)?);
        }
        let mut leaders = Vec::new();
        for name in ["kube-controller-manager", "kube-scheduler"] {
            admin.create(LEADER_LEASES, &json!({"metadata": {"name": name}})).await?;
            let client = server.connect().await?.impersonating(&format!("system:{name}"), &[])?;
            leaders.push((client, format!("{LEADER_LEASES}/{name}")));
        }

        let began = Instant::now();
        let end = began + Duration::from_secs(self.seconds);
        let mut heartbeats = JoinSet::new();
        for (node, client) in nodes.into_iter().enumerate() {
            heartbeats.spawn(cluster::heartbeats(client, node, NODES, HEARTBEAT_PERIOD, end));
        }
        let mut elections = JoinSet::new();
        for (client, lease_path) in leaders {
            elections.spawn(cluster::renew_lease(client, lease_path, Duration::ZERO, LEADER_PERIOD, end));
        }
        let lists: JoinSet<_> = listers.into_iter().map(|client| list_pods_until(client, end)).collect();

        let mut counts = BTreeMap::<_, usize>::new();
        for outcome in lists.join_all().await.concat() {
            *counts.entry(outcome).or_default() += 1;
        }
        let pods_listed = counts.get("200").unwrap_or(&0) * self.pods;
        println!("lists by outcome: {counts:?}, {:.0} pods/s", pods_listed as f64 / began.elapsed().as_secs_f64());
        println!("node heartbeats: {}", Timings::from_iter(heartbeats.join_all().await));
        println!("leader election: {}", Timings::from_iter(elections.join_all().await));
        Ok(())
    }
}

/// Lets the load's service account list all pods. Returns its user name.
async fn authorize_controller(admin: &Client) -> Result<String> {
    let role = json!({
        "metadata": {"name": "load"},
        "rules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["pods"]}],
    });
    admin.create(&format!("{RBAC}/clusterroles"), &role).await?;
    let binding = json!({
        "metadata": {"name": "load"},
        "roleRef": {"kind": "ClusterRole", "name": "load"},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": "load"}],
    });
    admin.create(&format!("{RBAC}/clusterrolebindings"), &binding).await?;
    Ok(format!("system:serviceaccount:{NAMESPACE}:load"))
}

/// Returns the status code of each list. If the connection breaks, the last outcome is "broken".
async fn list_pods_until(client: Client, end: Instant) -> Vec<String> {
    let mut outcomes = Vec::new();
    while Instant::now() < end {
        let Ok((status, _)) = client.get_and_discard("/api/v1/pods").await else {
            outcomes.push("broken".to_owned());
            break;
        };
        outcomes.push(status.as_u16().to_string());
    }
    outcomes
}
