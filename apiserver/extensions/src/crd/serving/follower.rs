//! Follows the cache of definitions: serves them, writes their status, and has deleted ones emptied.
//!
//! Servers agree on who gets a contested name without talking: each grants names in the order of the definitions'
//! revisions, and writes a status only over the revision that it judged.
//!
//! A definition is served before its status says so. A client that waits for `Established` never meets a 404.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use keelson_model::status::Result;
use keelson_model::{ValueExt, table};
use keelson_offload::supervise;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::{CustomResource, CustomVersion, Entry, Resource, Revision};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::status::{self, Taken};
use super::webhook::Webhook;
use super::{Definitions, cleanup};
use crate::crd::custom;
use crate::crd::definition::conditions::{self, ESTABLISHED, NAMES_ACCEPTED};
use crate::crd::definition::{API_VERSION, PLURAL, storage_version};

const PARALLEL_WRITES: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Follower {
    shared: Arc<Definitions>,
    registry: Arc<Registry>,
    definitions: Arc<Resource>,
    known: BTreeMap<String, Known>,
}

struct Known {
    entry: Arc<Entry>,
    /// The definition without its versions, which are most of its size.
    outline: Value,
    /// What decides how it is served, if it is.
    served: Option<Value>,
    /// At most one task, which ends when this is dropped.
    cleanup: JoinSet<()>,
}

impl Follower {
    pub fn new(shared: Arc<Definitions>, registry: Arc<Registry>) -> Option<Self> {
        let definitions = registry.catalog().resource(API_VERSION, PLURAL)?;
        let mut follower = Self { shared, registry, definitions, known: BTreeMap::new() };
        follower.serve();
        Some(follower)
    }

    pub async fn run(mut self) {
        let cache = Arc::clone(&self.definitions.cache);
        let mut changes = cache.changes();
        let follow = async {
            loop {
                changes.mark_unchanged();
                let outdated = keelson_offload::blocking(|| self.serve());
                self.start_cleanups();
                let writes = stream::iter(outdated).map(|(entry, status)| self.write_status(entry, status));
                let outcomes: Vec<_> = supervise(pin!(writes.buffer_unordered(PARALLEL_WRITES).collect())).await;
                // After a conflict the cache is about to change.
                let mut failures = outcomes.into_iter().filter_map(Result::err);
                if let Some(error) = failures.find(|error| !matches!(error.code.as_u16(), 404 | 409)) {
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

    /// Brings the registry up to date. Gives the definitions whose status is not, each with what it should be.
    fn serve(&mut self) -> Vec<(Arc<Entry>, Value)> {
        let generation = self.definitions.cache.generation();
        let mut parsed = self.refresh();
        let mut groups = HashMap::<String, Taken>::new();
        for Known { outline, .. } in self.known.values() {
            groups
                .entry(outline["spec"]["group"].text().to_owned())
                .or_default()
                .add(&outline["status"]["acceptedNames"]);
        }
        let mut oldest_first: Vec<_> = self.known.iter_mut().collect();
        oldest_first.sort_by_key(|(_, known)| known.entry.revision);
        let mut outdated = Vec::new();
        for (name, Known { entry, outline, served, .. }) in oldest_first {
            let status = status::wanted(outline, groups.entry(outline["spec"]["group"].text().to_owned()).or_default());
            let usable = [ESTABLISHED, NAMES_ACCEPTED].iter().any(|condition| conditions::holds(&status, condition));
            let metadata = &outline["metadata"];
            let wanted = (usable && !is_built_in(&outline["spec"]))
                .then(|| json!([metadata["uid"], metadata["generation"], status["acceptedNames"]]));
            if wanted != *served {
                let whole = wanted.as_ref().and_then(|_| parsed.remove(name).or_else(|| entry.object().ok()));
                let changed_at = if served.is_some() { entry.revision } else { Revision::ZERO };
                let custom = whole.and_then(|whole| versions(whole, &status, changed_at, &self.shared, &self.registry));
                self.registry.catalog().serve_custom(name, custom);
                *served = wanted;
            }
            if status != outline["status"] {
                outdated.push((Arc::clone(entry), status));
            }
        }
        self.registry.catalog().mark_definitions_followed(generation);
        outdated
    }

    /// Forgets what is gone, and reads what has changed. Gives the latter whole.
    fn refresh(&mut self) -> HashMap<String, Value> {
        let mut before = std::mem::take(&mut self.known);
        let mut parsed = HashMap::new();
        for entry in self.definitions.all_readable("") {
            let name = entry.name().to_owned();
            let earlier = before.remove(&name);
            let known = match earlier {
                Some(known) if known.entry.revision == entry.revision => known,
                _ => {
                    let whole = entry.object().unwrap_or_default();
                    let outline = outline(&whole);
                    parsed.insert(name.clone(), whole);
                    match earlier {
                        Some(known) if known.outline["metadata"]["uid"] == outline["metadata"]["uid"] => {
                            Known { entry, outline, ..known }
                        }
                        _ => Known {
                            entry,
                            outline,
                            served: earlier.and_then(|known| known.served),
                            cleanup: JoinSet::new(),
                        },
                    }
                }
            };
            self.known.insert(name, known);
        }
        for (name, known) in before {
            match self.definitions.cached("", &name) {
                Ok(None) => self.registry.catalog().serve_custom(&name, None),
                // One that has become unreadable is served as it last was.
                _ => drop(self.known.insert(name, known)),
            }
        }
        let open = self.known.iter().filter(|(_, known)| known.outline["metadata"]["deletionTimestamp"].is_null());
        *self.shared.open.write() = open.map(|(name, known)| (name.clone(), known.entry.revision)).collect();
        parsed
    }

    fn start_cleanups(&mut self) {
        for (name, known) in &mut self.known {
            if status::awaits_cleanup(&known.outline) && known.cleanup.is_empty() {
                let registry = Arc::clone(&self.registry);
                let definitions = Arc::clone(&self.definitions);
                known.cleanup.spawn(cleanup::run(
                    registry,
                    definitions,
                    name.clone(),
                    known.outline["metadata"]["uid"].clone(),
                ));
            }
        }
    }

    async fn write_status(&self, entry: Arc<Entry>, status: Value) -> Result<()> {
        keelson_offload::expect_costly().await;
        let mut definition = entry.object()?;
        definition.set("status", status);
        let target = Target { subresource: "status", ..Target::new(&self.definitions, "", entry.name()) };
        self.registry.commit(target, &Write::Replace(definition), &Caller::server()).await.map(drop)
    }
}

fn outline(definition: &Value) -> Value {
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

/// Such a definition is never served or emptied, since its keys may be those of the built-in resource.
fn is_built_in(spec: &Value) -> bool {
    table::resources()
        .iter()
        .any(|names| spec["names"]["plural"] == names.plural && spec["group"] == names.group())
}

fn versions(
    mut definition: Value,
    status: &Value,
    changed_at: Revision,
    shared: &Definitions,
    registry: &Arc<Registry>,
) -> Option<CustomResource> {
    definition.set("status", status.clone());
    let spec = &definition["spec"];
    let kind =
        |version: &Value| CustomVersion { kind: custom::kind(&definition, version), served: version["served"] == true };
    let webhook = || {
        Arc::new(Webhook::new(&spec["conversion"], Arc::clone(&shared.webhooks), Arc::downgrade(registry.catalog())))
            as _
    };
    Some(CustomResource {
        versions: spec["versions"].items().iter().map(kind).collect(),
        stored_as: format!("{}/{}", spec["group"].text(), storage_version(&definition)?["name"].text()),
        converter: (spec["conversion"]["strategy"] == "Webhook").then(webhook),
        changed_at,
    })
}
