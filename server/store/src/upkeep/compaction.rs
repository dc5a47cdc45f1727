//! `--auto-compaction-retention`. Every member keeps track, and whichever leads compacts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_engine::Revision;
use keelson_member::{Caller, Op};
use keelson_settings::Retention;

use crate::shared::Shared;

const REVISIONS_INTERVAL: Duration = Duration::from_secs(300);
/// A longer period is still compacted this often.
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);
const SAMPLES_PER_INTERVAL: u32 = 10;

pub(super) async fn run(shared: Arc<Shared>, retention: Retention) {
    let interval = match retention {
        Retention::Period(period) => period.min(LONGEST_INTERVAL),
        Retention::Revisions(_) => REVISIONS_INTERVAL,
    };
    let mut samples = VecDeque::new();
    let mut old_enough = Revision::ZERO;
    let mut last_compaction = Instant::now();
    loop {
        let now = Instant::now();
        let revision = shared.state().view.revision();
        match retention {
            Retention::Revisions(kept) => old_enough = revision.minus(kept),
            Retention::Period(period) => {
                samples.push_back((now, revision));
                while let Some((_, revision)) = samples.pop_front_if(|(taken, _)| now - *taken >= period) {
                    old_enough = revision;
                }
            }
        }
        if now - last_compaction >= interval
            && shared.leads()
            && old_enough > shared.state().view.compacted().max(Revision::FIRST)
        {
            match shared.write(Caller::trusted(), Op::Compact(old_enough.0)).await {
                Ok(_) => {
                    tracing::info!(revision = old_enough.0, "compacted by the retention setting");
                    last_compaction = now;
                }
                Err(error) => tracing::warn!(revision = old_enough.0, %error, "could not compact"),
            }
        }
        tokio::time::sleep((interval / SAMPLES_PER_INTERVAL).max(Duration::from_millis(10))).await;
    }
}
