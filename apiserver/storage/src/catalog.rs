//! What is served: the built-in resources, and the custom ones that come and go.
//!
//! A request works with one [`Served`], which never changes. Each change to a custom resource publishes a new one.
//! Following the stored CustomResourceDefinitions is left to `keelson-extensions`, which calls `serve_custom`.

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

use crate::codec::CustomVersions;
use crate::encryption::Transformer;
use crate::resource::Placement;
use crate::{Converter, Resource, Revision, Storage};

/// Resources whose caches only some clusters read, and which are therefore filled on first use.
const FILLED_ON_FIRST_USE: [&str; 1] = ["events"];
/// How long a request waits for a stored definition to be served.
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_EVENT_TTL: Duration = Duration::from_secs(3600);

/// Every resource that an API server knows, each with its cache.
pub struct Catalog {
    settings: Settings,
    namespaces: Arc<Resource>,
    /// In the order of discovery, with those that are turned off.
    built_in: Vec<Route>,
    /// Locked while `served` is replaced, so that two changes cannot publish out of order.
    custom: Mutex<CustomResources>,
    served: ArcSwap<Served>,
    served_changed: watch::Sender<()>,
    /// The generation of the cache of definitions that `served` has caught up with.
    followed_generation: watch::Sender<u64>,
}

/// The versions of each custom resource, by the name of its definition.
type CustomResources = BTreeMap<String, Vec<DefinedVersion>>;

struct DefinedVersion {
    resource: Arc<Resource>,
    served: bool,
}

/// Which resources there are, and where and how their objects are stored.
pub struct Settings {
    /// The store of every resource that `overrides` does not name.
    pub storage: Storage,
    /// From `--etcd-servers-overrides`.
    pub overrides: Vec<StorageOverride>,
    /// How long an Event is kept after its last write. Zero keeps it for ever.
    pub event_ttl: Duration,
    /// Gives the encryption of a resource, by group and plural.
    pub transform: Box<FindTransformer>,
    /// Says whether a built-in resource is turned on.
    pub enabled: Box<dyn Fn(&ApiResource) -> bool + Send + Sync>,
    /// Gives the strategy of a built-in kind that `keelson-kinds` lacks, by `apiVersion` and plural.
    pub strategies: fn(&str, &str) -> Option<Arc<dyn Strategy>>,
    /// Whether the store is one revision of a snapshot, opened for inspection. No controller acts on what such a server
    /// lists, so a list leaves out unreadable values instead of failing.
    pub shows_snapshot: bool,
}

type FindTransformer = dyn Fn(&str, &str) -> Option<Arc<Transformer>> + Send + Sync;

/// A resource that is kept in another store than the main one.
pub struct StorageOverride {
    /// Empty for the core group.
    pub group: String,
    /// The resource's name in paths, such as `events`.
    pub plural: String,
    /// The store that holds its objects.
    pub storage: Storage,
}

/// All that is served at one moment.
pub struct Served {
    /// The built-in ones come first, in the order of discovery.
    pub routes: Vec<Route>,
    /// Indexes into `routes`.
    by_plural: HashMap<String, Vec<usize>>,
}

/// One resource of one group and version, as a request's path names it.
#[derive(Clone)]
pub struct Route {
    /// Its names, schema and rules.
    pub kind: Arc<Kind>,
    /// `None` if nothing is stored, as for reviews.
    pub resource: Option<Arc<Resource>>,
}

/// What one CustomResourceDefinition defines.
pub struct CustomResource {
    /// Every version, served or not.
    pub versions: Vec<CustomVersion>,
    /// The `apiVersion` in which objects are stored.
    pub stored_as: String,
    /// The conversion webhook. Without one, the versions differ only in `apiVersion`.
    pub converter: Option<Arc<dyn Converter>>,
    /// The revision at which this replaced another form of the definition, or zero. What a client read before then was
    /// pruned and defaulted differently, so it must list again.
    pub changed_at: Revision,
}

/// One version of a custom resource.
pub struct CustomVersion {
    /// Its names, schema and rules.
    pub kind: Kind,
    /// A version that is not served can still be stored, and converted from.
    pub served: bool,
}

impl Catalog {
    /// Sets up the built-in resources. Their caches are empty until [`Self::fill`].
    pub fn new(settings: Settings) -> Self {
        let built_in = settings.built_in_routes();
        let namespaces = built_in.iter().find(|route| route.kind.names.plural == "namespaces");
        let namespaces = namespaces.and_then(|route| route.resource.clone()).expect("namespaces have a strategy");
        let catalog = Self {
            settings,
            namespaces,
            built_in,
            custom: Mutex::default(),
            served: ArcSwap::from_pointee(Served::new(Vec::new())),
            served_changed: watch::Sender::new(()),
            followed_generation: watch::Sender::new(0),
        };
        catalog.publish(&CustomResources::new());
        catalog
    }

    /// Fills the caches of the built-in resources, which then follow the store until [`Self::stop`]. Events, and
    /// versions that are stored as another version, are left until their first use.
    pub async fn fill(&self) -> Result<()> {
        let is_filled_at_start = |resource: &&Arc<Resource>| {
            let kind = &resource.kind;
            kind.strategy.stored_as().is_none() && !FILLED_ON_FIRST_USE.contains(&kind.names.plural.as_str())
        };
        try_join_all(self.built_in_resources().filter(is_filled_at_start).map(Resource::ready)).await?;
        Ok(())
    }

    /// Ends every watch, both those of clients and those on the store.
    pub fn stop(&self) {
        for resource in self.built_in_resources() {
            resource.cache.stop();
        }
        for version in self.custom.lock().values().flatten() {
            version.resource.cache.stop();
        }
    }

    /// What is served at this moment.
    pub fn served(&self) -> Arc<Served> {
        self.served.load_full()
    }

    /// A receiver whose `changed` completes when [`Self::served`] has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.served_changed.subscribe()
    }

    /// A built-in resource, even if it is turned off, or a custom one that is served.
    pub fn resource(&self, api_version: &str, plural: &str) -> Option<Arc<Resource>> {
        let is_match =
            |route: &&Route| route.kind.names.plural == plural && route.kind.names.api_version == api_version;
        let served = self.served.load();
        let route = served.named(plural).chain(&self.built_in).find(is_match)?;
        route.resource.clone()
    }

    /// The resource `namespaces`, which always exists.
    pub fn namespaces(&self) -> &Arc<Resource> {
        &self.namespaces
    }

    /// The resource `customresourcedefinitions`, if the settings gave it a strategy.
    pub fn definitions(&self) -> Option<Arc<Resource>> {
        self.resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
    }

    /// Every version of the custom resource whose definition has this name, served or not.
    pub fn custom(&self, definition: &str) -> Vec<Arc<Resource>> {
        let custom = self.custom.lock();
        let versions = custom.get(definition).into_iter().flatten();
        versions.map(|version| Arc::clone(&version.resource)).collect()
    }

    /// The main store.
    pub fn storage(&self) -> &Storage {
        &self.settings.storage
    }

    /// False while some cached value is damaged or lacks its encryption key, so that lists of its resource fail.
    pub fn can_decode_all(&self) -> bool {
        self.settings.shows_snapshot || !self.served().resources().any(|resource| resource.has_undecodable_value())
    }

    /// Fails while a definition is unreadable. Its resource may then hold objects without being served.
    pub fn check_definitions(&self) -> Result<()> {
        match self.definitions() {
            Some(definitions) => definitions.cache.snapshot().check_readable(""),
            None => Ok(()),
        }
    }

    /// Adds or replaces the resources of a definition, or removes them for `None`. Watches on the old ones are closed.
    pub fn serve_custom(&self, definition: &str, custom: Option<CustomResource>) {
        let versions = custom.map(|custom| self.settings.custom_versions(custom));
        let mut all = self.custom.lock();
        let replaced = match versions {
            Some(versions) => all.insert(definition.to_owned(), versions),
            None => all.remove(definition),
        };
        self.publish(&all);
        for version in replaced.iter().flatten() {
            version.resource.cache.stop();
        }
    }

    /// Says that [`Self::serve_custom`] has been told of every definition that the cache had at `generation`.
    pub fn mark_definitions_followed(&self, generation: u64) {
        self.followed_generation.send_replace(generation);
    }

    /// Waits, briefly, until a definition that was stored a moment ago is served, or is known not to be.
    pub async fn await_definition(&self, name: &str) {
        let Some(definitions) = self.definitions() else { return };
        definitions.catch_up().await;
        if matches!(definitions.cached("", name), Ok(Some(_))) {
            let generation = definitions.cache.generation();
            let mut followed = self.followed_generation.subscribe();
            let caught_up = followed.wait_for(|followed| *followed >= generation);
            _ = tokio::time::timeout(DEFINITION_TIMEOUT, caught_up).await;
        }
    }

    fn built_in_resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.built_in.iter().filter_map(|route| route.resource.as_ref())
    }

    /// Replaces `served` by the built-in resources that are turned on, and the served versions of `custom`.
    fn publish(&self, custom: &CustomResources) {
        let is_enabled = |route: &&Route| (self.settings.enabled)(&route.kind.names);
        let enabled = self.built_in.iter().filter(is_enabled);
        // As in Kubernetes, a definition cannot add to a group that is built in.
        let built_in_groups: HashSet<_> = enabled.clone().map(|route| route.kind.group()).collect();

        let mut routes: Vec<_> = enabled.cloned().collect();
        for DefinedVersion { resource, served } in custom.values().flatten() {
            if *served && !built_in_groups.contains(resource.kind.group()) {
                routes.push(Route::stored(Arc::clone(resource)));
            }
        }
        self.served.store(Arc::new(Served::new(routes)));
        self.served_changed.send_replace(());
    }
}

impl Settings {
    /// Everything turned on, in one store and without encryption.
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            overrides: Vec::new(),
            event_ttl: DEFAULT_EVENT_TTL,
            transform: Box::new(|_, _| None),
            enabled: Box::new(|_| true),
            strategies: |_, _| None,
            shows_snapshot: false,
        }
    }

    fn built_in_routes(&self) -> Vec<Route> {
        // These come in the table's order, so one pass pairs each with its row.
        let mut stored_kinds = keelson_kinds::stored().peekable();
        let mut routes = Vec::new();
        for row in table::resources() {
            let is_of_row = |kind: &Kind| kind.names.api_version == row.api_version && kind.names.plural == row.plural;
            let from_another_crate = || Kind::built_in(row, (self.strategies)(&row.api_version, &row.plural)?);
            if let Some(kind) = stored_kinds.next_if(is_of_row).or_else(from_another_crate) {
                routes.push(Route::stored(self.resource(Arc::new(kind), None)));
                continue;
            }

            // A resource that can be watched is a stored one, and cannot be served without a strategy.
            let is_watchable = row.facts.list("verbs").any(|verb| verb == "watch");
            let is_subresource = row.plural.contains('/');
            if !is_watchable
                && !is_subresource
                && let Some(kind) = body_kind(row)
            {
                routes.push(Route { kind, resource: None });
            }
        }
        routes
    }

    fn custom_versions(&self, custom: CustomResource) -> Vec<DefinedVersion> {
        let CustomResource { versions, stored_as, converter, changed_at } = custom;
        let (kinds, served): (Vec<_>, Vec<_>) =
            versions.into_iter().map(|version| (Arc::new(version.kind), version.served)).unzip();
        let versions = Arc::new(CustomVersions { kinds, stored_as, converter, changed_at });
        let define = |(kind, served)| DefinedVersion {
            resource: self.resource(Arc::clone(kind), Some(Arc::clone(&versions))),
            served,
        };
        versions.kinds.iter().zip(served).map(define).collect()
    }

    /// `versions` is given for a custom resource.
    fn resource(&self, kind: Arc<Kind>, versions: Option<Arc<CustomVersions>>) -> Arc<Resource> {
        // Flags name a resource by the group in which it is stored, so `events` covers both groups of Events.
        let stored_as = kind.strategy.stored_as().unwrap_or(&kind.names.api_version);
        let group = stored_as.split_once('/').map_or("", |(group, _version)| group);
        let plural = kind.names.plural.as_str();

        let moved = self.overrides.iter().find(|moved| moved.group == group && moved.plural == plural);
        let expires = group.is_empty() && plural == "events" && !self.event_ttl.is_zero();
        let placement = Placement {
            storage: moved.map_or(&self.storage, |moved| &moved.storage).clone(),
            ttl: expires.then_some(self.event_ttl),
            transformer: (self.transform)(group, plural),
            shows_snapshot: self.shows_snapshot,
        };
        Arc::new(Resource::new(kind, versions, placement))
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

    /// The route that a request's path names. `group` is empty for the core group.
    pub fn route(&self, group: &str, version: &str, plural: &str) -> Option<&Route> {
        self.named(plural).find(|route| route.kind.group() == group && route.kind.version() == version)
    }

    /// The resources of the routes whose objects are stored.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.routes.iter().filter_map(|route| route.resource.as_ref())
    }
}

impl Route {
    fn stored(resource: Arc<Resource>) -> Self {
        Self { kind: Arc::clone(&resource.kind), resource: Some(resource) }
    }
}
