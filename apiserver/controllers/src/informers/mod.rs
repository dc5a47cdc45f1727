//! One watch of each resource that some controller wants, shared among all controllers.
//!
//! Unlike client-go's informers, these cache no objects: they only pass events on. This module decides which resources
//! are watched, as discovery and the controllers' needs change. `watcher` keeps one watch running.

mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::discovery::{Discovery, Resource};
use crate::object::Object;
use crate::{Context, Controller};

/// The longest pause between two reads of discovery.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
/// The longest pause after a read of discovery that failed.
const DISCOVERY_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// Discovery lags a little behind a changed definition, so it is read after this pause, and then ever less often.
const FIRST_DISCOVERY_PAUSE: Duration = Duration::from_millis(100);
/// The resources whose objects define other resources. They are always watched, to learn when discovery changes.
const DEFINITIONS: [&str; 2] = ["customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io"];
/// How long a resource that cannot be listed may hold up work on the others.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of each object a watch delivers. The greater value includes the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Metadata,
    Full,
}

/// What a controller hears about a resource.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A list begins, as it does at the start and whenever events were missed. Its objects arrive as `Applied`.
    ListStarted,
    /// Any object that was not `Applied` since `ListStarted` no longer exists.
    ListFinished,
    /// The object was listed, created or updated.
    Applied(&'a Object),
    Deleted(&'a Object),
}

/// The state of the watches that controllers can see and influence.
#[derive(Default)]
pub struct InformerState {
    /// The ids of the resources that are being listed, each with the time since when.
    listing_since: Mutex<HashMap<String, Instant>>,
    wants_changed: Notify,
    discovery_outdated: Notify,
}

impl InformerState {
    /// Whether every watch has finished its list.
    pub fn all_synced(&self) -> bool {
        self.listing_since.lock().is_empty()
    }

    /// Whether every watch has finished its list, or has been trying for longer than [`SYNC_TIMEOUT`].
    pub fn all_synced_or_timed_out(&self) -> bool {
        self.listing_since.lock().values().all(|since| since.elapsed() > SYNC_TIMEOUT)
    }

    /// Reports that a controller's [`Controller::wants`] may give other answers than before.
    pub fn notify_wants_changed(&self) {
        self.wants_changed.notify_one();
    }

    fn list_started(&self, resource: &Resource) {
        self.listing_since.lock().entry(resource.id.clone()).or_insert_with(Instant::now);
    }

    fn list_finished(&self, resource: &Resource) {
        self.listing_since.lock().remove(&resource.id);
    }
}

type Controllers = Arc<[Arc<dyn Controller>]>;

/// What one informer is to watch.
#[derive(Clone, PartialEq)]
struct Assignment {
    resource: Arc<Resource>,
    /// `None` tells the informer to stop.
    detail: Option<Detail>,
}

/// Keeps the watches in line with what is served and wanted. It returns only if an informer panics.
pub async fn run(context: Arc<Context>, controllers: Controllers) {
    let (discovery_sender, discovery_receiver) = watch::channel(Arc::<Discovery>::default());
    let informers =
        Informers { context: context.clone(), controllers, assignments: HashMap::new(), tasks: JoinSet::new() };
    tokio::select! {
        () = poll_discovery(&context, &discovery_sender) => {}
        () = informers.supervise(discovery_receiver) => {}
    }
}

/// The running informers. A resource has at most one, so the events of an old watch and a new one never mix.
struct Informers {
    context: Arc<Context>,
    controllers: Controllers,
    /// By resource id. An entry is removed only after its task has ended.
    assignments: HashMap<String, watch::Sender<Assignment>>,
    /// Each task returns the id of its resource.
    tasks: JoinSet<String>,
}

impl Informers {
    async fn supervise(mut self, mut discoveries: watch::Receiver<Arc<Discovery>>) {
        loop {
            let mut discovery_changed = false;
            tokio::select! {
                _ = discoveries.changed() => discovery_changed = true,
                () = self.context.informers.wants_changed.notified() => {}
                Some(ended) = self.tasks.join_next() => {
                    let Ok(resource_id) = ended else { return };
                    self.assignments.remove(&resource_id);
                }
            }

            let discovery = discoveries.borrow().clone();
            self.reassign_running(&discovery);
            self.start_missing(&discovery);
            if discovery_changed {
                for controller in self.controllers.iter() {
                    controller.discovered(&discovery);
                }
            }
        }
    }

    fn reassign_running(&self, discovery: &Discovery) {
        for (id, sender) in &self.assignments {
            let old = sender.borrow().clone();
            let new = match discovery.resources.get(id) {
                Some(resource) => Assignment { resource: resource.clone(), detail: self.wanted_detail(resource) },
                None => Assignment { resource: old.resource.clone(), detail: None },
            };
            if new != old {
                sender.send_replace(new);
            }
        }
    }

    fn start_missing(&mut self, discovery: &Discovery) {
        for (id, resource) in &discovery.resources {
            if self.assignments.contains_key(id) {
                continue;
            }
            let Some(detail) = self.wanted_detail(resource) else { continue };
            let (sender, receiver) = watch::channel(Assignment { resource: resource.clone(), detail: Some(detail) });
            self.assignments.insert(id.clone(), sender);
            self.context.informers.list_started(resource);
            self.tasks.spawn(run_informer(self.context.clone(), self.controllers.clone(), receiver));
        }
    }

    /// The most detail that anyone needs of `resource`.
    fn wanted_detail(&self, resource: &Resource) -> Option<Detail> {
        if !resource.supports("watch") {
            return None;
        }
        let for_discovery = is_definition(resource).then_some(Detail::Metadata);
        self.controllers
            .iter()
            .map(|controller| controller.wants(resource))
            .fold(for_discovery, Ord::max)
    }
}

fn is_definition(resource: &Resource) -> bool {
    DEFINITIONS.contains(&resource.id.as_str())
}

/// Reads discovery from time to time, and soon after a definition changes. It sends only what differs from before.
async fn poll_discovery(context: &Context, sender: &watch::Sender<Arc<Discovery>>) {
    let mut pause = FIRST_DISCOVERY_PAUSE;
    loop {
        match Discovery::read(&context.client).await {
            Ok(mut discovery) => {
                let earlier = sender.borrow().clone();
                discovery.inherit(&earlier);
                if discovery != *earlier {
                    sender.send_replace(Arc::new(discovery));
                }
                let is_first_read = earlier.resources.is_empty();
                pause = if is_first_read {
                    DISCOVERY_INTERVAL
                } else {
                    (pause * 4).min(DISCOVERY_INTERVAL)
                };
            }
            Err(error) => {
                tracing::warn!(error = ?error.to_string(), "cannot learn what the API server serves");
                pause = (pause * 2).min(DISCOVERY_RETRY_INTERVAL);
            }
        }

        let is_outdated = timeout(pause, context.informers.discovery_outdated.notified()).await.is_ok();
        if is_outdated {
            pause = FIRST_DISCOVERY_PAUSE;
            sleep(pause).await;
        }
    }
}

/// Watches one resource, starting over whenever its assignment changes. Returns the resource's id when told to stop.
async fn run_informer(
    context: Arc<Context>,
    controllers: Controllers,
    mut assignments: watch::Receiver<Assignment>,
) -> String {
    loop {
        let Assignment { resource, detail } = assignments.borrow_and_update().clone();
        let dispatch = |event: Event| {
            match event {
                Event::ListStarted => context.informers.list_started(&resource),
                Event::ListFinished => context.informers.list_finished(&resource),
                _ if is_definition(&resource) => context.informers.discovery_outdated.notify_one(),
                _ => {}
            }
            for controller in controllers.iter() {
                controller.observe(&resource, event);
            }
        };

        let Some(detail) = detail else {
            // An empty list makes the controllers forget the resource's objects.
            dispatch(Event::ListStarted);
            dispatch(Event::ListFinished);
            return resource.id.clone();
        };
        let is_reassigned = tokio::select! {
            () = watcher::list_and_watch(&context, &resource, detail, &dispatch) => false,
            changed = assignments.changed() => changed.is_ok(),
        };
        if !is_reassigned {
            return resource.id.clone();
        }
    }
}
