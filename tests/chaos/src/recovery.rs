//! Checks that the cluster recovers once the faults stop: every member takes writes, every lease expires, every watcher
//! catches up, and all members hold the same data.

use anyhow::{Context, Result, bail, ensure};
use keelson_api::{methods, pb};

use crate::Campaign;
use crate::counts::Count;
use crate::journal::with_timeout;
use crate::requests::{self, EVENTS, NO_LEASE, NOT_FOUND};

/// The traffic goes on until each of these has happened, whatever the faults were.
const REQUIRED_TRAFFIC: [Count; 12] = [
    Count::Creates,
    Count::Updates,
    Count::Deletes,
    Count::Conflicts,
    Count::Gets,
    Count::Lists,
    Count::Compactions,
    Count::Defragmentations,
    Count::Expiries,
    Count::Events,
    Count::ProgressReports,
    Count::WatchesResumed,
];

impl Campaign<'_> {
    pub(crate) async fn check_recovery(&mut self) -> Result<()> {
        let members = self.all_members();
        self.wait_for_writes_on(&members).await?;
        self.retry(async || self.journal.state().counts.require(&REQUIRED_TRAFFIC)).await?;
        self.traffic.shutdown().await;

        for &member in &members {
            self.retry(async || self.check_no_leases(member).await).await?;
        }
        for &member in &members {
            self.retry(async || self.record_all_keys(member).await).await?;
        }

        let last_revision = self.retry(async || self.write_once_more().await).await?;
        self.retry(async || self.record_comparable_hashes(last_revision).await).await?;
        self.wait_for_leader_among(&members).await?;
        self.count_snapshots(&members).await;

        self.retry(async || self.check_watchers_reached(last_revision)).await?;
        self.retry(async || self.check_every_revision_is_recorded()).await
    }

    async fn check_no_leases(&self, member: usize) -> Result<()> {
        let call = self.journal.clients[member].call(&methods::LEASE_LEASES, pb::LeaseLeasesRequest {});
        let leases = with_timeout(call).await?.leases.len();
        let keys = self.journal.range(member, requests::list(Some(EVENTS))).await?.count;
        ensure!(leases == 0 && keys == 0, "m{member} still has {leases} leases, and {keys} keys that had one");
        Ok(())
    }

    /// Puts a member's final state into the history, so that the checker compares it with the changes.
    async fn record_all_keys(&self, member: usize) -> Result<()> {
        let result = self.journal.range(member, requests::list(None)).await;
        result.with_context(|| format!("m{member} gives no list"))?;
        Ok(())
    }

    /// Makes a revision that no compaction can have reached, and returns it.
    async fn write_once_more(&self) -> Result<i64> {
        let key = format!("/last/{:?}", self.journal.now()).into();
        let create = requests::compare_and_swap(&key, NOT_FOUND, requests::put(&key, key.clone(), NO_LEASE));
        let response = self.journal.txn(0, create).await?;
        Ok(requests::header_revision(&response.header))
    }

    /// The checker compares only hashes that cover the same revisions, so this fails unless all members' hashes do.
    async fn record_comparable_hashes(&self, revision: i64) -> Result<()> {
        let mut compacted = Vec::new();
        for member in self.all_members() {
            let result = self.journal.hash(member, revision).await;
            compacted.push(result.with_context(|| format!("m{member} has no hash"))?);
        }
        let all_agree = compacted.iter().all(|&revision| revision == compacted[0]);
        ensure!(all_agree, "the members are compacted to {compacted:?}");
        Ok(())
    }

    fn check_watchers_reached(&self, revision: i64) -> Result<()> {
        let state = self.journal.state();
        if let Some(watcher) = state.watched_revisions.iter().position(|&watched| watched < revision) {
            bail!("watcher {watcher} is short of revision {revision}");
        }
        Ok(())
    }

    fn check_every_revision_is_recorded(&self) -> Result<()> {
        let state = self.journal.state();
        ensure!(
            state.recorded_revision >= state.seen_revision,
            "no watcher has had revision {}",
            state.seen_revision
        );
        Ok(())
    }
}
