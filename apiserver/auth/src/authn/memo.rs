//! A bounded memory of what tokens came to. It is keyed by digest, so it holds no token, and the time that a lookup
//! takes says nothing about one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};
use parking_lot::RwLock;

const MAX_ENTRIES: usize = 1 << 15;

pub(crate) type Digest = [u8; 32];

/// Different lists have different digests, even if they join to the same bytes.
pub(crate) fn digest<Part: AsRef<[u8]>>(parts: impl IntoIterator<Item = Part>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&part.as_ref().len().to_le_bytes());
        context.update(part.as_ref());
    }
    context.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub(crate) struct Memo<T> {
    entries: RwLock<HashMap<Digest, (Instant, T)>>,
}

impl<T: Clone> Memo<T> {
    pub fn new() -> Self {
        Self { entries: RwLock::default() }
    }

    pub fn get(&self, key: &Digest) -> Option<T> {
        self.entries
            .read()
            .get(key)
            .filter(|(end, _)| Instant::now() < *end)
            .map(|(_, value)| value.clone())
    }

    /// Keeps `value` for `life`, unless another is already kept. Gives the one that is kept.
    pub fn keep(&self, key: Digest, value: T, life: Duration) -> T {
        let mut entries = self.entries.write();
        let now = Instant::now();
        if let Some((_, kept)) = entries.get(&key).filter(|(end, _)| now < *end) {
            return kept.clone();
        }
        if entries.len() >= MAX_ENTRIES {
            // Digests are random, so this drops a quarter at random.
            let doomed = key[0] % 4;
            entries.retain(|key, (end, _)| now < *end && key[0] % 4 != doomed);
        }
        if entries.len() < MAX_ENTRIES {
            entries.insert(key, (now.checked_add(life).unwrap_or(now), value.clone()));
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_expire_and_their_number_is_bounded() {
        let memo = Memo::new();
        let hour = Duration::from_secs(3600);
        memo.keep(digest(["a", "b"]), 1, Duration::ZERO);
        assert_eq!(memo.get(&digest(["a", "b"])), None);
        assert_eq!([2, 3].map(|value| memo.keep(digest(["a", "b"]), value, hour)), [2, 2]);
        assert_eq!(memo.get(&digest(["ab", ""])), None);
        for number in 0..=MAX_ENTRIES {
            memo.keep(digest([number.to_le_bytes()]), 0, hour);
        }
        assert!((MAX_ENTRIES / 2..MAX_ENTRIES).contains(&memo.entries.read().len()));
    }
}
