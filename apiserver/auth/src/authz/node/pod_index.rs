//! The pods of each node, kept up to date by a watch of the cache.
//!
//! No task drives the watch. Each lookup first applies the events that have arrived, so a server that no node calls
//! does no work for this.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use keelson_storage::cache::{EventType, Filter, Selectors, Start, Watch, WatchEvent};
use keelson_storage::{Catalog, Entry, Resource};
use parking_lot::Mutex;

use super::references::{PodReference, ReferenceKind, pod_references};

const MIRROR_POD_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Default)]
pub(super) struct PodIndex {
    /// `None` until the first lookup, and while no watch can be started.
    state: Mutex<Option<State>>,
}

struct State {
    watch: Watch,
    /// By the node's name, and then by the pod's key in the store.
    pods_by_node: HashMap<Box<str>, HashMap<Arc<str>, Arc<Pod>>>,
}

pub(super) struct Pod {
    entry: Arc<Entry>,
    /// Computed when first needed, since that takes decoding the pod.
    references: OnceLock<Vec<PodReference>>,
}

impl PodIndex {
    pub fn on_node(&self, catalog: &Catalog, node: &str) -> Vec<Arc<Pod>> {
        let Some(pods) = catalog.resource("v1", "pods") else {
            return Vec::new();
        };
        let mut state = self.state.lock();
        // The cache closes a watch that nobody has read for long, and one in which a pod becomes unreadable or readable
        // again. The index is then built anew.
        let is_open = state.as_mut().is_some_and(|state| state.watch.catch_up());
        if !is_open {
            *state = State::new(&pods);
        }
        let Some(state) = &mut *state else { return Vec::new() };
        state.apply_events(&pods);
        state.pods_by_node.get(node).into_iter().flat_map(HashMap::values).cloned().collect()
    }
}

impl State {
    /// Starts a watch that first delivers every scheduled pod.
    fn new(pods: &Resource) -> Option<Self> {
        let scheduled =
            Filter::new(&pods.kind, Selectors { fields: "spec.nodeName!=", ..Selectors::default() }).ok()?;
        let watch = pods.cache.watch(Arc::new(scheduled), Start::ReadableState).ok()??;
        Some(Self { watch, pods_by_node: HashMap::new() })
    }

    /// A pod never moves to another node, so an update need not look for it under any other.
    fn apply_events(&mut self, pods: &Resource) {
        while let Some(WatchEvent { event_type, entry }) = self.watch.pop() {
            let node: Box<str> = entry.field(&pods.kind, "spec.nodeName").unwrap_or_default().into();
            let on_node = self.pods_by_node.entry(node.clone()).or_default();
            if matches!(event_type, EventType::Deleted) {
                on_node.remove(&entry.key);
            } else {
                on_node.insert(Arc::clone(&entry.key), Arc::new(Pod { entry, references: OnceLock::new() }));
            }
            if on_node.is_empty() {
                self.pods_by_node.remove(&node);
            }
        }
    }
}

impl Pod {
    /// An empty name never matches: in a request, it stands for the whole collection.
    pub fn uses(&self, kind: ReferenceKind, namespace: &str, name: &str) -> bool {
        !name.is_empty()
            && self.entry.namespace() == namespace
            && self.references().iter().any(|reference| reference.kind == kind && reference.name == name)
    }

    fn references(&self) -> &[PodReference] {
        self.references.get_or_init(|| match self.entry.object() {
            // A node creates its own mirror pods, so they must not give it access to anything.
            Ok(pod) if pod["metadata"]["annotations"][MIRROR_POD_ANNOTATION].is_null() => pod_references(&pod),
            _ => Vec::new(),
        })
    }
}
