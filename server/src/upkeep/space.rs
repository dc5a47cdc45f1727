//! The quota: a warning before it is reached, and `--auto-recover-space` after.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Error, pb};
use keelson_engine::{Version, View};
use keelson_member::{Caller, Op, Request};

use crate::shared::{Shared, blocking};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REPEAT_WARNING: Duration = Duration::from_secs(600);
const PREFIXES_NAMED: usize = 5;
const MAX_PREFIXES: usize = 10_000;
const MAX_PREFIX_BYTES: usize = 100;

pub(super) async fn run(shared: Arc<Shared>) {
    let (quota, me) = (shared.settings.quota_bytes, shared.identity.member_id);
    let nearly_full = quota / 5 * 4;
    let (mut warned, mut hopeless_at) = (None::<Instant>, None);
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let state = shared.state();
        let (size, revision) = (state.stats.size, state.view.revision());
        let alarmed = state.alarms.list().any(|alarm| alarm.member_id == me && alarm.alarm() == pb::AlarmType::Nospace);
        if size >= nearly_full && warned.is_none_or(|warned| warned.elapsed() >= REPEAT_WARNING) {
            let view = state.view.clone();
            let largest = blocking(move || largest_prefixes(&view)).await.unwrap_or_default();
            tracing::warn!(
                size,
                in_use = state.stats.size_in_use,
                quota,
                largest,
                "the store is past 80% of its quota"
            );
            warned = Some(Instant::now());
        }
        // Only a deletion can change the verdict, and that makes a revision.
        if alarmed && shared.settings.auto_recover_space && hopeless_at != Some(revision) {
            let current =
                move || state.view.versions().filter(|version| version.is_current()).map(Version::weight).sum();
            let current: u64 = blocking(current).await.unwrap_or(u64::MAX);
            if current >= nearly_full {
                tracing::error!(
                    current,
                    quota,
                    "dropping history would not free enough; delete keys or raise the quota"
                );
                hopeless_at = Some(revision);
            } else if let Err(error) = recover(&shared, revision).await {
                tracing::warn!(%error, "could not recover space");
            } else {
                let freed = size.saturating_sub(shared.state().stats.size);
                tracing::warn!(
                    revision,
                    freed,
                    "recovered from NOSPACE: compacted, defragmented and disarmed the alarm"
                );
            }
        }
    }
}

async fn recover(shared: &Shared, revision: i64) -> Result<(), Error> {
    match shared.write(Caller::trusted(), Op::Compact(revision)).await {
        Ok(_) | Err(Error::Compacted) => {}
        Err(error) => return Err(error),
    }
    shared.ask(Request::Defragment).await?;
    let (action, alarm) = (AlarmAction::Deactivate.into(), pb::AlarmType::Nospace.into());
    let disarm = pb::AlarmRequest { action, alarm, member_id: shared.identity.member_id };
    shared.write(Caller::trusted(), Op::Alarm(disarm)).await.map(drop)
}

/// A key's prefix is its first two folders, such as `/registry/pods/`, or as many as it has.
fn largest_prefixes(view: &View) -> String {
    let mut sizes: HashMap<&[u8], u64> = HashMap::new();
    for version in view.versions() {
        let key = &version.key()[..version.key().len().min(MAX_PREFIX_BYTES)];
        let slashes = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
        let prefix = slashes.take(2).last().map_or(key, |(at, _)| &key[..=at]);
        let counted = sizes.len() < MAX_PREFIXES || sizes.contains_key(prefix);
        *sizes.entry(if counted { prefix } else { b"(others)" }).or_default() += version.weight();
    }
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_unstable_by_key(|(prefix, size)| (std::cmp::Reverse(*size), *prefix));
    let named =
        sizes.iter().take(PREFIXES_NAMED).map(|(prefix, size)| format!("{} {size} bytes", prefix.escape_ascii()));
    named.collect::<Vec<_>>().join(", ")
}
