//! Three members under ever more callers: the rate, the heap, and whether an election happens.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use keelson_api::{methods, pb};

use super::{Cluster, Member, Target, noise};

const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Overload {
    #[command(flatten)]
    target: Target,
    /// The numbers of callers, each tried on a fresh cluster
    #[arg(long, value_delimiter = ',', default_value = "256,2560,25600")]
    callers: Vec<usize>,
    #[arg(long, default_value_t = 10)]
    seconds: u64,
}

impl Overload {
    pub async fn run(self) -> Result<()> {
        for callers in self.callers {
            let cluster = self.target.start(3).await?;
            let (leader, term) = leader(&cluster).await?;
            let value = noise(1024);
            let mut peak = 0;
            let mut load = std::pin::pin!(leader.hammer(callers, &value, Duration::from_secs(self.seconds)));
            let began = std::time::Instant::now();
            let timings = loop {
                tokio::select! {
                    timings = &mut load => break timings?,
                    () = tokio::time::sleep(SAMPLE_PERIOD) => peak = peak.max(leader.heap_mib()?),
                }
            };
            println!(
                "{callers} callers: {:.0} puts/s; {timings}",
                timings.took.len() as f64 / began.elapsed().as_secs_f64()
            );
            println!("  the leader's heap reached {peak} MiB; elections: {}", self::leader(&cluster).await?.1 - term);
        }
        Ok(())
    }
}

/// With its term.
async fn leader(cluster: &Cluster) -> Result<(&Member, u64)> {
    let ask = cluster.members.iter().map(|member| member.client.call(&methods::STATUS, pb::StatusRequest {}));
    let mut statuses = cluster.members.iter().zip(try_join_all(ask).await?);
    let leads = statuses.find(|(_, status)| status.header.is_some_and(|header| header.member_id == status.leader));
    leads.map(|(member, status)| (member, status.raft_term)).context("no member leads")
}
