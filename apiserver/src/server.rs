//! Starts and stops one API server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use keelson_api::tls::{read_certificates, read_key};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::api::Api;
use crate::net::{self, Tls};
use crate::registry::{Registry, feed};
use crate::status::Status;
use crate::storage::Storage;
use crate::store::Store;
use crate::{compactor, namespaces};

/// How long a start goes on trying a store that is down or has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(50);

pub struct Config {
    /// The server's certificate chain, in PEM.
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// The authorities of client certificates. Without any, nobody gets past the health checks.
    pub client_ca_file: Option<PathBuf>,
    /// What every key in the store begins with.
    pub prefix: String,
    /// Zero leaves compaction to others.
    pub compaction_interval: Duration,
    /// Whether to empty and remove deleted namespaces, as a namespace controller does. Only the kinds served here are
    /// emptied, so this is for a store that holds no others.
    pub finish_namespaces: bool,
}

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A running server. Dropping it also stops it, but does not wait.
pub struct Server {
    registry: Arc<Registry>,
    background: JoinSet<()>,
    stop: watch::Sender<()>,
    serving: JoinHandle<()>,
}

impl Config {
    /// The rest is as kube-apiserver has it by default.
    pub fn new(cert_file: PathBuf, key_file: PathBuf, client_ca_file: Option<PathBuf>) -> Self {
        let (prefix, compaction_interval) = ("/registry".to_owned(), Duration::from_secs(300));
        Self { cert_file, key_file, client_ca_file, prefix, compaction_interval, finish_namespaces: false }
    }

    fn tls(&self) -> Result<Tls, Error> {
        let chain = read_certificates(&self.cert_file).map_err(Error::new)?;
        let key = read_key(&self.key_file).map_err(Error::new)?;
        let authorities = self.client_ca_file.as_deref().map(read_certificates).transpose().map_err(Error::new)?;
        Tls::new(chain, key, authorities.unwrap_or_default()).map_err(|error| {
            Error::new(format!(
                "cannot serve TLS with {} and {}: {error}",
                self.cert_file.display(),
                self.key_file.display()
            ))
        })
    }
}

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl Server {
    /// Returns once the caches are full and the system namespaces exist. Clients that connect sooner wait.
    pub async fn start(config: Config, listener: TcpListener, store: Arc<dyn Store>) -> Result<Self, Error> {
        let (tls, address) = (config.tls()?, listener.local_addr().map_err(Error::new)?);
        let prefix: String =
            config.prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect();
        let (storage, registry) = open_patiently(&store, &prefix).await?;

        let mut background = JoinSet::new();
        for resource in registry.resources() {
            background.spawn(feed::follow(Arc::clone(resource)));
        }
        background.spawn(namespaces::keep_system(Arc::clone(&registry)));
        if config.finish_namespaces {
            background.spawn(namespaces::finish_deletions(Arc::clone(&registry)));
        }
        if !config.compaction_interval.is_zero() {
            background.spawn(compactor::run(storage.clone(), config.compaction_interval));
        }
        let (stop, stopped) = watch::channel(());
        let api = Arc::new(Api::new(Arc::clone(&registry), storage, address));
        Ok(Self { registry, background, stop, serving: tokio::spawn(net::serve(listener, tls, api, stopped)) })
    }

    /// Stops accepting, ends every watch, and gives other requests two seconds to finish.
    pub async fn stop(mut self) {
        self.stop.send_replace(());
        self.registry.resources().iter().for_each(|resource| resource.cache.stop());
        _ = self.serving.await;
        self.background.shutdown().await;
    }
}

async fn open_patiently(store: &Arc<dyn Store>, prefix: &str) -> Result<(Storage, Arc<Registry>), Error> {
    let (deadline, mut reported) = (Instant::now() + START_TIMEOUT, String::new());
    loop {
        let cause = match open(Arc::clone(store), prefix).await {
            Ok(opened) => return Ok(opened),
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

async fn open(store: Arc<dyn Store>, prefix: &str) -> Result<(Storage, Arc<Registry>), Status> {
    let storage = Storage::open(store, prefix).await?;
    let registry = Arc::new(Registry::new(&storage, prefix));
    // Only what is missing is written, so that a server can start on a store that is out of space.
    feed::fill(registry.namespaces()).await?;
    namespaces::create_system(&registry).await?;
    try_join_all(registry.resources().iter().map(|resource| feed::fill(resource))).await?;
    Ok((storage, registry))
}
