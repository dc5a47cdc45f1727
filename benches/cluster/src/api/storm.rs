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
/// Ten times as often as upstream's leaders renew, to have enough calls for a p99.
const LEADER_PERIOD: Duration = Duration::from_millis(200);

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
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        cluster::fill(&admin, NODES, self.pods).await?;
        let role = json!({"metadata": {"name": "load"}, "rules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["pods"]}]});
        admin.call("POST", &format!("{rbac}/clusterroles"), &role).await?;
        let binding = json!({
            "metadata": {"name": "load"}, "roleRef": {"kind": "ClusterRole", "name": "load"},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": "load"}],
        });
        admin.call("POST", &format!("{rbac}/clusterrolebindings"), &binding).await?;

        let mut listers = Vec::new();
        let mut nodes = Vec::new();
        let mut leaders = Vec::new();
        for _ in 0..self.connections {
            listers.push(server.connect().await?.acting_as(&format!("system:serviceaccount:{NAMESPACE}:load"), &[])?);
        }
        for node in 0..NODES {
            nodes.push(cluster::as_node(&server.connect().await?, node)?);
        }
        for name in ["kube-controller-manager", "kube-scheduler"] {
            let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
            admin.call("POST", leases, &json!({"metadata": {"name": name}})).await?;
            leaders
                .push((server.connect().await?.acting_as(&format!("system:{name}"), &[])?, format!("{leases}/{name}")));
        }

        let began = Instant::now();
        let end = began + Duration::from_secs(self.seconds);
        let beat = |(node, client)| cluster::heartbeats(client, node, NODES, HEARTBEAT_PERIOD, end);
        let heartbeats: JoinSet<_> = nodes.into_iter().enumerate().map(beat).collect();
        let lead = |(client, path)| cluster::renewals(client, path, Duration::ZERO, LEADER_PERIOD, end);
        let elections: JoinSet<_> = leaders.into_iter().map(lead).collect();
        let list = |client: Client| async move {
            let mut codes = Vec::new();
            while Instant::now() < end {
                match client.drain("/api/v1/pods").await {
                    Ok((code, _)) => codes.push(code.to_string()),
                    Err(_) => return [codes, vec!["broken".to_owned()]].concat(),
                }
            }
            codes
        };
        let mut counts = BTreeMap::<_, usize>::new();
        for code in listers.into_iter().map(list).collect::<JoinSet<_>>().join_all().await.concat() {
            *counts.entry(code).or_default() += 1;
        }
        let listed = counts.get("200").unwrap_or(&0) * self.pods;
        println!("lists by outcome: {counts:?}, {:.0} pods/s", listed as f64 / began.elapsed().as_secs_f64());
        println!("node heartbeats: {}", Timings::from_iter(heartbeats.join_all().await));
        println!("leader election: {}", Timings::from_iter(elections.join_all().await));
        Ok(())
    }
}
