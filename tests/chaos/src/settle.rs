//! Once faults stop, the cluster must come whole again: every member takes writes, every lease expires, every watcher
//! catches up, and all members hold the same.

use anyhow::{Context, Result, ensure};
use keelson_api::{methods, pb};

use crate::counts::Count::{self, *};
use crate::journal::in_time;
use crate::{Campaign, shapes};

/// What the traffic must reach, whatever the faults. It goes on until it has.
const TRAFFIC: [Count; 12] = [
    Creates,
    Updates,
    Deletes,
    Conflicts,
    Gets,
    Lists,
    Compactions,
    Defragmentations,
    Expiries,
    Events,
    ProgressReports,
    WatchesResumed,
];

impl Campaign<'_> {
    pub(crate) async fn settle(&mut self) -> Result<()> {
        let everyone = self.everyone();
        self.until_writes_on(&everyone).await?;
        self.until(async || self.journal.state().counts.require(&TRAFFIC)).await?;
        self.traffic.shutdown().await;

        for &member in &everyone {
            self.until(async || self.check_no_leases(member).await).await?;
        }
        // Each member's last state is held to the history too.
        for &member in &everyone {
            let list = async || self.journal.range(member, shapes::list(None)).await;
            self.until(async || list().await.with_context(|| format!("m{member} gives no list"))).await?;
        }
        let revision = self.until(async || self.write_last().await).await?;
        self.until(async || self.take_hashes(revision).await).await?;
        self.leader_among(&everyone).await?;
        self.count_snapshots(&everyone).await;
        self.until(async || {
            let behind = self.journal.state().watched.iter().position(|through| *through < revision);
            behind.map_or(Ok(()), |number| Err(anyhow::anyhow!("watcher {number} is short of revision {revision}")))
        })
        .await?;
        self.until(async || {
            let state = self.journal.state();
            ensure!(state.recorded >= state.seen, "no watcher has had revision {}", state.seen);
            Ok(())
        })
        .await
    }

    async fn check_no_leases(&self, member: usize) -> Result<()> {
        let call = self.journal.clients[member].call(&methods::LEASE_LEASES, pb::LeaseLeasesRequest {});
        let left = in_time(call).await?.leases.len();
        let keys = self.journal.range(member, shapes::list(Some(shapes::EVENTS))).await?.count;
        ensure!(left == 0 && keys == 0, "m{member} still has {left} leases, and {keys} keys that had one");
        Ok(())
    }

    /// Gives a revision that no compaction can have reached.
    async fn write_last(&self) -> Result<i64> {
        let key = format!("/last/{:?}", self.journal.now()).into();
        let answer = self.journal.txn(0, shapes::swap(&key, 0, shapes::put(&key, key.clone(), 0))).await?;
        Ok(shapes::revision(&answer.header))
    }

    /// The checker compares hashes that cover the same revisions, so all of these must.
    async fn take_hashes(&self, revision: i64) -> Result<()> {
        let mut compacted = Vec::new();
        for member in self.everyone() {
            compacted
                .push(self.journal.hash(member, revision).await.with_context(|| format!("m{member} has no hash"))?);
        }
        ensure!(compacted.iter().all(|each| *each == compacted[0]), "the members are compacted to {compacted:?}");
        Ok(())
    }
}
