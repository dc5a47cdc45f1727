//! Looks for damage that nothing has read yet.
//!
//! A finding is this member's own trouble. It goes on voting and serving, since every read checks its value, and the
//! cluster may need its vote more than ever. It only reports itself as unhealthy.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use keelson_engine::ScrubCursor;

use crate::shared::{Shared, blocking};

/// Together, 8 MiB a second.
const STEP_BYTES: u64 = 1 << 20;
const STEP_PAUSE: Duration = Duration::from_millis(125);

/// Checks every value against its checksum, resting between passes for the interval of the hash check.
pub(super) async fn run(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(shared.settings.hash_check_interval).await;
        let mut cursor = ScrubCursor::default();
        loop {
            let state = shared.state();
            match blocking(move || state.view.scrub(cursor, STEP_BYTES)).await {
                Ok(Ok(Some(next))) => cursor = next,
                // A compaction may have dropped what an earlier pass found.
                Ok(Ok(None)) => break shared.has_damage.store(false, Ordering::Relaxed),
                Ok(Err(damage)) => {
                    tracing::error!(%damage, "the scrub found damage");
                    break shared.has_damage.store(true, Ordering::Relaxed);
                }
                Err(_) => break,
            }
            tokio::time::sleep(STEP_PAUSE).await;
        }
    }
}
