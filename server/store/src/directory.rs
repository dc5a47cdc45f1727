//! Opens the data directory. At a first start it creates one, for a founder or for a member that joins.
//!
//! The `--initial-*` flags decide only that first start. Afterwards the directory is the authority, since members come
//! and go while flags stay as they were.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_engine::disk::{Directory, Disk, WriteMethod};
use keelson_engine::{Engine, Opened, Options, Staging};
use keelson_member::state::{Cluster, MemberRecord, SavedState};
use keelson_member::{DEFAULT_TOKEN, Fault, Identity, InitialState, bootstrap_cluster};
use keelson_settings::Settings;

use crate::net::Tls;
use crate::peer::{self, UNRECORDED};
use crate::{Error, random};

/// How long a joining member keeps asking. A member that it asks may not have applied its addition yet.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
const JOIN_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How the settings, the data directory and the other members disagree about the cluster.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("--initial-cluster does not list this member's name, {name:?}")]
    NameNotListed { name: String },
    #[error("--initial-cluster lists {name:?} at {listed:?}, but --initial-advertise-peer-urls is {advertised:?}")]
    PeerUrlsDiffer { name: String, listed: Vec<String>, advertised: Vec<String> },
    #[error("this member cannot join: {0}")]
    Join(JoinProblem),
    #[error(
        "the data directory {} belongs to another cluster, {cluster_id:x}: {evidence}. Use another directory, or \
         correct the flags",
        directory.display()
    )]
    OtherCluster { directory: PathBuf, cluster_id: u64, evidence: OtherClusterEvidence },
}

/// The last reason why an attempt to join failed. `url` is that of the member that was asked.
#[derive(Debug, thiserror::Error)]
pub enum JoinProblem {
    #[error("--initial-cluster lists no other member")]
    NobodyToAsk,
    #[error("{url}: {cause}")]
    Unreachable { url: String, cause: io::Error },
    #[error("{url} knows no member at {advertised:?}; run `member add` first")]
    NotAdded { url: String, advertised: Vec<String> },
    #[error("{url} says that it has run before; {}", Fault::LostData)]
    HasRunBefore { url: String },
}

/// What shows that a data directory is not of the cluster that the flags describe.
#[derive(Debug, thiserror::Error)]
pub enum OtherClusterEvidence {
    #[error("its token is {stored:?}, not {given:?}")]
    Token { stored: String, given: String },
    #[error("its members are at {stored:?}, and --initial-cluster has none of them")]
    PeerUrls { stored: Vec<String> },
}

/// The cluster that a new data directory starts out in.
struct InitialCluster {
    id: u64,
    members: Cluster,
}

/// Locks the data directory and opens its engine, after creating the member if the directory is empty.
pub(crate) async fn open(settings: &Settings, peer_tls: &Tls) -> Result<Opened, Error> {
    let write_method = if settings.io_uring {
        WriteMethod::detect()
    } else {
        WriteMethod::Pwrite
    };
    let disk: Arc<dyn Disk> = Arc::new(Directory::lock(&settings.data_dir, write_method)?);
    let mut options = Options { checkpoint_entries: settings.checkpoint_entries, ..Options::default() };
    if let Some(entries) = settings.catchup_entries {
        options.retained_entries = entries;
    }

    let opened = loop {
        match Engine::open(disk.clone(), options.clone())? {
            Some(opened) => break opened,
            None => create(settings, peer_tls, disk.clone(), &options).await?,
        }
    };
    let io = if write_method == WriteMethod::Uring { "io_uring" } else { "pwrite" };
    tracing::info!(path = ?settings.data_dir, io, "opened the data directory");
    if opened.torn {
        tracing::warn!("dropped a half-written batch, which was never acknowledged, from the end of the log");
    }
    Ok(opened)
}

/// Writes a new member's identity and first state into an empty directory.
async fn create(settings: &Settings, peer_tls: &Tls, disk: Arc<dyn Disk>, options: &Options) -> Result<(), Error> {
    let cluster = if settings.joins_existing {
        join(settings, peer_tls).await.map_err(ClusterError::Join)?
    } else {
        found(settings)?
    };
    let own_record = own_record(settings, &cluster.members).expect("joining and founding both find this member");
    let identity = Identity {
        cluster_id: cluster.id,
        member_id: own_record.id().0,
        incarnation: random::id(),
        token: settings.initial_cluster_token.clone().unwrap_or_default(),
    };
    let state = SavedState { cluster: cluster.members, ..SavedState::default() };
    let initial = InitialState { joins_existing: settings.joins_existing, ..InitialState::new(&state) };
    keelson_member::create_directory(Staging::new(disk, options), &identity, initial, random::id() as u32)?;
    Ok(())
}

/// The new cluster that the flags describe. Every founder works out the same IDs from them.
fn found(settings: &Settings) -> Result<InitialCluster, ClusterError> {
    let Settings { name, advertise_peer, initial_cluster, .. } = settings;
    let mut founders = initial_cluster.clone();
    if founders.is_empty() {
        founders.push((name.clone(), advertise_peer.clone()));
    }

    let Some((_, listed)) = founders.iter().find(|(founder, _)| founder == name) else {
        return Err(ClusterError::NameNotListed { name: name.clone() });
    };
    if listed.is_empty() || !are_same_urls(listed, advertise_peer) {
        return Err(ClusterError::PeerUrlsDiffer {
            name: name.clone(),
            listed: listed.clone(),
            advertised: advertise_peer.clone(),
        });
    }
    let (members, id) = bootstrap_cluster(founders, settings.initial_cluster_token.as_deref().unwrap_or(DEFAULT_TOKEN));
    Ok(InitialCluster { id, members })
}

/// Asks the other members, again and again, for the cluster that has added this one.
async fn join(settings: &Settings, tls: &Tls) -> Result<InitialCluster, JoinProblem> {
    let other_urls: Vec<_> = listed_urls(settings).filter(|url| !settings.advertise_peer.contains(url)).collect();
    let started = Instant::now();
    let mut problem = JoinProblem::NobodyToAsk;
    while !other_urls.is_empty() && started.elapsed() < JOIN_TIMEOUT {
        for url in &other_urls {
            match try_join(settings, tls, url).await {
                Ok(cluster) => return Ok(cluster),
                // One member's answer tells the operator more than another's silence.
                Err(JoinProblem::Unreachable { .. })
                    if matches!(problem, JoinProblem::NotAdded { .. } | JoinProblem::HasRunBefore { .. }) => {}
                Err(latest) => problem = latest,
            }
        }
        tokio::time::sleep(JOIN_RETRY_PAUSE).await;
    }
    Err(problem)
}

async fn try_join(settings: &Settings, tls: &Tls, url: &str) -> Result<InitialCluster, JoinProblem> {
    let answer = peer::ask_for_members(url, tls).await;
    let answer = answer.map_err(|cause| JoinProblem::Unreachable { url: url.into(), cause })?;
    let Some(own_record) = own_record(settings, &answer.cluster) else {
        return Err(JoinProblem::NotAdded { url: url.into(), advertised: settings.advertise_peer.clone() });
    };
    // The incarnation, and not the name, shows whether a member has run: a founder has a name before its first start,
    // and can still get its data from the leader.
    if own_record.incarnation != UNRECORDED {
        return Err(JoinProblem::HasRunBefore { url: url.into() });
    }
    Ok(InitialCluster { id: answer.cluster_id, members: answer.cluster })
}

/// Refuses a directory that the flags show to be another cluster's. Any lesser difference is ignored.
pub(crate) fn check_cluster(settings: &Settings, identity: &Identity, cluster: &Cluster) -> Result<(), ClusterError> {
    match other_cluster_evidence(settings, identity, cluster) {
        Some(evidence) if !settings.force_new_cluster => Err(ClusterError::OtherCluster {
            directory: settings.data_dir.clone(),
            cluster_id: identity.cluster_id,
            evidence,
        }),
        _ => Ok(()),
    }
}

fn other_cluster_evidence(settings: &Settings, identity: &Identity, cluster: &Cluster) -> Option<OtherClusterEvidence> {
    if let Some(given) = &settings.initial_cluster_token
        && !identity.token.is_empty()
        && *given != identity.token
    {
        return Some(OtherClusterEvidence::Token { stored: identity.token.clone(), given: given.clone() });
    }

    // A lone member may move to another address, since nobody dials it.
    let is_lone_member = settings.initial_cluster.len() == 1 && cluster.members.len() == 1;
    if settings.initial_cluster.is_empty() || is_lone_member {
        return None;
    }
    let stored: Vec<_> = cluster.members.values().flat_map(|member| member.peer_urls.clone()).collect();
    if listed_urls(settings).any(|url| stored.contains(url)) {
        return None;
    }
    Some(OtherClusterEvidence::PeerUrls { stored })
}

/// Every peer URL in `--initial-cluster`.
fn listed_urls(settings: &Settings) -> impl Iterator<Item = &String> {
    settings.initial_cluster.iter().flat_map(|(_, urls)| urls)
}

/// The member that has this one's peer URLs. A member that was just added has no name yet.
fn own_record<'a>(settings: &Settings, cluster: &'a Cluster) -> Option<&'a MemberRecord> {
    cluster
        .members
        .values()
        .find(|member| are_same_urls(&member.peer_urls, &settings.advertise_peer))
}

/// Compares two lists in any order.
fn are_same_urls(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|url| right.contains(url))
}
