//! Starts and stops one API server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::audit::Audit;
use crate::flow::Flow;
use keelson_auth::authn::{Authenticator, ServerInfo};
use keelson_auth::authz::Chain;
use keelson_listen::{Callers, TcpListener};
use keelson_model::status::Status;
use keelson_net::serving::Tls;
use keelson_registry::{Hooks, Registry};
use keelson_resources::namespaces::NamespaceLifecycle;
use keelson_resources::services::Services;
use keelson_storage::encryption::Encryption;
use keelson_storage::{Catalog, Settings, Storage, StorageOverride, Store, compactor};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::api::{self, Actions, Api, Filters, Metrics};
use crate::read_only::{self, ReadOnly};
use crate::{Flags, controllers, net, system};

/// How long a start goes on trying a store that is down or has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(50);
/// At a stop: for leaving the endpoints of the `kubernetes` Service, and again for the writes that have lost their
/// clients, and for the last audit events.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A running server. Dropping it also stops it, but does not wait.
pub struct Server {
    api: Arc<Api>,
    /// Unless it is read-only.
    services: Option<Arc<Services>>,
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
        flags.check()?;
        let address = listener.address();
        let incoming = listener.incoming(Callers::Clients).map_err(Error::new)?;
        keelson_kinds::workloads::allow_privileged(flags.allow_privileged == Some(true));
        let (cert_file, key_file) = flags.serving.identity(&flags.host_names())?;
        let port = flags.serving.keelson_advertise_port.unwrap_or(address.port());
        let public = SocketAddr::new(flags.advertise_address().unwrap_or(address.ip()), port);
        let external = flags.serving.external_address(public);
        let site = ServerInfo { address: &external, allows_everyone: flags.authorization.allows_everyone() };
        let authenticator = Authenticator::new(&flags.authentication, site).map_err(Error::new)?;
        let client_ca_names = {
            let authenticator = Arc::clone(&authenticator);
            move || authenticator.client_ca_names()
        };
        let tls = Tls::new(&cert_file, &key_file, &flags.tls, client_ca_names).map_err(Error::new)?;
        let services = Arc::new(Services::new(&flags.services, public).map_err(Error::new)?);
        let controllers = flags
            .controllers
            .settings(&cert_file, flags.authentication.service_account_signing_key_file.as_deref())?;

        let audit = Audit::new(&flags.audit).map_err(Error)?;

        let mut background = JoinSet::new();
        let catalog = Arc::new(Catalog::new(settings(&flags, store, &mut background).await?));
        let authorizer = Chain::new(&flags.authorization, &catalog).map_err(Error::new)?;
        let mut webhooks = keelson_resources::services::WebhookClient::new(flags.services.enable_aggregator_routing);
        if flags.read_only {
            let advice = "ask for the version that is stored, as in kubectl get PLURAL.VERSION.GROUP";
            webhooks = webhooks.with_credentials(move |_| Err(format!("{}; {advice}", read_only::WHY)));
        }
        let definitions = Arc::new(keelson_extensions::crd::Definitions::new(Arc::new(webhooks)));
        let mut metrics = Metrics::new();
        let flow = Arc::new(Flow::new(&flags.flow, &catalog, &mut metrics.registry).map_err(Error)?);
        let admission = keelson_admission::stages(&flags.admission, &catalog, flags.services.enable_aggregator_routing)
            .map_err(Error::new)?;
        let hooks = Hooks {
            authorizer: authorizer.clone(),
            admission: if flags.read_only { vec![Arc::new(ReadOnly)] } else { admission },
            commit_hooks: vec![Arc::new(authorizer.escalation_check()), services.commit_hook(), definitions.clone()],
            namespaces: Arc::new(NamespaceLifecycle),
        };
        let registry = Arc::new(Registry::new(catalog, hooks));
        let actions = Actions { authentication: authenticator.actions(), authorization: authorizer.actions() };
        patiently(async || registry.catalog().fill().await).await?;
        let filters = Filters { authenticator: Arc::clone(&authenticator), flow: Arc::clone(&flow), audit };
        let api_settings = api::Settings {
            public_address: public,
            request_timeout: flags.serving.request_timeout,
            strict_transport_security: flags.serving.transport_security()?,
        };
        let api = Arc::new(Api::new(Arc::clone(&registry), actions, filters, metrics, api_settings));
        let follow_definitions = definitions.start(&registry);
        background.spawn(Arc::clone(&tls).maintain());
        background.spawn(Arc::clone(&api).keep_dropping_outdated_documents());
        let services = (!flags.read_only).then_some(services);
        if let Some(services) = services.clone() {
            patiently(async || system::create(&registry).await).await?;
            // A store that takes no writes must not keep the server from serving reads, so these are tried again later.
            let (roles, levels, service) =
                tokio::join!(authorizer.bootstrap(&registry), flow.bootstrap(&registry), services.start(&registry));
            if roles.is_err() {
                background.spawn(system::retry_roles(Arc::clone(&authorizer), Arc::clone(&registry)));
            }
            if let Err(error) = roles.and(levels).and(service) {
                tracing::warn!(%error, "cannot create the default objects yet");
            }
            background.spawn(follow_definitions);
            background.spawn(keelson_extensions::api_services::maintain(Arc::clone(&registry)));
            background.spawn(system::keep(Arc::clone(&registry)));
            background.spawn(authenticator.maintain(Arc::clone(&registry)));
            background.spawn(authorizer.maintain());
            background.spawn(async move { _ = tokio::join!(services.run(&registry), flow.maintain(&registry)) });
            if let Some(settings) = controllers {
                background.spawn(controllers::run(Arc::clone(&api), settings));
            }
        } else if registry.catalog().namespaces().cache.count() == 0 {
            tracing::warn!("the snapshot has no namespace under {}; see --etcd-prefix", flags.store.etcd_prefix);
        }
        let (stop, stopped) = watch::channel(());
        let acceptor = net::Acceptor { tls, serves_http2: flags.tls.serves_http2(), api: Arc::clone(&api) };
        let serving = tokio::spawn(acceptor.serve(incoming, stopped));
        Ok(Self {
            api,
            services,
            background,
            stop,
            serving,
            shutdown_delay: flags.serving.shutdown_delay_duration,
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.api.registry
    }

    /// Fails `/readyz` for the shutdown delay. Then stops accepting, ends every watch, and gives other requests two
    /// seconds to finish.
    pub async fn stop(mut self) {
        self.api.begin_shutdown();
        self.background.shutdown().await;
        let leave = self
            .services
            .as_ref()
            .map(|services| timeout(LEAVE_TIMEOUT, services.leave(&self.api.registry)));
        _ = tokio::join!(futures_util::future::OptionFuture::from(leave), sleep(self.shutdown_delay));
        self.stop.send_replace(());
        self.api.registry.catalog().stop();
        _ = (&mut self.serving).await;
        _ = timeout(LEAVE_TIMEOUT, self.api.finish_writes()).await;
        _ = timeout(LEAVE_TIMEOUT, self.api.flush_audit()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.api.registry.catalog().stop();
    }
}

/// Opens each store, and starts its compaction.
async fn settings(flags: &Flags, store: Arc<dyn Store>, background: &mut JoinSet<()>) -> Result<Settings, Error> {
    let encryption = Encryption::new(&flags.encryption).map_err(Error::new)?;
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
        settings
            .overrides
            .push(StorageOverride { group: moved.group.clone(), plural: moved.plural.clone(), storage });
    }
    settings.shows_snapshot = flags.read_only;
    settings.strategies = keelson_extensions::crd::strategy;
    if let Some(encryption) = encryption {
        background.spawn(Arc::clone(&encryption).maintain());
        settings.transform = Box::new(move |group, plural| encryption.transform(group, plural));
    }
    settings.event_ttl = flags.store.event_ttl;
    let runtime_config = flags.runtime_config()?;
    settings.enabled = Box::new(move |names| runtime_config.is_enabled(names));
    Ok(settings)
}

async fn patiently<T>(mut step: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Error> {
    let deadline = Instant::now() + START_TIMEOUT;
    let mut reported = String::new();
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
