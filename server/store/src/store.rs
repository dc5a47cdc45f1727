//! Starts and stops a member.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_engine::Opened;
use keelson_member::{Config, Member, Request};
use keelson_settings::Settings;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::driver::{Driver, Event};
use crate::lanes::{self, Lane, RuntimeThread};
use crate::net::{self, Clients, Listener, ListenerKind, Tls};
use crate::peer::Peers;
use crate::service::Session;
use crate::shared::{Shared, Waiter, run_blocking};
use crate::{Error, directory, fatal, random, upkeep};

/// How long calls in progress get to finish when the member stops.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// A running member. It has threads of its own, so its methods may be awaited on any tokio runtime.
///
/// A panic in the member's code is logged and ends the whole process, with the exit code 1.
pub struct Store {
    shared: Arc<Shared>,
    faults: mpsc::Receiver<Error>,
    clients: Arc<Clients>,
    member_thread: JoinHandle<()>,
    lanes: Vec<Lane>,
    /// Serves the other members, accepts clients' connections, and runs the upkeep. It is apart from the lanes so that
    /// no load from clients can delay a heartbeat.
    peers_runtime: RuntimeThread,
}

impl Store {
    /// Returns once the member serves clients, which may be before it has a leader.
    ///
    /// The future is boxed so that it is compiled once, and not again in each crate that awaits it.
    pub fn start(settings: Settings) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::open_and_serve(settings))
    }

    async fn open_and_serve(mut settings: Settings) -> Result<Self, Error> {
        fatal::install_hook();
        log_unused_settings(&settings);
        let client_tls = Tls::new(&settings.client_tls)?;
        let peer_tls = Arc::new(Tls::new(&settings.peer_tls)?);
        upkeep::refuse_diverged_directory(&settings.data_dir)?;
        let opened = directory::open(&settings, &peer_tls).await?;
        let peer_listeners = net::bind(&settings.listen_peer)?;
        let client_listeners = bind_clients(&mut settings)?;
        let store = Self::start_threads(settings, opened, client_tls, peer_tls.clone(), peer_listeners)?;

        let shared = store.shared.clone();
        if shared.state().cluster.is_only_voter(shared.identity.member_id()) {
            // Until its first commit a member has not applied the end of its log, and even its status is out of date.
            // A lone voter commits at once, so that is worth waiting for.
            let _ = timeout(shared.settings.election, shared.linearizable_state()).await;
        }
        if shared.settings.initial_hash_check
            && let Err(error) = upkeep::check_against_peers(&shared, &peer_tls).await
        {
            store.stop().await?;
            return Err(error);
        }

        let runtime = &store.peers_runtime.handle;
        upkeep::start(&shared, &peer_tls, runtime);
        for (listener, kind) in client_listeners {
            runtime.spawn(store.clients.clone().accept(listener, kind));
        }
        let member = format!("{:x}", shared.identity.member_id());
        let cluster = format!("{:x}", shared.identity.cluster_id);
        tracing::info!(member, cluster, urls = ?shared.settings.advertise_client, "serving clients");
        Ok(store)
    }

    /// Starts the member and all its threads. It then takes part in its cluster, but accepts no client yet.
    fn start_threads(
        settings: Settings,
        opened: Opened,
        client_tls: Tls,
        peer_tls: Arc<Tls>,
        peer_listeners: Vec<Listener>,
    ) -> Result<Self, Error> {
        let config = member_config(&settings);
        let request_timeout = config.request_timeout();
        let mut member = Member::<Waiter>::start(config, opened)?;
        let first_state = member.outputs().published.take().expect("a member publishes at its start");
        directory::check_cluster(&settings, member.identity(), &first_state.cluster)?;

        let (driver, receivers) = Driver::new();
        let (fault_sender, faults) = mpsc::channel(1);
        let shared = Arc::new(Shared::new(settings, &member, first_state, request_timeout, driver, fault_sender));

        let peers_runtime = RuntimeThread::start("peers")?;
        let peers = Peers::start(&shared, peer_tls, &peers_runtime.handle, peer_listeners)?;
        let lanes = lanes::start(&shared)?;
        let lane_handles = lanes.iter().map(|lane| lane.runtime.handle.clone()).collect();
        let lane_replies = lanes.iter().map(|lane| lane.replies.clone()).collect();
        let clients = Clients::new(&shared, client_tls, lane_handles);
        let member_thread = Driver::start(&shared, member, receivers, peers, lane_replies)?;
        Ok(Self { shared, faults, clients, member_thread, lanes, peers_runtime })
    }

    /// The etcd v3 API for code in this process, which has every permission.
    pub fn session(&self) -> Session {
        Session::trusted(self.shared.clone())
    }

    /// The URLs that clients are told to use.
    pub fn client_urls(&self) -> &[String] {
        &self.shared.settings.advertise_client
    }

    /// Completes if the member cannot go on. The process should then report the error and exit, without `stop`.
    pub async fn fault(&mut self) -> Error {
        self.faults.recv().await.expect("the shared state holds a sender")
    }

    /// Hands over the lead, lets calls in progress finish, and closes the data directory.
    pub async fn stop(self) -> Result<(), Error> {
        let Self { shared, mut faults, clients, member_thread, lanes, peers_runtime } = self;
        if shared.is_leader() && shared.state().cluster.voters().count() > 1 {
            match shared.request(Request::MoveLeader(None)).await {
                Ok(_) => tracing::info!("handed over the lead"),
                Err(error) => tracing::warn!(%error, "could not hand over the lead"),
            }
        }

        shared.begin_stopping();
        let _ = timeout(STOP_GRACE, clients.all_closed()).await;

        shared.driver.post(Event::Stop);
        let join_threads = move || {
            let _ = member_thread.join();
            drop(lanes);
            drop(peers_runtime);
        };
        let _ = run_blocking(join_threads).await;
        match faults.try_recv() {
            Ok(fault) => Err(fault),
            Err(_) => Ok(()),
        }
    }
}

fn log_unused_settings(settings: &Settings) {
    if !settings.ignored.is_empty() {
        tracing::info!(flags = ?settings.ignored, "these settings have no effect in Keelson");
    }
    if !settings.unknown.is_empty() {
        let keys = &settings.unknown;
        tracing::warn!(?keys, "--config-file has unknown keys, which are ignored; are they misspelt?");
    }
}

fn member_config(settings: &Settings) -> Config {
    Config {
        name: settings.name.clone(),
        client_urls: settings.advertise_client.clone(),
        heartbeat: settings.heartbeat,
        election: settings.election,
        quota_bytes: settings.quota_bytes,
        strict_reconfig: settings.strict_reconfig,
        force_new_cluster: settings.force_new_cluster,
        seed: random::id(),
    }
}

/// Listens on every URL for clients. An advertised URL with port 0 gets the port that the system chose for it.
fn bind_clients(settings: &mut Settings) -> Result<Vec<(Listener, ListenerKind)>, Error> {
    let has_http_urls = !settings.listen_client_http.is_empty();
    let main_kind = if has_http_urls {
        ListenerKind::Grpc
    } else {
        ListenerKind::Everything
    };
    let groups = [
        (&settings.listen_client, main_kind),
        (&settings.listen_client_http, ListenerKind::Http),
        (&settings.listen_metrics, ListenerKind::Probes),
    ];

    let mut listeners = Vec::new();
    for (urls, kind) in groups {
        for listener in net::bind(urls)? {
            let requested_url = listener.requested_url.to_string();
            for advertised in &mut settings.advertise_client {
                if *advertised == requested_url {
                    *advertised = listener.bound_url.to_string();
                }
            }
            listeners.push((listener, kind));
        }
    }
    Ok(listeners)
}
