//! Compares the members' hashes, to find a member whose data has come to differ.
//!
//! Each member judges only itself. A member that differs from a majority stops and stays stopped, and the rest carry
//! on. Only when there is no majority, so that nobody can tell who is right, does the leader raise CORRUPT, which stops
//! the whole cluster's writes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keelson_api::pb;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_member::{Caller, Op};
use keelson_raft::{Index, MemberId};

use crate::net::Tls;
use crate::shared::{Shared, run_blocking};
use crate::{Error, peer};

/// Left in the data directory of a member that differs, so that a supervisor cannot bring its data back into service.
const MARK_FILE: &str = "diverged";
/// How often the hashes are collected before a tie counts. A member that would settle the tie may only be a moment
/// behind, or in the middle of a compaction.
const MAX_ATTEMPTS: u32 = 3;
const PAUSE_AFTER_A_TIE: Duration = Duration::from_secs(1);

/// One member's hash of its keys, up to the revision that is being compared.
#[derive(Clone, Copy)]
struct MemberHash {
    member: MemberId,
    hash: u32,
}

/// How this member stands among those that gave a hash.
#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// Most of them have this member's hash, or there was nothing to compare.
    Agrees,
    /// Most of them agree with each other, and not with this member.
    Diverged,
    /// The members differ, and no hash has a majority.
    Tie,
}

/// `hashes` begins with this member's own, unless it is empty.
fn compare(hashes: &[MemberHash]) -> Verdict {
    let Some(own) = hashes.first() else { return Verdict::Agrees };
    let has_majority = |hash: u32| hashes.iter().filter(|other| other.hash == hash).count() * 2 > hashes.len();
    if has_majority(own.hash) {
        Verdict::Agrees
    } else if hashes.iter().any(|other| has_majority(other.hash)) {
        Verdict::Diverged
    } else {
        Verdict::Tie
    }
}

fn describe(hashes: &[MemberHash]) -> String {
    let parts: Vec<_> = hashes
        .iter()
        .map(|MemberHash { member, hash }| format!("member {member:x} has {hash:08x}"))
        .collect();
    parts.join(", ")
}

/// This member's hash, and then that of each other member that can give one over the same revisions.
async fn collect_hashes(shared: &Shared, tls: &Tls) -> Vec<MemberHash> {
    let state = shared.state();
    if state.cluster.members.len() < 2 || state.stats.applied == Index::ZERO {
        return Vec::new();
    }
    let revision = state.view.revision();
    let compacted = state.view.compacted();
    let cluster = state.cluster.clone();
    let Ok(own_hash) = run_blocking(move || state.view.hash(revision)).await else {
        return Vec::new();
    };

    // The others may apply this revision a moment after this member.
    tokio::time::sleep(shared.settings.heartbeat).await;
    let own_id = shared.identity.member_id();
    let mut requests = Vec::new();
    for member in cluster.members.values() {
        if member.id() == own_id {
            continue;
        }
        requests.push(async move {
            let answer = peer::ask_for_hash(shared, tls, member.id(), &member.peer_urls, revision).await.ok()?;
            // A hash starts at the compacted revision, so it is comparable only if that is the same.
            (answer.compacted == compacted).then_some(MemberHash { member: member.id(), hash: answer.hash })
        });
    }

    let mut hashes = vec![MemberHash { member: own_id, hash: own_hash }];
    hashes.extend(join_all(requests).await.into_iter().flatten());
    hashes
}

pub(super) async fn run(shared: Arc<Shared>, tls: Arc<Tls>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        let mut hashes = collect_hashes(&shared, &tls).await;
        for _ in 1..MAX_ATTEMPTS {
            if compare(&hashes) == Verdict::Tie {
                tokio::time::sleep(PAUSE_AFTER_A_TIE).await;
                hashes = collect_hashes(&shared, &tls).await;
            }
        }
        match compare(&hashes) {
            Verdict::Diverged => return mark_and_stop(&shared, describe(&hashes)).await,
            Verdict::Tie if shared.is_leader() => raise_corrupt(&shared, describe(&hashes)).await,
            Verdict::Agrees | Verdict::Tie => {}
        }
    }
}

async fn mark_and_stop(shared: &Shared, hashes: String) {
    let directory = shared.settings.data_dir.clone();
    let text = hashes.clone();
    if let Ok(Err(error)) = run_blocking(move || write_mark(&directory, &text)).await {
        tracing::error!(%error, "could not mark the data directory as diverged");
    }
    shared.fail(Error::Diverged { hashes });
}

fn write_mark(directory: &Path, hashes: &str) -> io::Result<()> {
    let mut mark = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(directory.join(MARK_FILE))?;
    // The file's name is made durable first, since the name alone keeps the member stopped,
    // and a full disk may refuse the text.
    File::open(directory)?.sync_all()?;
    writeln!(mark, "{hashes}")?;
    mark.sync_all()
}

async fn raise_corrupt(shared: &Shared, hashes: String) {
    tracing::error!(hashes, "the members' data differs, and no majority agrees");
    let alarm =
        pb::AlarmRequest { action: AlarmAction::Activate.into(), alarm: pb::AlarmType::Corrupt.into(), member_id: 0 };
    if let Err(error) = shared.write(Caller::trusted(), Op::Alarm(alarm)).await {
        tracing::error!(%error, "could not raise CORRUPT");
    }
}

/// Refuses a data directory that an earlier run found to differ from the other members'.
pub(crate) fn refuse_diverged_directory(directory: &Path) -> Result<(), Error> {
    let path = directory.join(MARK_FILE);
    match std::fs::read_to_string(&path) {
        Ok(hashes) => Err(Error::Diverged { hashes: format!("{} says: {}", path.display(), hashes.trim_end()) }),
        Err(cause) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&cause.kind()) => Ok(()),
        Err(cause) => Err(keelson_engine::Error::Io { action: "read", path, cause }.into()),
    }
}

/// `--initial-corrupt-check`: refuses to serve data that the members that are up do not share.
pub(crate) async fn check_against_peers(shared: &Shared, tls: &Tls) -> Result<(), Error> {
    let hashes = collect_hashes(shared, tls).await;
    match compare(&hashes) {
        Verdict::Agrees => Ok(()),
        Verdict::Diverged | Verdict::Tie => Err(Error::Diverged { hashes: describe(&hashes) }),
    }
}

#[cfg(test)]
mod tests {
    use super::{MemberHash, MemberId, Verdict, compare};

    #[test]
    fn only_a_majority_can_name_the_odd_member() {
        let verdict = |hashes: &[u32]| {
            compare(&Vec::from_iter(hashes.iter().map(|&hash| MemberHash { member: MemberId(1), hash })))
        };
        assert_eq!(verdict(&[7, 7, 7]), Verdict::Agrees);
        assert_eq!(verdict(&[7, 9, 7]), Verdict::Agrees);
        assert_eq!(verdict(&[9, 7, 7]), Verdict::Diverged);
        assert_eq!(verdict(&[9, 7]), Verdict::Tie);
        assert_eq!(verdict(&[9, 8, 7]), Verdict::Tie);
        assert_eq!(verdict(&[9]), Verdict::Agrees);
        assert_eq!(verdict(&[]), Verdict::Agrees);
    }
}
