//! Starts and stops a member.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwap;
use keelson_member::watch::Hub;
use keelson_member::{Config, Member, Request};
use keelson_settings::{Settings, Url};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use crate::dispatch::Dispatcher;
use crate::driver::{Driver, Event};
use crate::lanes::{self, Runtime};
use crate::metrics::Metrics;
use crate::net::{self, Clients, Listener, Serves, Tls};
use crate::peer::Peers;
use crate::service::{Session, Tokens};
use crate::shared::{REQUEST_SLOTS, Shared, Waiter, blocking};
use crate::{Error, directory, random_id, upkeep};

/// How long calls in progress get to finish when the member stops.
const GRACE: Duration = Duration::from_secs(2);

/// A running member. It has threads of its own, and needs only some tokio runtime to be awaited on.
pub struct Store {
    shared: Arc<Shared>,
    faults: mpsc::Receiver<Error>,
    clients: Arc<Clients>,
    member: JoinHandle<()>,
    runtimes: Vec<Runtime>,
}

impl Store {
    /// Returns once the member serves clients, which may be before it has a leader.
    pub async fn start(mut settings: Settings) -> Result<Self, Error> {
        crate::fatal::install_hook();
        if !settings.ignored.is_empty() {
            tracing::info!(flags = ?settings.ignored, "these settings have no effect in Keelson");
        }
        if !settings.unknown.is_empty() {
            tracing::warn!(keys = ?settings.unknown, "--config-file has unknown keys, which are ignored; are they misspelt?");
        }
        let client_tls = Tls::new(&settings.client_tls)?;
        let peer_tls = Arc::new(Tls::new(&settings.peer_tls)?);
        upkeep::refuse_marked(&settings.data_dir)?;
        let opened = directory::open(&settings, &peer_tls).await?;
        let peer_listeners = net::bind(&settings.listen_peer)?;
        let client_listeners = bind_clients(&mut settings)?;
        let config = Config {
            name: settings.name.clone(),
            client_urls: settings.advertise_client.clone(),
            heartbeat: settings.heartbeat,
            election: settings.election,
            quota_bytes: settings.quota_bytes,
            strict_reconfig: settings.strict_reconfig,
            force_new_cluster: settings.force_new_cluster,
            seed: random_id(),
        };
        let request_timeout = config.request_timeout();
        let mut member = Member::<Waiter>::start(config, opened)?;
        let first = member.outputs().published.take().expect("a member publishes at its start");
        directory::check_cluster(&settings, member.identity(), &first.cluster)?;
        let alone = first.cluster.is_only_voter(member.identity().member_id());

        let (driver, queues) = Driver::new();
        let dispatcher = Dispatcher::new();
        let nudges = dispatcher.nudges.clone();
        let (faults, faulted) = mpsc::channel(1);
        let shared = Arc::new(Shared {
            identity: member.identity().clone(),
            request_timeout,
            proposer: member.proposer().clone(),
            published: ArcSwap::new(first),
            changes: watch::Sender::new(()),
            stopping: false.into(),
            has_damage: false.into(),
            hub: Arc::new(Hub::new(move || _ = nudges.try_send(()))),
            dispatcher,
            driver,
            slots: Arc::new(Semaphore::new(REQUEST_SLOTS)),
            tokens: Tokens::new(settings.token_ttl),
            metrics: Metrics::new(),
            last_warning_of_caller: None.into(),
            faults,
            settings,
        });

        // Peers have a thread apart from clients, so that no load on those can delay a heartbeat.
        let control = Runtime::start("peers")?;
        let peers = Peers::start(&shared, peer_tls.clone(), &control.handle, peer_listeners)?;
        let (mut runtimes, replies) = lanes::start(&shared)?;
        let clients = Clients::new(&shared, client_tls, runtimes.iter().map(|lane| lane.handle.clone()).collect());
        let control_handle = control.handle.clone();
        runtimes.push(control);
        let member = Driver::start(&shared, member, queues, peers, replies)?;
        let store = Self { shared: shared.clone(), faults: faulted, clients, member, runtimes };

        if alone {
            // Until its first commit it has not applied the end of its log, and even its status would be out of date.
            let _ = timeout(shared.settings.election, shared.linearizable()).await;
        }
        if shared.settings.initial_hash_check
            && let Err(error) = upkeep::check_against_peers(&shared, &peer_tls).await
        {
            return store.stop().await.and(Err(error));
        }
        upkeep::start(&shared, &peer_tls, &control_handle);
        for (listener, serves) in client_listeners {
            control_handle.spawn(store.clients.clone().accept(listener, serves));
        }
        let member = shared.identity.member_id();
        let cluster = shared.identity.cluster_id;
        let member = format!("{member:x}");
        let cluster = format!("{cluster:x}");
        tracing::info!(member, cluster, urls = ?shared.settings.advertise_client, "serving clients");
        Ok(store)
    }

    /// The API for code in this process, which may do anything.
    pub fn session(&self) -> Session {
        Session::trusted(self.shared.clone())
    }

    /// The URLs that clients are told to use.
    pub fn client_urls(&self) -> &[String] {
        &self.shared.settings.advertise_client
    }

    /// Completes if the member cannot go on. The process should then report that and exit, without `stop`.
    pub async fn fault(&mut self) -> Error {
        self.faults.recv().await.expect("the shared state holds a sender")
    }

    /// Hands over the lead, lets calls in progress finish, and closes the data directory.
    pub async fn stop(mut self) -> Result<(), Error> {
        let shared = &self.shared;
        if shared.leads() && shared.state().cluster.voters().count() > 1 {
            match shared.ask(Request::MoveLeader(None)).await {
                Ok(_) => tracing::info!("handed over the lead"),
                Err(error) => tracing::warn!(%error, "could not hand over the lead"),
            }
        }
        shared.stopping.store(true, Ordering::Relaxed);
        shared.changes.send_replace(());
        let _ = timeout(GRACE, self.clients.all_closed()).await;
        shared.driver.post(Event::Stop);
        let member = self.member;
        let runtimes = self.runtimes;
        let _ = blocking(move || {
            let _ = member.join();
            drop(runtimes);
        })
        .await;
        self.faults.try_recv().map_or(Ok(()), Err)
    }
}

/// Also puts the ports that the system chose in place of any port 0 that is advertised.
fn bind_clients(settings: &mut Settings) -> Result<Vec<(Listener, Serves)>, Error> {
    let first = if settings.listen_client_http.is_empty() {
        Serves::Everything
    } else {
        Serves::Grpc
    };
    let groups: [(&[Url], Serves); 3] = [
        (&settings.listen_client, first),
        (&settings.listen_client_http, Serves::Http),
        (&settings.listen_metrics, Serves::Probes),
    ];
    let mut listeners = Vec::new();
    for (urls, serves) in groups {
        for listener in net::bind(urls)? {
            let asked = listener.asked.to_string();
            let advertised = settings.advertise_client.iter_mut().filter(|url| **url == asked);
            advertised.for_each(|url| *url = listener.bound.to_string());
            listeners.push((listener, serves));
        }
    }
    Ok(listeners)
}
