//! The quota: a warning before it is reached, and `--auto-recover-space` after.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Version, View};
use keelson_member::{Caller, Op, Request};

use crate::shared::{Shared, blocking};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REPEAT_WARNING: Duration = Duration::from_secs(600);
const PREFIXES_NAMED: usize = 5;
const MAX_PREFIXES: usize = 10_000;
const MAX_PREFIX_BYTES: usize = 100;

pub(super) async fn run(shared: Arc<Shared>) {
    let quota = shared.settings.quota_bytes;
    let me = shared.identity.member_id;
    let mut warned: Option<Instant> = None;
    // Only a deletion can make a hopeless case better, and that makes a revision.
    let mut hopeless_at = None;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let state = shared.state();
        let in_use = state.stats.size_in_use;
        if in_use >= nearly_full(quota) && warned.is_none_or(|warned| warned.elapsed() >= REPEAT_WARNING) {
            let view = state.view.clone();
            let largest = blocking(move || largest_prefixes(&view)).await.unwrap_or_default();
            tracing::warn!(size = state.stats.size, in_use, quota, largest, "the store is past 80% of its quota");
            warned = Some(Instant::now());
        }
        let revision = state.view.revision();
        let alarmed = state
            .alarms
            .list()
            .any(|alarm| alarm.member_id == me && alarm.alarm() == pb::AlarmType::Nospace);
        drop(state);
        if !alarmed || !shared.settings.auto_recover_space || hopeless_at == Some(revision) {
            continue;
        }
        match recover(&shared).await {
            Ok(Recovery::HistoryKept) => tracing::warn!("recovered from NOSPACE, with all history kept"),
            Ok(Recovery::Compacted { revision }) => {
                tracing::warn!(revision = revision.0, "recovered from NOSPACE by a compaction")
            }
            Ok(Recovery::Hopeless { current }) => {
                let advice = "dropping history would not free enough; delete keys or raise the quota";
                tracing::error!(current, quota, "{advice}");
                hopeless_at = Some(revision);
            }
            Err(error) => tracing::warn!(%error, "could not recover space"),
        }
    }
}

fn nearly_full(quota: u64) -> u64 {
    quota / 5 * 4
}

enum Recovery {
    HistoryKept,
    Compacted {
        revision: Revision,
    },
    /// The current versions alone take this many bytes.
    Hopeless {
        current: u64,
    },
}

/// Makes room and disarms this member's alarm. History goes only if there is no room without that.
async fn recover(shared: &Shared) -> Result<Recovery, Error> {
    let quota = shared.settings.quota_bytes;
    // A compaction that is still being carried out may be enough.
    shared.ask(Request::WaitForCompaction).await?;
    let state = shared.state();
    let has_room = state.stats.size_in_use + shared.settings.max_request_bytes as u64 <= quota;
    let revision = state.view.revision();
    let recovery = if has_room {
        // While it is held, defragmentation cannot free the files.
        drop(state);
        Recovery::HistoryKept
    } else {
        let weigh_current =
            move || state.view.versions().filter(|version| version.is_current()).map(Version::accounted_bytes).sum();
        let current: u64 = blocking(weigh_current).await?;
        if current >= nearly_full(quota) {
            return Ok(Recovery::Hopeless { current });
        }
        match shared.write(Caller::trusted(), Op::Compact(revision.0)).await {
            Ok(_) | Err(Error::Compacted) => Recovery::Compacted { revision },
            Err(error) => return Err(error),
        }
    };
    shared.ask(Request::Defragment).await?;
    let disarm = pb::AlarmRequest {
        action: AlarmAction::Deactivate.into(),
        alarm: pb::AlarmType::Nospace.into(),
        member_id: shared.identity.member_id,
    };
    shared.write(Caller::trusted(), Op::Alarm(disarm)).await?;
    Ok(recovery)
}

/// A key's prefix is its first two folders, such as `/registry/pods/`, or as many as it has.
fn largest_prefixes(view: &View) -> String {
    let mut sizes: HashMap<&[u8], u64> = HashMap::new();
    for version in view.versions() {
        let key = &version.key()[..version.key().len().min(MAX_PREFIX_BYTES)];
        let slashes = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
        let prefix = slashes.take(2).last().map_or(key, |(at, _)| &key[..=at]);
        let counted = sizes.len() < MAX_PREFIXES || sizes.contains_key(prefix);
        *sizes.entry(if counted { prefix } else { b"(others)" }).or_default() += version.accounted_bytes();
    }
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_unstable_by_key(|(prefix, size)| (std::cmp::Reverse(*size), *prefix));
    let named = sizes
        .iter()
        .take(PREFIXES_NAMED)
        .map(|(prefix, size)| format!("{} {size} bytes", prefix.escape_ascii()));
    named.collect::<Vec<_>>().join(", ")
}
