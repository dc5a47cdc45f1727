//! Follows the cache of definitions: serves their resources, writes their status, and starts their cleanup.
//!
//! Invariants:
//! - Servers agree on which definition gets a contested name without talking to each other. Each accepts names in the
//!   order of the definitions' revisions, and writes a status only over the revision from which it was worked out.
//! - A definition is served before its status says so. A client that waits for `Established` never gets a 404.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use keelson_model::status::Result;
use keelson_model::{ValueExt, table};
use keelson_offload::supervise;
use keelson_registry::{Caller, Registry, Target, Write, ignore_lost_race};
use keelson_storage::{Converter, CustomResource, CustomVersion, Entry, Resource, Revision};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Definitions;
use super::cleanup::Cleanup;
use super::status::{self, UsedNames};
use super::webhook::Webhook;
use crate::crd::custom;
use crate::crd::definition::conditions::{self, ESTABLISHED, NAMES_ACCEPTED};
use crate::crd::definition::{API_VERSION, PLURAL, storage_version};

const PARALLEL_WRITES: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One server's view of the definitions.
pub struct Follower {
    shared: Arc<Definitions>,
    registry: Arc<Registry>,
    definitions: Arc<Resource>,
    tracked: BTreeMap<String, Tracked>,
}

/// A definition as the follower last saw it.
struct Tracked {
    entry: Arc<Entry>,
    /// The definition without its versions, which are most of its size.
    summary: Value,
    /// `None` if the definition is not being served.
    served: Option<ServedAs>,
    /// Holds at most one task, which is aborted when the definition is no longer tracked.
    cleanup: JoinSet<()>,
}

/// Identifies the form in which a definition is served. Its kinds are rebuilt whenever this changes.
#[derive(PartialEq)]
struct ServedAs {
    uid: Value,
    generation: Value,
    accepted_names: Value,
}

/// A definition whose stored status is not the one that it should have.
struct StatusUpdate {
    entry: Arc<Entry>,
    status: Value,
}

impl Follower {
    /// Serves the cached definitions at once. Returns `None` if this server has no resource for definitions.
    pub fn new(shared: Arc<Definitions>, registry: Arc<Registry>) -> Option<Self> {
        let definitions = registry.catalog().resource(API_VERSION, PLURAL)?;
        let mut follower = Self { shared, registry, definitions, tracked: BTreeMap::new() };
        follower.serve();
        Some(follower)
    }

    /// Follows changes until the cache stops.
    pub async fn run(mut self) {
        let cache = Arc::clone(&self.definitions.cache);
        let mut changes = cache.changes();
        let follow = async {
            loop {
                changes.mark_unchanged();
                let outdated = keelson_offload::blocking(|| self.serve());
                self.start_cleanups();
                let writes = stream::iter(outdated).map(|update| self.write_status(update));
                let outcomes: Vec<_> = supervise(pin!(writes.buffer_unordered(PARALLEL_WRITES).collect())).await;
                // A write that lost a race needs no retry here: the winner's change is about to reach the cache.
                if let Err(error) = outcomes.into_iter().try_for_each(ignore_lost_race) {
                    tracing::warn!(%error, "could not write the status of a custom resource definition; retrying");
                    drop(tokio::time::timeout(RETRY_PAUSE, changes.changed()).await);
                } else if changes.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = cache.stopped() => {}
            () = follow => {}
        }
    }

    /// Brings the catalog up to date with the cache. Returns the statuses that must be written.
    fn serve(&mut self) -> Vec<StatusUpdate> {
        let generation = self.definitions.cache.generation();
        let mut parsed = self.refresh();
        let mut names_by_group = HashMap::<String, UsedNames>::new();
        for Tracked { summary, .. } in self.tracked.values() {
            let used_names = names_by_group.entry(group_of(summary)).or_default();
            used_names.add(&summary["status"]["acceptedNames"]);
        }

        let mut oldest_first: Vec<_> = self.tracked.iter_mut().collect();
        oldest_first.sort_by_key(|(_, tracked)| tracked.entry.revision);
        let mut updates = Vec::new();
        for (name, Tracked { entry, summary, served, .. }) in oldest_first {
            let status = status::desired(summary, names_by_group.entry(group_of(summary)).or_default());
            let served_as = ServedAs::of(summary, &status);
            if served_as != *served {
                let mut resource = None;
                if served_as.is_some()
                    && let Some(definition) = parsed.remove(name).or_else(|| entry.object().ok())
                {
                    let changed_at = if served.is_some() { entry.revision } else { Revision::ZERO };
                    resource = custom_resource(definition, &status, changed_at, &self.shared, &self.registry);
                }
                self.registry.catalog().serve_custom(name, resource);
                *served = served_as;
            }
            if status != summary["status"] {
                updates.push(StatusUpdate { entry: Arc::clone(entry), status });
            }
        }
        self.registry.catalog().mark_definitions_followed(generation);
        updates
    }

    /// Brings `tracked` up to date with the cache, and stops serving what is gone.
    ///
    /// Returns the changed definitions in full, so that the caller need not parse them again.
    fn refresh(&mut self) -> HashMap<String, Value> {
        let mut unseen = std::mem::take(&mut self.tracked);
        let mut parsed = HashMap::new();
        for entry in self.definitions.all_readable("") {
            let name = entry.name().to_owned();
            let tracked = match unseen.remove(&name) {
                Some(tracked) if tracked.entry.revision == entry.revision => tracked,
                previous => {
                    let definition = entry.object().unwrap_or_default();
                    let summary = summarize(&definition);
                    parsed.insert(name.clone(), definition);
                    Tracked::new(entry, summary, previous)
                }
            };
            self.tracked.insert(name, tracked);
        }
        for (name, tracked) in unseen {
            if matches!(self.definitions.cached("", &name), Ok(None)) {
                self.registry.catalog().serve_custom(&name, None);
            } else {
                // A definition that has become unreadable is still served in its last readable form.
                self.tracked.insert(name, tracked);
            }
        }

        let not_terminating = self
            .tracked
            .iter()
            .filter(|(_, tracked)| tracked.summary["metadata"]["deletionTimestamp"].is_null())
            .map(|(name, tracked)| (name.clone(), tracked.entry.revision))
            .collect();
        *self.shared.not_terminating.write() = not_terminating;
        parsed
    }

    fn start_cleanups(&mut self) {
        for (name, tracked) in &mut self.tracked {
            if status::awaits_cleanup(&tracked.summary) && tracked.cleanup.is_empty() {
                let cleanup = Cleanup {
                    registry: Arc::clone(&self.registry),
                    definitions: Arc::clone(&self.definitions),
                    name: name.clone(),
                    uid: tracked.summary["metadata"]["uid"].clone(),
                };
                tracked.cleanup.spawn(cleanup.run());
            }
        }
    }

    async fn write_status(&self, StatusUpdate { entry, status }: StatusUpdate) -> Result<()> {
        keelson_offload::expect_costly().await;
        let mut definition = entry.object()?;
        definition.set("status", status);
        let target = Target { subresource: "status", ..Target::new(&self.definitions, "", entry.name()) };
        self.registry.commit(target, &Write::Replace(definition), &Caller::server()).await.map(drop)
    }
}

impl Tracked {
    /// `previous` is what was tracked under the same name. Its cleanup goes on only if it is the same definition.
    fn new(entry: Arc<Entry>, summary: Value, previous: Option<Self>) -> Self {
        match previous {
            Some(previous) if previous.summary["metadata"]["uid"] == summary["metadata"]["uid"] => {
                Self { entry, summary, ..previous }
            }
            _ => Self {
                entry,
                summary,
                served: previous.and_then(|previous| previous.served),
                cleanup: JoinSet::new(),
            },
        }
    }
}

impl ServedAs {
    /// Returns `None` if a definition with this status is not to be served.
    fn of(definition: &Value, status: &Value) -> Option<Self> {
        let is_usable = conditions::is_true(status, ESTABLISHED) || conditions::is_true(status, NAMES_ACCEPTED);
        if !is_usable || is_built_in(&definition["spec"]) {
            return None;
        }
        Some(Self {
            uid: definition["metadata"]["uid"].clone(),
            generation: definition["metadata"]["generation"].clone(),
            accepted_names: status["acceptedNames"].clone(),
        })
    }
}

fn group_of(definition: &Value) -> String {
    definition["spec"]["group"].text().to_owned()
}

/// Copies a definition without its large parts: the versions, the managed fields, and kubectl's copy of it.
fn summarize(definition: &Value) -> Value {
    let without = |part: &Value, large: &str| -> Value {
        part.entries()
            .filter(|(key, _)| *key != large)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut metadata = without(&definition["metadata"], "managedFields");
    metadata["annotations"].take_field("kubectl.kubernetes.io/last-applied-configuration");
    json!({"metadata": metadata, "spec": without(&definition["spec"], "versions"), "status": definition["status"]})
}

/// Whether a definition names a built-in resource. It is then never served or emptied, because its keys in the store
/// may be those of the built-in objects.
fn is_built_in(spec: &Value) -> bool {
    table::resources()
        .iter()
        .any(|names| spec["names"]["plural"] == names.plural && spec["group"] == names.group())
}

/// Builds the kinds of all the versions. Returns `None` if the definition has no storage version.
fn custom_resource(
    mut definition: Value,
    status: &Value,
    changed_at: Revision,
    shared: &Definitions,
    registry: &Arc<Registry>,
) -> Option<CustomResource> {
    definition.set("status", status.clone());
    let spec = &definition["spec"];
    let custom_version =
        |version: &Value| CustomVersion { kind: custom::kind(&definition, version), served: version["served"] == true };
    let mut converter: Option<Arc<dyn Converter>> = None;
    if spec["conversion"]["strategy"] == "Webhook" {
        let catalog = Arc::downgrade(registry.catalog());
        converter = Some(Arc::new(Webhook::new(&spec["conversion"], Arc::clone(&shared.webhooks), catalog)));
    }
    Some(CustomResource {
        versions: spec["versions"].items().iter().map(custom_version).collect(),
        stored_as: format!("{}/{}", spec["group"].text(), storage_version(&definition)?["name"].text()),
        converter,
        changed_at,
    })
}
