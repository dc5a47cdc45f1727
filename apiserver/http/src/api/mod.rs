//! The HTTP API: everything between a parsed request and the registry.
//!
//! [`pipeline`] is the request path, and the place to start reading. The other modules serve its stages:
//!
//! | Stage | Modules |
//! | --- | --- |
//! | What is asked for | [`path`], [`options`], [`accept`], [`route`] |
//! | Reading the body | [`body`], [`decoding`] |
//! | Acting | [`objects`], [`watch`], [`actions`], [`discovery`], [`health`], [`metrics`] |
//! | Responding | [`render`], [`table`], [`chunk`], [`gzip`], [`reply`] |

mod accept;
mod actions;
mod body;
mod call;
mod chunk;
mod decoding;
mod detached;
mod discovery;
mod freshness;
mod gzip;
mod health;
mod media;
mod metrics;
mod objects;
mod options;
mod path;
mod pipeline;
mod render;
mod reply;
mod route;
mod table;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{HeaderValue, Method, Request};
use keelson_auth::authn::{Authenticator, Peer};
use keelson_model::user::User;
use keelson_registry::Registry;

pub use self::actions::Actions;
use self::body::RequestBody;
use self::detached::{DetachedWrites, WriteProgress};
use self::discovery::Discovery;
use self::freshness::CacheFreshness;
pub use self::metrics::Metrics;
pub use self::reply::Reply;
use crate::audit::Audit;
use crate::flow::FlowControl;

/// Answers requests, whether they come from a connection or from a controller in this process.
pub struct Api {
    pub registry: Arc<Registry>,
    pub settings: Settings,
    actions: Actions,
    filters: Filters,
    freshness: Arc<CacheFreshness>,
    discovery: Discovery,
    metrics: Metrics,
    /// Fails `/readyz` once set.
    is_stopping: AtomicBool,
    detached_writes: DetachedWrites,
}

/// What the flags say about responses.
pub struct Settings {
    /// The address that discovery gives as the server's own.
    pub public_address: SocketAddr,
    /// The most time from a request's headers to the end of its response. It does not apply to a watch.
    pub request_timeout: Duration,
    /// The `Strict-Transport-Security` header of every response.
    pub strict_transport_security: Option<HeaderValue>,
}

/// The stages that a request passes before it is authorized.
pub struct Filters {
    pub authenticator: Arc<Authenticator>,
    pub flow: Arc<FlowControl>,
    /// `None` if no audit backend is configured.
    pub audit: Option<Arc<Audit>>,
}

/// Where a request comes from.
pub enum Origin {
    /// A connection, whose requests must be authenticated.
    Network { peer: Peer, address: IpAddr },
    /// This process, acting as the given user.
    InProcess(Arc<User>),
}

impl Api {
    pub fn new(
        registry: Arc<Registry>,
        actions: Actions,
        filters: Filters,
        metrics: Metrics,
        settings: Settings,
    ) -> Self {
        Self {
            freshness: CacheFreshness::new(registry.catalog()),
            discovery: Discovery::new(settings.public_address),
            registry,
            settings,
            actions,
            filters,
            metrics,
            is_stopping: AtomicBool::new(false),
            detached_writes: DetachedWrites::default(),
        }
    }

    /// Answers one request. Dropping the future cancels a read, but a write that has begun goes on to its end.
    pub async fn handle(self: &Arc<Self>, request: Request<impl RequestBody>, origin: &Arc<Origin>) -> Reply {
        if request.method() == Method::GET {
            return self.serve(request, origin, None).await;
        }
        let progress = Arc::new(WriteProgress::default());
        let write = Box::pin({
            let api = Arc::clone(self);
            let origin = Arc::clone(origin);
            let progress = Arc::clone(&progress);
            async move { api.serve(request, &origin, Some(&progress)).await }
        });
        self.detached_writes.run(progress, write).await
    }

    /// Drops the discovery and OpenAPI documents whenever what is served changes, since they keep deleted kinds alive.
    pub async fn keep_dropping_outdated_documents(self: Arc<Self>) {
        let mut changes = self.registry.catalog().changes();
        while changes.changed().await.is_ok() {
            self.discovery.drop_if_outdated(self.registry.catalog()).await;
        }
    }

    /// Makes `/readyz` fail. Requests are still served.
    pub fn begin_shutdown(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Waits for the writes that have outlived their clients.
    pub async fn finish_writes(&self) {
        self.detached_writes.wait_for_all().await;
    }

    /// Waits until the audit backends have taken every event so far.
    pub async fn flush_audit(&self) {
        if let Some(audit) = &self.filters.audit {
            audit.flush().await;
        }
    }
}
