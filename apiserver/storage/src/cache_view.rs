//! A value that is computed from some resources' caches, such as an index of roles.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use crate::Resource;

/// Keeps a value that is computed from caches, and computes it again on the first use after one of them has changed.
pub struct CacheView<T> {
    built: ArcSwapOption<Built<T>>,
    /// Held during a build, so that callers who find the value outdated together share one build.
    build_lock: Mutex<()>,
}

struct Built<T> {
    /// The sum of the sources' generations before the build. Generations only grow, so any change raises the sum.
    generation: u64,
    value: Arc<T>,
}

impl<T> Default for CacheView<T> {
    fn default() -> Self {
        Self { built: ArcSwapOption::empty(), build_lock: Mutex::new(()) }
    }
}

impl<T> CacheView<T> {
    /// The current value. `build` is called, with the previous value, if any of `sources` has changed since that was
    /// built. `sources` must be the same in every call.
    pub fn get(&self, sources: &[&Resource], build: impl FnOnce(Option<&T>) -> T) -> Arc<T> {
        // Read before building, so that a change during the build leads to another build.
        let generation = sources.iter().map(|source| source.cache.generation()).sum();
        if let Some(value) = self.current(generation) {
            return value;
        }
        // Both a build and the wait for another caller's build can be long.
        keelson_offload::blocking(|| self.rebuild(generation, build))
    }

    /// The value, unless it is older than `generation`.
    fn current(&self, generation: u64) -> Option<Arc<T>> {
        let built = self.built.load();
        let built = built.as_deref()?;
        (built.generation >= generation).then(|| Arc::clone(&built.value))
    }

    fn rebuild(&self, generation: u64, build: impl FnOnce(Option<&T>) -> T) -> Arc<T> {
        let _only_builder = self.build_lock.lock();
        if let Some(value) = self.current(generation) {
            return value;
        }
        let previous = self.built.load();
        let value = Arc::new(build(previous.as_deref().map(|built| &*built.value)));
        self.built.store(Some(Arc::new(Built { generation, value: Arc::clone(&value) })));
        value
    }
}
