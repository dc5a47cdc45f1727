//! Compacts the store's history, taking turns with every other API server through one key.
//!
//! Once an interval, each server tries to write the key, on the condition that nobody has written it since the server
//! last looked. The winner compacts to the revision of the key's previous write. So one interval of history always
//! remains. The value is the revision compacted to, which kube-apiserver learns of by watching the key.

use std::time::Duration;

use bytes::Bytes;
use keelson_api::Error;

use crate::{Revision, Storage, StoreError, TxnOutcome};

const COMPACT_REVISION_KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// The last write of the key that this server knows of, whichever server made it.
#[derive(Clone, Copy, Default)]
struct LastWrite {
    /// How many times the key had then been written, which etcd calls its version.
    version: i64,
    revision: Revision,
}

/// Takes part in compacting `storage` every `interval`. It never returns.
pub async fn run(storage: Storage, interval: Duration) {
    let mut last_write = LastWrite::default();
    loop {
        tokio::time::sleep(interval).await;
        if let Err(StoreError(error)) = try_to_compact(&storage, &mut last_write).await {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}

/// Compacts, unless another server has done so during this interval.
async fn try_to_compact(storage: &Storage, last_write: &mut LastWrite) -> Result<(), StoreError> {
    let LastWrite { version, revision: target } = *last_write;
    match storage.put_if_version(COMPACT_REVISION_KEY, version, target.to_string().into()).await? {
        TxnOutcome::Committed(revision) => *last_write = LastWrite { version: version + 1, revision },
        TxnOutcome::Conflict(stored) => {
            *last_write = match stored {
                Some(stored) => LastWrite { version: stored.version, revision: Revision::of_key(&stored) },
                None => LastWrite::default(),
            };
            return Ok(());
        }
    }

    // The key's first write only starts the first interval.
    if target == Revision::ZERO {
        return Ok(());
    }
    match storage.compact(target).await {
        Ok(()) => tracing::debug!(revision = target.get(), "compacted the store"),
        Err(StoreError(Error::Compacted)) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
