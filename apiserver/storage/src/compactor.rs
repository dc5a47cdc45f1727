//! Compacts the store's history, taking turns with every other API server through one key.
//!
//! Each round writes the revision of the round before to the key, unless another server got there first, and then
//! compacts to it. So one interval of history always remains, and upstream's servers, which watch the key, learn of it.

use std::time::Duration;

use bytes::Bytes;
use keelson_api::Error;

use crate::Revision;
use crate::storage::{Storage, StoreError};

const KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// The key's version after the last round, by anyone, and the revision of that write.
#[derive(Clone, Copy, Default)]
struct Round {
    version: i64,
    revision: Revision,
}

pub async fn run(storage: Storage, interval: Duration) {
    let mut last = Round::default();
    loop {
        tokio::time::sleep(interval).await;
        if let Err(StoreError(error)) = round(&storage, &mut last).await {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}

async fn round(storage: &Storage, last: &mut Round) -> Result<(), StoreError> {
    let Round { version, revision: target } = *last;
    match storage.claim(KEY, version, target.to_string().into()).await? {
        Ok(revision) => *last = Round { version: version + 1, revision },
        Err(key) => {
            *last =
                key.map_or_else(Round::default, |key| Round { version: key.version, revision: Revision::of_key(&key) });
            return Ok(());
        }
    }
    if target == Revision::ZERO {
        return Ok(());
    }
    match storage.compact(target).await {
        Err(StoreError(Error::Compacted)) => Ok(()),
        outcome => outcome.inspect(|()| tracing::debug!(revision = target.get(), "compacted the store")),
    }
}
