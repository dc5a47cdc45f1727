//! Opens the data directory, or makes it for a founder or for a member that joins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_engine::disk::{Directory, Disk, WriteMethod};
use keelson_engine::{Engine, Opened, Options, Staging};
use keelson_member::state::{Cluster, SavedState};
use keelson_member::{DEFAULT_TOKEN, Identity, InitialState, bootstrap_cluster};
use keelson_raft::MemberId;
use keelson_settings::Settings;

use crate::net::Tls;
use crate::{Error, peer, random_id};

/// The member that is asked may not have applied this one's addition yet.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn open(settings: &Settings, peer_tls: &Tls) -> Result<Opened, Error> {
    let io = if settings.io_uring {
        WriteMethod::detect()
    } else {
        WriteMethod::Pwrite
    };
    let disk: Arc<dyn Disk> = Arc::new(Directory::lock(&settings.data_dir, io)?);
    let mut options = Options { checkpoint_entries: settings.checkpoint_entries, ..Options::default() };
    options.retained_entries = settings.catchup_entries.unwrap_or(options.retained_entries);
    loop {
        if let Some(opened) = Engine::open(disk.clone(), options.clone())? {
            let io = if io == WriteMethod::Uring { "io_uring" } else { "pwrite" };
            tracing::info!(path = ?settings.data_dir, io, "opened the data directory");
            if opened.torn {
                tracing::warn!("dropped a half-written batch, which was never acknowledged, from the end of the log");
            }
            return Ok(opened);
        }
        let (cluster, cluster_id) = if settings.joins_existing {
            join(settings, peer_tls).await?
        } else {
            found(settings)?
        };
        let identity = Identity {
            cluster_id,
            member_id: own_id(settings, &cluster).expect("the list was checked").0,
            incarnation: random_id(),
            token: settings.initial_cluster_token.clone().unwrap_or_default(),
        };
        let staging = Staging::new(disk.clone(), &options);
        let state = SavedState { cluster, ..SavedState::default() };
        let initial = InitialState { joins_existing: settings.joins_existing, ..InitialState::new(&state) };
        keelson_member::create_directory(staging, &identity, initial, random_id() as u32)?;
    }
}

fn same_urls(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|url| b.contains(url))
}

fn own_id(settings: &Settings, cluster: &Cluster) -> Option<MemberId> {
    cluster
        .members
        .values()
        .find(|member| same_urls(&member.peer_urls, &settings.advertise_peer))
        .map(|member| member.id())
}

fn found(settings: &Settings) -> Result<(Cluster, u64), Error> {
    let Settings { name, advertise_peer, initial_cluster, .. } = settings;
    let members = if initial_cluster.is_empty() {
        vec![(name.clone(), advertise_peer.clone())]
    } else {
        initial_cluster.clone()
    };
    match members.iter().find(|member| member.0 == *name) {
        None => Err(Error::Cluster(format!("--initial-cluster does not list this member's name, {name:?}"))),
        Some((_, listed)) if listed.is_empty() || !same_urls(listed, advertise_peer) => Err(Error::Cluster(format!(
            "--initial-cluster lists {name:?} at {listed:?}, but --initial-advertise-peer-urls is {advertise_peer:?}"
        ))),
        Some(_) => Ok(bootstrap_cluster(members, settings.initial_cluster_token.as_deref().unwrap_or(DEFAULT_TOKEN))),
    }
}

/// Asks the other members for the cluster that has added this one.
async fn join(settings: &Settings, tls: &Tls) -> Result<(Cluster, u64), Error> {
    let others = settings.initial_cluster.iter().flat_map(|member| &member.1);
    let others: Vec<_> = others.filter(|url| !settings.advertise_peer.contains(url)).collect();
    let started = Instant::now();
    let mut problem = "--initial-cluster lists no other member".to_owned();
    let mut answered = false;
    while !others.is_empty() && started.elapsed() < JOIN_PATIENCE {
        for url in &others {
            match peer::ask_for_members(url, tls).await {
                Ok((cluster, cluster_id)) => {
                    answered = true;
                    problem = match own_id(settings, &cluster).and_then(|id| cluster.member(id)) {
                        // A founder has a name before it starts, and gets its data from the leader just the same.
                        Some(member) if member.incarnation == 0 => return Ok((cluster, cluster_id)),
                        Some(_) => format!("{url} says that it has run before; {}", keelson_member::Fault::LostData),
                        None => {
                            format!("{url} knows no member at {:?}; run `member add` first", settings.advertise_peer)
                        }
                    };
                }
                Err(error) if !answered => problem = format!("{url}: {error}"),
                Err(_) => {}
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err(Error::Cluster(format!("this member cannot join: {problem}")))
}

/// Refuses a directory that the flags show to be another cluster's. Short of that they are ignored after the first
/// start, since members come and go while flags stay as they were.
pub(crate) fn check_cluster(settings: &Settings, identity: &Identity, cluster: &Cluster) -> Result<(), Error> {
    let listed: Vec<_> = settings.initial_cluster.iter().flat_map(|member| &member.1).collect();
    let stored: Vec<_> = cluster.members.values().flat_map(|member| &member.peer_urls).collect();
    // A lone member may move to another address, since nobody dials it.
    let lone = settings.initial_cluster.len() == 1 && cluster.members.len() == 1;
    let strangers = !listed.is_empty() && !lone && !listed.iter().any(|url| stored.contains(url));
    let difference = match &settings.initial_cluster_token {
        _ if settings.force_new_cluster => return Ok(()),
        Some(token) if !identity.token.is_empty() && *token != identity.token => {
            format!("its token is {:?}, not {token:?}", identity.token)
        }
        _ if strangers => format!("its members are at {stored:?}, and --initial-cluster has none of them"),
        _ => return Ok(()),
    };
    Err(Error::Cluster(format!(
        "the data directory {} belongs to another cluster, {:x}: {difference}. Use another directory, or correct the flags",
        settings.data_dir.display(),
        identity.cluster_id
    )))
}
