//! What is served: the built-in resources, and the custom ones that come and go.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::try_join_all;
use keelson_kinds::{Kind, Strategy, body_kind};
use keelson_model::status::Result;
use keelson_model::table::{self, ApiResource};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Revision;
use crate::codec::Versions;
use crate::{Converter, Resource, Storage, Transformer};

/// Caches that only some clusters read, and that are therefore filled on first use.
const RARELY_READ: [&str; 1] = ["events"];
/// How long a request waits for a stored definition to be served.
const DEFINITION_WAIT: Duration = Duration::from_secs(3);

/// Every version of one definition, and whether it is served.
type Defined = Vec<(Arc<Resource>, bool)>;

pub struct Catalog {
    settings: Settings,
    namespaces: Arc<Resource>,
    built_in: Vec<Route>,
    custom: Mutex<BTreeMap<String, Defined>>,
    served: ArcSwap<Served>,
    published: watch::Sender<()>,
    /// A generation of the cache of definitions that `served` has caught up with.
    followed: watch::Sender<u64>,
}

pub struct Settings {
    pub storage: Storage,
    /// Resources, by group and plural, that are kept in another store.
    pub overrides: Vec<StorageOverride>,
    pub event_ttl: Duration,
    /// The encryption of a resource, by group and plural.
    pub transform: Box<TransformOf>,
    /// Whether a built-in resource is turned on.
    pub enabled: Box<dyn Fn(&ApiResource) -> bool + Send + Sync>,
    /// The strategies of built-in kinds that other crates have, by `apiVersion` and plural.
    pub strategies: fn(&str, &str) -> Option<Arc<dyn Strategy>>,
    /// Whether the store is one revision of a snapshot. Nothing acts on it, so lists leave out what is unreadable.
    pub shows_snapshot: bool,
}

/// A resource that is kept in another store than the main one.
pub struct StorageOverride {
    /// Empty for the core group.
    pub group: String,
    /// The resource's name in paths, such as `events`.
    pub plural: String,
    /// The store that holds its objects.
    pub storage: Storage,
}

/// One version of a custom resource.
pub struct CustomVersion {
    /// Its names, schema and rules.
    pub kind: Kind,
    /// A version that is not served can still be stored, and converted from.
    pub served: bool,
}

type TransformOf = dyn Fn(&str, &str) -> Option<Arc<dyn Transformer>> + Send + Sync;

/// All that is served at one moment.
pub struct Served {
    /// Built-in ones first, in the order of discovery.
    pub routes: Vec<Route>,
    by_plural: HashMap<String, Vec<usize>>,
}

#[derive(Clone)]
pub struct Route {
    pub kind: Arc<Kind>,
    /// `None` if nothing is stored, as for reviews.
    pub resource: Option<Arc<Resource>>,
}

/// The versions of one custom resource.
pub struct CustomResource {
    pub versions: Vec<CustomVersion>,
    /// The `apiVersion` that is stored.
    pub stored_as: String,
    /// Without one, versions differ only in `apiVersion`.
    pub converter: Option<Arc<dyn Converter>>,
    /// The revision at which this replaced another form of the definition, or 0. What a client read before then was
    /// pruned and defaulted differently, so it must list again.
    pub changed_at: Revision,
}

impl Settings {
    pub fn new(storage: Storage) -> Self {
        let transform = Box::new(|_: &str, _: &str| None);
        let enabled = Box::new(|_: &ApiResource| true);
        Self {
            storage,
            overrides: Vec::new(),
            event_ttl: Duration::from_secs(3600),
            transform,
            enabled,
            strategies: |_, _| None,
            shows_snapshot: false,
        }
    }

    fn resource(&self, kind: Arc<Kind>, versions: Option<Arc<Versions>>) -> Arc<Resource> {
        let stored_as = kind.strategy.stored_as().unwrap_or(&kind.names.api_version);
        let group = stored_as.split_once('/').map_or("", |parts| parts.0);
        let plural = kind.names.plural.as_str();
        let moved = self
            .overrides
            .iter()
            .find(|moved| (moved.group.as_str(), moved.plural.as_str()) == (group, plural));
        let storage = moved.map_or(&self.storage, |moved| &moved.storage).clone();
        let ttl = Some(self.event_ttl).filter(|ttl| (group, plural) == ("", "events") && !ttl.is_zero());
        let transform = (self.transform)(group, plural);
        Arc::new(Resource::new(kind, storage, ttl, transform, versions, self.shows_snapshot))
    }
}

impl Served {
    fn new(routes: Vec<Route>) -> Self {
        let mut by_plural = HashMap::<_, Vec<_>>::new();
        for (index, route) in routes.iter().enumerate() {
            by_plural.entry(route.kind.names.plural.clone()).or_default().push(index);
        }
        Self { routes, by_plural }
    }

    /// Every group and version in which a resource of this name is served.
    pub fn named(&self, plural: &str) -> impl Iterator<Item = &Route> {
        self.by_plural.get(plural).into_iter().flatten().map(|index| &self.routes[*index])
    }

    pub fn route(&self, group: &str, version: &str, plural: &str) -> Option<&Route> {
        self.named(plural).find(|route| route.kind.group() == group && route.kind.version() == version)
    }

    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.routes.iter().filter_map(|route| route.resource.as_ref())
    }
}

impl Catalog {
    /// Its caches are empty until `fill`.
    pub fn new(settings: Settings) -> Self {
        let mut stored = keelson_kinds::stored().peekable();
        let route = |names: &'static ApiResource| match stored
            .next_if(|kind| (&kind.names.api_version, &kind.names.plural) == (&names.api_version, &names.plural))
            .or_else(|| Kind::built_in(names, (settings.strategies)(&names.api_version, &names.plural)?))
        {
            Some(kind) => {
                let resource = settings.resource(Arc::new(kind), None);
                Some(Route { kind: Arc::clone(&resource.kind), resource: Some(resource) })
            }
            None if names.plural.contains('/') || names.facts.list("verbs").any(|verb| verb == "watch") => None,
            None => Some(Route { kind: body_kind(names)?, resource: None }),
        };
        let built_in: Vec<_> = table::resources().iter().filter_map(route).collect();
        let namespaces = built_in.iter().find(|route| route.kind.names.plural == "namespaces");
        let namespaces = namespaces.and_then(|route| route.resource.clone()).expect("namespaces have a strategy");
        let served = ArcSwap::from_pointee(Served::new(Vec::new()));
        let catalog = Self {
            settings,
            namespaces,
            built_in,
            custom: Mutex::default(),
            served,
            published: watch::Sender::new(()),
            followed: watch::Sender::new(0),
        };
        catalog.publish(&BTreeMap::new());
        catalog
    }

    /// Fills the caches of the built-in resources, which then follow the store until `stop`.
    pub async fn fill(&self) -> Result<()> {
        let wanted = |resource: &&Arc<Resource>| {
            resource.kind.strategy.stored_as().is_none() && !RARELY_READ.contains(&resource.kind.names.plural.as_str())
        };
        let resources = self.built_in.iter().filter_map(|route| route.resource.as_ref());
        try_join_all(resources.filter(wanted).map(Resource::ready)).await.map(drop)
    }

    /// Ends every watch, of clients and on the store.
    pub fn stop(&self) {
        self.built_in
            .iter()
            .filter_map(|route| route.resource.as_ref())
            .for_each(|resource| resource.cache.stop());
        self.custom.lock().values().flatten().for_each(|(resource, _)| resource.cache.stop());
    }

    /// False while a cached value is damaged or lacks its key, so that lists fail.
    pub fn can_decode_all(&self) -> bool {
        self.settings.shows_snapshot || !self.served().resources().any(|resource| resource.has_undecodable())
    }

    /// Fails while a definition is unreadable. Its resource may then hold objects without being served.
    pub fn check_definitions(&self) -> Result<()> {
        self.definitions().map_or(Ok(()), |definitions| definitions.check_whole(""))
    }

    pub fn definitions(&self) -> Option<Arc<Resource>> {
        self.resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
    }

    pub fn storage(&self) -> &Storage {
        &self.settings.storage
    }

    pub fn served(&self) -> Arc<Served> {
        self.served.load_full()
    }

    /// Its `changed` completes when `served` has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.published.subscribe()
    }

    pub fn namespaces(&self) -> &Arc<Resource> {
        &self.namespaces
    }

    /// A built-in resource, even if it is turned off, or a custom one that is served.
    pub fn resource(&self, api_version: &str, plural: &str) -> Option<Arc<Resource>> {
        let is = |route: &&Route| route.kind.names.plural == plural && route.kind.names.api_version == api_version;
        self.served.load().named(plural).chain(&self.built_in).find(is)?.resource.clone()
    }

    /// Adds, replaces or removes the resources of a definition. Watches on those that it replaces are closed.
    pub fn serve_custom(&self, definition: &str, custom: Option<CustomResource>) {
        let resources = custom.map(|CustomResource { versions, stored_as, converter, changed_at }| {
            let kinds: Vec<_> =
                versions.into_iter().map(|CustomVersion { kind, served }| (Arc::new(kind), served)).collect();
            let all = kinds.iter().map(|each| Arc::clone(&each.0)).collect();
            let versions = Arc::new(Versions { all, stored_as, converter, changed_at });
            let resource = |(kind, served)| (self.settings.resource(kind, Some(Arc::clone(&versions))), served);
            kinds.into_iter().map(resource).collect()
        });
        let mut all = self.custom.lock();
        let replaced = match resources {
            Some(resources) => all.insert(definition.to_owned(), resources),
            None => all.remove(definition),
        };
        self.publish(&all);
        replaced.iter().flatten().for_each(|(resource, _)| resource.cache.stop());
    }

    /// Says that `serve_custom` has been told of the cache of definitions as it was at `generation`.
    pub fn mark_definitions_followed(&self, generation: u64) {
        self.followed.send_replace(generation);
    }

    /// Waits, briefly, until a definition that was stored a moment ago is served, or is known not to be.
    pub async fn await_definition(&self, name: &str) {
        let Some(definitions) = self.definitions() else { return };
        definitions.catch_up().await;
        if matches!(definitions.cached("", name), Ok(Some(_))) {
            let generation = definitions.cache.generation();
            let mut followed = self.followed.subscribe();
            drop(tokio::time::timeout(DEFINITION_WAIT, followed.wait_for(|followed| *followed >= generation)).await);
        }
    }

    /// Every version of a definition, served or not.
    pub fn custom(&self, definition: &str) -> Vec<Arc<Resource>> {
        self.custom
            .lock()
            .get(definition)
            .into_iter()
            .flatten()
            .map(|each| Arc::clone(&each.0))
            .collect()
    }

    fn publish(&self, custom: &BTreeMap<String, Vec<(Arc<Resource>, bool)>>) {
        let built_in = self.built_in.iter().filter(|route| (self.settings.enabled)(&route.kind.names)).cloned();
        // A group that is built in is closed to definitions, as upstream's are.
        let closed: HashSet<_> = built_in.clone().map(|route| route.kind.group().to_owned()).collect();
        let custom = custom.values().flatten().filter(|each| each.1 && !closed.contains(each.0.kind.group()));
        let custom = custom.map(|each| Route { kind: Arc::clone(&each.0.kind), resource: Some(Arc::clone(&each.0)) });
        self.served.store(Arc::new(Served::new(built_in.chain(custom).collect())));
        self.published.send_replace(());
    }
}
