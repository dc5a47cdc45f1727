//! One watch of each resource that some controller wants, shared among them all. Nothing is cached here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::discovery::{Resource, Served};
use crate::object::Object;
use crate::queue::backoff;
use crate::{Client, Context, Controller};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
/// Discovery lags a little behind a changed definition, so it is read soon, and then ever less often.
const FIRST_DISCOVERY_PAUSE: Duration = Duration::from_millis(100);
const DEFINITIONS: [&str; 2] = ["customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io"];
/// How long one resource that cannot be listed may hold up the others.
const LIST_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Metadata,
    Full,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A list begins: at the start, and whenever events were missed. Its objects arrive as `Present`.
    Listing,
    /// Whatever was not `Present` since `Listing` is gone.
    Listed,
    Present(&'a Object),
    Deleted(&'a Object),
}

/// The state of the watches, for controllers that depend on it.
#[derive(Default)]
pub struct Listing {
    /// The resources that are being listed, and since when.
    pending: Mutex<HashMap<String, Instant>>,
    wants_changed: Notify,
    definitions_changed: Notify,
}

impl Listing {
    /// Whether every watch has caught up, or has had its chance.
    pub fn is_complete(&self) -> bool {
        self.pending.lock().values().all(|since| since.elapsed() > LIST_PATIENCE)
    }

    /// Whether every watch has caught up.
    pub fn is_whole(&self) -> bool {
        self.pending.lock().is_empty()
    }

    /// Has the controllers asked again what they want watched.
    pub fn reconsider(&self) {
        self.wants_changed.notify_one();
    }

    fn begin(&self, resource: &Resource) {
        self.pending.lock().entry(resource.id.clone()).or_insert_with(Instant::now);
    }
}

type Controllers = Arc<[Arc<dyn Controller>]>;
/// A resource, and how closely it is to be watched.
type Order = (Arc<Resource>, Option<Detail>);

/// Keeps the watches in line with what is served and wanted, for ever.
pub async fn run(context: Arc<Context>, controllers: Controllers) {
    let (found, mut served) = watch::channel(Arc::<Served>::default());
    let assign = async {
        // A resource keeps one task, so the events of an old watch and a new one never mix.
        let mut orders = HashMap::<String, watch::Sender<Order>>::new();
        let mut tasks = JoinSet::new();
        loop {
            let discovered = tokio::select! {
                _ = served.changed() => true,
                () = context.listing.wants_changed.notified() => false,
                Some(ended) = tasks.join_next() => match ended {
                    Ok(id) => {
                        orders.remove(&id);
                        false
                    }
                    Err(_) => return,
                },
            };
            let served = served.borrow().clone();
            let wanted = |resource: &Resource| {
                let own = DEFINITIONS.contains(&resource.id.as_str()).then_some(Detail::Metadata);
                let detail = controllers.iter().map(|controller| controller.wants(resource)).fold(own, Ord::max);
                detail.filter(|_| resource.allows("watch"))
            };
            for (id, order) in &orders {
                let old = order.borrow().clone();
                let new = served.resources.get(id).map_or((old.0.clone(), None), |new| (new.clone(), wanted(new)));
                if new != old {
                    order.send_replace(new);
                }
            }
            for (id, resource) in &served.resources {
                if let (false, Some(detail)) = (orders.contains_key(id), wanted(resource)) {
                    let (order, orders_for_it) = watch::channel((resource.clone(), Some(detail)));
                    orders.insert(id.clone(), order);
                    context.listing.begin(resource);
                    tasks.spawn(obey(context.clone(), controllers.clone(), orders_for_it));
                }
            }
            if discovered {
                controllers.iter().for_each(|controller| controller.discovered(&served));
            }
        }
    };
    tokio::select! {
        () = discover(&context, &found) => {}
        () = assign => {}
    }
}

async fn discover(context: &Context, found: &watch::Sender<Arc<Served>>) {
    let mut pause = FIRST_DISCOVERY_PAUSE;
    loop {
        match Served::read(&context.client).await {
            Ok(mut served) => {
                let earlier = found.borrow().clone();
                served.inherit(&earlier);
                if served != *earlier {
                    found.send_replace(Arc::new(served));
                }
                pause = if earlier.resources.is_empty() {
                    DISCOVERY_INTERVAL
                } else {
                    pause * 4
                };
            }
            Err(error) => {
                tracing::warn!(error = ?error.to_string(), "cannot learn what the API server serves");
                pause = (pause * 2).min(DISCOVERY_INTERVAL / 6);
            }
        }
        pause = pause.min(DISCOVERY_INTERVAL);
        if tokio::time::timeout(pause, context.listing.definitions_changed.notified()).await.is_ok() {
            pause = FIRST_DISCOVERY_PAUSE;
            sleep(pause).await;
        }
    }
}

/// Watches one resource as ordered until it is no longer wanted, and gives its id.
async fn obey(context: Arc<Context>, controllers: Controllers, mut orders: watch::Receiver<Order>) -> String {
    loop {
        let (resource, detail) = orders.borrow_and_update().clone();
        let tell = |event: Event| {
            match event {
                Event::Listing => context.listing.begin(&resource),
                Event::Listed => drop(context.listing.pending.lock().remove(&resource.id)),
                _ if DEFINITIONS.contains(&resource.id.as_str()) => context.listing.definitions_changed.notify_one(),
                _ => {}
            }
            controllers.iter().for_each(|controller| controller.observe(&resource, event));
        };
        if let Some(detail) = detail {
            tokio::select! {
                () = follow(&context, &resource, detail, &tell) => {}
                changed = orders.changed() => if changed.is_ok() { continue },
            }
        } else {
            // An empty list makes the controllers forget its objects.
            tell(Event::Listing);
            tell(Event::Listed);
        }
        return resource.id.clone();
    }
}

async fn follow(context: &Context, resource: &Arc<Resource>, detail: Detail, tell: &(dyn Fn(Event) + Sync)) {
    let open = || match detail {
        Detail::Metadata => events::<true>(&context.client, resource),
        Detail::Full => events::<false>(&context.client, resource),
    };
    let mut stream = open();
    let mut failures = 0_u32;
    let mut last_failure = Instant::now();
    while let Some(event) = stream.next().await {
        match event {
            Ok(watcher::Event::Init) => tell(Event::Listing),
            Ok(watcher::Event::InitDone) => tell(Event::Listed),
            Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => tell(Event::Present(&object)),
            Ok(watcher::Event::Delete(object)) => tell(Event::Deleted(&object)),
            Err(error) => {
                let code = match &error {
                    watcher::Error::WatchError(status)
                    | watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code,
                    _ => 0,
                };
                // The watcher would resume for ever from a version that is refused at the door, too old or too new.
                // A watch that the server ends with a 500 has met an unreadable value, and so is incomplete until a list.
                let is_incomplete = code == 500 && matches!(error, watcher::Error::WatchError(_));
                if matches!(code, 410 | 504) || is_incomplete {
                    stream = open();
                }
                failures = if last_failure.elapsed() > DISCOVERY_INTERVAL * 2 {
                    1
                } else {
                    failures + 1
                };
                last_failure = Instant::now();
                if code == 404 && failures == 1 {
                    context.listing.definitions_changed.notify_one();
                }
                // An outage fails every watch at once, so each says so ever more seldom.
                if failures >= 8 && failures.is_power_of_two() {
                    tracing::warn!(resource = ?resource.id, error = ?error.to_string(), "cannot watch");
                }
                sleep(backoff(failures.min(7) + 3)).await;
            }
        }
    }
}

fn events<const BRIEF: bool>(
    client: &Client,
    resource: &Arc<Resource>,
) -> BoxStream<'static, watcher::Result<watcher::Event<Box<Object>>>> {
    let api = kube::Api::<Watched<BRIEF>>::all_with(client.0.clone(), resource);
    let unwrap = |event: watcher::Event<Watched<BRIEF>>| match event {
        watcher::Event::Init => watcher::Event::Init,
        watcher::Event::InitDone => watcher::Event::InitDone,
        watcher::Event::InitApply(watched) | watcher::Event::Apply(watched) => watcher::Event::Apply(watched.object),
        watcher::Event::Delete(watched) => watcher::Event::Delete(watched.object),
    };
    watcher(api, watcher::Config::default()).map_ok(unwrap).boxed()
}

/// An object of any resource, as kube's watcher needs it. `BRIEF` asks the server for metadata only.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
struct Watched<const BRIEF: bool> {
    /// Holds only the resource version.
    position: Box<ObjectMeta>,
    object: Box<Object>,
}

impl<const BRIEF: bool> From<Object> for Watched<BRIEF> {
    fn from(object: Object) -> Self {
        let resource_version = Some(object.metadata.resource_version.clone());
        Self {
            position: Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() }),
            object: Box::new(object),
        }
    }
}

impl<const BRIEF: bool> kube::Resource for Watched<BRIEF> {
    type DynamicType = Arc<Resource>;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.version().into()
    }

    fn plural(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        BRIEF
    }

    fn meta(&self) -> &ObjectMeta {
        &self.position
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.position
    }
}
