//! The scrub: a slow pass over every retained value, which finds damage that no client has read yet.
//!
//! Damage is this member's own trouble, so it raises no alarm. The member only reports itself as unhealthy. It goes on
//! voting and serving, since every read checks its value anyway, and the cluster may need its vote more than ever.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use keelson_engine::ScrubCursor;

use crate::shared::{Shared, run_blocking};

/// How much is checked between two pauses. With the pause below, that makes 8 MiB a second.
const SLICE_BYTES: u64 = 1 << 20;
const SLICE_PAUSE: Duration = Duration::from_millis(125);

/// Runs pass after pass. The pause between two passes is the interval of the hash check.
pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        run_pass(&shared).await;
    }
}

/// Checks every value against its checksum, up to the first that fails.
async fn run_pass(shared: &Shared) {
    let mut cursor = ScrubCursor::default();
    loop {
        // Each slice takes the latest state, so that the pass keeps no old files on the disk.
        let state = shared.state();
        let Ok(scrubbed) = run_blocking(move || state.view.scrub(cursor, SLICE_BYTES)).await else {
            return;
        };
        match scrubbed {
            Ok(Some(next)) => cursor = next,
            Ok(None) => {
                // A compaction may have dropped the value that an earlier pass found damaged.
                shared.has_damage.store(false, Ordering::Relaxed);
                return;
            }
            Err(damage) => {
                tracing::error!(%damage, "the scrub found damage");
                shared.has_damage.store(true, Ordering::Relaxed);
                return;
            }
        }
        tokio::time::sleep(SLICE_PAUSE).await;
    }
}
