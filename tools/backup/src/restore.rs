//! Makes the data directory of one member of a new cluster from a snapshot.
//!
//! Each member is restored on its own, and the restores do not talk to each other. They derive the new ids from the
//! snapshot's contents. So members agree on the ids exactly if they hold the same data, and none of them can be taken
//! for a member of the old cluster.

use std::path::Path;

use aws_lc_rs::rand::{SystemRandom, generate};
use bytes::Bytes;
use keelson_engine::{Options, Revision, Staging};
use keelson_member::state::{Cluster, SavedAuth, SavedLease, SavedState};
use keelson_member::{DEFAULT_TOKEN, Identity, InitialState, bootstrap_cluster, create_directory, member_id};
use keelson_raft::{Index, MemberId};

use crate::snapshot::{Digest, Snapshot, Versions};
use crate::target::Target;
use crate::{PlanError, Progress, Result};

/// This is half of what the engine can count to, which leaves the other half for writes.
pub(crate) const MAX_BUMPED_REVISION: Revision = Revision(1 << 61);

/// Which cluster a restore makes, and which of its members.
///
/// Every member of the new cluster must be given the same file, `members`, `token` and `bump_revision`.
pub struct Plan {
    /// The name of the member to restore.
    pub name: String,
    /// That member's peer URLs, which must be those that `members` lists for it.
    pub peer_urls: Vec<String>,
    /// Each member's name and peer URLs.
    pub members: Vec<(String, Vec<String>)>,
    /// The cluster's token. Restores of one file with different tokens make different clusters.
    pub token: String,
    /// Unless this is 0, the revision rises by this much, and all history before the new revision counts as compacted.
    pub bump_revision: u64,
}

/// The member that a restore has made.
pub struct Restored {
    /// The id of the new cluster.
    pub cluster_id: u64,
    /// The member's id in that cluster.
    pub member_id: MemberId,
    /// The store's revision, after any bump.
    pub revision: Revision,
}

/// Restores a snapshot into `directory`, which must be missing or empty, and stays so unless the restore succeeds.
pub fn restore(snapshot: &Snapshot, directory: &Path, plan: &Plan, progress: &Progress) -> Result<Restored> {
    let peer_urls = plan.listed_peer_urls()?;
    let bumped_revision = plan.bumped_revision(snapshot.revision)?;
    let revision = bumped_revision.unwrap_or(snapshot.revision);
    let compacted = bumped_revision.unwrap_or(snapshot.compacted);
    let versions = if bumped_revision.is_some() {
        Versions::Current
    } else {
        Versions::All
    };

    let target = Target::claim(directory, random())?;
    let mut staging = Staging::new(target.disk.clone(), &Options::default());
    let digest = snapshot.read(versions, progress, |record| Ok(staging.add(record)?))?;

    let salt = id_salt(&digest, revision, &plan.token);
    let (cluster, cluster_id) = bootstrap_cluster(plan.members.iter().cloned(), &salt);
    let member_id = member_id(peer_urls, &salt);
    let identity = Identity { cluster_id, member_id: member_id.0, incarnation: random().max(1), token: String::new() };

    let state = state_for_new_cluster(&snapshot.state, cluster);
    let initial = InitialState { revision, compacted, ..InitialState::new(&state) };
    create_directory(staging, &identity, initial, random() as u32)?;
    target.finish()?;
    Ok(Restored { cluster_id, member_id, revision })
}

impl Default for Plan {
    /// A cluster of one member, with etcd's default name and peer URL.
    fn default() -> Self {
        let name = "default".to_owned();
        let peer_urls = vec!["http://localhost:2380".to_owned()];
        let members = vec![(name.clone(), peer_urls.clone())];
        Self { name, peer_urls, members, token: DEFAULT_TOKEN.into(), bump_revision: 0 }
    }
}

impl Plan {
    /// This member's peer URLs as `members` has them, which is how the other members see them.
    fn listed_peer_urls(&self) -> Result<&[String], PlanError> {
        let Some((_, listed)) = self.members.iter().find(|(name, _)| *name == self.name) else {
            return Err(PlanError::NameNotListed(self.name.clone()));
        };
        let are_all_advertised = listed.iter().all(|url| self.peer_urls.contains(url));
        let are_all_listed = self.peer_urls.iter().all(|url| listed.contains(url));
        if !are_all_advertised || !are_all_listed {
            return Err(PlanError::PeerUrlsDiffer {
                name: self.name.clone(),
                listed: listed.clone(),
                advertised: self.peer_urls.clone(),
            });
        }
        Ok(listed)
    }

    /// The revision after the bump, or `None` if the plan has no bump.
    fn bumped_revision(&self, revision: Revision) -> Result<Option<Revision>, PlanError> {
        if self.bump_revision == 0 {
            return Ok(None);
        }
        match revision.0.checked_add_unsigned(self.bump_revision).map(Revision) {
            Some(bumped) if bumped <= MAX_BUMPED_REVISION => Ok(Some(bumped)),
            _ => Err(PlanError::BumpTooLarge(self.bump_revision)),
        }
    }
}

/// What the new ids are derived from, beside the peer URLs.
fn id_salt(digest: &Digest, revision: Revision, token: &str) -> String {
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{digest} {revision} {token}")
}

/// Keeps the leases and the users. The old cluster's alarms, its tokens and positions in its log mean nothing to the
/// new one.
pub(crate) fn state_for_new_cluster(old: &SavedState, cluster: Cluster) -> SavedState {
    SavedState {
        cluster,
        alarms: Vec::new(),
        leases: old.leases.iter().map(|lease| SavedLease::new(lease.id(), lease.ttl, Index::ZERO)).collect(),
        auth: SavedAuth { token_key: Bytes::new(), ..old.auth.clone() },
    }
}

fn random() -> u64 {
    u64::from_le_bytes(generate(&SystemRandom::new()).expect("the system gives random bytes").expose())
}
