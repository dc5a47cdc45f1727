//! Three members under ever more callers: the rate, the heap, and whether an election happens.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use keelson_api::{methods, pb};

use super::{Cluster, Member, Target, random_value};

const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
const VALUE_BYTES: usize = 1024;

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
            let (leader, term_before) = find_leader(&cluster).await?;
            let value = random_value(VALUE_BYTES);

            let mut load = pin!(leader.put_continuously(callers, &value, Duration::from_secs(self.seconds)));
            let mut peak_mib = 0;
            let began = Instant::now();
            let timings = loop {
                tokio::select! {
                    timings = &mut load => break timings?,
                    () = tokio::time::sleep(SAMPLE_PERIOD) => peak_mib = peak_mib.max(leader.heap_mib()?),
                }
            };
            println!("{callers} callers: {:.0} puts/s; {timings}", timings.calls_per_second(began.elapsed()));

            let (_, term_after) = find_leader(&cluster).await?;
            println!("  the leader's heap reached {peak_mib} MiB; elections: {}", term_after - term_before);
        }
        Ok(())
    }
}

/// Returns the member that says that it leads, and its term.
async fn find_leader(cluster: &Cluster) -> Result<(&Member, u64)> {
    let calls = cluster.members.iter().map(|member| member.client.call(&methods::STATUS, pb::StatusRequest {}));
    let statuses = try_join_all(calls).await?;
    let (leader, status) = std::iter::zip(&cluster.members, statuses)
        .find(|(_, status)| status.header.is_some_and(|header| header.member_id == status.leader))
        .context("no member leads")?;
    Ok((leader, status.raft_term))
}
