//! Starts and stops one API server.
//!
//! A start reads its files first, so that a bad flag is reported without waiting for the store. It then opens the
//! store, fills the caches, writes the default objects, and only then accepts connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keelson_auth::authn::{Authenticator, ServerInfo};
use keelson_auth::authz::Chain;
use keelson_extensions::api_services;
use keelson_extensions::crd::Definitions;
use keelson_listen::{Callers, TcpListener};
use keelson_model::status::Status;
use keelson_net::serving::Tls;
use keelson_registry::{Hooks, Registry};
use keelson_resources::namespaces::NamespaceLifecycle;
use keelson_resources::services::{Services, WebhookClient};
use keelson_storage::encryption::Encryption;
use keelson_storage::{Catalog, Settings, Storage, StorageOverride, Store, compactor};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::api::{self, Actions, Api, Filters, Metrics};
use crate::audit::Audit;
use crate::flow::FlowControl;
use crate::read_only::{self, ReadOnly};
use crate::{Error, Flags, controllers, net, system};

/// How long each step of a start keeps trying a store that is down or has no leader.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a stop waits for each of these: leaving the endpoints of the `kubernetes` Service, the writes whose clients
/// have gone, and the last audit events.
const STOP_STEP_TIMEOUT: Duration = Duration::from_secs(2);

/// A running server. Dropping it also stops it, but does not wait.
pub struct Server {
    api: Arc<Api>,
    /// `None` on a read-only server, which does not join the `kubernetes` Service.
    services: Option<Arc<Services>>,
    /// The tasks that run until the server stops.
    background: JoinSet<()>,
    /// Tells `serving` to stop accepting connections, and to close those that are open.
    stop: watch::Sender<()>,
    serving: JoinHandle<()>,
    shutdown_delay: Duration,
}

/// The parts of a server that are built from the flags and from files, without the store.
struct Configured {
    /// The address that the server gives as its own.
    public_address: SocketAddr,
    authenticator: Arc<Authenticator>,
    tls: Arc<Tls>,
    services: Arc<Services>,
    /// `None` if the controllers do not run in this process.
    controllers: Option<keelson_controllers::Settings>,
    audit: Option<Arc<Audit>>,
}

/// The parts of a server that read the catalog's caches.
struct Core {
    registry: Arc<Registry>,
    authorizer: Arc<Chain>,
    definitions: Arc<Definitions>,
    flow: Arc<FlowControl>,
}

impl Server {
    /// Completes once the caches are full and the system's objects exist. Clients that connect sooner wait.
    // This returns a boxed future because the body of an `async fn` is compiled again in each crate that awaits it,
    // which lengthens the build.
    pub fn start(
        flags: Flags,
        listener: TcpListener,
        store: Arc<dyn Store>,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::run_start_steps(flags, listener, store))
    }

    async fn run_start_steps(flags: Flags, listener: TcpListener, store: Arc<dyn Store>) -> Result<Self, Error> {
        flags.validate()?;
        let listen_address = listener.address();
        let incoming = listener.incoming(Callers::Clients).map_err(Error::Accept)?;
        keelson_kinds::workloads::allow_privileged(flags.allow_privileged == Some(true));
        let mut configured = Configured::new(&flags, listen_address)?;

        let mut background = JoinSet::new();
        let mut metrics = Metrics::new();
        let catalog = open_catalog(&flags, store, &mut background).await?;
        let core = Core::new(&flags, catalog, &configured.services, &mut metrics)?;
        retry_store(|| core.registry.catalog().fill()).await?;

        let api = build_api(&flags, &configured, &core, metrics)?;
        let follow_definitions = core.definitions.start(&core.registry);
        background.spawn(Arc::clone(&configured.tls).maintain());
        background.spawn(Arc::clone(&api).keep_dropping_outdated_documents());
        if flags.read_only {
            warn_if_snapshot_is_empty(&flags, core.registry.catalog());
        } else {
            core.create_default_objects(&configured.services, &mut background).await?;
            background.spawn(follow_definitions);
            core.spawn_maintenance(&configured, &mut background);
            if let Some(settings) = configured.controllers.take() {
                background.spawn(controllers::run(Arc::clone(&api), settings));
            }
        }

        let (stop, stopped) = watch::channel(());
        let acceptor =
            net::Acceptor { tls: configured.tls, serves_http2: flags.tls.serves_http2(), api: Arc::clone(&api) };
        Ok(Self {
            api,
            services: (!flags.read_only).then_some(configured.services),
            background,
            stop,
            serving: tokio::spawn(acceptor.serve(incoming, stopped)),
            shutdown_delay: flags.serving.shutdown_delay_duration,
        })
    }

    /// The server's objects, for a caller in the same process. Writes through it skip authorization and audit.
    pub fn registry(&self) -> &Registry {
        &self.api.registry
    }

    /// Fails `/readyz` for the shutdown delay. Then stops accepting, ends every watch, and gives other requests two
    /// seconds to finish.
    pub async fn stop(mut self) {
        self.api.begin_shutdown();
        self.background.shutdown().await;
        let leave_endpoints = async {
            if let Some(services) = &self.services {
                _ = timeout(STOP_STEP_TIMEOUT, services.leave(&self.api.registry)).await;
            }
        };
        tokio::join!(leave_endpoints, sleep(self.shutdown_delay));

        self.stop.send_replace(());
        self.api.registry.catalog().stop();
        _ = (&mut self.serving).await;
        _ = timeout(STOP_STEP_TIMEOUT, self.api.finish_writes()).await;
        _ = timeout(STOP_STEP_TIMEOUT, self.api.flush_audit()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.api.registry.catalog().stop();
    }
}

impl Configured {
    fn new(flags: &Flags, listen_address: SocketAddr) -> Result<Self, Error> {
        let identity = flags.serving.identity(&flags.host_names())?;
        let public_address = SocketAddr::new(
            flags.advertise_address().unwrap_or(listen_address.ip()),
            flags.serving.keelson_advertise_port.unwrap_or(listen_address.port()),
        );

        let external_address = flags.serving.external_address(public_address);
        let server = ServerInfo { address: &external_address, allows_everyone: flags.authorization.allows_everyone() };
        let authenticator = Authenticator::new(&flags.authentication, server).map_err(Error::Authentication)?;
        let client_ca_names = {
            let authenticator = Arc::clone(&authenticator);
            move || authenticator.client_ca_names()
        };
        let tls =
            Tls::new(&identity.certificate, &identity.key, &flags.tls, client_ca_names).map_err(Error::ServingTls)?;

        let services = Arc::new(Services::new(&flags.services, public_address).map_err(Error::Services)?);
        let signing_key = flags.authentication.service_account_signing_key_file.as_deref();
        let controllers = flags.controllers.settings(&identity.certificate, signing_key)?;
        let audit = Audit::new(&flags.audit).map_err(Error::Audit)?;
        Ok(Self { public_address, authenticator, tls, services, controllers, audit })
    }
}

impl Core {
    fn new(flags: &Flags, catalog: Catalog, services: &Arc<Services>, metrics: &mut Metrics) -> Result<Self, Error> {
        let catalog = Arc::new(catalog);
        let authorizer = Chain::new(&flags.authorization, &catalog).map_err(Error::Authorization)?;
        let definitions = Arc::new(Definitions::new(Arc::new(conversion_webhook_client(flags))));
        let flow = FlowControl::new(&flags.flow, &catalog, &mut metrics.registry).map_err(Error::FlowControl)?;
        let admission = keelson_admission::stages(&flags.admission, &catalog, flags.services.enable_aggregator_routing)
            .map_err(Error::Admission)?;
        let hooks = Hooks {
            authorizer: authorizer.clone(),
            admission: if flags.read_only { vec![Arc::new(ReadOnly)] } else { admission },
            commit_hooks: vec![Arc::new(authorizer.escalation_check()), services.commit_hook(), definitions.clone()],
            namespaces: Arc::new(NamespaceLifecycle),
        };
        Ok(Self {
            registry: Arc::new(Registry::new(catalog, hooks)),
            authorizer,
            definitions,
            flow: Arc::new(flow),
        })
    }

    /// Only the system's namespaces and priority classes are essential. The other objects are tried again later,
    /// because a store that takes no writes must not keep the server from serving reads.
    async fn create_default_objects(
        &self,
        services: &Arc<Services>,
        background: &mut JoinSet<()>,
    ) -> Result<(), Error> {
        let registry = &self.registry;
        retry_store(|| system::create(registry)).await?;
        let (roles, flow_objects, kubernetes_service) =
            tokio::join!(self.authorizer.bootstrap(registry), self.flow.bootstrap(registry), services.start(registry));
        if roles.is_err() {
            background.spawn(system::retry_roles(Arc::clone(&self.authorizer), Arc::clone(registry)));
        }
        if let Err(error) = roles.and(flow_objects).and(kubernetes_service) {
            tracing::warn!(%error, "cannot create the default objects yet");
        }
        Ok(())
    }

    /// Starts the loops that keep the default objects, and that reload the files of authentication and authorization.
    fn spawn_maintenance(&self, configured: &Configured, background: &mut JoinSet<()>) {
        background.spawn(api_services::maintain(Arc::clone(&self.registry)));
        background.spawn(system::maintain(Arc::clone(&self.registry)));
        background.spawn(Arc::clone(&configured.authenticator).maintain(Arc::clone(&self.registry)));
        background.spawn(Arc::clone(&self.authorizer).maintain());

        let registry = Arc::clone(&self.registry);
        let services = Arc::clone(&configured.services);
        let flow = Arc::clone(&self.flow);
        background.spawn(async move {
            tokio::join!(services.run(&registry), flow.maintain(&registry));
        });
    }
}

/// Opens each store, and starts its compaction. The catalog's caches are not filled yet.
async fn open_catalog(flags: &Flags, store: Arc<dyn Store>, background: &mut JoinSet<()>) -> Result<Catalog, Error> {
    let encryption = Encryption::new(&flags.encryption).map_err(Error::Encryption)?;
    let mut settings = Settings::new(open_storage(flags, store, background).await?);
    for resource in &flags.store.etcd_servers_overrides {
        let client = flags.store.client(&resource.servers)?;
        let storage = open_storage(flags, Arc::new(client), background).await?;
        let group = resource.group.clone();
        settings.overrides.push(StorageOverride { group, plural: resource.plural.clone(), storage });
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
    Ok(Catalog::new(settings))
}

async fn open_storage(flags: &Flags, store: Arc<dyn Store>, background: &mut JoinSet<()>) -> Result<Storage, Error> {
    let prefix = &flags.store.etcd_prefix;
    let storage = retry_store(|| async { Ok(Storage::open(Arc::clone(&store), prefix).await?) }).await?;
    if !flags.store.etcd_compaction_interval.is_zero() {
        background.spawn(compactor::run(storage.clone(), flags.store.etcd_compaction_interval));
    }
    Ok(storage)
}

/// On a read-only server every call fails, because the webhooks belong to the cluster that the snapshot came from.
fn conversion_webhook_client(flags: &Flags) -> WebhookClient {
    let client = WebhookClient::new(flags.services.enable_aggregator_routing);
    if !flags.read_only {
        return client;
    }
    let advice = "ask for the version that is stored, as in kubectl get PLURAL.VERSION.GROUP";
    client.with_credentials(move |_| Err(format!("{}; {advice}", read_only::REASON)))
}

fn build_api(flags: &Flags, configured: &Configured, core: &Core, metrics: Metrics) -> Result<Arc<Api>, Error> {
    let actions = Actions {
        authentication: configured.authenticator.actions(),
        authorization: core.authorizer.actions(),
    };
    let filters = Filters {
        authenticator: Arc::clone(&configured.authenticator),
        flow: Arc::clone(&core.flow),
        audit: configured.audit.clone(),
    };
    let settings = api::Settings {
        public_address: configured.public_address,
        request_timeout: flags.serving.request_timeout,
        strict_transport_security: flags.serving.transport_security()?,
    };
    Ok(Arc::new(Api::new(Arc::clone(&core.registry), actions, filters, metrics, settings)))
}

fn warn_if_snapshot_is_empty(flags: &Flags, catalog: &Catalog) {
    if catalog.namespaces().cache.count() == 0 {
        tracing::warn!("the snapshot has no namespace under {}; see --etcd-prefix", flags.store.etcd_prefix);
    }
}

/// Repeats a step that needs the store until it succeeds, or until [`START_TIMEOUT`] has passed.
async fn retry_store<T, Attempt>(step: impl Fn() -> Attempt) -> Result<T, Error>
where
    Attempt: Future<Output = Result<T, Status>>,
{
    let deadline = Instant::now() + START_TIMEOUT;
    let mut last_logged = String::new();
    loop {
        let status = match step().await {
            Ok(value) => return Ok(value),
            Err(status) => status,
        };
        if Instant::now() >= deadline {
            return Err(Error::StoreUnavailable(Box::new(status)));
        }
        let cause = status.to_string();
        if cause != last_logged {
            tracing::warn!(cause, "waiting for the store");
            last_logged = cause;
        }
        sleep(START_RETRY_PAUSE).await;
    }
}
