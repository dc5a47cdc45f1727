//! The controllers that a cluster without nodes needs. They are ordinary API clients, and never touch the store.
//!
//! One watch of each resource (`informers`) feeds them all. A controller notes which keys an event concerns in its
//! `Queue`, and keeps little else: when a key's turn comes, it reads the objects live and writes on condition that
//! they are unchanged. So a late event can delay a controller, but not mislead it.

mod aggregation;
mod alone;
mod api;
mod collector;
mod discovery;
mod election;
mod furnishing;
mod informers;
mod namespaces;
mod object;
mod protection;
mod queue;
mod quotas;
mod selection;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::task::JoinSet;

pub use alone::{Error, Flags, run_alone};
pub use api::{Client, connect};
pub use selection::Selection;

use discovery::{Resource, Served};
use informers::{Detail, Event, Listing};
use queue::{Outcome, Queue};

/// Makes a JWT of these claims with the service account key.
pub type Signer = Arc<dyn Fn(&Value) -> Result<String, String> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Settings {
    pub selection: Selection,
    /// The certificates, in PEM, by which pods know the API server. If it is empty, none are published.
    pub root_ca: String,
    /// Without it, token Secrets are not filled in.
    pub signer: Option<Signer>,
}

/// Runs the selected controllers until `stop` completes, or the future is dropped.
pub async fn run(client: Client, settings: Settings, stop: impl Future<Output = ()>) {
    tokio::select! {
        () = supervise(client, settings) => {}
        () = stop => {}
    }
}

async fn supervise(client: Client, settings: Settings) {
    loop {
        let context = Arc::new(Context { client: client.clone(), listing: Listing::default() });
        let controllers = selection::build(&context, &settings);
        if controllers.is_empty() {
            return std::future::pending().await;
        }
        let mut tasks = JoinSet::new();
        for (name, controller) in controllers.clone() {
            tasks.spawn(async move { controller.queue().work(name, &|key| controller.reconcile(key)).await });
        }
        tasks.spawn(informers::run(context, controllers.into_iter().map(|each| each.1).collect()));
        // Only a panic ends a task. Going on without one controller would hide that for good.
        let ended = tasks.join_next().await;
        tracing::error!(?ended, "starting the controllers again");
        drop(tasks);
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    }
}

/// What all controllers share.
struct Context {
    client: Client,
    listing: Listing,
}

trait Controller: Send + Sync {
    /// How closely it needs this resource watched, if at all.
    fn wants(&self, resource: &Resource) -> Option<Detail>;

    /// Hears of everything that is watched, whoever wanted it. Must not block.
    fn observe(&self, resource: &Arc<Resource>, event: Event);

    /// Hears what the API server serves, at the start and after each change.
    fn discovered(&self, _served: &Arc<Served>) {}

    fn queue(&self) -> &Queue;

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome>;
}

/// The namespace and name in a key that `Metadata::key` made.
fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}
