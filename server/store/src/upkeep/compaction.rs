//! Automatic compaction, as `--auto-compaction-retention` asks for it.
//!
//! Every member works out how far the store may be compacted, so that a new leader knows at once. Only the leader
//! compacts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_engine::Revision;
use keelson_member::{Caller, Op};
use keelson_settings::Retention;

use crate::shared::Shared;

/// The time between compactions when the retention is a number of revisions.
const INTERVAL_BY_REVISIONS: Duration = Duration::from_secs(300);
/// When the retention is a period, that period is also the time between compactions, up to this limit.
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// How often the revision is sampled between two compactions. More samples keep less history beyond the period.
const SAMPLES_PER_INTERVAL: u32 = 10;
const MIN_SAMPLE_PAUSE: Duration = Duration::from_millis(10);

pub(super) async fn run(shared: Arc<Shared>, retention: Retention) {
    let interval = match retention {
        Retention::Period(period) => period.min(MAX_INTERVAL),
        Retention::Revisions(_) => INTERVAL_BY_REVISIONS,
    };
    // When the store was at which revision, for the samples that are younger than the period.
    let mut samples = VecDeque::new();
    // The latest revision that the retention allows compacting to.
    let mut target = Revision::ZERO;
    let mut last_compaction = Instant::now();
    loop {
        let now = Instant::now();
        let current = shared.state().view.revision();
        match retention {
            Retention::Revisions(kept) => target = current.minus(kept),
            Retention::Period(period) => {
                samples.push_back((now, current));
                while let Some((_, revision)) = samples.pop_front_if(|(sampled, _)| now - *sampled >= period) {
                    target = revision;
                }
            }
        }

        let is_due = now - last_compaction >= interval;
        let has_history_to_drop = target > shared.state().view.compacted().max(Revision::FIRST);
        if is_due && has_history_to_drop && shared.is_leader() {
            match shared.write(Caller::trusted(), Op::Compact(target.0)).await {
                Ok(_) => {
                    tracing::info!(revision = target.0, "compacted by the retention setting");
                    last_compaction = now;
                }
                Err(error) => tracing::warn!(revision = target.0, %error, "could not compact"),
            }
        }
        tokio::time::sleep((interval / SAMPLES_PER_INTERVAL).max(MIN_SAMPLE_PAUSE)).await;
    }
}
