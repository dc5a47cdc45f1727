//! Compacts the store's history, taking turns with every other API server through one key.
//!
//! Each round writes the revision of the round before to the key, unless another server got there first, and then
//! compacts to it. So one interval of history always remains, and upstream's servers, which watch the key, learn of it.

use std::time::Duration;

use bytes::Bytes;
use keelson_api::Error;

use crate::storage::{Failure, Storage};

const KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// The key's version after the last round, by anyone, and the revision of that write.
#[derive(Clone, Copy, Default)]
struct Round {
    version: i64,
    revision: i64,
}

pub async fn run(storage: Storage, interval: Duration) {
    let mut last = Round::default();
    loop {
        tokio::time::sleep(interval).await;
        if let Err(Failure(error)) = round(&storage, &mut last).await {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}

async fn round(storage: &Storage, last: &mut Round) -> Result<(), Failure> {
    let Round { version, revision: target } = *last;
    match storage.claim(KEY, version, target.to_string().into()).await? {
        Ok(revision) => *last = Round { version: version + 1, revision },
        Err(key) => {
            *last = key.map_or_else(Round::default, |key| Round { version: key.version, revision: key.mod_revision });
            return Ok(());
        }
    }
    if target == 0 {
        return Ok(());
    }
    match storage.compact(target).await {
        Err(Failure(Error::Compacted)) => Ok(()),
        outcome => outcome.inspect(|()| tracing::debug!(revision = target, "compacted the store")),
    }
}
