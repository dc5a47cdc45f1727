//! Caches of what tokens were found to mean.
//!
//! They are keyed by digest. So they hold no token, and the time that a lookup takes says nothing about one.

use aws_lc_rs::digest::{Context, SHA256};

use crate::ttl_cache::TtlCache;

const MAX_CACHED_TOKENS: usize = 1 << 15;

pub(super) type Digest = [u8; 32];

pub(super) type TokenCache<Value> = TtlCache<Digest, Value>;

pub(super) fn new_token_cache<Value: Clone>() -> TokenCache<Value> {
    TtlCache::new(MAX_CACHED_TOKENS)
}

/// Hashes a list of secrets. Different lists have different digests, even if they join to the same bytes.
pub(super) fn digest<Part: AsRef<[u8]>>(parts: impl IntoIterator<Item = Part>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&part.as_ref().len().to_le_bytes());
        context.update(part.as_ref());
    }
    context.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boundaries_between_parts_count() {
        assert_ne!(digest(["a", "b"]), digest(["ab", ""]));
    }
}
