//! Compares the members' hashes, to find one whose data has come to differ.
//!
//! Each member judges itself. One that differs from a majority stops and stays stopped, and the rest carry on. Only
//! when nobody can tell who is right does the leader raise CORRUPT, which stops the cluster's writes.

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
use crate::shared::{Shared, blocking};
use crate::{Error, peer};

/// Left in the data directory of a member that differs, so that a supervisor cannot bring its data back into service.
const MARK: &str = "diverged";
/// A member that would settle a tie may only be a moment behind, or just compacting.
const TRIES_TO_BREAK_A_TIE: u32 = 3;
const PAUSE_AFTER_A_TIE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Hash {
    member: MemberId,
    hash: u32,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// No member that answered differs from this one, or fewer than half do.
    Sound,
    /// Most members that answered agree with each other, and not with this one.
    Diverged,
    /// The members differ, and no hash has a majority.
    Tie,
}

/// `hashes` begins with this member's own, unless it is empty.
fn judge(hashes: &[Hash]) -> Verdict {
    let Some(own) = hashes.first() else { return Verdict::Sound };
    let has_majority = |one: &&Hash| hashes.iter().filter(|each| each.hash == one.hash).count() * 2 > hashes.len();
    match hashes.iter().find(has_majority) {
        Some(right) if right.hash == own.hash => Verdict::Sound,
        Some(_) => Verdict::Diverged,
        None => Verdict::Tie,
    }
}

fn describe(hashes: &[Hash]) -> String {
    let parts: Vec<_> = hashes.iter().map(|each| format!("member {:x} has {:08x}", each.member, each.hash)).collect();
    parts.join(", ")
}

/// The hash of each member that can give one comparable with ours, ours first.
async fn collect(shared: &Shared, tls: &Tls) -> Vec<Hash> {
    let state = shared.state();
    if state.cluster.members.len() < 2 || state.stats.applied == Index::ZERO {
        return Vec::new();
    }
    let me = shared.identity.member_id();
    let revision = state.view.revision();
    let compacted = state.view.compacted();
    let cluster = state.cluster.clone();
    let Ok(own) = blocking(move || state.view.hash(revision)).await else {
        return Vec::new();
    };
    // The others may apply a moment after this member.
    tokio::time::sleep(shared.settings.heartbeat).await;
    let others = cluster.members.values().filter(|member| member.id() != me);
    let asked = Vec::from_iter(others.map(|member| async move {
        let (hash, from) = peer::ask_for_hash(shared, tls, member.id(), &member.peer_urls, revision).await.ok()?;
        (from == compacted).then_some(Hash { member: member.id(), hash })
    }));
    std::iter::once(Hash { member: me, hash: own })
        .chain(join_all(asked).await.into_iter().flatten())
        .collect()
}

pub(super) async fn run(shared: Arc<Shared>, tls: Arc<Tls>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        let mut hashes = collect(&shared, &tls).await;
        for _ in 1..TRIES_TO_BREAK_A_TIE {
            if judge(&hashes) == Verdict::Tie {
                tokio::time::sleep(PAUSE_AFTER_A_TIE).await;
                hashes = collect(&shared, &tls).await;
            }
        }
        match judge(&hashes) {
            Verdict::Diverged => return stop_for_good(&shared, describe(&hashes)).await,
            Verdict::Tie if shared.leads() => raise_corrupt(&shared, describe(&hashes)).await,
            Verdict::Sound | Verdict::Tie => {}
        }
    }
}

async fn stop_for_good(shared: &Shared, hashes: String) {
    let directory = shared.settings.data_dir.clone();
    let noted = hashes.clone();
    if let Ok(Err(error)) = blocking(move || write_mark(&directory, &noted)).await {
        tracing::error!(%error, "could not mark the data directory as diverged");
    }
    shared.fail(Error::Diverged { hashes });
}

fn write_mark(directory: &Path, hashes: &str) -> io::Result<()> {
    let mut mark = File::options().write(true).create(true).truncate(true).mode(0o600).open(directory.join(MARK))?;
    // The name comes first, since it alone keeps the member stopped, and a full disk may refuse the text.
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
pub(crate) fn refuse_marked(directory: &Path) -> Result<(), Error> {
    let path = directory.join(MARK);
    match std::fs::read_to_string(&path) {
        Ok(hashes) => Err(Error::Diverged { hashes: format!("{} says: {}", path.display(), hashes.trim_end()) }),
        Err(cause) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&cause.kind()) => Ok(()),
        Err(cause) => Err(keelson_engine::Error::Io { action: "read", path, cause }.into()),
    }
}

/// `--initial-corrupt-check`: refuses to serve data that the members that are up do not share.
pub(crate) async fn check_against_peers(shared: &Shared, tls: &Tls) -> Result<(), Error> {
    let hashes = collect(shared, tls).await;
    match judge(&hashes) {
        Verdict::Sound => Ok(()),
        Verdict::Diverged | Verdict::Tie => Err(Error::Diverged { hashes: describe(&hashes) }),
    }
}

#[cfg(test)]
mod tests {
    use super::{Hash, MemberId, Verdict, judge};

    #[test]
    fn only_a_majority_can_name_the_odd_member() {
        let verdict =
            |hashes: &[u32]| judge(&Vec::from_iter(hashes.iter().map(|&hash| Hash { member: MemberId(1), hash })));
        assert_eq!(verdict(&[7, 7, 7]), Verdict::Sound);
        assert_eq!(verdict(&[7, 9, 7]), Verdict::Sound);
        assert_eq!(verdict(&[9, 7, 7]), Verdict::Diverged);
        assert_eq!(verdict(&[9, 7]), Verdict::Tie);
        assert_eq!(verdict(&[9, 8, 7]), Verdict::Tie);
        assert_eq!(verdict(&[9]), Verdict::Sound);
        assert_eq!(verdict(&[]), Verdict::Sound);
    }
}
