//! Looks for damage that nothing has read yet, and for members that have come to differ.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keelson_api::pb;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_engine::ScrubCursor;
use keelson_member::{Caller, Op};

use crate::net::Tls;
use crate::shared::{Shared, blocking};
use crate::{Error, peer};

/// 8 MiB a second.
const SCRUB_STEP: (u64, Duration) = (1 << 20, Duration::from_millis(125));

/// Checks every value against its checksum, resting between passes for the interval of the hash check.
pub(super) async fn scrub(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        let mut next = Some(ScrubCursor::default());
        while let Some(cursor) = next.take() {
            let state = shared.state();
            match blocking(move || state.view.scrub(cursor, SCRUB_STEP.0)).await {
                Ok(Ok(cursor)) => next = cursor,
                Ok(Err(damage)) => {
                    tracing::error!(%damage, "the scrub found damage");
                    raise_corrupt(&shared, shared.identity.member_id).await;
                }
                Err(_) => {}
            }
            tokio::time::sleep(SCRUB_STEP.1).await;
        }
    }
}

async fn raise_corrupt(shared: &Shared, member_id: u64) {
    let alarm =
        pb::AlarmRequest { action: AlarmAction::Activate.into(), alarm: pb::AlarmType::Corrupt.into(), member_id };
    if let Err(error) = shared.write(Caller::trusted(), Op::Alarm(alarm)).await {
        tracing::error!(%error, "could not raise CORRUPT");
    }
}

/// The hash of each member that can give one comparable with ours, ours first.
async fn hashes(shared: &Shared, tls: &Tls) -> Vec<(u64, u32)> {
    let (state, me) = (shared.state(), shared.identity.member_id);
    if state.cluster.members.len() < 2 || state.stats.applied == 0 {
        return Vec::new();
    }
    let (revision, compacted, cluster) = (state.view.revision(), state.view.compacted(), state.cluster.clone());
    let Ok(own) = blocking(move || state.view.hash(revision)).await else { return Vec::new() };
    if shared.leads() {
        // Followers apply a moment after the leader.
        tokio::time::sleep(shared.settings.heartbeat).await;
    }
    let others = cluster.members.values().filter(|member| member.id != me);
    let asked = Vec::from_iter(others.map(|member| async move {
        let (hash, from) = peer::ask_for_hash(shared, tls, member.id, &member.peer_urls, revision).await.ok()?;
        (from == compacted).then_some((member.id, hash))
    }));
    std::iter::once((me, own)).chain(join_all(asked).await.into_iter().flatten()).collect()
}

/// The members whose hash differs from that of most. If there is no such majority the answer is 0, for "unknown".
fn odd_ones(hashes: &[(u64, u32)]) -> Vec<u64> {
    let is_majority = |hash: &u32| hashes.iter().filter(|each| each.1 == *hash).count() * 2 > hashes.len();
    match hashes.iter().map(|each| each.1).find(is_majority) {
        Some(right) => hashes.iter().filter(|each| each.1 != right).map(|each| each.0).collect(),
        None => hashes.first().map(|_| 0).into_iter().collect(),
    }
}

pub(super) async fn compare_hashes(shared: Arc<Shared>, tls: Arc<Tls>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        if shared.leads() {
            let hashes = hashes(&shared, &tls).await;
            for member in odd_ones(&hashes) {
                tracing::error!(
                    member = format!("{member:x}"),
                    hashes = format!("{hashes:x?}"),
                    "the members' data differs"
                );
                raise_corrupt(&shared, member).await;
            }
        }
    }
}

/// `--initial-corrupt-check`: refuses to serve data that the members that are up do not share.
pub(crate) async fn check_against_peers(shared: &Shared, tls: &Tls) -> Result<(), Error> {
    let hashes = hashes(shared, tls).await;
    if odd_ones(&hashes).iter().any(|odd| [0, shared.identity.member_id].contains(odd)) {
        return Err(Error::Cluster(format!(
            "this member's data differs from the others' (members and hashes: {hashes:x?}); remove the one that is \
             wrong and add it again with an empty data directory"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::odd_ones;

    #[test]
    fn only_a_majority_can_name_the_odd_member() {
        assert_eq!(odd_ones(&[(1, 7), (2, 7), (3, 7)]), [0u64; 0]);
        assert_eq!(odd_ones(&[(1, 9), (2, 7), (3, 7)]), [1]);
        assert_eq!(odd_ones(&[(1, 9), (2, 7)]), [0]);
        assert_eq!(odd_ones(&[]), [0u64; 0]);
    }
}
