//! Makes the data directory of one member of a new cluster from a snapshot.

use std::path::Path;

use aws_lc_rs::rand::{SystemRandom, generate};
use keelson_engine::{Options, Revision, Staging};
use keelson_member::state::{Cluster, SavedAuth, SavedLease, SavedState};
use keelson_member::{DEFAULT_TOKEN, Identity, InitialState, bootstrap_cluster, member_id};
use keelson_raft::MemberId;

use crate::snapshot::{Snapshot, Versions};
use crate::target::Target;
use crate::{Error, Progress, Result};

/// Half of what the engine can count to, which leaves the other half for writes.
const MAX_BUMPED_REVISION: i64 = 1 << 61;

/// Every member of the new cluster must be given the same file, `members`, `token` and `bump_revision`.
pub struct Plan {
    /// This member's.
    pub name: String,
    pub peer_urls: Vec<String>,
    /// Each member's name and peer URLs.
    pub members: Vec<(String, Vec<String>)>,
    pub token: String,
    /// Unless 0, the revision rises by this much, and all history before it counts as compacted.
    pub bump_revision: u64,
}

pub struct Restored {
    pub cluster_id: u64,
    pub member_id: MemberId,
    pub revision: Revision,
}

/// A lone member, named and placed as by default.
impl Default for Plan {
    fn default() -> Self {
        let name = "default".to_owned();
        let peer_urls = vec!["http://localhost:2380".to_owned()];
        let members = vec![(name.clone(), peer_urls.clone())];
        Self { name, peer_urls, members, token: DEFAULT_TOKEN.into(), bump_revision: 0 }
    }
}

impl Plan {
    /// This member's URLs, as the list has them.
    fn listed_urls(&self) -> Result<&[String]> {
        let Self { name, peer_urls, members, .. } = self;
        let Some((_, listed)) = members.iter().find(|member| member.0 == *name) else {
            return Err(Error::Plan(format!("--initial-cluster does not list this member's name, {name:?}")));
        };
        if !(listed.iter().all(|url| peer_urls.contains(url)) && peer_urls.iter().all(|url| listed.contains(url))) {
            return Err(Error::Plan(format!(
                "--initial-cluster lists {name:?} at {listed:?}, but --initial-advertise-peer-urls is {peer_urls:?}"
            )));
        }
        Ok(listed)
    }
}

/// `directory` must be missing or empty, and stays so unless this succeeds.
pub fn restore(snapshot: &Snapshot, directory: &Path, plan: &Plan, progress: &Progress) -> Result<Restored> {
    let urls = plan.listed_urls()?;
    let bump = plan.bump_revision;
    let (revision, compacted, versions) = match snapshot.revision.0.checked_add_unsigned(bump) {
        _ if bump == 0 => (snapshot.revision, snapshot.compacted, Versions::All),
        Some(bumped @ ..=MAX_BUMPED_REVISION) => (Revision(bumped), Revision(bumped), Versions::Current),
        _ => {
            return Err(Error::Plan(format!("--bump-revision {bump} takes the revision past {MAX_BUMPED_REVISION}")));
        }
    };
    let target = Target::claim(directory, random())?;
    let mut staging = Staging::new(target.disk.clone(), &Options::default());
    let digest = snapshot.read(versions, progress, |record| Ok(staging.add(record)?))?;

    // Members agree on the ids exactly if they hold the same data, and none can be taken for one of the old cluster.
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let salt = format!("{digest} {revision} {}", plan.token);
    let (cluster, cluster_id) = bootstrap_cluster(plan.members.iter().cloned(), &salt);
    let member_id = member_id(urls, &salt);
    let identity = Identity { cluster_id, member_id: member_id.0, incarnation: random().max(1), token: String::new() };
    let state = carried_over(&snapshot.state, cluster);
    let initial = InitialState { revision, compacted, ..InitialState::new(&state) };
    keelson_member::create_directory(staging, &identity, initial, random() as u32)?;
    target.finish()?;
    Ok(Restored { cluster_id, member_id, revision })
}

/// The old cluster's alarms, tokens and places in its log mean nothing to the new one.
pub(crate) fn carried_over(old: &SavedState, cluster: Cluster) -> SavedState {
    SavedState {
        cluster,
        alarms: Vec::new(),
        leases: old.leases.iter().map(|lease| SavedLease { renewed: 0, ..*lease }).collect(),
        auth: SavedAuth { token_key: Default::default(), ..old.auth.clone() },
    }
}

fn random() -> u64 {
    u64::from_le_bytes(generate(&SystemRandom::new()).expect("the system gives random bytes").expose())
}
