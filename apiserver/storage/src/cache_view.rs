//! A value that is computed from some resources' caches, such as an index of roles.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use crate::Resource;

pub struct CacheView<T> {
    built: ArcSwapOption<(u64, Arc<T>)>,
    building: Mutex<()>,
}

impl<T> Default for CacheView<T> {
    fn default() -> Self {
        Self { built: ArcSwapOption::empty(), building: Mutex::new(()) }
    }
}

impl<T> CacheView<T> {
    /// Builds it, given the previous one, if any of `sources` has changed since. They must be the same in every call.
    pub fn get(&self, sources: &[&Resource], build: impl FnOnce(Option<&T>) -> T) -> Arc<T> {
        // Read before building: a change during the build then leads to another.
        let stamp = sources.iter().map(|source| source.cache.generation()).sum();
        let fresh = || self.built.load().as_deref().filter(|built| built.0 >= stamp).map(|built| Arc::clone(&built.1));
        let rebuild = || {
            let _only_builder = self.building.lock();
            fresh().unwrap_or_else(|| {
                let value = Arc::new(build(self.built.load().as_deref().map(|built| &*built.1)));
                self.built.store(Some(Arc::new((stamp, Arc::clone(&value)))));
                value
            })
        };
        // Both the build and the wait for another's can be long.
        fresh().unwrap_or_else(|| keelson_offload::blocking(rebuild))
    }
}
