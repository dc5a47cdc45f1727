//! Starts and stops one API server.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::tls::{read_certificates, read_key};
use keelson_model::status::Status;
use keelson_registry::{Hooks, Registry, Settings, Storage, Store, compactor};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::api::{Api, Masters};
use crate::net::{self, Tls};
use crate::{Flags, system};

/// How long a start goes on trying a store that is down or has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(50);

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A running server. Dropping it also stops it, but does not wait.
pub struct Server {
    api: Arc<Api>,
    background: JoinSet<()>,
    stop: watch::Sender<()>,
    serving: JoinHandle<()>,
    shutdown_delay: Duration,
}

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl Server {
    /// Returns once the caches are full and the system's objects exist. Clients that connect sooner wait.
    pub async fn start(flags: Flags, listener: TcpListener, store: Arc<dyn Store>) -> Result<Self, Error> {
        flags.upstream.judge()?;
        let address = listener.local_addr().map_err(Error::new)?;
        let (cert_file, key_file) = flags.serving.identity()?;
        let chain = read_certificates(&cert_file).map_err(Error::new)?;
        let key = read_key(&key_file).map_err(Error::new)?;
        let authorities = flags.client_ca_file.as_deref().map(read_certificates).transpose().map_err(Error::new)?;
        let tls = Tls::new(chain, key, authorities.unwrap_or_default()).map_err(Error::new)?;

        let mut background = JoinSet::new();
        let registry = Arc::new(Registry::new(settings(&flags, store, &mut background).await?));
        registry.install(Hooks {
            authorizer: Arc::new(Masters),
            admission: Vec::new(),
            companions: Vec::new(),
            actions: Vec::new(),
        });
        patiently(async || {
            registry.fill().await?;
            system::create(&registry).await
        })
        .await?;
        background.spawn(system::keep(Arc::clone(&registry)));

        let (stop, stopped) = watch::channel(());
        let api = Arc::new(Api::new(registry, address, flags.serving.request_timeout));
        let serving = tokio::spawn(net::serve(listener, tls, Arc::clone(&api), stopped));
        Ok(Self { api, background, stop, serving, shutdown_delay: flags.serving.shutdown_delay_duration })
    }

    /// Fails `/readyz` for the shutdown delay. Then stops accepting, ends every watch, and gives other requests two
    /// seconds to finish.
    pub async fn stop(mut self) {
        self.api.begin_shutdown();
        sleep(self.shutdown_delay).await;
        self.background.shutdown().await;
        self.stop.send_replace(());
        self.api.registry.stop();
        _ = (&mut self.serving).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.api.registry.stop();
    }
}

/// Opens each store, and starts its compaction.
async fn settings(flags: &Flags, store: Arc<dyn Store>, background: &mut JoinSet<()>) -> Result<Settings, Error> {
    let mut open = async |store: Arc<dyn Store>| {
        let storage =
            patiently(async || Ok(Storage::open(Arc::clone(&store), &flags.store.etcd_prefix).await?)).await?;
        if !flags.store.etcd_compaction_interval.is_zero() {
            background.spawn(compactor::run(storage.clone(), flags.store.etcd_compaction_interval));
        }
        Ok::<_, Error>(storage)
    };
    let mut settings = Settings::new(open(store).await?);
    for moved in &flags.store.etcd_servers_overrides {
        let storage = open(Arc::new(flags.store.client(&moved.servers)?)).await?;
        settings.overrides.push((moved.group.clone(), moved.plural.clone(), storage));
    }
    settings.event_ttl = flags.store.event_ttl;
    let runtime_config = flags.runtime_config.clone();
    settings.enabled = Box::new(move |names| crate::flags::is_enabled(&runtime_config, names));
    Ok(settings)
}

async fn patiently<T>(mut step: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Error> {
    let (deadline, mut reported) = (Instant::now() + START_TIMEOUT, String::new());
    loop {
        let cause = match step().await {
            Ok(done) => return Ok(done),
            Err(status) => status.to_string(),
        };
        if Instant::now() >= deadline {
            return Err(Error(format!("cannot use the store: {cause}")));
        } else if cause != reported {
            tracing::warn!(cause, "waiting for the store");
            reported = cause;
        }
        sleep(START_PAUSE).await;
    }
}
