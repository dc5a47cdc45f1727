//! Watches the quota: warns when the store is nearly full, and carries out `--auto-recover-space` once NOSPACE is
//! raised.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Version, View};
use keelson_member::{Caller, Op, Published, Request};
use keelson_raft::MemberId;

use crate::shared::{Shared, run_blocking};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);
/// How many of the largest prefixes the warning names.
const PREFIXES_NAMED: usize = 5;
/// Bounds the memory for counting. Keys under further prefixes are counted together.
const MAX_PREFIXES: usize = 10_000;
const MAX_PREFIX_BYTES: usize = 100;

pub(super) async fn run(shared: Arc<Shared>) {
    let quota = shared.settings.quota_bytes;
    let mut last_warning: Option<Instant> = None;
    // The revision at which a recovery last found too little to free. Only a deletion can change that, and a deletion
    // makes a new revision.
    let mut given_up_at = None;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let state = shared.state();
        let may_warn = last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if may_warn && state.stats.size_in_use >= nearly_full_bytes(quota) {
            warn_nearly_full(&state, quota).await;
            last_warning = Some(Instant::now());
        }

        let revision = state.view.revision();
        let has_alarm = has_own_nospace_alarm(&shared, &state);
        // While a state is held, defragmentation cannot free its files.
        drop(state);
        if !has_alarm || !shared.settings.auto_recover_space || given_up_at == Some(revision) {
            continue;
        }
        match recover(&shared).await {
            Ok(Recovery::HistoryKept) => tracing::warn!("recovered from NOSPACE, with all history kept"),
            Ok(Recovery::Compacted { revision }) => {
                tracing::warn!(revision = revision.0, "recovered from NOSPACE by a compaction");
            }
            Ok(Recovery::NotEnough { current }) => {
                let advice = "dropping history would not free enough; delete keys or raise the quota";
                tracing::error!(current, quota, "{advice}");
                given_up_at = Some(revision);
            }
            Err(error) => tracing::warn!(%error, "could not recover space"),
        }
    }
}

async fn warn_nearly_full(state: &Published, quota: u64) {
    let view = state.view.clone();
    let largest = run_blocking(move || largest_prefixes(&view)).await.unwrap_or_default();
    let in_use = state.stats.size_in_use;
    tracing::warn!(size = state.stats.size, in_use, quota, largest, "the store is past 80% of its quota");
}

fn has_own_nospace_alarm(shared: &Shared, state: &Published) -> bool {
    let own_id = shared.identity.member_id();
    state
        .alarms
        .list()
        .any(|alarm| MemberId(alarm.member_id) == own_id && alarm.alarm() == pb::AlarmType::Nospace)
}

/// The size from which the store counts as nearly full: 80% of its quota.
pub(crate) fn nearly_full_bytes(quota: u64) -> u64 {
    quota / 5 * 4
}

/// How an attempt to recover from NOSPACE ended.
enum Recovery {
    /// Defragmentation alone freed enough.
    HistoryKept,
    /// All history before this revision had to go too.
    Compacted { revision: Revision },
    /// The current versions alone take this many bytes, which is too many. The alarm stays.
    NotEnough { current: u64 },
}

/// Makes room and disarms this member's alarm. History goes only if there is no room without that.
async fn recover(shared: &Shared) -> Result<Recovery, Error> {
    let quota = shared.settings.quota_bytes;
    // A compaction that is still being carried out may be enough.
    shared.request(Request::WaitForCompaction).await?;
    let state = shared.state();
    let has_room = state.stats.size_in_use + shared.settings.max_request_bytes as u64 <= quota;
    let revision = state.view.revision();
    let recovery = if has_room {
        // The defragmentation below could not free the files of a state that is still held.
        drop(state);
        Recovery::HistoryKept
    } else {
        let current_bytes =
            move || state.view.versions().filter(|version| version.is_current()).map(Version::accounted_bytes).sum();
        let current: u64 = run_blocking(current_bytes).await?;
        if current >= nearly_full_bytes(quota) {
            return Ok(Recovery::NotEnough { current });
        }
        match shared.write(Caller::trusted(), Op::Compact(revision.0)).await {
            Ok(_) | Err(Error::Compacted) => Recovery::Compacted { revision },
            Err(error) => return Err(error),
        }
    };
    shared.request(Request::Defragment).await?;
    let disarm = pb::AlarmRequest {
        action: AlarmAction::Deactivate.into(),
        alarm: pb::AlarmType::Nospace.into(),
        member_id: shared.identity.member_id,
    };
    shared.write(Caller::trusted(), Op::Alarm(disarm)).await?;
    Ok(recovery)
}

/// Lists the prefixes that take the most space, with their sizes, for the operator to read.
fn largest_prefixes(view: &View) -> String {
    let mut sizes: HashMap<&[u8], u64> = HashMap::new();
    for version in view.versions() {
        let mut prefix = prefix_of(version.key());
        if sizes.len() >= MAX_PREFIXES && !sizes.contains_key(prefix) {
            prefix = b"(others)";
        }
        *sizes.entry(prefix).or_default() += version.accounted_bytes();
    }

    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_unstable_by_key(|(prefix, size)| (std::cmp::Reverse(*size), *prefix));
    sizes.truncate(PREFIXES_NAMED);
    let items: Vec<_> = sizes.iter().map(|(prefix, size)| format!("{} {size} bytes", prefix.escape_ascii())).collect();
    items.join(", ")
}

/// A key's first two folders, such as `/registry/pods/`, or as many as it has. Without any, it is the key itself.
fn prefix_of(key: &[u8]) -> &[u8] {
    let key = &key[..key.len().min(MAX_PREFIX_BYTES)];
    let slash_positions = (1..key.len()).filter(|position| key[*position] == b'/');
    match slash_positions.take(2).last() {
        Some(position) => &key[..=position],
        None => key,
    }
}
