//! The controllers that a cluster without nodes needs. They are ordinary API clients, and never touch the store.
//!
//! One watch of each resource (`informers`) feeds all controllers. A controller puts the keys that an event concerns
//! into its `Queue`, and remembers little else. When a key's turn comes, it reads the objects from the API server and
//! writes on condition that they are unchanged. So a late event can delay a controller, but cannot mislead it.
//!
//! [`run`] runs the controllers with a given client, as inside an API server. [`run_alone`] runs them as a program of
//! their own, with leader election. `selection` lists them by the names that kube-controller-manager uses.

mod client;
mod cluster_role_aggregation;
mod discovery;
mod garbage_collector;
mod informers;
mod leader_election;
mod namespace;
mod object;
mod paths;
mod per_namespace;
mod queue;
mod resource_quota;
mod root_ca_publisher;
mod selection;
mod service_account;
mod service_account_token;
mod standalone;
mod storage_protection;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::discovery::{Discovery, Resource};
use crate::informers::{Detail, Event, InformerState};
use crate::queue::{Outcome, Queue};

pub use client::{Client, connect};
pub use selection::Selection;
pub use standalone::{Error, Flags, run_alone};

/// How long to wait after a panic before all controllers start again.
const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// Makes a JWT of these claims with the service account key. It gives `None` if the key fails to sign.
pub type Signer = Arc<dyn Fn(&Value) -> Option<String> + Send + Sync>;

/// Which controllers run, and what they need besides a client.
#[derive(Clone, Default)]
pub struct Settings {
    /// The value of `--controllers`.
    pub selection: Selection,
    /// The certificates, in PEM, by which pods verify the API server. If this is empty, none are published.
    pub root_ca: String,
    /// Signs the tokens in service account token Secrets. Without a signer, those Secrets are not filled in.
    pub signer: Option<Signer>,
}

/// Runs the selected controllers until `stop` completes, or the future is dropped.
pub async fn run(client: Client, settings: Settings, stop: impl Future<Output = ()>) {
    tokio::select! {
        () = start(client, settings) => {}
        () = stop => {}
    }
}

/// The future is boxed so that it is compiled once, and not again in each crate that awaits it.
fn start(client: Client, settings: Settings) -> BoxFuture<'static, ()> {
    Box::pin(supervise(client, settings))
}

/// Runs the controllers and their informers, and starts them all afresh if one panics. It never returns.
async fn supervise(client: Client, settings: Settings) {
    loop {
        let context = Arc::new(Context { client: client.clone(), informers: InformerState::default() });
        let controllers = selection::build(&context, &settings);
        if controllers.is_empty() {
            return std::future::pending().await;
        }

        let mut tasks = JoinSet::new();
        for (name, controller) in controllers.clone() {
            tasks.spawn(async move { controller.queue().run(name, &|key| controller.reconcile(key)).await });
        }
        let controllers = controllers.into_iter().map(|(_, controller)| controller).collect();
        tasks.spawn(informers::run(context, controllers));

        // Only a panic ends a task. Going on without that one controller would hide the failure for good.
        let ended = tasks.join_next().await;
        tracing::error!(?ended, "starting the controllers again");
        drop(tasks);
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

/// What all controllers share.
struct Context {
    client: Client,
    informers: InformerState,
}

/// A controller turns watch events into keys, and then reconciles one key at a time.
trait Controller: Send + Sync {
    /// How much of this resource's objects the controller needs to see, or `None` if it needs no watch of them.
    fn wants(&self, resource: &Resource) -> Option<Detail>;

    /// Receives every event of every watch, including those that only other controllers want. It must not block.
    fn observe(&self, resource: &Arc<Resource>, event: Event);

    /// Receives what the API server serves, at the start and after each change.
    fn discovered(&self, _discovery: &Arc<Discovery>) {}

    /// The queue whose keys are passed to [`Self::reconcile`].
    fn queue(&self) -> &Queue;

    /// Brings about what should be true for `key`. A failure is retried with a backoff.
    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome>;
}
