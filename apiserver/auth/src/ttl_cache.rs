//! A cache of bounded size whose entries expire.

use std::convert::Infallible;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// An expired entry is never returned, though it takes up room until it is evicted. A full cache evicts the entries
/// that are used least, so a flood of keys that are used once does not push out the ones in regular use.
pub(crate) struct TtlCache<Key, Value> {
    entries: quick_cache::sync::Cache<Key, Entry<Value>>,
}

#[derive(Clone)]
struct Entry<Value> {
    value: Value,
    expires: Instant,
}

impl<Value> Entry<Value> {
    /// A `ttl` too long for the clock gives an entry that has already expired.
    fn new(value: Value, ttl: Duration) -> Self {
        let now = Instant::now();
        Self { value, expires: now.checked_add(ttl).unwrap_or(now) }
    }

    fn has_expired(&self) -> bool {
        Instant::now() >= self.expires
    }
}

impl<Key: Clone + Eq + Hash, Value: Clone> TtlCache<Key, Value> {
    pub fn new(max_entries: usize) -> Self {
        Self { entries: quick_cache::sync::Cache::new(max_entries) }
    }

    pub fn get(&self, key: &Key) -> Option<Value> {
        let entry = self.entries.get(key)?;
        if entry.has_expired() { None } else { Some(entry.value) }
    }

    /// Stores `value` for `ttl`, in place of any earlier value.
    pub fn insert(&self, key: Key, value: Value, ttl: Duration) {
        self.entries.insert(key, Entry::new(value, ttl));
    }

    /// Stores `value` for `ttl`, unless the key has a value that has not expired. Returns whichever is stored.
    pub fn get_or_insert(&self, key: &Key, value: Value, ttl: Duration) -> Value {
        self.entries.remove_if(key, Entry::has_expired);
        let Ok(entry) = self.entries.get_or_insert_with(key, || Ok::<_, Infallible>(Entry::new(value, ttl)));
        entry.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_value_is_kept_until_it_expires() {
        let cache = TtlCache::new(1024);
        assert_eq!(cache.get_or_insert(&"key", 1, Duration::ZERO), 1);
        assert_eq!(cache.get(&"key"), None);
        assert_eq!(cache.get_or_insert(&"key", 2, HOUR), 2);
        assert_eq!(cache.get_or_insert(&"key", 3, HOUR), 2);
        cache.insert("key", 4, Duration::ZERO);
        assert_eq!(cache.get(&"key"), None);
    }

    #[test]
    fn the_number_of_entries_is_bounded() {
        const MAX_ENTRIES: usize = 1 << 15;
        let cache = TtlCache::new(MAX_ENTRIES);
        for key in 0..2 * MAX_ENTRIES {
            cache.get_or_insert(&key, (), HOUR);
        }
        assert!((MAX_ENTRIES / 2..=MAX_ENTRIES).contains(&cache.entries.len()));
    }
}
